//! Gives a request its commands: its own, or else those of its language.

use std::{slice, sync::Arc, time::Duration};

use super::{checked::Checked, request::RunRequest};
use crate::{
    languages::{Catalogue, Language, SourceFile},
    model::{CompileKind, InvalidField},
    runs::job::{File, Job, Runtime, Step},
};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(10);
const DEFAULT_COMPILE_TIME_LIMIT: Duration = Duration::from_secs(30);
/// The bound on a command and on all variables. It is well under what `execve` takes, so no step fails for its size.
pub(super) const MAX_COMMAND_BYTES: usize = 64 << 10;
/// The most characters of an unknown language's name that an error repeats.
const MAX_QUOTED: usize = 64;

impl RunRequest {
    /// What each case runs. The command is empty if the request leaves it to the language.
    pub(super) fn run_step(&self) -> Checked<Step> {
        Ok(Step {
            command: self.command.as_ref().map(|line| command("command", line)).transpose()?.unwrap_or_default(),
            time_limit: seconds("timeLimit", self.time_limit)?.unwrap_or(DEFAULT_TIME_LIMIT),
            cpu_time_limit: seconds("cpuTimeLimit", self.cpu_time_limit)?,
            ..Step::default()
        })
    }

    pub(super) fn compile_step(&self, language: Option<&Language>) -> Checked<Option<Step>> {
        let time_limit = seconds("compileTimeLimit", self.compile_time_limit)?;
        self.compile.as_ref().map(|line| compile_step(line, language, time_limit)).transpose()
    }
}

/// Gives a job the commands that it lacks, from its language.
pub(super) fn supply_commands(
    job: &mut Job,
    language: Option<&Language>,
    compile_time: Option<Duration>,
) -> Checked<()> {
    let has_command = !job.run.command.is_empty();
    let Some(language) = language else {
        return if has_command { Ok(()) } else { Err(missing_command()) };
    };
    let mut runtime =
        Runtime { language: language.id.clone(), out_of_memory: language.out_of_memory.clone(), ..Runtime::default() };
    if !has_command {
        runtime.unbuffered =
            language.unbuffered.as_ref().map(|template| expand(language, template, &job.files)).transpose()?;
        job.run.command = command("command", &expand(language, &language.command, &job.files)?)?;
    }
    if let (None, Some(template)) = (&job.compile, &language.compile) {
        // Beside a teacher's tests and command, a check of one file's syntax is meant for the learner's.
        let is_syntax_check = !template.contains("sources") && !language.command.contains("./");
        let learners = job.files.iter().find(|file| !file.readonly && language.is_source(&file.path));
        let files = match learners {
            Some(file) if has_command && is_syntax_check && job.files.iter().any(|file| file.readonly) => {
                slice::from_ref(file)
            }
            _ => &job.files,
        };
        job.compile = Some(compile_step(&expand(language, template, files)?, Some(language), compile_time)?);
        runtime.preparation.clone_from(&language.prepare);
        // Only the language's own command stands in for a check. Some interpreters skip a NUL that their check refuses.
        let has_nul = |file: &File| file.content.inline().is_some_and(|content| content.contains(&0));
        let is_comparable =
            !has_command && !job.files.iter().any(|file| language.is_source(&file.path) && has_nul(file));
        runtime.compile_kind = language.compile_kind.filter(|kind| *kind == CompileKind::Build || is_comparable);
    }
    job.runtime = Some(runtime);
    Ok(())
}

pub(super) fn missing_command() -> InvalidField {
    InvalidField::new("command", "is required, unless a language supplies it")
}

/// Fills in the placeholders of one of a language's commands.
pub(super) fn expand(language: &Language, template: &str, files: &[File]) -> Checked<String> {
    let sources = |with_readonly: bool| -> Vec<_> {
        let files = files.iter().filter(|file| with_readonly || !file.readonly);
        files
            .map(|file| SourceFile { path: &file.path, content: file.content.inline().map_or(&[], |content| content) })
            .collect()
    };
    // A teacher's library that the learner does not import leaves no doubt about where the program starts.
    let expanded = language.expand(template, &sources(true));
    let expanded = expanded.or_else(|error| language.expand(template, &sources(false)).map_err(|_| error));
    expanded.map_err(|error| InvalidField::new("files", error.to_string()))
}

pub(super) fn compile_step(line: &str, language: Option<&Language>, time_limit: Option<Duration>) -> Checked<Step> {
    let language_limit = language.and_then(|language| language.compile_time_limit);
    let usual_limit = language_limit.map_or(DEFAULT_COMPILE_TIME_LIMIT, |limit| Duration::from_secs(limit.into()));
    Ok(Step { command: command("compile", line)?, time_limit: time_limit.unwrap_or(usual_limit), ..Step::default() })
}

/// Looks a `language` up in the catalogue.
pub fn find_language<'a>(catalogue: &'a Catalogue, name: &str) -> Checked<&'a Arc<Language>> {
    catalogue.find(name).ok_or_else(|| {
        let known = catalogue.languages().map(|language| &*language.id).collect::<Vec<_>>().join(", ");
        InvalidField::new("language", format!("\"{name:.MAX_QUOTED$}\" is unknown; the known ones are {known}"))
    })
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
