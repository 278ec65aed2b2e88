//! What a link's users share with its driver, and the checks on each frame from the agent.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    os::fd::OwnedFd,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::error::LinkError;
use crate::wire::{
    self, AttachRefusal, ExecOption, Exit, Finding, Frame, Position, Request, Role, Stream, ToAgent, ToServer,
    WriteFailure,
};

/// The most bulk data that waits to be written, and so the most that a kill or a ping waits behind.
const BULK_ROOM: usize = 256 << 10;
/// Small messages never wait for room, so an agent that stops reading needs a bound of its own.
const MAX_OUTBOX: usize = 8 << 20;
/// The pongs for which an agent may overrun a time limit or a kill.
const GRACE_PONGS: u64 = 5;

/// Offsets stay below this, so that adding to them cannot overflow and JavaScript can count them.
const MAX_OFFSET: u64 = 1 << 52;

const NOT_OPEN: &str = "a frame for a channel that is not open";

/// What the agent sent on a channel.
pub enum Event {
    Data(Stream, Bytes),
    Exited(Exit, Vec<Finding>),
    /// The channel has ended.
    Finished,
    /// The channel has ended, and its file operation failed.
    Failed(String, WriteFailure),
    Connected,
    Attached(Position),
    /// The channel has ended.
    NotAttached(AttachRefusal),
    /// A watcher's output goes on at this offset.
    Skipped(u64),
}

impl Event {
    /// The credit that the event has used, if it needs any.
    pub fn cost(&self) -> Option<usize> {
        match self {
            Self::Data(_, bytes) => Some(bytes.len() + wire::FRAME_COST),
            Self::Skipped(_) => Some(wire::FRAME_COST),
            _ => None,
        }
    }
}

/// What the agent may still send on a channel.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    /// Output on both streams, and an exit.
    Exit,
    /// The rest of an execution's output.
    Tail,
    /// A query's output, or what a port sends.
    Answer,
    /// `Connected`, or the failure to connect.
    Connection,
    /// `Attached` or `NotAttached`.
    Attachment,
    /// Only `Finished`.
    Outcome,
}

/// A channel that the agent has not finished.
struct Slot {
    events: mpsc::UnboundedSender<Event>,
    expect: Expect,
    /// Bounds `events`.
    output_credit: usize,
    input_credit: Arc<Semaphore>,
    input_unacknowledged: usize,
    /// The count of pongs by which the agent must have ended the work.
    due: Option<u64>,
    /// The time limit of a command that starts only when all its input has arrived.
    limit_after_input: Option<Duration>,
    /// What the agent last reported, if it was asked to.
    busy_time: Option<Duration>,
    /// Present if the channel views a kept execution.
    role: Option<Role>,
    /// Those who wait for a `Synced`, oldest first.
    syncs: VecDeque<oneshot::Sender<()>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.input_credit.close();
    }
}

#[derive(Default)]
struct State {
    error: Option<LinkError>,
    outbox: Vec<u8>,
    /// They are sent ahead of the outbox, which has the requests that use them.
    descriptors: Vec<Arc<OwnedFd>>,
    /// The room that the outbox's frames hold.
    bulk: usize,
    slots: HashMap<u32, Slot>,
    last_channel: u32,
    /// Pongs so far. Each proves that a ping interval has passed for the agent too, so a deadline
    /// in pongs never blames the agent for a stalled network.
    pongs: u64,
    awaits_pong: bool,
    /// The agent sends a filler only in answer to bytes of ours.
    fillers_allowed: usize,
}

/// The state of one link: its open channels, and the frames that wait to be written.
pub struct Shared {
    state: Mutex<State>,
    room: Semaphore,
    ended: CancellationToken,
    pub writable: Notify,
    pub ponged: Notify,
}

impl Shared {
    pub fn new() -> Self {
        Self {
            state: Mutex::default(),
            room: Semaphore::new(BULK_ROOM),
            ended: CancellationToken::new(),
            writable: Notify::new(),
            ponged: Notify::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Ends the link and every channel. The first cause stands, and is returned.
    pub fn end(&self, error: LinkError) -> LinkError {
        let mut state = self.lock();
        let error = state.error.get_or_insert(error).clone();
        state.slots.clear();
        state.outbox = Vec::new();
        state.descriptors.clear();
        drop(state);
        self.room.close();
        self.ended.cancel();
        error
    }

    pub fn error(&self) -> Option<LinkError> {
        self.lock().error.clone()
    }

    pub async fn ended(&self) -> LinkError {
        self.ended.cancelled().await;
        self.cause()
    }

    /// The error for a request whose channel has closed.
    pub fn cause(&self) -> LinkError {
        self.error().unwrap_or_else(|| LinkError::Broken("the request has ended".into()))
    }

    /// Lets `write` add to the outbox, unless the link has ended.
    fn post<T>(&self, write: impl FnOnce(&mut State) -> T) -> Result<T, LinkError> {
        let mut state = self.lock();
        if let Some(error) = &state.error {
            return Err(error.clone());
        }
        let result = write(&mut state);
        let waiting = state.outbox.len();
        drop(state);
        if waiting > MAX_OUTBOX {
            return Err(self.end(LinkError::Broken("the agent has stopped reading".into())));
        }
        if waiting > 0 {
            self.writable.notify_one();
        }
        Ok(result)
    }

    /// Like `post`, once there is room for about `size` bytes.
    async fn post_bulk<T>(&self, size: usize, write: impl FnOnce(&mut State) -> T) -> Result<T, LinkError> {
        let size = size.min(BULK_ROOM);
        let room = self.room.acquire_many(size as u32).await.map_err(|_| self.cause())?;
        self.post(|state| {
            let before = state.outbox.len();
            let result = write(state);
            if state.outbox.len() > before {
                room.forget();
                state.bulk += size;
            }
            result
        })
    }

    /// Sends at once. Channel 0 is the link itself; a finished channel swallows the message.
    pub fn send(&self, channel: u32, message: &ToAgent) {
        let _ended = self.post(|state| {
            match (state.slots.get_mut(&channel), message) {
                (None, _) if channel != 0 => return,
                (None, ToAgent::Ping) => state.awaits_pong = true,
                (Some(slot), ToAgent::Credit(credit)) => slot.output_credit += *credit as usize,
                (Some(slot), ToAgent::Kill) if slot.expect != Expect::Exit => return,
                (Some(slot), ToAgent::Kill | ToAgent::Cancel) => {
                    slot.limit_after_input = None;
                    slot.due = Some(slot.due.unwrap_or(u64::MAX).min(due(state.pongs, Duration::ZERO)));
                }
                _ => {}
            }
            wire::put_message(&mut state.outbox, channel, message);
        });
    }

    /// Sends encoded frames of an update.
    pub async fn send_frames(&self, frames: &[u8]) -> Result<(), LinkError> {
        self.post_bulk(frames.len(), |state| state.outbox.extend_from_slice(frames)).await
    }

    /// Sends `Sync`. The receiver gets the answer, or fails when the channel ends.
    pub fn sync(&self, channel: u32) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let _ended = self.post(|state| {
            if let Some(slot) = state.slots.get_mut(&channel) {
                slot.syncs.push_back(sender);
                wire::put_message(&mut state.outbox, channel, &ToAgent::Sync);
            }
        });
        receiver
    }

    /// Sends input, for which the caller has taken credit. A `mark` follows in the same write.
    pub async fn send_input(&self, channel: u32, bytes: &[u8], mark: Option<u64>) -> Result<(), LinkError> {
        self.post_bulk(bytes.len(), |state| {
            if let Some(slot) = state.slots.get_mut(&channel) {
                slot.input_unacknowledged += bytes.len();
                wire::put_data(&mut state.outbox, channel, Stream::Input, bytes);
                if let Some(mark) = mark {
                    wire::put_message(&mut state.outbox, channel, &ToAgent::MarkInput(mark));
                }
            }
        })
        .await
    }

    /// Sends a frame only if no other waits, for frames that are of no use behind others.
    pub fn send_if_quiet(&self, put: impl FnOnce(&mut Vec<u8>)) {
        let _ended = self.post(|state| {
            if state.outbox.is_empty() {
                put(&mut state.outbox);
            }
        });
    }

    /// Opens a channel with a request of about `size` bytes. Returns its number, its events and
    /// its input credit.
    pub async fn open(
        &self,
        request: Request,
        size: usize,
        descriptors: Vec<Arc<OwnedFd>>,
    ) -> Result<(u32, mpsc::UnboundedReceiver<Event>, Arc<Semaphore>), LinkError> {
        let (expect, limit) = match &request {
            Request::Execute(command) => (Expect::Exit, command.time_limit),
            Request::ExecuteWith(command, options) => (
                Expect::Exit,
                command
                    .time_limit
                    .map(|limit| options.iter().map(max_extra_time).fold(limit, Duration::saturating_add)),
            ),
            Request::Start(command, _) => (Expect::Exit, command.time_limit),
            Request::Attach(_) => (Expect::Attachment, None),
            Request::Connect { .. } | Request::ConnectPassed { .. } => (Expect::Connection, None),
            Request::Query { .. } | Request::PackWorkspace(_) | Request::ListKept => (Expect::Answer, None),
            Request::Update | Request::Unpack(_) | Request::Snapshot | Request::Restore => (Expect::Outcome, None),
        };
        let role = match &request {
            Request::Start(..) => Some(Role::Write),
            Request::Attach(attach) => Some(attach.role),
            _ => None,
        };
        let is_input_file = |option: &ExecOption| matches!(option, ExecOption::InputFile { .. });
        let waits_for_input = matches!(&request, Request::ExecuteWith(_, options) if options.iter().any(is_input_file));
        let reports_busy_time =
            matches!(&request, Request::ExecuteWith(_, options) if options.contains(&ExecOption::ReportBusyTime));
        let (events, receiver) = mpsc::unbounded_channel();
        let input_credit = Arc::new(Semaphore::new(wire::INPUT_WINDOW));
        self.post_bulk(size, |state| {
            let channel = loop {
                state.last_channel = state.last_channel.checked_add(1).unwrap_or(1);
                if !state.slots.contains_key(&state.last_channel) {
                    break state.last_channel;
                }
            };
            let slot = Slot {
                events,
                expect,
                output_credit: wire::OUTPUT_WINDOW,
                input_credit: input_credit.clone(),
                input_unacknowledged: 0,
                due: limit.map(|limit| due(state.pongs, limit)),
                limit_after_input: limit.filter(|_| waits_for_input),
                busy_time: reports_busy_time.then_some(Duration::ZERO),
                role,
                syncs: VecDeque::new(),
            };
            state.descriptors.extend(descriptors);
            state.slots.insert(channel, slot);
            wire::put_message(&mut state.outbox, channel, &ToAgent::Open(request));
            (channel, receiver, input_credit)
        })
        .await
    }

    /// Takes all that waits to be written, and the room to give back once it is.
    pub fn take_outbox(&self) -> (Vec<Arc<OwnedFd>>, Vec<u8>, usize) {
        let mut state = self.lock();
        state.fillers_allowed = state.fillers_allowed.saturating_add(state.outbox.len());
        (mem::take(&mut state.descriptors), mem::take(&mut state.outbox), mem::take(&mut state.bulk))
    }

    pub fn give_room(&self, room: usize) {
        self.room.add_permits(room);
    }

    pub fn busy_time(&self, channel: u32) -> Option<Duration> {
        self.lock().slots.get(&channel)?.busy_time
    }

    pub fn has_channels(&self) -> bool {
        !self.lock().slots.is_empty()
    }

    /// Hands a frame to its channel, or names the rule that it breaks.
    pub fn receive(&self, frame: Frame<'_, ToServer>) -> Result<(), &'static str> {
        let mut state = self.lock();
        // A send fails only after the channel's reader has gone, which cancels the channel.
        match frame {
            Frame::Filler => state.fillers_allowed = state.fillers_allowed.checked_sub(1).ok_or("too much filler")?,
            Frame::Hello(_) => return Err("a second greeting"),
            Frame::Data(channel, stream, bytes) => {
                let slot = state.slots.get_mut(&channel).ok_or(NOT_OPEN)?;
                match (slot.expect, stream) {
                    (Expect::Exit | Expect::Tail, Stream::Stdout | Stream::Stderr) => {}
                    (Expect::Answer, Stream::Stdout) => {}
                    _ => return Err("output that was not asked for"),
                }
                let cost = bytes.len() + wire::FRAME_COST;
                slot.output_credit = slot.output_credit.checked_sub(cost).ok_or("output beyond its credit")?;
                let _ = slot.events.send(Event::Data(stream, Bytes::copy_from_slice(bytes)));
            }
            Frame::Message(_, ToServer::Pong) => {
                if !mem::take(&mut state.awaits_pong) {
                    return Err("a pong without a ping");
                }
                state.pongs += 1;
                if state.slots.values().any(|slot| slot.due.is_some_and(|due| due <= state.pongs)) {
                    return Err("it ignored a time limit or a kill");
                }
                self.ponged.notify_one();
            }
            Frame::Message(channel, ToServer::Credit(credit)) => {
                let (pongs, credit) = (state.pongs, credit as usize);
                let slot = state.slots.get_mut(&channel).ok_or(NOT_OPEN)?;
                if !(1..=slot.input_unacknowledged).contains(&credit) {
                    return Err("credit for input that was not sent");
                }
                slot.input_unacknowledged -= credit;
                slot.input_credit.add_permits(credit);
                if let Some(limit) = slot.limit_after_input {
                    slot.due = Some(due(pongs, limit));
                }
            }
            Frame::Message(channel, ToServer::Busy(time)) => {
                let slot = state.slots.get_mut(&channel).ok_or(NOT_OPEN)?;
                *slot.busy_time.as_mut().ok_or("a figure that was not asked for")? = time;
            }
            Frame::Message(channel, ToServer::Exited(exit)) => state.exited(channel, exit, Vec::new())?,
            Frame::Message(channel, ToServer::ExitedWith(exit, findings)) => state.exited(channel, exit, findings)?,
            Frame::Message(channel, ToServer::Finished(None)) => state.finished(channel, Event::Finished)?,
            Frame::Message(channel, ToServer::Finished(Some(problem))) => {
                state.finished(channel, Event::Failed(problem, WriteFailure::Other))?;
            }
            Frame::Message(channel, ToServer::WriteFailed(problem, cause)) => {
                state.finished(channel, Event::Failed(problem, cause))?;
            }
            Frame::Message(channel, ToServer::NotAttached(refusal)) => {
                state.slot(channel)?.answer(Expect::Attachment, Expect::Outcome)?;
                state.finished(channel, Event::NotAttached(refusal))?;
            }
            Frame::Message(channel, ToServer::Attached(position)) => state.slot(channel)?.attached(position)?,
            Frame::Message(channel, ToServer::Connected) => {
                let slot = state.slot(channel)?;
                slot.answer(Expect::Connection, Expect::Answer)?;
                let _ = slot.events.send(Event::Connected);
            }
            Frame::Message(channel, ToServer::Skipped(offset)) => state.slot(channel)?.skipped(offset)?,
            Frame::Message(channel, ToServer::Synced) => {
                let _ = state.slot(channel)?.syncs.pop_front().ok_or("a sync that was not asked for")?.send(());
            }
        }
        Ok(())
    }
}

impl Slot {
    /// Moves on to `next`, if the channel waits for the answer `expected`.
    fn answer(&mut self, expected: Expect, next: Expect) -> Result<(), &'static str> {
        if mem::replace(&mut self.expect, next) == expected { Ok(()) } else { Err("an answer to another request") }
    }

    fn attached(&mut self, position: Position) -> Result<(), &'static str> {
        self.answer(Expect::Attachment, Expect::Exit)?;
        let Position { offset, output_end, input_received, input_mark, input_waiting, .. } = position;
        let waiting = input_waiting as usize;
        if waiting > wire::INPUT_WINDOW
            || offset > output_end
            || output_end.max(input_received).max(input_mark) >= MAX_OFFSET
        {
            return Err("a position that no viewer can have");
        }
        self.input_credit.forget_permits(waiting);
        self.input_unacknowledged = waiting;
        let _ = self.events.send(Event::Attached(position));
        Ok(())
    }

    fn skipped(&mut self, offset: u64) -> Result<(), &'static str> {
        if self.role != Some(Role::Watch) || self.expect == Expect::Attachment || offset >= MAX_OFFSET {
            return Err("it skipped output that must be sent");
        }
        self.output_credit = self.output_credit.checked_sub(wire::FRAME_COST).ok_or("output beyond its credit")?;
        let _ = self.events.send(Event::Skipped(offset));
        Ok(())
    }
}

impl State {
    fn slot(&mut self, channel: u32) -> Result<&mut Slot, &'static str> {
        self.slots.get_mut(&channel).ok_or(NOT_OPEN)
    }

    fn exited(&mut self, channel: u32, exit: Exit, findings: Vec<Finding>) -> Result<(), &'static str> {
        let slot = self.slots.get_mut(&channel).ok_or(NOT_OPEN)?;
        if slot.expect != Expect::Exit {
            return Err("an exit of something that does not run");
        }
        if !plausible(&exit, &findings) {
            return Err("an exit that no process can have");
        }
        slot.expect = Expect::Tail;
        // The rest of the output comes at the reader's pace, so the deadline stays only without a reader.
        slot.due = slot.due.filter(|_| slot.events.is_closed());
        slot.limit_after_input = None;
        slot.input_credit.close();
        let _ = slot.events.send(Event::Exited(exit, findings));
        Ok(())
    }

    fn finished(&mut self, channel: u32, last: Event) -> Result<(), &'static str> {
        let slot = self.slots.get(&channel).ok_or(NOT_OPEN)?;
        // A kept execution goes on when one of its viewers is cancelled.
        if slot.expect == Expect::Exit && !(slot.role.is_some() && slot.events.is_closed()) {
            return Err("an execution that ended without an exit");
        }
        let _ = slot.events.send(last);
        self.slots.remove(&channel);
        Ok(())
    }
}

/// The count of pongs by which work of this length, begun now, is overdue. A ping may be under way already.
fn due(pongs: u64, length: Duration) -> u64 {
    (length.as_secs() / wire::PING_INTERVAL.as_secs()).saturating_add(pongs + 2 + GRACE_PONGS)
}

/// The most that an option lets the agent add to a time limit.
fn max_extra_time(option: &ExecOption) -> Duration {
    match option {
        ExecOption::ExcuseCpuWait { max } | ExecOption::ExcuseTime { max } => *max,
        _ => Duration::ZERO,
    }
}

/// Refuses figures that would overflow a sum or a database column in the layers above.
fn plausible(exit: &Exit, findings: &[Finding]) -> bool {
    const LIMIT: u64 = 1 << 40;
    let is_bounded = |finding: &Finding| match finding {
        Finding::CpuWait(time) | Finding::ExtraTime(time) => time.as_secs() < LIMIT,
        Finding::StderrCut { bytes, tail } => *bytes < LIMIT && tail.len() <= wire::STDERR_TAIL,
        Finding::MissingProgram(name) => name.len() <= wire::MAX_PATH,
        Finding::Tampered | Finding::FileSizes(_) => true,
        Finding::MemoryLimit | Finding::LeftBehind(_) | Finding::NoProcessIds | Finding::MachineOutOfMemory => true,
    };
    findings.iter().all(is_bounded)
        && exit.signal.is_none_or(|signal| (1..128).contains(&signal))
        && [exit.wall_time.as_secs(), exit.cpu_time.as_secs(), exit.memory_kb].iter().all(|&figure| figure < LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_frames_of_an_agent_are_faults_or_reach_only_open_channels);
    fn fuzzed_frames_of_an_agent_are_faults_or_reach_only_open_channels() -> crate::fuzz::Target {
        let mut frames = Vec::new();
        wire::put_data(&mut frames, 1, Stream::Stderr, b"a");
        let findings =
            vec![Finding::StderrCut { bytes: 9, tail: b"a".into() }, Finding::FileSizes(vec![Some(1), None])];
        wire::put_message(&mut frames, 1, &ToServer::ExitedWith(Exit::not_started("a".into()), findings));
        wire::put_message(&mut frames, 2, &ToServer::Connected);
        wire::put_data(&mut frames, 2, Stream::Stdout, b"b");
        wire::put_message(&mut frames, 2, &ToServer::Finished(None));
        wire::put_message(&mut frames, 3, &ToServer::WriteFailed("a".into(), WriteFailure::NoSpace));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        crate::fuzz::bytes(2000, &[frames], move |mut bytes| {
            let shared = Shared::new();
            let step = Request::ExecuteWith(Default::default(), vec![ExecOption::ReportBusyTime]);
            let mut channels = [step, Request::Connect { port: 80 }, Request::Update]
                .map(|request| runtime.block_on(shared.open(request, 0, Vec::new())).unwrap().1);
            while let Ok(Some((frame, length))) = wire::decode(bytes, wire::MAX_DATA)
                && shared.receive(frame).is_ok()
            {
                bytes = &bytes[length..];
            }
            for (index, channel) in channels.iter_mut().enumerate() {
                let events: Vec<Event> = std::iter::from_fn(|| channel.try_recv().ok()).collect();
                let exits = events.iter().filter(|event| matches!(event, Event::Exited(..))).count();
                assert!(exits <= usize::from(index == 0));
                assert!(!events.iter().rev().skip(1).any(|event| matches!(event, Event::Finished | Event::Failed(..))));
            }
            bytes.is_empty()
        })
    }
}
