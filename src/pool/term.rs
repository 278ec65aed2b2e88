//! One term as leader: feeds the machine its events, and carries out its actions.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tracing::{Instrument, Span};

use super::{
    agent_link::AgentLink,
    capacity,
    guard::{LinkWatch, RunnerGuard},
    machine::{Action, Answer, Event, Listing, Machine, Now, RequestId},
    mailbox::{Inbox, Mailbox, Message, Reply, Requester},
    probes,
    shared::{Mode, Shared},
    types::{EndReason, EndedLease, PoolError},
};
use crate::{
    backend::{Backend, BackendError, EnvironmentStore, Parts},
    link::{LinkError, LinkOptions},
    model::{RunnerId, StoredEnvironments},
};

/// How often an unhealthy backend is asked whether it still is.
const HEALTH_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Why a term ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TermEnd {
    Stopped,
    LeadLost,
}

/// What a finished job hands back.
#[expect(clippy::large_enum_variant, reason = "nearly every job hands back an event")]
enum Done<L> {
    Nothing,
    Event(Event),
    Linked(RunnerId, L),
    Listed(Result<Listing, BackendError>, Instant),
}

/// The state of one term. Dropping it ends its calls and closes its links.
pub struct Term<'a, L: AgentLink> {
    shared: Arc<Shared>,
    mode: &'a watch::Sender<Mode>,
    mailbox: Mailbox<L>,
    machine: Machine,
    unhealthy: Option<String>,
    jobs: JoinSet<Done<L>>,
    // These maps are ordered, so that dropping them wakes their waiters in the same order for the same seed.
    requesters: BTreeMap<RequestId, Requester<L>>,
    links: BTreeMap<RunnerId, watch::Sender<LinkWatch<L>>>,
    connects: Arc<Semaphore>,
    inspections: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    deletes: Arc<Semaphore>,
    /// For the other calls, which the machine bounds itself.
    unbounded: Arc<Semaphore>,
}

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}

impl<'a, L: AgentLink> Term<'a, L> {
    pub fn new(shared: Arc<Shared>, mode: &'a watch::Sender<Mode>, mailbox: Mailbox<L>, seed: u64) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        let rules = &shared.rules;
        Self {
            machine: Machine::new(rules.clone(), seed, now()),
            unhealthy: None,
            jobs: JoinSet::new(),
            requesters: BTreeMap::new(),
            links: BTreeMap::new(),
            connects: permits(rules.creates_at_once * 2),
            inspections: permits(rules.updates_at_once),
            writes: permits(rules.updates_at_once),
            deletes: permits(rules.deletes_at_once),
            unbounded: permits(Semaphore::MAX_PERMITS),
            shared,
            mode,
            mailbox,
        }
    }

    /// Serves until a stop arrives in `inbox`, or `lost` ends.
    pub async fn serve(mut self, inbox: &mut Inbox<L>, mut lost: BoxFuture<'static, ()>) -> TermEnd {
        let mut alarm = pin!(sleep(Duration::ZERO));
        self.step(Event::Tick);
        loop {
            self.check_health();
            let longest_sleep =
                if self.unhealthy.is_some() { HEALTH_POLL_INTERVAL } else { self.shared.rules.pool.relist_interval };
            let due = self.machine.next_timer().into_iter().fold(Instant::now() + longest_sleep, Instant::min);
            // An alarm that is too early stays: it is harmless, and cheaper than moving it with every event.
            if alarm.is_elapsed() || due < alarm.deadline() {
                alarm.set(sleep_until(due));
            }
            tokio::select! {
                biased;
                () = &mut lost => return TermEnd::LeadLost,
                Some(done) = self.jobs.join_next() => match done {
                    Ok(done) => self.finish(done),
                    // The panic is passed on, since the machine would wait for that job for ever.
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                message = inbox.recv() => match message {
                    Some(Message::Ask(id, request, requester)) => {
                        self.check_health();
                        self.requesters.insert(id, requester);
                        self.step(Event::Request(id, request));
                    }
                    Some(Message::Tell(event)) => self.step(event),
                    Some(Message::Read(read)) => read(&self.machine),
                    Some(Message::Spawn(work)) => {
                        self.jobs.spawn(async {
                            work.await;
                            Done::Nothing
                        });
                    }
                    Some(Message::Stop) | None => return TermEnd::Stopped,
                },
                () = &mut alarm => self.step(Event::Tick),
            }
        }
    }

    fn check_health(&mut self) {
        let unhealthy = self.shared.parts.backend.unhealthy();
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
                // What an ended lease has left in a held runner is killed before an admin can use the link.
                if self.machine.is_used_without_lease(&id) {
                    link.kill_kept();
                }
                self.link_watch(&id).send_modify(|watch| watch.link = Some(link.clone()));
                self.step(Event::Connected(id.clone(), Ok(())));
                self.jobs.spawn(async move { Done::Event(Event::LinkEnded(id, link.closed().await)) });
            }
            Done::Listed(listing, began) => {
                self.step(Event::Listed(listing));
                self.shared.reporter.reconciled(began.elapsed());
            }
        }
    }

    fn step(&mut self, event: Event) {
        for action in self.machine.step(event, now()) {
            self.carry_out(action);
        }
    }

    fn link_watch(&mut self, id: &RunnerId) -> &watch::Sender<LinkWatch<L>> {
        self.links.entry(id.clone()).or_insert_with(|| watch::Sender::new(LinkWatch { link: None, end_reason: None }))
    }

    fn link(&self, id: &RunnerId) -> Option<L> {
        self.links.get(id)?.borrow().link.clone()
    }

    /// Starts `call` once `limit` has room, in the trace of `request`.
    fn call(
        &mut self,
        limit: Arc<Semaphore>,
        request: Option<RequestId>,
        call: impl Future<Output = Done<L>> + Send + 'static,
    ) {
        let requester = request.and_then(|request| self.requesters.get(&request));
        let span = requester.map_or_else(Span::none, |requester| requester.span.clone());
        let limited = async move {
            let _permit = limit.acquire().await;
            call.await
        };
        self.jobs.spawn(limited.instrument(span));
    }

    fn carry_out(&mut self, action: Action) {
        let Parts { backend, environments: store, records, .. } = self.shared.parts.clone();
        match action {
            Action::Answer(request, answer) => self.answer(request, answer),
            Action::List { environments } => self.call(self.unbounded.clone(), None, async move {
                let began = Instant::now();
                let listing = async {
                    let environments = if environments { Some(load(store.as_ref()).await?) } else { None };
                    Ok(Listing { environments, runners: backend.list().await? })
                };
                Done::Listed(listing.await, began)
            }),
            Action::Watch => {
                let mailbox = self.mailbox.clone();
                self.call(self.unbounded.clone(), None, async move {
                    match backend.watch().await {
                        Ok(hints) => hints.for_each(async |hint| mailbox.tell(Event::Hint(hint))).await,
                        Err(error) => tracing::warn!(%error, "cannot watch the backend"),
                    }
                    Done::Event(Event::WatchEnded)
                });
            }
            Action::Create { id, environment, record, request } => {
                self.call(self.unbounded.clone(), request, async move {
                    let outcome = backend.create(&id, &environment, &record).await;
                    Done::Event(Event::Created(id, outcome))
                })
            }
            Action::Inspect(id) => self.call(self.inspections.clone(), None, async move {
                let outcome = backend.inspect(&id).await;
                Done::Event(Event::Inspected(id, outcome))
            }),
            Action::Connect { id, request } => self.call(self.connects.clone(), request, async move {
                match connect(backend.as_ref(), &id).await {
                    Ok(link) => Done::Linked(id, link),
                    Err(error) => Done::Event(Event::Connected(id, Err(error))),
                }
            }),
            Action::Write { id, expected, new, request } => self.call(self.writes.clone(), request, async move {
                let outcome = records.write_record(&id, &expected, &new).await;
                Done::Event(Event::Written(id, outcome))
            }),
            Action::Destroy { id, expected } => self.call(self.deletes.clone(), None, async move {
                let outcome = backend.destroy(&id, &expected).await;
                Done::Event(Event::Destroyed(id, outcome))
            }),
            Action::Probe { id, plan, request } => {
                let link = self.link(&id);
                self.call(self.unbounded.clone(), Some(request), async move {
                    let outcome = match link {
                        Some(link) => probes::find_versions(&link, &plan).await,
                        None => Err(LinkError::Broken("it was closed".into())),
                    };
                    Done::Event(Event::Probed(id, outcome))
                });
            }
            Action::Evict(id, reason) => self.evict(&id, reason),
            Action::SetHeld(id, held) => {
                if let Some(link) = self.link(&id) {
                    link.set_held(held);
                }
            }
            Action::Save { id, lease, lost } => {
                let (done, saved) = oneshot::channel();
                drop(self.shared.ended_leases.send(EndedLease { runner: id.clone(), lease, lost, _done: done }));
                self.call(self.unbounded.clone(), None, async move {
                    let _dropped = saved.await;
                    Done::Event(Event::Saved(id))
                });
            }
            Action::Publish(id, Some(environment)) => {
                let former = self.shared.served.write().insert(id, environment.clone());
                if former.is_none_or(|former| former.spec != environment.spec) {
                    capacity::log(&environment.spec, backend.as_ref(), &self.shared.rules);
                }
            }
            Action::Publish(id, None) => drop(self.shared.served.write().remove(&id)),
            Action::Outage(outage) => self.set_outage(outage),
            Action::Report(notice) => self.shared.reporter.notice(notice),
        }
    }

    fn evict(&mut self, id: &RunnerId, reason: EndReason) {
        let Some(watch) = self.links.remove(id) else { return };
        if let Some(link) = watch.send_replace(LinkWatch { link: None, end_reason: Some(reason) }).link {
            link.close();
        }
    }

    fn answer(&mut self, request: RequestId, answer: Result<Answer, PoolError>) {
        let mailbox = self.mailbox.clone();
        let reply = answer.map(|answer| match answer {
            Answer::Done => Reply::Done,
            Answer::Trial(result) => Reply::Trial(result),
            Answer::Claimed(claimed) => {
                let unread = mailbox.on_drop(Event::Unclaimed(claimed.id.clone()));
                Reply::Claimed(claimed, unread)
            }
            Answer::Entered(id, environment_id, kind) => Reply::Entered(RunnerGuard {
                link: self.link_watch(&id).subscribe(),
                lease: self.machine.lease(&id).cloned().map(Arc::new),
                has_node_network: self.machine.has_node_network(&id),
                last_input: Default::default(),
                id,
                environment_id,
                environment: self.machine.environment(environment_id),
                kind,
                backend: self.shared.parts.backend.clone(),
                tell: Arc::new(move |event| mailbox.tell(event)),
            }),
        });
        if let Some(requester) = self.requesters.remove(&request) {
            drop(requester.reply.send(reply));
        }
    }

    /// Publishes whether the backend can be reached. The first listing that works makes the server active.
    fn set_outage(&mut self, outage: Option<String>) {
        let before = self.mode.borrow().clone();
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
        self.shared.is_between_terms.store(!matches!(mode, Mode::Active { .. }), Ordering::SeqCst);
        self.mode.send_replace(mode);
    }
}

impl<L: AgentLink> Drop for Term<'_, L> {
    fn drop(&mut self) {
        for watch in self.links.values() {
            if let Some(link) = &watch.borrow().link {
                link.close();
            }
        }
        self.shared.is_between_terms.store(true, Ordering::SeqCst);
        self.shared.served.write().clear();
        self.shared.reporter.clear();
    }
}

/// Reads the environments, and logs those that are damaged.
async fn load(store: &dyn EnvironmentStore) -> Result<StoredEnvironments, BackendError> {
    let stored = store.load().await?;
    for damaged in &stored.damaged {
        tracing::warn!(environment = %damaged.id, problem = damaged.problem, "a stored environment is damaged; put it again");
    }
    Ok(stored)
}

/// Opens a link. In a trial runner it also checks that a command starts.
pub(super) async fn connect<L: AgentLink>(backend: &dyn Backend, id: &RunnerId) -> Result<L, BackendError> {
    let classify = |error| match error {
        LinkError::Broken(cause) => BackendError::Unreachable(cause),
        LinkError::Fault(cause) => BackendError::Rejected(cause),
    };
    let options = LinkOptions { filler: backend.capabilities().needs_filler };
    let link = L::open(backend.connect(id).await?, options).await.map_err(classify)?;
    if id.is_trial()
        && let Some(cause) = probes::try_command(&link).await.map_err(classify)?
    {
        link.close();
        return Err(BackendError::Rejected(format!("no command can start in the image: {cause}")));
    }
    Ok(link)
}
