//! A backend that is slow, fails calls, garbles hints and loses sandboxes, as its seed decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    io::{AsyncReadExt, DuplexStream},
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    backend::{
        Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Hint, Leadership, Phase, Progress,
        RecordStore, RunnerInfo, RunnerLimits,
    },
    link::{LinkError, LinkOptions},
    model::{Ending, Environment, EnvironmentId, EnvironmentSpec, Record, RunnerId, StoredEnvironments},
    pool::Channel,
};

type Result<T> = std::result::Result<T, BackendError>;

/// Each kind of call that the pool may have under way at once.
pub const AT_ONCE: usize = 4;

pub struct Sandbox {
    pub record: Record,
    pub image: String,
    pub ending: Option<Ending>,
    running_at: Instant,
    links: Vec<DuplexStream>,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub environments: BTreeMap<EnvironmentId, Environment>,
    pub sandboxes: BTreeMap<RunnerId, Sandbox>,
    /// Sandboxes whose destruction would break a promise.
    pub protected: BTreeSet<(RunnerId, &'static str)>,
    pub violations: Vec<String>,
    pub servers_started: u32,

    /// The chance that a call or a hint goes wrong.
    pub faults: f64,
    pub down: bool,
    pub mute: bool,
    pub capacity: usize,
    pub boot_time: Duration,
    pub watch_delay: Duration,
    pub digest: Option<String>,
    pub unpullable: Option<String>,
    pub rejecting: bool,
    pub retiring: BTreeSet<RunnerId>,
    pub deposed: CancellationToken,

    pub calls: BTreeMap<&'static str, usize>,
    pub most_sandboxes: usize,
    under_way: BTreeMap<&'static str, usize>,
    watcher: Option<mpsc::UnboundedSender<Hint>>,
}

impl World {
    fn faulty(&mut self) -> bool {
        self.rng.f64() < self.faults
    }

    fn latency(&mut self) -> Duration {
        let longest = if self.faulty() { 3000 } else { 20 };
        Duration::from_millis(self.rng.u64(..longest))
    }

    fn hint(&mut self, after: Duration, hint: Hint) {
        let Some(watcher) = self.watcher.clone().filter(|_| !self.mute) else { return };
        for _ in 0..if self.faulty() { self.rng.u8(..2) * 2 } else { 1 } {
            let (watcher, hint, delay) = (watcher.clone(), hint.clone(), after + self.latency());
            tokio::spawn(sleep(delay).map(move |()| watcher.send(hint)));
        }
    }

    fn info(&self, id: &RunnerId) -> Result<RunnerInfo> {
        let sandbox = self.sandboxes.get(id).ok_or(BackendError::Gone)?;
        let phase = match &sandbox.ending {
            _ if Instant::now() < sandbox.running_at => Phase::Starting("pulling".into()),
            Some(ending) => Phase::Ended(ending.clone()),
            None => Phase::Running,
        };
        let info = RunnerInfo::new(id.clone(), sandbox.record.clone(), phase, Timestamp::UNIX_EPOCH);
        Ok(RunnerInfo { retiring: self.retiring.contains(id), ..info })
    }

    fn promise(&self, id: &RunnerId) -> Option<&'static str> {
        self.protected.iter().find(|(protected, _)| protected == id).map(|(_, promise)| *promise)
    }

    pub fn end(&mut self, id: &RunnerId, ending: Ending) {
        self.protected.remove(&(id.clone(), "lease"));
        self.cut_link(id);
        if let Some(sandbox) = self.sandboxes.get_mut(id) {
            sandbox.ending = Some(ending.clone());
            self.hint(Duration::ZERO, Hint::Ended(id.clone(), ending));
        }
    }

    /// With no hint; the result keeps its links open for as long as it lives.
    pub fn remove(&mut self, id: &RunnerId) -> Option<Sandbox> {
        self.protected.retain(|(protected, _)| protected != id);
        self.sandboxes.remove(id)
    }

    pub fn cut_link(&mut self, id: &RunnerId) {
        self.sandboxes.entry(id.clone()).and_modify(|sandbox| sandbox.links.clear());
    }

    pub fn cut_watch(&mut self) {
        self.watcher = None;
    }

    pub fn of(&self, environment: u32) -> Vec<RunnerId> {
        self.sandboxes.keys().filter(|id| id.environment() == Some(EnvironmentId(environment))).cloned().collect()
    }
}

#[derive(Clone)]
pub struct Fake(Arc<Mutex<World>>);

impl Fake {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(World {
            rng: fastrand::Rng::with_seed(seed),
            environments: BTreeMap::new(),
            sandboxes: BTreeMap::new(),
            protected: BTreeSet::new(),
            violations: Vec::new(),
            servers_started: 0,
            faults: 0.0,
            down: false,
            mute: false,
            capacity: usize::MAX,
            boot_time: Duration::from_millis(500),
            watch_delay: Duration::ZERO,
            digest: None,
            unpullable: None,
            rejecting: false,
            retiring: BTreeSet::new(),
            deposed: CancellationToken::new(),
            calls: BTreeMap::new(),
            most_sandboxes: 0,
            under_way: BTreeMap::new(),
            watcher: None,
        })))
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock()
    }

    /// A call takes time, and may fail before its effect, after it, or ahead of an effect that comes late.
    async fn call<T>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        struct UnderWay<'a>(&'a Fake, &'static str);
        impl Drop for UnderWay<'_> {
            fn drop(&mut self) {
                self.0.world().under_way.entry(self.1).and_modify(|count| *count -= 1);
            }
        }
        let (there, back, fault) = {
            let mut world = self.world();
            *world.calls.entry(name).or_default() += 1;
            *world.under_way.entry(name).or_default() += 1;
            if ["create", "write", "destroy"].contains(&name) && world.under_way[name] > AT_ONCE {
                world.violations.push(format!("more than {AT_ONCE} calls of {name} at once"));
            }
            (world.latency(), world.latency(), world.faulty().then(|| world.rng.u8(..3)))
        };
        let _under_way = UnderWay(self, name);
        let lost = || Err(BackendError::Unreachable("the connection was reset".into()));
        sleep(there).await;
        let outcome = match fault {
            _ if self.world().down => lost(),
            Some(0) => lost(),
            Some(1) => effect(&mut self.world()).and(lost()),
            Some(_) => {
                let fake = self.clone();
                tokio::spawn(sleep(back * 4).map(move |()| drop(effect(&mut fake.world()))));
                lost()
            }
            None => effect(&mut self.world()),
        };
        sleep(back).await;
        outcome
    }
}

#[async_trait]
impl Backend for Fake {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "fake",
            keeps_idle_runners: false,
            creates_at_once: AT_ONCE,
            updates_at_once: AT_ONCE,
            deletes_at_once: AT_ONCE,
            runs_at_once: 1,
            boot_timeout: Duration::from_secs(20),
            needs_filler: false,
        }
    }

    fn limits(&self, _: &EnvironmentSpec) -> RunnerLimits {
        RunnerLimits::default()
    }

    fn check(&self, _: &EnvironmentSpec) -> std::result::Result<(), String> {
        Ok(())
    }

    async fn resolve(&self, _: &EnvironmentSpec, _: Progress) -> Result<Option<String>> {
        self.call("resolve", |world| Ok(world.digest.clone())).await
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        self.call("list", |world| world.sandboxes.keys().map(|id| world.info(id)).collect()).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        let delay = self.world().watch_delay;
        sleep(delay).await;
        let (sender, mut hints) = mpsc::unbounded_channel();
        self.call("watch", |world| Ok(world.watcher.replace(sender))).await?;
        Ok(futures_util::stream::poll_fn(move |context| hints.poll_recv(context)).boxed())
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        let id = id.clone();
        self.call("inspect", move |world| world.info(&id)).await
    }

    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        let (id, image, record) = (id.clone(), environment.spec.image.clone(), record.clone());
        self.call("create", move |world| {
            if world.rejecting {
                return Err(BackendError::Rejected("admission says no".into()));
            }
            if world.sandboxes.len() >= world.capacity {
                return Err(BackendError::AtCapacity("the quota is used up".into()));
            }
            let ending =
                (world.unpullable.as_ref() == Some(&image)).then(|| Ending::CannotStart("manifest unknown".into()));
            let running_at = Instant::now() + world.boot_time;
            world.sandboxes.insert(id.clone(), Sandbox { record, image, ending, running_at, links: Vec::new() });
            world.most_sandboxes = world.most_sandboxes.max(world.sandboxes.len());
            world.hint(world.boot_time, Hint::Changed(id.clone()));
            world.info(&id)
        })
        .await
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        let id = id.clone();
        self.call("connect", move |world| {
            if world.info(&id)?.phase != Phase::Running {
                return Err(BackendError::Unreachable("it is not running".into()));
            }
            let (ours, theirs) = tokio::io::duplex(1);
            world.sandboxes.entry(id).and_modify(|sandbox| sandbox.links.push(ours));
            Ok(Box::new(theirs) as Box<dyn ByteStream>)
        })
        .await
    }

    async fn destroy(&self, id: &RunnerId, _: &Record) -> Result<()> {
        let id = id.clone();
        let unpromised = self.world().promise(&id).is_none();
        let asker = self.world().servers_started;
        self.call("destroy", move |world| {
            // A server cannot know of, or recall, a delete that its dead predecessor rightly sent.
            let inherited = unpromised && asker != world.servers_started;
            if let Some(promise) = world.promise(&id).filter(|_| !inherited) {
                world.violations.push(format!("{id} was destroyed in spite of its {promise}"));
            }
            world.remove(&id);
            world.hint(Duration::ZERO, Hint::Changed(id));
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Leadership for Fake {
    async fn acquire(&self) -> Result<BoxFuture<'static, ()>> {
        while self.world().deposed.is_cancelled() {
            sleep(Duration::from_secs(1)).await;
        }
        self.call("lead", |world| Ok(world.deposed.clone().cancelled_owned().boxed())).await
    }

    async fn release(&self) {
        *self.world().calls.entry("close").or_default() += 1;
    }
}

#[async_trait]
impl EnvironmentStore for Fake {
    async fn load(&self) -> Result<StoredEnvironments> {
        self.call("load", |world| Ok(world.environments.values().cloned().collect::<Vec<_>>().into())).await
    }

    async fn store(&self, environment: &Environment) -> Result<()> {
        let environment = environment.clone();
        self.call("store", |world| Ok(world.environments.insert(environment.spec.id, environment))).await.map(drop)
    }

    async fn delete(&self, id: EnvironmentId) -> Result<()> {
        self.call("delete", move |world| Ok(world.environments.remove(&id))).await.map(drop)
    }
}

#[async_trait]
impl RecordStore for Fake {
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        let (id, expected, new) = (id.clone(), expected.clone(), new.clone());
        self.call("write", move |world| {
            let sandbox = world.sandboxes.get_mut(&id).filter(|sandbox| sandbox.ending.is_none());
            let sandbox = sandbox.ok_or(BackendError::Gone)?;
            if sandbox.record != expected {
                return Err(BackendError::Conflict);
            }
            sandbox.record = new;
            world.hint(Duration::ZERO, Hint::Changed(id));
            Ok(())
        })
        .await
    }
}

/// A link with no agent: it lasts as long as its stream.
#[derive(Clone)]
pub struct Wire(CancellationToken);

impl Channel for Wire {
    async fn open(mut stream: Box<dyn ByteStream>, _: LinkOptions) -> std::result::Result<Self, LinkError> {
        let closed = CancellationToken::new();
        let wire = Self(closed.clone());
        tokio::spawn(async move {
            closed.run_until_cancelled(stream.read_u8()).await;
            closed.cancel();
        });
        Ok(wire)
    }

    async fn try_command(&self) -> std::result::Result<Option<String>, LinkError> {
        Ok(None)
    }

    async fn closed(&self) -> LinkError {
        self.0.cancelled().await;
        LinkError::Broken("cut".into())
    }

    fn close(&self) {
        self.0.cancel();
    }

    fn set_held(&self, _: bool) {}
}
