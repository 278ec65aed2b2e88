//! `tidepool problems verify`: grades a problem's own solutions, and derives a time limit from them.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, anyhow};
use reqwest::Method;

use super::{
    folder::child,
    pack::pack,
    upload::{Upload, UploadOptions, print_warnings},
};
use crate::{
    cli::{client::Client, output, runs::NOT_OK},
    config::ProblemSettings,
    languages::Catalogue,
    problems::{
        Changes, ProblemDetails, ProblemList, ProblemSummary,
        package::{Archive, Solutions, TIME_LIMIT_FILE},
    },
    runs::{
        LanguageList, Run, RunRequest, Verdict,
        verification::{Grading, SolutionResult, TEMPORARY_PREFIX, Trial, Verification, temporary_id, verify},
    },
};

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

impl Verify {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<ExitCode> {
        let catalogue = Catalogue::load(None)?;
        let upload = Upload::read(&self.path, &self.options)?;
        let id = temporary_id();
        upload.put(client, &id, Some(Vec::new())).await?;
        let verify = async {
            let trial = Trial::open(client, &catalogue, &id).await?;
            let Solutions { list, timing } = self.solutions(&upload, &catalogue)?;
            let spinner = output::spinner(format!("grading {} solutions", list.len()));
            let report = verify(&trial, &list, matches!(upload, Upload::Package { .. }).then_some(timing)).await?;
            drop(spinner);
            // The problem is read again, since the warning of a missing time limit no longer applies.
            print_warnings(&client.problem(&id).await?.warnings);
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
            client.change(id, changes.clone()).await?;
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

impl Grading for Client {
    async fn problem(&self, id: &str) -> anyhow::Result<ProblemDetails> {
        self.get(&format!("/problems/{id}")).await
    }

    async fn languages(&self) -> anyhow::Result<LanguageList> {
        self.get("/languages").await
    }

    async fn change(&self, id: &str, changes: Changes) -> anyhow::Result<()> {
        Self::send(self.request(Method::PATCH, &format!("/problems/{id}")).json(&changes)).await.map(drop)
    }

    async fn grade(&self, request: RunRequest) -> anyhow::Result<Run> {
        #[derive(serde::Deserialize)]
        struct Accepted {
            id: String,
        }
        let Accepted { id } = Self::fetch(self.request(Method::POST, "/runs?wait=true").json(&request)).await?;
        loop {
            let run: Run = self.get(&format!("/runs/{id}?wait=true&reveal=true")).await?;
            if run.summary.status.has_ended() {
                return Ok(run);
            }
        }
    }
}

fn print(report: &Verification) {
    let cells = |row: &SolutionResult| {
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
