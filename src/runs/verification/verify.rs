//! The steps of a verification, and its result.

use anyhow::ensure;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    agreement,
    trial::{Grading, Trial},
};
use crate::{
    problems::package::{FormatVerdict, Solution, TimeBound, Timing},
    runs::{Run, Verdict},
};

/// The CPU time that a solution gets for each case while the limit is still to be derived.
const MEASURING_SECONDS: f64 = 60.0;

/// What came of grading a problem's own solutions.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub solutions: Vec<SolutionResult>,
    /// The solutions that were not skipped.
    pub graded: usize,
    /// Those of them that got the verdicts of their folders.
    pub agreed: usize,
    /// In seconds, for each case.
    pub cpu_time_limit: Option<f64>,
    /// The package gives no time limit, so it comes from the times of its solutions.
    pub time_limit_is_derived: bool,
    /// Where the time limit lacks the margins that the package asks for.
    pub warnings: Vec<String>,
}

/// What came of one solution.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SolutionResult {
    /// Its path in `submissions`.
    pub solution: String,
    /// `agrees`, `differs` or `skipped`.
    pub result: &'static str,
    /// Why it differs or was skipped.
    pub reason: Option<String>,
    pub run: Option<String>,
    pub verdict: Option<Verdict>,
    pub score: Option<f64>,
    pub max_score: Option<f64>,
    /// Of its slowest case.
    pub cpu_time_ms: Option<u64>,
}

/// Grades every solution that can be graded. A package has a `timing`.
pub async fn verify(
    trial: &Trial<'_, impl Grading>,
    all: &[Solution],
    timing: Option<Timing>,
) -> anyhow::Result<Verification> {
    let solutions: Vec<&Solution> = all.iter().filter(|solution| trial.obstacle(solution).is_none()).collect();
    ensure!(!all.is_empty(), "there are no solutions: put one into the folder submissions/accepted");
    let reason = || trial.obstacle(&all[0]).unwrap_or_default();
    ensure!(!solutions.is_empty(), "no solution can be graded; for submissions/{}: {}", all[0].path, reason());

    let mut report = Verification { cpu_time_limit: trial.problem.cpu_time_limit, ..Verification::default() };
    let mut graded = Vec::new();
    if let Some(timing) = timing.filter(|_| trial.problem.has_default_time_limit) {
        let (limit, measured) = derive_time_limit(trial, &solutions, timing).await?;
        report.cpu_time_limit = Some(limit);
        report.time_limit_is_derived = true;
        graded = measured;
    }
    let rest: Vec<&Solution> = solutions.into_iter().filter(|solution| run_of(&graded, solution).is_none()).collect();
    graded.extend(rest.iter().copied().zip(trial.grade(&rest).await?));
    if let Some((timing, limit)) = timing.zip(report.cpu_time_limit) {
        report.warnings = check_margins(trial, &graded, timing, limit).await?;
    }

    report.solutions = all.iter().map(|solution| row(solution, run_of(&graded, solution), trial)).collect();
    report.graded = graded.len();
    report.agreed = graded.iter().filter(|(solution, run)| agreement::difference(solution, run).is_none()).count();
    Ok(report)
}

fn run_of<'a>(graded: &'a [(&Solution, Run)], solution: &Solution) -> Option<&'a Run> {
    graded.iter().find(|(other, _)| other.path == solution.path).map(|(_, run)| run)
}

/// The CPU time of the slowest case that the time limit must be well above.
fn slowest_seconds(solution: &Solution, run: &Run) -> f64 {
    let cases = agreement::bounds(solution, TimeBound::Lower).flat_map(|expected| agreement::cases(expected, run));
    let finished = cases.filter(|(_, verdict)| *verdict != FormatVerdict::Tle);
    finished.map(|(case, _)| case.result.cpu_time_ms).max().unwrap_or(0) as f64 / 1000.0
}

/// Measures the solutions that may not time out, and sets the limit. Also gives the runs that hold under that limit.
async fn derive_time_limit<'a>(
    trial: &Trial<'_, impl Grading>,
    solutions: &[&'a Solution],
    timing: Timing,
) -> anyhow::Result<(f64, Vec<(&'a Solution, Run)>)> {
    let is_measured = |solution: &&Solution| agreement::bounds(solution, TimeBound::Lower).next().is_some();
    let measured: Vec<&Solution> = solutions.iter().copied().filter(is_measured).collect();
    ensure!(!measured.is_empty(), "the time limit cannot be derived without an accepted solution that can be graded");
    trial.set_time_limit(MEASURING_SECONDS, false).await?;
    let mut graded: Vec<_> = measured.iter().copied().zip(trial.grade(&measured).await?).collect();
    let limit =
        timing.limit_for(graded.iter().map(|(solution, run)| slowest_seconds(solution, run)).fold(0.0, f64::max));
    trial.set_time_limit(limit, false).await?;
    let within = |milliseconds: u64, seconds: f64| milliseconds as f64 <= seconds * 1000.0;
    graded.retain(|(_, run)| {
        let mut steps = run.report.cases.iter().map(|case| &case.result);
        steps.all(|step| within(step.cpu_time_ms, limit) && within(step.wall_time_ms, 2.0 * limit))
    });
    Ok((limit, graded))
}

/// Tells of good solutions that come close to `limit`, and of slow ones that would pass with a little more time.
async fn check_margins(
    trial: &Trial<'_, impl Grading>,
    graded: &[(&Solution, Run)],
    timing: Timing,
    limit: f64,
) -> anyhow::Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (solution, run) in graded {
        let (seconds, factor) = (slowest_seconds(solution, run), timing.multiplier);
        if seconds * factor > limit + 1e-6 {
            warnings.push(format!(
                "{} takes {seconds} s, and the time limit is less than {factor} times that",
                solution.path
            ));
        }
    }
    let times_out = |solution: &Solution, run: &Run| {
        let mut bounds = agreement::bounds(solution, TimeBound::Upper);
        bounds.all(|expected| agreement::cases(expected, run).any(|(_, verdict)| verdict == FormatVerdict::Tle))
    };
    let is_slow = |(solution, run): &&(&Solution, Run)| {
        agreement::bounds(solution, TimeBound::Upper).next().is_some() && times_out(solution, run)
    };
    let slow: Vec<_> = graded.iter().filter(is_slow).collect();
    if slow.is_empty() {
        return Ok(warnings);
    }
    // One case that times out is enough, unless another failure could come before it.
    let fails_only_by_time = |(solution, run): &&(&Solution, Run)| {
        let is_plain = |verdict| matches!(verdict, Verdict::Ok | Verdict::TimeLimit | Verdict::Skipped);
        solution.expectations.iter().all(|expected| expected.scope.is_none())
            && run.report.cases.iter().all(|case| is_plain(case.result.verdict))
    };
    let longer = limit * timing.margin;
    trial.set_time_limit(longer, slow.iter().all(fails_only_by_time)).await?;
    let slow: Vec<&Solution> = slow.into_iter().map(|(solution, _)| *solution).collect();
    for (solution, run) in slow.iter().zip(trial.grade(&slow).await?) {
        if !times_out(solution, &run) {
            warnings.push(format!(
                "{} no longer times out with {longer} s, so a faster machine may accept it",
                solution.path
            ));
        }
    }
    Ok(warnings)
}

fn row(solution: &Solution, run: Option<&Run>, trial: &Trial<'_, impl Grading>) -> SolutionResult {
    let reason = run.map_or_else(|| trial.obstacle(solution), |run| agreement::difference(solution, run));
    SolutionResult {
        solution: solution.path.clone(),
        result: match (run, &reason) {
            (None, _) => "skipped",
            (_, None) => "agrees",
            _ => "differs",
        },
        reason,
        run: run.map(|run| run.summary.id.clone()),
        verdict: run.and_then(|run| run.summary.verdict),
        score: run.and_then(|run| run.summary.score),
        max_score: run.and_then(|run| run.summary.max_score),
        cpu_time_ms: run.and_then(|run| run.report.cases.iter().map(|case| case.result.cpu_time_ms).max()),
    }
}
