//! The HTTP connections into runners: their bounds, and those that wait to be used again.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout},
};

use super::page::PreviewError;
use crate::{
    budget::{Reservation, SharedBudget},
    config::{Limit, Settings},
    link::ConnectError,
    model::RunnerId,
    pool::{Access, AccessKind, Pool, RunnerGuard},
};

/// How long a connection waits for another request. It is less than the 5 s for which Node.js keeps one.
const IDLE_TIME: Duration = Duration::from_secs(2);
/// The most that hyper reads at once, and so the longest head of a response.
const MAX_BUFFER_BYTES: usize = 128 << 10;

pub type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

/// The connections into all runners.
pub struct Upstreams {
    pool: Pool,
    runners: Mutex<HashMap<RunnerId, Arc<RunnerUpstreams>>>,
    streams: Limit,
    total: SharedBudget,
    total_streams: Limit,
    /// How long a request waits for a place, and then for its connection.
    wait: Duration,
    listening_port: OnceLock<u16>,
}

/// The connections into one runner.
pub struct RunnerUpstreams {
    pub guard: RunnerGuard,
    places: Places,
    idle: Mutex<Vec<(Upstream, Instant)>>,
}

struct Places {
    free: Arc<Semaphore>,
    limit: Limit,
}

/// One connection. It must be kept for as long as its response or its WebSocket is in use.
pub struct Upstream {
    pub sender: SendRequest<RequestBody>,
    port: u16,
    in_runner: OwnedSemaphorePermit,
    in_total: Reservation,
}

/// Refuses a runner whose loopback is not its own.
pub fn check_runner(runner: &RunnerGuard) -> Result<(), PreviewError> {
    if runner.has_node_network() { Err(PreviewError::NodeNetwork) } else { Ok(()) }
}

impl Places {
    fn new(limit: Limit) -> Self {
        Self { free: Arc::new(Semaphore::new(limit.as_usize())), limit }
    }

    async fn take(&self, wait: Duration) -> Result<OwnedSemaphorePermit, PreviewError> {
        let place = timeout(wait, self.free.clone().acquire_owned()).await;
        place.ok().and_then(Result::ok).ok_or(PreviewError::Busy(self.limit))
    }
}

impl Upstreams {
    /// Also starts a task that closes idle connections, for as long as this lives.
    pub fn new(pool: Pool, settings: &Settings) -> Arc<Self> {
        let upstreams = Arc::new(Self {
            pool,
            runners: Mutex::default(),
            streams: settings.preview.streams,
            total: SharedBudget::of_places(settings.preview.total_streams.max),
            total_streams: settings.preview.total_streams,
            wait: settings.limits.request_time,
            listening_port: OnceLock::new(),
        });
        if settings.preview.listen.is_some() {
            tokio::spawn(sweep(Arc::downgrade(&upstreams)));
        }
        upstreams
    }

    /// The port of the previews' listener, if there is one.
    pub fn listening_port(&self) -> Option<u16> {
        self.listening_port.get().copied()
    }

    pub fn set_listening_port(&self, port: u16) {
        let _ = self.listening_port.set(port);
    }

    /// Finds a leased runner. While it is in use it is remembered, which spares each request a trip to the pool.
    pub async fn runner(&self, id: &RunnerId) -> Result<Arc<RunnerUpstreams>, PreviewError> {
        if let Some(known) = self.runners.lock().get(id).filter(|known| known.guard.is_current()) {
            return Ok(known.clone());
        }
        let guard = self.pool.enter(id, Access::Admin, AccessKind::Passive).await?;
        check_runner(&guard)?;
        let mut runners = self.runners.lock();
        let known = runners.remove(id).filter(|known| known.guard.is_current());
        let new = || Arc::new(RunnerUpstreams { guard, places: Places::new(self.streams), idle: Mutex::default() });
        Ok(runners.entry(id.clone()).or_insert(known.unwrap_or_else(new)).clone())
    }

    /// Opens a new connection, once there is a place for it.
    pub async fn connect(&self, runner: &RunnerUpstreams, port: u16) -> Result<Upstream, PreviewError> {
        if runner.places.free.available_permits() == 0 {
            runner.idle.lock().clear();
        }
        // The runner's place is taken first, so that its waiting requests do not hold up other runners'.
        let in_runner = runner.places.take(self.wait).await?;
        let owner = runner.guard.lease().and_then(|lease| lease.owner.clone()).unwrap_or_default();
        let in_total = self.total.take_place(&owner, self.wait).await;
        let in_total = in_total.map_err(|_| PreviewError::Busy(self.total_streams))?;
        let link = runner.guard.link().await?;
        let stream = match timeout(self.wait, link.connect(port)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(ConnectError::Refused)) => return Err(PreviewError::NotListening(port)),
            Ok(Err(ConnectError::NoSocket(_))) => return Err(PreviewError::OpenFiles),
            Ok(Err(ConnectError::OldAgent(error))) => return Err(error.into()),
            Ok(Err(ConnectError::Link(error))) => return Err(runner.guard.explain(&link, &error).await.into()),
            Err(_) => return Err(PreviewError::NoAnswer(port)),
        };
        let mut options = http1::Builder::new();
        // Small servers that learners write often look headers up in their usual spelling.
        options.max_buf_size(MAX_BUFFER_BYTES).title_case_headers(true);
        let (sender, connection) =
            options.handshake(TokioIo::new(stream)).await.map_err(|_| PreviewError::NoAnswer(port))?;
        tokio::spawn(connection.with_upgrades());
        Ok(Upstream { sender, port, in_runner, in_total })
    }
}

impl RunnerUpstreams {
    /// Takes the idle connection to `port` that was used last.
    pub fn take_idle(&self, port: u16) -> Option<Upstream> {
        let mut idle = self.idle.lock();
        idle.retain(|(upstream, _)| !upstream.sender.is_closed());
        let index = idle.iter().rposition(|(upstream, _)| upstream.port == port && upstream.sender.is_ready())?;
        Some(idle.remove(index).0)
    }

    /// Keeps a connection whose response has ended, unless another request may be waiting for its place.
    pub fn keep(&self, upstream: Upstream) {
        if upstream.in_runner.semaphore().available_permits() > 0 && !upstream.in_total.is_wanted() {
            self.idle.lock().push((upstream, Instant::now()));
        }
    }
}

/// Closes the connections that have been idle for too long, and forgets the runners that are not in use.
async fn sweep(upstreams: Weak<Upstreams>) {
    loop {
        sleep(IDLE_TIME / 2).await;
        let Some(upstreams) = upstreams.upgrade() else { return };
        upstreams.runners.lock().retain(|_, runner| {
            let mut idle = runner.idle.lock();
            idle.retain(|(_, since)| since.elapsed() < IDLE_TIME);
            !idle.is_empty() || Arc::strong_count(runner) > 1
        });
    }
}
