//! Compares a problem with the environments in which its runs may be graded.

use std::sync::Arc;

use super::definition::Definition;
use crate::model::{Environment, EnvironmentSpec, InvalidField, Megabytes};

impl Definition {
    /// Refuses a problem that none of its possible environments could grade.
    pub(super) fn check_fits(&self, environments: &[Arc<Environment>]) -> Result<(), InvalidField> {
        let candidates = self.candidates(environments);
        if let Some(id) = self.task.environment.filter(|_| candidates.is_empty()) {
            let problem = format!("there is no environment {id}, or this token may not use it");
            return Err(InvalidField::new("executionEnvironmentId", problem));
        }
        let largest = candidates.into_iter().max_by_key(|environment| environment.memory_limit);
        largest.map_or(Ok(()), |environment| self.task.job.check_memory(environment))
    }

    /// Tells of each value that does not apply as it is written.
    pub(super) fn warnings(&self, environments: &[Arc<Environment>]) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        if let Some(limit) = self.task.job.run.cpu_time_limit.filter(|_| self.has_default_time_limit) {
            warnings.push(format!(
                "the package gives no time limit, so {} s apply until `tidepool problems verify` has derived one",
                limit.as_secs()
            ));
        }
        let candidates = self.candidates(environments);
        let smaller = |Megabytes(wanted): Megabytes| {
            let smaller = candidates.iter().filter(|environment| environment.memory_limit.0 < wanted);
            let named: Vec<_> =
                smaller.map(|found| format!("{} MB in environment {}", found.memory_limit.0, found.id)).collect();
            (!named.is_empty()).then(|| (wanted, named.join(", ")))
        };
        if let Some((usual, lowered)) = self.default_memory.and_then(smaller) {
            warnings.push(format!("the format's default memory limit of {usual} MB is lowered to {lowered}"));
        }
        for (key, memory) in &self.asked_memory {
            if let Some((asked, lowered)) = smaller(*memory) {
                warnings.push(format!("limits.{key} of {asked} MB is lowered to {lowered}"));
            }
        }
        if let Some((limit, available)) = self.task.job.memory_limit.and_then(smaller) {
            warnings
                .push(format!("the memory limit is {limit} MB, so runs are refused where there are only {available}"));
        }
        warnings
    }

    fn candidates<'a>(&self, environments: &'a [Arc<Environment>]) -> Vec<&'a EnvironmentSpec> {
        let specs = environments.iter().map(|environment| &environment.spec);
        specs.filter(|spec| self.task.environment.is_none_or(|id| id == spec.id)).collect()
    }
}
