//! `tidepool problems`.

mod folder;
mod pack;
mod results;
mod upload;
mod verify;

use std::{path::PathBuf, process::ExitCode};

use reqwest::Method;
use serde_json::json;

use self::upload::{Upload, UploadOptions, print_warnings};
use super::{client::Client, output, runs::problem_path};
use crate::{
    problems::{Changes, ProblemDetails, ProblemList, ProblemSummary},
    runs::RetriedRuns,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a problem, or a new version of it
    Put {
        id: String,
        /// A folder of cases, a folder with problem.json, a JSON file, or an ICPC package as a folder or a zip
        path: PathBuf,
        /// A further token that may submit to it. Without any, the sharing stays as it is
        #[arg(long, value_name = "TOKEN", value_delimiter = ',')]
        share: Option<Vec<String>>,
        #[command(flatten)]
        options: UploadOptions,
    },
    /// List the problems that this token may submit to
    List,
    /// Print a problem's limits and cases
    Show { id: String },
    /// Change a problem's sharing or time limit, without sending its data again
    #[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
    Change {
        id: String,
        /// The tokens that may submit to it; with no name, none
        #[arg(long, group = "change", value_name = "TOKEN", value_delimiter = ',', num_args = 0..=1)]
        share: Option<Vec<String>>,
        /// CPU time for each case. Wall time may be twice that
        #[arg(long, group = "change", value_name = "SECONDS", value_parser = super::runs::finite)]
        cpu_time_limit: Option<f64>,
    },
    /// Delete a problem. Its results stay
    Delete { id: String },
    /// Grade each submission again, against the newest version
    Regrade {
        id: String,
        /// Leave out those that the newest version has graded
        #[arg(long)]
        outdated: bool,
    },
    /// Print the latest result of each submission
    Results {
        id: String,
        /// Print CSV for a spreadsheet
        #[arg(long)]
        csv: bool,
    },
    /// Grade a problem's own solutions; exits with 4 unless all get their folders' verdicts
    Verify(verify::Verify),
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<ExitCode> {
    let client = Client::connect()?;
    match command {
        Command::Put { id, path, share, options } => {
            Upload::read(&path, &options)?.put(&client, &id, share).await?;
            print_stored(&client.get(&problem_path(&id)?).await?, json);
        }
        Command::List => list(client.get("/problems").await?, json),
        Command::Show { id } => show(&client.get(&problem_path(&id)?).await?, json)?,
        Command::Change { id, share, cpu_time_limit } => {
            let changes = Changes { shared_with: share, cpu_time_limit, ..Changes::default() };
            Client::send(client.request(Method::PATCH, &problem_path(&id)?).json(&changes)).await?;
            print_stored(&client.get(&problem_path(&id)?).await?, json);
        }
        Command::Delete { id } => {
            Client::send(client.request(Method::DELETE, &problem_path(&id)?)).await?;
            output::done(json, [json!({"id": id})], "id", "deleted");
        }
        Command::Regrade { id, outdated } => {
            let path = format!("{}/regrade?outdated={outdated}", problem_path(&id)?);
            return Ok(print_regraded(&Client::fetch(client.request(Method::POST, &path)).await?, json));
        }
        Command::Results { id, csv } => results::run(&client, &id, csv, json).await?,
        Command::Verify(verify) => return verify.run(&client, json).await,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_stored(problem: &ProblemDetails, json: bool) {
    if json {
        return output::json(problem);
    }
    print_warnings(&problem.warnings);
    let ProblemSummary { id, version, case_count, .. } = &problem.summary;
    output::line(format!("{id}: version {version:.12}, cases: {case_count}"));
}

fn list(list: ProblemList, json: bool) {
    if json {
        return output::json(&list);
    }
    let row = |problem: ProblemSummary| {
        vec![
            problem.id,
            format!("{:.12}", problem.version),
            problem.case_count.to_string(),
            indicatif::HumanBytes(problem.bytes).to_string(),
            problem.owner,
            problem.shared_with.unwrap_or_default().join(","),
            problem.name.unwrap_or_default(),
        ]
    };
    output::table(
        &["ID", "VERSION", "CASES", "SIZE", "OWNER", "SHARED WITH", "NAME"],
        list.problems.into_iter().map(row),
    );
}

fn show(problem: &ProblemDetails, json: bool) -> anyhow::Result<()> {
    let mut fields = serde_json::to_value(problem)?;
    if json {
        output::json(&fields);
        return Ok(());
    }
    print_warnings(&problem.warnings);
    let cases = fields.as_object_mut().and_then(|fields| {
        fields.remove("warnings");
        fields.remove("cases")
    });
    output::show(&fields, false);
    if let Some(cases) = cases {
        output::line("");
        let columns = [
            ("CASE", "/name"),
            ("GROUP", "/group"),
            ("HIDDEN", "/hidden"),
            ("INPUT BYTES", "/stdinBytes"),
            ("ANSWER BYTES", "/expectedOutputBytes"),
        ];
        output::list(&cases, &columns);
    }
    Ok(())
}

fn print_regraded(regraded: &RetriedRuns, json: bool) -> ExitCode {
    if json {
        output::json(regraded);
    } else {
        for refusal in &regraded.refusals {
            eprintln!("{}", output::printable(&format!("run {} keeps its result: {}", refusal.id, refusal.message)));
        }
        output::line(format!("queued again: {}, refused: {}", regraded.retried, regraded.refused));
    }
    if regraded.refused == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
