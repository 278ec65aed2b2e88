//! Where runs are graded: in the server's own places, and in those that workers offer.

use std::collections::{BTreeMap, BTreeSet};

use super::types::{QueuedRun, Rules};
use crate::model::{
    EnvironmentId,
    run::{Millis, WorkerId},
};

/// A worker whose results come within this time is handed runs ahead. Beside a longer run, a round trip is nothing.
const SHORT_DELIVERY: Millis = 1000;

/// Who grades a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    Worker(WorkerId),
    Server,
}

/// The kind of place that a delivery has, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Free,
    /// The next one that falls free on a worker, so that the worker does not idle for a round trip.
    Ahead,
    /// One beyond the usual number, for a starved token.
    Spare,
}

/// What a worker can take.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    pub places: usize,
    pub environments: BTreeSet<EnvironmentId>,
}

impl Offer {
    fn covers(&self, run: &QueuedRun) -> bool {
        run.environments().all(|environment| self.environments.contains(&environment))
    }
}

#[derive(Default)]
struct Worker {
    offer: Offer,
    working: usize,
    /// How many runs it may have beyond its places.
    ahead: usize,
}

/// The places of all sites, and how many of them are taken.
pub(super) struct Places {
    own: usize,
    /// Of each site.
    spare: usize,
    working_on_server: usize,
    workers: BTreeMap<WorkerId, Worker>,
}

impl Places {
    pub fn new(rules: &Rules) -> Self {
        Self { own: rules.at_once, spare: rules.spare_places, working_on_server: 0, workers: BTreeMap::new() }
    }

    /// Replaces all offers. A worker that makes none keeps the runs that it has.
    pub fn set_offers(&mut self, offers: BTreeMap<WorkerId, Offer>) {
        self.workers.retain(|id, worker| {
            worker.offer = Offer::default();
            worker.working > 0 || offers.contains_key(id)
        });
        for (id, offer) in offers {
            self.workers.entry(id).or_default().offer = offer;
        }
    }

    /// The places of the server and of all workers, without the spare ones.
    pub fn total(&self) -> usize {
        self.own + self.workers.values().map(|worker| worker.offer.places).sum::<usize>()
    }

    pub fn working(&self, site: Site) -> usize {
        match site {
            Site::Server => self.working_on_server,
            Site::Worker(id) => self.workers.get(&id).map_or(0, |worker| worker.working),
        }
    }

    pub fn occupy(&mut self, site: Site) {
        *self.count(site) += 1;
    }

    pub fn vacate(&mut self, site: Site) {
        *self.count(site) -= 1;
    }

    /// Hands one more run ahead to a worker whose delivery was short, and none to one whose delivery was not.
    pub fn pace(&mut self, site: Site, took: Option<Millis>) {
        if let Site::Worker(id) = site
            && let Some(worker) = self.workers.get_mut(&id)
        {
            let is_short = took.is_some_and(|took| took < SHORT_DELIVERY);
            worker.ahead = if is_short { worker.offer.places.min(worker.ahead + 1) } else { 0 };
        }
    }

    /// Whether `site` could grade `run`, given a place. `has_runner` tells whether the server has a runner for it.
    pub fn serves(&self, site: Site, run: &QueuedRun, has_runner: bool) -> bool {
        match site {
            Site::Server => has_runner,
            Site::Worker(id) => self.workers.get(&id).is_some_and(|worker| worker.offer.covers(run)),
        }
    }

    pub fn any_worker_serves(&self, run: &QueuedRun) -> bool {
        self.workers.values().any(|worker| worker.offer.covers(run))
    }

    /// The best place for `run`. Workers come before the server, and the one with the largest free share first.
    ///
    /// The run of a starved token must start at once, so it may get a spare place, and is never handed ahead.
    pub fn best(&self, run: &QueuedRun, has_runner: bool, is_starved: bool) -> Option<(Site, Place)> {
        let place = |working: usize, places: usize, ahead: usize| match is_starved {
            _ if working < places => Some(Place::Free),
            true => (working < places + ahead + self.spare && self.spare > 0).then_some(Place::Spare),
            false => (working < places + ahead).then_some(Place::Ahead),
        };
        let on_workers = self.workers.iter().filter_map(|(id, Worker { offer, working, ahead })| {
            let place = place(*working, offer.places, *ahead).filter(|_| offer.covers(run))?;
            Some((place, (working << 16) / offer.places.max(1), Site::Worker(*id)))
        });
        let on_server = place(self.working_on_server, self.own, 0).filter(|_| has_runner);
        let best = on_workers.chain(on_server.map(|place| (place, usize::MAX, Site::Server))).min();
        best.map(|(place, _, site)| (site, place))
    }

    fn count(&mut self, site: Site) -> &mut usize {
        match site {
            Site::Server => &mut self.working_on_server,
            Site::Worker(id) => &mut self.workers.entry(id).or_default().working,
        }
    }
}
