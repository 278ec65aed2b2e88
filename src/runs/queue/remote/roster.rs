//! The workers as of the last survey: which of them get runs, and which have lost theirs. It has no I/O and no clock.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    messages::{EnvironmentVersion, RELEASE, Readiness, Status},
    view::{WorkerEnvironment, WorkerState, WorkerView},
};
use crate::{
    config::variable,
    model::{EnvironmentId, run::WorkerId},
    runs::{
        queue::broker::{Broker, Offer, QueuedRun, Site},
        stored,
    },
    store::workers::StoredWorker,
};

/// How long a lost worker stays in the list, unless another one takes its name.
const LOST_KEEP_TIME: Duration = Duration::from_secs(3600);

/// What becomes of the deliveries that a worker has not reported.
#[derive(Debug, PartialEq, Eq)]
pub enum Presence {
    /// It keeps them.
    Present,
    /// It has stopped in good order, and never started them.
    Left,
    /// They have failed, for this cause.
    Lost(String),
}

struct Worker {
    stored: StoredWorker,
    /// `None` for a worker of another release.
    status: Option<Status>,
    has_lost_its_runs: bool,
}

/// What the server knows of its workers.
#[derive(Default)]
pub struct Roster {
    timeout: Duration,
    workers: BTreeMap<WorkerId, Worker>,
    /// The present version of each environment that allows workers.
    versions: BTreeMap<EnvironmentId, EnvironmentVersion>,
    /// How long the server has been in touch with the database without a break.
    contact: Duration,
}

impl Roster {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, ..Self::default() }
    }

    pub fn set_versions(&mut self, versions: BTreeMap<EnvironmentId, EnvironmentVersion>) {
        self.versions = versions;
    }

    pub fn version(&self, environment: EnvironmentId) -> Option<EnvironmentVersion> {
        self.versions.get(&environment).copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = WorkerId> {
        self.workers.keys().copied()
    }

    /// Takes in a survey, and gives the names of the workers that it shows to be lost.
    ///
    /// `since_last` is the time since the last survey, or `None` if the database has failed meanwhile. Silence counts
    /// against a worker only if the database was there all the while, so an outage costs no delivery.
    pub fn update(&mut self, surveyed: Vec<StoredWorker>, since_last: Option<Duration>) -> Vec<String> {
        self.contact =
            since_last.filter(|gap| *gap < self.timeout / 2).map_or(Duration::ZERO, |gap| self.contact + gap);
        let before = std::mem::take(&mut self.workers);
        let mut lost = Vec::new();
        for stored in surveyed {
            let had_lost = before.get(&stored.id).is_some_and(|worker| worker.has_lost_its_runs);
            let has_lost_its_runs = stored.silence >= self.timeout && (had_lost || self.contact >= self.timeout);
            if has_lost_its_runs && !had_lost {
                lost.push(stored.name.clone());
            }
            let status = stored::decode(&stored.status).ok().filter(|_| stored.release == RELEASE);
            self.workers.insert(stored.id, Worker { stored, status, has_lost_its_runs });
        }
        lost
    }

    pub fn presence(&self, id: WorkerId) -> Presence {
        match self.workers.get(&id) {
            None => Presence::Left,
            Some(worker) if worker.has_lost_its_runs => {
                Presence::Lost(format!("its worker {} was lost: {}", worker.stored.name, self.silent_for_too_long()))
            }
            Some(_) => Presence::Present,
        }
    }

    /// The lost workers that are of no more interest.
    pub fn forgotten(&self) -> Vec<WorkerId> {
        let is_replaced = |lost: &StoredWorker| {
            self.workers.values().any(|other| other.stored.name == lost.name && other.stored.started_at > lost.seen_at)
        };
        let lost = self.workers.values().filter(|worker| worker.has_lost_its_runs).map(|worker| &worker.stored);
        lost.filter(|lost| lost.silence >= LOST_KEEP_TIME || is_replaced(lost)).map(|lost| lost.id).collect()
    }

    /// What the workers can take. One that has missed a few heartbeats gets no further run, long before it is lost.
    pub fn offers(&self) -> BTreeMap<WorkerId, Offer> {
        let heard = self.ready().filter(|(worker, _)| worker.stored.silence < self.timeout / 3);
        let offers = heard.map(|(worker, status)| {
            let ready = self.versions.keys().copied().filter(|id| *self.readiness(status, *id) == Readiness::Ready);
            (worker.stored.id, Offer { places: status.places, environments: ready.collect() })
        });
        offers.collect()
    }

    /// Says why no worker can grade `run`.
    pub fn why_unserved(&self, run: &QueuedRun) -> String {
        let named = |id: EnvironmentId| match id == run.environment {
            true => format!("environment {id}"),
            false => format!("its checker's environment {id}"),
        };
        if let Some(id) = run.environments().find(|id| !self.versions.contains_key(id)) {
            let environment = named(id);
            return format!("{environment} does not allow workers, and this server leaves all grading to them");
        }
        let hindrances = self.ready().flat_map(|(worker, status)| {
            run.environments().map(move |id| (&worker.stored.name, id, self.readiness(status, id)))
        });
        let hindrance = hindrances.filter(|(.., readiness)| **readiness != Readiness::Ready);
        match hindrance.min_by_key(|(.., readiness)| **readiness != Readiness::Preparing) {
            Some((name, id, Readiness::Failed(cause))) => {
                format!("worker {name} cannot grade in {}: {cause}", named(id))
            }
            Some((name, id, _)) => format!("worker {name} is preparing {}", named(id)),
            None if self.workers.is_empty() => {
                "no worker is connected, and this server leaves all grading to workers".into()
            }
            None => "every worker is silent, draining or of another release".into(),
        }
    }

    pub fn views(&self, broker: &Broker) -> Vec<WorkerView> {
        let mut views: Vec<_> = self.workers.values().map(|worker| self.view(worker, broker)).collect();
        views.sort_by(|one, other| (&one.name, one.started_at).cmp(&(&other.name, other.started_at)));
        views
    }

    fn view(&self, worker: &Worker, broker: &Broker) -> WorkerView {
        let (stored, status, state) = (&worker.stored, worker.status.as_ref(), self.state(worker));
        let environments = status
            .into_iter()
            .flat_map(|status| self.versions.keys().map(|id| WorkerEnvironment::new(*id, self.readiness(status, *id))));
        WorkerView {
            name: stored.name.clone(),
            state,
            reason: match state {
                WorkerState::Lost => Some(self.silent_for_too_long()),
                WorkerState::Incompatible => Some(format!("it is of another release than the server, {RELEASE}")),
                WorkerState::Ready | WorkerState::Draining => None,
            },
            version: stored.release.clone(),
            places: status.map_or(0, |status| status.places),
            running: broker.working(Site::Worker(stored.id)),
            graded: status.map_or(0, |status| status.graded),
            started_at: Timestamp::from_millisecond(stored.started_at).unwrap_or_default(),
            last_seen_at: Timestamp::from_millisecond(stored.seen_at).unwrap_or_default(),
            environments: environments.collect(),
        }
    }

    fn state(&self, worker: &Worker) -> WorkerState {
        match &worker.status {
            _ if worker.stored.silence >= self.timeout => WorkerState::Lost,
            None => WorkerState::Incompatible,
            Some(status) if status.is_draining => WorkerState::Draining,
            Some(_) => WorkerState::Ready,
        }
    }

    fn ready(&self) -> impl Iterator<Item = (&Worker, &Status)> {
        let ready = self.workers.values().filter(|worker| self.state(worker) == WorkerState::Ready);
        ready.filter_map(|worker| Some((worker, worker.status.as_ref()?)))
    }

    /// How far a worker is with the present version of an environment.
    fn readiness<'a>(&self, status: &'a Status, id: EnvironmentId) -> &'a Readiness {
        let known = status.environments.get(&id).filter(|(version, _)| Some(*version) == self.version(id));
        known.map_or(&Readiness::Preparing, |(_, readiness)| readiness)
    }

    fn silent_for_too_long(&self) -> String {
        format!("it has not been heard from for {} s ({})", self.timeout.as_secs(), variable("runs.worker_timeout"))
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::{config::RunSettings, model::Environment};

    const SECOND: Duration = Duration::from_secs(1);
    const ID: WorkerId = Uuid::from_u128(1);

    fn roster() -> Roster {
        let mut roster = Roster::new(RunSettings::default().worker_timeout);
        roster.set_versions([(EnvironmentId(0), EnvironmentVersion::of(&Environment::default()))].into());
        roster
    }

    fn worker(silence: u32) -> StoredWorker {
        let ready = (EnvironmentVersion::of(&Environment::default()), Readiness::Ready);
        let status = Status { places: 2, environments: [(EnvironmentId(0), ready)].into(), ..Status::default() };
        let (name, release, status) = ("a".into(), RELEASE.into(), stored::encode(&status));
        StoredWorker { id: ID, name, release, started_at: 0, seen_at: 0, silence: SECOND * silence, status }
    }

    #[test]
    fn a_silent_worker_soon_gets_no_run_and_loses_its_own_in_time_for_a_third_delivery_within_30_seconds() {
        let mut roster = roster();
        (0..60).for_each(|_| assert!(roster.update(vec![worker(1)], Some(SECOND)).is_empty()));
        assert_eq!(roster.offers()[&ID], Offer { places: 2, environments: [EnvironmentId(0)].into() });
        let lost_after = (1..60).find(|silence| {
            let lost = roster.update(vec![worker(*silence)], Some(SECOND));
            assert_eq!(roster.offers().is_empty(), *silence >= 7);
            !lost.is_empty()
        });
        assert!(SECOND * (lost_after.unwrap() + 1) + 2 * RunSettings::default().retry_delay < 30 * SECOND);
        assert!(matches!(roster.presence(ID), Presence::Lost(cause) if cause.contains("worker a was lost")));
        assert!(roster.update(vec![worker(40)], None).is_empty(), "it is lost once");
        roster.update(vec![worker(0)], Some(SECOND));
        assert_eq!((roster.presence(ID), roster.offers().len()), (Presence::Present, 1));
    }

    #[test]
    fn after_an_outage_or_a_pause_of_any_length_a_worker_has_the_whole_time_to_speak() {
        for since_last in [None, Some(600 * SECOND)] {
            let mut roster = roster();
            (0..60).for_each(|_| drop(roster.update(vec![worker(1)], Some(SECOND))));
            roster.update(vec![worker(600)], since_last);
            for second in 1..=20 {
                assert_eq!(roster.presence(ID), Presence::Present, "{second}");
                roster.update(vec![worker(600 + second)], Some(SECOND));
            }
            assert_ne!(roster.presence(ID), Presence::Present);
        }
    }

    #[test]
    fn a_worker_gets_no_run_for_a_version_that_it_lacks_or_from_another_release() {
        let mut roster = roster();
        roster.update(vec![StoredWorker { release: "0.0.1".into(), ..worker(0) }], None);
        assert!(roster.offers().is_empty());
        roster.update(vec![worker(0)], None);
        let mut changed = Environment::default();
        changed.spec.variables = Some([("A".into(), "b".into())].into());
        roster.set_versions([(EnvironmentId(0), EnvironmentVersion::of(&changed))].into());
        assert!(roster.offers()[&ID].environments.is_empty());
    }
}
