//! The machine's entry point: one event in, the actions out.

use tokio::time::Instant;

use super::{
    protocol::{Action, Event, Now, Request, RequestId},
    state::{LONG_ABSENCE, Machine, Timer},
};
use crate::pool::types::PoolError;

impl Machine {
    /// Applies one event, and returns all that must be done now.
    pub fn step(&mut self, event: Event, now: Now) -> Vec<Action> {
        self.now = now;
        // A timer that is long overdue shows that the process was frozen.
        if self.next_timer().is_some_and(|due| due + LONG_ABSENCE < now.instant) {
            self.postpone_timeouts();
        }
        // The step advances twice, so that calls which this event starts are newer than what it reports.
        self.step += 1;
        self.apply(event);
        self.step += 1;
        self.fire_timers();
        loop {
            if let Some(id) = self.touched_runners.pop_first() {
                self.settle(&id);
            } else if let Some(id) = self.touched_groups.pop_first() {
                self.balance(id);
            } else if !self.launch() {
                break;
            }
        }
        self.check_first_fill();
        self.list_when_due();
        std::mem::take(&mut self.actions)
    }

    /// When the machine next needs a `Tick`.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Request(id, request) => {
                if let Err(refusal) = self.request(id, request) {
                    self.answer(id, Err(refusal));
                }
            }
            Event::Withdrawn(environment, request) => self.withdraw(environment, request),
            Event::Unclaimed(id) => self.unclaimed(&id),
            Event::Touched(id) => self.touched(&id),
            Event::Left(id, kind) => self.left(&id, kind),
            Event::Updating(id, updating) => self.updating(id, updating),
            Event::StopClaims => self.stop_claims(),
            Event::Health(unhealthy) => {
                self.unhealthy = unhealthy;
                self.touched_groups.extend(self.groups.keys());
            }
            Event::Tick => {}
            Event::Hint(hint) => self.hint(hint),
            Event::WatchEnded => self.watch_ended(),
            Event::Listed(listing) => self.listed(listing),
            Event::Created(id, outcome) => self.created(&id, outcome),
            Event::Inspected(id, outcome) => self.inspected(&id, outcome),
            Event::Connected(id, outcome) => self.connected(&id, outcome),
            Event::Probed(id, outcome) => self.probed(&id, outcome),
            Event::LinkEnded(id, error) => self.link_ended(&id, error),
            Event::Written(id, outcome) => self.written(&id, outcome),
            Event::Destroyed(id, outcome) => self.destroyed(&id, outcome),
            Event::Saved(id) => self.saved(&id),
        }
    }

    fn request(&mut self, id: RequestId, request: Request) -> Result<(), PoolError> {
        match request {
            Request::Claim(claim) => self.claim(id, claim)?,
            Request::Release(runner, access) => self.release(id, &runner, &access)?,
            Request::Enter(runner, access, kind) => self.enter(id, &runner, &access, kind)?,
            Request::ResumeIfKept(runner) => self.resume_if_kept(id, &runner)?,
            Request::SetIdleBehavior(runner, behavior) => self.set_idle_behavior(id, &runner, behavior)?,
            Request::Fetch => self.listings.fetches.push(id),
            Request::Trial(plan) => self.queue_trial(id, plan)?,
            Request::Adopt(environment) => self.adopt(Some(id), environment),
            Request::Retire(environment) => self.retire(id, environment)?,
            Request::FirstFill => self.await_first_fill(id),
            Request::Shutdown => self.shutdown(id),
        }
        Ok(())
    }

    fn fire_timers(&mut self) {
        while self.next_timer().is_some_and(|at| at <= self.now.instant) {
            match self.timers.pop_first() {
                Some((_, Timer::Runner(id))) => {
                    self.touched_runners.insert(id);
                }
                Some((_, Timer::Group(id))) => {
                    self.touched_groups.insert(id);
                }
                // Every step checks these two.
                Some((_, Timer::Listing | Timer::FirstFill)) | None => {}
            }
        }
    }
}
