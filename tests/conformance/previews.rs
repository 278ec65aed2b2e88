//! A port in a runner without a network, as a browser reaches it. The runner needs Python.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt, future::join_all, stream};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use url::Url;

use crate::{
    fixtures::{COMMON, fresh_runner, noise, patient_server, runner, shared},
    support::{Reply, Runner, Terminal, eventually, in_time},
};

/// A browser at one preview. It connects to loopback whatever the host name is.
struct Browser {
    url: Url,
    http: reqwest::Client,
}

async fn try_preview(runner: &Runner, port: impl serde::Serialize) -> Reply {
    Reply::of(runner.request(Method::POST, "/previews").json(&json!({"port": port}))).await
}

impl Browser {
    async fn at(runner: &Runner, port: u16) -> Self {
        let url = try_preview(runner, port).await.expect(200)["url"].as_str().unwrap().parse().unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        Self { url, http: http.build().unwrap() }
    }

    fn host(&self) -> String {
        self.url.authority().into()
    }

    fn request_to(&self, host: &str, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://127.0.0.1:{}{path}", self.url.port().unwrap())).header("host", host)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_to(&self.host(), method, path)
    }

    async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    async fn socket(&self) -> tokio_tungstenite::WebSocketStream<TcpStream> {
        let stream = TcpStream::connect(("127.0.0.1", self.url.port().unwrap())).await.unwrap();
        tokio_tungstenite::client_async(format!("ws://{}/socket", self.host()), stream).await.unwrap().0
    }
}

/// The program runs until the terminal is closed.
async fn serve(runner: &Runner, address: &str, port: u16) -> Terminal {
    runner.upload("web_server.py", include_str!("web_server.py")).await;
    let mut terminal = runner
        .terminal(json!({"command": format!("python3 web_server.py {address} {port}"), "mergeOutput": true}))
        .await;
    terminal.until("up\r\n").await;
    terminal
}

#[tokio::test]
async fn a_preview_carries_http_and_websockets_unchanged() {
    let runner = runner().await;
    let browser = Browser::at(&runner, 5001).await;
    let waiting = browser.get("/").await;
    assert!(
        waiting.status == 502 && waiting.text().contains("Nothing is listening on port 5001 yet"),
        "{}",
        waiting.text()
    );
    assert_eq!(
        (waiting.header("content-type"), waiting.header("refresh")),
        ("text/html; charset=utf-8".into(), "2".into())
    );
    let program = serve(&runner, "127.0.0.1", 5001).await;

    // The API's own paths and headers are the learner's here.
    let path = "/api/v1/runners//a%2Fb%0A?q=%20&executionID=x";
    let request = browser.request(Method::DELETE, path).header("cookie", "a=1").header("authorization", "Basic eDp5");
    let reply = Reply::of(request.header("connection", "x-hop").header("x-hop", "1")).await;
    let seen = reply.expect(200);
    assert_eq!([&seen["method"], &seen["path"]], ["DELETE", path]);
    let headers =
        ["host", "cookie", "authorization", "x-forwarded-proto", "x-hop"].map(|name| seen["headers"][name].clone());
    assert_eq!(json!(headers), json!([browser.host(), "a=1", "Basic eDp5", "http", null]));
    assert_eq!(reply.header("referrer-policy"), "same-origin");

    let large = noise(5 << 20);
    assert!(Reply::of(browser.request(Method::POST, "/mirror").body(large.clone())).await.body == large);
    let chunks = stream::iter(["with no ", "length"].map(Ok::<_, std::io::Error>));
    let chunked = browser.request(Method::POST, "/mirror").body(reqwest::Body::wrap_stream(chunks));
    assert_eq!(Reply::of(chunked).await.text(), "with no length");
    let head = Reply::of(browser.request(Method::HEAD, "/")).await;
    assert!(head.body.is_empty() && head.header("content-length").parse::<u32>().unwrap() > 0);
    assert_eq!(browser.get("/unchanged").await.status, 304);
    let mut endless = browser.request(Method::GET, "/stream").send().await.unwrap();
    assert_eq!(in_time("the first part", endless.chunk()).await.unwrap().unwrap(), "first");
    assert!(browser.get("/nonsense").await.text().contains("did not answer in HTTP"));
    eventually("a connection is used again", async || {
        browser.get("/").await.json()["peer"] == browser.get("/").await.json()["peer"]
    })
    .await;

    let mut socket = browser.socket().await;
    for message in [Message::text("é"), Message::binary(noise(300_000))] {
        socket.send(message.clone()).await.unwrap();
        assert!(in_time("the echo", socket.next()).await.unwrap().unwrap() == message);
    }
    program.close().await;
    assert!(in_time("the socket's end", socket.next()).await.is_none_or(|message| message.is_err()));
}

#[tokio::test]
async fn a_program_cannot_set_or_clear_its_neighbours_cookies() {
    let runner = runner().await;
    let (program, browser) = (serve(&runner, "0.0.0.0", 5002).await, Browser::at(&runner, 5002).await);
    let reply = browser.get("/cookies").await;
    let mut cookies: Vec<_> = reply.headers.get_all("set-cookie").iter().collect();
    cookies.sort();
    assert_eq!(cookies, ["a=1; Path=/", "b=2"]);
    assert_eq!(
        (reply.status, reply.header("location"), reply.header("clear-site-data")),
        (302, "/next".into(), "".into())
    );
    program.close().await;
}

#[tokio::test]
async fn a_preview_reaches_its_own_runners_port_and_nothing_else_and_dies_with_the_lease() {
    let (runner, neighbour) = tokio::join!(fresh_runner(), runner());
    let _program = serve(&runner, "127.0.0.1", 5003).await;
    let browser = Browser::at(&runner, 5003).await;
    assert_eq!(Browser::at(&runner, 5003).await.url, browser.url);
    let others = [Browser::at(&neighbour, 5003).await, Browser::at(&runner, 5004).await];
    for other in &others {
        assert!(other.url.host() != browser.url.host() && other.get("/").await.status == 502);
    }
    let on_the_node = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let reply = Browser::at(&runner, on_the_node.local_addr().unwrap().port()).await.get("/").await;
    assert!(reply.text().contains("Nothing is listening"), "{}", reply.text());

    let host = browser.host();
    let spliced = format!("{}{}", &host[..40], &others[1].host()[40..]);
    for forged in
        [spliced, host[1..].into(), format!("www.{host}"), host.replace("localhost", "example"), "localhost".into()]
    {
        assert_eq!(
            Reply::of(browser.request_to(&forged, Method::GET, "/api/v1/version")).await.status,
            404,
            "{forged}"
        );
    }
    assert_eq!(Reply::of(browser.request_to(&host.to_uppercase(), Method::GET, "/")).await.status, 200);
    for port in [json!(0), json!(65536), json!(-1), json!("80"), json!(null)] {
        try_preview(&runner, port).await.expect_error(400, "port");
    }

    let mut socket = browser.socket().await;
    runner.set_idle_behavior("hold").await;
    runner.delete().await.expect(204);
    assert!(in_time("the socket's end", socket.next()).await.is_none_or(|message| message.is_err()));
    assert_eq!(browser.get("/").await.status, 410);
    runner.inspected().delete().await.expect(204);
}

#[tokio::test]
async fn preview_requests_keep_a_lease_only_if_asked() {
    let shared = shared();
    let lab = async |activity: &str| {
        let runner = shared
            .claim_with(json!({"executionEnvironmentId": COMMON, "inactivityTimeout": 8, "activity": activity}))
            .await;
        (serve(&runner, "127.0.0.1", 5005).await, Browser::at(&runner, 5005).await, runner)
    };
    let ((_one, kept, runner), (_other, ended, _)) = tokio::join!(lab("input"), lab("requests"));
    let mut requests_after_its_end = 0;
    while requests_after_its_end < 20 {
        assert_eq!(kept.get("/").await.status, 200);
        requests_after_its_end += u32::from(ended.get("/").await.status == 410);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    runner.delete().await.expect(204);
}

#[tokio::test]
async fn streams_are_bounded_for_each_runner_and_a_url_outlives_the_server() {
    let options = patient_server().env("TIDEPOOL_PREVIEW_LISTEN", "127.0.0.1:0").env("TIDEPOOL_PREVIEW_STREAMS", "2");
    let mut server = options.env("TIDEPOOL_LIMITS_REQUEST_TIME", "4s").start().await;
    server.put_environment(0, json!({})).await;
    let (runner, neighbour) = tokio::join!(server.claim(0), server.claim(0));
    let _programs = tokio::join!(serve(&runner, "127.0.0.1", 8000), serve(&neighbour, "127.0.0.1", 8000));
    let browser = Browser::at(&runner, 8000).await;
    assert!(join_all((0..10).map(|_| browser.get("/"))).await.iter().all(|reply| reply.status == 200));

    let sockets = [browser.socket().await, browser.socket().await];
    let full = browser.get("/").await;
    assert!(full.status == 503 && full.text().contains("TIDEPOOL_PREVIEW_STREAMS"), "{}", full.text());
    assert_eq!(Browser::at(&neighbour, 8000).await.get("/").await.status, 200);
    drop(sockets);
    assert_eq!(browser.get("/").await.status, 200);

    server.restart().await;
    let again = Browser::at(&runner, 8000).await;
    assert_eq!((again.url.host(), again.get("/").await.status), (browser.url.host(), 200));
}
