//! Holds a new job to the server's limits and to those of its environment.
//!
//! These checks run only at submission, so a job that was accepted stays valid when a setting changes.

use std::{collections::HashMap, fmt};

use super::{data::Data, file::File, spec::Job, step::StreamLimit, task::Task};
use crate::{
    config::{Limit, RunSettings, variable},
    model::{EnvironmentSpec, InvalidField},
};

/// What a problem's case may print unless it says so, or has answers of more than half this size.
const PROBLEM_OUTPUT_BYTES: u64 = 8 << 20;

/// The bytes that a step may print on stdout, and the field or setting that says so.
#[derive(Clone, Debug)]
pub struct StdoutLimit {
    pub bytes: usize,
    pub source: String,
}

impl From<StreamLimit> for StdoutLimit {
    fn from(limit: StreamLimit) -> Self {
        Self { bytes: limit.bytes() as usize, source: "the request's".into() }
    }
}

impl fmt::Display for StdoutLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ({})", self.bytes, self.source)
    }
}

impl Task {
    pub fn check_limits(&self, settings: &RunSettings) -> Result<(), InvalidField> {
        self.job.check_within(settings, settings.problem_output_size, self.job.problem_stdout_limit(settings))
    }
}

impl Job {
    pub fn check_limits(&self, settings: &RunSettings) -> Result<(), InvalidField> {
        let server_limit = if self.problem.is_some() { settings.problem_output_size } else { settings.output_size };
        self.check_within(settings, server_limit, self.stdout_limit(settings))
    }

    fn check_within(
        &self,
        settings: &RunSettings,
        server_limit: Limit,
        stdout: StdoutLimit,
    ) -> Result<(), InvalidField> {
        check_case_count(self.cases.len(), settings)?;
        let case_files: usize = self.cases.iter().map(|case| case.files.len()).sum();
        let checker_files: usize = self.judging_programs().map(|checker| checker.files.len()).sum();
        check_file_count(self.files.len() + case_files + checker_files, settings)?;

        if let Some(limit) = self.output_limit.filter(|limit| *limit > server_limit.max) {
            return Err(InvalidField::new(
                "outputLimit",
                format!("is {limit}, and the server's limit is {server_limit}"),
            ));
        }
        // A checker may make any use of an answer.
        let is_compared = self.judging_programs().next().is_none();
        for (index, case) in self.cases.iter().enumerate().filter(|_| is_compared) {
            if case.expected.as_ref().is_some_and(|expected| expected.len() > stdout.bytes as u64) {
                let problem = format!("has more bytes than a case may print, which is {stdout}");
                let field = if self.cases.len() == 1 {
                    "expectedOutput".into()
                } else {
                    format!("cases[{index}].expectedOutput")
                };
                return Err(InvalidField::new(field, problem));
            }
        }
        Ok(())
    }

    /// Checks that a runner of `environment`, whose disk holds `disk_bytes`, can carry the job out.
    pub fn check_fits(&self, environment: &EnvironmentSpec, disk_bytes: Option<u64>) -> Result<(), InvalidField> {
        self.check_memory(environment)?;
        self.check_runner_count(environment)?;
        let file_bytes = self.peak_file_bytes();
        if let Some(disk_bytes) = disk_bytes.filter(|disk_bytes| file_bytes > *disk_bytes) {
            let problem = format!(
                "have {file_bytes} bytes, and a runner's disk holds {disk_bytes} (the environment's diskLimit)"
            );
            return Err(InvalidField::new("files", problem));
        }
        Ok(())
    }

    /// Checks that `environment` can give the job's checkers a runner beside the learner's.
    pub fn check_runner_count(&self, environment: &EnvironmentSpec) -> Result<(), InvalidField> {
        let id = environment.id;
        let Some(first) = self.judging_programs().next() else { return Ok(()) };
        if environment.max_runners.is_some_and(|count| count < 2) && first.environment.is_none_or(|own| own == id) {
            let field = if self.interactor.is_some() { "interactor" } else { "checker" };
            return Err(InvalidField::new(
                field,
                format!("needs a second runner, and the maxRunners of environment {id} allows none"),
            ));
        }
        Ok(())
    }

    /// Checks that the job asks for no more memory than a runner of `environment` has.
    pub fn check_memory(&self, environment: &EnvironmentSpec) -> Result<(), InvalidField> {
        let EnvironmentSpec { id, memory_limit: available, .. } = environment;
        if let Some(wanted) = self.memory_limit.filter(|wanted| wanted > available) {
            let problem = format!("is {} MB, and the limit of environment {id} is {} MB", wanted.0, available.0);
            return Err(InvalidField::new("memoryLimit", problem));
        }
        Ok(())
    }

    /// The limit on each case's stdout.
    pub fn stdout_limit(&self, settings: &RunSettings) -> StdoutLimit {
        if let Some(limit) = self.run.streams.stdout {
            return limit.into();
        }
        match self.output_limit {
            _ if self.problem.is_some() => self.problem_stdout_limit(settings),
            Some(bytes) => StdoutLimit { bytes: bytes as usize, source: "outputLimit".into() },
            None => StdoutLimit { bytes: settings.output_size.as_usize(), source: variable("runs.output_size") },
        }
    }

    fn problem_stdout_limit(&self, settings: &RunSettings) -> StdoutLimit {
        let bytes = self.output_limit.unwrap_or_else(|| {
            let answers = self.cases.iter().filter_map(|case| case.expected.as_ref());
            PROBLEM_OUTPUT_BYTES.max(2 * answers.map(Data::len).max().unwrap_or(0))
        });
        let server_limit = settings.problem_output_size;
        if bytes > server_limit.max {
            return StdoutLimit { bytes: server_limit.as_usize(), source: variable("runs.problem_output_size") };
        }
        StdoutLimit { bytes: bytes as usize, source: "the problem's outputLimit".into() }
    }

    /// The most bytes of files that are in the runner at once.
    fn peak_file_bytes(&self) -> u64 {
        let sizes: HashMap<&str, u64> = self.files.iter().map(|file| (&*file.path, file.content.len())).collect();
        let growth = |file: &File| file.content.len().saturating_sub(*sizes.get(&*file.path).unwrap_or(&0));
        let largest_growth = self.cases.iter().map(|case| case.files.iter().map(growth).sum::<u64>()).max();
        sizes.values().sum::<u64>() + largest_growth.unwrap_or(0)
    }
}

pub fn check_case_count(count: usize, settings: &RunSettings) -> Result<(), InvalidField> {
    if count > settings.cases.as_usize() {
        return Err(InvalidField::new("cases", format!("has {count}, and the limit is {}", settings.cases)));
    }
    Ok(())
}

pub fn check_file_count(count: usize, settings: &RunSettings) -> Result<(), InvalidField> {
    if count > settings.files.as_usize() {
        return Err(InvalidField::new("files", format!("are {count} in all, and the limit is {}", settings.files)));
    }
    Ok(())
}
