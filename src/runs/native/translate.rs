//! Checks a native request, and translates it into a job.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    checked::{Checked, inside, within},
    commands::{MAX_COMMAND_BYTES, command, seconds, supply_commands},
    files::{files, program_files},
    judging::check_points,
    request::{RunCase, RunRequest},
};
use crate::{
    config::RunSettings,
    languages::{Catalogue, Language},
    model::{InvalidField, Megabytes},
    runs::job::{self, Case, Compare, Data, File, GLOB_COST, Job, Patterns, Worth},
};

const MAX_METADATA_BYTES: usize = 16 << 10;
/// The bound on all of a run's patterns with wildcards, each of which is compiled.
const MAX_GLOB_BYTES: usize = 32 << 10;

impl RunRequest {
    /// Estimates the work of `into_job` for a request whose JSON has `bytes`, in bytes of JSON.
    pub fn effort(&self, bytes: usize) -> usize {
        bytes + GLOB_COST * self.glob_bytes()
    }

    /// Holds the time limits that the request gives to the server's limit, which does not apply to defaults.
    pub fn check_times(&self, settings: &RunSettings) -> Checked<()> {
        let longest = settings.longest_time_limit;
        let check = |field: &str, time: Option<f64>| {
            if time.is_some_and(|time| time > longest.max as f64) {
                return Err(InvalidField::new(field, format!("is in seconds, and at most {longest}")));
            }
            Ok(())
        };
        check("timeLimit", self.time_limit)?;
        check("cpuTimeLimit", self.cpu_time_limit)?;
        check("compileTimeLimit", self.compile_time_limit)?;
        for (field, checker) in [("checker", &self.checker), ("interactor", &self.interactor)] {
            check("timeLimit", checker.as_ref().and_then(|checker| checker.time_limit))
                .map_err(|error| inside(field, error))?;
        }
        for (index, case) in self.cases.iter().flatten().enumerate() {
            check("timeLimit", case.time_limit).map_err(|error| within("cases", index, error))?;
            check("cpuTimeLimit", case.cpu_time_limit).map_err(|error| within("cases", index, error))?;
        }
        Ok(())
    }

    /// Translates the request, whose `language` the caller has looked up. The fields that tell the queue where, when
    /// and for whom to grade are not part of a job.
    pub fn into_job(mut self, language: Option<&Language>, catalogue: &Catalogue) -> Checked<Job> {
        let reserved_bytes = self.check_labels()?;
        let mut job = self.take_job(language, catalogue, self.normalize.unwrap_or(language.is_some()))?;
        supply_commands(&mut job, language, seconds("compileTimeLimit", self.compile_time_limit)?)?;
        Ok(Job { reserved_bytes, ..job })
    }

    /// Checks `key` and `metadata`, and tells how many bytes of a result the latter takes.
    pub(super) fn check_labels(&self) -> Checked<usize> {
        if let Some(field) = self.accept.as_ref().map(|_| "accept").or(self.shared_with.as_ref().map(|_| "sharedWith"))
        {
            return Err(InvalidField::new(field, "belongs to a problem, and not to a run"));
        }
        if let Some(key) = &self.key {
            job::check_label("key", key)?;
        }
        let metadata_bytes = serde_json::to_vec(&self.metadata).map_or(0, |json| json.len());
        check_metadata_bytes(metadata_bytes)?;
        Ok(metadata_bytes)
    }

    /// The job as far as the request itself gives it: without the commands that its language supplies.
    pub(super) fn take_job(
        &mut self,
        language: Option<&Language>,
        catalogue: &Catalogue,
        normalize: bool,
    ) -> Checked<Job> {
        if self.glob_bytes() > MAX_GLOB_BYTES {
            let problem = format!("takes at most {MAX_GLOB_BYTES} bytes of patterns with wildcards, over all cases");
            return Err(InvalidField::new("collect", problem));
        }
        InvalidField::check_range("memoryLimit", self.memory_limit, 4..=u32::MAX)?;
        InvalidField::check_range("outputLimit", self.output_limit, 1..=u64::MAX)?;
        let compare = self.compare.unwrap_or_default();
        InvalidField::check_range("tolerance", self.tolerance, 0.0..=1e9)?;
        if self.tolerance.is_some() && compare != Compare::Tokens {
            return Err(InvalidField::new("tolerance", r#"needs "compare": "tokens""#));
        }

        if normalize {
            self.normalize_texts();
        }
        let given_cases = self.take_cases()?;
        let files = program_files(self.files.take(), self.source.take(), language, normalize)?;
        let collect = self.collect.take().unwrap_or_default();
        Patterns::compile(&collect)?;
        let mut job = Job {
            run: self.run_step()?,
            compile: self.compile_step(language)?,
            cases: cases(given_cases, &files)?,
            files,
            variables: variables(self.environment.take().unwrap_or_default())?,
            collect,
            compare,
            tolerance: self.tolerance,
            memory_limit: self.memory_limit.map(Megabytes),
            output_limit: self.output_limit,
            stop_on_failure: self.stop_on_failure.unwrap_or(false),
            ..Job::default()
        };
        self.take_judging(&mut job, catalogue, normalize)?;
        Ok(job)
    }

    fn glob_bytes(&self) -> usize {
        let lists = self.cases.iter().flatten().map(|case| &case.collect).chain([&self.collect]);
        lists.flatten().map(|patterns| job::glob_bytes(patterns)).sum()
    }

    /// The request's cases, or the one case that its own `stdin` and `expectedOutput` make.
    fn take_cases(&mut self) -> Checked<Vec<RunCase>> {
        let Some(cases) = self.cases.take() else {
            let case = RunCase {
                stdin: self.stdin.take(),
                expected_output: self.expected_output.take(),
                ..RunCase::default()
            };
            return Ok(vec![case]);
        };
        for (field, text) in [("stdin", &self.stdin), ("expectedOutput", &self.expected_output)] {
            if text.is_some() {
                return Err(InvalidField::new(field, "belongs in each case when there are cases"));
            }
        }
        if cases.is_empty() {
            return Err(InvalidField::new("cases", "must have at least one case, or be left out"));
        }
        Ok(cases)
    }
}

pub(super) fn check_variable_bytes(bytes: usize) -> Checked<()> {
    if bytes > MAX_COMMAND_BYTES {
        return Err(InvalidField::new("environment", format!("must be at most {MAX_COMMAND_BYTES} bytes in all")));
    }
    Ok(())
}

pub(super) fn check_metadata_bytes(bytes: usize) -> Checked<()> {
    if bytes > MAX_METADATA_BYTES {
        return Err(InvalidField::new("metadata", format!("must be at most {MAX_METADATA_BYTES} bytes as JSON")));
    }
    Ok(())
}

fn cases(given: Vec<RunCase>, run_files: &[File]) -> Checked<Vec<Case>> {
    let run_paths = run_files.iter().map(|file| file.path.as_str()).collect();
    let readonly: HashSet<_> = run_files.iter().filter(|file| file.readonly).map(|file| &file.path).collect();
    let mut names = HashSet::new();
    let mut cases = Vec::with_capacity(given.len());
    for (index, given) in given.into_iter().enumerate() {
        let case = case(index, given, &run_paths).map_err(|error| within("cases", index, error))?;
        if !names.insert(case.name.clone()) {
            return Err(within("cases", index, InvalidField::new("name", "is also that of an earlier case")));
        }
        if let Some(file) = case.files.iter().position(|file| !file.readonly && readonly.contains(&file.path)) {
            let error = InvalidField::new("path", "is that of a read-only file, so it must be read-only too");
            return Err(within("cases", index, within("files", file, error)));
        }
        cases.push(case);
    }
    Ok(cases)
}

fn case(index: usize, given: RunCase, run_paths: &BTreeSet<&str>) -> Checked<Case> {
    let name = given.name.unwrap_or_else(|| (index + 1).to_string());
    job::check_label("name", &name)?;
    if let Some(patterns) = &given.collect {
        Patterns::compile(patterns)?;
    }
    Ok(Case {
        name,
        command: given.command.map(|line| command("command", &line)).transpose()?,
        time_limit: seconds("timeLimit", given.time_limit)?,
        cpu_time_limit: seconds("cpuTimeLimit", given.cpu_time_limit)?,
        stdin: given.stdin.unwrap_or_default().into(),
        expected: given.expected_output.map(Data::from),
        files: files(given.files.unwrap_or_default(), run_paths)?,
        collect: given.collect,
        worth: Worth { points: check_points(given.points)?, ..Worth::default() },
        group: given.group,
        hidden: given.hidden.unwrap_or(false),
        ..Case::default()
    })
}

fn variables(variables: BTreeMap<String, String>) -> Checked<Vec<(String, String)>> {
    check_variable_bytes(variables.iter().map(|(name, value)| name.len() + value.len() + 2).sum())?;
    for (name, value) in &variables {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            let problem = format!("cannot hold {name:?}: a name is not empty and has no '=', and nothing has a NUL");
            return Err(InvalidField::new("environment", problem));
        }
    }
    Ok(variables.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_requests_are_refused_or_stay_in_the_workspace);
    fn fuzzed_requests_are_refused_or_stay_in_the_workspace() -> crate::fuzz::Target {
        let files = serde_json::json!([{"path": "./a/b", "content": "aGk=", "mode": "0755"}, {"path": "c/"}]);
        let sample = serde_json::json!({"executionEnvironmentId": 0, "command": "a", "files": files, "timeLimit": 1.5,
            "collect": ["a/*.{png,txt}", "c/", "[a-c]?"], "compare": "tokens", "tolerance": 0.1, "environment": {"A": "b"},
            "cases": [{"name": "x", "files": [{"path": "a/d", "text": "é"}], "cpuTimeLimit": 1}]});
        crate::fuzz::json(1000, &[sample], |value| {
            let Ok(Ok(job)) = serde_json::from_value(value.clone())
                .map(|request: RunRequest| request.into_job(None, &Catalogue::default()))
            else {
                return false;
            };
            for File { path, mode, .. } in job.files.iter().chain(job.cases.iter().flat_map(|case| &case.files)) {
                assert!(path.split_terminator('/').all(|part| !["", ".", ".."].contains(&part)) && *mode <= 0o777);
            }
            true
        })
    }
}
