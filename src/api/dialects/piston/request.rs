//! Checks a request to execute, and translates it into a job.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::runtimes::{Runtime, choose, runtimes};
use crate::{
    api::{
        ApiError,
        dialects::{
            input::{MAX_QUOTED, decode_base64, scalar},
            submit,
        },
    },
    config::Settings,
    languages::expand_mapped,
    model::Megabytes,
    runs::{
        InstalledLanguage,
        job::{self, File, Job, Step, StreamLimit, Streams},
    },
    text::normalize_source,
};

/// Piston's own limits. Clients send them unasked, so they are taken even where the server's are lower.
const USUAL_COMPILE_TIME: Duration = Duration::from_secs(10);
const USUAL_RUN_TIME: Duration = Duration::from_secs(3);
const MIN_MEMORY: Megabytes = Megabytes(4);

/// What happens to a time above the server's limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Excess {
    /// As on a server of one's own.
    Refused,
    /// As on the public service.
    Lowered,
}

/// A request that has become a job.
pub struct Translated {
    pub installed: InstalledLanguage,
    pub language: String,
    pub version: String,
    /// The job's compile step is shown as a part of its run stage.
    pub hides_compile: bool,
    pub job: Job,
}

pub fn translate(
    request: &Value,
    languages: &[InstalledLanguage],
    settings: &Settings,
    excess: Excess,
) -> Result<Translated, ApiError> {
    let (language, range) = (required_text(request, "language")?, required_text(request, "version")?);
    let given = request["files"].as_array().ok_or_else(|| ApiError::bad_request("files is required as an array"))?;
    if let Some(index) = given.iter().position(|file| !file["content"].is_string()) {
        return Err(ApiError::bad_request(format!("files[{index}].content is required as a string")));
    }
    let unknown = || ApiError::bad_request(format!("{language:.MAX_QUOTED$}-{range:.MAX_QUOTED$} runtime is unknown"));
    let named = runtimes(languages).into_iter().filter(|runtime| runtime.is_named(language));
    let runtime = choose(named, range).ok_or_else(unknown)?;
    let Runtime { installed, mapping, .. } = runtime;

    job::check_file_count(given.len(), &settings.runs)?;
    let (mut files, others) = files(given, &runtime)?;
    let sources: Vec<_> = files.iter().map(submit::as_source).collect();
    let expand = |template| expand_mapped(template, &sources, &[]);
    let limits = Limits { request, excess };
    let available = installed.environment.spec.memory_limit;
    let compile_memory = limits.memory("compile_memory_limit", available)?;
    let run_memory = limits.memory("run_memory_limit", available)?;
    let compile_max = settings.piston.compile_timeout;
    let compile_timeout = limits.time("compile_timeout", compile_max, USUAL_COMPILE_TIME)?;
    let run_timeout = limits.time("run_timeout", settings.piston.run_timeout, USUAL_RUN_TIME)?;
    let compile_cpu_time = limits.time("compile_cpu_time", compile_max, USUAL_COMPILE_TIME)?;
    let run_cpu_time = limits.time("run_cpu_time", settings.piston.run_cpu_time, USUAL_RUN_TIME)?;

    // A slow compiler gets its language's time, unless the request asks for less than the usual.
    let needed = Duration::from_secs(installed.language.compile_time_limit.unwrap_or(0).into());
    let raised = |time: Duration| if time >= compile_max.min(USUAL_COMPILE_TIME) { time.max(needed) } else { time };
    let streams = |limit| Streams { ordered: true, stdout: Some(limit), stderr: Some(limit), ..Streams::default() };
    let output_bytes = settings.dialects.output_size.max;
    let compile = mapping.commands.compile.as_deref().map(|template| Step {
        command: expand(template),
        time_limit: raised(compile_timeout),
        cpu_time_limit: Some(raised(compile_cpu_time)),
        memory_limit: compile_memory,
        streams: streams(StreamLimit::Cut(output_bytes)),
        ..Step::default()
    });
    let run = Step {
        command: expand(&mapping.commands.command),
        arguments: arguments(&request["args"])?,
        time_limit: run_timeout,
        cpu_time_limit: Some(run_cpu_time),
        streams: streams(StreamLimit::Kill(output_bytes)),
        ..Step::default()
    };

    files.extend(others);
    let job = Job {
        memory_limit: run_memory,
        variables: vec![("PISTON_LANGUAGE".into(), mapping.language.clone())],
        ..submit::job(installed, files, compile, run, stdin(&request["stdin"])?)
    };
    let job = submit::allow_prepared_files(job, installed, true);
    submit::check_commands(&job, "args")?;
    Ok(Translated {
        installed: installed.clone(),
        language: mapping.language.clone(),
        version: runtime.version.to_string(),
        hides_compile: mapping.hides_compile,
        job,
    })
}

pub fn required_text<'a>(request: &'a Value, name: &str) -> Result<&'a str, ApiError> {
    let text = request[name].as_str().filter(|text| !text.is_empty());
    text.ok_or_else(|| ApiError::bad_request(format!("{name} is required as a string")))
}

/// The sources with the main one first, and the other files.
fn files(given: &[Value], runtime: &Runtime) -> Result<(Vec<File>, Vec<File>), ApiError> {
    let (language, mapping) = (&runtime.installed.language, runtime.mapping);
    let (mut sources, mut others) = (Vec::new(), Vec::new());
    for (index, file) in given.iter().enumerate() {
        let invalid = |field: &str, problem: &str| ApiError::bad_request(format!("files[{index}].{field} {problem}"));
        let content = file["content"].as_str().unwrap_or_default();
        let (is_text, content) = match file["encoding"].as_str() {
            Some("base64") => (false, decode_base64(content).ok_or_else(|| invalid("content", "must be base64"))?),
            Some("hex") => (false, hex::decode(content).map_err(|_| invalid("content", "must be hex"))?),
            _ => (true, content.into()),
        };
        let name = file["name"].as_str().filter(|name| !name.is_empty());
        let mut path = name.map_or_else(|| format!("file{index}.code"), |name| name.trim_end_matches('/').into());
        let is_main = sources.is_empty() && (is_text || mapping.binary);
        // A header or a data file has a suffix of its own, and keeps its name.
        let has_no_suffix = name.is_none_or(|name| !name.contains('.'));
        let is_source = is_main || is_text && (language.is_source(&path) || mapping.needs_suffix && has_no_suffix);
        if is_source && mapping.needs_suffix && !language.is_source(&path) {
            path = format!("{path}.{}", language.suffixes[0]);
        }
        let path = job::workspace_path(&path).map_err(|problem| invalid("name", &problem))?;
        if is_source {
            sources.push(File::new(path, normalize_source(&content)));
        } else {
            others.push(File::new(path, content));
        }
    }
    if sources.is_empty() {
        return Err(ApiError::bad_request("files must include at least one utf8 encoded file"));
    }
    let mut paths = BTreeSet::new();
    for File { path, .. } in sources.iter().chain(&others) {
        if job::find_clash(path, &paths).is_some() || !paths.insert(path) {
            return Err(ApiError::bad_request(format!("files must have different names, and {path} is used twice")));
        }
    }
    Ok((sources, others))
}

fn arguments(given: &Value) -> Result<Vec<String>, ApiError> {
    let words = match given {
        Value::Null => Some(Vec::new()),
        other => other.as_array().and_then(|items| items.iter().map(scalar).collect()),
    };
    words.ok_or_else(|| ApiError::bad_request("If specified, args must be an array of strings"))
}

/// The input always ends with a newline.
fn stdin(given: &Value) -> Result<Vec<u8>, ApiError> {
    let text = if given.is_null() { Some(String::new()) } else { scalar(given) };
    let mut text = text.ok_or_else(|| ApiError::bad_request("If specified, stdin must be a string"))?;
    if !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(text.into())
}

/// Reads the limits that a request gives.
struct Limits<'a> {
    request: &'a Value,
    excess: Excess,
}

impl Limits<'_> {
    /// `None` if it is absent or 0.
    fn number(&self, name: &str) -> Result<Option<f64>, ApiError> {
        match &self.request[name] {
            Value::Null => Ok(None),
            Value::Number(number) => Ok(number.as_f64().filter(|number| *number != 0.0)),
            _ => Err(ApiError::bad_request(format!("If specified, {name} must be a number"))),
        }
    }

    /// `None` leaves all that is `available`.
    fn memory(&self, name: &str, available: Megabytes) -> Result<Option<Megabytes>, ApiError> {
        let bytes = self.number(name)?.filter(|bytes| *bytes > 0.0);
        let wanted = bytes.map(|bytes| Megabytes((bytes / f64::from(1 << 20)).ceil() as u32));
        Ok(wanted.map(|wanted| wanted.max(MIN_MEMORY).min(available)))
    }

    fn time(&self, name: &str, max: Duration, usual: Duration) -> Result<Duration, ApiError> {
        let Some(milliseconds) = self.number(name)? else { return Ok(max) };
        if milliseconds < 0.0 {
            return Err(ApiError::bad_request(format!("{name} must be non-negative")));
        }
        let wanted = Duration::from_millis(milliseconds.ceil() as u64);
        if wanted > max && wanted != usual && self.excess == Excess::Refused {
            let max = max.as_millis();
            return Err(ApiError::bad_request(format!("{name} cannot exceed the configured limit of {max}")));
        }
        Ok(wanted.min(max))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    crate::fuzz::target!(fuzzed_requests_are_refused_or_stay_in_the_workspace_and_the_limits);
    fn fuzzed_requests_are_refused_or_stay_in_the_workspace_and_the_limits() -> crate::fuzz::Target {
        let languages = submit::installed_c();
        let settings = Settings::default();
        let sample = json!({"language": "gcc", "version": ">=10 <13 || 3.x", "args": ["a", 1], "run_timeout": 3000,
            "files": [{"name": "a/b", "content": ""}, {"content": "00", "encoding": "hex"}], "run_memory_limit": -1});
        crate::fuzz::json(500, &[sample], move |request| {
            let Ok(Translated { job, .. }) = translate(request, &languages, &settings, Excess::Lowered) else {
                return false;
            };
            assert!(
                job.files.iter().flat_map(|file| file.path.split('/')).all(|part| !["", ".", ".."].contains(&part))
            );
            assert!(job.run.time_limit <= settings.piston.run_timeout);
            true
        })
    }
}
