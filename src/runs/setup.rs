//! Tells a teacher what a run's cases were given: commands, files, limits, input and expected output.
//!
//! A job is deleted when its run ends, so it is made again from the run's request and its problem.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    error::RunError,
    job::{Case, Compare, Data, File, Job, Step},
    offload::offload_if_large,
    retry::read_request,
    service::Runs,
};
use crate::{
    model::run::RunSummary,
    problems::{JudgedBy, Problem, ProblemError, Requester},
    spool::Spooled,
};

/// What a run's cases are given, with all that its language and its problem supply.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSetup {
    /// The shell command that runs once, first.
    compile: Option<String>,
    /// The shell command of the cases that have none of their own.
    command: String,
    /// What every case finds in its workspace.
    files: Vec<SetupFile>,
    judged_by: JudgedBy,
    cases: Vec<CaseSetup>,
}

/// What one case is given. Times are in seconds.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct CaseSetup {
    name: String,
    /// Given where it is not the run's.
    command: Option<String>,
    /// Words that follow the command.
    arguments: Vec<String>,
    /// Added to the run's files.
    files: Vec<SetupFile>,
    time_limit: f64,
    cpu_time_limit: Option<f64>,
    stdin_bytes: u64,
    expected_output_bytes: Option<u64>,
    /// How white space counts in a comparison.
    compare: Compare,
}

/// A file without its content. A directory's path ends in a slash.
#[derive(Serialize, ToSchema)]
struct SetupFile {
    path: String,
    size: u64,
    readonly: bool,
}

/// One of the things that a case is given.
pub enum SetupPart {
    Stdin,
    ExpectedOutput,
    /// The file with this path: the case's own, or else the run's.
    File(String),
}

impl RunSetup {
    fn of(job: &Job) -> Self {
        Self {
            compile: job.compile.as_ref().map(Step::line),
            command: job.run.line(),
            files: job.files.iter().map(SetupFile::of).collect(),
            judged_by: JudgedBy::of(job),
            cases: job.cases.iter().map(|case| CaseSetup::of(job, case)).collect(),
        }
    }
}

impl CaseSetup {
    fn of(job: &Job, case: &Case) -> Self {
        let step = job.step_of(case);
        Self {
            name: case.name.clone(),
            command: case.command.clone(),
            arguments: case.arguments.clone(),
            files: case.files.iter().map(SetupFile::of).collect(),
            time_limit: step.time_limit.as_secs_f64(),
            cpu_time_limit: step.cpu_time_limit.map(|limit| limit.as_secs_f64()),
            stdin_bytes: case.stdin.len(),
            expected_output_bytes: case.expected.as_ref().map(Data::len),
            compare: match case.validator_flags {
                Some(flags) if flags.space_change_sensitive => Compare::Exact,
                Some(_) => Compare::Tokens,
                None => job.compare,
            },
        }
    }
}

impl SetupFile {
    fn of(file: &File) -> Self {
        Self { path: file.path.clone(), size: file.content.len(), readonly: file.readonly }
    }
}

impl SetupPart {
    fn of<'a>(&self, job: &'a Job, case: &'a Case) -> Option<&'a Data> {
        match self {
            Self::Stdin => Some(&case.stdin),
            Self::ExpectedOutput => case.expected.as_ref(),
            Self::File(path) => {
                case.files.iter().chain(&job.files).find(|file| file.path == *path).map(|file| &file.content)
            }
        }
    }
}

impl Runs {
    /// A run's `RunSetup` as JSON. The caller has checked that its reader may see hidden cases.
    pub async fn show_setup(&self, id: Uuid) -> Result<Spooled, RunError> {
        let run = self.summary(id, None).await?;
        let room = self.spool().reserve(run.teacher(), run.stored_bytes).await?;
        let (job, _) = self.job_again(id, &run).await?;
        let json = serde_json::to_vec(&RunSetup::of(&job)).expect("a setup is valid JSON");
        Ok(self.spool().keep(room, json).await)
    }

    /// The size and the bytes of one part of a case, whose `number` counts from 1. The caller checks as for `show_setup`.
    pub async fn setup_data(
        &self,
        id: Uuid,
        number: usize,
        part: SetupPart,
    ) -> Result<(u64, BoxStream<'static, io::Result<Bytes>>), RunError> {
        let run = self.summary(id, None).await?;
        let room = self.spool().reserve(run.teacher(), run.stored_bytes).await?;
        let (job, _holds_data) = self.job_again(id, &run).await?;
        let case = number.checked_sub(1).and_then(|index| job.cases.get(index));
        let data = case.and_then(|case| part.of(&job, case)).ok_or(RunError::UnknownPart)?;
        match data.inline() {
            Some(bytes) => Ok((data.len(), self.spool().keep(room, bytes.to_vec()).await.chunks().boxed())),
            None => Ok(self.problems().await?.stream(data).await?),
        }
    }

    /// Makes a run's job as its admission did. Also gives its problem, whose data is kept while that is held.
    async fn job_again(&self, id: Uuid, run: &RunSummary) -> Result<(Job, Option<Arc<Problem>>), RunError> {
        if let Some(dialect) = run.dialect {
            let api = dialect.as_str();
            return Err(RunError::Conflict(format!("the run came through {api}: its request has what it was given")));
        }
        let body = Bytes::from(self.request(id, None).await?.1);
        let mut request = read_request(&body).await?;
        // A regrade may have moved the run out of the environment that its request names.
        request.execution_environment_id = Some(run.execution_environment_id);
        let problem = self.problem_of(run).await?.map(Arc::new);
        problem.iter().for_each(|problem| request.apply_defaults(&problem.definition.task));
        let language = request.language.as_deref().map(|name| self.language(name)).transpose()?;
        let (catalogue, teachers_half) = (self.catalogue().clone(), problem.clone());
        let job = offload_if_large(request.effort(body.len()), move || match teachers_half {
            Some(problem) => request.into_job_for(language.as_deref(), &problem.definition.task, problem.version()),
            None => request.into_job(language.as_deref(), &catalogue),
        });
        Ok((job.await?, problem))
    }

    /// The run's problem, if it has one. Only a problem's newest version is kept.
    async fn problem_of(&self, run: &RunSummary) -> Result<Option<Problem>, RunError> {
        let Some(id) = &run.problem else { return Ok(None) };
        let teacher = Requester { name: run.teacher().into(), is_admin: false };
        match self.problems().await?.get(&teacher, id).await {
            Ok(problem) if run.problem_version == Some(problem.version().version) => Ok(Some(problem)),
            Ok(_) | Err(ProblemError::Unknown(_)) => Err(RunError::ProblemReplaced),
            Err(error) => Err(error.into()),
        }
    }
}
