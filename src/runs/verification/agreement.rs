//! Compares a solution's result with what its problem expects of it.

use crate::{
    problems::package::{Expectation, FormatVerdict, Solution, TimeBound},
    runs::{Run, Verdict, native::CaseResult},
};

/// How far a score may be off, since it is a sum of fractions.
const SCORE_TOLERANCE: f64 = 1e-6;

/// Says how `run` differs from what is expected of `solution`, if it does.
pub fn difference(solution: &Solution, run: &Run) -> Option<String> {
    match run.summary.verdict {
        None => {
            Some(format!("it has no grade: {}", run.summary.error.as_deref().unwrap_or(run.summary.status.as_str())))
        }
        Some(Verdict::CompileError) => {
            let printed = run.report.compile.iter().flat_map(|step| step.stderr.lines().chain(step.message.as_deref()));
            Some(format!("it does not compile: {:.200}", printed.take(2).collect::<Vec<_>>().join(" ")))
        }
        Some(_) => solution
            .expectations
            .iter()
            .find_map(|expected| verdict_difference(expected, run).or_else(|| score_difference(expected, run))),
    }
}

/// The solution's expectations that bound the time limit from one side.
pub fn bounds(solution: &Solution, side: TimeBound) -> impl Iterator<Item = &Expectation> {
    solution.expectations.iter().filter(move |expected| expected.time_bound() == side)
}

/// The cases that `expected` is about, and that were not skipped.
pub fn cases<'a>(expected: &'a Expectation, run: &'a Run) -> impl Iterator<Item = (&'a CaseResult, FormatVerdict)> {
    let covered = run.report.cases.iter().filter(|case| expected.covers(&case.name));
    covered.filter_map(|case| Some((case, FormatVerdict::of(case.result.verdict)?)))
}

fn verdict_difference(expected: &Expectation, run: &Run) -> Option<String> {
    let either = |verdicts: &[FormatVerdict]| verdicts.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
    let scope = expected.scope.as_ref().map(|scope| format!(" of {}", scope.glob())).unwrap_or_default();
    if !run.report.cases.iter().any(|case| expected.covers(&case.name)) {
        return Some(format!("there is no case{scope}"));
    }
    if let Some(permitted) = &expected.permitted
        && let Some((case, verdict)) = cases(expected, run).find(|(_, verdict)| !permitted.contains(verdict))
    {
        let cause = case
            .notes
            .as_ref()
            .or(case.result.message.as_ref())
            .map(|cause| format!(": {:.200}", cause.trim().replace('\n', " ")));
        return Some(format!(
            "case {} is {verdict}, and must be {}{}",
            case.name,
            either(permitted),
            cause.unwrap_or_default()
        ));
    }
    if let Some(required) = &expected.required
        && !cases(expected, run).any(|(_, verdict)| required.contains(&verdict))
    {
        return Some(format!("no case{scope} is {}", either(required)));
    }
    let message = expected.message.as_deref().filter(|message| !message.is_empty())?;
    let is_said =
        cases(expected, run).any(|(case, _)| case.notes.as_ref().is_some_and(|notes| notes.contains(message)));
    (!is_said).then(|| format!("the validator says {message:?} for no case{scope}"))
}

fn score_difference(expected: &Expectation, run: &Run) -> Option<String> {
    let total = run.summary.score.unwrap_or_default();
    if expected.is_partial {
        if run.summary.max_score.is_some_and(|max| total >= max - SCORE_TOLERANCE) {
            return Some("it earns the best score".into());
        }
        if run.summary.verdict != Some(Verdict::Ok) && total <= 0.0 {
            return Some("it is neither accepted nor earns points".into());
        }
    }
    let range = expected.score.as_ref()?;
    let scores: Vec<(&str, f64)> = match &expected.scope {
        None => vec![("the run", total)],
        Some(scope) => {
            let groups = run.report.groups.iter().map(|group| (&*group.name, group.score));
            let cases = run.report.cases.iter().map(|case| (&*case.name, case.score.unwrap_or_default()));
            groups.chain(cases).filter(|(name, _)| scope.is_match(name)).collect()
        }
    };
    let allowed = range.start() - SCORE_TOLERANCE..=range.end() + SCORE_TOLERANCE;
    let (name, score) = scores.into_iter().find(|(_, score)| !allowed.contains(score))?;
    Some(format!("{name} scores {score}, and must score from {} to {}", range.start(), range.end()))
}
