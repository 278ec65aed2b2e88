//! Translates an outcome into Jobe's result.

use std::fmt::Write;

use serde::Serialize;

use crate::{
    api::dialects::crash::{Crash, whole_characters},
    model::run::Verdict,
    runs::outcome::{Outcome, PassedLimit, StepOutcome},
};

const COMPILE_ERROR: u8 = 11;
const RUNTIME_ERROR: u8 = 12;
const TIME_LIMIT: u8 = 13;
const SUCCESS: u8 = 15;
const OVERLOAD: u8 = 21;

/// The starts of lines that Octave prints at its exit even when all went well, the last one first.
const OCTAVE_NOISE: [&str; 3] = [
    "error: ignoring const execution_exception",
    "error: ignoring octave_execution_exception",
    "error: No such file or directory",
];

/// The answer to a run.
#[derive(Debug, Default, Serialize)]
pub struct RunResult {
    run_id: Option<String>,
    outcome: u8,
    cmpinfo: String,
    stdout: String,
    stderr: String,
}

impl RunResult {
    pub fn overload() -> Self {
        Self { outcome: OVERLOAD, ..Self::default() }
    }

    /// The result of a job in Jobe's language `language_id`, whose source has the name `source_name`.
    pub fn of(outcome: &Outcome, language_id: &str, source_name: &str) -> Self {
        let failed_compile = outcome.compile.as_ref().filter(|compile| compile.judgement.verdict != Verdict::Ok);
        let (None, Some(case)) = (failed_compile, outcome.cases.first()) else {
            return Self {
                outcome: COMPILE_ERROR,
                cmpinfo: failed_compile.map(cmpinfo).unwrap_or_default(),
                ..Self::default()
            };
        };
        let StepOutcome { judgement, stdout, stderr, truncated, .. } = &case.step;
        let stdout = text(stdout, *truncated);
        if matches!(judgement.passed_limit, Some(PassedLimit::CpuTime | PassedLimit::WallTime)) {
            // CodeRunner takes any stderr for a runtime error, whatever the outcome.
            return Self { outcome: TIME_LIMIT, stdout, ..Self::default() };
        }
        let stderr = text(stderr, *truncated) + &Crash::of(judgement).map(|crash| crash.remark).unwrap_or_default();
        let stderr = match language_id {
            "java" => stderr.replace("\n\t", "\n        "),
            "octave" => without_octave_noise(&stderr),
            _ => stderr,
        };
        // CodeRunner cuts Jobe's directory from tracebacks, and does not know ours.
        let stderr = stderr.replace(&format!("/workspace/{source_name}"), source_name);
        Self { outcome: if stderr.is_empty() { SUCCESS } else { RUNTIME_ERROR }, stdout, stderr, ..Self::default() }
    }
}

/// What a failed compiler printed, with the cause if a limit ended it or it said nothing.
fn cmpinfo(compile: &StepOutcome) -> String {
    let StepOutcome { judgement, stdout, stderr, truncated, .. } = compile;
    let cause = judgement.message.as_ref().filter(|_| judgement.passed_limit.is_some() || stderr.is_empty());
    let cause = cause.map(|cause| format!("The compiler failed: {cause}\n")).unwrap_or_default();
    let parts = [text(stdout, *truncated), text(stderr, *truncated), cause];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// UTF-8 as it is. In anything else, each byte that is not plain ASCII becomes `\xNN`.
fn text(bytes: &[u8], is_cut: bool) -> String {
    match str::from_utf8(whole_characters(bytes, is_cut)) {
        Ok(text) => text.into(),
        Err(_) => bytes.iter().fold(String::new(), |mut text, byte| {
            match byte {
                b'\t' | b'\n' | b'\r' | b' '..=b'~' => text.push(char::from(*byte)),
                _ => _ = write!(text, "\\x{byte:02x}"),
            }
            text
        }),
    }
}

fn without_octave_noise(stderr: &str) -> String {
    let stderr = stderr.replace('\r', "");
    let mut lines: Vec<&str> = stderr.lines().collect();
    while lines.pop_if(|line| line.trim().is_empty()).is_some() {}
    for noise in OCTAVE_NOISE {
        lines.pop_if(|line| line.starts_with(noise));
    }
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_text_that_is_not_utf8_is_escaped() {
        assert_eq!(text("é\u{1}\n".as_bytes(), false), "é\u{1}\n");
        assert_eq!(text(b"a\t\x01\x7f\xc0\xc9\r\n", false), "a\t\\x01\\x7f\\xc0\\xc9\r\n");
        assert_eq!(text(&"éé".as_bytes()[..3], true), "é");
    }

    #[test]
    fn octave_keeps_its_errors_and_loses_its_noise() {
        let noise = "error: No such file or directory\r\nerror: ignoring octave_execution_exception while exiting\n\n";
        assert_eq!(without_octave_noise(noise), "");
        assert_eq!(without_octave_noise(&format!("error: 'x' undefined\n{noise}")), "error: 'x' undefined\n");
    }
}
