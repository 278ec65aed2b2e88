//! Calls a job's checkers and its interactor for one case, by their protocols.

use std::time::Instant;

use tracing::{Instrument, info_span};

use super::build::{self, Identity, folder, role};
use crate::{
    link::{Ended, Pair, Step, StepEnd, StepError, StepExit, StepOutput},
    model::run::Verdict,
    runs::{
        grader::{
            collect::read_start,
            contract::{Halt, Leased, Stop},
            layout::Placed,
            runner::Runner,
            steps::Planned,
        },
        job::{Case, Checker, Data, Job, Protocol, StreamLimit},
        judge::{self, CheckerError, CheckerEvidence, Decision, FEEDBACK_FILES, FeedbackFiles, MAX_TEXT_BYTES},
        outcome::CaseOutcome,
    },
};

/// Where a case's files lie. The paths are absolute, since a checker may change its directory.
const CASE_FOLDER: &str = "/tmp/case/";
const INPUT: &str = "/tmp/case/input";
const ANSWER: &str = "/tmp/case/answer";
/// The program's output, or what a testlib interactor writes in its place.
const OUTPUT: &str = "/tmp/case/output";
const NEXT_PASS: &str = FEEDBACK_FILES[4];
/// The most characters of a checker's words that a run's error quotes.
const MAX_QUOTED: usize = 1000;

/// A runner that has a job's checkers, compiled.
pub(in crate::runs::grader) struct CheckerRunner<'a> {
    job: &'a Job,
    identity: Identity,
    runner: Runner<'a>,
    lease: Box<dyn Leased>,
    /// Nothing has happened in the runner since its snapshot was taken or restored.
    is_clean: bool,
    is_broken: bool,
}

fn feedback_folder(index: usize) -> String {
    format!("{CASE_FOLDER}feedback-{index}/")
}

fn placed(path: impl Into<String>, content: Data) -> Placed {
    let path = path.into();
    Placed { mode: if path.ends_with('/') { 0o755 } else { 0o644 }, path, content, for_learner: true }
}

impl<'a> CheckerRunner<'a> {
    pub(super) fn new(job: &'a Job, identity: Identity, runner: Runner<'a>, lease: Box<dyn Leased>) -> Self {
        Self { job, identity, runner, lease, is_clean: true, is_broken: false }
    }

    pub(super) fn into_reusable(self) -> Option<(Identity, Box<dyn Leased>)> {
        (!self.is_broken && !self.runner.out_of_memory).then_some((self.identity, self.lease))
    }

    /// Tells the supervisor of a step in the learner's runner, while that is busy with it.
    pub fn announce(&self, step: &Step) {
        self.runner.announce(step);
    }

    /// Records the state that each case starts from.
    pub(super) async fn take_snapshot(&mut self) -> Result<(), Halt> {
        // A snapshot covers /tmp only if the runner has it.
        build::write(&mut self.runner, Vec::new(), vec![placed(CASE_FOLDER, Data::default())]).await?;
        self.runner
            .link
            .snapshot()
            .await
            .map_err(|error| Halt::fault(format!("its checker's runner has no snapshot: {error}")))
    }

    /// Writes the files of a case's pass. The feedback folders stay from one pass to the next.
    pub async fn prepare(&mut self, case: &Case, input: &Data, pass: u32) -> Result<(), Halt> {
        let folders = (0..self.job.judging_programs().count()).map(feedback_folder);
        let mut files = vec![placed(INPUT, input.clone())];
        if pass > 1 {
            return build::write(&mut self.runner, folders.map(|folder| folder + NEXT_PASS).collect(), files).await;
        }
        if !std::mem::take(&mut self.is_clean) && self.runner.link.restore().await.is_err() {
            self.is_broken = true;
            return Err(Stop::RunnerSpent.into());
        }
        files.push(placed(ANSWER, case.expected.clone().unwrap_or_default()));
        files.extend(self.job.interactor.as_ref().map(|_| placed(OUTPUT, Data::default())));
        files.extend(folders.map(|folder| placed(folder, Data::default())));
        build::write(&mut self.runner, Vec::new(), files).await
    }

    /// Lets each checker judge a pass that has gone well so far. Gives the input of the next pass, if there is one.
    pub async fn check(&mut self, case: &Case, graded: &mut CaseOutcome, pass: u32) -> Result<Option<Data>, Halt> {
        let job = self.job;
        for (index, checker) in job.judging_programs().enumerate().skip(job.interactor.iter().count()) {
            if graded.verdict() != Verdict::Ok {
                break;
            }
            let mut planned = self.plan(index, checker, case);
            let mut stdin = Data::default();
            match (checker.protocol, &job.interactor) {
                (Protocol::Icpc, None) => stdin = graded.step.stdout.clone().into(),
                (Protocol::Icpc, Some(_)) => planned.step.line += &format!(" <{OUTPUT}"),
                (Protocol::Testlib, None) => {
                    build::write(&mut self.runner, Vec::new(), vec![placed(OUTPUT, graded.step.stdout.clone().into())])
                        .await?;
                }
                (Protocol::Testlib, Some(_)) => {}
            }
            let (exit, output) = self.runner.execute(&planned.step, &stdin).instrument(info_span!("run.check")).await?;
            let decision = self.decide(index, case, &planned, &exit, output).await?;
            if let Some(next_input) = self.apply(index, case, graded, decision, pass)? {
                return Ok(Some(next_input));
            }
        }
        Ok(None)
    }

    /// Runs a pass of the program against the interactor. Also gives the input of the next pass, if there is one.
    ///
    /// The interactor's own failure comes first, then a rejection before the program's end, then the program's failure,
    /// and last the interactor's verdict.
    pub async fn interact(
        &mut self,
        case: &Case,
        learner: &mut Runner<'_>,
        program: &Planned,
        pass: u32,
    ) -> Result<(CaseOutcome, Option<Data>), Halt> {
        let job = self.job;
        let interactor = job.interactor.as_ref().expect("the caller has checked");
        let mut planned = self.plan(0, interactor, case);
        planned.limits.cpu_time = planned.limits.cpu_time.or(Some(planned.limits.time));
        let links = (learner.link.clone(), self.runner.link.clone());
        let pair = Pair::new(&links.0, program.step.clone(), &links.1, planned.step.clone());
        self.runner.announce(&pair.interactor);
        let started = Instant::now();
        let accepts =
            |exit: &StepExit, output: &StepOutput| judge::accepts(interactor.protocol, exit, &end_of_stderr(output));
        let ran = pair.run(accepts).instrument(info_span!("run.interact")).await;
        let ran =
            ran.map_err(|error| Halt::fault(format!("it could not be connected with its interactor: {error}")))?;

        let Ended { exit, output } = ran.interactor;
        let exit = self.runner.settle(&pair.interactor, or_killed_as(StepEnd::TimeLimit, exit), started).await?;
        let was_starved = exit.cpu_wait > pair.interactor.options.max_cpu_wait;
        let decision = self.decide(0, case, &planned, &exit, output).await?;

        let Ended { exit, output } = ran.program;
        let was_rejected_first = ran.interactor_ended_first && !decision.accepted;
        let exit = if decision.accepted { exit } else { or_killed_as(StepEnd::Signalled, exit) };
        let exit = learner.settle(&pair.program, exit, started).await?;
        if exit.end == StepEnd::TimeLimit && was_starved && !was_rejected_first {
            return Err(Stop::Starved.into());
        }
        let mut graded =
            CaseOutcome::from(program.judge(&exit, output, job.out_of_memory_reports()).map_err(Halt::fault)?);
        if was_rejected_first {
            graded.step.judgement.fail(Verdict::WrongAnswer, "the interactor rejected its output");
        }
        let next_input = self.apply(0, case, &mut graded, decision, pass)?;
        Ok((graded, next_input))
    }

    fn plan(&self, index: usize, checker: &Checker, case: &Case) -> Planned {
        let feedback = feedback_folder(index);
        let paths = match checker.protocol {
            Protocol::Icpc => [INPUT, ANSWER, &feedback],
            Protocol::Testlib => [INPUT, OUTPUT, ANSWER],
        };
        let mut step = checker.run.clone();
        step.arguments = [&paths.map(String::from)[..], &checker.run.arguments, &case.checker_arguments].concat();
        step.streams.stdout = Some(StreamLimit::Cut(0));
        step.streams.stderr = Some(StreamLimit::Cut(MAX_TEXT_BYTES as u64));
        let mut planned =
            Planned::new(&step, self.runner.defaults(&step, step.memory_limit, checker.language.is_some()));
        planned.step.options.directory = Some(folder(index));
        if checker.protocol == Protocol::Icpc {
            // The agent takes 42 for a failure, and would start 32 processes to see whether the machine is out of them.
            // No failure can pass for a verdict here, so that probe gets no processes.
            planned.step.process_limit = Some(0);
            planned.step.options.measured_files = FEEDBACK_FILES.map(|name| format!("{feedback}{name}")).into();
        }
        planned
    }

    /// Reads what one of the job's `judging_programs` has decided.
    async fn decide(
        &self,
        index: usize,
        case: &Case,
        planned: &Planned,
        exit: &StepExit,
        output: StepOutput,
    ) -> Result<Decision, Halt> {
        let mistake = |cause: String| self.mistake(index, case, CheckerError { cause, words: None });
        let protocol = self.job.judging_programs().nth(index).expect("it has run").protocol;
        let stderr = end_of_stderr(&output);
        let ending =
            planned.judge(exit, output, &[]).map_err(|cause| mistake(format!("cannot start: {cause}")))?.judgement;
        let max_input = self.runner.context.settings.problem_output_size;
        let mut contents = [const { None }; FEEDBACK_FILES.len()];
        for ((content, path), size) in
            contents.iter_mut().zip(&planned.step.options.measured_files).zip(&exit.file_sizes)
        {
            let max_bytes = if path.ends_with(NEXT_PASS) { max_input.as_usize() } else { MAX_TEXT_BYTES };
            *content = match *size {
                None => None,
                Some(0) => Some(Vec::new()),
                Some(size) if path.ends_with(NEXT_PASS) && size > max_input.max => {
                    return Err(mistake(format!("wrote more bytes to {NEXT_PASS} than {max_input}")));
                }
                Some(_) => Some(read_start(&self.runner.link, path, max_bytes).await.map_err(Halt::fault)?),
            };
        }
        let [team_message, judge_message, score, multiplier, next_pass] = contents;
        let files = FeedbackFiles { team_message, judge_message, score, multiplier, next_pass };
        let evidence = CheckerEvidence { exit, ending: &ending, stderr: &stderr, files };
        judge::read_decision(protocol, evidence).map_err(|error| self.mistake(index, case, error))
    }

    /// Gives the case a decision, or else gives the input of the pass that it asks for.
    fn apply(
        &self,
        index: usize,
        case: &Case,
        graded: &mut CaseOutcome,
        mut decision: Decision,
        pass: u32,
    ) -> Result<Option<Data>, Halt> {
        let mistake = |cause: String| self.mistake(index, case, CheckerError { cause, words: None });
        let max_passes = self.job.max_passes.unwrap_or(1);
        match decision.next_pass.take().filter(|_| graded.verdict() == Verdict::Ok) {
            Some(_) if pass == max_passes => {
                Err(mistake(format!("asked for pass {}, but the limit is {max_passes}", pass + 1)))
            }
            Some(input) => Ok(Some(input.into())),
            None => {
                let is_last = index + 1 == self.job.judging_programs().count();
                judge::apply_decision(graded, role(self.job, index), decision, &case.worth, is_last)
                    .map_err(mistake)?;
                Ok(None)
            }
        }
    }

    /// The submitter reads a run's error, so a checker's words about a hidden case go only to the log.
    fn mistake(&self, index: usize, case: &Case, CheckerError { cause, words }: CheckerError) -> Halt {
        let error = format!("in case {}, the {} {cause}", case.name, role(self.job, index));
        Halt::teachers_mistake(match words {
            Some(words) if case.hidden => {
                tracing::warn!(error, words = ?format!("{words:.MAX_QUOTED$}"), "a checker failed on a hidden case");
                format!("{error}; the case is hidden, so its message is in the server's log")
            }
            Some(words) => format!("{error}\n{words:.MAX_QUOTED$}"),
            None => error,
        })
    }
}

/// The last bytes of a checker's stderr, where testlib prints its verdict. That may lie across the cut.
fn end_of_stderr(output: &StepOutput) -> Vec<u8> {
    let tail = &output.stderr_tail;
    if !tail.is_empty() && output.stderr_cut > tail.len() as u64 {
        return tail.clone();
    }
    let whole = [&output.stderr[..], &tail[..]].concat();
    whole[whole.len().saturating_sub(MAX_TEXT_BYTES)..].to_vec()
}

/// Takes a kill by the server for the end `end`.
fn or_killed_as(end: StepEnd, exit: Result<StepExit, StepError>) -> Result<StepExit, StepError> {
    match exit {
        Err(StepError::Killed(exit)) => Ok(StepExit { end, ..*exit }),
        exit => exit,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_that_lies_across_the_cut_is_read_whole() {
        let stderr = format!("{}\npoi", "x".repeat(MAX_TEXT_BYTES - 4)).into_bytes();
        let mut output = StepOutput { stderr, stderr_cut: 5, stderr_tail: b"nts 2".to_vec(), ..StepOutput::default() };
        let end = end_of_stderr(&output);
        assert!(end.len() == MAX_TEXT_BYTES && end.ends_with(b"x\npoints 2"));

        // Here, bytes are missing between the two parts.
        output.stderr_cut = 6;
        assert_eq!(end_of_stderr(&output), b"nts 2");
    }
}
