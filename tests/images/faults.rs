//! Registries that are busy, broken or odd, played by a function on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tidepool::{config::ImageSettings, image::ImageError};

use crate::{
    assert_rejected,
    fixtures::{ARCHITECTURE, layer, listing, programs, sha256},
    pull,
    support::Server,
};

/// The status with any further header lines, and the body.
type Answer = (String, Box<dyn Read>);

fn answer(head: &str, body: impl Into<Vec<u8>>) -> Answer {
    (head.into(), Box::new(std::io::Cursor::new(body.into())))
}

#[derive(Clone, Default)]
struct Request {
    /// Such as `GET /v2/`.
    line: String,
    host: String,
    authorization: String,
    body: String,
    /// How often the same line came before.
    repeats: usize,
}

struct Mock {
    host: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Where `fault` has no answer, it is a sound registry with the image `course:1`.
    fn start(fault: impl Fn(&Request) -> Option<Answer> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { host: listener.local_addr().unwrap().to_string(), seen: Arc::default() };
        let seen = mock.seen.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut request = read(&mut BufReader::new(&stream));
                request.repeats = seen.lock().unwrap().iter().filter(|earlier| earlier.line == request.line).count();
                seen.lock().unwrap().push(request.clone());
                let (head, mut body) = fault(&request).unwrap_or_else(|| sound(&request.line));
                let _ = write!(stream, "HTTP/1.0 {head}\r\n\r\n");
                let _ = std::io::copy(&mut body, &mut stream);
            }
        });
        mock
    }

    /// `login` is the registry's entry in the credentials file.
    async fn pull(&self, login: Value) -> Result<Vec<String>, ImageError> {
        let data = tempfile::tempdir().unwrap();
        let file = data.path().join("auth.json");
        std::fs::write(&file, json!({"auths": {&self.host: login}}).to_string()).unwrap();
        let settings =
            ImageSettings { credentials: Some(file), plain_http: vec![self.host.clone()], ..Default::default() };
        Ok(listing(pull(data.path().into(), &settings, &format!("{}/course:1", self.host)).await?.root()))
    }

    fn count(&self, words: &str) -> usize {
        self.seen.lock().unwrap().iter().filter(|request| request.line.contains(words)).count()
    }
}

fn read(stream: &mut impl BufRead) -> Request {
    let head: Vec<_> = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned();
    let mut body = String::new();
    stream.take(header("content-length: ").parse().unwrap_or(0)).read_to_string(&mut body).unwrap();
    let line = head[0].trim_end_matches(" HTTP/1.1").into();
    Request { line, host: header("host: "), authorization: header("authorization: "), body, repeats: 0 }
}

/// It sends no `Docker-Content-Digest`, which is optional.
fn sound(line: &str) -> Answer {
    part_of_image(line, layer(&["a=1"]))
}

/// The blob that `line` asks for, or else the manifest, of an image with one layer.
fn part_of_image(line: &str, layer: Vec<u8>) -> Answer {
    let config = json!({"os": "linux", "architecture": ARCHITECTURE, "rootfs": {"diff_ids": [sha256(&layer)]}});
    let blobs = [config.to_string().into_bytes(), layer];
    let [config, layer] = blobs.each_ref().map(|blob| json!({"digest": sha256(blob), "size": blob.len()}));
    let manifest = json!({"config": config, "layers": [layer]}).to_string().into_bytes();
    answer("200 OK", blobs.into_iter().find(|blob| line.ends_with(&sha256(blob))).unwrap_or(manifest))
}

fn challenge(host: &str) -> Answer {
    answer(&format!("401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"http://{host}/token\",service=mock"), "")
}

/// A registry that wants the token `good`, from a service that `service` plays.
fn with_tokens(service: impl Fn(&Request) -> Answer + Send + 'static) -> Mock {
    Mock::start(move |request| match request.line.contains(" /token") {
        true => Some(service(request)),
        false => (request.authorization != "Bearer good").then(|| challenge(&request.host)),
    })
}

fn token(text: &str) -> Answer {
    answer("200 OK", json!({"token": text}).to_string())
}

#[track_caller]
fn assert_unreachable(outcome: Result<Vec<String>, ImageError>, words: &str) {
    assert!(matches!(&outcome, Err(ImageError::Unreachable(text)) if text.contains(words)), "{words}: {outcome:?}");
}

#[tokio::test]
async fn every_request_is_tried_again_after_a_transient_fault() {
    let mock = Mock::start(|request| (request.repeats == 0).then(|| answer("503 Service Unavailable", "")));
    assert_eq!(mock.pull(json!({})).await.unwrap(), ["a=1"]);
    assert_eq!(mock.count("/blobs/"), 4);

    let mock = Mock::start(|request| request.line.contains("/manifests/").then(|| answer("502 Bad Gateway", "")));
    assert_unreachable(mock.pull(json!({})).await, "502");
    assert_eq!(mock.count("/manifests/"), 3);
}

#[tokio::test]
async fn a_short_pause_is_kept_and_a_long_one_is_told() {
    let busy = |seconds| answer(&format!("429 Too Many Requests\r\nRetry-After: {seconds}"), "");
    let mock = Mock::start(move |request| (request.line == "GET /v2/" && request.repeats == 0).then(|| busy(2)));
    let began = Instant::now();
    assert_eq!(mock.pull(json!({})).await.unwrap(), ["a=1"]);
    assert!(began.elapsed() >= Duration::from_secs(2));

    let mock = Mock::start(move |request| request.line.contains("/blobs/").then(|| busy(21_600)));
    assert_unreachable(mock.pull(json!({})).await, "asks to wait 21600 s");
    assert_eq!(mock.count("/blobs/"), 1);
}

#[tokio::test]
async fn a_token_service_that_is_down_is_no_refused_login() {
    assert_unreachable(with_tokens(|_| answer("503 Service Unavailable", "")).pull(json!({})).await, "503");
    assert_rejected(with_tokens(|_| answer("403 Forbidden", "")).pull(json!({})).await, "without credentials");
    assert_rejected(with_tokens(|_| answer("200 OK", "<html>")).pull(json!({})).await, "gave no token");
    assert_rejected(with_tokens(|_| token("a\nb")).pull(json!({})).await, "characters that HTTP does not allow");
}

#[tokio::test]
async fn a_token_that_has_expired_is_renewed() {
    let mock = with_tokens(|request| token(if request.repeats == 0 { "expired" } else { "good" }));
    assert_eq!(mock.pull(json!({})).await.unwrap(), ["a=1"]);
    assert_eq!(mock.count("GET /token?scope=repository%3Acourse%3Apull&service=mock"), 2);
}

#[tokio::test]
async fn an_identity_token_is_exchanged_or_else_sent_as_the_password() {
    let login = json!({"username": "u", "identitytoken": "i"});
    let oauth = with_tokens(|request| match request.body.starts_with("grant_type=refresh_token&refresh_token=i&") {
        true => answer("200 OK", r#"{"access_token": "good"}"#),
        false => answer("401 Unauthorized", ""),
    });
    assert_eq!(oauth.pull(login.clone()).await.unwrap(), ["a=1"]);
    let plain = with_tokens(|request| match request.authorization == "Basic dTpp" {
        true => token("good"),
        false => answer("404 Not Found", ""),
    });
    assert_eq!(plain.pull(login).await.unwrap(), ["a=1"]);
}

#[tokio::test]
async fn a_login_does_not_follow_a_redirect_to_another_host() {
    let moved = |to: &str, request: &Request| {
        answer(&format!("307 Temporary Redirect\r\nLocation: {to}{}", request.line.trim_start_matches("GET ")), "")
    };
    let registry = |storage: &Mock| {
        let storage = format!("http://{}", storage.host);
        Mock::start(move |request| match request.authorization == "Basic dTpw" {
            true => request.line.contains("/blobs/").then(|| moved(&storage, request)),
            false => Some(answer("401 Unauthorized\r\nWWW-Authenticate: Basic realm=mock", "")),
        })
    };
    let login = json!({"username": "u", "password": "p"});
    let storage = Mock::start(move |request| (!request.line.contains("/near/")).then(|| moved("/near", request)));
    assert_eq!(registry(&storage).pull(login.clone()).await.unwrap(), ["a=1"]);
    assert_eq!(storage.count("/near/"), 2);
    assert!(storage.seen.lock().unwrap().iter().all(|request| request.authorization.is_empty()));

    let asking = Mock::start(|request| Some(challenge(&request.host)));
    assert_rejected(registry(&asking).pull(login.clone()).await, "refused access without credentials");
    assert!(asking.seen.lock().unwrap().iter().all(|request| request.authorization.is_empty()));

    let circle = Mock::start(move |request| Some(moved("", request)));
    assert_rejected(registry(&circle).pull(login).await, "redirects more than 10 times");
}

/// A registry that sends every request for a blob on to `host`, where the repository is `mirror/course`.
fn redirecting_to(host: &str) -> Mock {
    let host = host.to_owned();
    Mock::start(move |request| {
        let (_, digest) = request.line.split_once("/blobs/")?;
        Some(answer(&format!("307 Temporary Redirect\r\nLocation: http://{host}/v2/mirror/course/blobs/{digest}"), ""))
    })
}

#[tokio::test]
async fn a_redirect_to_another_registry_is_followed_with_an_anonymous_token() {
    let mirror = with_tokens(|request| match request.authorization.as_str() {
        "" => token("good"),
        _ => answer("401 Unauthorized", ""),
    });
    let login = json!({"username": "u", "password": "p"});
    assert_eq!(redirecting_to(&mirror.host).pull(login).await.unwrap(), ["a=1"]);
    assert_eq!(mirror.count("GET /token?scope=repository%3Amirror%2Fcourse%3Apull"), 2);
}

#[tokio::test]
async fn an_error_names_the_host_that_failed() {
    let overloaded = Mock::start(|_| Some(answer("503 Service Unavailable", "")));
    let registry = redirecting_to(&overloaded.host);
    let blamed = |host: &str, registry: &Mock| format!("{host} (to which {} refers)", registry.host);
    assert_unreachable(
        registry.pull(json!({})).await,
        &format!("{} answered 503", blamed(&overloaded.host, &registry)),
    );

    let forbidding = Mock::start(|_| Some(answer("403 Forbidden", "")));
    let registry = redirecting_to(&forbidding.host);
    assert_rejected(registry.pull(json!({})).await, &format!("{} answered 403", blamed(&forbidding.host, &registry)));

    let hanging_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = hanging_up.local_addr().unwrap().to_string();
    std::thread::spawn(move || hanging_up.incoming().for_each(drop));
    let registry = redirecting_to(&host);
    assert_unreachable(registry.pull(json!({})).await, &format!("cannot reach {}", blamed(&host, &registry)));
}

#[tokio::test]
async fn a_registry_that_allows_one_request_a_second_is_pulled_from() {
    // Like such registries, it counts the requests that it refuses too, and names no time to wait.
    let last = Mutex::new(None::<Instant>);
    let mock = Mock::start(move |request| {
        let before = last.lock().unwrap().replace(Instant::now());
        if before.is_some_and(|before| before.elapsed() < Duration::from_secs(1)) {
            Some(answer("429 Too Many Requests", ""))
        } else if request.line.contains(" /token") {
            Some(token("good"))
        } else {
            (request.authorization != "Bearer good").then(|| challenge(&request.host))
        }
    });
    assert_eq!(mock.pull(json!({})).await.unwrap(), ["a=1"]);
}

/// The mock is the server's proxy, and so plays Docker Hub's registry, its token service and its CDN.
#[tokio::test]
async fn docker_hub_is_asked_at_the_hosts_and_with_the_login_that_docker_uses() {
    let image = programs(&["/bin/bash"]);
    let proxy = Mock::start(move |request| match request.host.as_str() {
        "auth.hub.test" if request.authorization == "Basic dTpw" => Some(token("good")),
        "registry-1.docker.io" if request.authorization != "Bearer good" => Some(challenge("auth.hub.test")),
        "registry-1.docker.io" => Some(match request.line.split_once("/v2/library/python/blobs/") {
            Some((_, digest)) => {
                answer(&format!("307 Temporary Redirect\r\nLocation: http://cdn.hub.test/{digest}"), "")
            }
            None => part_of_image(&request.line, image.clone()),
        }),
        "cdn.hub.test" if request.authorization.is_empty() => Some(part_of_image(&request.line, image.clone())),
        _ => Some(answer("403 Forbidden", "")),
    });
    let stored = |password: &str| json!({"username": "u", "password": password});
    let logins = json!({"auths": {
        "https://index.docker.io/v1/": stored("p"),
        "https://index.docker.io/v1/access-token": stored("access"),
        "https://index.docker.io/v1/refresh-token": stored("refresh"),
    }});
    let mut options = Server::with()
        .file("auth.json", logins.to_string())
        .env("TIDEPOOL_IMAGES_CREDENTIALS", "auth.json")
        .env("TIDEPOOL_IMAGES_PLAIN_HTTP", "docker.io");
    for name in ["http_proxy", "https_proxy", "all_proxy"] {
        let url = format!("http://{}", proxy.host);
        options = options.env(name, &url).env(name.to_uppercase(), &url);
    }
    let server = options.without("no_proxy").without("NO_PROXY").start().await;
    for image in ["docker.io/library/python:3.13-slim", "python:3.13-slim", "index.docker.io/library/python:3.13-slim"]
    {
        server.put_environment(1, json!({"image": image})).await;
        assert_eq!(server.claim(1).await.sh("echo /bin/*").await, "/bin/bash\n");
    }
    assert_eq!(proxy.count("HEAD http://registry-1.docker.io/v2/library/python/manifests/3.13-slim"), 3);
    assert_eq!(proxy.count("GET http://cdn.hub.test/"), 2);
}

#[tokio::test]
async fn reading_stops_at_the_bound_of_a_document() {
    // More than sockets buffer, so that the mock comes to its end only if all of it is read.
    struct Flood(std::io::Take<std::io::Repeat>, Arc<Mutex<bool>>);
    impl Read for Flood {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            *self.1.lock().unwrap() |= self.0.limit() == 0;
            self.0.read(buffer)
        }
    }
    for (place, status, words) in [
        ("GET /v2/course/manifests/", "200 OK", "its manifest is larger than 4194304 bytes"),
        ("GET /token", "200 OK", "its token is larger"),
        ("GET /v2/course/blobs/", "404 Not Found", "404 Not Found"),
    ] {
        let drained = Arc::new(Mutex::new(false));
        let flag = drained.clone();
        let mock = Mock::start(move |request| match &request.line {
            line if line.starts_with(place) => {
                Some((status.into(), Box::new(Flood(std::io::repeat(b' ').take(128 << 20), flag.clone()))))
            }
            line if line.starts_with("GET /token") => Some(token("good")),
            line => (line == "GET /v2/").then(|| challenge(&request.host)),
        });
        assert_rejected(mock.pull(json!({})).await, words);
        assert!(!*drained.lock().unwrap(), "{place}");
    }
}
