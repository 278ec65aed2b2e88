//! The executions that wait for their socket or run, by ticket and by id.

use std::{collections::HashMap, sync::Arc, time::Duration};

use opentelemetry::trace::{SpanContext, TraceContextExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use uuid::Uuid;

use super::{Stopper, Subject, report::Recorder};
use crate::{
    api::{ApiError, socket::Session},
    config::Settings,
    events::Events,
    link::Command,
    model::RunnerId,
    pool::RunnerGuard,
};

/// How long killed executions get to tell their clients.
const LAST_MESSAGE_TIME: Duration = Duration::from_secs(2);

/// An execution whose socket has not opened yet.
pub struct Prepared {
    pub(super) subject: Subject,
    pub(super) command: Command,
    pub(super) visit: RunnerGuard,
    /// Of the `execute` request, so that the execution joins the platform's trace, whoever opens the socket.
    pub(super) trace: SpanContext,
    expires: Instant,
}

/// What others ask of the task that serves an execution.
pub enum Order {
    Stop(Stopper),
    Resume(Resume),
}

/// A new connection asks for the session, to go on from `offset`.
pub struct Resume {
    pub offset: u64,
    pub reply: oneshot::Sender<Result<Box<Session>, ApiError>>,
}

struct Running {
    runner: RunnerId,
    orders: mpsc::UnboundedSender<Order>,
}

#[derive(Default)]
struct Table {
    by_ticket: HashMap<Uuid, Prepared>,
    by_id: HashMap<Uuid, Running>,
    /// The ids of running executions, by the ticket in their `resumeUrl`.
    resumable: HashMap<Uuid, Uuid>,
}

pub struct Executions {
    table: Mutex<Table>,
    ticket_time: Duration,
    /// Counts what a shutdown waits for, and is closed once it has begun.
    unfinished: TaskTracker,
    pub(super) recorder: Recorder,
}

impl Executions {
    pub fn start(settings: &Settings, events: Events) -> Arc<Self> {
        let executions = Arc::new(Self {
            table: Mutex::default(),
            ticket_time: settings.limits.ticket_time,
            unfinished: TaskTracker::new(),
            recorder: Recorder::new(events),
        });
        let weak = Arc::downgrade(&executions);
        tokio::spawn(async move {
            while let Some(executions) = weak.upgrade() {
                let now = Instant::now();
                executions.withdraw(Stopper::Expiry, |prepared| prepared.expires <= now);
                drop(executions);
                sleep(Duration::from_secs(1)).await;
            }
        });
        executions
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    pub fn require_open(&self) -> Result<(), ApiError> {
        if self.unfinished.is_closed() { Err(ApiError::unavailable("the server is stopping")) } else { Ok(()) }
    }

    /// Returns the ticket.
    pub fn prepare(&self, subject: Subject, command: Command, visit: RunnerGuard) -> Uuid {
        let (ticket, expires) = (Uuid::new_v4(), Instant::now() + self.ticket_time);
        let trace = Span::current().context().span().span_context().clone();
        self.table().by_ticket.insert(ticket, Prepared { subject, command, visit, trace, expires });
        ticket
    }

    /// Whether `ticket` starts or resumes an execution in this runner.
    pub fn knows(&self, runner: &RunnerId, ticket: Uuid) -> bool {
        let waits = self.table().by_ticket.get(&ticket).is_some_and(|prepared| prepared.subject.runner_id == *runner);
        waits || self.resumable(runner, ticket).is_some()
    }

    /// Uses up a ticket.
    pub fn redeem(self: &Arc<Self>, runner: &RunnerId, ticket: Uuid) -> Option<(Prepared, Registration)> {
        let mut table = self.table();
        let valid = |prepared: &&Prepared| prepared.subject.runner_id == *runner && prepared.expires > Instant::now();
        table.by_ticket.get(&ticket).filter(valid)?;
        let prepared = table.by_ticket.remove(&ticket)?;
        let (id, (sender, orders)) = (prepared.subject.execution_id, mpsc::unbounded_channel());
        table.by_id.insert(id, Running { runner: runner.clone(), orders: sender });
        let unfinished = Some(self.unfinished.token());
        Some((prepared, Registration { executions: self.clone(), id, resume_ticket: None, orders, unfinished }))
    }

    /// Where to ask for the session that `ticket` resumes.
    pub fn resumable(&self, runner: &RunnerId, ticket: Uuid) -> Option<mpsc::UnboundedSender<Order>> {
        let table = self.table();
        let running = table.by_id.get(table.resumable.get(&ticket)?)?;
        (running.runner == *runner).then(|| running.orders.clone())
    }

    /// Whether the runner has such an execution.
    pub fn stop(&self, runner: &RunnerId, id: Uuid) -> bool {
        let is_it = |prepared: &Prepared| prepared.subject.execution_id == id && prepared.subject.runner_id == *runner;
        let tell =
            |running: &Running| running.runner == *runner && running.orders.send(Order::Stop(Stopper::Request)).is_ok();
        self.withdraw(Stopper::Request, is_it) || self.table().by_id.get(&id).is_some_and(tell)
    }

    /// Whether there was any such ticket.
    fn withdraw(&self, stopper: Stopper, which: impl Fn(&Prepared) -> bool) -> bool {
        let withdrawn: Vec<_> = self.table().by_ticket.extract_if(|_, prepared| which(prepared)).collect();
        for (_, prepared) in &withdrawn {
            self.recorder.never_started(&prepared.subject, Some(stopper));
        }
        !withdrawn.is_empty()
    }

    /// Takes no new executions, waits until those that run have ended or `patience` has, and kills the rest.
    pub async fn finish(&self, patience: impl Future<Output = ()>) {
        self.unfinished.close();
        tokio::select! {
            () = self.unfinished.wait() => {}
            () = patience => {}
        }
        self.withdraw(Stopper::Shutdown, |_| true);
        for running in self.table().by_id.values() {
            let _ = running.orders.send(Order::Stop(Stopper::Shutdown));
        }
        let _ = timeout(LAST_MESSAGE_TIME, self.unfinished.wait()).await;
    }
}

/// A running execution's place in the table.
pub struct Registration {
    executions: Arc<Executions>,
    id: Uuid,
    resume_ticket: Option<Uuid>,
    pub orders: mpsc::UnboundedReceiver<Order>,
    unfinished: Option<TaskTrackerToken>,
}

impl Registration {
    /// The same for all of an execution's connections, since one may drop before it hears a new one.
    pub fn resume_ticket(&mut self) -> Uuid {
        *self.resume_ticket.get_or_insert_with(|| {
            let ticket = Uuid::new_v4();
            self.executions.table().resumable.insert(ticket, self.id);
            ticket
        })
    }

    /// A shutdown need not wait for this execution any longer.
    pub fn finish(&mut self) {
        self.unfinished = None;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut table = self.executions.table();
        table.by_id.remove(&self.id);
        if let Some(ticket) = self.resume_ticket {
            table.resumable.remove(&ticket);
        }
    }
}
