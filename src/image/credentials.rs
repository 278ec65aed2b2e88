//! Docker's credentials file and credential helpers. No message repeats a secret.

use std::{io, path::PathBuf, process::Stdio};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{Reference, Result, rejected};
use crate::config::ImageSettings;

/// The user name by which a helper marks its secret as an identity token.
const IDENTITY: &str = "<token>";

/// What a registry is logged in to with.
#[derive(PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Credentials {
    Anonymous,
    Password(String, String),
    /// A user and an OAuth refresh token.
    Identity(String, String),
    /// A bearer token, which is sent to the registry as it is.
    Token(String),
}

/// Finds the credentials for `image`. The file is read anew each time, so that a `docker login` needs no restart.
pub async fn find(settings: &ImageSettings, image: &Reference) -> Result<Credentials> {
    let usual = || std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or(Some(std::env::home_dir()?.join(".docker")));
    let Some(path) = settings.credentials.clone().or_else(|| Some(usual()?.join("config.json"))) else {
        return Ok(Credentials::Anonymous);
    };
    let absent = |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied);
    let found = match tokio::fs::read(&path).await {
        Ok(bytes) => look_up(&bytes, image, settings).await,
        Err(error) if settings.credentials.is_none() && absent(&error) => Ok(Credentials::Anonymous),
        Err(error) => Err(error.to_string()),
    };
    found.map_err(|problem| rejected(format!("{} (TIDEPOOL_IMAGES_CREDENTIALS): {problem}", path.display())))
}

type Found = std::result::Result<Credentials, String>;

async fn look_up(bytes: &[u8], image: &Reference, settings: &ImageSettings) -> Found {
    let text = crate::text::decode_lossy(bytes);
    if text.trim().is_empty() {
        return Ok(Credentials::Anonymous);
    }
    let file: Value = serde_json::from_str(&text).map_err(|error| format!("it is not valid JSON: {error}"))?;
    if !file.is_object() {
        return Err("it must hold a JSON object with \"auths\"".into());
    }
    let entry = for_image(field(&file, "auths"), image);
    let own_helper = for_image(field(&file, "credHelpers"), image).and_then(Value::as_str);
    if let Some(helper) = own_helper.or(string(&file, "credsStore")).filter(|helper| !helper.is_empty()) {
        let answer = tokio::time::timeout(settings.timeout, ask_helper(helper, image.registry())).await;
        match answer.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(Some(auth)) => return Ok(auth),
            Err(error) if own_helper.is_some() => return Err(format!("docker-credential-{helper} failed: {error}")),
            // A desktop's key ring is out of a service's reach, and public images need none.
            Err(error) => tracing::warn!(helper, %error, "the credential helper failed"),
            Ok(None) => {}
        }
    }
    entry.map_or(Ok(Credentials::Anonymous), from_entry)
}

fn from_entry(entry: &Value) -> Found {
    if let Some(token) = string(entry, "registrytoken") {
        return Ok(Credentials::Token(token.into()));
    }
    let identity = string(entry, "identitytoken");
    let (user, password) = match (string(entry, "auth"), string(entry, "username")) {
        (Some(auth), _) => {
            let auth: String = auth.chars().filter(|c| !c.is_whitespace() && *c != '=').collect();
            let pair = STANDARD_NO_PAD.decode(auth).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            // `echo user:password | base64` leaves a line end.
            let pair = pair.as_deref().and_then(|pair| pair.trim_end_matches(['\r', '\n']).split_once(':'));
            let (user, password) = pair.ok_or("\"auth\" must be user:password in base64")?;
            (user.to_owned(), password.to_owned())
        }
        (None, Some(user)) => (user.into(), string(entry, "password").unwrap_or_default().into()),
        (None, None) if identity.is_some() => (IDENTITY.into(), String::new()),
        (None, None) => return Ok(Credentials::Anonymous),
    };
    Ok(match identity {
        Some(token) => Credentials::Identity(user, token.into()),
        None => Credentials::Password(user, password),
    })
}

async fn ask_helper(helper: &str, registry: &str) -> io::Result<Option<Credentials>> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn()?;
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    if let Some(mut input) = child.stdin.take() {
        // A helper may answer without reading; its exit status tells.
        let _ = input.write_all(server.as_bytes()).await;
    }
    let output = child.wait_with_output().await?;
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    match (string(&answer, "Username"), string(&answer, "Secret")) {
        (Some(IDENTITY), Some(token)) => Ok(Some(Credentials::Identity(IDENTITY.into(), token.into()))),
        (Some(user), Some(secret)) => Ok(Some(Credentials::Password(user.into(), secret.into()))),
        _ if output.status.success() || output.stdout.starts_with(b"credentials not found") => Ok(None),
        _ => Err(io::Error::other(output.status.to_string())),
    }
}

/// Finds a field by its name in any letter case, as Docker does.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn string<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    field(object, name)?.as_str().filter(|text| !text.is_empty())
}

/// The entry whose key is the longest prefix of the image. A key is a URL, a host, or a host and a namespace.
fn for_image<'a>(entries: Option<&'a Value>, image: &Reference) -> Option<&'a Value> {
    let wanted = format!("{}/{}/", image.registry().to_lowercase(), image.repository());
    let entries = entries?.as_object()?.iter().filter_map(|(key, entry)| Some((Key::parse(key)?, entry)));
    let matching = entries.filter(|(key, _)| wanted.starts_with(&key.prefix));
    matching.max_by_key(|(key, _)| (key.prefix.len(), key.is_exact)).map(|(_, entry)| entry)
}

/// A key of `auths` or `credHelpers`.
struct Key {
    /// What the names of the images that it applies to start with.
    prefix: String,
    /// False for a URL whose path was ignored. As in Docker, such a key counts only if there is no other.
    is_exact: bool,
}

impl Key {
    /// `None` for the tokens that `docker login` stores for its own use, beside the password for pulls.
    fn parse(key: &str) -> Option<Self> {
        let key = key.trim().to_lowercase();
        let (is_url, rest) = key.split_once("://").map_or((false, key.as_str()), |(_, rest)| (true, rest));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") { "docker.io" } else { host };
        match path.trim_matches('/') {
            "v1/access-token" | "v1/refresh-token" => None,
            "" | "v1" | "v2" => Some(Self { prefix: format!("{host}/"), is_exact: true }),
            _ if is_url => Some(Self { prefix: format!("{host}/"), is_exact: false }),
            namespace => Some(Self { prefix: format!("{host}/{namespace}/"), is_exact: true }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_files_give_credentials_only_to_a_registry_that_they_name);
    fn fuzzed_files_give_credentials_only_to_a_registry_that_they_name() -> crate::fuzz::Target {
        let sample = r#"{"auths": {"https://a.example/v1/": {"auth": "YTpiOmMK"}, "a.example/b": {"auth": "YTpi"}}}"#;
        let [named, other] = ["a.example/b/c", "other.test/b/c"].map(|name| name.parse::<Reference>().unwrap());
        crate::fuzz::bytes(2000, &[sample], move |bytes| {
            let file: Value = serde_json::from_str(&crate::text::decode_lossy(bytes)).unwrap_or_default();
            let names_other = file.to_string().to_lowercase().contains(other.registry());
            assert!(names_other || for_image(field(&file, "auths"), &other).is_none());
            for_image(field(&file, "auths"), &named).is_some_and(|entry| from_entry(entry).is_ok())
        })
    }
}
