//! `tidepool problems verify`: grades a problem's own solutions, and derives a time limit from them.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, anyhow, ensure};
use reqwest::Method;
use serde::Serialize;

use super::{
    agreement,
    folder::child,
    pack::pack,
    trial::Trial,
    upload::{Upload, UploadOptions, print_warnings},
};
use crate::{
    cli::{client::Client, output, runs::NOT_OK},
    config::ProblemSettings,
    languages::Catalogue,
    problems::{
        Changes, ProblemDetails, ProblemList, ProblemSummary,
        package::{Archive, FormatVerdict, Solution, Solutions, TIME_LIMIT_FILE, TimeBound, Timing},
    },
    runs::{Run, Verdict},
};

/// The CPU time that a solution gets for each case while the limit is still to be derived.
const MEASURING_SECONDS: f64 = 60.0;
const TEMPORARY_PREFIX: &str = "verify-";

#[derive(clap::Args)]
pub struct Verify {
    /// What `put` takes, with solutions in submissions/accepted, submissions/wrong_answer and so on
    path: PathBuf,
    /// Keep a derived time limit neither in the folder's .timelimit nor in stored copies of the package
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: UploadOptions,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    solutions: Vec<Row>,
    graded: usize,
    agreed: usize,
    /// In seconds, for each case.
    cpu_time_limit: Option<f64>,
    time_limit_is_derived: bool,
    /// Where the time limit lacks the margins that the package asks for.
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    solution: String,
    result: &'static str,
    /// Why it differs or was skipped.
    reason: Option<String>,
    run: Option<String>,
    verdict: Option<Verdict>,
    score: Option<f64>,
    max_score: Option<f64>,
    /// Of its slowest case.
    cpu_time_ms: Option<u64>,
}

impl Verify {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<ExitCode> {
        let catalogue = Catalogue::load(None)?;
        let upload = Upload::read(&self.path, &self.options)?;
        let id = format!("{TEMPORARY_PREFIX}{}", uuid::Uuid::new_v4().simple());
        upload.put(client, &id, Some(Vec::new())).await?;
        let verify = async {
            let trial = Trial::open(client, &catalogue, &id).await?;
            let Solutions { list, timing } = self.solutions(&upload, &catalogue)?;
            let report = verify(&trial, &list, matches!(upload, Upload::Package { .. }).then_some(timing)).await?;
            // The problem is read again, since the warning of a missing time limit no longer applies.
            print_warnings(&client.get::<ProblemDetails>(&format!("/problems/{id}")).await?.warnings);
            Ok((report, trial.problem.summary))
        };
        let verified = tokio::select! {
            verified = verify => verified,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        };
        let deleted = Client::send(client.request(Method::DELETE, &format!("/problems/{id}"))).await;
        let (report, original) = verified?;
        deleted.with_context(|| format!("cannot delete the temporary problem {id}"))?;

        if json {
            output::json(&report)
        } else {
            print(&report)
        }
        if report.agreed < report.graded {
            return Ok(NOT_OK.into());
        }
        if let Some(seconds) = report.cpu_time_limit.filter(|_| report.time_limit_is_derived && !self.dry_run) {
            self.keep_time_limit(client, seconds, &original).await?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn solutions(&self, upload: &Upload, catalogue: &Catalogue) -> anyhow::Result<Solutions> {
        let zip = match upload {
            Upload::Package { zip, .. } => zip.try_clone()?,
            Upload::Json(_) => {
                let folder = if self.path.is_dir() { self.path.clone() } else { self.path.with_file_name(".") };
                pack(&folder, |name| name.eq_ignore_ascii_case("submissions"))?
            }
        };
        // The server has held the package to its own bounds.
        let mut settings = ProblemSettings::default();
        settings.package_size.max = u64::MAX;
        settings.package_entries.max = u32::MAX.into();
        Ok(Solutions::read(&mut Archive::open(zip, &settings, true)?, catalogue)?)
    }

    /// Gives the limit to later puts of the folder, and to this token's problems that have the content of `original`.
    async fn keep_time_limit(&self, client: &Client, seconds: f64, original: &ProblemSummary) -> anyhow::Result<()> {
        let mut copies = client.get::<ProblemList>("/problems").await?.problems;
        copies.retain(|other| other.version == original.version && other.owner == original.owner);
        let changes = Changes { cpu_time_limit: Some(seconds), ..Changes::default() };
        for ProblemSummary { id, .. } in copies.iter().filter(|copy| !copy.id.starts_with(TEMPORARY_PREFIX)) {
            Client::send(client.request(Method::PATCH, &format!("/problems/{id}")).json(&changes)).await?;
            eprintln!("problem {id} now has this time limit; `tidepool problems regrade` applies it to earlier runs");
        }
        let file = self.path.join(TIME_LIMIT_FILE);
        let is_root = ["problem.yaml", "data"].iter().any(|name| child(&self.path, name).is_some());
        if is_root && fs::write(&file, format!("{seconds}\n")).is_ok() {
            eprintln!("the time limit is kept in {}; delete that file to derive it again", file.display());
        } else {
            eprintln!("to put the package with this time limit, add --cpu-time-limit {seconds}");
        }
        Ok(())
    }
}

/// Grades every solution that can be graded. A package has a `timing`.
async fn verify(trial: &Trial<'_>, all: &[Solution], timing: Option<Timing>) -> anyhow::Result<Report> {
    let solutions: Vec<&Solution> = all.iter().filter(|solution| trial.obstacle(solution).is_none()).collect();
    ensure!(!all.is_empty(), "there are no solutions: put one into the folder submissions/accepted");
    let reason = || trial.obstacle(&all[0]).unwrap_or_default();
    ensure!(!solutions.is_empty(), "no solution can be graded; for submissions/{}: {}", all[0].path, reason());

    let mut report = Report { cpu_time_limit: trial.problem.cpu_time_limit, ..Report::default() };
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
    trial: &Trial<'_>,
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
    trial: &Trial<'_>,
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

fn row(solution: &Solution, run: Option<&Run>, trial: &Trial) -> Row {
    let reason = run.map_or_else(|| trial.obstacle(solution), |run| agreement::difference(solution, run));
    Row {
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

fn print(report: &Report) {
    let cells = |row: &Row| {
        vec![
            row.solution.clone(),
            row.verdict.map(Verdict::as_str).unwrap_or_default().into(),
            output::score(row.score, row.max_score),
            row.cpu_time_ms.map(|time| format!("{time} ms")).unwrap_or_default(),
            row.result.to_owned() + &row.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default(),
        ]
    };
    output::table(&["SOLUTION", "VERDICT", "SCORE", "CPU", "RESULT"], report.solutions.iter().map(cells));
    print_warnings(&report.warnings);
    output::line("");
    if let Some(seconds) = report.cpu_time_limit {
        output::line(format!("time limit: {seconds} s{}", if report.time_limit_is_derived { ", derived" } else { "" }));
    }
    let skipped = report.solutions.len() - report.graded;
    output::line(format!("{} of {} solutions agree, {skipped} skipped", report.agreed, report.graded));
}
