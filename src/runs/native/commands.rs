//! Gives a request its commands: its own, or else those of its language.

use std::time::Duration;

use super::request::RunRequest;
use crate::{
    languages::{Language, SourceFile},
    model::InvalidField,
    runs::job::{File, Runtime, Step},
};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(10);
const DEFAULT_COMPILE_TIME_LIMIT: Duration = Duration::from_secs(30);
/// The bound on a command and on all variables. It is well under what `execve` takes, so no step fails for its size.
pub(super) const MAX_COMMAND_BYTES: usize = 64 << 10;

/// What a job runs.
pub(super) struct Commands {
    pub compile: Option<Step>,
    pub run: Step,
    pub runtime: Option<Runtime>,
}

impl RunRequest {
    pub(super) fn commands(&self, language: Option<&Language>, files: &[File]) -> Result<Commands, InvalidField> {
        let files: Vec<_> = files.iter().map(|file| SourceFile { path: &file.path, content: &file.content }).collect();
        let expand = |language: &Language, template: &str| {
            language.expand(template, &files).map_err(|error| InvalidField::new("files", error.to_string()))
        };

        let mut unbuffered = None;
        let run_line = match (&self.command, language) {
            (Some(line), _) => line.clone(),
            (None, Some(language)) => {
                unbuffered = language.unbuffered.as_ref().map(|template| expand(language, template)).transpose()?;
                expand(language, &language.command)?
            }
            (None, None) => return Err(InvalidField::new("command", "is required, unless a language supplies it")),
        };
        let run = Step {
            command: command("command", &run_line)?,
            time_limit: seconds("timeLimit", self.time_limit)?.unwrap_or(DEFAULT_TIME_LIMIT),
            cpu_time_limit: seconds("cpuTimeLimit", self.cpu_time_limit)?,
        };

        let compile_line = match (&self.compile, language) {
            (Some(line), _) => Some(line.clone()),
            (None, Some(language @ Language { compile: Some(template), .. })) => Some(expand(language, template)?),
            (None, _) => None,
        };
        let language_limit = language.and_then(|language| language.compile_time_limit);
        let usual_limit = language_limit.map_or(DEFAULT_COMPILE_TIME_LIMIT, |limit| Duration::from_secs(limit.into()));
        let time_limit = seconds("compileTimeLimit", self.compile_time_limit)?.unwrap_or(usual_limit);
        let compile = match compile_line {
            Some(line) => Some(Step { command: command("compile", &line)?, time_limit, cpu_time_limit: None }),
            None => None,
        };

        let runtime = language.map(|language| Runtime {
            language: language.id.clone(),
            out_of_memory: language.out_of_memory.clone(),
            unbuffered,
        });
        Ok(Commands { compile, run, runtime })
    }
}

pub(super) fn command(field: &str, line: &str) -> Result<String, InvalidField> {
    if line.trim().is_empty() || line.len() > MAX_COMMAND_BYTES || line.contains('\0') {
        let problem = format!("must be a command of 1 to {MAX_COMMAND_BYTES} bytes without NUL");
        return Err(InvalidField::new(field, problem));
    }
    Ok(line.replace("\r\n", "\n"))
}

/// Reads a time limit. A value that is too large for a `Duration` becomes the largest one, which the server's limit then refuses.
pub(super) fn seconds(field: &str, value: Option<f64>) -> Result<Option<Duration>, InvalidField> {
    match value {
        None => Ok(None),
        Some(value) if value >= 0.001 => Ok(Some(Duration::try_from_secs_f64(value).unwrap_or(Duration::MAX))),
        Some(_) => Err(InvalidField::new(field, "must be a number of seconds, at least 0.001")),
    }
}
