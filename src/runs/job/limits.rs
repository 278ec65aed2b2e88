//! Holds a new job to the server's limits and to those of its environment.
//!
//! These checks run only at submission, so a job that was accepted stays valid when a setting changes.

use std::{collections::HashMap, fmt};

use super::spec::{File, Job};
use crate::{
    config::{RunSettings, variable},
    model::{EnvironmentSpec, InvalidField},
};

/// The bytes that a step may print on stdout, and the field or setting that says so.
#[derive(Clone, Debug)]
pub struct StdoutLimit {
    pub bytes: usize,
    pub source: String,
}

impl fmt::Display for StdoutLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ({})", self.bytes, self.source)
    }
}

impl Job {
    pub fn check_limits(&self, settings: &RunSettings) -> Result<(), InvalidField> {
        check_case_count(self.cases.len(), settings)?;
        let case_files: usize = self.cases.iter().map(|case| case.files.len()).sum();
        check_file_count(self.files.len() + case_files, settings)?;

        let server_limit = settings.output_size;
        if let Some(limit) = self.output_limit.filter(|limit| *limit > server_limit.max) {
            return Err(InvalidField::new(
                "outputLimit",
                format!("is {limit}, and the server's limit is {server_limit}"),
            ));
        }
        for (index, case) in self.cases.iter().enumerate() {
            if case.expected.as_ref().is_some_and(|expected| expected.len() > self.stdout_limit(settings).bytes) {
                let problem = format!("has more bytes than a case may print, which is {}", self.stdout_limit(settings));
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
        let file_bytes = self.peak_file_bytes();
        if let Some(disk_bytes) = disk_bytes.filter(|disk_bytes| file_bytes > *disk_bytes) {
            let problem = format!(
                "have {file_bytes} bytes, and a runner's disk holds {disk_bytes} (the environment's diskLimit)"
            );
            return Err(InvalidField::new("files", problem));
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
        match self.output_limit {
            Some(bytes) => StdoutLimit { bytes: bytes as usize, source: "outputLimit".into() },
            None => StdoutLimit { bytes: settings.output_size.as_usize(), source: variable("runs.output_size") },
        }
    }

    /// The most bytes of files that are in the runner at once.
    fn peak_file_bytes(&self) -> u64 {
        let sizes: HashMap<&str, usize> = self.files.iter().map(|file| (&*file.path, file.content.len())).collect();
        let growth = |file: &File| file.content.len().saturating_sub(*sizes.get(&*file.path).unwrap_or(&0));
        let largest_growth = self.cases.iter().map(|case| case.files.iter().map(growth).sum::<usize>()).max();
        (sizes.values().sum::<usize>() + largest_growth.unwrap_or(0)) as u64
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
