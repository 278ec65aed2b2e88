//! One kept execution: the program, its latest output and its viewers.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    os::fd::OwnedFd,
    rc::Rc,
    time::{Duration, Instant},
};

use super::{
    history::History,
    viewer::{Presence, Viewer, ViewerChannel},
};
use crate::{
    agent::{
        execution::{prepared::Prepared, running::Running},
        outbox::Outbox,
        output::OutputSender,
        poll::{PollSet, Ready},
        process,
        state::State,
    },
    wire::{
        self, Attach, AttachRefusal, Exit, ExitReason, Keep, KeptExecution, Position, Role, Stream, ToAgent, ViewerId,
    },
};

/// No further writer is attached while this much input waits. Writers that have left may each leave a window.
const MAX_WAITING_INPUT: usize = 4 << 20;
/// Bounds `Keep::wait`, so that adding it to the time cannot overflow.
const MAX_WAIT: Duration = Duration::from_secs(86_400);

pub struct Program {
    keep: Keep,
    command: String,
    stage: Stage,
    output: OutputSender,
    is_on_terminal: bool,
    /// Kept open until the last output has been read.
    terminal: Option<Rc<OwnedFd>>,
    history: History,
    viewers: BTreeMap<u64, Viewer>,
    /// Whose the waiting input is, oldest first: a viewer and a number of bytes.
    input_senders: VecDeque<(u64, usize)>,
}

enum Stage {
    Running(Box<Running>),
    Ended { exit: Exit, at: Instant, exit_sent: bool },
}

impl Stage {
    fn ended(exit: Exit) -> Self {
        Self::Ended { exit, at: Instant::now(), exit_sent: false }
    }
}

impl Program {
    /// Starts the command, with its first viewer on `channel`. One that could not be prepared ends at once.
    pub fn start(keep: Keep, command: String, prepared: io::Result<Prepared>, channel: u32, state: &State) -> Self {
        let mut output = OutputSender::new(channel);
        let mut terminal = None;
        let running = prepared.and_then(|prepared| {
            terminal = prepared.command.terminal.and(prepared.streams.stdin.clone());
            Running::start(prepared, &mut output, &state.runner)
        });
        Self {
            keep: Keep { wait: keep.wait.min(MAX_WAIT), ..keep },
            command,
            stage: match running {
                Ok(running) => Stage::Running(Box::new(running)),
                Err(error) => Stage::ended(Exit::not_started(error.to_string())),
            },
            output,
            is_on_terminal: terminal.is_some(),
            terminal,
            history: History::default(),
            viewers: [(ViewerId::FIRST, Viewer::new(Role::Write, keep.resumable, channel, 0))].into(),
            input_senders: VecDeque::new(),
        }
    }

    pub fn describe(&self) -> KeptExecution {
        KeptExecution {
            execution: self.keep.execution,
            started_at: self.keep.started_at,
            command: self.command.clone(),
            has_ended: matches!(self.stage, Stage::Ended { .. }),
            exit_sent: matches!(self.stage, Stage::Ended { exit_sent: true, .. }),
        }
    }

    fn is_owned_by(&self, viewer: u64) -> bool {
        viewer == ViewerId::FIRST && !self.keep.detach
    }

    /// Adds a viewer on `channel`, or takes back one that was away.
    pub fn attach(&mut self, Attach { id, role, offset }: Attach, channel: u32) -> Result<Position, AttachRefusal> {
        let (owns_program, output_end) = (self.is_owned_by(id.viewer), self.history.end());
        let is_full = self.is_full_for(role);
        let viewer = match (self.viewers.get_mut(&id.viewer), role, offset) {
            (Some(viewer), Role::Write, Some(offset)) if matches!(viewer.presence, Presence::Away(_)) => {
                if !(viewer.acknowledged..=viewer.furthest).contains(&offset) {
                    return Err(AttachRefusal::OffsetNotKept { first: viewer.acknowledged, last: viewer.furthest });
                }
                viewer.acknowledged = offset;
                viewer.sent = offset;
                viewer.presence = Presence::Open(ViewerChannel::new(channel));
                &*viewer
            }
            (Some(_), ..) | (None, Role::Write, Some(_)) => return Err(AttachRefusal::Unknown),
            (None, ..) if id.viewer == ViewerId::FIRST => return Err(AttachRefusal::Unknown),
            (None, ..) if is_full => return Err(AttachRefusal::TooManyViewers),
            (None, _, Some(offset)) if offset > output_end => {
                return Err(AttachRefusal::OffsetNotKept { first: 0, last: output_end });
            }
            (None, ..) => {
                let offset = offset.unwrap_or(output_end.saturating_sub(wire::REPLAY)).max(self.history.start());
                self.viewers.entry(id.viewer).or_insert(Viewer::new(role, role == Role::Write, channel, offset))
            }
        };
        Ok(Position {
            offset: viewer.sent,
            output_end,
            input_received: viewer.input.received,
            input_mark: viewer.input.mark,
            input_waiting: viewer.input.waiting as u32,
            input_ended: viewer.input.ended,
            owns_program,
        })
    }

    /// Each role has places of its own, so that no crowd of watchers locks the learner out.
    fn is_full_for(&self, role: Role) -> bool {
        let waiting: usize = self.input_senders.iter().map(|(_, count)| count).sum();
        self.viewers.values().filter(|viewer| viewer.role == role).count() >= wire::MAX_VIEWERS
            || role == Role::Write && waiting >= MAX_WAITING_INPUT
    }

    /// Notes that a viewer's channel or link has ended. One that cannot come back leaves.
    pub fn disconnect(&mut self, number: u64, state: &mut State) {
        match self.viewers.get_mut(&number) {
            Some(Viewer { presence: Presence::Away(_), .. }) | None => {}
            Some(viewer) if viewer.resumable => viewer.presence = Presence::Away(Instant::now() + self.keep.wait),
            Some(_) => self.remove(number, state),
        }
    }

    pub fn disconnect_all(&mut self, state: &mut State) {
        for number in self.viewers.keys().copied().collect::<Vec<_>>() {
            self.disconnect(number, state);
        }
    }

    /// Stops waiting for a viewer. If its channel is still open, it is forgotten when that ends.
    pub fn leave(&mut self, number: u64, state: &mut State) {
        match self.viewers.get_mut(&number) {
            Some(viewer) if matches!(viewer.presence, Presence::Open(_)) => viewer.resumable = false,
            Some(_) => self.remove(number, state),
            None => {}
        }
    }

    fn remove(&mut self, number: u64, state: &mut State) {
        self.viewers.remove(&number);
        if self.is_owned_by(number) {
            self.kill(state);
        }
    }

    pub fn kill(&mut self, state: &mut State) {
        if let Stage::Running(running) = &mut self.stage {
            running.kill_tree(Some(ExitReason::Killed), state);
        }
    }

    /// Takes a viewer's input. Fails if the viewer may not write, or has sent more than its credit.
    pub fn input(&mut self, number: u64, bytes: &[u8]) -> io::Result<()> {
        let Some(viewer) = self.viewers.get_mut(&number) else { return Ok(()) };
        if viewer.role != Role::Write || viewer.input.waiting + bytes.len() > wire::INPUT_WINDOW {
            return Err(io::Error::other("input beyond its credit"));
        }
        viewer.input.received += bytes.len() as u64;
        viewer.input.waiting += bytes.len();
        if let Stage::Running(running) = &mut self.stage
            && let Some(input) = &mut running.input
        {
            input.append(bytes);
            match self.input_senders.back_mut() {
                Some((sender, count)) if *sender == number => *count += bytes.len(),
                _ => self.input_senders.push_back((number, bytes.len())),
            }
        }
        Ok(())
    }

    /// Acts on a message of a viewer's. Returns false if its role does not allow that message.
    pub fn deliver(&mut self, number: u64, message: ToAgent, state: &mut State) -> bool {
        let Some(viewer) = self.viewers.get_mut(&number) else { return true };
        let running = match &mut self.stage {
            Stage::Running(running) => Some(running),
            Stage::Ended { .. } => None,
        };
        match (viewer.role, message) {
            (_, ToAgent::Credit(credit)) => {
                if let Presence::Open(channel) = &mut viewer.presence {
                    channel.credit = channel.credit.saturating_add(credit as usize);
                }
            }
            (_, ToAgent::Acknowledge(offset)) => viewer.acknowledged = viewer.acknowledged.max(offset.min(viewer.sent)),
            (Role::Write | Role::AwaitExit, ToAgent::Kill) => self.kill(state),
            (Role::Write, ToAgent::MarkInput(offset)) => viewer.input.mark = viewer.input.mark.max(offset),
            (Role::Write, ToAgent::EndInput) => {
                let is_first = !std::mem::replace(&mut viewer.input.ended, true);
                if let Some(input) = running.and_then(|running| running.input.as_mut()).filter(|_| is_first) {
                    input.end();
                }
            }
            (Role::Write, ToAgent::Signal(signal)) => {
                if let Some(running) = running {
                    running.signal(signal, state);
                }
            }
            (Role::Write, ToAgent::Resize(size)) => {
                if let Some(terminal) = &self.terminal {
                    // This fails only for a terminal that has hung up.
                    let _ = process::resize(terminal, size);
                }
            }
            _ => return false,
        }
        true
    }

    /// How much output may be read now. After the exit the rest is small, and no viewer waits for another.
    fn allowance(&self) -> usize {
        let holds_back = matches!(self.stage, Stage::Running(_));
        let allowances = self.viewers.values().filter(|_| holds_back).map(|viewer| viewer.allowance(&self.history));
        allowances.fold(wire::MAX_DATA, usize::min)
    }

    fn is_complete(&self) -> bool {
        matches!(self.stage, Stage::Ended { .. }) && self.output.is_done()
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>, may_send: bool) {
        if self.allowance() > 0 {
            self.output.watch(polled);
        }
        if let Stage::Running(running) = &self.stage {
            running.watch(polled, &self.output);
        }
        for viewer in self.viewers.values() {
            match viewer.presence {
                Presence::Away(until) => polled.wake_at(until),
                _ if may_send && viewer.can_send(&self.history) => polled.wake_at(Instant::now()),
                _ => {}
            }
        }
        if let Some(time) = self.expiry() {
            polled.wake_at(time);
        }
    }

    /// Does all that needs no link: input, limits, reading output, and giving up on viewers.
    pub fn advance(&mut self, ready: &Ready, state: &mut State, buffer: &mut Vec<u8>) {
        let now = Instant::now();
        let is_late = |viewer: &Viewer| matches!(viewer.presence, Presence::Away(until) if until <= now);
        while let Some((&number, _)) = self.viewers.iter().find(|(_, viewer)| is_late(viewer)) {
            self.remove(number, state);
        }
        if let Stage::Running(running) = &mut self.stage {
            let taken = running.input.as_mut().map_or(0, |input| input.write_pending());
            if let Some(outcome) = running.advance(ready, &mut self.output, state) {
                self.stage = Stage::ended(outcome.exit);
            }
            self.count_taken(taken);
        }
        self.read_output(ready, buffer);
        let replay = self.history.end().saturating_sub(wire::REPLAY);
        let needed = self.viewers.values().map(|viewer| viewer.needs_from(&self.history)).fold(replay, u64::min);
        self.history.forget_before(needed);
    }

    /// Attributes the input that the program has taken to those who sent it.
    fn count_taken(&mut self, mut taken: usize) {
        while let Some((sender, count)) = self.input_senders.front_mut().filter(|_| taken > 0) {
            let share = taken.min(*count);
            if let Some(viewer) = self.viewers.get_mut(sender) {
                viewer.input.taken += share;
            }
            taken -= share;
            *count -= share;
            if *count == 0 {
                self.input_senders.pop_front();
            }
        }
    }

    fn read_output(&mut self, ready: &Ready, buffer: &mut Vec<u8>) {
        let allowance = self.allowance();
        let (history, merge, is_on_terminal) = (&mut self.history, self.keep.merge_output, self.is_on_terminal);
        self.output.read(ready, allowance, buffer, |stream, bytes| match stream {
            // All that is left on a merged stderr is the agent's own notice of a fatal signal.
            Stream::Stderr if merge && is_on_terminal => {
                history.push(Stream::Stdout, String::from_utf8_lossy(bytes).replace('\n', "\r\n").as_bytes());
            }
            _ if merge => history.push(Stream::Stdout, bytes),
            _ => history.push(stream, bytes),
        });
    }

    /// Sends a viewer what is due, and returns whether its channel is finished.
    pub fn send(&mut self, number: u64, may_send: bool, out: &mut Outbox) -> bool {
        let is_complete = self.is_complete();
        let Some(viewer) = self.viewers.get_mut(&number) else { return true };
        let has_exit = match &mut self.stage {
            Stage::Running(_) => viewer.send_messages(None, &mut out.frames),
            Stage::Ended { exit, exit_sent, .. } => {
                *exit_sent = true;
                viewer.send_messages(Some(exit), &mut out.frames)
            }
        };
        if may_send {
            viewer.send_output(&self.history, out);
        }
        let is_finished = has_exit && is_complete && viewer.has_all(&self.history);
        if is_finished && viewer.resumable {
            viewer.presence = Presence::Finished;
        } else if is_finished {
            self.viewers.remove(&number);
        }
        is_finished
    }

    /// When it is forgotten, if it has ended and has no viewer. A detached one is kept for a page that is reloading.
    pub fn expiry(&self) -> Option<Instant> {
        match self.stage {
            Stage::Ended { at, exit_sent, .. } if self.viewers.is_empty() => {
                Some(if exit_sent && !self.keep.detach { at } else { at + self.keep.wait })
            }
            _ => None,
        }
    }

    pub fn close_terminal_if_complete(&mut self) {
        if self.is_complete() {
            self.terminal = None;
        }
    }

    pub fn shrink(&mut self) {
        self.history.shrink();
    }
}
