//! Prints runs for people.

use crate::{
    cli::output::{self, printable},
    runs::{Run, RunStatus, RunSummary, StepResult, Verdict, outcome::TestStatus},
};

const SHOWN_LINES: usize = 20;

fn row(name: &str, step: &StepResult) -> Vec<String> {
    vec![
        name.into(),
        step.verdict.as_str().into(),
        format!("{} ms", step.wall_time_ms),
        format!("{} ms", step.cpu_time_ms),
        format!("{:.1} MB", step.memory_kb as f64 / 1024.0),
        step.message.clone().unwrap_or_default(),
    ]
}

/// Prints the start of a step's text, unless that is empty.
fn excerpt(what: &str, step: &str, text: &str) {
    if text.is_empty() {
        return;
    }
    let indented = |line: &str| format!("  {:.200}", printable(&line.replace('\t', "    ")));
    let mut lines: Vec<_> = text.lines().take(SHOWN_LINES + 1).map(indented).collect();
    lines.iter_mut().skip(SHOWN_LINES).for_each(|line| *line = "  … (--json has the rest)".into());
    output::line(format!("\n{what} of {}:\n{}", printable(step), lines.join("\n")));
}

pub fn run(Run { summary, report }: &Run) {
    // A compiler or syntax check that passed without a word has nothing to tell.
    let has_news =
        |step: &&StepResult| step.verdict != Verdict::Ok || !step.stdout.is_empty() || !step.stderr.is_empty();
    let compile = report.compile.iter().filter(has_news).map(|step| ("(compile)", step));
    let steps: Vec<_> = compile.chain(report.cases.iter().map(|case| (case.name.as_str(), &case.result))).collect();
    if !steps.is_empty() {
        output::table(
            &["CASE", "VERDICT", "TIME", "CPU", "MEMORY", "DETAIL"],
            steps.iter().map(|(name, step)| row(name, step)),
        );
    }
    for case in &report.cases {
        let failed = case.tests.iter().flatten().filter(|test| test.status != TestStatus::Passed);
        let tests = failed.map(|test| {
            let status = output::cell(&serde_json::json!(test.status));
            let message = test.message.as_deref().and_then(|message| message.lines().next()).unwrap_or_default();
            format!("{} ({status}) {message}\n", test.name)
        });
        let texts =
            [("tests", Some(tests.collect())), ("feedback", case.feedback.clone()), ("notes", case.notes.clone())];
        for (what, text) in texts {
            excerpt(what, &case.name, &text.unwrap_or_default());
        }
    }
    if let Some((name, step)) = steps.iter().find(|(_, step)| step.verdict != Verdict::Ok) {
        excerpt("stdout", name, &step.stdout);
        excerpt("stderr", name, &step.stderr);
    }
    for (name, count) in steps.iter().filter_map(|(name, step)| Some((name, step.processes_left_behind?))) {
        output::line(format!("\n{} left processes behind, which were killed: {count}", printable(name)));
    }
    let passed = report.cases.iter().filter(|case| case.result.verdict == Verdict::Ok).count();
    let outcome = match (summary.status, summary.verdict) {
        (_, Some(verdict)) if report.cases.is_empty() => verdict.as_str().into(),
        (_, Some(verdict)) => format!("{}, {passed} of {} passed", verdict.as_str(), report.cases.len()),
        (RunStatus::Failed, _) => format!("failed: {}", printable(summary.error.as_deref().unwrap_or_default())),
        (status, _) => status.as_str().into(),
    };
    // Where each case is worth a point, the score would only repeat the count.
    let repeats_count = summary.score == Some(passed as f64) && summary.max_score == Some(report.cases.len() as f64);
    let score = match summary.score {
        Some(_) if summary.problem.is_some() || !repeats_count && !report.cases.is_empty() => {
            format!(", score {}", output::score(summary.score, summary.max_score))
        }
        _ => String::new(),
    };
    output::line(format!("{}run {}: {outcome}{score}", if steps.is_empty() { "" } else { "\n" }, summary.id));
}

pub fn list(runs: &[RunSummary]) {
    let row = |run: &RunSummary| {
        vec![
            run.id.clone(),
            run.execution_environment_id.to_string(),
            run.status.as_str().into(),
            run.verdict.map(Verdict::as_str).unwrap_or_default().into(),
            output::score(run.score, run.max_score),
            run.problem.clone().unwrap_or_default(),
            run.owner.clone(),
            run.key.clone().unwrap_or_default(),
            format!("{:.0}", run.queued_at),
        ]
    };
    output::table(
        &["ID", "ENV", "STATUS", "VERDICT", "SCORE", "PROBLEM", "OWNER", "KEY", "QUEUED"],
        runs.iter().map(row),
    );
}
