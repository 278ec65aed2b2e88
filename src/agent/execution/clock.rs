//! The time that is added to a command's limit, since it is not the command's own.

use std::time::{Duration, Instant};

use super::extras::Extras;

/// The waits that a command is excused for.
pub struct ExtraTime {
    max_cpu_wait: Duration,
    max_excused: Duration,
    /// What the server has said that the partner took.
    granted: Duration,
    /// The sum of the times from an output to the next input.
    replies: Duration,
    /// The last output, or the start, if no input has followed it yet.
    asked: Option<Instant>,
    /// When the agent last looked. Output may have come at any time since.
    last_look: Instant,
    started: Instant,
    stdout_bytes: u64,
}

impl ExtraTime {
    pub fn new(extras: &Extras, started: Instant) -> Self {
        Self {
            max_cpu_wait: extras.max_cpu_wait,
            max_excused: extras.max_excused,
            granted: Duration::ZERO,
            replies: Duration::ZERO,
            asked: Some(started),
            last_look: started,
            started,
            stdout_bytes: 0,
        }
    }

    /// Whether the server has asked for any of this.
    pub fn applies(&self) -> bool {
        !self.max_cpu_wait.is_zero() || !self.max_excused.is_zero()
    }

    pub fn total(&self, cpu_wait: Duration, cpu_time: Duration) -> Duration {
        // The times of replies may include some of the command's own work.
        let replies = self.replies.min(self.started.elapsed().saturating_sub(cpu_time));
        cpu_wait.min(self.max_cpu_wait).saturating_add(self.granted.max(replies).min(self.max_excused))
    }

    pub fn grant(&mut self, total: Duration) {
        self.granted = self.granted.max(total);
    }

    /// Notes how many bytes of stdout have been sent so far.
    pub fn note_output(&mut self, stdout_bytes: u64) {
        if stdout_bytes > self.stdout_bytes {
            self.stdout_bytes = stdout_bytes;
            self.asked = Some(self.last_look);
        }
        self.last_look = Instant::now();
    }

    /// A wait is excused only once its reply has come, so a program that forgot to flush still ends at its limit.
    pub fn note_input(&mut self) {
        self.replies += self.asked.take().map_or(Duration::ZERO, |asked| asked.elapsed());
        self.last_look = Instant::now();
    }
}
