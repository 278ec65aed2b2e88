//! Judges how a command ended.

use std::time::Duration;

use crate::{
    config::Limit,
    model::run::Verdict,
    runs::{
        job::{Compare, Step},
        outcome::Judgement,
    },
    wire::{Exit, ExitReason},
};

/// The exit code with which a shell says that it cannot run a command.
const CANNOT_EXECUTE: u8 = 126;
const MAX_CAUSE_BYTES: usize = 100;

/// One of a command's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What was observed of a command.
pub struct Evidence<'a> {
    pub exit: &'a Exit,
    /// The name of the signal that ended it.
    pub signal: Option<String>,
    /// The stream on which it printed more than it may.
    pub flooded: Option<Stream>,
}

/// Judges a command by the evidence, never by its exit code alone. `Err` tells of the platform's fault.
pub fn judge_ending(evidence: Evidence, step: &Step, output_limit: Limit) -> Result<Judgement, String> {
    let (verdict, message) = match find_failure(&evidence, step, output_limit)? {
        Some((verdict, message)) => (verdict, Some(message)),
        None => (Verdict::Ok, None),
    };
    let Evidence { exit, signal, .. } = evidence;
    Ok(Judgement {
        verdict,
        cause: None,
        message,
        exit_code: exit.code,
        signal,
        wall_time: exit.wall_time,
        cpu_time: exit.cpu_time,
        memory_kb: exit.memory_kb,
    })
}

/// The first verdict that applies, and why.
fn find_failure(evidence: &Evidence, step: &Step, output_limit: Limit) -> Result<Option<(Verdict, String)>, String> {
    let exit = evidence.exit;
    let out_of_time = |kind, limit: Duration| {
        Some((Verdict::TimeLimit, format!("it passed the {kind} limit of {} s", limit.as_secs_f64())))
    };
    if exit.oom_killed {
        return Ok(Some((Verdict::MemoryLimit, "it ran out of memory".into())));
    }
    if let ExitReason::NotStarted(cause) = &exit.reason {
        return Err(format!("the runner could not start the command: {cause}"));
    }
    if let Some(stream) = evidence.flooded {
        let stream = if stream == Stream::Stdout { "stdout" } else { "stderr" };
        let message = format!("it printed more bytes on {stream} than the limit of {output_limit}");
        return Ok(Some((Verdict::OutputLimit, message)));
    }
    // The agent samples CPU time, so a program may end by itself just past the limit.
    if let Some(limit) = step.cpu_time_limit
        && (exit.reason == ExitReason::CpuTimeLimit || exit.cpu_time > limit)
    {
        return Ok(out_of_time("CPU time", limit));
    }
    Ok(match exit.reason {
        ExitReason::TimeLimit => out_of_time("time", step.time_limit),
        ExitReason::Signalled => {
            let signal = evidence.signal.as_deref().unwrap_or("a signal");
            Some((Verdict::RuntimeError, format!("it was ended by {signal}")))
        }
        ExitReason::Exited if exit.code == 0 => None,
        ExitReason::Exited => Some((Verdict::RuntimeError, format!("it exited with code {}", exit.code))),
        _ => return Err("the runner stopped the command".into()),
    })
}

/// Makes a case that ended well a `wrong_answer` if its output is not the expected one.
pub fn judge_answer(
    ending: Judgement,
    stdout: &[u8],
    expected: &[u8],
    compare: Compare,
    tolerance: Option<f64>,
) -> Judgement {
    if ending.verdict != Verdict::Ok {
        return ending;
    }
    match compare.difference(stdout, expected, tolerance) {
        Some(difference) => Judgement { verdict: Verdict::WrongAnswer, message: Some(difference), ..ending },
        None => ending,
    }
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
    use super::{ExitReason::*, *};
    use crate::config::RunSettings;

    #[test]
    fn verdicts_come_from_evidence() {
        let second = Duration::from_secs(1);
        let step = Step { command: "x".into(), time_limit: 5 * second, cpu_time_limit: Some(second) };
        for (reason, code, cpu_ms, oom_killed, flooded, expected) in [
            (Exited, 0, 1000, false, false, Some(Verdict::Ok)),
            (Exited, 0, 1001, false, false, Some(Verdict::TimeLimit)),
            (Exited, 137, 0, false, false, Some(Verdict::RuntimeError)),
            (Signalled, 137, 0, false, false, Some(Verdict::RuntimeError)),
            (Exited, 0, 0, true, false, Some(Verdict::MemoryLimit)),
            (Exited, 0, 0, false, true, Some(Verdict::OutputLimit)),
            (Killed, 137, 0, false, true, Some(Verdict::OutputLimit)),
            (TimeLimit, 137, 0, false, false, Some(Verdict::TimeLimit)),
            (CpuTimeLimit, 137, 1000, false, false, Some(Verdict::TimeLimit)),
            (Killed, 137, 0, false, false, None),
            (NotStarted("no shell".into()), 127, 0, false, false, None),
        ] {
            let cpu_time = Duration::from_millis(cpu_ms);
            let exit = Exit { reason, code, cpu_time, oom_killed, ..Exit::not_started(String::new()) };
            let evidence = Evidence { exit: &exit, signal: None, flooded: flooded.then_some(Stream::Stdout) };
            let judged = judge_ending(evidence, &step, RunSettings::default().output_size);
            assert_eq!(judged.ok().map(|judgement| judgement.verdict), expected, "{exit:?}");
        }
    }
}
