//! A runner's channel: one exec session in its allocation, as a byte stream.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{SinkExt, StreamExt, stream};
use nomad_client_rs::{allocation::AllocationListStub as Allocation, node::Node};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Upgraded, header};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::client::generate_key,
        protocol::{Role, WebSocketConfig},
    },
};

use super::{
    client::{REQUEST_TIMEOUT, with_timeout},
    cluster::Cluster,
    error::{ApiError, Reason, one_line},
    layout::TASK,
};
use crate::backend::{BackendError, ByteStream, bootstrap};

/// How long a node's address, or that it cannot be reached, is cached.
const ROUTE_TTL: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 32 << 10;
const MAX_DIAGNOSTIC_BYTES: usize = 1024;
/// Nomad's setting that bounds the exec sessions which a server forwards.
pub const FORWARDING_LIMIT: &str = "limits.rpc_max_conns_per_client";

type Socket = WebSocketStream<Upgraded>;

/// Why an exec session gave no agent.
#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("Permission denied: NOMAD_TOKEN needs alloc-exec")]
    Denied,
    /// The node believes that the task has not started.
    #[error("{0}")]
    TaskNotStarted(String),
    /// No agent can run in the image.
    #[error("{0}")]
    UnfitImage(String),
    #[error("{0}")]
    Failed(String),
}

impl ExecError {
    /// Classifies a session that ended early. Nomad gives the cause only as the text of its close frame.
    fn of_closed_session(cause: String, diagnostics: &str) -> Self {
        let diagnostics = one_line(diagnostics);
        let message = format!("the agent did not start: {diagnostics} ({cause})");
        match diagnostics.as_str() {
            "" => Self::Failed(cause),
            "Permission denied" => Self::Denied,
            text if text.contains("not started yet") => Self::TaskNotStarted(message),
            _ => Self::Failed(message),
        }
    }
}

impl From<ApiError> for ExecError {
    fn from(error: ApiError) -> Self {
        if error.is(Reason::Forbidden) { Self::Denied } else { Self::Failed(error.to_string()) }
    }
}

/// A command that runs in an allocation.
pub struct Session {
    /// Its stdin and stdout.
    pub stream: DuplexStream,
    /// The start of its stderr, and Nomad's reason for closing the session.
    pub diagnostics: Arc<Mutex<String>>,
}

/// The allocation in which to exec.
pub struct Target {
    allocation: String,
    node: String,
    region: String,
}

impl Target {
    pub fn of(allocation: &Allocation, region: &str) -> Self {
        Self {
            allocation: allocation.id.clone().unwrap_or_default(),
            node: allocation.node_id.clone().unwrap_or_default(),
            region: region.into(),
        }
    }
}

/// A node's own HTTP API.
#[derive(Clone)]
pub struct Route {
    pub http: reqwest::Client,
    pub address: String,
}

/// Opens exec sessions. One that passes through a Nomad server dies with that server and counts against
/// its limits, so each is opened at the runner's own node where that can be reached.
pub struct Channels {
    cluster: Arc<Cluster>,
    /// By node id: when the route was found, and `None` for a node that cannot be reached.
    routes: Mutex<HashMap<String, (Instant, Option<Route>)>>,
}

impl Channels {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, routes: Mutex::default() }
    }

    /// Starts the agent, and returns the stream to it.
    pub async fn connect(&self, target: &Target) -> Result<Box<dyn ByteStream>, ExecError> {
        let Session { stream, diagnostics } = self.exec(target, &bootstrap::command()).await?;
        bootstrap::start_agent(stream).await.map_err(|error| match error {
            BackendError::Rejected(cause) => ExecError::UnfitImage(cause),
            error => ExecError::of_closed_session(error.to_string(), &diagnostics.lock()),
        })
    }

    pub async fn exec(&self, target: &Target, command: &[String]) -> Result<Session, ExecError> {
        let mut socket = self.open(target, command).await?;
        // A Nomad agent that cannot forward the session has already accepted the socket, and stays
        // silent. One that can forward it answers a ping.
        let ping = async {
            socket.send(Message::Ping(Default::default())).await.ok();
            socket.next().await?.ok()
        };
        let first = match tokio::time::timeout(PING_TIMEOUT, ping).await {
            Ok(Some(first)) => first,
            Ok(None) => return Err(ExecError::Failed("Nomad closed the exec stream at once".into())),
            Err(_) => {
                return Err(ExecError::Failed(format!(
                    "Nomad accepted an exec stream and does not forward it; raise {FORWARDING_LIMIT} on its \
                     servers, or let Tidepool reach each node's HTTP port (TIDEPOOL_NOMAD_DIRECT_EXEC)"
                )));
            }
        };
        let (stream, relay_end) = tokio::io::duplex(4 * CHUNK_BYTES);
        let diagnostics = Arc::default();
        tokio::spawn(relay(socket, first, relay_end, Arc::clone(&diagnostics)));
        Ok(Session { stream, diagnostics })
    }

    async fn open(&self, target: &Target, command: &[String]) -> Result<Socket, ApiError> {
        let client = &self.cluster.client;
        let path = format!("client/allocation/{}/exec", target.allocation);
        if let Some(Route { http, address }) = self.route(target).await {
            match self.upgrade(client.request_at(&http, &address, Method::GET, &path), command).await {
                Ok(socket) => return Ok(socket),
                Err(error) => self.mark_unreachable(&target.node, &error.to_string()),
            }
        }
        self.upgrade(client.request(Method::GET, &path), command).await
    }

    async fn upgrade(&self, request: RequestBuilder, command: &[String]) -> Result<Socket, ApiError> {
        let request = request
            .query(&[("task", TASK), ("tty", "false"), ("command", &serde_json::json!(command).to_string())])
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let upgrade = async { self.cluster.client.send(request).await?.upgrade().await.map_err(ApiError::from) };
        // The default buffers are 128 KiB, and there is a socket for every runner.
        let config = WebSocketConfig::default().read_buffer_size(16 << 10).max_message_size(Some(4 << 20));
        Ok(WebSocketStream::from_raw_socket(with_timeout(REQUEST_TIMEOUT, upgrade).await?, Role::Client, Some(config))
            .await)
    }

    /// The direct route to the target's node, unless there is none or the settings forbid it.
    async fn route(&self, target: &Target) -> Option<Route> {
        if !self.cluster.settings.direct_exec {
            return None;
        }
        {
            let mut routes = self.routes.lock();
            routes.retain(|_, (since, _)| since.elapsed() < ROUTE_TTL);
            if let Some((_, route)) = routes.get(&target.node) {
                return route.clone();
            }
        }
        let route = self.find_route(&target.node, &target.region).await;
        let route = route.inspect_err(|cause| self.mark_unreachable(&target.node, &format!("{cause:#}"))).ok()?;
        self.routes.lock().insert(target.node.clone(), (Instant::now(), Some(route.clone())));
        Some(route)
    }

    pub async fn find_route(&self, node: &str, region: &str) -> anyhow::Result<Route> {
        let client = &self.cluster.client;
        let node: Node = client.get(&format!("node/{node}")).await?;
        let address = node.http_addr.context("it advertises no HTTP address")?;
        let secure = node.tls_enabled == Some(true);
        anyhow::ensure!(secure || !client.address.starts_with("https"), "it has no TLS, which would expose the token");
        let address = format!("{}://{address}", if secure { "https" } else { "http" });
        Ok(Route { http: client.http_client_for_nodes(region, secure)?, address })
    }

    fn mark_unreachable(&self, node: &str, cause: &str) {
        tracing::warn!(
            node,
            cause,
            "exec channels to this node pass through other agents, and may count against {FORWARDING_LIMIT}"
        );
        self.routes.lock().insert(node.into(), (Instant::now(), None));
    }
}

/// A message from Nomad in an exec session.
#[derive(Deserialize)]
struct Frame<'a> {
    #[serde(borrow)]
    stdout: Option<Data<'a>>,
    #[serde(borrow)]
    stderr: Option<Data<'a>>,
    #[serde(default)]
    exited: bool,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow, default)]
    data: std::borrow::Cow<'a, str>,
}

/// Decodes the bytes of one stream in a frame.
fn decode(part: Option<Data>) -> Option<Vec<u8>> {
    match part {
        Some(part) => STANDARD.decode(part.data.as_bytes()).ok(),
        None => Some(Vec::new()),
    }
}

/// Copies both ways until either side ends. Only stdout enters the pipe: anything else there would
/// look like a protocol fault, and end the lease.
async fn relay(socket: Socket, first: Message, pipe: DuplexStream, diagnostics: Arc<Mutex<String>>) {
    let (mut sink, messages) = socket.split();
    let (mut from_link, mut to_link) = tokio::io::split(pipe);
    let note = |text: &str| {
        let mut diagnostics = diagnostics.lock();
        if diagnostics.len() < MAX_DIAGNOSTIC_BYTES {
            diagnostics.push_str(text);
        }
    };
    let receive = async {
        let mut messages = stream::iter([Ok(first)]).chain(messages);
        loop {
            match messages.next().await?.ok()? {
                Message::Text(text) => {
                    let Frame { stdout, stderr, exited } = serde_json::from_str(&text).ok()?;
                    to_link.write_all(&decode(stdout)?).await.ok()?;
                    note(&String::from_utf8_lossy(&decode(stderr)?));
                    if exited {
                        return Some(());
                    }
                }
                Message::Close(frame) => return frame.map(|frame| note(&frame.reason)),
                _ => {}
            }
        }
    };
    let send = async {
        let mut buffer = Vec::with_capacity(CHUNK_BYTES);
        while from_link.read_buf(&mut buffer).await.ok()? > 0 {
            let frame = format!(r#"{{"stdin":{{"data":"{}"}}}}"#, STANDARD.encode(&buffer));
            buffer.clear();
            tokio::time::timeout(2 * REQUEST_TIMEOUT, sink.send(Message::text(frame))).await.ok()?.ok()?;
        }
        Some(())
    };
    tokio::select! { _ = receive => {}, _ = send => {} }
    drop((from_link, to_link));
    // Closing the socket alone leaves the process running with its stdin open.
    let close = async {
        sink.send(Message::text(r#"{"stdin":{"close":true}}"#)).await?;
        sink.close().await
    };
    _ = tokio::time::timeout(PING_TIMEOUT, close).await;
}
