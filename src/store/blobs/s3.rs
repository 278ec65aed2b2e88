//! Keeps blobs as the objects below a prefix of an S3 bucket.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{
    BackoffConfig, Certificate, ClientOptions, MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    client::SpawnedReqwestConnector,
    path::Path,
};
use tempfile::NamedTempFile;
use tokio::{fs::File, io::AsyncReadExt};
use url::Url;

use super::{
    health::{Health, unreachable},
    objects::Objects,
};
use crate::{config::BlobSettings, model::blob::BlobId};

/// A larger blob is sent in parts of this size, one at a time. S3 takes 10,000 of them.
const PART_BYTES: u64 = 8 << 20;
/// How many times the usual timeout a request may be silent, since that time covers the upload of a part.
const SILENCE_FACTOR: u32 = 3;

/// The objects below one prefix. It is cheap to clone.
#[derive(Clone)]
pub(super) struct Bucket {
    client: Arc<AmazonS3>,
    prefix: Path,
    health: Health,
}

impl Bucket {
    /// Makes the client for an `s3:` URL, and sends nothing yet.
    pub fn new(url: &Url, settings: &BlobSettings, timeout: Duration, health: Health) -> anyhow::Result<Self> {
        let bucket = url.host_str().context("it names no bucket")?;
        ensure!(url.port().is_none(), "it names a bucket and not a server: that goes into TIDEPOOL_S3_ENDPOINT");
        let prefix = Path::from_url_path(url.path()).context("its prefix is not valid")?;
        let mut builder = with_credentials(settings)?.with_bucket_name(bucket).with_region(&settings.region);
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
        ensure!(settings.region.chars().all(is_plain), "TIDEPOOL_S3_REGION must be a name such as eu-central-1");

        let mut options = ClientOptions::new().with_timeout_disabled().with_connect_timeout(timeout / 2);
        options = options.with_read_timeout(timeout * SILENCE_FACTOR);
        if let Some(endpoint) = &settings.endpoint {
            let is_fit = |url: &Url| matches!(url.scheme(), "http" | "https") && url.username().is_empty();
            let endpoint = Url::parse(endpoint.expose()).ok().filter(|url| is_fit(url) && url.password().is_none());
            let endpoint = endpoint
                .context("TIDEPOOL_S3_ENDPOINT must be a URL such as https://s3.example.org, with no credentials")?;
            options = options.with_allow_http(endpoint.scheme() == "http");
            options = options.with_no_system_certificates(endpoint.scheme() == "http");
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(file) = &settings.ca_file {
            let problem = || format!("cannot read PEM certificates from {} (TIDEPOOL_S3_CA_FILE)", file.display());
            let pem = crate::text::read_pem(file).with_context(problem)?;
            let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            options = found.with_context(problem)?.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        // The callers repeat what must not fail, so these retries only bridge a hiccup.
        let backoff = BackoffConfig { max_backoff: Duration::from_millis(500), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 3, retry_timeout: timeout / 2 };
        // Connections must not depend on the runtime of one of the API's threads.
        let connector = SpawnedReqwestConnector::new(tokio::runtime::Handle::current());
        let builder = builder.with_client_options(options).with_retry(retry).with_http_connector(connector);
        // Not every service has the call that deletes many objects at once.
        Ok(Self { client: Arc::new(builder.with_disable_bulk_delete(true).build()?), prefix, health })
    }

    /// The objects one level further down.
    pub fn below(&self, name: &str) -> Self {
        Self { prefix: self.path(name), ..self.clone() }
    }

    fn path(&self, name: impl ToString) -> Path {
        Path::from_iter(self.prefix.parts().chain([name.to_string().into()]))
    }

    /// Reads an object even during an outage, which is how its end is noticed.
    pub async fn read_named(&self, name: &str) -> io::Result<Bytes> {
        async { self.client.get(&self.path(name)).await?.bytes().await }.await.map_err(convert)
    }

    pub async fn write_named(&self, name: &str, content: Bytes) -> io::Result<()> {
        self.client.put(&self.path(name), content.into()).await.map(drop).map_err(convert)
    }

    /// Makes a call, unless the store is known to be away.
    async fn call<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.health.outage().map_or(Ok(()), Err)?;
        call.await.map_err(convert).inspect_err(|_| self.health.doubt())
    }

    async fn send_parts(&self, upload: &mut dyn MultipartUpload, first: Bytes, file: &mut File) -> io::Result<()> {
        let mut part = first;
        while !part.is_empty() {
            self.call(upload.put_part(part.into())).await?;
            part = read_part(file).await?;
        }
        self.call(upload.complete()).await.map(drop)
    }
}

/// Without a key the library would ask a cloud's metadata address, so that takes the operator's word.
fn with_credentials(settings: &BlobSettings) -> anyhow::Result<AmazonS3Builder> {
    match (&settings.access_key_id, &settings.secret_access_key) {
        (Some(id), Some(secret)) => {
            let mut sent = [id].into_iter().chain(&settings.session_token);
            ensure!(sent.all(|text| text.expose().is_ascii()), "S3's key id and session token must be ASCII");
            let builder =
                AmazonS3Builder::new().with_access_key_id(id.expose()).with_secret_access_key(secret.expose());
            Ok(settings.session_token.iter().fold(builder, |builder, token| builder.with_token(token.expose())))
        }
        (None, None) if settings.instance_credentials => Ok(AmazonS3Builder::from_env()),
        _ => bail!(
            "S3 needs both TIDEPOOL_S3_ACCESS_KEY_ID and TIDEPOOL_S3_SECRET_ACCESS_KEY, or neither and \
             TIDEPOOL_S3_INSTANCE_CREDENTIALS=true"
        ),
    }
}

/// A missing object is `NotFound`, and all else an outage. Of the service's answer only its code and its message are
/// told, since the rest may repeat the request's credentials.
fn convert(error: object_store::Error) -> io::Error {
    let text = error.to_string();
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    match (element("Code"), &error) {
        (None | Some("NoSuchKey"), object_store::Error::NotFound { path, .. }) => {
            io::Error::new(io::ErrorKind::NotFound, format!("the bucket has no object {path}"))
        }
        (Some(code), _) => unreachable(format_args!("{code:.100}: {:.300}", element("Message").unwrap_or(""))).into(),
        (None, _) => {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            unreachable(format_args!("{:.300}", cause.split(['<', '\n']).next().unwrap_or_default().trim())).into()
        }
    }
}

async fn read_part(file: &mut File) -> io::Result<Bytes> {
    let mut part = Vec::with_capacity(file.metadata().await?.len().min(PART_BYTES) as usize);
    file.take(PART_BYTES).read_to_end(&mut part).await?;
    Ok(part.into())
}

#[async_trait]
impl Objects for Bucket {
    async fn put(&self, id: BlobId, content: NamedTempFile) -> io::Result<()> {
        let (path, mut file) = (self.path(id), File::open(content.path()).await?);
        let first = read_part(&mut file).await?;
        if (first.len() as u64) < PART_BYTES {
            return self.call(self.client.put(&path, first.into())).await.map(drop);
        }
        let mut upload = self.call(self.client.put_multipart(&path)).await?;
        let sent = self.send_parts(upload.as_mut(), first, &mut file).await;
        if sent.is_err() {
            tokio::spawn(async move { upload.abort().await });
        }
        sent
    }

    async fn read(&self, id: BlobId) -> io::Result<Bytes> {
        self.call(async { self.client.get(&self.path(id)).await?.bytes().await }).await
    }

    async fn stream(&self, id: BlobId) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        let chunks = self.call(self.client.get(&self.path(id))).await?.into_stream().map_err(convert);
        let pieces = chunks.map_ok(|chunk| {
            let pieces = chunk.chunks(super::objects::CHUNK_BYTES).map(|piece| Ok(chunk.slice_ref(piece)));
            futures_util::stream::iter(pieces.collect::<Vec<io::Result<_>>>())
        });
        Ok(pieces.try_flatten().boxed())
    }

    async fn list(&self) -> io::Result<Vec<BlobId>> {
        let listed = self.call(self.client.list_with_delimiter(Some(&self.prefix))).await?;
        Ok(listed.objects.iter().filter_map(|object| object.location.filename()?.parse().ok()).collect())
    }

    async fn delete(&self, id: BlobId) -> io::Result<()> {
        match self.call(self.client.delete(&self.path(id))).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}
