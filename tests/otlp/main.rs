//! Decodes the traces and metrics that a real server sends over OTLP.

#[path = "../support/mod.rs"]
mod support;
mod workload;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use opentelemetry_proto::tonic::{
    collector::{metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest},
    trace::v1::Span,
};
use prost::Message;
use reqwest::Method;
use support::{Reply, Server};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

/// Each request's first line, and its body.
type Received = Arc<Mutex<Vec<(String, Vec<u8>)>>>;

async fn collect(stream: TcpStream, received: Received) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await?;
    received.lock().unwrap().push((head.lines().next().unwrap_or_default().into(), body));
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").await
}

/// Starts a collector on loopback, and returns its URL.
async fn collector() -> (String, Received) {
    let (listener, received) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Received::default());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let sink = received.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(collect(stream, sink.clone()));
        }
    });
    (endpoint, received)
}

fn exported_spans(received: &[(String, Vec<u8>)]) -> impl Iterator<Item = Span> {
    received
        .iter()
        .filter(|(line, _)| line.contains("/v1/traces"))
        .flat_map(|(_, body)| ExportTraceServiceRequest::decode(body.as_slice()).unwrap().resource_spans)
        .flat_map(|resource| resource.scope_spans)
        .flat_map(|scope| scope.spans)
}

#[tokio::test]
async fn a_trace_continues_from_sentrys_header() {
    const PARENT: &str = "00f067aa0ba902b7";
    let trace = |number: u8| format!("{number:02}").repeat(16);
    let (endpoint, received) = collector().await;
    let mut server = Server::with().env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).start().await;
    let request = |sentry_trace: String| server.request(Method::GET, "/version").header("sentry-trace", sentry_trace);
    for request in [
        request(format!("{}-{PARENT}-1", trace(1))),
        request(format!("{}-{PARENT}", trace(2))),
        request(format!("{}-{}-1", trace(3), PARENT.to_uppercase())),
        request(format!("{}-{PARENT}-1", trace(9))).header("traceparent", format!("00-{}-{PARENT}-01", trace(4))),
        // The caller decided against this trace, so it has no span.
        request(format!("{}-{PARENT}-0", trace(9))),
        // Each of these starts a trace of its own.
        request(format!("{}-{PARENT}-yes", trace(9))),
        request(format!("{}-b7", trace(9))),
        request(String::new()),
    ] {
        Reply::of(request).await.expect(200);
    }
    assert!(server.stop().await.success());

    let received = std::mem::take(&mut *received.lock().unwrap());
    let (roots, children): (Vec<_>, Vec<_>) = exported_spans(&received)
        .filter(|span| span.name == "GET /api/v1/version")
        .partition(|span| span.parent_span_id.is_empty());
    let mut continued: Vec<_> =
        children.iter().map(|span| (hex::encode(&span.trace_id), hex::encode(&span.parent_span_id))).collect();
    continued.sort();
    assert_eq!(continued, [1, 2, 3, 4].map(|number| (trace(number), PARENT.to_owned())));
    assert_eq!(roots.len(), 3);
}

#[tokio::test]
async fn traces_continue_the_callers_down_to_the_backend_and_hold_no_secret() {
    let (endpoint, received) = collector().await;
    let mut server =
        Server::with().env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("TIDEPOOL_LOG_LEVEL", "trace").start().await;
    let secrets = workload::run(&server).await;
    // Stopping sends what is buffered.
    assert!(server.stop().await.success());

    let received = std::mem::take(&mut *received.lock().unwrap());
    let bodies = |path: &'static str| {
        received.iter().filter(move |(line, _)| line.contains(path)).map(|(_, body)| body.as_slice())
    };
    let spans: Vec<_> =
        exported_spans(&received).filter(|span| hex::encode(&span.trace_id) == workload::TRACE).collect();
    let parent = |id: &[u8]| spans.iter().find(|span| span.span_id == id).map_or("", |span| &span.name);
    let edges: BTreeSet<_> = spans.iter().map(|span| (parent(&span.parent_span_id), span.name.as_str())).collect();
    for edge in [
        ("environment.update", "backend.resolve"),
        ("environment.update", "environment.prove"),
        ("environment.prove", "backend.create"),
        ("environment.prove", "backend.connect"),
        ("environment.update", "backend.store_environment"),
        ("pool.claim", "backend.write_record"),
        ("run", "run.compile"),
        ("run", "run.case"),
    ] {
        assert!(edges.contains(&edge), "{edge:?} is not among {edges:#?}");
    }
    for name in ["upload", "execution"] {
        assert!(edges.iter().any(|(_, child)| *child == name), "{name} is not among {edges:#?}");
    }

    let metrics: BTreeSet<_> = bodies("/v1/metrics")
        .flat_map(|body| ExportMetricsServiceRequest::decode(body).unwrap().resource_metrics)
        .flat_map(|resource| resource.scope_metrics)
        .flat_map(|scope| scope.metrics)
        .map(|metric| metric.name)
        .collect();
    assert!(metrics.iter().all(|name| name.starts_with("tidepool_")), "{metrics:?}");
    for name in ["claim_wait", "boot", "executions", "execution_cpu", "backend_call", "reconcile", "runs"] {
        assert!(metrics.contains(&format!("tidepool_{name}")), "{name} is not among {metrics:?}");
    }

    let sent = received.iter().map(|(_, body)| String::from_utf8_lossy(body)).collect::<String>() + &server.log();
    for secret in secrets {
        assert!(!sent.contains(&secret), "{secret} was exported or logged");
    }
}

#[tokio::test]
async fn a_protocol_that_is_not_spoken_stops_the_start() {
    let options = Server::with()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    assert!(options.refused().await.contains("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf"));
}
