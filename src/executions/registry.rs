//! The executions that wait for their viewer or run, by ticket.

use std::{
    collections::HashMap,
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
    ExecutionError, Ticket,
    input::InputBuffer,
    input_store::InputStore,
    program::{Launch, Program},
    recorder::Recorder,
    report::{ExecutionInfo, StopCause},
    session::{Session, SessionHandle, Timeouts},
};
use crate::{
    config::{DataDir, Settings},
    events::Events,
    link::Command,
    model::RunnerId,
    pool::RunnerGuard,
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
    table: Mutex<Table>,
    ticket_time: Duration,
    timeouts: Timeouts,
    /// Counts the sessions that a shutdown waits for. It is closed once new executions are refused.
    unfinished: TaskTracker,
    recorder: Arc<Recorder>,
    input_store: Arc<InputStore>,
}

#[derive(Default)]
struct Table {
    /// By the ticket that starts them.
    pending: HashMap<Ticket, Pending>,
    /// By the ticket that resumes them.
    running: HashMap<Ticket, Running>,
    last_start: Option<Instant>,
}

/// An execution whose ticket has not been used yet.
struct Pending {
    launch: Launch,
    issued_at: Instant,
}

struct Running {
    id: Uuid,
    runner: RunnerId,
    session: SessionHandle,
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
    /// The same for all of the execution's viewers, since one may drop before it could hear a new one.
    pub resume_ticket: Ticket,
}

impl Executions {
    /// Creates the registry, and a task that sweeps it for as long as it lives.
    pub fn new(settings: &Settings, data: &DataDir, events: Events) -> Arc<Self> {
        let executions = Arc::new(Self {
            table: Mutex::default(),
            ticket_time: settings.limits.ticket_time,
            timeouts: Timeouts::new(settings),
            unfinished: TaskTracker::new(),
            recorder: Arc::new(Recorder::new(events)),
            input_store: Arc::new(InputStore::new(&settings.limits, data)),
        });
        tokio::spawn(sweep(Arc::downgrade(&executions)));
        executions
    }

    /// Issues a ticket for running `command` in a runner. `owner` is the name of the caller's token.
    pub fn prepare(
        &self,
        runner_id: &RunnerId,
        runner: RunnerGuard,
        owner: &str,
        mut command: Command,
    ) -> Result<Prepared, ExecutionError> {
        if self.unfinished.is_closed() {
            return Err(ExecutionError::Stopping);
        }
        runner.add_variables(&mut command.env);
        // The agent makes the terminal and the processes while the client connects.
        if let Some(link) = runner.present_link() {
            link.prefork(&command);
        }
        let prepared = Prepared { id: Uuid::new_v4(), ticket: Ticket::random() };
        let info = ExecutionInfo {
            execution_id: prepared.id,
            runner_id: runner_id.clone(),
            execution_environment_id: runner.environment(),
            owner: owner.into(),
        };
        let trace = Span::current().context().span().span_context().clone();
        let pending = Pending { launch: Launch { info, command, runner, trace }, issued_at: Instant::now() };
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

    /// Uses up a ticket, and starts its program.
    pub async fn start(&self, runner: &RunnerId, ticket: Ticket) -> Result<Started, ExecutionError> {
        let resume_ticket = Ticket::random();
        let (sender, requests) = mpsc::unbounded_channel();
        let unfinished = self.unfinished.token();
        let launch = {
            let mut table = self.table.lock();
            if !table.pending.get(&ticket).is_some_and(|pending| self.is_valid(pending, runner)) {
                return Err(ExecutionError::UnknownTicket);
            }
            let Pending { launch, .. } = table.pending.remove(&ticket).ok_or(ExecutionError::UnknownTicket)?;
            let running =
                Running { id: launch.info.execution_id, runner: runner.clone(), session: SessionHandle(sender) };
            table.running.insert(resume_ticket, running);
            table.last_start = Some(Instant::now());
            launch
        };
        let program = Program::start(launch, self.recorder.clone()).await?;
        let input = InputBuffer::new(program.control(), self.input_store.clone());
        Ok(Started { session: Session::new(program, input, requests, unfinished, self.timeouts), resume_ticket })
    }

    /// Returns the session in this runner that `ticket` resumes.
    pub fn session(&self, runner: &RunnerId, ticket: Ticket) -> Option<SessionHandle> {
        let table = self.table.lock();
        let running = table.running.get(&ticket)?;
        (running.runner == *runner && running.session.is_alive()).then(|| running.session.clone())
    }

    /// Kills an execution, or withdraws its ticket if it has not started.
    pub fn stop(&self, runner: &RunnerId, id: Uuid) -> Result<(), ExecutionError> {
        let is_it = |pending: &Pending| {
            let info = &pending.launch.info;
            info.execution_id == id && info.runner_id == *runner
        };
        if self.withdraw(StopCause::Request, is_it) > 0 {
            return Ok(());
        }
        let table = self.table.lock();
        match table.running.values().find(|running| running.id == id && running.runner == *runner) {
            Some(running) if running.session.stop(StopCause::Request) => Ok(()),
            _ => Err(ExecutionError::UnknownExecution),
        }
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

    /// Refuses new executions, lets those that have just begun finish if they are short, and kills the rest.
    pub async fn shut_down(&self) {
        self.unfinished.close();
        let last_start = self.table.lock().last_start;
        if let Some(last_start) = last_start {
            let _ = timeout_at(last_start + SHORT_COMMAND_TIME, self.unfinished.wait()).await;
        }
        self.withdraw(StopCause::Shutdown, |_| true);
        for running in self.table.lock().running.values() {
            running.session.stop(StopCause::Shutdown);
        }
        let _ = timeout(LAST_MESSAGE_TIMEOUT, self.unfinished.wait()).await;
    }
}

/// Removes expired tickets and ended sessions, until the registry is dropped.
async fn sweep(executions: Weak<Executions>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(executions) = executions.upgrade() else { return };
        executions.withdraw(StopCause::Expiry, |pending| pending.issued_at.elapsed() >= executions.ticket_time);
        executions.table.lock().running.retain(|_, running| running.session.is_alive());
    }
}
