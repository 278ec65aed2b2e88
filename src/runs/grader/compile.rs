//! Puts a job's files into a runner and compiles them, with its language's prepared files where there are any.

use tracing::{Instrument, info_span};

use super::{
    compile_cache::{Build, CompileCache},
    contract::Halt,
    layout::{lay_out, readonly_paths},
    runner::Runner,
    steps::Planned,
};
use crate::{
    link::{StepEnd, StepExit, StepOutput},
    model::{CompileKind, Environment, PREPARED_VARIABLE, Preparation, PreparationState, run::Verdict},
    runs::{
        job::{Job, Step},
        judge,
        outcome::{CaseOutcome, Judgement, Shortcut, StepOutcome},
    },
};

/// From this exit code on, a shell tells of a command that did not start or that a signal ended.
const FIRST_SHELL_CODE: u8 = 126;
/// The most entries at the top of a language's prepared files.
const MAX_LISTED: usize = 10_000;

/// How far a runner has come with a job's files.
pub(super) enum Installed {
    /// The files could not be written, for the run's own doing. The steps that needed them get this judgement.
    Refused(Judgement),
    /// The files are there, and no compiler has run: the job has none, or it only checks and is left for later.
    Sources,
    /// The compiler's result, and the files that it left if they can be put into another runner.
    Compiled(Box<StepOutcome>, Option<Build>),
}

/// Compiles one job in the runners of one environment.
#[derive(Clone, Copy)]
pub(super) struct Compiler<'a> {
    pub job: &'a Job,
    pub environment: &'a Environment,
    pub cache: &'a CompileCache,
}

impl Compiler<'_> {
    /// Brings a fresh runner into the state that each case starts from.
    pub async fn install(&self, runner: &mut Runner<'_>) -> Result<Installed, Halt> {
        let job = self.job;
        let is_build = job.compile_kind() == Some(CompileKind::Build) && CompileCache::may_hold(job);
        let key = is_build.then(|| self.cache.key(job, self.environment, runner.context.supervisor.scope())).flatten();
        if let Some(build) = key.and_then(|key| self.cache.get(&key)) {
            if let Err(error) = build.unpack(&runner.link).instrument(info_span!("run.reuse_compile")).await {
                // The run's next delivery then compiles.
                key.inspect(|key| self.cache.forget(key));
                return Err(Halt::fault(format!("its earlier compile could not be reused: {error}")));
            }
            return Ok(Installed::Compiled(build.reused_outcome().into(), Some(build)));
        }
        if let Some(judgement) = runner.update(Vec::new(), lay_out(&job.files, &[])).await? {
            return Ok(Installed::Refused(judgement));
        }
        let Some(step) = job.compile.as_ref().filter(|_| !self.may_defer()) else { return Ok(Installed::Sources) };
        let outcome = self.compile(step, runner).await?;
        let is_wanted = is_build && outcome.judgement.verdict == Verdict::Ok && (key.is_some() || job.cases.len() > 1);
        let build = if is_wanted { Build::pack(&runner.link, &outcome).await } else { None };
        if let Some((key, build)) = key.zip(build.clone()) {
            self.cache.insert(key, build);
        }
        Ok(Installed::Compiled(outcome.into(), build))
    }

    /// Whether the first case runs the very source that the compiler would check, so that it can stand in for the check.
    ///
    /// A variable may silence what the check would print. On a shared network, a stranger's socket can fail the restore
    /// that has to precede a late check.
    fn may_defer(&self) -> bool {
        let (job, first) = (self.job, &self.job.cases[0]);
        job.compile_kind() == Some(CompileKind::Check)
            && first.command.is_none()
            && job.interactor.is_none()
            && job.variables.is_empty()
            && !self.environment.spec.network_access
            && !first.files.iter().any(|file| job.files.iter().any(|own| own.path == file.path))
    }

    /// Runs the compile step, in a runner that has the job's files.
    pub async fn compile(&self, step: &Step, runner: &mut Runner<'_>) -> Result<StepOutcome, Halt> {
        let job = self.job;
        let mut defaults = runner.defaults(step, step.memory_limit, job.runtime.is_some());
        defaults.variables.extend_from_slice(&job.variables);
        let kept_bytes = defaults.stderr_bytes;
        let mut planned = Planned::new(step, defaults);
        planned.step.options.guarded_files = readonly_paths(&job.files);
        let (exit, output, shortcut) =
            self.execute(step, &planned, runner).instrument(info_span!("run.compile")).await?;
        let mut ended = planned.judge(&exit, output, job.out_of_memory_reports()).map_err(Halt::fault)?;
        if step.streams.stdout.is_none() {
            ended.keep_start(kept_bytes.max(ended.stderr.len()));
        }
        Ok(StepOutcome { judgement: judge::judge_compiler(ended.judgement), shortcut, ..ended })
    }

    /// Runs the compiler with the prepared files, and without them if they are missing or may show in its result.
    async fn execute(
        &self,
        step: &Step,
        planned: &Planned,
        runner: &mut Runner<'_>,
    ) -> Result<(StepExit, StepOutput, Option<Shortcut>), Halt> {
        let runtime = self.job.runtime.as_ref();
        let preparation = runtime.and_then(|runtime| Some((&*runtime.language, runtime.preparation.as_ref()?)));
        if let Some((language, preparation)) = preparation
            && let Some(directory) = self.find_prepared(language, preparation, runner).await
        {
            let mut prepared = planned.step.clone();
            prepared.line = format!("{}\n{}", preparation.before_compile.trim_end(), prepared.line);
            prepared.env.push((PREPARED_VARIABLE.into(), directory.clone()));
            let (exit, output) = runner.execute(&prepared, &step.stdin).await?;
            // An update of the environment may have taken the files from under the compiler.
            let lost_files = exit.end == StepEnd::Exited
                && exit.code != 0
                && self.find_prepared(language, preparation, runner).await.is_none();
            if runner.out_of_memory || !(lost_files || needs_repeat(preparation, &directory, &exit, &output)) {
                return Ok((exit, output, Some(Shortcut::Prepared)));
            }
        }
        let (exit, output) = runner.execute(&planned.step, &step.stdin).await?;
        if let Some((language, preparation)) = preparation {
            runner.context.pool.note_unprepared_compile(self.environment, language, preparation, exit.cpu_time);
        }
        Ok((exit, output, None))
    }

    /// The directory of the prepared files, if this runner has it. One that is older than the environment's `languages`
    /// lacks the mount.
    async fn find_prepared(&self, language: &str, preparation: &Preparation, runner: &Runner<'_>) -> Option<String> {
        let files = runner.context.pool.prepared_files(self.environment, language, preparation);
        let may_be_there = matches!(files.state, PreparationState::Ready | PreparationState::Off);
        (may_be_there && runner.link.list_files(&files.directory, false, false, MAX_LISTED).await.is_ok())
            .then_some(files.directory)
    }
}

/// Whether a compile with the prepared files in `directory` may have ended otherwise than one without them.
fn needs_repeat(preparation: &Preparation, directory: &str, exit: &StepExit, output: &StepOutput) -> bool {
    // Without the files it would only be slower.
    if matches!(exit.end, StepEnd::TimeLimit | StepEnd::CpuTimeLimit) {
        return false;
    }
    let is_telling = |printed: &[u8]| {
        let printed = String::from_utf8_lossy(printed);
        printed.contains(directory) || preparation.repeat_if.iter().any(|text| printed.contains(text))
    };
    exit.end != StepEnd::Exited
        || exit.code >= FIRST_SHELL_CODE
        || is_telling(&output.stdout)
        || is_telling(&output.stderr)
}

/// Whether a case shows that a check of its source would pass and print nothing.
pub(super) fn implies_check(case: &CaseOutcome) -> bool {
    let StepOutcome { judgement, stderr, truncated, .. } = &case.step;
    let has_run = matches!(judgement.verdict, Verdict::Ok | Verdict::WrongAnswer);
    has_run && judgement.exit_code == 0 && stderr.is_empty() && !truncated
}
