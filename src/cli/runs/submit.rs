//! `tidepool runs submit`.

use std::{
    fs,
    path::{Component, Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::{
    cases, language,
    problem::{move_to_top, problem_path},
    result::{ended, print_accepted, report},
    sources,
};
use crate::{
    cli::{client::Client, output},
    languages::Catalogue,
    model::{EnvironmentId, run::Metadata},
    problems::ProblemDetails,
    runs::{Compare, LanguageList, RunReport, RunRequest},
};

pub const DEFAULT_ENVIRONMENT: EnvironmentId = EnvironmentId(0);

#[derive(clap::Args)]
pub struct Submit {
    /// Source files and folders
    files: Vec<PathBuf>,
    /// The environment's id [default: the first that serves the language, or else 0]
    #[arg(short, long)]
    env: Option<EnvironmentId>,
    /// One of `tidepool languages`. Without --command, the files' names tell it
    #[arg(short, long)]
    language: Option<String>,
    /// A stored problem, which supplies the cases and limits
    #[arg(short, long, value_name = "ID", conflicts_with = "cases")]
    problem: Option<String>,
    /// A folder of NAME.in files, each with its NAME.out or NAME.ans
    #[arg(long, value_name = "FOLDER")]
    cases: Option<PathBuf>,
    /// The shell command for each case. By default the language's
    #[arg(short, long)]
    command: Option<String>,
    /// A shell command that runs once, before the cases
    #[arg(long, value_name = "COMMAND")]
    compile: Option<String>,
    /// Wall time for each case [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = finite)]
    time_limit: Option<f64>,
    /// CPU time for each case
    #[arg(long, value_name = "SECONDS", value_parser = finite)]
    cpu_time_limit: Option<f64>,
    /// Wall time for compiling [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = finite)]
    compile_time_limit: Option<f64>,
    /// Memory for each case [default: the environment's]
    #[arg(long, value_name = "MB")]
    memory_limit: Option<u32>,
    /// The most that each case may print on stdout [default: the server's limit]
    #[arg(long, value_name = "BYTES")]
    output_limit: Option<u64>,
    /// Skip the cases after the first one that fails
    #[arg(long)]
    stop_on_failure: bool,
    /// How output is compared [default: lines]
    #[arg(long, value_name = "lines|exact|tokens", value_parser = comparison)]
    compare: Option<Compare>,
    /// How far numbers may be off; implies --compare tokens
    #[arg(long, value_parser = finite)]
    tolerance: Option<f64>,
    /// Leave line ends and byte-order marks as they are
    #[arg(long)]
    raw: bool,
    /// Return the files that match, after each case
    #[arg(long, value_name = "PATTERN")]
    collect: Vec<String>,
    /// Write the collected files to FOLDER/CASE/PATH
    #[arg(long, value_name = "FOLDER", requires = "collect", conflicts_with = "no_wait")]
    save: Option<PathBuf>,
    /// 1 to 100, higher first [default: 50]
    #[arg(long)]
    priority: Option<u8>,
    /// Runs with the same key go one at a time
    #[arg(long)]
    key: Option<String>,
    /// Data that comes back with the result, such as student=ada
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    metadata: Vec<(String, String)>,
    /// Print the run's id, and do not wait
    #[arg(long)]
    no_wait: bool,
}

/// JSON would turn anything else into `null`, which means no limit.
pub fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("must be a number such as 2.5")
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("must be NAME=VALUE")
}

fn comparison(text: &str) -> Result<Compare, serde_json::Error> {
    serde_json::from_value(text.to_lowercase().into())
}

impl Submit {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<ExitCode> {
        // `cases::read` tells what is wrong with anything but a folder.
        let answers = self.cases.as_deref().filter(|folder| folder.is_dir()).map(cases::answers).transpose()?;
        let mut files = sources::read(&self.files, &answers.unwrap_or_default())?;
        let mut environment = self.env;
        let mut language = self.language;
        let mut has_command = self.command.is_some();
        if let Some(id) = &self.problem {
            let problem: ProblemDetails = client.get(&problem_path(id)?).await?;
            move_to_top(&mut files, &problem);
            has_command |= problem.has_command;
            environment = environment.or(problem.execution_environment_id);
            if let [only] = &problem.languages[..] {
                language.get_or_insert_with(|| only.clone());
            }
        }
        if language.is_some() || !has_command {
            let served = client.get::<LanguageList>("/languages").await?.languages;
            let built_in = Catalogue::load(None)?;
            let name = language.map_or_else(|| language::detect(&files, &served, &built_in), Ok)?;
            // A language that no environment lists is tried in the default one.
            let known = built_in.find(&name).map(|language| &language.id);
            if known.is_some_and(|id| served.iter().all(|language| language.id != *id)) {
                environment.get_or_insert(DEFAULT_ENVIRONMENT);
            }
            language = Some(name);
        } else {
            environment.get_or_insert(DEFAULT_ENVIRONMENT);
        }
        let metadata: Metadata = self.metadata.into_iter().map(|(name, value)| (name, value.into())).collect();
        let request = RunRequest {
            problem: self.problem,
            execution_environment_id: environment,
            language,
            files: Some(files),
            compile: self.compile,
            command: self.command,
            cases: self.cases.map(|folder| cases::read(&folder, self.raw, &self.files)).transpose()?,
            memory_limit: self.memory_limit,
            output_limit: self.output_limit,
            normalize: self.raw.then_some(false),
            stop_on_failure: self.stop_on_failure.then_some(true),
            time_limit: self.time_limit,
            cpu_time_limit: self.cpu_time_limit,
            compile_time_limit: self.compile_time_limit,
            collect: Some(self.collect),
            compare: self.compare.or(self.tolerance.map(|_| Compare::Tokens)),
            tolerance: self.tolerance,
            priority: self.priority,
            key: self.key,
            metadata: Some(metadata).filter(|metadata| !metadata.is_empty()),
            ..RunRequest::default()
        };
        let accepted: Value = Client::fetch(client.request(Method::POST, "/runs").json(&request)).await?;
        if self.no_wait {
            print_accepted(&accepted, json);
            return Ok(ExitCode::SUCCESS);
        }
        let run = ended(client, &output::cell(&accepted["id"])).await?;
        let code = report(&run, json)?;
        if let Some(folder) = self.save {
            save(&RunReport::deserialize(&run)?, &folder)?;
        }
        Ok(code)
    }
}

fn save(report: &RunReport, folder: &Path) -> anyhow::Result<()> {
    for file in report.files.iter().filter(|file| !file.truncated) {
        let relative = Path::new(&file.case).join(&file.path);
        // The name comes from a sandbox.
        let inside = relative.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(inside, "the collected file {} would lie outside {}", relative.display(), folder.display());
        let (path, content) = (folder.join(relative), STANDARD.decode(&file.content)?);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, content));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    if report.truncated {
        eprintln!("the result passed a limit on its size, so files may be missing from {}", folder.display());
    }
    Ok(())
}
