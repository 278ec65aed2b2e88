//! How tokens share the queue: who is admitted, who goes next, and who makes way.
//!
//! A token is *starved* if it has nothing running and one of its ready runs has waited for `Rules::spare_after`.
//! A run is *long* once it has yielded.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
};

use super::{
    places::{Place, Site},
    state::{Broker, Entry, Token},
    types::{DeliveryId, Full, QueuedRun},
};
use crate::model::{
    EnvironmentId,
    run::{Millis, Seq},
};

/// A token's long runs get a turn before its other runs once in this many time slices, and take turns among themselves
/// at the same interval.
const LONG_SLICES: Millis = 12;

/// Whether a token may grow to `own`, which brings all tokens together to `total`.
///
/// A token may have as much as is left of twice the limit. So a token that is alone gets the whole limit, and one that
/// has filled it leaves half as much to the next.
fn fits(own: u64, total: u64, limit: u64) -> bool {
    own + total <= limit.saturating_mul(2).saturating_add(1)
}

impl Broker {
    pub(super) fn check_room(&self, run: &QueuedRun, owner_cap: Option<u32>) -> Result<(), Full> {
        let (runs, bytes) = self.tokens.get(&run.owner).map_or((0, 0), |token| (token.runs, token.bytes));
        if let Some(cap) = owner_cap.filter(|cap| runs >= u64::from(*cap)) {
            return Err(Full::Owner(cap));
        }
        if !fits(runs + 1, self.entries.len() as u64 + 1, self.rules.max_runs) {
            return Err(Full::Runs);
        }
        if !fits(bytes + run.size, self.bytes + run.size, self.rules.max_bytes) {
            return Err(Full::Bytes);
        }
        Ok(())
    }

    /// Whether more progress of this run may be stored. Progress has a quarter of the room that requests have.
    pub fn has_room_for_progress(&self, seq: Seq) -> bool {
        let Some(entry) = self.entries.get(&seq) else { return false };
        let own = entry.run.progress_bytes;
        fits(self.token(entry).progress_bytes - own, self.progress_bytes - own, self.rules.max_bytes / 4)
    }

    /// The run to deliver now, and its place.
    pub(super) fn next(&self, has_runner: impl Fn(EnvironmentId) -> bool, now: Millis) -> Option<(Seq, (Site, Place))> {
        let place =
            |entry: &Entry, is_starved| self.places.best(&entry.run, has_runner(entry.run.environment), is_starved);
        let starved = self.starved_fronts(now).into_iter().find_map(|(seq, entry)| Some((seq, place(entry, true)?)));
        starved.or_else(|| {
            let placed = self.fronts().filter_map(|(seq, entry)| Some((seq, entry, place(entry, false)?)));
            placed.min_by_key(|(_, entry, _)| self.rank(entry, now)).map(|(seq, _, place)| (seq, place))
        })
    }

    /// Whether a delivery that is between two cases should make way for a run that has waited.
    pub fn should_yield(&self, id: DeliveryId, has_runner: impl Fn(EnvironmentId) -> bool, now: Millis) -> bool {
        if !self.is_current(id) || !self.has_room_for_progress(id.seq) {
            return false;
        }
        let (running, delivery) = (&self.entries[&id.seq], &self.deliveries[&id.seq]);
        let age = now - delivery.started;
        let goes_first = |waiting: &Entry| {
            if waiting.run.owner != running.run.owner {
                let (theirs, own) = (self.token(waiting).running, self.token(running).running);
                return theirs == 0 || (waiting.run.priority >= running.run.priority && theirs + 2 <= own);
            }
            let is_its_turn = !waiting.standing.is_long || age >= LONG_SLICES * self.rules.time_slice;
            waiting.run.priority > running.run.priority || (waiting.run.priority == running.run.priority && is_its_turn)
        };
        age >= self.rules.time_slice
            && self.fronts().any(|(_, waiting)| {
                let environment = waiting.run.environment;
                let has_runner = has_runner(environment) || environment == running.run.environment;
                self.places.serves(delivery.site, &waiting.run, has_runner)
                    && self.has_waited(waiting, now)
                    && goes_first(waiting)
            })
    }

    /// The environments in which starved tokens wait.
    pub fn starved_environments(&self, now: Millis) -> BTreeSet<EnvironmentId> {
        self.starved_fronts(now).iter().map(|(_, entry)| entry.run.environment).collect()
    }

    /// Chooses a delivery to stop at once, for a starved token that lacks a place, or lacks a runner in an environment
    /// that `is_exhausted`. It chooses no further one until that delivery has ended.
    pub fn preempt(
        &mut self,
        has_runner: impl Fn(EnvironmentId) -> bool,
        is_exhausted: impl Fn(EnvironmentId) -> bool,
        now: Millis,
    ) -> Option<DeliveryId> {
        if self.deliveries.values().any(|delivery| delivery.is_preempted && self.is_current(delivery.id)) {
            return None;
        }
        let victim = self.starved_fronts(now).into_iter().find_map(|(_, starved)| {
            let (run, has_runner) = (&starved.run, has_runner(starved.run.environment));
            if self.places.best(run, has_runner, true).is_some() {
                return None;
            }
            let frees_a_runner =
                |victim: &QueuedRun| is_exhausted(run.environment) && victim.environment == run.environment;
            self.victim(|site, victim| self.places.serves(site, run, has_runner || frees_a_runner(victim)), now)
        })?;
        self.deliveries.get_mut(&victim.seq)?.is_preempted = true;
        Some(victim)
    }

    /// Among the deliveries whose end `helps`, the latest of the token that has most.
    ///
    /// A token's only delivery is safe for a time, which doubles when the same case is pre-empted again and again.
    /// Otherwise two tokens could take one place from each other for ever, and neither would finish a case.
    fn victim(&self, helps: impl Fn(Site, &QueuedRun) -> bool, now: Millis) -> Option<DeliveryId> {
        let current = self.deliveries.values().filter(|delivery| self.is_current(delivery.id));
        let candidates = current.filter_map(|delivery| {
            let entry = &self.entries[&delivery.id.seq];
            let running = self.token(entry).running;
            let safe_time = self.rules.spare_after.max(1) << entry.preemptions.saturating_sub(1).min(24);
            let is_safe = running == 1 && now - delivery.started < safe_time;
            (!is_safe && helps(delivery.site, &entry.run)).then_some((running, delivery.id))
        });
        candidates.max_by_key(|(running, id)| (*running, id.serial)).map(|(_, id)| id)
    }

    /// The fronts of the starved tokens' lines. The token whose last start is longest ago comes first.
    fn starved_fronts(&self, now: Millis) -> Vec<(Seq, &Entry)> {
        let starves = |entry: &Entry| self.has_waited(entry, now) && self.token(entry).running == 0;
        let starved: HashSet<&str> =
            self.fronts().filter(|(_, entry)| starves(entry)).map(|(_, entry)| &*entry.run.owner).collect();
        let mut fronts: Vec<_> = self.fronts().filter(|(_, entry)| starved.contains(&*entry.run.owner)).collect();
        fronts.sort_by_cached_key(|(_, entry)| (self.token(entry).turns.values().max(), self.rank(entry, now)));
        fronts
    }

    /// Sorts the fronts of lines in the order in which they go.
    fn rank(&self, entry: &Entry, now: Millis) -> (Reverse<u8>, usize, u8, u64, u64) {
        let token = self.token(entry);
        let long_wait = now - entry.run.due.max(token.last_long_start);
        let class = match entry.standing.is_long {
            true if long_wait >= LONG_SLICES * self.rules.time_slice => 0,
            false => 1,
            true => 2,
        };
        let turn = token.turns.get(&entry.run.environment).copied().unwrap_or(0);
        (Reverse(entry.run.priority), token.running, class, turn, entry.standing.position)
    }

    /// The runs that could start now, as far as the broker knows. There is none while the queue is closed.
    fn fronts(&self) -> impl Iterator<Item = (Seq, &Entry)> {
        self.lines.fronts().filter(|_| self.is_open()).map(|seq| (seq, &self.entries[&seq]))
    }

    fn has_waited(&self, entry: &Entry, now: Millis) -> bool {
        now - entry.run.due.max(self.opened_at) >= self.rules.spare_after
    }

    fn token(&self, entry: &Entry) -> &Token {
        &self.tokens[&entry.run.owner]
    }
}
