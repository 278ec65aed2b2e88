//! Carries a job out in a lease, step by step, for a client that types while the program runs.
//!
//! Such a job does not pass through the queue, and nothing of it is stored.

use std::time::Duration;

use bytes::Bytes;

use super::{
    error::RunError,
    job::{Job, Step},
    outcome::{Judgement, PassedLimit},
    service::Runs,
};
use crate::{
    languages::default_variables,
    link::{
        self, Control, Link, RunningStep, StepEnd, StepEvent, StepExit, StepInput, StepOptions, Upload, signal_name,
    },
    model::{Environment, Megabytes, Purpose, RunnerId},
    pool::{Access, AccessKind, Claim, Pool, PoolError, RunnerGuard},
};

/// How long a lease outlives its steps' time limits, should the server die before it is released.
const LEASE_MARGIN: Duration = Duration::from_secs(60);

/// A runner that holds a job's files. Dropping it ends the lease.
pub struct LiveJob {
    link: Link,
    guard: RunnerGuard,
    memory: Megabytes,
    process_limit: Option<u32>,
    _lease: Lease,
}

struct Lease {
    pool: Pool,
    id: RunnerId,
    access: Access,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (pool, id, access) = (self.pool.clone(), self.id.clone(), self.access.clone());
        tokio::spawn(async move { pool.release(&id, access).await });
    }
}

/// A step that runs. Dropping it kills the program.
pub struct LiveStep(RunningStep);

/// What a running step yields.
pub enum LiveOutput {
    Stdout(Bytes),
    Stderr(Bytes),
    /// It comes after all output, and tells only how the step ended.
    End(Judgement),
}

impl Runs {
    /// Leases a runner to the token `owner`, within its cap `max_runners`, and writes the job's files.
    pub async fn start_live(
        &self,
        owner: &str,
        max_runners: Option<u32>,
        environment: &Environment,
        job: &Job,
    ) -> Result<LiveJob, RunError> {
        let pool = &self.0.pool;
        job.check_limits(self.settings())?;
        job.check_fits(&environment.spec, pool.limits(&environment.spec).disk_bytes)?;
        let steps: Duration = job.compile.iter().chain([&job.run]).map(|step| step.time_limit).sum();
        let claim = Claim {
            environment: environment.spec.id,
            owner: owner.into(),
            timeout: (steps + LEASE_MARGIN).as_secs() as u32,
            purpose: Purpose::Interactive,
            max_owned: max_runners,
            options: Default::default(),
        };
        let claimed = pool.claim(claim).await?;
        let lease = Lease { pool: pool.clone(), id: claimed.id, access: Access::Owner(owner.into()) };
        let guard = pool.enter(&lease.id, lease.access.clone(), AccessKind::Execution).await?;
        let link = guard.link().await?;
        let uploads = job.files.iter().map(|file| Upload {
            path: file.path.clone(),
            content: file.content.inline().cloned().expect("a live job brings its files"),
            mode: Some(file.mode),
            for_learner: true,
        });
        link.update_files(Vec::new(), uploads.collect()).await.map_err(failed)?;
        let spec = &claimed.environment.spec;
        Ok(LiveJob {
            link,
            guard,
            memory: spec.memory_limit,
            process_limit: pool.limits(spec).processes,
            _lease: lease,
        })
    }
}

impl LiveJob {
    /// Starts a step on pipes, within its times and `memory`. Its output has no limit, since none of it is kept.
    pub async fn start(
        &self,
        step: &Step,
        memory: Option<Megabytes>,
        variables: &[(String, String)],
    ) -> Result<LiveStep, RunError> {
        let memory = memory.map_or(self.memory, |memory| memory.min(self.memory));
        let mut env = default_variables(memory);
        env.extend(self.guard.variables().map(|(name, value)| (name.clone(), value.clone())));
        env.extend_from_slice(variables);
        let step = link::Step {
            line: step.line(),
            env,
            stdin: StepInput::Pipe,
            time_limit: step.time_limit,
            cpu_time_limit: step.cpu_time_limit,
            memory_limit: memory.bytes(),
            process_limit: self.process_limit,
            stdout_limit: usize::MAX,
            stderr_limit: usize::MAX,
            options: StepOptions {
                max_stderr: Some(u64::MAX),
                ends_with_command: step.ends_with_command,
                ..StepOptions::default()
            },
        };
        self.guard.touch();
        Ok(LiveStep(self.link.start_step(&step).await.map_err(failed)?))
    }
}

impl LiveStep {
    /// The handle for its input and signals.
    pub fn control(&self) -> Control {
        self.0.control()
    }

    /// Waits for output, which lets the program write more. Cancel-safe.
    pub async fn next(&mut self) -> Result<LiveOutput, RunError> {
        Ok(match self.0.next().await {
            StepEvent::Stdout(bytes) => LiveOutput::Stdout(bytes),
            StepEvent::Stderr(bytes) => LiveOutput::Stderr(bytes),
            StepEvent::End(exit) => LiveOutput::End(describe(&exit.map_err(failed)?)),
        })
    }
}

fn describe(exit: &StepExit) -> Judgement {
    let passed_limit = match exit.end {
        StepEnd::TimeLimit => Some(PassedLimit::WallTime),
        StepEnd::CpuTimeLimit => Some(PassedLimit::CpuTime),
        StepEnd::MemoryLimit => Some(PassedLimit::Memory),
        _ => None,
    };
    let signal = exit.signal.and_then(signal_name).map(str::to_owned);
    Judgement { exit_code: exit.code, signal, passed_limit, ..Judgement::default() }
}

fn failed(cause: impl ToString) -> RunError {
    PoolError::Failed(cause.to_string()).into()
}
