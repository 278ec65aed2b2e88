//! What the pool itself costs as it grows: the real pool and links, on a backend that does no work.
//!
//! The clock is paused, so it moves only when every task is idle. A short sleep therefore lasts, in
//! real time, exactly as long as the work that is left, and pings stay out of the samples.

use std::{
    collections::BTreeMap,
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use jiff::Timestamp;
use tidepool::{
    backend::{
        Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Hint, Parts, Phase, Progress, RecordStore,
        RunnerInfo, RunnerLimits,
    },
    config::{DataDir, Settings},
    events::Events,
    model::{Ending, Environment, EnvironmentId, EnvironmentSpec, Purpose, Record, RunnerId, StoredEnvironments},
    pool::{Access, Claim, Pool},
    wire::{self, Frame, ToAgent, ToServer},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc,
    time::sleep,
};
use uuid::Uuid;

use crate::{
    measure::{Samples, Scale, breathe, in_turns, timed},
    report::{Figure, Report, Target},
    support::proc_number,
};

type Result<T> = std::result::Result<T, BackendError>;

const ID: EnvironmentId = EnvironmentId(0);

pub async fn pool(scale: Scale, report: &mut Report) {
    let heap_kb = || proc_number(std::process::id(), "status", "RssAnon").unwrap() as f64;
    let (many, few) = (scale.of(50_000), scale.of(500));
    tokio::time::pause();
    let small = Fleet::of(few).await;
    let before = heap_kb();
    let large = Fleet::of(many).await;
    let each_kb = (heap_kb() - before) / many as f64;

    let claims = in_turns(scale.of(5000), async || large.claim().await, async || small.claim().await).await;
    let events = in_turns(scale.of(5000), async || large.lose_one().await, async || small.lose_one().await).await;
    for (what, (ours, baseline)) in [("the pool's part of a claim", claims), ("a lost runner's replacement", events)] {
        for (rank, figure) in [("", Figure::median as fn(String, &Samples) -> Figure), (", p99", Figure::p99)] {
            let ours = figure(format!("{what} with {many} runners{rank}"), &ours);
            report.ratio(ours, figure(format!("with {few}"), &baseline), Target::AtMost(2.0));
        }
    }
    small.stop().await;

    let (mut listings, mut pings) = (Samples::default(), Samples::default());
    for _ in 0..5 {
        pings.0.push(timed(sleep(wire::PING_INTERVAL)).await.0);
        listings.0.push(timed(large.pool.environments(true).map(std::result::Result::unwrap)).await.0);
    }
    report.note(format!(
        "With {many} runners, a full listing takes {:.0} ms and a round of pings, due every {:?}, {:.0} ms. \
         A runner takes {each_kb:.1} kB. Each includes the fake backend's part, and no system call.",
        listings.median() * 1e3,
        wire::PING_INTERVAL,
        pings.median() * 1e3,
    ));
    large.stop().await;
    tokio::time::resume();
}

/// A pool whose runners are half idle and half leased.
struct Fleet {
    pool: Pool,
    fake: Arc<Fake>,
    size: usize,
    _data: tempfile::TempDir,
}

impl Fleet {
    async fn of(size: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = Settings::default();
        settings.pool.relist_interval = Duration::from_secs(3600);
        let fake = Arc::new(Fake { idle: size as u32 / 2, runners: Mutex::default(), watcher: Mutex::default() });
        let data = DataDir::open(Some(directory.path())).unwrap();
        let parts =
            Parts { backend: fake.clone(), leadership: None, environments: fake.clone(), records: fake.clone() };
        let pool = Pool::start(parts, &settings, &data, Events::new(1000), Vec::new());
        let fleet = Self { pool, fake, size, _data: directory };
        for _ in 0..size / 2 {
            fleet.lease().await;
        }
        fleet.check().await;
        fleet
    }

    async fn lease(&self) -> RunnerId {
        let claim = Claim {
            environment: ID,
            owner: "lms".into(),
            timeout: 86_400,
            purpose: Purpose::Interactive,
            max_owned: None,
            options: Default::default(),
        };
        self.pool.claim(claim).await.unwrap().id
    }

    /// Once all work is done, the pool and the backend agree and are whole again.
    async fn check(&self) {
        breathe().await;
        let (counts, half) = (self.pool.status(ID).await.unwrap().runners, self.size as u32 / 2);
        assert_eq!((counts.idle, counts.leased, self.fake.runners().len()), (half, half, half as usize * 2));
    }

    async fn claim(&self) -> Duration {
        let (took, id) = timed(self.lease()).await;
        self.pool.release(&id, Access::Admin).await.unwrap();
        self.check().await;
        took
    }

    /// From the backend's event about any idle runner until another is idle in its place.
    async fn lose_one(&self) -> Duration {
        let id = {
            let (runners, from) = (self.fake.runners(), RunnerId::new(ID, Uuid::new_v4()));
            runners.range(from..).chain(&*runners).find(|(_, info)| !info.record.used).unwrap().0.clone()
        };
        let hint = Hint::Ended(id.clone(), Ending::OutOfMemory);
        self.fake.watcher.lock().unwrap().as_ref().unwrap().send(hint).unwrap();
        let (took, ()) = timed(breathe()).await;
        assert!(!self.fake.runners().contains_key(&id));
        self.check().await;
        took
    }

    async fn stop(self) {
        self.pool.shutdown().await;
        breathe().await;
    }
}

struct Fake {
    idle: u32,
    runners: Mutex<BTreeMap<RunnerId, RunnerInfo>>,
    watcher: Mutex<Option<mpsc::UnboundedSender<Hint>>>,
}

impl Fake {
    fn runners(&self) -> MutexGuard<'_, BTreeMap<RunnerId, RunnerInfo>> {
        self.runners.lock().unwrap()
    }
}

#[async_trait]
impl Backend for Fake {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "fake",
            keeps_idle_runners: true,
            creates_at_once: 16,
            updates_at_once: 16,
            deletes_at_once: 16,
            runs_at_once: 1,
            boot_timeout: Duration::from_secs(60),
            needs_filler: false,
            descriptors_of_a_runner: None,
            refill_delay: Duration::ZERO,
        }
    }

    fn limits(&self, _: &EnvironmentSpec) -> RunnerLimits {
        RunnerLimits::default()
    }

    fn check(&self, _: &EnvironmentSpec) -> std::result::Result<(), String> {
        Ok(())
    }

    async fn resolve(&self, _: &EnvironmentSpec, _: Progress) -> Result<Option<String>> {
        unreachable!("the environment never changes")
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        Ok(self.runners().values().cloned().collect())
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        let (sender, mut hints) = mpsc::unbounded_channel();
        *self.watcher.lock().unwrap() = Some(sender);
        Ok(futures_util::stream::poll_fn(move |context| hints.poll_recv(context)).boxed())
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.runners().get(id).cloned().ok_or(BackendError::Gone)
    }

    async fn create(&self, id: &RunnerId, _: &Environment, record: &Record) -> Result<RunnerInfo> {
        let info = RunnerInfo::new(id.clone(), record.clone(), Phase::Running, Timestamp::now());
        self.runners().insert(id.clone(), info.clone());
        Ok(info)
    }

    async fn connect(&self, _: &RunnerId) -> Result<Box<dyn ByteStream>> {
        let mut unread = Vec::new();
        wire::put_hello(&mut unread, wire::Hello::AGENT);
        Ok(Box::new(Agent { unread, reader: None }))
    }

    async fn destroy(&self, id: &RunnerId, _: &Record) -> Result<()> {
        self.runners().remove(id);
        Ok(())
    }
}

#[async_trait]
impl EnvironmentStore for Fake {
    async fn load(&self) -> Result<StoredEnvironments> {
        let spec = EnvironmentSpec { id: ID, prewarming_pool_size: self.idle, ..EnvironmentSpec::default() };
        Ok(vec![Environment { spec, ..Environment::default() }].into())
    }

    async fn store(&self, _: &Environment) -> Result<()> {
        unreachable!("the environment never changes")
    }

    async fn delete(&self, _: EnvironmentId) -> Result<()> {
        unreachable!("the environment never changes")
    }
}

#[async_trait]
impl RecordStore for Fake {
    async fn write_record(&self, id: &RunnerId, _: &Record, new: &Record) -> Result<()> {
        self.runners().get_mut(id).ok_or(BackendError::Gone)?.record = new.clone();
        Ok(())
    }
}

/// Greets and answers pings. It has no task or pipe, which would count as the server's memory.
struct Agent {
    unread: Vec<u8>,
    reader: Option<Waker>,
}

impl AsyncRead for Agent {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        into.put_slice(&std::mem::take(&mut self.unread));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Agent {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (frame, length) = wire::decode(bytes, wire::MAX_REQUEST).unwrap().expect("the link writes whole frames");
        if let Frame::Message(_, ToAgent::Ping) = frame {
            wire::put_message(&mut self.unread, 0, &ToServer::Pong);
            self.reader.take().into_iter().for_each(Waker::wake);
        }
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
