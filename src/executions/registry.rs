//! The executions that wait for their first viewer or run, and their sessions.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use opentelemetry::trace::TraceContextExt;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::task::TaskTracker;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use uuid::Uuid;

use super::{
    ExecutionError, RetryKey, Ticket,
    grant::Grant,
    input::InputBuffer,
    input_store::InputStore,
    program::{ExecutionOptions, Launch, Program},
    recorder::Recorder,
    report::{ExecutionInfo, StopCause},
    session::{Session, SessionHandle, ShutdownTokens, Timeouts},
    tracked::Tracked,
    window::Windows,
};
use crate::{
    config::{DataDir, Settings, SigningKey},
    events::Events,
    link::Command,
    model::{RunnerId, RunnerState},
    pool::{Access, AccessKind, Pool, PoolError, RunnerGuard},
    wire::{Position, Role, ViewerId},
};

/// How long the executions that a shutdown kills get to tell their viewers.
const LAST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a shutdown waits for a ticket's use after it was issued. A platform connects at once.
const FRESH_TICKET_TIME: Duration = Duration::from_secs(1);
/// How long a shutdown lets the newest program run, so that it does not kill a short command.
const SHORT_COMMAND_TIME: Duration = Duration::from_secs(1);
/// The time between two checks of what a shutdown waits for.
const SHUTDOWN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The time between two removals of expired tickets and ended sessions.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// All executions of this server.
pub struct Executions {
    pub(super) table: Mutex<Table>,
    pub(super) pool: Pool,
    pub(super) key: SigningKey,
    pub(super) ticket_time: Duration,
    /// How long an agent waits for a viewer after its link has ended.
    restart_time: Duration,
    pub(super) timeouts: Timeouts,
    /// Counts the sessions that get a shutdown's grace period. It is closed once new executions are refused.
    pub(super) unfinished: TaskTracker,
    /// Counts the sessions that have not sent their last message.
    open: TaskTracker,
    pub(super) recorder: Arc<Recorder>,
    pub(super) input_store: Arc<InputStore>,
    pub(super) windows: Windows,
}

/// An agent may lie about its executions' ids, so every key has the runner too.
#[derive(Default)]
pub(super) struct Table {
    /// By the ticket that starts them.
    pending: HashMap<Ticket, Pending>,
    /// The used tickets that came with a retry key, while their first viewer has a session.
    retries: HashMap<(RunnerId, Ticket, RetryKey), Grant>,
    sessions: HashMap<(RunnerId, ViewerId), SessionHandle>,
    pub tracked: HashMap<(RunnerId, Uuid), Arc<Tracked>>,
    /// The executions that this server started, while they have a session. One is here before it is in `tracked`.
    started: HashSet<(RunnerId, Uuid)>,
    last_start: Option<Instant>,
}

impl Table {
    pub fn session(&self, runner: &RunnerId, viewer: ViewerId) -> Option<SessionHandle> {
        self.sessions.get(&(runner.clone(), viewer)).filter(|session| session.is_alive()).cloned()
    }

    /// Returns the viewer's session. If it has none, `new` takes that place.
    pub fn session_or_insert(
        &mut self,
        runner: &RunnerId,
        viewer: ViewerId,
        new: SessionHandle,
    ) -> Option<SessionHandle> {
        let former = self.session(runner, viewer);
        if former.is_none() {
            self.sessions.insert((runner.clone(), viewer), new);
        }
        former
    }

    /// Whether this server accounts for the execution, or is just starting it.
    pub fn knows(&self, key: &(RunnerId, Uuid)) -> bool {
        self.tracked.contains_key(key) || self.started.contains(key)
    }
}

fn first_viewer(execution: Uuid) -> ViewerId {
    ViewerId { execution: execution.as_u128(), viewer: ViewerId::FIRST }
}

/// An execution whose ticket has not been used yet.
struct Pending {
    launch: Launch,
    issued_at: Instant,
}

/// An execution that starts when its ticket is used.
pub struct Prepared {
    /// Names the execution in events and for stopping it. It is no secret.
    pub id: Uuid,
    pub ticket: Ticket,
}

/// An execution whose program runs. The caller must serve its session.
pub struct Started {
    pub session: Box<Session>,
    /// Brings the viewer back, through `join`.
    pub resume_ticket: String,
}

impl Executions {
    /// Creates the registry, with tasks that sweep it and adopt the previous server's executions.
    pub fn new(settings: &Settings, data: &DataDir, pool: Pool, key: SigningKey, events: Events) -> Arc<Self> {
        let executions = Arc::new(Self {
            table: Mutex::default(),
            pool: pool.clone(),
            key,
            ticket_time: settings.limits.ticket_time,
            restart_time: settings.limits.restart_time,
            timeouts: Timeouts::new(settings),
            unfinished: TaskTracker::new(),
            open: TaskTracker::new(),
            recorder: Arc::new(Recorder::new(events)),
            input_store: Arc::new(InputStore::new(&settings.limits, data)),
            windows: Windows::new(&settings.limits),
        });
        tokio::spawn(sweep(Arc::downgrade(&executions)));
        tokio::spawn(adopt_all(Arc::downgrade(&executions), pool));
        executions
    }

    /// Issues a ticket for running `command` in a runner. `owner` is the name of the caller's token.
    pub fn prepare(
        &self,
        runner_id: &RunnerId,
        runner: RunnerGuard,
        owner: &str,
        command: Command,
    ) -> Result<Prepared, ExecutionError> {
        self.issue(runner_id.clone(), runner, owner, command, ExecutionOptions::default())
    }

    /// Like `prepare`, but fails if the runner's agent cannot provide `options`.
    pub async fn prepare_with(
        &self,
        runner: RunnerGuard,
        owner: &str,
        command: Command,
        options: ExecutionOptions,
    ) -> Result<Prepared, ExecutionError> {
        if options.detach || options.merge_output {
            runner.link().await?.require_kept(if options.detach { "detach a program" } else { "merge output" })?;
            return self.issue(runner.id().clone(), runner, owner, command, options);
        }
        self.prepare(&runner.id().clone(), runner, owner, command)
    }

    fn issue(
        &self,
        runner_id: RunnerId,
        runner: RunnerGuard,
        owner: &str,
        mut command: Command,
        options: ExecutionOptions,
    ) -> Result<Prepared, ExecutionError> {
        if self.unfinished.is_closed() {
            return Err(ExecutionError::Stopping);
        }
        runner.add_variables(&mut command.env);
        // The agent makes the terminal and the processes while the client connects.
        match runner.present_link() {
            Some(link) if options.merge_output => link.prefork_merged(&command),
            Some(link) => link.prefork(&command),
            None => {}
        }
        let prepared = Prepared { id: Uuid::new_v4(), ticket: Ticket::random() };
        let info = ExecutionInfo {
            execution_id: prepared.id,
            runner_id,
            execution_environment_id: runner.environment(),
            owner: owner.into(),
        };
        let trace = Span::current().context().span().span_context().clone();
        let pending = Pending { launch: Launch { info, command, options, runner, trace }, issued_at: Instant::now() };
        self.table.lock().pending.insert(prepared.ticket, pending);
        Ok(prepared)
    }

    /// Whether `ticket` can start an execution in this runner.
    pub fn is_pending(&self, runner: &RunnerId, ticket: Ticket) -> bool {
        self.table.lock().pending.get(&ticket).is_some_and(|pending| self.is_valid(pending, runner))
    }

    fn is_valid(&self, pending: &Pending, runner: &RunnerId) -> bool {
        pending.launch.info.runner_id == *runner && pending.issued_at.elapsed() < self.ticket_time
    }

    /// What resumes the execution that `ticket` has started, if it came with `key`.
    pub fn retry(&self, runner: &RunnerId, ticket: Ticket, key: RetryKey) -> Option<Grant> {
        self.table.lock().retries.get(&(runner.clone(), ticket, key)).copied()
    }

    /// Uses up a ticket, and starts its program for a viewer that cannot resume.
    pub async fn start(&self, runner: &RunnerId, ticket: Ticket) -> Result<Started, ExecutionError> {
        self.launch(runner, ticket, false, None).await
    }

    /// Like `start`, for a viewer that acknowledges output and may resume.
    pub async fn start_resumable(
        &self,
        runner: &RunnerId,
        ticket: Ticket,
        key: Option<RetryKey>,
    ) -> Result<Started, ExecutionError> {
        self.launch(runner, ticket, true, key).await
    }

    async fn launch(
        &self,
        runner: &RunnerId,
        ticket: Ticket,
        resumable: bool,
        key: Option<RetryKey>,
    ) -> Result<Started, ExecutionError> {
        let (sender, requests) = mpsc::unbounded_channel();
        let tokens = self.tokens(true);
        let (launch, grant) = {
            let mut table = self.table.lock();
            if !table.pending.get(&ticket).is_some_and(|pending| self.is_valid(pending, runner)) {
                return Err(ExecutionError::UnknownTicket);
            }
            let Pending { launch, .. } = table.pending.remove(&ticket).ok_or(ExecutionError::UnknownTicket)?;
            let grant = Grant {
                id: first_viewer(launch.info.execution_id),
                role: Role::Write,
                inspects: launch.runner.lease().is_none(),
                expires_at: None,
            };
            table.retries.extend(key.map(|key| ((runner.clone(), ticket, key), grant)));
            table.sessions.insert((runner.clone(), grant.id), SessionHandle(sender));
            table.started.insert((runner.clone(), launch.info.execution_id));
            table.last_start = Some(Instant::now());
            (launch, grant)
        };
        let id = launch.info.execution_id;
        let program = Program::start(launch, resumable, self.restart_time, self.recorder.clone()).await?;
        self.table.lock().tracked.extend(program.tracked().map(|tracked| ((runner.clone(), id), tracked.clone())));
        let input = if program.standing.is_awaited {
            InputBuffer::kept(program.control(), self.input_store.clone(), Position::default())
        } else {
            InputBuffer::new(program.control(), self.input_store.clone())
        };
        let session = Session::new(program, input, 0, self.windows.open(), requests, tokens, self.timeouts);
        Ok(Started { session, resume_ticket: if resumable { grant.sign(runner, &self.key) } else { String::new() } })
    }

    /// The tokens for a new session. Only one that starts its program gets a shutdown's grace period.
    pub(super) fn tokens(&self, with_grace: bool) -> ShutdownTokens {
        ShutdownTokens { unfinished: with_grace.then(|| self.unfinished.token()), open: Some(self.open.token()) }
    }

    /// Kills an execution, or withdraws its ticket if it has not started.
    pub async fn stop(&self, runner: &RunnerGuard, id: Uuid) -> Result<(), ExecutionError> {
        let is_it = |pending: &Pending| {
            let info = &pending.launch.info;
            info.execution_id == id && info.runner_id == *runner.id()
        };
        if self.withdraw(StopCause::Request, is_it) > 0 {
            return Ok(());
        }
        let session = self.table.lock().session(runner.id(), first_viewer(id));
        if session.is_some_and(|session| session.stop(StopCause::Request)) {
            return Ok(());
        }
        let tracked = self.find_tracked(runner, id).await?.filter(|tracked| tracked.is_open());
        tracked.map(|tracked| tracked.stop(StopCause::Request)).ok_or(ExecutionError::UnknownExecution)
    }

    /// Withdraws the tickets that `selects` chooses, and returns their number.
    fn withdraw(&self, cause: StopCause, selects: impl Fn(&Pending) -> bool) -> usize {
        let withdrawn: Vec<_> = self.table.lock().pending.extract_if(|_, pending| selects(pending)).collect();
        for (_, pending) in &withdrawn {
            self.recorder.never_started(&pending.launch.info, Some(cause));
        }
        withdrawn.len()
    }

    fn has_fresh_ticket(&self) -> bool {
        self.table.lock().pending.values().any(|pending| pending.issued_at.elapsed() < FRESH_TICKET_TIME)
    }

    /// Waits for a moment at which no client is about to use a ticket, but for at most [`FRESH_TICKET_TIME`].
    pub async fn fresh_tickets_used(&self) {
        let deadline = Instant::now() + FRESH_TICKET_TIME;
        while self.has_fresh_ticket() && Instant::now() < deadline {
            sleep(SHUTDOWN_POLL_INTERVAL).await;
        }
    }

    /// Waits for a moment at which nothing runs and no client is about to use a ticket.
    pub async fn idle(&self) {
        // `start` counts a session before it removes the ticket, so this order misses no execution.
        while self.has_fresh_ticket() || !self.unfinished.is_empty() {
            sleep(SHUTDOWN_POLL_INTERVAL).await;
        }
    }

    /// Refuses new executions, lets those that have just begun finish if they are short, and ends every session.
    /// A program is killed unless it can go on under the next server.
    pub async fn shut_down(&self) {
        self.unfinished.close();
        let last_start = self.table.lock().last_start;
        if let Some(last_start) = last_start {
            let _ = timeout_at(last_start + SHORT_COMMAND_TIME, self.unfinished.wait()).await;
        }
        self.withdraw(StopCause::Shutdown, |_| true);
        for session in self.table.lock().sessions.values() {
            session.stop(StopCause::Shutdown);
        }
        self.open.close();
        let _ = timeout(LAST_MESSAGE_TIMEOUT, self.open.wait()).await;
    }
}

/// Adopts the executions of every lease, each time this server becomes the active one.
async fn adopt_all(executions: Weak<Executions>, pool: Pool) {
    loop {
        pool.active().await;
        for view in
            pool.runners().await.unwrap_or_default().into_iter().filter(|view| view.state == RunnerState::Leased)
        {
            let Some(executions) = executions.upgrade() else { return };
            tokio::spawn(async move {
                let Ok(runner) = executions.pool.enter(&view.id, Access::Admin, AccessKind::Passive).await else {
                    return;
                };
                // Each attempt waits a while for the runner's link.
                while let Err(ExecutionError::Pool(PoolError::Unreachable(_))) = executions.adopt(&runner).await {}
            });
        }
        pool.inactive().await;
    }
}

/// Removes expired tickets and ended sessions, until the registry is dropped.
async fn sweep(executions: Weak<Executions>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(executions) = executions.upgrade() else { return };
        executions.withdraw(StopCause::Expiry, |pending| pending.issued_at.elapsed() >= executions.ticket_time);
        let Table { retries, sessions, tracked, started, .. } = &mut *executions.table.lock();
        sessions.retain(|_, session| session.is_alive());
        retries.retain(|(runner, ..), grant| sessions.contains_key(&(runner.clone(), grant.id)));
        started.retain(|(runner, id)| sessions.contains_key(&(runner.clone(), first_viewer(*id))));
        tracked.retain(|_, tracked| tracked.is_open());
    }
}
