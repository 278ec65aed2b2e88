//! The handle through which the rest of the server uses the pool.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, mpsc, oneshot, watch},
    time::timeout,
};
use tracing::Span;

use super::{
    Access, AccessKind, Channel, Claim, Claimed, PoolError, PoolStatus, RunnerGuard, RunnerView,
    machine::{Event, Machine, Request, Rules, Ticket},
    report::Reporter,
    task::{Asker, Mailbox, Message, Mode, Reply, Task, not_leading},
    update::Turns,
};
use crate::{
    backend::{Capabilities, Parts, RunnerLimits},
    config::{DataDir, Settings},
    events::Events,
    link::Link,
    model::{Environment, EnvironmentId, EnvironmentSpec, IdleBehavior, RunnerId},
};

/// How long a request waits for recovery, and for a runner that an admin deletes to be gone.
const PATIENCE: Duration = Duration::from_secs(30);

/// Cheap to clone. Every future may be dropped.
#[derive(Clone)]
pub struct Pool<L = Link> {
    pub(super) shared: Arc<Shared>,
    pub(super) mailbox: Mailbox<L>,
}

pub(super) struct Shared {
    pub parts: Parts,
    pub rules: Rules,
    pub reporter: Arc<Reporter>,
    pub turns: Turns,
    capabilities: Capabilities,
    mode: watch::Receiver<Mode>,
    /// Keeps the order of requests that wait for recovery, since `mode` wakes its waiters at random.
    line: Mutex<()>,
    tickets: AtomicU64,
}

impl Pool {
    /// Returns at once. The pool takes the data directory's lock, then the engine's, then recovers.
    pub fn start(parts: Parts, settings: &Settings, data: &DataDir, events: Events) -> Self {
        let rules = Rules::new(settings, &parts.backend.capabilities());
        let (pool, task) = Self::new(parts, rules, uuid::Uuid::new_v4().as_u64_pair().1, events);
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

impl<L: Channel> Pool<L> {
    pub(super) fn new(parts: Parts, rules: Rules, seed: u64, events: Events) -> (Self, Task<L>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        let (mailbox, reporter) = (Mailbox(sender), Arc::new(Reporter::new(events)));
        let mode = watch::Sender::new(Mode::Starting("the server is starting".into()));
        let shared = Shared {
            capabilities: parts.backend.capabilities(),
            parts: parts.clone(),
            turns: Turns::new(rules.creates_at_once),
            rules: rules.clone(),
            reporter: reporter.clone(),
            mode: mode.subscribe(),
            line: Mutex::default(),
            tickets: AtomicU64::new(0),
        };
        let task = Task { parts, rules, seed, reporter, mode, mailbox: mailbox.clone(), inbox };
        (Self { shared: Arc::new(shared), mailbox }, task)
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.shared.capabilities
    }

    /// The limits that a runner made from `spec` gets.
    pub fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        self.shared.parts.backend.limits(spec)
    }

    /// Every environment with its pin, in the order of their ids.
    pub async fn stored_environments(&self) -> Result<Vec<Arc<Environment>>, PoolError> {
        self.read(|machine| machine.environments().cloned().collect()).await
    }

    /// One environment with its pin.
    pub async fn stored_environment(&self, id: EnvironmentId) -> Result<Arc<Environment>, PoolError> {
        self.read(move |machine| machine.environment(id)).await?.ok_or(PoolError::UnknownEnvironment)
    }

    /// Why this server should get no new work, if it should not.
    pub fn ready(&self) -> Result<(), String> {
        let mode = self.shared.mode.borrow().clone();
        match mode {
            Mode::Starting(reason) | Mode::Active { outage: Some(reason) } => Err(reason),
            Mode::Standby(reason) => Err(reason.into()),
            Mode::Stopped => Err("the server is stopping".into()),
            Mode::Active { outage: None } => self.shared.parts.backend.unhealthy().map_or(Ok(()), Err),
        }
    }

    /// Resolves once this server leads and has recovered.
    pub async fn active(&self) {
        if self.shared.mode.clone().wait_for(|mode| matches!(mode, Mode::Active { .. })).await.is_err() {
            std::future::pending().await
        }
    }

    /// Makes a request wait for recovery, so that it gets no false answer.
    pub(super) async fn recovered(&self) -> Result<(), PoolError> {
        if matches!(*self.shared.mode.borrow(), Mode::Active { .. }) {
            return Ok(());
        }
        let started = async {
            let _first = self.shared.line.lock().await;
            drop(self.shared.mode.clone().wait_for(|mode| !matches!(mode, Mode::Starting(_))).await);
        };
        drop(timeout(PATIENCE, started).await);
        match &*self.shared.mode.borrow() {
            Mode::Active { .. } => Ok(()),
            Mode::Starting(reason) => Err(PoolError::Unreachable(reason.clone())),
            Mode::Standby(reason) => Err(PoolError::Unavailable((*reason).into())),
            Mode::Stopped => Err(not_leading()),
        }
    }

    fn post(&self, request: Request) -> (Ticket, impl Future<Output = Result<Reply<L>, PoolError>> + use<L>) {
        let ticket = self.shared.tickets.fetch_add(1, Ordering::Relaxed);
        let (reply, answer) = oneshot::channel();
        self.mailbox.send(Message::Ask(ticket, request, Asker { reply, span: Span::current() }));
        (ticket, async { answer.await.map_err(|_| not_leading())? })
    }

    pub(super) async fn ask(&self, request: Request) -> Result<Reply<L>, PoolError> {
        self.recovered().await?;
        self.post(request).1.await
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Machine) -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        self.recovered().await?;
        let (reply, answer) = oneshot::channel();
        self.mailbox.send(Message::Read(Box::new(move |machine| drop(reply.send(read(machine))))));
        answer.await.map_err(|_| not_leading())
    }

    /// With `fetch`, the backend is read first.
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

    pub async fn status(&self, id: EnvironmentId) -> Result<PoolStatus, PoolError> {
        self.read(move |machine| machine.status(id)).await?.ok_or(PoolError::UnknownEnvironment)
    }

    #[tracing::instrument(name = "pool.claim", skip_all, fields(environment = claim.environment.0))]
    pub async fn claim(&self, claim: Claim) -> Result<Claimed, PoolError> {
        self.recovered().await?;
        let environment = claim.environment;
        let (ticket, answer) = self.post(Request::Claim(claim));
        let hung_up = self.mailbox.on_drop(Event::Withdrawn(environment, ticket));
        let answer = answer.await;
        hung_up.cancel();
        let Reply::Claimed(claimed, unread) = answer? else { unreachable!("a claim is answered with a runner") };
        unread.cancel();
        Ok(claimed)
    }

    /// Ends a lease; or, with `Access::Inspect`, destroys any runner.
    pub async fn release(&self, id: &RunnerId, access: Access) -> Result<(), PoolError> {
        self.recovered().await?;
        match timeout(PATIENCE, self.ask(Request::Release(id.clone(), access))).await {
            Ok(answer) => answer.map(drop),
            Err(_) => Err(PoolError::Unreachable(
                "the backend has not removed the runner yet; the server keeps trying".into(),
            )),
        }
    }

    /// Resets the lease's inactivity timer.
    pub async fn enter(&self, id: &RunnerId, access: Access, errand: AccessKind) -> Result<RunnerGuard<L>, PoolError> {
        let Reply::Entered(visit) = self.ask(Request::Enter(id.clone(), access, errand)).await? else {
            unreachable!("entering is answered with a visit")
        };
        Ok(visit)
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

    /// Refuses waiting and further claims, and makes no more runners.
    pub fn stop_claims(&self) {
        self.mailbox.tell(Event::StopClaims);
    }

    /// Removes what must not outlive the server, and gives up the lead. Leases stay.
    pub async fn shutdown(&self) {
        let active = matches!(*self.shared.mode.borrow(), Mode::Active { .. });
        if active && timeout(PATIENCE, self.ask(Request::Shutdown)).await.is_err() {
            tracing::warn!("some runners could not be removed in time; the next start removes them");
        }
        self.mailbox.send(Message::Stop);
        drop(timeout(PATIENCE, self.shared.mode.clone().wait_for(|mode| *mode == Mode::Stopped)).await);
    }
}
