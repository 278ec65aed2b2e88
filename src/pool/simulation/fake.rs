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
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    backend::{
        Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Hint, Leadership, Phase, Progress,
        RecordStore, RunnerInfo, RunnerLimits,
    },
    link::{Command, ExitReason, LinkError, LinkOptions},
    model::{Ending, Environment, EnvironmentId, EnvironmentSpec, Record, RunnerId, StoredEnvironments},
    pool::agent_link::{AgentLink, Finished},
};

type Result<T> = std::result::Result<T, BackendError>;

/// Each kind of call that the pool may have under way at once.
pub const AT_ONCE: usize = 4;

/// A promise of the backend's contract that the fake breaks on purpose, to show that the simulation
/// notices what follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A write is confirmed before it is stored.
    ConfirmsEarly,
    /// Listings show every runner as unused.
    HidesLeases,
    /// A delete that fails never returns.
    HangsOnDelete,
    /// A delete ignores the record that its caller expects.
    DeletesUnconditionally,
}

pub struct Sandbox {
    pub record: Record,
    /// Every owner that its record has had.
    pub owners: Vec<String>,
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
    pub flaw: Option<Flaw>,
    /// Deletes work as on Nomad: a write makes the record final, and an unconditional delete follows.
    pub marks_before_delete: bool,
    servers_started: u32,

    /// The chance that a call or a hint goes wrong.
    pub faults: f64,
    pub down: bool,
    pub mute: bool,
    pub capacity: usize,
    pub boot_time: Duration,
    pub watch_delay: Duration,
    pub connect_delay: Duration,
    /// Deletes lose their answer, and are carried out this much later.
    pub delete_delay: Option<Duration>,
    pub digest: Option<String>,
    /// The backend notices when `digest` differs from an environment's pin.
    pub changes_in_place: bool,
    /// The image's languages, as lines of an id and a version.
    pub installed: String,
    pub unpullable: Option<String>,
    pub rejecting: bool,
    pub retiring: BTreeSet<RunnerId>,
    pub deposed: CancellationToken,

    pub calls: BTreeMap<&'static str, usize>,
    pub most_sandboxes: usize,
    /// The calls of each server that are under way.
    under_way: BTreeMap<(u32, &'static str), usize>,
    watchers: Vec<mpsc::UnboundedSender<Hint>>,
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
        self.watchers.retain(|watcher| !watcher.is_closed());
        if self.mute {
            return;
        }
        for watcher in self.watchers.clone() {
            // A faulty hint is lost or doubled.
            let copies = if self.faulty() { self.rng.u8(..2) * 2 } else { 1 };
            for _ in 0..copies {
                let (watcher, hint, delay) = (watcher.clone(), hint.clone(), after + self.latency());
                tokio::spawn(sleep(delay).map(move |()| watcher.send(hint)));
            }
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

    /// Fails unless the runner is gone, or its record permits a destroy by someone who saw `expected`.
    fn check_destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        let changed = self.sandboxes.get(id).is_some_and(|sandbox| !sandbox.record.permits_destroy(expected));
        if changed && self.flaw != Some(Flaw::DeletesUnconditionally) { Err(BackendError::Conflict) } else { Ok(()) }
    }

    /// Notes a violation if the runner, which is about to be lost, was promised to someone.
    fn check_unpromised(&mut self, id: &RunnerId) {
        if let Some((_, promise)) = self.protected.iter().find(|(protected, _)| protected == id) {
            self.violations.push(format!("{id} was destroyed in spite of its {promise}"));
        }
    }

    fn mark_final(&mut self, id: &RunnerId, expected: &Record) -> Result<()> {
        self.check_destroy(id, expected)?;
        self.check_unpromised(id);
        self.sandboxes.entry(id.clone()).and_modify(|sandbox| sandbox.record = sandbox.record.finalized());
        self.hint(Duration::ZERO, Hint::Changed(id.clone()));
        Ok(())
    }

    fn delete(&mut self, id: &RunnerId, expected: &Record) -> Result<()> {
        self.check_destroy(id, expected)?;
        self.check_unpromised(id);
        self.remove(id);
        self.hint(Duration::ZERO, Hint::Changed(id.clone()));
        Ok(())
    }

    fn write(&mut self, id: &RunnerId, expected: &Record, new: Record) -> Result<()> {
        if expected.is_final() {
            self.violations.push(format!("the final record of {id} was written again"));
        }
        let sandbox = self.sandboxes.get_mut(id).filter(|sandbox| sandbox.ending.is_none());
        let sandbox = sandbox.ok_or(BackendError::Gone)?;
        if sandbox.record != *expected {
            return Err(BackendError::Conflict);
        }
        sandbox.owners.extend(new.lease.as_ref().and_then(|lease| lease.owner.clone()));
        sandbox.record = new;
        self.hint(Duration::ZERO, Hint::Changed(id.clone()));
        Ok(())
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
        self.watchers.clear();
    }

    pub fn of(&self, environment: u32) -> Vec<RunnerId> {
        self.sandboxes.keys().filter(|id| id.environment() == Some(EnvironmentId(environment))).cloned().collect()
    }
}

/// One server's connection to the world.
#[derive(Clone)]
pub struct Fake {
    world: Arc<Mutex<World>>,
    server: u32,
}

impl Fake {
    pub fn new(seed: u64) -> Self {
        let world = World {
            rng: fastrand::Rng::with_seed(seed),
            environments: BTreeMap::new(),
            sandboxes: BTreeMap::new(),
            protected: BTreeSet::new(),
            violations: Vec::new(),
            flaw: None,
            marks_before_delete: false,
            servers_started: 0,
            faults: 0.0,
            down: false,
            mute: false,
            capacity: usize::MAX,
            boot_time: Duration::from_millis(500),
            watch_delay: Duration::ZERO,
            connect_delay: Duration::ZERO,
            delete_delay: None,
            digest: None,
            changes_in_place: false,
            installed: String::new(),
            unpullable: None,
            rejecting: false,
            retiring: BTreeSet::new(),
            deposed: CancellationToken::new(),
            calls: BTreeMap::new(),
            most_sandboxes: 0,
            under_way: BTreeMap::new(),
            watchers: Vec::new(),
        };
        Self { world: Arc::new(Mutex::new(world)), server: 0 }
    }

    pub fn for_next_server(&self) -> Self {
        let mut world = self.world();
        world.servers_started += 1;
        Self { world: self.world.clone(), server: world.servers_started }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// Carries `effect` out after `delay`, whether or not the server still lives.
    fn later<T>(&self, delay: Duration, effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static) {
        let fake = self.clone();
        tokio::spawn(sleep(delay).map(move |()| drop(effect(&mut fake.world()))));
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
                self.0.world().under_way.entry((self.0.server, self.1)).and_modify(|count| *count -= 1);
            }
        }
        let (there, back, fault) = {
            let mut world = self.world();
            *world.calls.entry(name).or_default() += 1;
            *world.under_way.entry((self.server, name)).or_default() += 1;
            if ["create", "write", "destroy"].contains(&name) && world.under_way[&(self.server, name)] > AT_ONCE {
                world.violations.push(format!("more than {AT_ONCE} calls of {name} at once"));
            }
            (world.latency(), world.latency(), world.faulty().then(|| world.rng.u8(..3)))
        };
        let _under_way = UnderWay(self, name);
        let lost = || Err(BackendError::Unreachable("the connection was reset".into()));
        let delay = self.world().delete_delay.filter(|_| name == "destroy");
        sleep(there).await;
        let outcome = match fault {
            _ if self.world().down => lost(),
            _ if delay.is_some() => {
                self.later(delay.unwrap_or_default(), effect);
                lost()
            }
            Some(0) => lost(),
            Some(1) => effect(&mut self.world()).and(lost()),
            Some(_) => {
                self.later(back * 4, effect);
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
            descriptors_of_a_runner: None,
            refill_delay: Duration::from_millis(10),
        }
    }

    fn limits(&self, _: &EnvironmentSpec) -> RunnerLimits {
        RunnerLimits::default()
    }

    fn check(&self, _: &EnvironmentSpec) -> std::result::Result<(), String> {
        Ok(())
    }

    fn image_changed(&self, environment: &Environment) -> bool {
        let world = self.world();
        world.changes_in_place && world.digest != environment.pin.digest
    }

    async fn resolve(&self, _: &EnvironmentSpec, _: Progress) -> Result<Option<String>> {
        self.call("resolve", |world| Ok(world.digest.clone())).await
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        let mut runners: Vec<RunnerInfo> =
            self.call("list", |world| world.sandboxes.keys().map(|id| world.info(id)).collect()).await?;
        if self.world().flaw == Some(Flaw::HidesLeases) {
            for runner in &mut runners {
                (runner.record.used, runner.record.lease) = (false, None);
            }
        }
        Ok(runners)
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        let delay = self.world().watch_delay;
        sleep(delay).await;
        let (sender, mut hints) = mpsc::unbounded_channel();
        self.call("watch", |world| {
            world.watchers.push(sender);
            Ok(())
        })
        .await?;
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
            world.sandboxes.insert(
                id.clone(),
                Sandbox { record, owners: Vec::new(), image, ending, running_at, links: Vec::new() },
            );
            world.most_sandboxes = world.most_sandboxes.max(world.sandboxes.len());
            world.hint(world.boot_time, Hint::Changed(id.clone()));
            world.info(&id)
        })
        .await
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        let (id, delay) = (id.clone(), self.world().connect_delay);
        sleep(delay).await;
        self.call("connect", move |world| {
            if world.info(&id)?.phase != Phase::Running {
                return Err(BackendError::Unreachable("it is not running".into()));
            }
            let (mut ours, theirs) = tokio::io::duplex(1024);
            let greeting = [&[world.installed.len() as u8], world.installed.as_bytes()].concat();
            ours.write_all(&greeting).now_or_never().expect("the pipe has room").expect("the pipe is open");
            world.sandboxes.entry(id).and_modify(|sandbox| sandbox.links.push(ours));
            Ok(Box::new(theirs) as Box<dyn ByteStream>)
        })
        .await
    }

    async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        let (id, mut expected) = (id.clone(), expected.clone());
        if !expected.is_final() && self.world().marks_before_delete {
            let (id, seen) = (id.clone(), expected.clone());
            self.call("destroy", move |world| world.mark_final(&id, &seen)).await?;
            expected = expected.finalized();
        }
        let outcome = self.call("destroy", move |world| world.delete(&id, &expected)).await;
        if outcome.is_err() && self.world().flaw == Some(Flaw::HangsOnDelete) {
            std::future::pending().await
        }
        outcome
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
        let write = move |world: &mut World| world.write(&id, &expected, new);
        if self.world().flaw == Some(Flaw::ConfirmsEarly) {
            self.later(Duration::from_millis(10), write);
            return Ok(());
        }
        self.call("write", write).await
    }
}

/// A link with no agent. Its stream tells which languages the sandbox has, and it lasts as long as that stream.
#[derive(Clone)]
pub struct FakeLink {
    closed: CancellationToken,
    installed: String,
}

impl AgentLink for FakeLink {
    async fn open(mut stream: Box<dyn ByteStream>, _: LinkOptions) -> std::result::Result<Self, LinkError> {
        let mut installed = vec![0; stream.read_u8().await.expect("a greeting").into()];
        stream.read_exact(&mut installed).await.expect("a whole greeting");
        let closed = CancellationToken::new();
        let link = Self { closed: closed.clone(), installed: String::from_utf8(installed).expect("text") };
        tokio::spawn(async move {
            closed.run_until_cancelled(stream.read_u8()).await;
            closed.cancel();
        });
        Ok(link)
    }

    /// A language's id is its probe's command, which prints its line if it is installed.
    async fn run(&self, command: Command) -> std::result::Result<Finished, LinkError> {
        let line = self.installed.lines().find(|line| line.split(' ').next() == Some(&command.line));
        let code = if line.is_some() { 0 } else { 127 };
        Ok(Finished { reason: ExitReason::Exited, code, output: line.unwrap_or_default().into() })
    }

    async fn closed(&self) -> LinkError {
        self.closed.cancelled().await;
        LinkError::Broken("cut".into())
    }

    fn close(&self) {
        self.closed.cancel();
    }

    fn set_held(&self, _: bool) {}
}
