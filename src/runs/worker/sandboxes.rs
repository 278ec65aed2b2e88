//! Grades deliveries in sandboxes on this machine.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{
    delivery::{Delivery, Executor, Signals},
    environments::Mirror,
};
use crate::{
    config::Settings,
    model::EnvironmentId,
    pool::Pool,
    runs::{
        grader::Grader,
        queue::{
            attempt::{Attempt, Graded, Host, Ungraded},
            broker::Interruption,
            remote::messages::{Environments, Plan, Report, SharedSettings},
            supply::Lease,
        },
    },
    store::{Stores, blobs::Namespace},
};

/// A grader, and the settings that it was made with.
#[derive(Clone)]
struct Configured {
    settings: Arc<Settings>,
    grader: Grader,
}

/// The executor of `tidepool worker`.
pub struct Sandboxes {
    pool: Pool,
    stores: Stores,
    mirror: Mirror,
    configured: Mutex<Configured>,
    /// Counts the deliveries under way.
    deliveries: TaskTracker,
}

impl Configured {
    fn new(pool: &Pool, stores: &Stores, settings: Settings) -> Self {
        Self {
            grader: Grader::new(pool.clone(), stores.blobs(Namespace::Problems), &settings),
            settings: Arc::new(settings),
        }
    }
}

impl Sandboxes {
    /// `pool` must be on the local backend, and serve nothing else.
    pub fn new(pool: &Pool, stores: &Stores, settings: &Settings) -> Self {
        Self {
            pool: pool.clone(),
            stores: stores.clone(),
            mirror: Mirror::new(pool.clone(), settings),
            configured: Mutex::new(Configured::new(pool, stores, settings.clone())),
            deliveries: TaskTracker::new(),
        }
    }
}

impl Executor for Sandboxes {
    fn follow(&self, plan: Plan) {
        let mut configured = self.configured.lock();
        if SharedSettings::of(&configured.settings) != plan.settings {
            let mut settings = Settings::clone(&configured.settings);
            plan.settings.apply_to(&mut settings);
            *configured = Configured::new(&self.pool, &self.stores, settings);
        }
        self.mirror.follow(plan.environments);
    }

    fn environments(&self) -> watch::Receiver<Environments> {
        self.mirror.states()
    }

    fn grade(self: Arc<Self>, delivery: Delivery) -> BoxFuture<'static, Report> {
        Box::pin(async move {
            let configured = self.configured.lock().clone();
            let host = OnWorker {
                mirror: &self.mirror,
                configured,
                counted: self.deliveries.token(),
                signals: delivery.signals.clone(),
                deadline: watch::Sender::new(Instant::now()),
                cpu_time: Mutex::default(),
            };
            let mut ending = host.grade(delivery).await;
            // A problem's data that cannot be read is the store's fault if the store is away, and that costs no delivery.
            if matches!(ending, Err(Ungraded::Fault(_))) && self.stores.check_blobs().await.is_err() {
                ending = Err(Ungraded::given_back(Interruption::Outage));
            }
            Report { ending, cpu_time: *host.cpu_time.lock() }
        })
    }
}

/// Connects an attempt to the server's signals and this machine's runners.
struct OnWorker<'a> {
    mirror: &'a Mirror,
    configured: Configured,
    /// Keeps this delivery in the count of those under way.
    counted: TaskTrackerToken,
    signals: Arc<Signals>,
    deadline: watch::Sender<Instant>,
    cpu_time: Mutex<Duration>,
}

impl Host for OnWorker<'_> {
    fn renew(&self, time: Duration) {
        self.deadline.send_replace(Instant::now() + time);
    }

    fn used_cpu(&self, time: Duration) {
        *self.cpu_time.lock() += time;
    }

    fn should_yield(&self) -> bool {
        self.signals.should_yield()
    }

    fn is_alone(&self) -> bool {
        self.counted.task_tracker().len() == 1
    }

    fn runner(&self, environment: EnvironmentId) -> BoxFuture<'_, Option<Lease>> {
        Box::pin(self.mirror.claim(environment, Lease::timeout(&self.configured.settings.runs)))
    }
}

impl OnWorker<'_> {
    async fn grade(&self, delivery: Delivery) -> Result<Graded, Ungraded> {
        let Delivery { assignment, start, .. } = delivery;
        let (Configured { settings, grader }, preempted) = (&self.configured, &self.signals.preempted);
        let runner = async {
            let lease = match self.mirror.version(assignment.environment) {
                Some(version) if version == assignment.version => self.runner(assignment.environment).await,
                _ => None,
            };
            lease.ok_or(Ungraded::given_back(Interruption::NoRunner))
        };
        let prepared = preempted.run_until_cancelled(async { tokio::try_join!(start, runner) }).await;
        let ((work, _slot), lease) = prepared.ok_or(Ungraded::given_back(Interruption::Preempted))??;
        let for_checkers = work.job.judging_programs().next().and_then(|program| program.environment);
        let for_checkers = for_checkers.filter(|id| *id != assignment.environment);
        let lacking = || for_checkers.filter(|id| self.mirror.version(*id).is_none());
        if let Some(id) = lacking() {
            return Err(Ungraded::LacksEnvironment(id));
        }

        self.renew(settings.runs.step_timeout);
        let attempt = Attempt {
            host: self,
            grader,
            settings,
            run: assignment.run,
            scope: assignment.scope,
            number: assignment.attempt,
            preempted,
        };
        let ending = tokio::select! {
            biased;
            ending = attempt.carry_out(work, lease) => ending,
            () = self.overdue() => Err(Ungraded::overdue()),
        };
        // The grader takes an environment that has left this machine for deleted. Only the server knows whether it is.
        match (ending, lacking()) {
            (Err(Ungraded::Failed(_)), Some(id)) => Err(Ungraded::LacksEnvironment(id)),
            (ending, _) => ending,
        }
    }

    /// Resolves when the deadline passes without a renewal.
    async fn overdue(&self) {
        let mut deadline = self.deadline.subscribe();
        loop {
            let at = *deadline.borrow_and_update();
            if timeout_at(at, deadline.changed()).await.is_err() {
                return;
            }
        }
    }
}
