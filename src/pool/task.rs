//! The one task that owns the machine: it takes the lead, feeds it events and carries out its actions.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{self, BoxFuture, Either},
};
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tracing::{Instrument, Span};

use super::{
    Channel, Claimed, PoolError, RunnerGuard,
    guard::LinkWatch,
    machine::{Action, Answer, Event, Listing, Machine, Now, Request, Rules, Ticket},
    report::Reporter,
};
use crate::{
    backend::{Backend, BackendError, Parts},
    config::DataDir,
    link::{LinkError, LinkOptions},
    model::RunnerId,
};

/// A lock that has not been granted after so long is another server's.
const STANDBY_AFTER: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Requests wait. The text says for what.
    Starting(String),
    Standby(&'static str),
    Active {
        outage: Option<String>,
    },
    Stopped,
}

pub fn not_leading() -> PoolError {
    PoolError::Unavailable("this server is no longer the active one".into())
}

pub enum Message<L> {
    Ask(Ticket, Request, Asker<L>),
    Tell(Event),
    Read(Box<dyn FnOnce(&Machine) + Send>),
    /// Work that outlives its caller, but not this server's lead.
    Spawn(BoxFuture<'static, ()>),
    Stop,
}

pub struct Asker<L> {
    pub reply: oneshot::Sender<Result<Reply<L>, PoolError>>,
    pub span: Span,
}

/// An answer whose drop gives back what it holds, so a caller may hang up at any moment.
pub enum Reply<L> {
    Done,
    Claimed(Claimed, OnDrop<L>),
    Entered(RunnerGuard<L>),
    Proved(Option<String>),
}

/// Unbounded, since drops must be able to send. Each message stands for a request or call under way.
pub struct Mailbox<L>(pub mpsc::UnboundedSender<Message<L>>);

impl<L> Clone for Mailbox<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<L> Mailbox<L> {
    /// Once the task has ended the message is dropped, which its sender notices.
    pub fn send(&self, message: Message<L>) {
        drop(self.0.send(message));
    }

    pub fn tell(&self, event: Event) {
        self.send(Message::Tell(event));
    }

    pub fn on_drop(&self, event: Event) -> OnDrop<L> {
        OnDrop(self.clone(), Some(Box::new(event)))
    }
}

pub struct OnDrop<L>(Mailbox<L>, Option<Box<Event>>);

impl<L> OnDrop<L> {
    pub fn cancel(mut self) {
        self.1 = None;
    }
}

impl<L> Drop for OnDrop<L> {
    fn drop(&mut self) {
        if let Some(event) = self.1.take() {
            self.0.tell(*event);
        }
    }
}

pub struct Task<L> {
    pub parts: Parts,
    pub rules: Rules,
    pub seed: u64,
    pub reporter: Arc<Reporter>,
    pub mode: watch::Sender<Mode>,
    pub mailbox: Mailbox<L>,
    pub inbox: mpsc::UnboundedReceiver<Message<L>>,
}

impl<L: Channel> Task<L> {
    pub async fn run(mut self, data: Option<DataDir>) {
        loop {
            let stopped = async { while !matches!(self.inbox.recv().await, Some(Message::Stop) | None) {} };
            let lead = take_lead(&self.parts, data.as_ref(), &self.mode);
            let lost = match future::select(pin!(stopped), pin!(lead)).await {
                Either::Right((lost, _)) => lost,
                Either::Left(((), lead)) => {
                    // A lead that is half taken would leave the engine's lock or the cgroups behind.
                    let standby = matches!(*self.mode.borrow(), Mode::Standby(_));
                    if !standby && tokio::time::timeout(STANDBY_AFTER, lead).await.is_ok() {
                        self.parts.close().await;
                    }
                    break;
                }
            };
            self.mode.send_replace(Mode::Starting("the server is recovering its runners".into()));
            self.seed = self.seed.wrapping_add(1);
            let stopped = Term::new(&mut self).serve(lost).await;
            self.reporter.clear();
            if stopped {
                self.parts.close().await;
                break;
            }
            tracing::warn!("another server has taken the lead; standing by");
            self.mode.send_replace(Mode::Standby(ENGINE_STANDBY));
        }
        self.mode.send_replace(Mode::Stopped);
    }
}

const ENGINE_STANDBY: &str = "this server is the standby: it waits for the lock in the engine";

async fn take_lead(parts: &Parts, data: Option<&DataDir>, mode: &watch::Sender<Mode>) -> BoxFuture<'static, ()> {
    let announce = |new: Mode| {
        if let (true, Mode::Standby(reason)) = (mode.send_replace(new.clone()) != new, &new) {
            tracing::info!("{reason}");
        }
    };
    while let Some(locked) = data.map(DataDir::try_lock).filter(|locked| !matches!(locked, Ok(true))) {
        announce(match locked {
            Err(error) => Mode::Starting(format!("the data directory cannot be locked: {error}")),
            Ok(_) => Mode::Standby("this server is the standby: another one holds the data directory's lock"),
        });
        sleep(RETRY / 10).await;
    }
    loop {
        let mut lead = pin!(parts.lead());
        let outcome = match tokio::time::timeout(STANDBY_AFTER, &mut lead).await {
            Ok(outcome) => outcome,
            Err(_) => {
                announce(Mode::Standby(ENGINE_STANDBY));
                lead.await
            }
        };
        match outcome {
            Ok(lost) => return lost,
            Err(error) => {
                let starting = Mode::Starting(error.to_string());
                if mode.send_replace(starting.clone()) != starting {
                    tracing::warn!(%error, "cannot start on the backend; trying again");
                }
                sleep(RETRY.mul_f64(1.0 + fastrand::f64())).await;
            }
        }
    }
}

/// What a finished job hands back.
#[expect(clippy::large_enum_variant, reason = "nearly every one is an event")]
enum Done<L> {
    Nothing,
    Event(Event),
    Linked(RunnerId, L),
    Listed(Result<Listing, BackendError>, Instant),
}

/// One spell of leading. Dropping it ends its calls and closes its links.
struct Term<'a, L: Channel> {
    task: &'a mut Task<L>,
    machine: Machine,
    unhealthy: Option<String>,
    jobs: JoinSet<Done<L>>,
    // Ordered, so that dropping them wakes their waiters in the same order for the same seed.
    askers: BTreeMap<Ticket, Asker<L>>,
    doors: BTreeMap<RunnerId, watch::Sender<LinkWatch<L>>>,
    connects: Arc<Semaphore>,
    looks: Arc<Semaphore>,
    updates: Arc<Semaphore>,
    deletes: Arc<Semaphore>,
    /// The machine bounds the other calls itself.
    unbounded: Arc<Semaphore>,
}

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}

impl<'a, L: Channel> Term<'a, L> {
    fn new(task: &'a mut Task<L>) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        let rules = &task.rules;
        Self {
            machine: Machine::new(rules.clone(), task.seed, now()),
            unhealthy: None,
            jobs: JoinSet::new(),
            askers: BTreeMap::new(),
            doors: BTreeMap::new(),
            connects: permits(rules.creates_at_once * 2),
            looks: permits(rules.updates_at_once),
            updates: permits(rules.updates_at_once),
            deletes: permits(rules.deletes_at_once),
            unbounded: permits(Semaphore::MAX_PERMITS),
            task,
        }
    }

    /// Returns whether it was told to stop, rather than lost the lead.
    async fn serve(mut self, mut lost: BoxFuture<'static, ()>) -> bool {
        let mut alarm = pin!(sleep(Duration::ZERO));
        self.step(Event::Tick);
        loop {
            self.check_health();
            // An early alarm is harmless, and cheaper than moving it with every event.
            let patience = if self.unhealthy.is_some() { RETRY } else { self.task.rules.pool.relist_interval };
            let due = self.machine.next_timer().into_iter().fold(Instant::now() + patience, Instant::min);
            if alarm.is_elapsed() || due < alarm.deadline() {
                alarm.set(sleep_until(due));
            }
            tokio::select! {
                biased;
                () = &mut lost => return false,
                Some(done) = self.jobs.join_next() => match done {
                    Ok(done) => self.finish(done),
                    // The machine would wait for that job for ever.
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                message = self.task.inbox.recv() => match message {
                    Some(Message::Ask(ticket, request, asker)) => {
                        self.check_health();
                        self.askers.insert(ticket, asker);
                        self.step(Event::Request(ticket, request));
                    }
                    Some(Message::Tell(event)) => self.step(event),
                    Some(Message::Read(read)) => read(&self.machine),
                    Some(Message::Spawn(work)) => drop(self.jobs.spawn(async {
                        work.await;
                        Done::Nothing
                    })),
                    Some(Message::Stop) | None => return true,
                },
                () = &mut alarm => self.step(Event::Tick),
            }
        }
    }

    fn check_health(&mut self) {
        let unhealthy = self.task.parts.backend.unhealthy();
        if unhealthy != self.unhealthy {
            self.unhealthy.clone_from(&unhealthy);
            self.step(Event::Health(unhealthy));
        }
    }

    fn finish(&mut self, done: Done<L>) {
        match done {
            Done::Nothing => {}
            Done::Event(event) => self.step(event),
            Done::Linked(id, link) => {
                self.door(&id).send_modify(|door| door.link = Some(link.clone()));
                self.step(Event::Connected(id.clone(), Ok(())));
                self.jobs.spawn(async move { Done::Event(Event::LinkEnded(id, link.closed().await)) });
            }
            Done::Listed(listing, began) => {
                self.step(Event::Listed(listing));
                self.task.reporter.reconciled(began.elapsed());
            }
        }
    }

    fn step(&mut self, event: Event) {
        for action in self.machine.step(event, now()) {
            self.carry_out(action);
        }
    }

    fn door(&mut self, id: &RunnerId) -> &watch::Sender<LinkWatch<L>> {
        self.doors.entry(id.clone()).or_insert_with(|| watch::Sender::new(LinkWatch { link: None, fate: None }))
    }

    fn call(
        &mut self,
        limit: Arc<Semaphore>,
        ticket: Option<Ticket>,
        call: impl Future<Output = Done<L>> + Send + 'static,
    ) {
        let span =
            ticket.and_then(|ticket| self.askers.get(&ticket)).map_or_else(Span::none, |asker| asker.span.clone());
        self.jobs.spawn(
            async move {
                let _permit = limit.acquire().await;
                call.await
            }
            .instrument(span),
        );
    }

    fn carry_out(&mut self, action: Action) {
        let Parts { backend, environments: store, records, .. } = self.task.parts.clone();
        match action {
            Action::Answer(ticket, answer) => self.answer(ticket, answer),
            Action::List { environments } => self.call(self.unbounded.clone(), None, async move {
                let began = Instant::now();
                let listing = async {
                    let environments = if environments { Some(store.load().await?.readable) } else { None };
                    Ok(Listing { environments, runners: backend.list().await? })
                };
                Done::Listed(listing.await, began)
            }),
            Action::Watch => {
                let mailbox = self.task.mailbox.clone();
                self.call(self.unbounded.clone(), None, async move {
                    match backend.watch().await {
                        Ok(hints) => hints.for_each(async |hint| mailbox.tell(Event::Hint(hint))).await,
                        Err(error) => tracing::warn!(%error, "cannot watch the backend"),
                    }
                    Done::Event(Event::WatchEnded)
                });
            }
            Action::Create { id, environment, record, ticket } => {
                self.call(self.unbounded.clone(), ticket, async move {
                    let outcome = backend.create(&id, &environment, &record).await;
                    Done::Event(Event::Created(id, outcome))
                })
            }
            Action::Inspect(id) => self.call(self.looks.clone(), None, async move {
                let outcome = backend.inspect(&id).await;
                Done::Event(Event::Inspected(id, outcome))
            }),
            Action::Connect(id, ticket) => self.call(self.connects.clone(), ticket, async move {
                match connect(backend.as_ref(), &id).await {
                    Ok(link) => Done::Linked(id, link),
                    Err(error) => Done::Event(Event::Connected(id, Err(error))),
                }
            }),
            Action::Write { id, expected, new, ticket } => self.call(self.updates.clone(), ticket, async move {
                let outcome = records.write_record(&id, &expected, &new).await;
                Done::Event(Event::Written(id, outcome))
            }),
            Action::Destroy(id, expected) => self.call(self.deletes.clone(), None, async move {
                let outcome = backend.destroy(&id, &expected).await;
                Done::Event(Event::Destroyed(id, outcome))
            }),
            Action::Evict(id, fate) => {
                let closed =
                    self.doors.remove(&id).map(|door| door.send_replace(LinkWatch { link: None, fate: Some(fate) }));
                closed.and_then(|door| door.link).inspect(L::close);
            }
            Action::SetHeld(id, held) => {
                if let Some(link) = self.doors.get(&id).and_then(|door| door.borrow().link.clone()) {
                    link.set_held(held);
                }
            }
            Action::Outage(outage) => self.outage(outage),
            Action::Report(notice) => self.task.reporter.notice(notice),
        }
    }

    fn answer(&mut self, ticket: Ticket, answer: Result<Answer, PoolError>) {
        let mailbox = self.task.mailbox.clone();
        let reply = answer.map(|answer| match answer {
            Answer::Done => Reply::Done,
            Answer::Proved { digest } => Reply::Proved(digest),
            Answer::Claimed(claimed) => {
                let unread = mailbox.on_drop(Event::Unclaimed(claimed.id.clone()));
                Reply::Claimed(claimed, unread)
            }
            Answer::Entered(id, environment, errand) => {
                Reply::Entered(RunnerGuard { door: self.door(&id).subscribe(), id, environment, errand, mailbox })
            }
        });
        if let Some(asker) = self.askers.remove(&ticket) {
            drop(asker.reply.send(reply));
        }
    }

    fn outage(&mut self, outage: Option<String>) {
        let before = self.task.mode.borrow().clone();
        let mode = match (&before, outage) {
            (Mode::Starting(_), Some(cause)) => Mode::Starting(cause),
            (_, outage) => Mode::Active { outage },
        };
        match &mode {
            _ if mode == before => return,
            Mode::Starting(cause) | Mode::Active { outage: Some(cause) } => {
                tracing::warn!(cause, "the backend cannot be reached")
            }
            _ => tracing::info!("in step with the backend"),
        }
        self.task.mode.send_replace(mode);
    }
}

impl<L: Channel> Drop for Term<'_, L> {
    fn drop(&mut self) {
        for door in self.doors.values() {
            door.borrow().link.as_ref().inspect(|link| link.close());
        }
    }
}

async fn connect<L: Channel>(backend: &dyn Backend, id: &RunnerId) -> Result<L, BackendError> {
    let classify = |error| match error {
        LinkError::Broken(cause) => BackendError::Unreachable(cause),
        LinkError::Fault(cause) => BackendError::Rejected(cause),
    };
    let options = LinkOptions { filler: backend.capabilities().needs_filler };
    let link = L::open(backend.connect(id).await?, options).await.map_err(classify)?;
    if id.is_trial()
        && let Some(cause) = link.try_command().await.map_err(classify)?
    {
        link.close();
        return Err(BackendError::Rejected(format!("no command can start in the image: {cause}")));
    }
    Ok(link)
}
