//! The content of one version of a problem.

use std::{collections::HashSet, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    config::RunSettings,
    model::{EnvironmentSpec, InvalidField, Megabytes, blob::Blob},
    runs::job::{Data, Job, Patterns, Task},
};

/// The memory that the package format assumes for a solution, a compiler and a validator.
pub(super) const FORMAT_MEMORY: Megabytes = Megabytes(2048);
/// Data up to this size stays in the definition, since a reference to a blob is about as long.
pub(super) const MAX_INLINE_BYTES: u64 = 128;

/// All that decides a problem's grades. It is stored by the names of its fields, so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Definition {
    pub task: Task,
    /// A package's title.
    pub name: Option<String>,
    /// The package gives no time limit, and none has been set since.
    pub has_default_time_limit: bool,
    /// The memory limit of a package that gives none. It is lowered to the environment's.
    pub default_memory: Option<Megabytes>,
    /// The memory that a package asks for its compilers and validators, by the key of `limits` that does so.
    pub asked_memory: Vec<(String, Megabytes)>,
    /// What the import found that does not apply as written.
    pub warnings: Vec<String>,
}

/// What can be changed without sending a problem's data again. A field that is absent stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = ProblemChanges, example = json!({"cpuTimeLimit": 2}))]
pub struct Changes {
    /// The names of further tokens that may list the problem and submit to it. It is no part of the version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_with: Option<Vec<String>>,
    /// Seconds of CPU time for each case. The limit on wall time becomes twice that.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    pub cpu_time_limit: Option<f64>,
    /// The cases after the first one that fails are skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_on_failure: Option<bool>,
}

impl Definition {
    /// Makes the changes that concern the content.
    pub(super) fn apply(&mut self, changes: &Changes, settings: &RunSettings) -> Result<(), InvalidField> {
        if let Some(seconds) = changes.cpu_time_limit {
            self.set_time_limit("cpuTimeLimit", seconds, settings)?;
        }
        self.task.job.stop_on_failure = changes.stop_on_failure.unwrap_or(self.task.job.stop_on_failure);
        Ok(())
    }

    /// Limits each case's CPU time, and its wall time to twice that. An error names `field`.
    pub(super) fn set_time_limit(
        &mut self,
        field: &str,
        seconds: f64,
        settings: &RunSettings,
    ) -> Result<(), InvalidField> {
        let limit = time_limit(field, seconds, settings)?;
        self.task.job.run.cpu_time_limit = Some(limit);
        self.task.job.run.time_limit = 2 * limit;
        self.has_default_time_limit = false;
        Ok(())
    }

    pub(super) fn set_accept(&mut self, accept: Option<Vec<String>>) -> Result<(), InvalidField> {
        if let Some(patterns) = &accept {
            if patterns.is_empty() {
                return Err(InvalidField::new("accept", "must have at least one pattern, or be left out"));
            }
            let renamed =
                |error: InvalidField| InvalidField::new(error.field.replace("collect", "accept"), error.problem);
            Patterns::compile(patterns).map_err(renamed)?;
        }
        self.task.accept = accept;
        Ok(())
    }

    /// Gives one of its jobs the limits that depend on the environment.
    pub fn fit(&self, job: &mut Job, environment: &EnvironmentSpec) {
        job.memory_limit = job.memory_limit.or(self.default_memory.filter(|usual| *usual < environment.memory_limit));
    }

    /// The blobs that it refers to, each once.
    pub(super) fn blobs(&self) -> HashSet<Blob> {
        self.task.data().filter_map(Data::blob).copied().collect()
    }
}

/// Checks a number of seconds against the server's bound.
pub(super) fn time_limit(field: &str, seconds: f64, settings: &RunSettings) -> Result<Duration, InvalidField> {
    let longest = settings.longest_time_limit;
    if !(0.001..=longest.max as f64).contains(&seconds) {
        return Err(InvalidField::new(field, format!("must be a number of seconds from 0.001 to {longest}")));
    }
    Ok(Duration::from_secs_f64(seconds))
}
