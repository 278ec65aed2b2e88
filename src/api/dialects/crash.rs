//! Finishes the streams of a program that crashed or was cut off.
//!
//! The three servers start a program from a shell that stays. Their clients therefore know a crash as an exit code
//! above 128 with a line on stderr, and show learners only that line.

use crate::{
    link::explain_signal,
    runs::outcome::{Judgement, PassedLimit},
};

/// The end of a program that a signal or the memory limit has killed.
pub struct Crash {
    pub exit_code: u8,
    /// The line for stderr.
    pub remark: String,
}

impl Crash {
    /// `None` if the program exited by itself, or passed a limit that each API reports in a way of its own.
    pub fn of(ending: &Judgement) -> Option<Self> {
        match ending.passed_limit {
            Some(PassedLimit::Memory) => {
                let cause = ending.message.as_deref().unwrap_or("it ran out of memory");
                Some(Self { remark: format!("Killed: {cause}\n"), ..Self::by(libc::SIGKILL, "") })
            }
            Some(_) => None,
            None => Some(Self::by(i32::from(ending.exit_code) - 128, ending.signal.as_deref()?)),
        }
    }

    /// `name` is the remark for a signal that has no usual one.
    pub fn by(signal: i32, name: &str) -> Self {
        let remark = match signal {
            libc::SIGSEGV => "Segmentation fault",
            libc::SIGABRT => "Aborted",
            libc::SIGFPE => "Floating point exception",
            libc::SIGBUS => "Bus error",
            libc::SIGILL => "Illegal instruction",
            libc::SIGKILL => "Killed",
            libc::SIGTERM => "Terminated",
            libc::SIGXFSZ => "File size limit exceeded",
            _ => name,
        };
        let reason = explain_signal(signal).map(|reason| format!(": {reason}")).unwrap_or_default();
        Self { exit_code: (128 + signal) as u8, remark: format!("{remark}{reason}\n") }
    }
}

/// A stream with the remark of `crash` at its end.
pub fn with_remark(stream: &[u8], crash: Option<&Crash>) -> Vec<u8> {
    [stream, crash.map_or(&[], |crash| crash.remark.as_bytes())].concat()
}

/// A stream without the start of a character that a cut has left at its end. One byte would make all of it invalid.
pub fn whole_characters(stream: &[u8], is_cut: bool) -> &[u8] {
    match str::from_utf8(stream) {
        Err(error) if is_cut && error.error_len().is_none() => &stream[..error.valid_up_to()],
        _ => stream,
    }
}
