//! Checks a native request, and translates it into a job.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use base64::{
    Engine,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use bytes::Bytes;

use super::{
    commands::{Commands, MAX_COMMAND_BYTES, command, seconds},
    normalize::normalized,
    request::{RunCase, RunFile, RunRequest},
};
use crate::{
    config::RunSettings,
    languages::Language,
    model::{InvalidField, Megabytes},
    runs::job::{self, Case, Compare, File, GLOB_COST, Job, Patterns},
    text,
};

const FILE_MODE: u32 = 0o644;
const MAX_METADATA_BYTES: usize = 16 << 10;
/// The bound on all of a run's patterns with wildcards, each of which is compiled.
const MAX_GLOB_BYTES: usize = 32 << 10;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

type Checked<T> = Result<T, InvalidField>;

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
        for (index, case) in self.cases.iter().flatten().enumerate() {
            check("timeLimit", case.time_limit).map_err(|error| within("cases", index, error))?;
            check("cpuTimeLimit", case.cpu_time_limit).map_err(|error| within("cases", index, error))?;
        }
        Ok(())
    }

    /// Translates the request, whose `language` the caller has looked up. The fields that tell the queue where, when
    /// and for whom to grade are not part of a job.
    pub fn into_job(mut self, language: Option<&Language>) -> Checked<Job> {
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
        if let Some(key) = &self.key {
            job::check_label("key", key)?;
        }
        let metadata_bytes = serde_json::to_vec(&self.metadata).map_or(0, |json| json.len());
        check_metadata_bytes(metadata_bytes)?;

        let normalize = self.normalize.unwrap_or(language.is_some());
        if normalize {
            self.normalize_texts();
        }
        let given_cases = self.take_cases()?;
        let mut files = self.take_files(language)?;
        if let Some(language) = language.filter(|_| normalize) {
            files.iter_mut().filter(|file| language.is_source(&file.path)).for_each(normalize_source);
        }
        let Commands { compile, run, runtime } = self.commands(language, &files)?;
        let collect = self.collect.unwrap_or_default();
        Patterns::compile(&collect)?;
        Ok(Job {
            cases: cases(given_cases, &files)?,
            files,
            variables: variables(self.environment.unwrap_or_default())?,
            compile,
            run,
            collect,
            compare,
            tolerance: self.tolerance,
            reserved_bytes: metadata_bytes,
            runtime,
            memory_limit: self.memory_limit.map(Megabytes),
            output_limit: self.output_limit,
            stop_on_failure: self.stop_on_failure.unwrap_or(false),
        })
    }

    fn glob_bytes(&self) -> usize {
        let lists = self.cases.iter().flatten().map(|case| &case.collect).chain([&self.collect]);
        lists.flatten().map(|patterns| job::glob_bytes(patterns)).sum()
    }

    /// The request's files, with its `source` as the last one.
    fn take_files(&mut self, language: Option<&Language>) -> Checked<Vec<File>> {
        let mut files = files(self.files.take().unwrap_or_default(), &BTreeSet::new())?;
        let Some(source) = self.source.take() else { return Ok(files) };
        let language =
            language.ok_or_else(|| InvalidField::new("source", "needs a language, which gives it its name"))?;
        let path = language.name_for(source.as_bytes());
        if files.iter().any(|file| file.path.split('/').next() == Some(path.as_str())) {
            return Err(InvalidField::new("source", format!("is stored as {path}, and files has that name too")));
        }
        files.push(File { path, content: source.into(), mode: FILE_MODE });
        Ok(files)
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

/// Makes `error` name its field as part of the item `index` of `list`.
fn within(list: &str, index: usize, error: InvalidField) -> InvalidField {
    InvalidField::new(format!("{list}[{index}].{}", error.field), error.problem)
}

fn cases(given: Vec<RunCase>, run_files: &[File]) -> Checked<Vec<Case>> {
    let run_paths = run_files.iter().map(|file| file.path.as_str()).collect();
    let mut names = HashSet::new();
    let mut cases = Vec::with_capacity(given.len());
    for (index, given) in given.into_iter().enumerate() {
        let case = case(index, given, &run_paths).map_err(|error| within("cases", index, error))?;
        if !names.insert(case.name.clone()) {
            return Err(within("cases", index, InvalidField::new("name", "is also that of an earlier case")));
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
        expected: given.expected_output.map(Bytes::from),
        files: files(given.files.unwrap_or_default(), run_paths)?,
        collect: given.collect,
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

/// Translates a list of files. One may replace a file of `existing`, the paths that are in the workspace before them.
fn files(given: Vec<RunFile>, existing: &BTreeSet<&str>) -> Checked<Vec<File>> {
    let mut files = Vec::with_capacity(given.len());
    for (index, given) in given.into_iter().enumerate() {
        files.push(file(given).map_err(|error| within("files", index, error))?);
    }
    let mut paths = BTreeSet::new();
    for (index, File { path, .. }) in files.iter().enumerate() {
        let invalid = |problem| within("files", index, InvalidField::new("path", problem));
        if let Some(other) = job::find_clash(path, &paths).or_else(|| job::find_clash(path, existing)) {
            return Err(invalid(format!("and {other:?} use one name for a file and a directory")));
        }
        if !paths.insert(path) {
            return Err(invalid("is also that of an earlier file".into()));
        }
    }
    Ok(files)
}

fn file(given: RunFile) -> Checked<File> {
    let path = job::workspace_path(&given.path).map_err(|problem| InvalidField::new("path", problem))?;
    let content = match (given.text, given.content) {
        (Some(_), Some(_)) => return Err(InvalidField::new("content", "cannot be given together with text")),
        (text, None) => text.unwrap_or_default().into_bytes(),
        (None, Some(content)) => decode_base64(&content)?,
    };
    let is_directory = path.ends_with('/');
    if is_directory && !content.is_empty() {
        return Err(InvalidField::new("path", "ends in a slash, so it is a directory and cannot have content"));
    }
    let mode = match given.mode.map(|mode| u32::from_str_radix(&mode, 8)) {
        None if is_directory => 0o755,
        None => FILE_MODE,
        Some(Ok(mode @ ..=0o777)) => mode,
        Some(_) => return Err(InvalidField::new("mode", r#"must be octal, from "0000" to "0777""#)),
    };
    Ok(File { path, content: content.into(), mode })
}

/// Normalizes a source that came in base64 as well, since platforms send a learner's upload as it is.
fn normalize_source(file: &mut File) {
    if let Ok(source) = text::decode(&file.content) {
        file.content = normalized(&source).into();
    }
}

fn decode_base64(content: &str) -> Checked<Vec<u8>> {
    // Many encoders wrap their lines.
    let unwrapped = || BASE64.decode(content.split_ascii_whitespace().collect::<String>());
    let decoded = BASE64.decode(content).or_else(|_| unwrapped());
    decoded.map_err(|_| InvalidField::new("content", "must be base64; plain text goes in text"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_requests_are_refused_or_stay_in_the_workspace() {
        let files = serde_json::json!([{"path": "./a/b", "content": "aGk=", "mode": "0755"}, {"path": "c/"}]);
        let sample = serde_json::json!({"executionEnvironmentId": 0, "command": "a", "files": files, "timeLimit": 1.5,
            "collect": ["a/*.{png,txt}", "c/", "[a-c]?"], "compare": "tokens", "tolerance": 0.1, "environment": {"A": "b"},
            "cases": [{"name": "x", "files": [{"path": "a/d", "text": "é"}], "cpuTimeLimit": 1}]});
        crate::fuzz::json(1000, &[sample], |value| {
            let Ok(Ok(job)) = serde_json::from_value(value.clone()).map(|request: RunRequest| request.into_job(None))
            else {
                return false;
            };
            for File { path, mode, .. } in job.files.iter().chain(job.cases.iter().flat_map(|case| &case.files)) {
                assert!(path.split_terminator('/').all(|part| !["", ".", ".."].contains(&part)) && *mode <= 0o777);
            }
            true
        });
    }
}
