//! The steps of putting and deleting an environment. They finish even if their caller hangs up.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedMutexGuard, Semaphore, oneshot},
    time::{Instant, sleep, timeout},
};
use tracing::{Instrument, info_span};

use super::{
    Channel, Pool, PoolError, Put,
    machine::{Event, Machine, Request},
    task::{Message, Reply, not_leading},
};
use crate::{
    backend::{BackendError, Progress},
    model::{Environment, EnvironmentId, EnvironmentSpec, InvalidField, Pin},
};

/// How long the caller of a delete waits; the delete itself goes on.
const DELETE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long an update waits for its turn, behind others' pulls.
const TURN_TIMEOUT: Duration = Duration::from_secs(1800);
/// How long an update that has taken effect waits for the runners that it outdates to be gone.
const ADOPT_TIMEOUT: Duration = Duration::from_secs(45);
/// How long the trial of a mere resize may be queued. A full engine must not keep a pool from shrinking.
const RESIZE_TIMEOUT: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// One change at a time for each environment, and a few in all.
pub struct Turns {
    each: Mutex<HashMap<EnvironmentId, Weak<tokio::sync::Mutex<()>>>>,
    all: Semaphore,
    /// Environments that are being created, for as long as their `Place` lives.
    coming: Mutex<HashMap<EnvironmentId, Weak<()>>>,
}

/// Counts toward `pool.max_environments` until the environment itself does.
type Place = Arc<()>;

impl Turns {
    pub fn new(at_once: usize) -> Self {
        Self { each: Mutex::default(), all: Semaphore::new(at_once), coming: Mutex::default() }
    }

    fn place(&self, id: EnvironmentId, machine: &Machine, limit: usize) -> Option<Place> {
        let mut coming = self.coming.lock();
        coming.retain(|id, place| place.strong_count() > 0 && machine.environment(*id).is_none());
        let place = (machine.environments().count() + coming.len() < limit).then(Place::default)?;
        coming.insert(id, Arc::downgrade(&place));
        Some(place)
    }

    async fn take(&self, id: EnvironmentId) -> OwnedMutexGuard<()> {
        let lock = {
            let mut each = self.each.lock();
            each.retain(|_, lock| lock.strong_count() > 0);
            let lock = each.get(&id).and_then(Weak::upgrade).unwrap_or_default();
            each.insert(id, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

impl<L: Channel> Pool<L> {
    /// `edit` gets the present environment, if there is one, and gives the new one.
    pub async fn put_environment(
        &self,
        id: EnvironmentId,
        keep_leases: bool,
        edit: impl FnOnce(Option<&EnvironmentSpec>) -> Result<EnvironmentSpec, InvalidField> + Send + 'static,
    ) -> Result<Put, PoolError> {
        let pool = self.clone();
        let work = async move {
            let outcome = pool.put(id, keep_leases, edit).await;
            match &outcome {
                Ok(put) => {
                    pool.shared.reporter.environment(id, if *put == Put::Created { "created" } else { "updated" }, None)
                }
                Err(error) => pool.shared.reporter.environment(id, "failed", Some(error.to_string())),
            }
            outcome
        };
        self.in_turn(id, work).instrument(info_span!("environment.update", environment = id.0)).await
    }

    pub async fn delete_environment(&self, id: EnvironmentId) -> Result<(), PoolError> {
        let pool = self.clone();
        let work = async move {
            // Runners go first, so that a crash midway leaves none without its environment.
            pool.ask(Request::Retire(id)).await?;
            loop {
                match pool.shared.parts.environments.delete(id).await {
                    Ok(()) | Err(BackendError::Gone) => break,
                    Err(BackendError::Unreachable(_)) => sleep(Duration::from_secs(2)).await,
                    Err(error) => return Err(error.into()),
                }
            }
            pool.shared.reporter.environment(id, "deleted", None);
            Ok(())
        };
        let deleted = self.in_turn(id, work).instrument(info_span!("environment.delete", environment = id.0));
        let late =
            |_| PoolError::Unreachable("the backend has not removed everything yet; the server keeps trying".into());
        timeout(DELETE_TIMEOUT, deleted).await.map_err(late)?
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        id: EnvironmentId,
        work: impl Future<Output = Result<T, PoolError>> + Send + 'static,
    ) -> Result<T, PoolError> {
        self.recovered().await?;
        let (pool, (reply, answer)) = (self.clone(), oneshot::channel());
        let job = async move {
            let turns = &pool.shared.turns;
            let turn = timeout(TURN_TIMEOUT, async { (turns.take(id).await, turns.all.acquire().await) }).await;
            let outcome = match turn {
                Err(_) => Err(PoolError::Overloaded("other updates are taking too long".into())),
                Ok(_turn) => {
                    pool.mailbox.tell(Event::Updating(id, true));
                    let _done = pool.mailbox.on_drop(Event::Updating(id, false));
                    work.await
                }
            };
            // The backend may have stored it all the same.
            let unsure = matches!(outcome, Err(PoolError::Unreachable(_) | PoolError::Failed(_)));
            drop(reply.send(outcome));
            if unsure {
                drop(pool.ask(Request::Fetch).await);
            }
        };
        self.mailbox.send(Message::Spawn(Box::pin(job.in_current_span())));
        answer.await.map_err(|_| not_leading())?
    }

    async fn put(
        &self,
        id: EnvironmentId,
        keep_leases: bool,
        edit: impl FnOnce(Option<&EnvironmentSpec>) -> Result<EnvironmentSpec, InvalidField>,
    ) -> Result<Put, PoolError> {
        let former = self.read(move |machine| machine.environment(id)).await?;
        let spec = edit(former.as_ref().map(|former| &former.spec))
            .and_then(|spec| spec.validate().map(|()| EnvironmentSpec { id, ..spec }))
            .map_err(|invalid| PoolError::Invalid(invalid.to_string()))?;
        let _place = if former.is_none() { Some(self.place(id).await?) } else { None };

        let pin = self.pin(former.as_deref(), &spec, keep_leases).await?;
        let environment = Arc::new(Environment { spec, pin });
        self.shared.parts.environments.store(&environment).await.map_err(PoolError::of_input)?;
        self.shared.reporter.progress(id, "renewing the pool", 0, 0);
        if let Ok(adopted) =
            timeout(ADOPT_TIMEOUT, self.ask(Request::Adopt(environment)).instrument(info_span!("environment.renew")))
                .await
        {
            adopted?;
        }
        Ok(if former.is_some() { Put::Replaced } else { Put::Created })
    }

    async fn place(&self, id: EnvironmentId) -> Result<Place, PoolError> {
        let (shared, limit) = (self.shared.clone(), self.shared.rules.pool.max_environments);
        let place = self.read(move |machine| shared.turns.place(id, machine, limit.as_usize())).await?;
        place.ok_or_else(|| PoolError::Invalid(format!("the environments are at their limit of {limit}")))
    }

    /// Resolves and proves the image. Gives the former pin if the runners need not change.
    async fn pin(
        &self,
        former: Option<&Environment>,
        spec: &EnvironmentSpec,
        keep_leases: bool,
    ) -> Result<Pin, PoolError> {
        let alike = former.filter(|former| former.spec.shape() == spec.shape());
        let resized = alike.filter(|former| former.spec != *spec);
        // A registry that is down must not keep a pool from growing for an exam, or from shrinking.
        let resize_anyway = |error: PoolError| {
            let Some(former) = resized else { return Err(error) };
            tracing::warn!(environment = %spec.id, cause = %error, "the pool is resized with the image that it has");
            Ok(former.pin.clone())
        };
        let resolved = match self.shared.parts.backend.resolve(spec, self.progress(spec.id)).await {
            Ok(resolved) => resolved,
            Err(error) => return resize_anyway(PoolError::of_input(error)),
        };
        let unchanged =
            |digest: &Option<String>| alike.filter(|former| digest.is_some() && former.pin.digest == *digest);
        if let Some(former) = unchanged(&resolved) {
            return Ok(former.pin.clone());
        }

        let revision = former.map_or(0, |former| former.pin.revision) + 1;
        let uid = former.map_or_else(|| Some(uuid::Uuid::new_v4()), |former| former.pin.uid);
        let mut pin = Pin { digest: resolved, revision, drain_leases: !keep_leases, uid, ..Pin::default() };
        let claim_timeout = spec
            .claim_timeout
            .map_or(self.shared.rules.pool.claim_timeout, |seconds| Duration::from_secs(seconds.into()));
        let patience = if resized.is_some() { RESIZE_TIMEOUT } else { claim_timeout };
        let environment = Arc::new(Environment { spec: spec.clone(), pin: pin.clone() });
        self.shared.reporter.progress(spec.id, "starting a trial runner", 0, 0);
        match (
            self.ask(Request::Prove { environment, patience }).instrument(info_span!("environment.prove")).await,
            resized,
        ) {
            (Ok(Reply::Proved(Some(digest))), _) => pin.digest = Some(digest),
            (Ok(_), _) => {}
            (Err(PoolError::Overloaded(_)), Some(former)) => return Ok(former.pin.clone()),
            // Here it is the trial that resolves the image.
            (Err(error @ PoolError::Invalid(_)), _) if pin.digest.is_none() => return resize_anyway(error),
            (Err(error), _) => return Err(error),
        }
        let incomparable = resized.filter(|former| pin.digest.is_none() || former.pin.digest.is_none());
        Ok(unchanged(&pin.digest).or(incomparable).map_or(pin, |former| former.pin.clone()))
    }

    fn progress(&self, id: EnvironmentId) -> Progress {
        let (reporter, last) = (self.shared.reporter.clone(), Mutex::new(None::<Instant>));
        Arc::new(move |step, done, total| {
            let mut last = last.lock();
            if last.is_none_or(|at| at.elapsed() >= PROGRESS_INTERVAL) {
                *last = Some(Instant::now());
                reporter.progress(id, step, done, total);
            }
        })
    }
}
