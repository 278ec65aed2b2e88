//! What the three translations share: the frame of a job, its way into the queue, and the wait for its outcome.

use std::{sync::Arc, time::Duration};

use actix_web::{
    HttpResponse,
    http::{StatusCode, header::ContentType},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    api::{ApiError, State, spooled},
    languages::SourceFile,
    model::{
        InvalidField,
        run::{Dialect, RunStatus, RunSummary},
    },
    runs::{
        InstalledLanguage, JobSubmission, RunError, Runs, ShownRun, Submitter, View,
        job::{Case, Data, File, Job, Runtime, Step},
        outcome::Outcome,
    },
    spool::Spooled,
};

const DEFAULT_COMPILE_TIME: Duration = Duration::from_secs(30);
/// The bound on a command with its arguments. It is well under what `execve` takes.
const MAX_LINE_BYTES: usize = 64 << 10;

/// A job in `installed` with one case, which gets `stdin`.
pub fn job(installed: &InstalledLanguage, files: Vec<File>, compile: Option<Step>, run: Step, stdin: Vec<u8>) -> Job {
    Job {
        files,
        compile,
        // In the three servers, a job is over when its first process is.
        run: Step { ends_with_command: true, ..run },
        cases: vec![Case { name: "1".into(), stdin: stdin.into(), ..Case::default() }],
        runtime: Some(Runtime { language: installed.language.id.clone(), ..Runtime::default() }),
        ..Job::default()
    }
}

/// Lets a job's compiler have its language's prepared files, unless the client has chosen flags that they might not fit.
pub fn allow_prepared_files(mut job: Job, installed: &InstalledLanguage, has_usual_flags: bool) -> Job {
    if let Some(runtime) = job.runtime.as_mut().filter(|_| has_usual_flags) {
        runtime.preparation.clone_from(&installed.language.prepare);
    }
    job
}

/// The time that a language's compiler gets in the native API.
pub fn compile_time(installed: &InstalledLanguage) -> Duration {
    installed.language.compile_time_limit.map_or(DEFAULT_COMPILE_TIME, |limit| Duration::from_secs(limit.into()))
}

pub fn as_source(file: &File) -> SourceFile<'_> {
    SourceFile { path: &file.path, content: bytes_of(&file.content) }
}

fn bytes_of(data: &Data) -> &[u8] {
    data.inline().map_or(&[], |bytes| bytes)
}

/// Checks that a runner can start the job's commands. `field` names what the client has added to them.
pub fn check_commands(job: &Job, field: &str) -> Result<(), InvalidField> {
    let mut lines = job.compile.iter().chain([&job.run]).map(Step::line);
    if lines.any(|line| line.len() > MAX_LINE_BYTES || line.contains('\0')) {
        return Err(InvalidField::new(
            field,
            format!("must make commands of at most {MAX_LINE_BYTES} bytes without NUL"),
        ));
    }
    Ok(())
}

/// Describes a job in the fields of a native request, which is how the console and `GET /runs/{id}/request` show it.
/// Only the first `shown_files` files are listed.
pub fn describe(job: &Job, shown_files: usize) -> Value {
    let show = |file: &File| match str::from_utf8(bytes_of(&file.content)) {
        Ok(text) => json!({"path": file.path, "text": text}),
        Err(_) => json!({"path": file.path, "content": STANDARD.encode(bytes_of(&file.content))}),
    };
    let text = |data: &Data| String::from_utf8_lossy(bytes_of(data)).into_owned();
    json!({
        "language": job.runtime.as_ref().map(|runtime| &runtime.language),
        "files": job.files.iter().take(shown_files).map(show).collect::<Vec<_>>(),
        "compile": job.compile.as_ref().map(Step::line),
        "command": job.run.line(),
        "stdin": text(&job.cases[0].stdin),
        "expectedOutput": job.cases[0].expected.as_ref().map(text),
    })
}

/// Makes a job ready for the queue. `metadata` is an object, whose `language` is the API's own name for the language.
pub fn submission(
    dialect: Dialect,
    installed: &InstalledLanguage,
    mut metadata: Value,
    job: Job,
    request: &Value,
) -> JobSubmission {
    metadata["api"] = dialect.as_str().into();
    JobSubmission {
        // Judge0's SDK takes only a UUID of version 4 as a token.
        id: if dialect == Dialect::Judge0 { Uuid::new_v4() } else { Uuid::now_v7() },
        dialect,
        job,
        environment: installed.environment.clone(),
        request: request.to_string().into(),
        metadata: Some(metadata.to_string()),
        callback: None,
    }
}

/// A queued run whose only reader is the request that waits for it. Dropping it cancels a run that has not ended.
pub struct AwaitedRun {
    runs: Runs,
    id: Uuid,
    has_ended: bool,
}

impl AwaitedRun {
    pub async fn submit(runs: &Runs, submitter: &Submitter, submission: JobSubmission) -> Result<Self, RunError> {
        let id = runs.submit_job(submitter, submission).await?.id;
        Ok(Self { runs: runs.clone(), id, has_ended: false })
    }

    /// Waits for the outcome, and answers with what `render` makes of it. Gives `None` if the run has not started
    /// within `queue_time`.
    pub async fn answer<T: Serialize>(
        mut self,
        state: &State,
        queue_time: Duration,
        render: impl Fn(&Outcome) -> T + Send + Sync + 'static,
    ) -> Result<Option<HttpResponse>, ApiError> {
        let view = AnswerView(Arc::new(move |outcome| serde_json::to_vec(&render(outcome)).expect("it is valid JSON")));
        loop {
            let ShownRun { status, body } = self.runs.show(self.id, None, Some(queue_time), view.clone()).await?;
            self.has_ended = status.has_ended();
            match status {
                RunStatus::Done => return Ok(Some(json_answer(StatusCode::OK, body))),
                RunStatus::Failed => {
                    return Err(ApiError::internal(self.runs.summary(self.id, None).await?.error.unwrap_or_default()));
                }
                RunStatus::Cancelled => return Err(ApiError::unavailable("the run was cancelled")),
                _ if state.stopping.is_cancelled() => return Err(ApiError::unavailable("the server is stopping")),
                // The run may have started since it was read.
                RunStatus::Queued if self.runs.cancel_unstarted(self.id, None).await? => return Ok(None),
                RunStatus::Queued | RunStatus::Running => {}
            }
        }
    }
}

type Render = dyn Fn(&Outcome) -> Vec<u8> + Send + Sync;

/// Shows a run that is done as the answer to the request that made it.
#[derive(Clone)]
struct AnswerView(Arc<Render>);

impl View for AnswerView {
    fn name(&self) -> String {
        "answer".into()
    }

    fn render(self, _: RunSummary, outcome: Option<Outcome>) -> Result<Vec<u8>, RunError> {
        Ok(outcome.map(|outcome| self.0(&outcome)).unwrap_or_default())
    }
}

pub fn json_answer(status: StatusCode, body: Spooled) -> HttpResponse {
    HttpResponse::build(status).content_type(ContentType::json()).body(spooled::body(body))
}

impl Drop for AwaitedRun {
    fn drop(&mut self) {
        if !self.has_ended {
            let (runs, id) = (self.runs.clone(), self.id);
            tokio::spawn(async move { runs.delete(id, None, false).await });
        }
    }
}

/// The built-in entry for C, as if an environment served it.
#[cfg(test)]
pub fn installed_c() -> [InstalledLanguage; 1] {
    let language = crate::languages::Catalogue::load(None).unwrap().find("c").unwrap().clone();
    [InstalledLanguage { language, version: "12.2".into(), environment: Default::default() }]
}
