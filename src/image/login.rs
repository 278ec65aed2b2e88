//! Answers a registry's challenge with a password, or with a token from the service that it names.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{
    Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE},
};
use serde_json::Value;

use super::{ImageError, Result, credentials::Credentials, rejected, transport::Transport};

/// The `Authorization` header that lets `credentials` pull from `repository`, if there is one.
pub async fn answer(
    transport: &Transport,
    challenge: &HeaderMap,
    credentials: &Credentials,
    repository: &str,
) -> Result<Option<HeaderValue>> {
    let scope = pull_scope(repository);
    let text = match (credentials, find_token_service(challenge)) {
        (Credentials::Token(token), _) => format!("Bearer {token}"),
        (_, Some(service)) => format!("Bearer {}", fetch_token(transport, &service, credentials, &scope).await?),
        (Credentials::Password(user, secret) | Credentials::Identity(user, secret), None) => {
            format!("Basic {}", STANDARD.encode(format!("{user}:{secret}")))
        }
        (Credentials::Anonymous, None) => return Ok(None),
    };
    secret_header(transport, text).map(Some)
}

/// The `Authorization` header for another registry that a redirect led to, if that offers anonymous tokens.
pub async fn answer_anonymously(transport: &Transport, challenge: &Response) -> Result<Option<HeaderValue>> {
    let Some(service) = find_token_service(challenge.headers()) else { return Ok(None) };
    // The other registry has its own name for the repository.
    let path = challenge.url().path().trim_start_matches("/v2/");
    let repository = path.rsplitn(3, '/').last().unwrap_or_default();
    let scope = service.scope.clone().unwrap_or_else(|| pull_scope(repository));
    let token = fetch_token(transport, &service, &Credentials::Anonymous, &scope).await?;
    secret_header(transport, format!("Bearer {token}")).map(Some)
}

fn secret_header(transport: &Transport, text: String) -> Result<HeaderValue> {
    let unfit = |_| rejected(format!("the token for {} has characters that HTTP does not allow", transport.host));
    let mut header = HeaderValue::try_from(text).map_err(unfit)?;
    header.set_sensitive(true);
    Ok(header)
}

fn pull_scope(repository: &str) -> String {
    format!("repository:{repository}:pull")
}

/// The error for a login that `host` did not accept.
pub fn refused(host: &str, credentials: &Credentials) -> ImageError {
    let how = if *credentials == Credentials::Anonymous { "without" } else { "with the stored" };
    rejected(format!(
        "{host} refused access {how} credentials; check the name, or log in (TIDEPOOL_IMAGES_CREDENTIALS)"
    ))
}

struct TokenService {
    realm: String,
    name: Option<String>,
    scope: Option<String>,
}

fn find_token_service(challenge: &HeaderMap) -> Option<TokenService> {
    challenge.get_all(WWW_AUTHENTICATE).iter().find_map(|value| token_service(value.to_str().ok()?))
}

/// Reads the `Bearer` challenge of a `WWW-Authenticate` header, which may hold others too.
fn token_service(header: &str) -> Option<TokenService> {
    let mut quoted = false;
    let parts = header.split(|letter| {
        quoted ^= letter == '"';
        letter == ',' && !quoted
    });
    let (mut scheme, mut parameters) = ("", HashMap::new());
    for (name, value) in parts.filter_map(|part| part.split_once('=')) {
        let mut words = name.split_whitespace().rev();
        let name = words.next()?;
        scheme = words.next().unwrap_or(scheme);
        if scheme.eq_ignore_ascii_case("bearer") {
            parameters.insert(name.to_lowercase(), value.trim().trim_matches('"').to_owned());
        }
    }
    Some(TokenService {
        realm: parameters.remove("realm")?,
        name: parameters.remove("service"),
        scope: parameters.remove("scope"),
    })
}

async fn fetch_token(
    transport: &Transport,
    service: &TokenService,
    credentials: &Credentials,
    scope: &str,
) -> Result<String> {
    let mut wanted = vec![("scope", scope)];
    wanted.extend(service.name.as_deref().map(|name| ("service", name)));

    let mut response = None;
    if let Credentials::Identity(_, token) = credentials {
        let grant = [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "tidepool")];
        let form =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(grant).extend_pairs(&wanted).finish();
        let post = transport.http.post(&service.realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        // Not every service speaks OAuth; the others take the token as a password.
        response = Some(transport.send(post.body(form)).await?).filter(|response| response.status().is_success());
    }
    let get = transport.http.get(&service.realm).query(&wanted);
    let response = match (response, credentials) {
        (Some(response), _) => response,
        (_, Credentials::Password(user, secret) | Credentials::Identity(user, secret)) => {
            transport.send(get.basic_auth(user, Some(secret))).await?
        }
        _ => transport.send(get).await?,
    };
    if response.status() != StatusCode::OK {
        return Err(refused(&transport.host, credentials));
    }
    let body: Value = serde_json::from_slice(&transport.document("token", response).await?).unwrap_or_default();
    let token = ["token", "access_token"].iter().find_map(|name| body[name].as_str().filter(|token| !token.is_empty()));
    token.map(str::to_owned).ok_or_else(|| rejected(format!("the token service of {} gave no token", transport.host)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bearer_challenge_is_found_among_others() {
        let service = |realm: &str, name: Option<&str>| Some((realm.to_owned(), name.map(String::from)));
        for (header, expected) in [
            (
                r#"Bearer realm="https://a/t?x=1",scope="r:a:pull,push",service="b c""#,
                service("https://a/t?x=1", Some("b c")),
            ),
            (r#"Basic realm="no", service=no, bearer REALM = "https://a""#, service("https://a", None)),
            (r#"Negotiate, Bearer service=b, realm="https://a", Basic realm="no""#, service("https://a", Some("b"))),
            (r#"Basic realm="Bearer realm=no""#, None),
            ("Bearer", None),
        ] {
            assert_eq!(token_service(header).map(|found| (found.realm, found.name)), expected, "{header}");
        }
    }

    crate::fuzz::target!(fuzzed_challenges_give_a_realm_that_they_hold);
    fn fuzzed_challenges_give_a_realm_that_they_hold() -> crate::fuzz::Target {
        crate::fuzz::text(2000, &[r#"Basic realm="a", Bearer realm="https://b/t",scope="c,d",service=e"#], |header| {
            token_service(header).inspect(|service| assert!(header.contains(&service.realm))).is_some()
        })
    }
}
