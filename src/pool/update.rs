//! The steps of putting and deleting an environment. They finish even if their caller hangs up.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tracing::{Instrument, info_span};
use uuid::Uuid;

use super::{
    agent_link::AgentLink,
    handle::Pool,
    machine::{Event, Request, TrialPlan, TrialResult},
    mailbox::{Message, Reply},
    probes,
    turns::Reservation,
    types::{PoolError, Put, RunnerView},
    update_log::{LoggedUpdate, UpdateView},
};
use crate::{
    backend::{BackendError, Progress},
    model::{Environment, EnvironmentId, EnvironmentSpec, IdleBehavior, Pin},
};

/// How long the caller of a delete waits; the delete itself goes on.
const DELETE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long an update waits for its turn, behind others' pulls.
const TURN_TIMEOUT: Duration = Duration::from_secs(1800);
/// How long an update that has taken effect waits for the runners that it outdates to be gone.
const ADOPT_TIMEOUT: Duration = Duration::from_secs(45);
/// How long the trial runner may be queued if the update can do without it, or claims wait for it.
const SHORT_QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
const DELETE_RETRY_DELAY: Duration = Duration::from_secs(2);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// Who wants an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Admin {
        keep_leases: bool,
    },
    /// The server itself, because the pin is out of date. Such an update ends no lease, and goes on
    /// without a language that has gone missing.
    Refresh,
}

impl<L: AgentLink> Pool<L> {
    /// Creates or replaces an environment. `edit` gets the present one, if there is one, and gives the
    /// new one. No other change to it comes between `edit` and the end of the update.
    pub async fn put_environment(
        &self,
        id: EnvironmentId,
        keep_leases: bool,
        edit: impl FnOnce(Option<&EnvironmentSpec>) -> Result<EnvironmentSpec, PoolError> + Send + 'static,
    ) -> Result<Put, PoolError> {
        let (pool, logged) = (self.clone(), self.shared.reporter.updates.begin(id));
        let work = async move {
            let outcome = pool.put(id, keep_leases, edit, &logged).await;
            logged.finish(&outcome);
            pool.report_update(id, &outcome);
            outcome
        };
        self.in_turn(id, work).instrument(info_span!("environment.update", environment = id.0)).await
    }

    /// The updates under way, and each environment's last one, oldest first.
    pub fn updates(&self) -> Vec<UpdateView> {
        self.shared.reporter.updates.list()
    }

    pub(super) fn report_update(&self, id: EnvironmentId, outcome: &Result<Put, PoolError>) {
        match outcome {
            Ok(Put::Created) => self.shared.reporter.environment(id, "created", None),
            Ok(Put::Replaced) => self.shared.reporter.environment(id, "updated", None),
            Err(error) => self.shared.reporter.environment(id, "failed", Some(error.to_string())),
        }
    }

    /// Deletes an environment with all its runners.
    pub async fn delete_environment(&self, id: EnvironmentId) -> Result<(), PoolError> {
        let pool = self.clone();
        let work = async move {
            // Runners go first, so that a crash midway leaves none without its environment.
            pool.ask(Request::Retire(id)).await?;
            loop {
                match pool.shared.parts.environments.delete(id).await {
                    Ok(()) | Err(BackendError::Gone) => break,
                    Err(BackendError::Unreachable(_)) => sleep(DELETE_RETRY_DELAY).await,
                    Err(error) => return Err(error.into()),
                }
            }
            pool.shared.reporter.updates.environment_deleted(id);
            pool.shared.reporter.environment(id, "deleted", None);
            Ok(())
        };
        let deleted = self.in_turn(id, work).instrument(info_span!("environment.delete", environment = id.0));
        let late =
            |_| PoolError::Unreachable("the backend has not removed everything yet; the server keeps trying".into());
        timeout(DELETE_TIMEOUT, deleted).await.map_err(late)?
    }

    /// Runs `work` in the pool's task, once no other change to this environment is under way.
    pub(super) async fn in_turn<T: Send + 'static>(
        &self,
        id: EnvironmentId,
        work: impl Future<Output = Result<T, PoolError>> + Send + 'static,
    ) -> Result<T, PoolError> {
        self.recovered().await?;
        let (pool, (reply, answer)) = (self.clone(), oneshot::channel());
        let job = async move {
            let outcome = match timeout(TURN_TIMEOUT, pool.shared.turns.take(id)).await {
                Err(_) => Err(PoolError::Overloaded("other updates are taking too long".into())),
                Ok(_turn) => {
                    pool.mailbox.tell(Event::Updating(id, true));
                    let _done = pool.mailbox.on_drop(Event::Updating(id, false));
                    work.await
                }
            };
            // After these errors the backend may have stored the change all the same, so it is read again.
            let unsure = matches!(outcome, Err(PoolError::Unreachable(_) | PoolError::Failed(_)));
            drop(reply.send(outcome));
            if unsure {
                drop(pool.ask(Request::Fetch).await);
            }
        };
        self.mailbox.send(Message::Spawn(Box::pin(job.in_current_span())));
        answer.await.map_err(|_| PoolError::not_leading())?
    }

    async fn put(
        &self,
        id: EnvironmentId,
        keep_leases: bool,
        edit: impl FnOnce(Option<&EnvironmentSpec>) -> Result<EnvironmentSpec, PoolError>,
        logged: &LoggedUpdate,
    ) -> Result<Put, PoolError> {
        let former = self.present(id).await?;
        let spec = EnvironmentSpec { id, ..edit(former.as_ref().map(|former| &former.spec))? };
        self.validate(&spec)?;
        logged.runs(&spec);
        let _reservation = if former.is_none() { Some(self.reserve(id).await?) } else { None };
        self.update(former.as_deref(), spec, Origin::Admin { keep_leases }).await
    }

    /// Runs the checks that need no backend.
    pub(super) fn validate(&self, spec: &EnvironmentSpec) -> Result<(), PoolError> {
        spec.validate().map_err(|invalid| PoolError::Invalid(invalid.to_string()))?;
        probes::check_known(spec, &self.shared.probes)
    }

    async fn reserve(&self, id: EnvironmentId) -> Result<Reservation, PoolError> {
        let (shared, limit) = (self.shared.clone(), self.shared.rules.pool.max_environments);
        let reservation = self.read(move |machine| shared.turns.reserve(id, machine, limit.as_usize())).await?;
        reservation.ok_or_else(|| self.too_many_environments())
    }

    pub(super) fn too_many_environments(&self) -> PoolError {
        PoolError::Invalid(format!(
            "the environments are at their limit of {}",
            self.shared.rules.pool.max_environments
        ))
    }

    /// Pins `spec`, stores it, and serves it. The caller must have its turn.
    pub(super) async fn update(
        &self,
        former: Option<&Environment>,
        spec: EnvironmentSpec,
        origin: Origin,
    ) -> Result<Put, PoolError> {
        let id = spec.id;
        let environment = Arc::new(self.pin(former, spec, origin).await?);
        let drained = former.is_some_and(|former| former.pin.drain_leases);
        if origin == Origin::Refresh && drained && !environment.pin.drain_leases {
            self.keep_draining(id).await?;
        }
        self.shared.parts.environments.store(&environment).await.map_err(PoolError::of_input)?;
        self.shared.reporter.progress(id, "renewing the pool", 0, 0);
        let adopting = self.ask(Request::Adopt(environment)).instrument(info_span!("environment.renew"));
        // The update has taken effect, so it has succeeded even if outdated runners are slow to go.
        if let Ok(adopted) = timeout(ADOPT_TIMEOUT, adopting).await {
            adopted?;
        }
        Ok(if former.is_some() { Put::Replaced } else { Put::Created })
    }

    /// Writes the drain into the record of each lease that drains now, so that it outlasts the present pin.
    /// The next pin cannot carry it on, since that would also drain the leases of the present revision.
    async fn keep_draining(&self, id: EnvironmentId) -> Result<(), PoolError> {
        let drains =
            move |view: &RunnerView| view.execution_environment_id == id && view.idle_behavior == IdleBehavior::Drain;
        let mut draining = self.runners().await?;
        draining.retain(drains);
        for runner in draining {
            // An admin may have put it on hold while the others were written.
            let written = match self.runner(&runner.id).await {
                Ok(view) if drains(&view) => self.set_idle_behavior(&view.id, IdleBehavior::Drain).await,
                other => other.map(drop),
            };
            if !matches!(written, Err(PoolError::RunnerGone)) {
                written?;
            }
        }
        Ok(())
    }

    /// Resolves the image and tries it out. The former revision stays if the runners need not change.
    async fn pin(
        &self,
        former: Option<&Environment>,
        spec: EnvironmentSpec,
        origin: Origin,
    ) -> Result<Environment, PoolError> {
        let id = spec.id;
        let kept = former.and_then(|former| with_same_runners(former, &spec));
        // A minor update changes something, and nothing that is built into a runner.
        let is_minor = kept.is_some() && former.is_some_and(|former| former.spec != spec);
        // Such an update goes through without its trial. A registry that is down or an engine that
        // is full must not keep a pool from growing for an exam, or from shrinking.
        let fallback = kept.clone().filter(|kept| is_minor && kept.languages_are_current());
        let fall_back = |error: PoolError| {
            let Some(fallback) = fallback.clone() else { return Err(error) };
            tracing::warn!(environment = %id, cause = %error, "the pool is resized with the image that it has");
            Ok(fallback)
        };

        let digest = match self.shared.parts.backend.resolve(&spec, self.progress(id)).await {
            Ok(digest) => digest,
            Err(error) => return fall_back(PoolError::of_input(error)),
        };
        let kept_for =
            |digest: &Option<String>| kept.clone().filter(|kept| digest.is_some() && kept.pin.digest == *digest);
        // A PUT that changes nothing looks for languages again, since the catalogue may have grown.
        if let Some(kept) = kept_for(&digest).filter(|_| spec.languages().is_empty() || fallback.is_some()) {
            return Ok(kept);
        }

        let mut new = Environment { pin: next_pin(former, digest, origin), spec };
        let hurried = fallback.is_some() || origin == Origin::Refresh;
        let queue_timeout = if hurried { SHORT_QUEUE_TIMEOUT } else { self.shared.rules.claim_timeout(&new.spec) };
        let trial = match self.try_out(&new, queue_timeout).await {
            Ok(trial) => trial,
            Err(error @ PoolError::Overloaded(_)) => return fallback.clone().ok_or(error),
            // Without a digest so far, it was the trial that had to resolve the image.
            Err(error @ PoolError::Invalid(_)) if new.pin.digest.is_none() => return fall_back(error),
            Err(error) => return Err(error),
        };
        new.pin.digest = trial.digest.or(new.pin.digest);

        // Where digests cannot be compared, a minor update takes the image to be the same.
        let incomparable =
            kept.clone().filter(|kept| is_minor && (new.pin.digest.is_none() || kept.pin.digest.is_none()));
        if incomparable.is_some()
            && let Some(fallback) = fallback.clone()
        {
            return Ok(fallback);
        }
        let mut environment = kept_for(&new.pin.digest).or(incomparable).unwrap_or(new);
        match probes::missing(&environment.spec, &trial.versions) {
            Some(cause) if origin == Origin::Refresh => tracing::warn!(environment = %id, cause, "a language is gone"),
            Some(cause) => return Err(PoolError::Invalid(cause)),
            None => {}
        }
        environment.pin.languages = probes::found(trial.versions);
        environment.pin.languages_key = environment.languages_key();
        Ok(environment)
    }

    /// Boots a trial runner, and looks for the environment's languages in it.
    async fn try_out(&self, environment: &Environment, queue_timeout: Duration) -> Result<TrialResult, PoolError> {
        self.shared.reporter.progress(environment.spec.id, "starting a trial runner", 0, 0);
        let probes = probes::wanted(&environment.spec, &self.shared.probes);
        let plan = Arc::new(TrialPlan { environment: Arc::new(environment.clone()), queue_timeout, probes });
        let reply = self.ask(Request::Trial(plan)).instrument(info_span!("environment.prove")).await?;
        let Reply::Trial(result) = reply else { unreachable!("a trial is answered with its result") };
        Ok(result)
    }

    /// A callback that passes an update's progress on to the event stream, a few times a second.
    fn progress(&self, id: EnvironmentId) -> Progress {
        let (shared, last) = (self.shared.clone(), Mutex::new(None::<Instant>));
        Arc::new(move |step, done, total| {
            let mut last = last.lock();
            if last.is_none_or(|at| at.elapsed() >= PROGRESS_INTERVAL) {
                *last = Some(Instant::now());
                shared.reporter.progress(id, step, done, total);
            }
        })
    }
}

/// `spec` with the former pin, if the former runners fit it as long as the image is the same.
fn with_same_runners(former: &Environment, spec: &EnvironmentSpec) -> Option<Environment> {
    if former.spec.shape() != spec.shape() {
        return None;
    }
    let mut pin = former.pin.clone();
    if spec.languages().is_empty() {
        pin.languages.clear();
        pin.languages_key = None;
    }
    Some(Environment { spec: spec.clone(), pin })
}

/// The pin of a revision whose runners replace the former ones.
fn next_pin(former: Option<&Environment>, digest: Option<String>, origin: Origin) -> Pin {
    Pin {
        digest,
        revision: former.map_or(0, |former| former.pin.revision) + 1,
        since: Some(jiff::Timestamp::now()),
        drain_leases: origin == Origin::Admin { keep_leases: false },
        uid: former.map_or_else(|| Some(Uuid::new_v4()), |former| former.pin.uid),
        ..Pin::default()
    }
}
