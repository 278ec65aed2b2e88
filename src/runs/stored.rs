//! The forms in which jobs and outcomes are stored.
//!
//! Format 2 is a byte with that number, and then MessagePack with named fields. It keeps bytes as they are, and can
//! gain fields. Format 1 stored the native API's request and report as JSON.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    grader::Progress,
    job::Job,
    native::{RunReport, RunRequest},
    outcome::Outcome,
};
use crate::{languages::Catalogue, model::InvalidField};

const FORMAT: u8 = 2;

/// Why stored bytes give no job or outcome.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is empty")]
    Empty,
    #[error("it has format {0}, and this release of Tidepool reads format {FORMAT}")]
    Format(u8),
    #[error(transparent)]
    MessagePack(#[from] rmp_serde::decode::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Base64(#[from] base64::DecodeError),
    #[error(transparent)]
    Invalid(#[from] InvalidField),
}

pub fn encode_job(job: &Job) -> Vec<u8> {
    encode(job)
}

pub fn decode_job(stored: &[u8]) -> Result<Job, Unreadable> {
    decode(stored)
}

pub fn encode_outcome(outcome: &Outcome) -> Vec<u8> {
    encode(outcome)
}

pub fn decode_outcome(stored: &[u8]) -> Result<Outcome, Unreadable> {
    if stored.starts_with(b"{") {
        return Ok(serde_json::from_slice::<RunReport>(stored)?.into_outcome()?);
    }
    decode(stored)
}

pub fn encode_progress(progress: &Progress) -> Vec<u8> {
    encode(progress)
}

pub fn decode_progress(stored: &[u8]) -> Result<Progress, Unreadable> {
    decode(stored)
}

/// The job that a request stored in format 1 asks for.
pub fn job_from_format_1(request: &[u8]) -> Result<Job, Unreadable> {
    Ok(serde_json::from_slice::<RunRequest>(request)?.into_job(None, &Catalogue::default())?)
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut stored = vec![FORMAT];
    rmp_serde::encode::write_named(&mut stored, value).expect("plain data can be written to memory");
    stored
}

pub fn decode<T: DeserializeOwned>(stored: &[u8]) -> Result<T, Unreadable> {
    match stored {
        [] => Err(Unreadable::Empty),
        [FORMAT, rest @ ..] => Ok(rmp_serde::from_slice(rest)?),
        [other, ..] => Err(Unreadable::Format(*other)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn job() -> Job {
        let request = json!({"executionEnvironmentId": 3, "compile": "make", "command": "./a", "cpuTimeLimit": 0.25,
            "files": [{"path": "a", "content": "/wAB", "mode": "0755"}], "environment": {"A": "é"}, "collect": ["*.png"],
            "compare": "tokens", "tolerance": 0.5,
            "cases": [{"stdin": "1", "expectedOutput": ""}, {"command": "b", "timeLimit": 2, "collect": []}]});
        job_from_format_1(request.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_job_is_read_as_it_was_stored() {
        let job = job();
        assert_eq!(job.files[0].content, b"\xff\0\x01".to_vec().into());
        assert_eq!(decode_job(&encode_job(&job)).unwrap(), job);
    }

    #[test]
    fn a_job_of_a_later_release_is_refused_and_not_graded_in_part() {
        let later = encode(&json!({"a_later_field": true}));
        assert!(decode_job(&later).unwrap_err().to_string().contains("a_later_field"));
        assert!(matches!(decode_job(&[3, 0x80]), Err(Unreadable::Format(3))));
    }

    #[test]
    fn a_damaged_job_is_an_error() {
        let stored = encode_job(&job());
        for length in 0..stored.len() {
            assert!(decode_job(&stored[..length]).is_err(), "{length}");
        }
    }

    fn report_of_format_1() -> serde_json::Value {
        json!({
            "compile": {"verdict": "compile_error", "cause": "time_limit", "message": "m", "exitCode": 137,
                "signal": "SIGKILL", "stdout": "é\u{fffd}", "stderr": "", "truncated": true,
                "wallTimeMs": 1001, "cpuTimeMs": 3, "memoryKb": 4},
            "cases": [{"name": "1", "verdict": "ok", "exitCode": 0, "signal": null, "stdout": "a", "stderr": "b",
                "wallTimeMs": 0, "cpuTimeMs": 0, "memoryKb": 1, "timeLimit": 0.1, "cpuTimeLimit": 1.001}],
            "files": [{"case": "1", "path": "a", "size": 3, "content": "/wAB"},
                {"case": "1", "path": "b", "size": 9, "content": "", "truncated": true}],
            "truncated": true, "image": "host", "digest": "d", "node": null,
            "limits": {"timeLimit": 10.0, "cpuTimeLimit": null, "compileTimeLimit": 0.3, "memoryLimit": 64,
                "outputLimit": 10, "pidsLimit": 8, "diskLimit": null, "networkAccess": true},
        })
    }

    #[test]
    fn a_report_of_format_1_reads_the_same_after_its_conversion() {
        let report = report_of_format_1();
        let outcome = decode_outcome(report.to_string().as_bytes()).unwrap();
        assert_eq!(serde_json::to_value(RunReport::from(outcome.clone())).unwrap(), report);
        assert_eq!(decode_outcome(&encode_outcome(&outcome)).unwrap(), outcome);
    }

    #[test]
    fn an_outcome_keeps_bytes_that_are_not_text() {
        let step = crate::runs::outcome::StepOutcome { stdout: b"\xff\0\r"[..].into(), ..Default::default() };
        let outcome = Outcome { compile: Some(step), ..Outcome::default() };
        assert_eq!(decode_outcome(&encode_outcome(&outcome)).unwrap(), outcome);
    }

    /// Bytes are compared, since a NaN does not equal itself.
    fn fuzz_stored<T: Serialize + 'static>(
        sample: Vec<u8>,
        read: fn(&[u8]) -> Result<T, Unreadable>,
    ) -> crate::fuzz::Target {
        crate::fuzz::bytes(1000, &[sample], move |stored| {
            let Ok(again) = read(stored).map(|value| encode(&value)) else { return false };
            assert_eq!(encode(&read(&again).unwrap()), again);
            true
        })
    }

    crate::fuzz::target!(fuzzed_jobs_are_refused_or_stored_again_alike);
    fn fuzzed_jobs_are_refused_or_stored_again_alike() -> crate::fuzz::Target {
        fuzz_stored(encode_job(&job()), decode_job)
    }

    crate::fuzz::target!(fuzzed_outcomes_are_refused_or_stored_again_alike);
    fn fuzzed_outcomes_are_refused_or_stored_again_alike() -> crate::fuzz::Target {
        let outcome = decode_outcome(report_of_format_1().to_string().as_bytes()).unwrap();
        fuzz_stored(encode_outcome(&outcome), decode_outcome)
    }

    crate::fuzz::target!(fuzzed_progress_is_refused_or_stored_again_alike);
    fn fuzzed_progress_is_refused_or_stored_again_alike() -> crate::fuzz::Target {
        fuzz_stored(encode_progress(&Progress::default()), decode_progress)
    }

    crate::fuzz::target!(fuzzed_reports_of_format_1_are_refused_or_can_be_shown);
    fn fuzzed_reports_of_format_1_are_refused_or_can_be_shown() -> crate::fuzz::Target {
        crate::fuzz::json(1000, &[report_of_format_1()], |report| {
            let outcome = decode_outcome(report.to_string().as_bytes());
            outcome.map(|outcome| serde_json::to_vec(&RunReport::from(outcome)).unwrap()).is_ok()
        })
    }
}
