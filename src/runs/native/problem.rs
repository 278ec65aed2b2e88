//! Splits a request into the teacher's half, which a problem stores, and a submission, and makes a job of the two.

use std::collections::BTreeSet;

use super::{
    checked::Checked,
    commands::{find_language, seconds, supply_commands},
    files::program_files,
    request::RunRequest,
};
use crate::{
    languages::{Catalogue, Language},
    model::{InvalidField, run::ProblemVersion},
    runs::job::{self, File, Job, Patterns, Task},
};

/// The key of `Task::language_files` for the languages that have no entry.
const OTHER_LANGUAGES: &str = "default";

impl RunRequest {
    /// Translates the JSON of a problem.
    pub fn into_task(mut self, catalogue: &Catalogue) -> Checked<Task> {
        let given = [
            ("problem", self.problem.is_some()),
            ("source", self.source.is_some()),
            ("priority", self.priority.is_some()),
            ("key", self.key.is_some()),
            ("notBefore", self.not_before.is_some()),
            ("metadata", self.metadata.is_some()),
            ("callbackUrl", self.callback_url.is_some()),
        ];
        refuse_any(given, "belongs to a submission, and not to a problem")?;
        let language = self.language.as_ref().map(|name| find_language(catalogue, name)).transpose()?;
        Ok(Task {
            job: self.take_job(language.map(|found| &**found), catalogue, self.normalize.unwrap_or(true))?,
            environment: self.execution_environment_id,
            languages: language.iter().map(|language| language.id.clone()).collect(),
            compile_time_limit: seconds("compileTimeLimit", self.compile_time_limit)?,
            normalize: self.normalize,
            ..Task::default()
        })
    }

    /// Takes the language and the environment from `task`, where the request leaves them open.
    pub fn apply_defaults(&mut self, task: &Task) {
        if let (None, [only]) = (&self.language, &task.languages[..]) {
            self.language = Some(only.clone());
        }
        self.execution_environment_id = self.execution_environment_id.or(task.environment);
    }

    /// Translates a submission to a problem. The caller has looked up the request's `language`.
    pub fn into_job_for(mut self, language: Option<&Language>, task: &Task, problem: ProblemVersion) -> Checked<Job> {
        self.check_leaves_alone(task)?;
        let is_allowed = |language: &Language| task.languages.contains(&language.id);
        if !task.languages.is_empty() && !language.is_some_and(is_allowed) {
            let problem = format!("must be one that the problem takes: {}", task.languages.join(", "));
            return Err(InvalidField::new("language", problem));
        }
        let mut job = Job { problem: Some(problem), reserved_bytes: self.check_labels()?, ..task.job.clone() };
        let of_language = language.and_then(|language| task.language_files.get(&language.id));
        job.files.extend(of_language.or(task.language_files.get(OTHER_LANGUAGES)).into_iter().flatten().cloned());

        let normalize = self.normalize.or(task.normalize).unwrap_or(true);
        if normalize {
            self.normalize_texts();
        }
        let submitted = program_files(self.files.take(), self.source.take(), language, normalize)?;
        check_accepted(&submitted, task)?;
        add_submission(&mut job, submitted, task.overwrites)?;

        if self.command.is_some() {
            job.run.command = self.run_step()?.command;
        }
        if let Some(mut step) = self.compile_step(language)? {
            step.time_limit = task.compile_time_limit.unwrap_or(step.time_limit);
            job.compile = Some(step);
        }
        if let Some(patterns) = self.collect.take().filter(|patterns| !patterns.is_empty()) {
            Patterns::compile(&patterns)?;
            job.collect = patterns;
        }
        if job.run.command.is_empty() && language.is_none() {
            return Err(InvalidField::new("language", "is required, since the problem has no command"));
        }
        supply_commands(&mut job, language, task.compile_time_limit)?;
        Ok(job)
    }

    /// Refuses the fields with which a submission would change how it is graded.
    fn check_leaves_alone(&self, task: &Task) -> Checked<()> {
        let Job { run, compile, report, collect, .. } = &task.job;
        // A command could make the files that `accept` keeps out, or write a report.
        let owns_commands = !run.command.is_empty()
            || compile.is_some()
            || report.is_some()
            || task.accept.is_some()
            || !task.languages.is_empty();
        let given = [
            ("executionEnvironmentId", task.environment.is_some_and(|id| self.execution_environment_id != Some(id))),
            ("compile", self.compile.is_some() && owns_commands),
            ("command", self.command.is_some() && owns_commands),
            ("collect", self.collect.as_ref().is_some_and(|own| !own.is_empty()) && !collect.is_empty()),
            ("cases", self.cases.is_some()),
            ("stdin", self.stdin.is_some()),
            ("expectedOutput", self.expected_output.is_some()),
            ("timeLimit", self.time_limit.is_some()),
            ("cpuTimeLimit", self.cpu_time_limit.is_some()),
            ("compileTimeLimit", self.compile_time_limit.is_some()),
            ("memoryLimit", self.memory_limit.is_some()),
            ("outputLimit", self.output_limit.is_some()),
            ("stopOnFailure", self.stop_on_failure.is_some()),
            ("environment", self.environment.is_some()),
            ("compare", self.compare.is_some()),
            ("tolerance", self.tolerance.is_some()),
            ("checker", self.checker.is_some()),
            ("interactor", self.interactor.is_some()),
            ("maxPasses", self.max_passes.is_some()),
            ("report", self.report.is_some()),
            ("groups", self.groups.is_some()),
        ];
        refuse_any(given, "is up to the problem, so a run with problem cannot set it")
    }
}

fn refuse_any<const N: usize>(fields: [(&str, bool); N], problem: &str) -> Checked<()> {
    match fields.into_iter().find(|(_, is_given)| *is_given) {
        Some((field, _)) => Err(InvalidField::new(field, problem)),
        None => Ok(()),
    }
}

fn check_accepted(submitted: &[File], task: &Task) -> Checked<()> {
    let bytes: u64 = submitted.iter().map(|file| file.content.len()).sum();
    if let Some(limit) = task.max_submission_bytes.filter(|limit| bytes > *limit) {
        return Err(InvalidField::new("files", format!("have {bytes} bytes, and the problem takes at most {limit}")));
    }
    let Some(accept) = &task.accept else { return Ok(()) };
    let patterns = Patterns::compile(accept)?;
    let holds_a_file =
        |directory: &str| submitted.iter().any(|file| file.path != directory && file.path.starts_with(directory));
    let is_accepted = |path: &str| patterns.is_match(path) || path.ends_with('/') && holds_a_file(path);
    match submitted.iter().find(|file| !is_accepted(&file.path)) {
        Some(File { path, .. }) => {
            let problem = format!("has {path:?}, and the problem accepts only {}", accept.join(", "));
            Err(InvalidField::new("files", problem))
        }
        None => Ok(()),
    }
}

/// Adds a submission's files to the teacher's. They replace those that are not read-only.
fn add_submission(job: &mut Job, mut submitted: Vec<File>, teacher_overwrites: bool) -> Checked<()> {
    let teachers = || job.files.iter().chain(job.cases.iter().flat_map(|case| &case.files));
    let all: BTreeSet<&str> = teachers().map(|file| &*file.path).collect();
    let readonly: BTreeSet<&str> = teachers().filter(|file| file.readonly).map(|file| &*file.path).collect();
    // A directory that both have is the teacher's.
    submitted.retain(|File { path, .. }| !(readonly.contains(&**path) && (teacher_overwrites || path.ends_with('/'))));
    for File { path, .. } in &submitted {
        let problem = if readonly.contains(&**path) {
            format!("has {path:?}, which is a read-only file of the problem")
        } else if let Some(other) = job::find_clash(path, &all) {
            format!("has {path:?}, which uses one name for a file and a directory with the problem's {other:?}")
        } else if let Some(directory) = find_directory_above(path, &readonly).filter(|_| !all.contains(&**path)) {
            format!("has {path:?}, which would be added to the problem's read-only directory {directory:?}")
        } else if let Some(other) = job::find_shadowed(path, &readonly) {
            format!("has {path:?}, which would be loaded in place of the problem's read-only {other:?}")
        } else {
            continue;
        };
        return Err(InvalidField::new("files", problem));
    }
    let replaced: BTreeSet<&str> = submitted.iter().map(|file| &*file.path).collect();
    job.files.retain(|file| !replaced.contains(&*file.path));
    job.files.extend(submitted);
    Ok(())
}

fn find_directory_above<'a>(path: &str, others: &BTreeSet<&'a str>) -> Option<&'a str> {
    path.match_indices('/').find_map(|(end, _)| others.get(&path[..=end]).copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submission_adds_nothing_to_a_read_only_directory() {
        let file = |path: &str, readonly: bool| File { readonly, ..File::new(path, String::new()) };
        for (path, is_taken) in [
            ("tests/conftest.py", false),
            ("tests/deep/conftest.py", false),
            ("tests/deep/", false),
            ("tests/", true),
            ("tests/starter.py", true),
            ("tests.py", true),
            ("lib/own.py", true),
        ] {
            let files = vec![file("tests/", true), file("tests/starter.py", false), file("lib/given.py", true)];
            let mut job = Job { files, ..Job::default() };
            assert_eq!(add_submission(&mut job, vec![file(path, false)], false).is_ok(), is_taken, "{path}");
        }
    }
}
