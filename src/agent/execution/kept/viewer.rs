//! One viewer's place in a kept execution's output and input.

use std::time::Instant;

use super::history::History;
use crate::{
    agent::{outbox::Outbox, output::Pace},
    wire::{self, Exit, Role, ToServer},
};

/// The most output that a writer may leave unacknowledged. It is more than the server and the link hold.
const MAX_UNACKNOWLEDGED: u64 = 2 << 20;
/// How far a watcher may fall behind before it misses output.
const MAX_WATCHER_LAG: u64 = 1 << 20;

pub struct Viewer {
    pub role: Role,
    /// Whether it acknowledges output, and is waited for when its channel ends.
    pub resumable: bool,
    pub presence: Presence,
    pub acknowledged: u64,
    /// The offset of the next byte to send.
    pub sent: u64,
    /// The highest that `sent` has been.
    pub furthest: u64,
    pub input: InputCount,
}

/// Whether a server is there for the viewer.
pub enum Presence {
    Open(ViewerChannel),
    /// Its channel has finished, and the server may not have passed all of it on yet.
    Finished,
    /// It is forgotten at this time, unless it comes back.
    Away(Instant),
}

pub struct ViewerChannel {
    pub id: u32,
    pub credit: usize,
    exit_sent: bool,
    pace: Pace,
}

/// What has become of a viewer's input.
#[derive(Default)]
pub struct InputCount {
    pub received: u64,
    pub mark: u64,
    pub ended: bool,
    /// Bytes that no credit was given for.
    pub waiting: usize,
    /// Those of them that the program has taken.
    pub taken: usize,
}

impl ViewerChannel {
    pub fn new(id: u32) -> Self {
        Self { id, credit: wire::OUTPUT_WINDOW, exit_sent: false, pace: Pace::default() }
    }

    fn room(&self) -> usize {
        self.credit.saturating_sub(wire::FRAME_COST).min(wire::MAX_DATA)
    }
}

impl Viewer {
    pub fn new(role: Role, resumable: bool, channel: u32, offset: u64) -> Self {
        Self {
            role,
            resumable,
            presence: Presence::Open(ViewerChannel::new(channel)),
            acknowledged: offset,
            sent: offset,
            furthest: offset,
            input: InputCount::default(),
        }
    }

    /// How much more of the program's output may be read, as far as this viewer goes.
    pub fn allowance(&self, history: &History) -> usize {
        if self.role != Role::Write {
            return usize::MAX;
        }
        let may_keep = MAX_UNACKNOWLEDGED.saturating_sub(history.end() - self.acknowledged) as usize;
        match &self.presence {
            // Nothing is read ahead, since a slow client must take all of it before it hears of the exit.
            Presence::Open(_) if self.sent < history.end() => 0,
            Presence::Open(channel) => channel.room().min(may_keep),
            Presence::Finished | Presence::Away(_) => may_keep,
        }
    }

    /// The oldest output that is kept for this viewer.
    pub fn needs_from(&self, history: &History) -> u64 {
        match self.role {
            Role::Write => self.acknowledged,
            Role::Watch => self.sent.max(history.end().saturating_sub(MAX_WATCHER_LAG)),
            Role::AwaitExit => history.end(),
        }
    }

    pub fn has_all(&self, history: &History) -> bool {
        self.role == Role::AwaitExit || self.sent == history.end()
    }

    /// Whether `send_output` would send something.
    pub fn can_send(&self, history: &History) -> bool {
        matches!(&self.presence, Presence::Open(channel) if channel.room() > 0) && !self.has_all(history)
    }

    /// Sends what needs no credit: credit for input, and the exit. Returns whether the channel has the exit.
    pub fn send_messages(&mut self, exit: Option<&Exit>, out: &mut Vec<u8>) -> bool {
        let Presence::Open(channel) = &mut self.presence else { return false };
        if self.input.taken >= wire::INPUT_STEP {
            let credit = std::mem::take(&mut self.input.taken);
            self.input.waiting -= credit;
            wire::put_message(out, channel.id, &ToServer::Credit(credit as u32));
        }
        if let Some(exit) = exit.filter(|_| !channel.exit_sent) {
            channel.exit_sent = true;
            wire::put_message(out, channel.id, &ToServer::Exited(exit.clone()));
        }
        channel.exit_sent
    }

    /// Sends up to one frame's worth of output, in as many frames as it has runs.
    pub fn send_output(&mut self, history: &History, out: &mut Outbox) {
        if !self.can_send(history) {
            return;
        }
        let Presence::Open(channel) = &mut self.presence else { return };
        if self.sent < history.start() {
            // It skips to the replay, since at the history's very start it would fall behind again at once.
            self.sent = history.start().max(history.end().saturating_sub(wire::REPLAY));
            channel.credit -= wire::FRAME_COST;
            wire::put_message(&mut out.frames, channel.id, &ToServer::Skipped(self.sent));
        }
        let mut budget = wire::MAX_DATA;
        while let Some((stream, length)) = history.run_at(self.sent).filter(|_| channel.room().min(budget) > 0) {
            let floods = channel.pace.floods();
            let cost = out.put_output((channel.id, stream), channel.room().min(budget), floods, |frames, room| {
                history.copy(self.sent, length.min(room), frames);
                self.sent += length.min(room) as u64;
            });
            if cost == 0 {
                break;
            }
            channel.credit -= cost;
            channel.pace.count(cost);
            budget = budget.saturating_sub(cost);
        }
        self.furthest = self.furthest.max(self.sent);
        if !self.resumable {
            self.acknowledged = self.sent;
        }
    }
}
