//! Grades solutions against a problem that is stored only for that.

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::{
    languages::{Catalogue, SourceFile},
    model::EnvironmentId,
    problems::{Changes, ProblemDetails, package::Solution},
    runs::{LanguageList, Run, RunFile, RunRequest, ServedLanguage},
};

/// Runs that are queued at once. A token may have a cap on them.
const RUNS_AT_ONCE: usize = 4;

/// The start of the id of a problem that is stored only to be verified.
pub const TEMPORARY_PREFIX: &str = "verify-";

pub fn temporary_id() -> String {
    format!("{TEMPORARY_PREFIX}{}", uuid::Uuid::new_v4().simple())
}

/// What a trial asks of a server, as one token.
pub trait Grading {
    async fn problem(&self, id: &str) -> anyhow::Result<ProblemDetails>;

    async fn languages(&self) -> anyhow::Result<LanguageList>;

    async fn change(&self, id: &str, changes: Changes) -> anyhow::Result<()>;

    /// Submits a run, and gives it once it has ended, with hidden cases revealed.
    async fn grade(&self, request: RunRequest) -> anyhow::Result<Run>;
}

/// A stored problem, and the languages in which it can be solved here.
pub struct Trial<'a, G> {
    server: &'a G,
    catalogue: &'a Catalogue,
    pub problem: ProblemDetails,
    /// Empty if no environment lists its languages. Every language is then tried.
    served: Vec<ServedLanguage>,
}

impl<'a, G: Grading> Trial<'a, G> {
    pub async fn open(server: &'a G, catalogue: &'a Catalogue, id: &str) -> anyhow::Result<Self> {
        let problem = server.problem(id).await?;
        let mut served = server.languages().await?.languages;
        served.retain(|language| {
            problem.execution_environment_id.is_none_or(|id| id == language.execution_environment_id)
        });
        Ok(Self { server, catalogue, problem, served })
    }

    /// Says why a solution is not graded, if it is not.
    pub fn obstacle(&self, solution: &Solution) -> Option<String> {
        if solution.expectations.is_empty() {
            return Some("its folder stands for no verdict".into());
        }
        match &solution.language {
            _ if self.problem.has_command => None,
            Err(reason) => Some(format!("it {reason}")),
            Ok(id) if !self.problem.languages.is_empty() && !self.problem.languages.contains(id) => {
                Some(format!("the problem does not take {id}"))
            }
            Ok(id) if !self.served.is_empty() && self.served.iter().all(|language| language.id != *id) => {
                Some(format!("no environment serves {id}"))
            }
            Ok(_) if self.refuses_entry_point(solution) => {
                Some("its entrypoint needs a command, which a problem with languages or accept does not take".into())
            }
            Ok(_) => None,
        }
    }

    fn refuses_entry_point(&self, solution: &Solution) -> bool {
        let owns_commands = !self.problem.languages.is_empty() || self.problem.accept.is_some();
        owns_commands
            && solution.entry_point.is_some()
            && self.request(solution).is_ok_and(|request| request.command.is_some())
    }

    pub async fn set_time_limit(&self, seconds: f64, stop_on_failure: bool) -> anyhow::Result<()> {
        let changes =
            Changes { cpu_time_limit: Some(seconds), stop_on_failure: Some(stop_on_failure), shared_with: None };
        self.server.change(&self.problem.summary.id, changes).await
    }

    /// Grades solutions, and gives their runs in the same order, with hidden cases revealed.
    pub async fn grade(&self, solutions: &[&Solution]) -> anyhow::Result<Vec<Run>> {
        let grade = async |solution: &&Solution| {
            self.grade_one(solution).await.with_context(|| format!("cannot grade submissions/{}", solution.path))
        };
        stream::iter(solutions).map(grade).buffered(RUNS_AT_ONCE).try_collect().await
    }

    async fn grade_one(&self, solution: &Solution) -> anyhow::Result<Run> {
        self.server.grade(self.request(solution)?).await
    }

    fn request(&self, solution: &Solution) -> anyhow::Result<RunRequest> {
        let sources = solution
            .files
            .iter()
            .map(|file| SourceFile { path: &file.path, content: file.content.inline().map_or(&[], |bytes| bytes) });
        let sources: Vec<SourceFile> = sources.collect();
        let files = solution.files.iter().zip(&sources).map(|(file, source)| RunFile {
            path: file.path.clone(),
            content: Some(STANDARD.encode(source.content)),
            mode: Some(format!("{:o}", file.mode)),
            ..RunFile::default()
        });
        let language = solution.language.clone().ok().filter(|_| !self.problem.has_command);
        let has_language = language.is_some() || !self.problem.languages.is_empty();
        let needs_environment =
            self.problem.execution_environment_id.is_none() && (self.served.is_empty() || !has_language);
        let mut request = RunRequest {
            problem: Some(self.problem.summary.id.clone()),
            execution_environment_id: needs_environment.then_some(EnvironmentId::default()),
            language,
            files: Some(files.collect()),
            metadata: json!({"solution": solution.path}).as_object().cloned(),
            ..RunRequest::default()
        };
        self.start_at_entry_point(&mut request, solution, &sources)?;
        Ok(request)
    }

    /// Gives a request commands of its own, where its language's would start another file than the package names.
    fn start_at_entry_point(
        &self,
        request: &mut RunRequest,
        solution: &Solution,
        sources: &[SourceFile],
    ) -> anyhow::Result<()> {
        let language = request.language.as_ref().and_then(|id| self.catalogue.find(id));
        let Some((language, name)) = language.zip(solution.entry_point.as_ref()) else { return Ok(()) };
        // A class is named by its package and its file's stem.
        let is_named = |source: &&SourceFile| {
            source.path == name || source.path.rsplit_once('.').is_some_and(|(stem, _)| stem.replace('/', ".") == *name)
        };
        let Some(entry) = sources.iter().find(is_named) else { return Ok(()) };
        let expand = |template: &String| {
            language.expand(template, if template.contains("sources") { sources } else { std::slice::from_ref(entry) })
        };
        let templates = || language.compile.iter().chain([&language.command]);
        if templates().any(|template| language.expand(template, sources).ok() != expand(template).ok()) {
            request.compile = language.compile.as_ref().map(expand).transpose()?;
            request.command = Some(expand(&language.command)?);
        }
        Ok(())
    }
}
