//! Judges how a command ended.

use std::time::Duration;

use crate::{
    link::{StepEnd, StepExit, StepOutput, explain_signal, signal_name},
    model::{Megabytes, run::Verdict},
    runs::{
        job::{StdoutLimit, Success},
        outcome::{Judgement, PassedLimit},
    },
};

/// The exit code with which a shell says that it cannot run a command.
const CANNOT_EXECUTE: u8 = 126;
const MAX_CAUSE_BYTES: usize = 100;

/// The limits that apply to one step.
#[derive(Clone, Debug)]
pub struct StepLimits {
    pub time: Duration,
    pub cpu_time: Option<Duration>,
    pub memory: Megabytes,
    pub stdout: StdoutLimit,
    /// Past this many bytes, stderr is cut. That costs no verdict.
    pub stderr_bytes: usize,
    /// Past this many, the step is killed.
    pub max_stderr: u64,
}

/// What was observed of a command.
pub struct Evidence<'a> {
    pub exit: &'a StepExit,
    pub output: &'a StepOutput,
    /// What its runtime prints on stderr when it gives up for lack of memory.
    pub out_of_memory: &'a [String],
    pub success: Success,
}

/// Judges a command by the evidence, never by its exit code alone. `Err` tells why there is no grade.
pub fn judge_ending(evidence: &Evidence, limits: &StepLimits) -> Result<Judgement, String> {
    let (verdict, message) = match find_failure(evidence, limits)? {
        Some((verdict, message)) => (verdict, Some(message)),
        None => (Verdict::Ok, None),
    };
    let exit = evidence.exit;
    Ok(Judgement {
        verdict,
        cause: None,
        message,
        exit_code: exit.code,
        signal: exit.signal.map(name_of),
        wall_time: exit.wall_time,
        cpu_time: exit.cpu_time,
        memory_kb: exit.memory_kb,
        left_behind: exit.left_behind,
        passed_limit: passed_limit(exit, verdict, limits),
        extra_time: if exit.wall_time > limits.time { exit.extra_time } else { Duration::ZERO },
    })
}

/// The first verdict that applies, and why.
fn find_failure(evidence: &Evidence, limits: &StepLimits) -> Result<Option<(Verdict, String)>, String> {
    let exit = evidence.exit;
    let memory = limits.memory.0;
    let out_of_time = |kind, limit: Duration| {
        (Verdict::TimeLimit, format!("it passed the {kind} limit of {} s", limit.as_secs_f64()))
    };
    let flooded = |stream, limit: String| {
        (Verdict::OutputLimit, format!("it printed more bytes on {stream} than the limit of {limit}"))
    };
    let has_stderr = !evidence.output.stderr.is_empty() || evidence.output.stderr_cut > 0;

    let failure = match (&exit.end, passed_cpu_limit(exit, limits)) {
        (StepEnd::CommandNotFound(program), _) => return Err(format!("{program} is not installed in its environment")),
        (StepEnd::MemoryLimit, _) => (Verdict::MemoryLimit, format!("it ran out of memory: the limit is {memory} MB")),
        (StepEnd::StdoutLimit, _) => flooded("stdout", limits.stdout.to_string()),
        (StepEnd::StderrFlood, _) => flooded("stderr", limits.max_stderr.to_string()),
        (_, Some(limit)) => out_of_time("CPU time", limit),
        (StepEnd::TimeLimit | StepEnd::CpuTimeLimit, None) => out_of_time("time", limits.time),
        (StepEnd::Tampered, None) => (Verdict::RuntimeError, "it changed a read-only file".into()),
        _ if evidence.success == Success::EmptyStderr && has_stderr => {
            (Verdict::RuntimeError, "it wrote to stderr".into())
        }
        _ if evidence.success == Success::EmptyStderr => return Ok(None),
        (StepEnd::Exited, None) if exit.code == 0 => return Ok(None),
        _ if runtime_ran_out_of_memory(evidence) => (
            Verdict::MemoryLimit,
            format!("it ran out of memory: its runtime needed more than the limit of {memory} MB"),
        ),
        _ => (Verdict::RuntimeError, describe_crash(exit)),
    };
    Ok(Some(failure))
}

/// The agent samples CPU time, so a program may end by itself just past the limit.
fn passed_cpu_limit(exit: &StepExit, limits: &StepLimits) -> Option<Duration> {
    limits.cpu_time.filter(|limit| exit.end == StepEnd::CpuTimeLimit || exit.cpu_time > *limit)
}

fn passed_limit(exit: &StepExit, verdict: Verdict, limits: &StepLimits) -> Option<PassedLimit> {
    match verdict {
        Verdict::MemoryLimit => Some(PassedLimit::Memory),
        Verdict::OutputLimit if exit.end == StepEnd::StderrFlood => Some(PassedLimit::Stderr),
        Verdict::OutputLimit => Some(PassedLimit::Stdout),
        Verdict::TimeLimit if passed_cpu_limit(exit, limits).is_some() => Some(PassedLimit::CpuTime),
        Verdict::TimeLimit => Some(PassedLimit::WallTime),
        _ => None,
    }
}

/// A runtime refuses an allocation before the kernel sees it, so its report is the only evidence. A program that
/// prints such a report itself only swaps one failing verdict for another.
fn runtime_ran_out_of_memory(evidence: &Evidence) -> bool {
    [&evidence.output.stderr, &evidence.output.stderr_tail].into_iter().any(|printed| {
        let printed = String::from_utf8_lossy(printed);
        evidence.out_of_memory.iter().any(|report| printed.contains(report))
    })
}

fn describe_crash(exit: &StepExit) -> String {
    let Some(signal) = exit.signal else { return format!("it exited with code {}", exit.code) };
    match explain_signal(signal) {
        Some(reason) => format!("it was ended by {}: {reason}", name_of(signal)),
        None => format!("it was ended by {}", name_of(signal)),
    }
}

fn name_of(signal: i32) -> String {
    signal_name(signal).map_or_else(|| format!("SIG{signal}"), str::to_owned)
}

/// Makes any failure of a compiler a `compile_error`.
pub fn judge_compiler(ending: Judgement) -> Judgement {
    match ending.verdict {
        Verdict::Ok => ending,
        Verdict::RuntimeError => Judgement { verdict: Verdict::CompileError, ..ending },
        limit => Judgement { verdict: Verdict::CompileError, cause: Some(limit), ..ending },
    }
}

/// Judges a command that could not start because of something that the run itself did.
pub fn never_ran(verdict: Verdict, what: &str, cause: &str) -> Judgement {
    // A result has little room for a message. The end of a cause is kept, since the reason stands there.
    let end = &cause[cause.ceil_char_boundary(cause.len().saturating_sub(MAX_CAUSE_BYTES))..];
    let message = format!("{what}: {}", end.replace(char::is_control, " "));
    Judgement { verdict, message: Some(message), exit_code: CANNOT_EXECUTE, ..Judgement::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_come_from_evidence() {
        let second = Duration::from_secs(1);
        let stdout = StdoutLimit { bytes: 1, source: "outputLimit".into() };
        let limits = StepLimits {
            time: 5 * second,
            cpu_time: Some(second),
            memory: Megabytes(64),
            stdout,
            stderr_bytes: 1,
            max_stderr: 2,
        };
        for (end, code, cpu_ms, stderr_tail, expected) in [
            (StepEnd::Exited, 0, 1000, "", Some(Verdict::Ok)),
            (StepEnd::Exited, 0, 1001, "", Some(Verdict::TimeLimit)),
            (StepEnd::Exited, 137, 0, "", Some(Verdict::RuntimeError)),
            (StepEnd::Signalled, 137, 0, "", Some(Verdict::RuntimeError)),
            (StepEnd::MemoryLimit, 0, 1001, "", Some(Verdict::MemoryLimit)),
            (StepEnd::Exited, 1, 0, "a MemoryError", Some(Verdict::MemoryLimit)),
            (StepEnd::Exited, 0, 0, "a MemoryError", Some(Verdict::Ok)),
            (StepEnd::StdoutLimit, 0, 0, "", Some(Verdict::OutputLimit)),
            (StepEnd::StderrFlood, 137, 0, "", Some(Verdict::OutputLimit)),
            (StepEnd::TimeLimit, 137, 0, "a MemoryError", Some(Verdict::TimeLimit)),
            (StepEnd::CpuTimeLimit, 137, 1000, "", Some(Verdict::TimeLimit)),
            (StepEnd::Tampered, 0, 0, "", Some(Verdict::RuntimeError)),
            (StepEnd::CommandNotFound("cc".into()), 127, 0, "", None),
        ] {
            let exit = StepExit {
                end,
                code,
                signal: None,
                wall_time: second,
                cpu_time: Duration::from_millis(cpu_ms),
                cpu_wait: Duration::ZERO,
                memory_kb: 0,
                ..StepExit::default()
            };
            let output = StepOutput { stderr_tail: stderr_tail.into(), ..StepOutput::default() };
            let judged = judge_ending(
                &Evidence {
                    exit: &exit,
                    output: &output,
                    out_of_memory: &["MemoryError".into()],
                    success: Success::ExitCode,
                },
                &limits,
            );
            assert_eq!(judged.ok().map(|judgement| judgement.verdict), expected, "{exit:?}");
        }
    }
}
