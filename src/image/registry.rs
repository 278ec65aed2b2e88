//! One repository in a registry.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{
    Method, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, HeaderValue},
};
use tokio::sync::Mutex;
use url::Url;

use super::{
    ImageError, Reference, Result,
    credentials::{self, Credentials},
    digest::Digest,
    login,
    name::Name,
    rejected,
    transport::{Transport, causes},
};
use crate::config::ImageSettings;

/// The host that Docker itself pulls from, and that firewalls therefore allow.
const DOCKER_HUB: &str = "registry-1.docker.io";

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

/// The digest that the registry now has for `name`; for several architectures, that of the index.
pub async fn remote_digest(name: &str, settings: &ImageSettings) -> Result<String> {
    let ask = async {
        let Name::Registry(image) = Name::parse(name)? else { return Err(rejected("it is not in a registry")) };
        match image.digest() {
            Some(pinned) => Ok(pinned.to_owned()),
            None => Ok(Registry::connect(image, settings).await?.digest().await?.to_string()),
        }
    };
    ask.await.map_err(|error| error.about(format_args!("image {name}")))
}

/// A client for one repository, which is logged in.
pub struct Registry {
    pub transport: Transport,
    /// The base URL, which ends in `/v2/`.
    api: Url,
    image: Reference,
    credentials: Credentials,
    authorization: Mutex<Option<HeaderValue>>,
}

impl Registry {
    pub async fn connect(image: Reference, settings: &ImageSettings) -> Result<Self> {
        let credentials = credentials::find(settings, &image).await?;
        let plain = settings.plain_http.iter().any(|host| {
            host.trim_start_matches("http://").trim_end_matches('/').eq_ignore_ascii_case(image.registry())
        });
        let host = if image.registry() == "docker.io" { DOCKER_HUB } else { image.registry() };
        let api = format!("{}://{host}/v2/", if plain { "http" } else { "https" });
        let api: Url = api.parse().map_err(|error| rejected(format!("its registry has no valid address: {error}")))?;
        let transport = Transport::new(&api, plain, settings).await?;
        let registry = Self { transport, api, image, credentials, authorization: Mutex::default() };
        registry.transport.retry(|| registry.greet()).await?;
        Ok(registry)
    }

    /// Logs in beforehand, since a registry may hide a private repository rather than challenge.
    async fn greet(&self) -> Result<()> {
        let response = self.transport.send(self.transport.http.get(self.api.clone())).await?;
        if response.status() == StatusCode::UNAUTHORIZED || matches!(self.credentials, Credentials::Token(_)) {
            self.log_in(&response).await?;
        }
        Ok(())
    }

    async fn log_in(&self, challenge: &Response) -> Result<()> {
        let answer = login::answer(&self.transport, challenge.headers(), &self.credentials, self.image.repository());
        *self.authorization.lock().await = answer.await?;
        Ok(())
    }

    /// The digest of the image's tag. It is asked for with HEAD, which Docker Hub does not count as a pull.
    pub async fn digest(&self) -> Result<Digest> {
        let tag = self.image.tag().unwrap_or("latest");
        let head = self.transport.retry(|| self.ask(Method::HEAD, "manifests", tag)).await?;
        match head.headers().get("docker-content-digest").and_then(|digest| digest.to_str().ok()) {
            Some(digest) if head.status().is_success() => digest.to_owned().try_into(),
            // The header is optional, and only a GET has a body that tells what is wrong.
            _ => Ok(Digest::of(&self.manifest(tag).await?)),
        }
    }

    /// Fetches a manifest by its tag or its digest.
    pub async fn manifest(&self, name: &str) -> Result<Vec<u8>> {
        let fetch = || async { self.transport.document("manifest", self.get("manifests", name).await?).await };
        self.transport.retry(fetch).await
    }

    /// Starts a download, without retries. A blob is asked for by its digest alone, so that the `urls` in a manifest are never followed.
    pub async fn blob(&self, digest: &Digest) -> Result<BoxStream<'static, io::Result<Bytes>>> {
        let response = self.get("blobs", &digest.to_string()).await?;
        let host = self.transport.describe(response.url());
        let broke =
            move |error| ImageError::Unreachable(format!("the download from {host} broke off: {}", causes(error)));
        Ok(response.bytes_stream().map_err(move |error| io::Error::other(broke(error))).boxed())
    }

    async fn get(&self, kind: &str, name: &str) -> Result<Response> {
        let response = self.ask(Method::GET, kind, name).await?;
        match response.status() {
            StatusCode::OK => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if self.is_own(&response) => {
                Err(login::refused(&self.transport.host, &self.credentials))
            }
            _ => Err(self.transport.refusal(response).await),
        }
    }

    async fn ask(&self, method: Method, kind: &str, name: &str) -> Result<Response> {
        let url = format!("{}{}/{kind}/{name}", self.api, self.image.repository());
        let send = || async {
            let mut request = self.transport.http.request(method.clone(), &url).header(ACCEPT, MANIFESTS);
            if let Some(authorization) = self.authorization.lock().await.clone() {
                request = request.header(AUTHORIZATION, authorization);
            }
            self.transport.send(request).await
        };
        let response = send().await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        if self.is_own(&response) {
            // A token may last only a minute.
            self.log_in(&response).await?;
            return self.follow_challenge(&method, send().await?).await;
        }
        self.follow_challenge(&method, response).await
    }

    /// Asks again with an anonymous token, if a redirect led to another registry that wants one. That
    /// registry never gets this one's login.
    async fn follow_challenge(&self, method: &Method, response: Response) -> Result<Response> {
        if response.status() != StatusCode::UNAUTHORIZED || self.is_own(&response) {
            return Ok(response);
        }
        let Some(authorization) = login::answer_anonymously(&self.transport, &response).await? else {
            return Ok(response);
        };
        let request = self.transport.http.request(method.clone(), response.url().clone());
        self.transport.send(request.header(ACCEPT, MANIFESTS).header(AUTHORIZATION, authorization)).await
    }

    /// Whether the registry itself answered, and not a host that it redirected to.
    fn is_own(&self, response: &Response) -> bool {
        response.url().origin() == self.api.origin()
    }
}
