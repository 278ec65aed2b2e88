//! Gets a job the runner for its checkers, and keeps that for the next job with the same ones.
//!
//! A job that waits here holds the learner's runner, so in a full pool all jobs could wait for each other. Only the one
//! that has waited longest stays. The others soon give their runners back, and idle checkers are destroyed.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{
    build::{Builds, Identity},
    runner::CheckerRunner,
};
use crate::{
    model::{EnvironmentId, EnvironmentSpec},
    pool::PoolError,
    runs::{
        grader::{
            contract::{Halt, Leased, Stop},
            runner::{Context, Runner},
        },
        job::Job,
    },
};

const MAX_IDLE_RUNNERS: usize = 16;
/// How long an idle runner is kept, and how long a job that is not the first waits for one.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same where runners are limited in number or in age.
const LIMITED_PATIENCE: Duration = Duration::from_secs(2);
/// How long the first job waits before it goes back into the queue.
const MAX_WAIT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(50);

/// The checkers' runners that no job is using, and the builds that fill new ones.
#[derive(Default)]
pub(in crate::runs::grader) struct CheckerPool {
    state: Arc<Mutex<State>>,
    builds: Builds,
}

#[derive(Default)]
struct State {
    /// The oldest first.
    idle: VecDeque<Idle>,
    /// The jobs that wait for a runner, by their numbers, the oldest first.
    waiting: Vec<(u64, EnvironmentId)>,
    last_number: u64,
}

struct Idle {
    number: u64,
    identity: Identity,
    lease: Box<dyn Leased>,
}

impl Idle {
    fn environment(&self) -> EnvironmentId {
        self.lease.claimed().environment.spec.id
    }
}

enum Found {
    /// It has the checkers already.
    Idle(Box<dyn Leased>),
    Fresh(Box<dyn Leased>),
}

impl CheckerPool {
    /// Gives a runner with the job's checkers, or `None` if it has none. `own` is the environment of the job itself.
    pub async fn acquire<'a>(
        &self,
        job: &'a Job,
        own: &EnvironmentSpec,
        context: Context<'a>,
    ) -> Result<Option<CheckerRunner<'a>>, Halt> {
        let Some(first) = job.judging_programs().next() else { return Ok(None) };
        job.check_runner_count(own).map_err(|error| Halt::teachers_mistake(error.to_string()))?;
        let (identity, environment) = (identity(job), first.environment.unwrap_or(own.id));
        loop {
            match self.find(identity, environment, context).await? {
                Found::Idle(lease) => {
                    // One that has gone or is outdated is dropped.
                    if let Some(runner) = Runner::enter(context, lease.claimed(), lease.access()).await
                        && runner.link.restore().await.is_ok()
                    {
                        return Ok(Some(CheckerRunner::new(job, identity, runner, lease)));
                    }
                }
                Found::Fresh(lease) => {
                    let mut runner =
                        Runner::enter(context, lease.claimed(), lease.access()).await.ok_or(Stop::RunnerGone)?;
                    self.builds
                        .install((identity, lease.claimed().environment.fingerprint()), job, &mut runner)
                        .await?;
                    let mut checkers = CheckerRunner::new(job, identity, runner, lease);
                    checkers.take_snapshot().await?;
                    return Ok(Some(checkers));
                }
            }
        }
    }

    /// Keeps a runner for a while.
    pub fn release(&self, checkers: CheckerRunner) {
        let Some((identity, lease)) = checkers.into_reusable() else { return };
        let time = patience(&lease.claimed().environment.spec);
        let mut state = self.state.lock();
        let number = state.next_number();
        state.idle.push_back(Idle { number, identity, lease });
        if state.idle.len() > MAX_IDLE_RUNNERS {
            state.idle.pop_front();
        }
        let state = Arc::downgrade(&self.state);
        tokio::spawn(async move {
            tokio::time::sleep(time).await;
            if let Some(state) = state.upgrade() {
                state.lock().idle.retain(|idle| idle.number != number);
            }
        });
    }

    async fn find(&self, identity: Identity, environment: EnvironmentId, context: Context<'_>) -> Result<Found, Halt> {
        if let Some(lease) = self.take_idle(identity, environment) {
            return Ok(Found::Idle(lease));
        }
        let patience = match context.pool.stored_environment(environment).await {
            Ok(stored) => patience(&stored.spec),
            Err(PoolError::UnknownEnvironment) => {
                return Err(Halt::teachers_mistake(format!(
                    "its checker's environment {environment} has been deleted"
                )));
            }
            Err(error) => return Err(Halt::fault(error)),
        };
        let place = Place::take(&self.state, environment);
        let started = Instant::now();
        let mut claim = context.supervisor.further_runner(environment);
        loop {
            match tokio::time::timeout(TICK, &mut claim).await {
                Ok(Some(lease)) => return Ok(Found::Fresh(lease)),
                Ok(None) => {
                    tokio::time::sleep(TICK).await;
                    claim = context.supervisor.further_runner(environment);
                }
                Err(_) => {}
            }
            if let Some(lease) = self.take_idle(identity, environment) {
                return Ok(Found::Idle(lease));
            }
            if started.elapsed() > patience / 8 {
                self.state.lock().idle.retain(|idle| idle.environment() != environment);
            }
            if started.elapsed() > if place.is_first() { MAX_WAIT } else { patience } {
                return Err(Stop::RunnerGone.into());
            }
        }
    }

    /// The newest is taken, so that those which are not needed expire.
    fn take_idle(&self, identity: Identity, environment: EnvironmentId) -> Option<Box<dyn Leased>> {
        let mut state = self.state.lock();
        let index =
            state.idle.iter().rposition(|idle| idle.identity == identity && idle.environment() == environment)?;
        Some(state.idle.remove(index)?.lease)
    }
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

/// A job's place among those that wait. Dropping it gives the place up.
struct Place<'a> {
    state: &'a Mutex<State>,
    number: u64,
    environment: EnvironmentId,
}

impl<'a> Place<'a> {
    fn take(state: &'a Mutex<State>, environment: EnvironmentId) -> Self {
        let mut locked = state.lock();
        let number = locked.next_number();
        locked.waiting.push((number, environment));
        Self { state, number, environment }
    }

    fn is_first(&self) -> bool {
        let state = self.state.lock();
        state
            .waiting
            .iter()
            .find(|(_, environment)| *environment == self.environment)
            .is_some_and(|(first, _)| *first == self.number)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.state.lock().waiting.retain(|(number, _)| *number != self.number);
    }
}

fn patience(environment: &EnvironmentSpec) -> Duration {
    if environment.max_runners.is_some() || environment.max_lease_time.is_some() { LIMITED_PATIENCE } else { PATIENCE }
}

/// Two problems never share a runner, even if their checkers are the same.
fn identity(job: &Job) -> Identity {
    let programs: Vec<_> =
        job.judging_programs().map(|program| (&program.language, &program.files, &program.compile)).collect();
    let problem = job.problem.as_ref().map(|problem| &problem.id);
    Sha256::digest(rmp_serde::to_vec(&(problem, programs)).expect("plain data can be written to memory")).into()
}
