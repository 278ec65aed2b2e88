//! One delivery on a worker, and what carries it out.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::unconstrained,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    runs::queue::{
        attempt::{Ungraded, Unread, Work},
        broker::Interruption,
        remote::messages::{Assignment, Environments, Plan, Report},
    },
    store::{runs::RunStore, workers::Signal},
};

/// A run that was handed over ahead goes back if it has no place by then, since another worker may have one.
const PLACE_TIMEOUT: Duration = Duration::from_millis(500);
/// How often in a row a job may fail to be read while the database answers otherwise.
const MAX_LONE_FAILURES: u32 = 5;
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Carries out deliveries.
pub trait Executor: Send + Sync + 'static {
    /// Starts to prepare for a new plan.
    fn follow(&self, plan: Plan);

    /// How far it is with the plan's environments.
    fn environments(&self) -> watch::Receiver<Environments>;

    /// Grades one delivery. The future is dropped if the server takes the delivery back.
    fn grade(self: Arc<Self>, delivery: Delivery) -> BoxFuture<'static, Report>;
}

/// What the server wants of a delivery that is under way.
#[derive(Default)]
pub struct Signals {
    should_yield: AtomicBool,
    pub preempted: CancellationToken,
}

impl Signals {
    pub(super) fn set(&self, signal: Signal) {
        self.should_yield.store(signal == Signal::Yield, Ordering::Relaxed);
        if signal == Signal::Preempt {
            self.preempted.cancel();
        }
    }

    pub fn should_yield(&self) -> bool {
        self.should_yield.load(Ordering::Relaxed)
    }
}

/// A run's hold on one of the worker's places. A run in a spare place holds none of them.
pub struct Slot {
    _permit: Option<OwnedSemaphorePermit>,
}

/// A run that this worker is to grade.
pub struct Delivery {
    pub assignment: Assignment,
    pub signals: Arc<Signals>,
    /// Resolves once the job has been read and has a place. The executor may prepare a runner meanwhile.
    pub start: BoxFuture<'static, Result<(Work, Slot), Ungraded>>,
}

impl Delivery {
    /// Deliveries get their `places` in the order of these calls.
    pub(super) fn new(assignment: Assignment, store: RunStore, places: &Arc<Semaphore>) -> Self {
        let slot = (!assignment.is_spare).then(|| join_line(places.clone()));
        let slot = async move {
            let Some(slot) = slot else { return Ok(Slot { _permit: None }) };
            slot.await.map_err(Ungraded::given_back)
        };
        let start = Box::pin(async move { tokio::try_join!(read_work(&store, assignment), slot) });
        Self { assignment, signals: Arc::default(), start }
    }
}

/// Joins the line for a place now, and not when the future is first polled.
fn join_line(places: Arc<Semaphore>) -> impl Future<Output = Result<Slot, Interruption>> {
    let mut waiting = Box::pin(unconstrained(timeout(PLACE_TIMEOUT, places.acquire_owned())));
    let at_once = (&mut waiting).now_or_never();
    async move {
        let acquired = match at_once {
            Some(acquired) => acquired,
            None => waiting.await,
        };
        let permit = acquired.map_err(|_| Interruption::NoPlace)?.map_err(|_| Interruption::Drained)?;
        Ok(Slot { _permit: Some(permit) })
    }
}

/// Reads the job, and outwaits an outage of the database. A job that alone cannot be read costs the delivery.
async fn read_work(store: &RunStore, assignment: Assignment) -> Result<Work, Ungraded> {
    let mut lone_failures = 0;
    loop {
        match Work::read(store, assignment.seq, assignment.has_progress).await {
            Err(Unread::Outage(_)) if lone_failures < MAX_LONE_FAILURES => {
                lone_failures = if store.find(assignment.run).await.is_ok() { lone_failures + 1 } else { 0 };
                sleep(RETRY_DELAY).await;
            }
            read => return Ok(read?),
        }
    }
}
