//! Opens the store, runs the queue's tasks on it, and starts them again if one dies.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    grader::Grader,
    queue::{broker::Rules, dispatch, gauges, ledger::Ledger, remote::assignments::Assignments},
    retention,
    webhooks::Webhooks,
};
use crate::{
    config::Settings,
    events::Events,
    model::run::Millis,
    pool::Pool,
    store::{
        Stores,
        runs::{RunStore, StoreError},
        workers::ServerEnd,
    },
};

const RESTART_DELAY: Duration = Duration::from_secs(5);

/// The ledger, or why there is none. It is `None` until this server is the active one and has tried to open the store.
pub type OpenLedger = Option<Result<Arc<Ledger>, StoreError>>;

/// What the queue's tasks need.
pub struct Tasks {
    pub pool: Pool,
    pub grader: Grader,
    pub settings: Arc<Settings>,
    pub stores: Stores,
    pub events: Events,
    pub webhooks: Arc<Webhooks>,
    pub ledger: watch::Sender<OpenLedger>,
    pub stopping: CancellationToken,
}

impl Tasks {
    /// Grades runs whenever the pool is active, until `stopping`.
    ///
    /// While the store cannot be opened or the queue has died, the routes of runs fail and leases stay in service.
    pub async fn serve(self) {
        while let Some(lost) = self.stopping.run_until_cancelled(self.stores.leading()).await {
            self.ledger.send_replace(None);
            if lost.run_until_cancelled(self.serve_term()).await.is_some() {
                return;
            }
            // Another server has the queue now. If this one leads again, it starts from what is stored then.
            if let Some(Ok(ledger)) = self.ledger.send_replace(Some(Err(StoreError::Deposed))) {
                ledger.retire().await;
            }
        }
        self.ledger.send_replace(Some(Err(StoreError::Closed)));
    }

    async fn serve_term(&self) {
        if let Some(store) = self.stopping.run_until_cancelled(self.open_store()).await {
            while let Err(error) = self.serve_once(&store).await {
                self.report(error);
                if self.stopping.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await.is_none() {
                    return;
                }
            }
        } else {
            self.ledger.send_replace(Some(Err(StoreError::Closed)));
        }
    }

    async fn open_store(&self) -> RunStore {
        self.pool.active().await;
        loop {
            match self.stores.open_runs().await {
                Ok(store) => return store,
                Err(error) => self.report(StoreError::OutOfService(format!("{error:#}"))),
            }
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }

    /// Takes over the stored runs, as after a crash, and serves them until the server stops or a task dies.
    async fn serve_once(&self, store: &RunStore) -> Result<(), StoreError> {
        let ledger = Arc::new(Ledger::recover(store.clone(), self.rules(), self.events.clone()).await?);
        let remote = match self.stores.postgres() {
            Some(postgres) => {
                Some(Assignments::adopt(ServerEnd::new(postgres)?, &ledger, &self.pool, &self.settings).await?)
            }
            None => None,
        };
        self.ledger.send_replace(Some(Ok(ledger.clone())));
        gauges::observe_queue(&ledger);
        let tasks = async {
            tokio::select! {
                () = dispatch::run(&ledger, &self.pool, &self.stores, &self.grader, remote, &self.settings, &self.stopping) => {}
                () = self.webhooks.deliver(&ledger) => {}
                () = retention::enforce(&ledger, &self.settings.runs) => {}
                () = ledger.watch_store() => {}
            }
        };
        supervise(&ledger, &self.ledger, tasks).await
    }

    fn report(&self, error: StoreError) {
        tracing::error!(%error, "graded runs are out of service");
        self.ledger.send_replace(Some(Err(error)));
    }

    fn rules(&self) -> Rules {
        let settings = &self.settings.runs;
        // The bound keeps sums and multiples of these times far from an overflow.
        let millis = |time: Duration| time.as_millis().min(u32::MAX.into()) as Millis;
        let at_once = settings.at_once.unwrap_or(self.pool.capabilities().runs_at_once);
        Rules {
            at_once: if settings.server_grades { at_once } else { 0 },
            spare_places: settings.spare_places,
            spare_after: millis(settings.spare_after),
            time_slice: millis(settings.time_slice),
            max_runs: settings.queue_length.max,
            max_bytes: settings.queue_size.max,
            retry_delay: millis(settings.retry_delay),
        }
    }
}

/// Runs the tasks of a ledger to their end. If they or one of its changes panic, takes the ledger out of service.
async fn supervise(
    ledger: &Ledger,
    open: &watch::Sender<OpenLedger>,
    tasks: impl Future<Output = ()>,
) -> Result<(), StoreError> {
    if let Some(Ok(())) = ledger.broken.run_until_cancelled(AssertUnwindSafe(tasks).catch_unwind()).await {
        // Runs are still accepted while the server drains, for the next one to grade.
        ledger.closed.cancel();
        return Ok(());
    }
    let error = StoreError::OutOfService("the queue's task has died, and is started again".into());
    open.send_replace(Some(Err(error.clone())));
    ledger.retire().await;
    Err(error)
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use uuid::Uuid;

    use super::*;
    use crate::{config::DataDir, store::runs::NewRun};

    const RULES: Rules = Rules {
        at_once: 1,
        spare_places: 0,
        spare_after: 1000,
        time_slice: 1000,
        max_runs: 9,
        max_bytes: 9,
        retry_delay: 0,
    };

    async fn accepts(ledger: &Arc<Ledger>) -> bool {
        ledger.detach(ledger.clone().accept(NewRun { id: Uuid::now_v7(), ..NewRun::default() }, None)).await.is_ok()
    }

    async fn die() -> Result<(), StoreError> {
        panic!("a fault that the test injects")
    }

    #[tokio::test]
    async fn a_queue_that_has_died_says_so_accepts_nothing_and_leaves_its_runs_to_the_next() {
        let directory = tempfile::tempdir().unwrap();
        let store = Stores::open(&Settings::default(), &DataDir::open(Some(directory.path())).unwrap()).await.unwrap();
        let store = store.open_runs().await.unwrap();
        for (accepted, dies_in_a_change) in [(1, false), (2, true)] {
            let ledger = Arc::new(Ledger::recover(store.clone(), RULES, Events::new(9)).await.unwrap());
            let open = watch::Sender::new(Some(Ok(ledger.clone())));
            assert!(accepts(&ledger).await);
            assert_eq!(ledger.state().broker.counts().values().map(|counts| counts.ready).sum::<u64>(), accepted);
            let tasks = async {
                let _ = if dies_in_a_change { ledger.detach(die()).await } else { die().await };
                pending().await
            };
            assert!(supervise(&ledger, &open, tasks).await.is_err());
            assert!(matches!(&*open.borrow(), Some(Err(error)) if error.to_string().contains("has died")));
            assert!(ledger.closed.is_cancelled() && !accepts(&ledger).await);
        }
    }
}
