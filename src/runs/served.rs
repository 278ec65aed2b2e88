//! Tells which environments serve which languages, and chooses the environment of a run.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{error::RunError, job::Job, native::find_language, service::Runs, submitter::Submitter};
use crate::{
    languages::{Catalogue, Language, SourceFile, default_variables},
    model::{Environment, EnvironmentId, InvalidField, PreparationState},
    pool::{Pool, PoolError},
};

/// The languages that a token can run.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LanguageList {
    /// One entry for each language and environment, sorted by both ids. A language's first entry is its default.
    pub languages: Vec<ServedLanguage>,
}

/// A language in one environment.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServedLanguage {
    pub id: String,
    pub name: String,
    pub version: String,
    pub execution_environment_id: EnvironmentId,
    /// The endings of its source files, without the dot.
    pub suffixes: Vec<String>,
    /// The name under which a run's `source` is stored.
    pub source_name: String,
    /// The shell command that compiles or checks a source with that name.
    pub compile: Option<String>,
    /// The shell command that runs it.
    pub command: String,
    /// The variables that those commands need.
    pub variables: BTreeMap<String, String>,
    /// Given for a language that prepares files for its compiler. Each worker has a state of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub preparation: Option<PreparationState>,
}

/// A language of the catalogue, in one environment that has it.
#[derive(Clone)]
pub struct InstalledLanguage {
    pub language: Arc<Language>,
    pub version: String,
    pub environment: Arc<Environment>,
}

impl ServedLanguage {
    fn new(InstalledLanguage { language, version, environment }: &InstalledLanguage, pool: &Pool) -> Self {
        let source = [SourceFile { path: &language.source_name, content: b"" }];
        let expand = |template| language.expand(template, &source).expect("the usual name is that of a source");
        Self {
            id: language.id.clone(),
            name: language.name.clone(),
            version: version.into(),
            execution_environment_id: environment.spec.id,
            suffixes: language.suffixes.clone(),
            source_name: language.source_name.clone(),
            compile: language.compile.as_deref().map(expand),
            command: expand(&language.command),
            variables: default_variables(environment.spec.memory_limit).into_iter().collect(),
            preparation: language.prepare.as_ref().map(|how| pool.prepared_files(environment, &language.id, how).state),
        }
    }
}

impl Runs {
    /// Lists the languages that `submitter` can run.
    pub async fn languages(&self, submitter: &Submitter) -> Result<LanguageList, RunError> {
        let installed = self.installed_languages(submitter).await?;
        Ok(LanguageList { languages: installed.iter().map(|one| ServedLanguage::new(one, &self.0.pool)).collect() })
    }

    /// Each language in each environment that `submitter` may use, sorted by both ids.
    pub async fn installed_languages(&self, submitter: &Submitter) -> Result<Vec<InstalledLanguage>, RunError> {
        let environments = self.environments_of(submitter).await?;
        let mut languages = Vec::new();
        for language in self.0.catalogue.languages() {
            for environment in &environments {
                if let Some(version) = environment.pin.languages.get(&language.id).cloned() {
                    languages.push(InstalledLanguage {
                        language: language.clone(),
                        version,
                        environment: environment.clone(),
                    });
                }
            }
        }
        Ok(languages)
    }

    /// Every language that the server knows, installed or not.
    pub fn catalogue(&self) -> &Catalogue {
        &self.0.catalogue
    }

    /// Looks a run's `language` up in the catalogue.
    pub(super) fn language(&self, name: &str) -> Result<Arc<Language>, InvalidField> {
        find_language(&self.0.catalogue, name).cloned()
    }

    /// The environment that a run asks for, or else the first one that serves its language.
    pub(super) async fn choose_environment(
        &self,
        submitter: &Submitter,
        wanted: Option<EnvironmentId>,
        language: Option<&str>,
    ) -> Result<Arc<Environment>, RunError> {
        match (wanted, language) {
            (Some(id), _) => self.named_environment(id, language).await,
            (None, Some(language)) => self.default_environment(submitter, language).await,
            (None, None) => {
                Err(InvalidField::new("executionEnvironmentId", "is required, unless a language supplies it").into())
            }
        }
    }

    /// Moves a job's checkers to another environment if its `own` does not serve their languages.
    ///
    /// A problem's checkers are the teacher's, so the submitter's caps do not apply to them.
    pub(super) async fn place_checkers(
        &self,
        submitter: &Submitter,
        job: &mut Job,
        own: &Environment,
    ) -> Result<(), RunError> {
        let languages: Vec<String> = job.judging_programs().filter_map(|program| program.language.clone()).collect();
        let serves_all =
            |environment: &Environment| languages.iter().all(|id| environment.pin.languages.contains_key(id));
        if own.spec.languages().is_empty() || serves_all(own) {
            return Ok(());
        }
        let environments = self.0.pool.stored_environments().await?;
        let mut usable =
            environments.iter().filter(|environment| job.problem.is_some() || submitter.may_use(environment.spec.id));
        let Some(other) = usable.find(|environment| serves_all(environment)) else {
            let field = if job.interactor.is_some() { "interactor.language" } else { "checker.language" };
            let problem =
                format!("no environment serves {}; add it to an environment's languages", join(languages.iter()));
            return Err(InvalidField::new(field, problem).into());
        };
        job.interactor
            .iter_mut()
            .chain(&mut job.checkers)
            .for_each(|program| program.environment = Some(other.spec.id));
        Ok(())
    }

    /// An environment that lists no `languages` is taken on trust for any language.
    async fn named_environment(&self, id: EnvironmentId, language: Option<&str>) -> Result<Arc<Environment>, RunError> {
        let environment = match self.0.pool.stored_environment(id).await {
            Err(PoolError::UnknownEnvironment) => return Err(RunError::UnknownEnvironment(id)),
            found => found?,
        };
        let served = &environment.pin.languages;
        if let Some(language) = language
            && !environment.spec.languages().is_empty()
            && !served.contains_key(language)
        {
            let problem = format!("environment {id} does not serve {language}; it serves {}", join(served.keys()));
            return Err(InvalidField::new("language", problem).into());
        }
        Ok(environment)
    }

    async fn default_environment(&self, submitter: &Submitter, language: &str) -> Result<Arc<Environment>, RunError> {
        let environments = self.environments_of(submitter).await?;
        environments.into_iter().find(|environment| environment.pin.languages.contains_key(language)).ok_or_else(|| {
            let problem =
                format!("no environment of this token serves {language}; add it to an environment's languages");
            InvalidField::new("language", problem).into()
        })
    }

    /// The environments that `submitter` may use, in the order of their ids.
    pub async fn environments_of(&self, submitter: &Submitter) -> Result<Vec<Arc<Environment>>, PoolError> {
        let mut environments = self.0.pool.stored_environments().await?;
        environments.retain(|environment| submitter.may_use(environment.spec.id));
        Ok(environments)
    }
}

fn join<'a>(ids: impl Iterator<Item = &'a String>) -> String {
    let ids: Vec<&str> = ids.map(String::as_str).collect();
    if ids.is_empty() { "none".into() } else { ids.join(", ") }
}
