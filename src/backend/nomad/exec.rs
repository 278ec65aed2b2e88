//! A runner's standing channel: one allocation exec, as a byte stream.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{SinkExt, StreamExt, stream};
use nomad_client_rs::allocation::AllocationListStub as Allocation;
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
    Result,
    client::{DEADLINE, Failure, one_line, within},
    cluster::Cluster,
    layout::TASK,
};
use crate::backend::{BackendError, ByteStream, bootstrap};

/// How long a node's address, or that it cannot be reached, is believed.
const ROUTE_LIFE: Duration = Duration::from_secs(60);
const FIRST_SIGN: Duration = Duration::from_secs(10);
const CHUNK: usize = 32 << 10;
pub const DENIED: &str = "Permission denied";
pub const NOT_STARTED: &str = "not started yet";
pub const LIMIT: &str = "limits.rpc_max_conns_per_client";

type Socket = WebSocketStream<Upgraded>;

pub struct Target {
    allocation: String,
    node: String,
    region: String,
}

impl Target {
    pub fn of(allocation: &Allocation, region: &str) -> Self {
        let (allocation, node) = (allocation.id.clone(), allocation.node_id.clone());
        Self { allocation: allocation.unwrap_or_default(), node: node.unwrap_or_default(), region: region.into() }
    }
}

/// A node's own HTTP API.
#[derive(Clone)]
pub struct Route {
    pub http: reqwest::Client,
    pub address: String,
}

#[derive(Deserialize)]
struct Node {
    #[serde(rename = "HTTPAddr")]
    address: String,
    #[serde(rename = "TLSEnabled")]
    secure: bool,
}

/// A channel through a server dies with that server and counts against its limits, so each is opened
/// at the runner's own node where that can be reached.
pub struct Channels {
    cluster: Arc<Cluster>,
    routes: Mutex<HashMap<String, (Instant, Option<Route>)>>,
}

impl Channels {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, routes: Mutex::default() }
    }

    pub async fn connect(&self, target: &Target) -> Result<Box<dyn ByteStream>> {
        let (stream, said) = self.exec(target, &bootstrap::command()).await?;
        bootstrap::start_agent(stream).await.map_err(|error| match (error, one_line(&said.lock())) {
            (BackendError::Unreachable(_), said) if said == DENIED => {
                BackendError::Unreachable(format!("{DENIED}: NOMAD_TOKEN needs alloc-exec"))
            }
            (BackendError::Unreachable(cause), said) if !said.is_empty() => {
                BackendError::Unreachable(format!("the agent did not start: {said} ({cause})"))
            }
            (error, _) => error,
        })
    }

    /// The command's stdin and stdout, and the start of its stderr with Nomad's reason for closing.
    pub async fn exec(&self, target: &Target, command: &[String]) -> Result<(DuplexStream, Arc<Mutex<String>>)> {
        let mut socket =
            self.open(target, command).await.map_err(|failure| BackendError::Unreachable(failure.to_string()))?;
        // An agent that cannot forward the stream has already accepted the socket, and never says
        // a word. One that can answers a ping.
        let sign = async {
            socket.send(Message::Ping(Default::default())).await.ok();
            socket.next().await?.ok()
        };
        let first = match tokio::time::timeout(FIRST_SIGN, sign).await {
            Ok(Some(first)) => first,
            Ok(None) => return Err(BackendError::Unreachable("Nomad closed the exec stream at once".into())),
            Err(_) => {
                return Err(BackendError::Unreachable(format!(
                    "Nomad accepted an exec stream and does not forward it; raise {LIMIT} on its servers, or let \
                     Tidepool reach each node's HTTP port (TIDEPOOL_NOMAD_DIRECT_EXEC)"
                )));
            }
        };
        let (ours, theirs) = tokio::io::duplex(4 * CHUNK);
        let said = Arc::default();
        tokio::spawn(carry(socket, first, theirs, Arc::clone(&said)));
        Ok((ours, said))
    }

    async fn open(&self, target: &Target, command: &[String]) -> Result<Socket, Failure> {
        let (client, path) = (&self.cluster.client, format!("client/allocation/{}/exec", target.allocation));
        if let Some(Route { http, address }) = self.route(target).await {
            match self.upgrade(client.request_at(&http, &address, Method::GET, &path), command).await {
                Ok(socket) => return Ok(socket),
                Err(failure) => self.detour(&target.node, &failure.to_string()),
            }
        }
        self.upgrade(client.request(Method::GET, &path), command).await
    }

    async fn upgrade(&self, request: RequestBuilder, command: &[String]) -> Result<Socket, Failure> {
        let request = request
            .query(&[("task", TASK), ("tty", "false"), ("command", &serde_json::json!(command).to_string())])
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let upgrade = async { self.cluster.client.send(request).await?.upgrade().await.map_err(Failure::of) };
        // The default buffers are 128 KiB, and there is a socket for every runner.
        let config = WebSocketConfig::default().read_buffer_size(16 << 10).max_message_size(Some(4 << 20));
        Ok(WebSocketStream::from_raw_socket(within(DEADLINE, upgrade).await?, Role::Client, Some(config)).await)
    }

    async fn route(&self, target: &Target) -> Option<Route> {
        if !self.cluster.settings.direct_exec {
            return None;
        }
        {
            let mut routes = self.routes.lock();
            routes.retain(|_, (since, _)| since.elapsed() < ROUTE_LIFE);
            if let Some((_, route)) = routes.get(&target.node) {
                return route.clone();
            }
        }
        let route = self.find_route(&target.node, &target.region).await;
        let route = route.inspect_err(|cause| self.detour(&target.node, &format!("{cause:#}"))).ok()?;
        self.routes.lock().insert(target.node.clone(), (Instant::now(), Some(route.clone())));
        Some(route)
    }

    pub async fn find_route(&self, node: &str, region: &str) -> anyhow::Result<Route> {
        let client = &self.cluster.client;
        let Node { address, secure } = client.get(&format!("node/{node}")).await?;
        anyhow::ensure!(secure || !client.address.starts_with("https"), "it has no TLS, which would expose the token");
        let address = format!("{}://{address}", if secure { "https" } else { "http" });
        Ok(Route { http: client.node_connector(region, secure)?, address })
    }

    fn detour(&self, node: &str, cause: &str) {
        tracing::warn!(
            node,
            cause,
            "exec channels to this node pass through other agents, and may count against {LIMIT}"
        );
        self.routes.lock().insert(node.into(), (Instant::now(), None));
    }
}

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

/// Copies both ways until either side ends. Only stdout enters the pipe: anything else there would
/// look like a protocol fault, and cost the lease.
async fn carry(socket: Socket, first: Message, pipe: DuplexStream, said: Arc<Mutex<String>>) {
    let (mut sink, messages) = socket.split();
    let (mut from_link, mut to_link) = tokio::io::split(pipe);
    let note = |text: &str| {
        let mut said = said.lock();
        if said.len() < 1024 {
            said.push_str(text);
        }
    };
    let down = async {
        let mut messages = stream::iter([Ok(first)]).chain(messages);
        loop {
            match messages.next().await?.ok()? {
                Message::Text(text) => {
                    let Frame { stdout, stderr, exited } = serde_json::from_str(&text).ok()?;
                    let bytes =
                        |stream: Option<Data>| STANDARD.decode(stream.map_or("".into(), |part| part.data).as_bytes());
                    to_link.write_all(&bytes(stdout).ok()?).await.ok()?;
                    note(&String::from_utf8_lossy(&bytes(stderr).ok()?));
                    if exited {
                        return Some(());
                    }
                }
                Message::Close(frame) => return frame.map(|frame| note(&frame.reason)),
                _ => {}
            }
        }
    };
    let up = async {
        let mut buffer = Vec::with_capacity(CHUNK);
        while from_link.read_buf(&mut buffer).await.ok()? > 0 {
            let frame = format!(r#"{{"stdin":{{"data":"{}"}}}}"#, STANDARD.encode(&buffer));
            buffer.clear();
            tokio::time::timeout(2 * DEADLINE, sink.send(Message::text(frame))).await.ok()?.ok()?;
        }
        Some(())
    };
    tokio::select! { _ = down => {}, _ = up => {} }
    drop((from_link, to_link));
    // Closing the socket alone leaves the process running with its stdin open.
    let farewell = async {
        sink.send(Message::text(r#"{"stdin":{"close":true}}"#)).await?;
        sink.close().await
    };
    _ = tokio::time::timeout(FIRST_SIGN, farewell).await;
}
