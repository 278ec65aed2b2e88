//! Checks a `run_spec`, and translates it into a job.

use std::time::Duration;

use serde_json::Value;

use crate::{
    api::{
        ApiError,
        dialects::{
            input::{self, MAX_QUOTED, scalar},
            submit,
        },
    },
    config::Settings,
    languages::{JobeMapping, expand_mapped, quote},
    model::CompileKind,
    runs::{
        InstalledLanguage,
        job::{self, File, Job, ProcessLimits, Step, StreamLimit, Streams, Success},
    },
    store::file_cache::FileId,
    text::normalize_source,
};

/// Jobe's megabyte is 1000 KiB.
const MEGABYTE: f64 = 1_024_000.0;
/// A `memorylimit` from here up means "plenty", and is no limit at all.
const UNLIMITED_MEGABYTES: f64 = 1e8;
const MIN_FILE_ID_BYTES: usize = 8;
const ILLEGAL_IN_SOURCE_NAME: &str = "/\\|`<>:\"?*#[]@!$&'()+,;={}^~";
/// The source with which Jobe's own tests ask for an overload.
const OVERLOAD_SOURCE: &str = "!** TESTING OVERLOAD EXCEPTION **!";

/// A request that has become a job, but for the cached files that it names.
pub struct Translated {
    pub installed: InstalledLanguage,
    pub language_id: String,
    /// Its first file is the source.
    pub job: Job,
    /// The ids of the cached files, and their names in the workspace.
    pub file_list: Vec<(FileId, String)>,
    pub asks_for_overload: bool,
}

/// Each language under its Jobe ids. The first entry for an id is the one that runs.
pub fn mappings(languages: &[InstalledLanguage]) -> impl Iterator<Item = (&InstalledLanguage, &JobeMapping)> {
    languages.iter().flat_map(|installed| installed.language.jobe.iter().flatten().map(move |jobe| (installed, jobe)))
}

pub fn translate(body: &[u8], languages: &[InstalledLanguage], settings: &Settings) -> Result<Translated, ApiError> {
    let body = input::parse_json(body).map_err(|_| ApiError::bad_request("Non-JSON post data received"))?;
    let spec = &body["run_spec"];
    if !spec.is_object() {
        return Err(ApiError::bad_request("No run_spec attribute found in post data"));
    }
    let required = |name| {
        let missing = || ApiError::bad_request(format!("run_spec is missing the required attribute '{name}'"));
        scalar(&spec[name]).ok_or_else(missing)
    };
    let (source, language_id) = (required("sourcecode")?, required("language_id")?);
    let (installed, mapping) =
        mappings(languages)
            .find(|(_, mapping)| mapping.id.eq_ignore_ascii_case(&language_id))
            .ok_or_else(|| ApiError::bad_request(format!("Language '{language_id:.MAX_QUOTED$}' is not known")))?;

    let name = match given_source_name(&spec["sourcefilename"])? {
        Some(name) => name,
        None => installed.language.required_name(source.as_bytes()).unwrap_or(mapping.commands.source_name.clone()),
    };
    let name = job::workspace_path(&name).map_err(|_| illegal_source_name())?;
    let file = File::new(name, normalize_source(source.as_bytes()));
    let parameters = Parameters { given: &spec["parameters"], mapping, source: &file };
    let stream_bytes = parameters.number("streamsize", 2.0) * MEGABYTE;
    let cut = Some(StreamLimit::Cut(positive(stream_bytes).unwrap_or(u64::MAX).min(settings.dialects.output_size.max)));
    let common = Step {
        streams: Streams { stdout: cut, stderr: cut, ..Streams::default() },
        success: Success::EmptyStderr,
        ..Step::default()
    };

    let cpu_time = parameters.cpu_time(settings.jobe.max_cputime)?;
    let compile = mapping.commands.compile.as_ref().map(|template| Step {
        command: parameters.expand(template),
        time_limit: submit::compile_time(installed).max(2 * cpu_time),
        ..common.clone()
    });
    let run = Step {
        command: format!("{} {}", parameters.expand(&mapping.commands.command), parameters.words("runargs", "")),
        time_limit: 2 * cpu_time,
        cpu_time_limit: Some(cpu_time),
        limits: parameters.process_limits(),
        ..common
    };
    let has_usual_flags = parameters.has_usual_flags();
    let run_implies_check = parameters.run_implies_check();
    let job = submit::job(installed, vec![file], compile, run, scalar(&spec["input"]).unwrap_or_default().into());
    let mut job = submit::allow_prepared_files(job, installed, has_usual_flags);
    submit::check_commands(&job, "parameters")?;
    let file_list = file_list(&spec["file_list"], settings)?;
    // Some interpreters skip a NUL that their check refuses, and a cached file that replaces the source may hold one.
    let may_have_nul = source.contains('\0') || file_list.iter().any(|(_, name)| *name == job.files[0].path);
    if let Some(runtime) = job.runtime.as_mut().filter(|_| run_implies_check && !may_have_nul) {
        runtime.compile_kind = Some(CompileKind::Check);
    }
    Ok(Translated {
        installed: installed.clone(),
        language_id: mapping.id.clone(),
        job,
        file_list,
        asks_for_overload: source == OVERLOAD_SOURCE,
    })
}

/// A request's `parameters`, with the defaults of its language.
struct Parameters<'a> {
    given: &'a Value,
    mapping: &'a JobeMapping,
    source: &'a File,
}

impl Parameters<'_> {
    fn number(&self, name: &str, default: f64) -> f64 {
        input::number(&self.given[name]).unwrap_or(default)
    }

    /// A list of arguments as a part of a shell line. Questions rely on the shell to split them and to expand patterns.
    /// It is the learner's shell in the runner, so they can do nothing that the source could not.
    fn words(&self, name: &str, default: &str) -> String {
        match &self.given[name] {
            Value::Array(items) => items.iter().filter_map(scalar).collect::<Vec<_>>().join(" "),
            other => scalar(other).unwrap_or_else(|| default.into()),
        }
    }

    fn expand(&self, template: &str) -> String {
        let defaults = &self.mapping.defaults;
        let stem = self.source.path.split('.').next().unwrap_or_default();
        let texts = [
            ("compileargs", &*self.words("compileargs", &defaults.compileargs)),
            ("linkargs", &*self.words("linkargs", &defaults.linkargs)),
            ("interpreterargs", &*self.words("interpreterargs", &defaults.interpreterargs)),
            ("main_class", &*quote(self.given["main_class"].as_str().unwrap_or(stem))),
        ];
        expand_mapped(template, &[submit::as_source(self.source)], &texts)
    }

    fn has_usual_flags(&self) -> bool {
        let defaults = &self.mapping.defaults;
        let flags = [("compileargs", &defaults.compileargs), ("linkargs", &defaults.linkargs)];
        flags.iter().all(|(name, usual)| self.words(name, usual) == **usual)
    }

    /// Whether a clean run shows that the check of the syntax would pass. A request's own arguments could silence the run.
    fn run_implies_check(&self) -> bool {
        let usual = &self.mapping.defaults.interpreterargs;
        self.mapping.only_checks
            && self.has_usual_flags()
            && self.words("interpreterargs", usual) == *usual
            && self.words("runargs", "").is_empty()
    }

    fn cpu_time(&self, max: Duration) -> Result<Duration, ApiError> {
        let max = max.as_secs_f64();
        let seconds = input::number(&self.given["cputime"]).filter(|seconds| *seconds > 0.0).unwrap_or(max.min(5.0));
        if seconds > max {
            return Err(ApiError::bad_request(format!(
                "cputime exceeds maximum allowed on this Jobe server ({max} secs)"
            )));
        }
        Ok(Duration::from_secs_f64(seconds.max(0.001)))
    }

    fn process_limits(&self) -> ProcessLimits {
        let file_size = Some(self.number("disklimit", 20.0) * MEGABYTE).filter(|bytes| *bytes >= 0.0);
        // Any large stack that is not unlimited would be reserved for every thread, out of the address space.
        let limits = ProcessLimits {
            file_size: file_size.map(|bytes| bytes as u64),
            stack: Some(u64::MAX),
            ..Default::default()
        };
        if self.mapping.ignores_limits {
            return limits;
        }
        let memory = self.number("memorylimit", self.mapping.defaults.memorylimit.unwrap_or(400).into());
        ProcessLimits {
            address_space: positive(memory * MEGABYTE).filter(|_| memory < UNLIMITED_MEGABYTES),
            processes: Some((self.number("numprocs", 30.0) as u32).max(1)),
            ..limits
        }
    }
}

fn positive(bytes: f64) -> Option<u64> {
    (bytes >= 1.0).then_some(bytes as u64)
}

fn illegal_source_name() -> ApiError {
    ApiError::bad_request("The sourcefilename for the run_spec is illegal")
}

/// `None` where the language's default applies.
fn given_source_name(given: &Value) -> Result<Option<String>, ApiError> {
    let is_illegal = |letter: char| letter.is_control() || ILLEGAL_IN_SOURCE_NAME.contains(letter);
    match given {
        Value::Null => Ok(None),
        // Early versions of CodeRunner send this name for every Java program.
        Value::String(name) if name.is_empty() || name == "prog.java" => Ok(None),
        Value::String(name) if !name.starts_with(['.', '-']) && !name.contains(is_illegal) => Ok(Some(name.clone())),
        _ => Err(illegal_source_name()),
    }
}

fn file_list(given: &Value, settings: &Settings) -> Result<Vec<(FileId, String)>, ApiError> {
    let invalid =
        |item: &Value| ApiError::bad_request(format!("Invalid file specifier: {:.MAX_QUOTED$}", item.to_string()));
    let items = match given {
        Value::Null => return Ok(Vec::new()),
        Value::Array(items) => items,
        other => return Err(invalid(other)),
    };
    job::check_file_count(items.len(), &settings.runs)?;
    items.iter().map(|item| file_specifier(item).ok_or_else(|| invalid(item))).collect()
}

fn file_specifier(item: &Value) -> Option<(FileId, String)> {
    let ([id, name] | [id, name, _]) = &item.as_array()?[..] else { return None };
    let id = FileId::parse(id.as_str().filter(|id| id.len() >= MIN_FILE_ID_BYTES)?)?;
    let name = scalar(name).filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))?;
    Some((id, job::workspace_path(&name).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_run_specs_are_refused_or_stay_in_the_workspace_and_the_limits);
    fn fuzzed_run_specs_are_refused_or_stay_in_the_workspace_and_the_limits() -> crate::fuzz::Target {
        let (languages, settings) = (submit::installed_c(), Settings::default());
        let sample = serde_json::json!({"run_spec": {"language_id": "C", "sourcecode": "int a;\r\n", "sourcefilename": "a b.c",
        "input": 1, "file_list": [["0123abcd", "d.h", true]], "parameters": {"cputime": "1.5", "memorylimit": 200,
        "disklimit": -1, "streamsize": 1, "numprocs": 2, "compileargs": ["-O2", 1], "linkargs": "-lm", "runargs": ["*"]}}});
        crate::fuzz::json(1000, &[sample], move |body| {
            let Ok(Translated { job, file_list, .. }) = translate(body.to_string().as_bytes(), &languages, &settings)
            else {
                return false;
            };
            let mut names = file_list.iter().map(|(_, name)| name).chain([&job.files[0].path]);
            assert!(names.all(|name| !name.contains('/') && !["", ".", ".."].contains(&name.as_str())));
            assert!(job.run.cpu_time_limit.is_some_and(|time| !time.is_zero() && time <= settings.jobe.max_cputime));
            true
        })
    }
}
