//! The handle through which the rest of the server uses the pool.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use tracing::Span;

use super::{
    agent_link::AgentLink,
    guard::RunnerGuard,
    machine::{Event, Machine, Request, RequestId, Rules},
    mailbox::{Mailbox, Message, Reply, Requester},
    shared::{Mode, Shared},
    task::Task,
    types::{Access, AccessKind, Claim, Claimed, PoolError, PoolStatus, RunnerView},
};
use crate::{
    backend::{Capabilities, Parts, RunnerLimits},
    config::{DataDir, Settings},
    events::Events,
    link::Link,
    model::{
        Environment, EnvironmentId, EnvironmentSpec, IdleBehavior, LanguageProbe, Preparation, PreparedFiles, RunnerId,
    },
};

/// How long a request waits for the recovery.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an admin's delete and a shutdown wait for runners to be gone.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// A handle on all environments and their runners. It is cheap to clone, and every future may be dropped.
#[derive(Clone)]
pub struct Pool<L = Link> {
    pub(super) shared: Arc<Shared>,
    pub(super) mailbox: Mailbox<L>,
}

impl Pool {
    /// Starts the pool and returns at once. `probes` has an entry for each language of the catalogue.
    /// The pool takes the data directory's lock, then the engine's, then recovers.
    pub fn start(
        parts: Parts,
        settings: &Settings,
        data: &DataDir,
        events: Events,
        probes: Vec<LanguageProbe>,
    ) -> Self {
        let rules = Rules::new(settings, &parts.backend.capabilities());
        tracing::info!("at most {}", rules.max_runners);
        let (pool, task) = Self::new(parts, rules, probes, uuid::Uuid::new_v4().as_u64_pair().1, events);
        let task = tokio::spawn(task.run(Some(data.clone())));
        tokio::spawn(async {
            // Without its pool the server is of no use, and a restart recovers every lease.
            if task.await.is_err_and(|error| error.is_panic()) {
                tracing::error!("the pool failed; exiting");
                std::process::exit(70);
            }
        });
        pool
    }
}

impl<L: AgentLink> Pool<L> {
    /// Makes a handle and the task behind it, which the caller must run.
    pub(super) fn new(
        parts: Parts,
        rules: Rules,
        probes: Vec<LanguageProbe>,
        seed: u64,
        events: Events,
    ) -> (Self, Task<L>) {
        let (mailbox, inbox) = Mailbox::with_inbox();
        let mode = watch::Sender::new(Mode::Starting("the server is starting".into()));
        let shared = Arc::new(Shared::new(parts, rules, probes, events, mode.subscribe()));
        let task = Task { shared: shared.clone(), seed, mode, mailbox: mailbox.clone(), inbox };
        (Self { shared, mailbox }, task)
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.shared.capabilities
    }

    /// The limits that a runner made from `spec` gets.
    pub fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        self.shared.parts.backend.limits(spec)
    }

    /// The cores that nothing but graded runs needs now, or 0 if the backend cannot tell.
    pub fn cores_for_runs(&self) -> usize {
        self.shared.parts.backend.cores_for_runs()
    }

    /// Where the environment's runners find the files that `language` prepares, and whether they are ready.
    pub fn prepared_files(
        &self,
        environment: &Environment,
        language: &str,
        preparation: &Preparation,
    ) -> PreparedFiles {
        self.shared.parts.backend.prepared_files(environment, language, preparation)
    }

    /// Tells the backend of a compile that did without those files, and used this much CPU time.
    pub fn note_unprepared_compile(&self, environment: &Environment, language: &str, how: &Preparation, cpu: Duration) {
        self.shared.parts.backend.note_unprepared_compile(environment, language, how, cpu);
    }

    /// Every environment with its pin, in the order of their ids. Pins that are out of date are refreshed first.
    pub async fn stored_environments(&self) -> Result<Vec<Arc<Environment>>, PoolError> {
        self.recovered().await?;
        let ids: Vec<EnvironmentId> = self.shared.served.read().keys().copied().collect();
        futures_util::future::join_all(ids.into_iter().map(|id| self.refresh(id))).await;
        self.read(|machine| machine.environments().cloned().collect()).await
    }

    /// One environment with its pin, which is refreshed first if it is out of date.
    pub async fn stored_environment(&self, id: EnvironmentId) -> Result<Arc<Environment>, PoolError> {
        self.recovered().await?;
        self.refresh(id).await;
        self.present(id).await?.ok_or(PoolError::UnknownEnvironment)
    }

    /// Every environment as of now, unless they are those that are `known` or this server does not lead.
    pub fn served_if_changed(
        &self,
        known: Option<&BTreeMap<EnvironmentId, Arc<Environment>>>,
    ) -> Option<BTreeMap<EnvironmentId, Arc<Environment>>> {
        let served = self.shared.served.read();
        let is_known = known.is_some_and(|known| known.values().map(Arc::as_ptr).eq(served.values().map(Arc::as_ptr)));
        (!is_known && !self.shared.is_between_terms.load(Ordering::SeqCst)).then(|| served.clone())
    }

    /// Whether workers may grade the runs of an environment. They lack an engine's isolation, so there it must say so.
    pub fn allows_workers(&self, spec: &EnvironmentSpec) -> bool {
        spec.workers.unwrap_or(self.capabilities().name == "local")
    }

    /// Whether an environment is stored under `id`, and cannot be read.
    pub async fn is_damaged(&self, id: EnvironmentId) -> Result<bool, PoolError> {
        self.read(move |machine| machine.is_damaged(id)).await
    }

    /// Why this server should get no new work, if it should not.
    pub fn ready(&self) -> Result<(), String> {
        let mode = self.shared.mode.borrow().clone();
        match mode {
            Mode::Starting(reason) | Mode::Active { outage: Some(reason) } => Err(reason),
            Mode::Standby(reason) => Err(reason.into()),
            Mode::Stopped => Err(PoolError::stopping().to_string()),
            Mode::Active { outage: None } => self.shared.parts.backend.unhealthy().map_or(Ok(()), Err),
        }
    }

    /// Resolves once this server leads and has recovered.
    pub async fn active(&self) {
        if self.shared.mode.clone().wait_for(|mode| matches!(mode, Mode::Active { .. })).await.is_err() {
            std::future::pending().await
        }
    }

    /// Resolves once this server does not lead.
    pub async fn inactive(&self) {
        drop(self.shared.mode.clone().wait_for(|mode| !matches!(mode, Mode::Active { .. })).await);
    }

    /// Makes a request wait for recovery, so that it gets no false answer.
    pub async fn recovered(&self) -> Result<(), PoolError> {
        if matches!(*self.shared.mode.borrow(), Mode::Active { .. }) {
            return Ok(());
        }
        let started = async {
            let _first = self.shared.recovery_queue.lock().await;
            drop(self.shared.mode.clone().wait_for(|mode| !matches!(mode, Mode::Starting(_))).await);
        };
        drop(timeout(RECOVERY_TIMEOUT, started).await);
        match &*self.shared.mode.borrow() {
            Mode::Active { .. } => Ok(()),
            Mode::Starting(reason) => Err(PoolError::Unreachable(reason.clone())),
            Mode::Standby(reason) => Err(PoolError::Unavailable((*reason).into())),
            Mode::Stopped => Err(PoolError::not_leading()),
        }
    }

    /// Sends a request at once. Returns its id, and the future of its answer.
    fn post(&self, request: Request) -> (RequestId, impl Future<Output = Result<Reply<L>, PoolError>> + use<L>) {
        let id = self.shared.next_request.fetch_add(1, Ordering::Relaxed);
        let (reply, answer) = oneshot::channel();
        self.mailbox.send(Message::Ask(id, request, Requester { reply, span: Span::current() }));
        (id, async { answer.await.map_err(|_| PoolError::not_leading())? })
    }

    /// Sends a request once the pool has recovered, and waits for its answer.
    pub(super) async fn ask(&self, request: Request) -> Result<Reply<L>, PoolError> {
        self.recovered().await?;
        self.post(request).1.await
    }

    /// Runs `read` on the machine, in its task.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Machine) -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        self.recovered().await?;
        let (reply, answer) = oneshot::channel();
        self.mailbox.send(Message::Read(Box::new(move |machine| drop(reply.send(read(machine))))));
        answer.await.map_err(|_| PoolError::not_leading())
    }

    /// The environment that is served under `id` now.
    pub(super) async fn present(&self, id: EnvironmentId) -> Result<Option<Arc<Environment>>, PoolError> {
        self.read(move |machine| machine.environment(id)).await
    }

    /// Every environment, in the order of their ids. With `fetch`, the backend is read first.
    pub async fn environments(&self, fetch: bool) -> Result<Vec<EnvironmentSpec>, PoolError> {
        if fetch {
            self.ask(Request::Fetch).await?;
        }
        self.read(|machine| machine.environments().map(|environment| environment.spec.clone()).collect()).await
    }

    pub async fn environment(&self, id: EnvironmentId, fetch: bool) -> Result<EnvironmentSpec, PoolError> {
        self.environments(fetch).await?.into_iter().find(|spec| spec.id == id).ok_or(PoolError::UnknownEnvironment)
    }

    pub async fn statuses(&self) -> Result<Vec<PoolStatus>, PoolError> {
        self.read(|machine| {
            machine.environments().filter_map(|environment| machine.status(environment.spec.id)).collect()
        })
        .await
    }

    /// Like `statuses`, but just after the recovery it waits a moment for runners that are booting,
    /// so that a restart does not look like a drained pool.
    pub async fn statistics(&self) -> Result<Vec<PoolStatus>, PoolError> {
        self.ask(Request::FirstFill).await?;
        self.statuses().await
    }

    pub async fn status(&self, id: EnvironmentId) -> Result<PoolStatus, PoolError> {
        self.read(move |machine| machine.status(id)).await?.ok_or(PoolError::UnknownEnvironment)
    }

    /// Leases a runner. Waits for one if the pool is empty.
    #[tracing::instrument(name = "pool.claim", skip_all, fields(environment = claim.environment.0))]
    pub async fn claim(&self, claim: Claim) -> Result<Claimed, PoolError> {
        self.recovered().await?;
        let environment = claim.environment;
        self.refresh(environment).await;
        let (request, answer) = self.post(Request::Claim(claim));
        let hung_up = self.mailbox.on_drop(Event::Withdrawn(environment, request));
        let answer = answer.await;
        hung_up.cancel();
        let Reply::Claimed(claimed, unread) = answer? else { unreachable!("a claim is answered with a runner") };
        unread.cancel();
        Ok(claimed)
    }

    /// Ends a lease; or, with `Access::Inspect`, destroys any runner.
    pub async fn release(&self, id: &RunnerId, access: Access) -> Result<(), PoolError> {
        self.recovered().await?;
        match timeout(REMOVAL_TIMEOUT, self.ask(Request::Release(id.clone(), access))).await {
            Ok(answer) => answer.map(drop),
            Err(_) => Err(PoolError::Unreachable(
                "the backend has not removed the runner yet; the server keeps trying".into(),
            )),
        }
    }

    /// Gives access to a runner, and resets its lease's inactivity timer.
    pub async fn enter(&self, id: &RunnerId, access: Access, kind: AccessKind) -> Result<RunnerGuard<L>, PoolError> {
        let Reply::Entered(guard) = self.ask(Request::Enter(id.clone(), access, kind)).await? else {
            unreachable!("entering is answered with a guard")
        };
        Ok(guard)
    }

    pub async fn runners(&self) -> Result<Vec<RunnerView>, PoolError> {
        self.read(Machine::views).await
    }

    pub async fn runner(&self, id: &RunnerId) -> Result<RunnerView, PoolError> {
        let id = id.clone();
        self.read(move |machine| machine.view(&id)).await?.ok_or(PoolError::RunnerGone)
    }

    pub async fn set_idle_behavior(&self, id: &RunnerId, behavior: IdleBehavior) -> Result<(), PoolError> {
        self.ask(Request::SetIdleBehavior(id.clone(), behavior)).await.map(drop)
    }

    /// Sets the idle behaviour `run`, unless the runner would then be destroyed or its lease drained.
    pub async fn resume_if_kept(&self, id: &RunnerId) -> Result<(), PoolError> {
        self.ask(Request::ResumeIfKept(id.clone())).await.map(drop)
    }

    /// Refuses waiting and further claims, and makes no more runners.
    pub fn stop_claims(&self) {
        self.mailbox.tell(Event::StopClaims);
    }

    /// Removes what must not outlive the server, and gives up the lead. Leases stay.
    pub async fn shutdown(&self) {
        let active = matches!(*self.shared.mode.borrow(), Mode::Active { .. });
        if active && timeout(REMOVAL_TIMEOUT, self.ask(Request::Shutdown)).await.is_err() {
            tracing::warn!("some runners could not be removed in time; the next start removes them");
        }
        self.mailbox.send(Message::Stop);
        drop(timeout(REMOVAL_TIMEOUT, self.shared.mode.clone().wait_for(|mode| *mode == Mode::Stopped)).await);
    }
}
