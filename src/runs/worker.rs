//! Grades one delivery of a run: uploads, compiles, runs the cases and collects their files.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::sync::{mpsc, oneshot};
use tracing::{Instrument, field::Empty, info_span};

use super::{
    RunLimits, RunReport, RunRequest, StepResult, Verdict,
    broker::{Ticket, Token},
    ledger::{Graded, Ledger},
    metrics,
    plan::{self, Case, File, Plan, Step},
    room::Room,
    sheet::Sheet,
    step::{self, Printed},
    store::rows,
    submit::heavy,
    supply::Lease,
};
use crate::{
    config::{RunSettings, Settings},
    link::{Exit, ExitReason, FileError, Link, LinkError, Upload},
    model::{Ending, EnvironmentId, Megabytes},
    pool::{AccessKind, EndReason, Pool, RunnerGuard},
    telemetry,
};

const UNWRITTEN: &str = "its files could not be written";

/// Why a delivery has no result. Neither is the learner's doing.
pub enum Fault {
    /// The runner had gone before it was used, or a further one did not come. That is part of waiting
    /// for one, and the next delivery goes on from what has been graded.
    NoRunner(Option<Box<Progress>>),
    Failed(String),
}

/// The cases that are graded so far.
pub struct Progress {
    pub sheet: Sheet,
    /// Of the environment, since one result must not mix two images or limits.
    fingerprint: String,
}

/// A worker's call for a further runner.
pub type Need = (EnvironmentId, oneshot::Sender<Lease>);

pub struct Worker {
    pub needs: mpsc::UnboundedSender<Need>,
    pub ledger: Arc<Ledger>,
    pub pool: Pool,
    pub settings: Arc<Settings>,
    pub token: Token,
    pub ticket: Ticket,
}

struct Runner {
    link: Link,
    visit: RunnerGuard,
    lease: Lease,
    room: Room,
    /// The engine has killed it for its use of memory.
    out_of_memory: bool,
}

impl Runner {
    /// `Ok` if the link broke because the runner ran out of memory, which is the learner's doing.
    async fn broke(&mut self, error: LinkError) -> Result<(), Fault> {
        Err(Fault::Failed(match self.visit.end_reason(&self.link).await {
            EndReason::Ended(Ending::OutOfMemory) => {
                self.out_of_memory = true;
                return Ok(());
            }
            EndReason::Ended(ending) => format!("its runner was lost: {ending}"),
            EndReason::Deleted => "its runner was deleted".into(),
            EndReason::TimedOut => "its runner's lease ran out (the environment's maxLeaseTime)".into(),
            EndReason::LinkBroke => error.to_string(),
        }))
    }

    /// Gives the result of the step that needed the files, if it is the run's doing that they cannot be written.
    async fn upload(&mut self, files: &[File]) -> Result<Option<StepResult>, Fault> {
        if files.is_empty() {
            return Ok(None);
        }
        let uploads = files.iter().map(|File { path, content, mode }| Upload {
            path: path.clone(),
            content: content.clone(),
            mode: Some(*mode),
            for_learner: true,
        });
        let uploaded = self.link.update_files(Vec::new(), uploads.collect());
        let uploaded = uploaded.instrument(info_span!("run.upload", files = files.len())).await;
        let (verdict, cause) = match uploaded {
            Ok(()) => return Ok(None),
            Err(FileError::Unwritable(cause, _)) if self.room.blames_the_run(&cause) => (Verdict::RuntimeError, cause),
            Err(FileError::Link(error)) => {
                self.broke(error).await?;
                (Verdict::MemoryLimit, Ending::OutOfMemory.to_string())
            }
            Err(error) => return Err(Fault::Failed(format!("{UNWRITTEN}: {error}"))),
        };
        Ok(Some(step::never_ran(verdict, UNWRITTEN, &cause)))
    }
}

impl Worker {
    /// Longer than a runner is ever left alone while its run goes on.
    pub fn lease_timeout(settings: &RunSettings) -> u32 {
        (settings.longest_time_limit.max + 2 * settings.step_timeout.as_secs() + 60) as u32
    }

    pub async fn work(self, lease: Lease, progress: Option<Box<Progress>>) -> Result<Graded, Fault> {
        let seq = self.token.seq;
        let unreadable = |cause: String| Fault::Failed(format!("its request could not be read: {cause}"));
        let stored = self.ledger.store.read(move |db| rows::request(db, seq)).await;
        let stored = stored.map_err(|error| unreadable(error.to_string()))?;
        let (body, trace) = stored.ok_or_else(|| unreadable("it is missing".into()))?;
        let bytes = body.len();
        let request = heavy(bytes, move || serde_json::from_slice::<RunRequest>(&body)).await;
        let request = request.map_err(|error| unreadable(error.to_string()))?;
        let plan = heavy(plan::effort(&request, bytes), move || Plan::new(request)).await;
        let plan = plan.map_err(|error| unreadable(error.to_string()))?;

        let Ticket { id, environment, attempts, .. } = self.ticket;
        let (cases, runner) = (plan.cases.len(), &lease.claimed.id);
        let span = info_span!(parent: None, "run", run = %id, %environment, %runner, attempts, cases, verdict = Empty);
        telemetry::continue_trace(&span, trace.parent.as_deref(), trace.state.as_deref());
        let sheet = self.grade(&plan, lease, progress).instrument(span.clone()).await?;
        let verdict = sheet.verdict();
        span.record("verdict", verdict.as_str());
        let report = heavy(sheet.used(), move || serde_json::to_vec(&sheet.report).expect("a report is valid JSON"));
        Ok(Graded { verdict, report: report.await.into() })
    }

    async fn grade(&self, plan: &Plan, mut lease: Lease, mut progress: Option<Box<Progress>>) -> Result<Sheet, Fault> {
        // A case can spoil its runner, and the rest then go on in a new one. Each runner grades a case or more.
        loop {
            let Some(mut runner) = self.enter(lease).await else { return Err(Fault::NoRunner(progress)) };
            let fingerprint = runner.lease.claimed.environment.fingerprint();
            let mut sheet = match progress.filter(|progress| progress.fingerprint == fingerprint) {
                Some(progress) => progress.sheet,
                None => Sheet::new(self.provenance(plan, &runner), plan, &self.settings.runs),
            };
            self.grade_in(&mut runner, plan, &mut sheet).await?;
            if sheet.is_complete(plan) {
                return Ok(sheet);
            }
            progress = Some(Box::new(Progress { sheet, fingerprint }));
            let Some(next) = self.replace(runner).await else { return Err(Fault::NoRunner(progress)) };
            lease = next;
        }
    }

    /// Grades as many of the remaining cases as the runner lasts for.
    async fn grade_in(&self, runner: &mut Runner, plan: &Plan, sheet: &mut Sheet) -> Result<(), Fault> {
        let cases = &plan.cases[sheet.report.cases.len()..];
        if let Some(result) = runner.upload(&plan.files).await? {
            match plan.compile {
                Some(_) => sheet.report.compile = Some(step::of_compiler(result)),
                None => cases.iter().for_each(|case| sheet.add_case(plan, case, result.clone())),
            }
            return Ok(());
        }
        if !self.compile(plan, runner, sheet).await? {
            return Ok(());
        }
        let reusable = cases.len() > 1 && runner.link.snapshot().await.is_ok();
        for (index, case) in cases.iter().enumerate() {
            if index > 0 && (!reusable || runner.out_of_memory || runner.link.restore().await.is_err()) {
                break;
            }
            let span = info_span!("run.case", case = sheet.report.cases.len() + 1, verdict = Empty);
            let result = self.case(plan, case, runner, sheet).instrument(span.clone()).await?;
            span.record("verdict", result.verdict.as_str());
            sheet.add_case(plan, case, result);
        }
        Ok(())
    }

    /// Waits no longer than a claim would, since the run holds a place among the runs at once.
    async fn replace(&self, runner: Runner) -> Option<Lease> {
        let spec = &runner.lease.claimed.environment.spec;
        let wait = spec.claim_timeout.map_or(self.settings.pool.claim_timeout, |time| Duration::from_secs(time.into()));
        self.renew(&runner, wait);
        drop(runner);
        let (promise, next) = oneshot::channel();
        let _ = self.needs.send((self.ticket.environment, promise));
        tokio::time::timeout(wait, next).await.ok()?.ok()
    }

    async fn enter(&self, lease: Lease) -> Option<Runner> {
        // Like a client that starts afresh, so that a runner which an update has outdated is refused.
        let enter = |errand| self.pool.enter(&lease.claimed.id, Lease::access(), errand);
        let (_, visit) = tokio::try_join!(enter(AccessKind::Reset), enter(AccessKind::Execution)).ok()?;
        let (link, room) = (visit.link().await.ok()?, Room::of(&lease.claimed.environment.spec, &self.settings));
        Some(Runner { link, visit, lease, room, out_of_memory: false })
    }

    /// Tells the broker and the pool that the next step may take `time`, and a margin.
    fn renew(&self, runner: &Runner, time: Duration) {
        let deadline = self.ledger.steady() + time + self.settings.runs.step_timeout;
        self.ledger.state().broker.renew(self.token, deadline);
        runner.visit.touch();
    }

    /// Whether the cases can run.
    async fn compile(&self, plan: &Plan, runner: &mut Runner, sheet: &mut Sheet) -> Result<bool, Fault> {
        let Some(step) = &plan.compile else { return Ok(true) };
        let (result, printed) =
            self.execute(plan, step, Bytes::new(), runner).instrument(info_span!("run.compile")).await?;
        let mut result = step::of_compiler(result);
        let compiled = result.verdict == Verdict::Ok;
        if sheet.report.compile.is_none() || !compiled {
            sheet.add_texts(&mut result, &printed);
            sheet.report.compile = Some(result);
        }
        Ok(compiled)
    }

    async fn case(
        &self,
        plan: &Plan,
        case: &Case,
        runner: &mut Runner,
        sheet: &mut Sheet,
    ) -> Result<StepResult, Fault> {
        if let Some(result) = runner.upload(&case.files).await? {
            return Ok(result);
        }
        let (mut result, printed) = self.execute(plan, &case.step, case.stdin.clone(), runner).await?;
        if let Some(expected) = case.expected.as_ref().filter(|_| result.verdict == Verdict::Ok)
            && let Some(difference) = plan.compare.difference(&printed.stdout, expected.as_bytes(), plan.tolerance)
        {
            (result.verdict, result.message) = (Verdict::WrongAnswer, Some(difference));
        }
        sheet.add_texts(&mut result, &printed);
        if !runner.out_of_memory
            && let Err(error) = self.collect(case, runner, sheet).await
        {
            sheet.report.truncated = true;
            if let FileError::Link(error) = error {
                runner.broke(error).await?;
            }
        }
        Ok(result)
    }

    async fn execute(
        &self,
        plan: &Plan,
        step: &Step,
        stdin: Bytes,
        runner: &mut Runner,
    ) -> Result<(StepResult, Printed), Fault> {
        self.renew(runner, step.time_limit);
        let (limit, mut printed, started) = (self.settings.runs.output_size, Printed::default(), Instant::now());
        let mut variables = plan.variables.clone();
        runner.visit.add_variables(&mut variables);
        let exit = match step::execute(&runner.link, step, variables, stdin, limit, &mut printed).await {
            Ok(exit) => exit,
            Err(error) => {
                let wall_time = started.elapsed();
                runner.broke(error).await?;
                let memory_kb = runner.lease.claimed.environment.spec.memory_limit.bytes() / 1024;
                let (reason, signal, cpu_time) = (ExitReason::Signalled, Some(libc::SIGKILL), Duration::ZERO);
                Exit { reason, code: 137, signal, wall_time, cpu_time, memory_kb, oom_killed: true }
            }
        };
        self.ledger.metrics.cpu.add(exit.cpu_time.as_secs_f64(), &[metrics::label(self.ticket.environment)]);
        Ok((step::judge(&exit, &printed, step, limit).map_err(Fault::Failed)?, printed))
    }

    /// Reads with the learner's rights, and takes only regular files.
    async fn collect(&self, case: &Case, runner: &Runner, sheet: &mut Sheet) -> Result<(), FileError> {
        let (patterns, most) = (&case.collect, self.settings.limits.listing_entries.as_usize());
        let list = async |path: &str, recursive| match runner.link.list_files(path, recursive, false, most).await {
            Ok(entries) => {
                Ok(entries.into_iter().filter(|entry| entry.entry_type == '-').map(|entry| entry.name).collect())
            }
            Err(FileError::Unreadable(_)) => Ok(Vec::new()),
            Err(error) => Err(error),
        };
        let mut paths = std::collections::BTreeSet::new();
        for path in &patterns.literal {
            let given = format!("./{path}");
            if list(&given, false).await?.contains(&given) {
                paths.insert(path.clone());
            }
        }
        if !patterns.globs.is_empty() {
            let names = list("./", patterns.deep).await?;
            let names = names.iter().map(|name| name.strip_prefix("./").unwrap_or(name));
            paths.extend(names.filter(|name| patterns.globs.is_match(name)).map(str::to_owned));
        }
        for path in paths {
            self.renew(runner, Duration::ZERO);
            let download = match runner.link.download(&format!("./{path}"), false).await {
                Err(FileError::Unreadable(_)) => continue,
                download => download?,
            };
            let Some(room) = sheet.begin_file(&case.name, &path) else { break };
            let content = match download.size <= room {
                true => Some(download.body.try_collect::<Vec<Bytes>>().await?.concat()),
                false => None,
            };
            sheet.add_file(&case.name, path, download.size, content.as_deref());
        }
        Ok(())
    }

    /// A report that tells where, and within which limits, the run is graded.
    fn provenance(&self, plan: &Plan, Runner { lease, room, .. }: &Runner) -> RunReport {
        let environment = &lease.claimed.environment;
        let limits = RunLimits {
            time_limit: plan.default.time_limit.as_secs_f64(),
            cpu_time_limit: plan.default.cpu_time_limit.map(|limit| limit.as_secs_f64()),
            compile_time_limit: plan.compile.as_ref().map(|step| step.time_limit.as_secs_f64()),
            memory_limit: environment.spec.memory_limit,
            output_limit: self.settings.runs.output_size.max,
            pids_limit: room.processes,
            disk_limit: room.disk_bytes.map(|bytes| Megabytes((bytes >> 20) as u32)),
            network_access: environment.spec.network_access,
        };
        let (image, digest) = (environment.spec.image.clone(), environment.pin.digest.clone());
        RunReport { image, digest, node: lease.claimed.node.clone(), limits, ..RunReport::default() }
    }
}
