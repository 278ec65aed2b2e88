//! Shows a run as Judge0's submission: its status, and the fields that a client asks for.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::limits::decimal;
use crate::{
    api::dialects::{
        crash::{Crash, whole_characters, with_remark},
        input::{MAX_QUOTED, decode_base64},
    },
    model::run::{RunStatus, RunSummary, Verdict},
    runs::outcome::{CaseOutcome, Judgement, Outcome, PassedLimit},
};

/// The version of the fields that are kept under `judge0` in a run's request.
pub const STORED_FORMAT: u32 = 1;

/// The key in a run's metadata that tells of `redirect_stderr_to_stdout`, for views that do not read the request.
pub const MERGED_KEY: &str = "mergedOutput";

/// The description of each status, from the id 1 up.
pub const STATUSES: [&str; 14] = [
    "In Queue",
    "Processing",
    "Accepted",
    "Wrong Answer",
    "Time Limit Exceeded",
    "Compilation Error",
    "Runtime Error (SIGSEGV)",
    "Runtime Error (SIGXFSZ)",
    "Runtime Error (SIGFPE)",
    "Runtime Error (SIGABRT)",
    "Runtime Error (NZEC)",
    "Runtime Error (Other)",
    "Internal Error",
    "Exec Format Error",
];

const DEFAULT_FIELDS: &str = "stdout time memory stderr token compile_output message status";
const OTHER_RESULT_FIELDS: &str = "status_id exit_code exit_signal wall_time created_at finished_at";
const REQUEST_FIELDS: &str = "source_code language_id language stdin expected_output compiler_options \
    command_line_arguments cpu_time_limit cpu_extra_time wall_time_limit memory_limit stack_limit \
    max_processes_and_or_threads enable_per_process_and_thread_time_limit enable_per_process_and_thread_memory_limit \
    max_file_size redirect_stderr_to_stdout enable_network number_of_runs additional_files callback_url";
const BASE64_LINE: usize = 60;

/// A status's id and description.
#[derive(Clone, Copy)]
pub struct Status(pub usize);

impl Status {
    /// A crash is `Runtime Error (NZEC)`, as it is in Judge0, whose shell turns a signal into an exit code.
    pub fn of(status: RunStatus, verdict: Option<Verdict>) -> Self {
        Self(match (status, verdict) {
            (RunStatus::Queued, _) => 1,
            (RunStatus::Running, _) => 2,
            (RunStatus::Done, Some(Verdict::Ok)) => 3,
            (RunStatus::Done, Some(Verdict::WrongAnswer)) => 4,
            (RunStatus::Done, Some(Verdict::TimeLimit)) => 5,
            (RunStatus::Done, Some(Verdict::CompileError)) => 6,
            (RunStatus::Done, Some(_)) => 11,
            _ => 13,
        })
    }

    pub fn description(self) -> &'static str {
        STATUSES[self.0 - 1]
    }

    pub fn json(self) -> Value {
        json!({"id": self.0, "description": self.description()})
    }
}

/// What a client wants to see of a submission.
#[derive(Clone)]
pub struct View {
    fields: Vec<&'static str>,
    pub is_base64: bool,
}

/// A text is not UTF-8, and the client did not ask for base64.
pub struct NotUtf8;

impl View {
    /// Reads the parameter `fields`. The error is Judge0's.
    pub fn parse(fields: Option<&str>, is_base64: bool) -> Result<Self, String> {
        let known =
            || [DEFAULT_FIELDS, OTHER_RESULT_FIELDS, REQUEST_FIELDS].into_iter().flat_map(str::split_whitespace);
        let wanted: Vec<&str> = match fields {
            Some(fields) => fields.split(',').map(str::trim).filter(|name| !name.is_empty()).collect(),
            None => DEFAULT_FIELDS.split_whitespace().collect(),
        };
        let is_unknown = |name: &&str| *name != "*" && known().all(|field| field != *name);
        let unknown: Vec<&str> = wanted.iter().copied().filter(is_unknown).collect();
        if !unknown.is_empty() {
            return Err(format!("invalid fields: [{:.MAX_QUOTED$}]", unknown.join(", ")));
        }
        Ok(Self {
            fields: known().filter(|field| wanted.contains(field) || wanted.contains(&"*")).collect(),
            is_base64,
        })
    }

    /// Whether it has a field that only the run's request holds.
    pub fn needs_request(&self) -> bool {
        REQUEST_FIELDS.split_whitespace().any(|field| self.fields.contains(&field))
    }

    /// `request` has the fields that `stored_fields` gives, if the view needs them.
    pub fn show(
        &self,
        run: &RunSummary,
        outcome: Option<&Outcome>,
        request: &Map<String, Value>,
    ) -> Result<Value, NotUtf8> {
        let merges_streams = run.metadata.as_ref().is_some_and(|metadata| metadata.contains_key(MERGED_KEY));
        let results =
            outcome.map_or_else(|| Results::without_outcome(run), |outcome| Results::of(outcome, merges_streams));
        let status = Status::of(run.status, run.verdict);
        let seconds = |time: Option<Duration>| json!(time.map(|time| decimal(time.as_secs_f64())));
        let output = |bytes: &[u8]| if bytes.is_empty() { Ok(Value::Null) } else { self.text(bytes) };
        let mut shown = Map::new();
        for &field in &self.fields {
            let value = match field {
                "token" => run.id.as_str().into(),
                "status" => status.json(),
                "status_id" => status.0.into(),
                "created_at" => date(run.queued_at).into(),
                "finished_at" => run.finished_at.map(date).into(),
                "stdout" => output(&results.stdout)?,
                "stderr" => output(&results.stderr)?,
                "compile_output" => output(&results.compile_output)?,
                "message" => output(results.message.as_bytes())?,
                "time" => seconds(results.cpu_time),
                "wall_time" => seconds(results.wall_time),
                "memory" => results.memory_kb.into(),
                "exit_code" => results.exit_code.into(),
                "source_code" | "stdin" | "expected_output" => match request.get(field).and_then(Value::as_str) {
                    Some(encoded) => self.text(&decode_base64(encoded).unwrap_or_default())?,
                    None => Value::Null,
                },
                _ => request.get(field).cloned().unwrap_or_default(),
            };
            shown.insert(field.into(), value);
        }
        Ok(shown.into())
    }

    /// Shows a submission of which nothing is known but that it was queued. The token is there in every view.
    pub fn show_accepted(&self, token: Uuid) -> Value {
        let status = Status::of(RunStatus::Queued, None);
        let mut shown = json!({"token": token});
        for &field in &self.fields {
            shown[field] = match field {
                "token" => continue,
                "status" => status.json(),
                "status_id" => status.0.into(),
                _ => Value::Null,
            };
        }
        shown
    }

    fn text(&self, bytes: &[u8]) -> Result<Value, NotUtf8> {
        if !self.is_base64 {
            return str::from_utf8(bytes).map(Value::from).map_err(|_| NotUtf8);
        }
        let mut lines = String::new();
        for line in bytes.chunks(BASE64_LINE / 4 * 3) {
            STANDARD.encode_string(line, &mut lines);
            lines.push('\n');
        }
        Ok(lines.into())
    }
}

/// The fields of a submission from its run's request. `None` if they are damaged, or of a later format.
pub fn stored_fields(request: &[u8]) -> Option<Map<String, Value>> {
    #[derive(Deserialize)]
    struct Request {
        judge0: Stored,
    }
    #[derive(Deserialize)]
    struct Stored {
        format: u32,
        fields: Map<String, Value>,
    }
    let stored = serde_json::from_slice::<Request>(request).ok()?.judge0;
    (stored.format == STORED_FORMAT).then_some(stored.fields)
}

/// What is put to a submission's `callback_url`: the default fields, in base64.
pub fn callback_body(run: &RunSummary, outcome: Option<&Outcome>) -> Vec<u8> {
    let view = View { fields: DEFAULT_FIELDS.split_whitespace().collect(), is_base64: true };
    view.show(run, outcome, &Map::new()).unwrap_or_default().to_string().into()
}

/// Such as `2024-12-09T17:22:55.662Z`, always with the fraction.
pub fn date(time: Timestamp) -> String {
    format!("{time:.3}")
}

/// What came of a submission. An empty text is shown as null.
#[derive(Default)]
struct Results {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    compile_output: Vec<u8>,
    message: String,
    cpu_time: Option<Duration>,
    wall_time: Option<Duration>,
    memory_kb: Option<u64>,
    exit_code: Option<u8>,
}

impl Results {
    fn without_outcome(run: &RunSummary) -> Self {
        let message = match run.status {
            RunStatus::Failed => run.error.clone().unwrap_or_default(),
            RunStatus::Cancelled => "The submission was cancelled".into(),
            _ => String::new(),
        };
        Self { message, ..Self::default() }
    }

    /// The streams are those of the last repetition that ran, and the figures are the means of all.
    fn of(outcome: &Outcome, merges_streams: bool) -> Self {
        let compile_output =
            outcome.compile.as_ref().map_or_else(Vec::new, |compile| match compile.judgement.passed_limit {
                Some(PassedLimit::CpuTime | PassedLimit::WallTime) => "Compilation time limit exceeded.".into(),
                _ => with_remark(&compile.interleaved(), Crash::of(&compile.judgement).as_ref()),
            });
        let ran: Vec<&CaseOutcome> =
            outcome.cases.iter().filter(|case| case.step.judgement.verdict != Verdict::Skipped).collect();
        let Some(last) = ran.last().map(|case| &case.step) else { return Self { compile_output, ..Self::default() } };

        let crash = match last.judgement.passed_limit {
            // Judge0's streams are files, so too much output ends like any file that is too large.
            Some(PassedLimit::Stdout | PassedLimit::Stderr) => Some(Crash::by(libc::SIGXFSZ, "")),
            _ => Crash::of(&last.judgement),
        };
        let (exit_code, message) = ending(&last.judgement, crash.as_ref());
        let endings = || ran.iter().map(|case| &case.step.judgement);
        let count = ran.len() as u32;
        let stream = |bytes, has_remark| {
            with_remark(whole_characters(bytes, last.truncated), crash.as_ref().filter(|_| has_remark))
        };
        Self {
            stdout: stream(&last.stdout, merges_streams),
            stderr: stream(&last.stderr, !merges_streams),
            compile_output,
            message,
            cpu_time: Some(endings().map(|ending| ending.cpu_time / count).sum()),
            wall_time: Some(endings().map(|ending| ending.wall_time / count).sum()),
            memory_kb: Some(endings().map(|ending| ending.memory_kb / u64::from(count)).sum()),
            exit_code: Some(exit_code),
        }
    }
}

/// The `exit_code` and the `message`.
fn ending(judgement: &Judgement, crash: Option<&Crash>) -> (u8, String) {
    match (judgement.passed_limit, crash.map_or(judgement.exit_code, |crash| crash.exit_code)) {
        (Some(PassedLimit::CpuTime), _) => (0, "Time limit exceeded".into()),
        (Some(PassedLimit::WallTime), _) => (0, "Time limit exceeded (wall clock)".into()),
        (_, 0) => (0, String::new()),
        (_, code) => (code, format!("Exited with error status {code}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_fields_are_refused_in_few_words_or_show_what_they_name);
    fn fuzzed_fields_are_refused_in_few_words_or_show_what_they_name() -> crate::fuzz::Target {
        crate::fuzz::text(2000, &["stdout, status_id,,source_code,stdout", "token,*"], |text| {
            let parsed = View::parse(Some(text), false);
            let Ok(view) = parsed.inspect_err(|error| assert!(error.chars().count() < MAX_QUOTED + 20)) else {
                return false;
            };
            let named: Vec<&str> = text.split(',').map(str::trim).collect();
            let shown: &[&str] = &view.fields;
            assert!(named.iter().all(|name| matches!(*name, "" | "*") || shown.contains(name)));
            assert!(named.contains(&"*") || shown.iter().all(|field| named.contains(field)));
            true
        })
    }
}
