//! Carries one execution's input and output, for one viewer over one connection after another.
//!
//! The task of the newest connection owns the session, so no queue stands between a client and the link.
//! That task waits only in its one `select!`, so neither direction can hold up the other, or a kill.

use std::{future::pending, pin::pin, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Dismissal, ExecutionError, FromViewer, ToViewer, Viewer,
    input::InputBuffer,
    output::{OutputBuffer, Stream},
    program::{Program, ProgramEvent},
    report::{End, StopCause},
    window::Window,
};
use crate::{config::Settings, wire::Role};

/// The output that is read from the program before the viewer has room for it. It is small, because
/// a slow client must take all of it before it hears of the program's end.
const READ_AHEAD: usize = 8 << 10;
/// The output that may wait on the link, in messages of the viewer's current size. A slow viewer's are small.
const LINK_WINDOW_MESSAGES: usize = 8;
/// The input that the program takes between two acknowledgements.
const INPUT_ACK_STEP: u64 = 16 << 10;
/// The output that is acknowledged between two messages that let the agent forget it. A client is asked to
/// acknowledge at least this often, too.
const OUTPUT_ACK_STEP: usize = 256 << 10;
/// How long the last input of a viewer that leaves may wait for a program that goes on.
const LAST_INPUT_TIMEOUT: Duration = Duration::from_secs(2);
/// The time between pings while a viewer is not read. Only a write then shows that its client has left.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// The settings that time a session.
#[derive(Clone, Copy)]
pub struct Timeouts {
    ping_interval: Duration,
    resume_time: Duration,
    stall_time: Duration,
}

impl Timeouts {
    pub fn new(settings: &Settings) -> Self {
        Self {
            ping_interval: settings.server.ping_interval,
            resume_time: settings.limits.resume_time,
            stall_time: settings.limits.stall_time,
        }
    }
}

/// What other tasks ask of the one that serves a session.
pub enum Request {
    Stop(StopCause),
    /// Hand the session over to a new viewer, whose output goes on at `offset`.
    Resume {
        offset: u64,
        reply: oneshot::Sender<Result<Box<Session>, ExecutionError>>,
    },
}

/// Reaches a session from any task.
#[derive(Clone)]
pub struct SessionHandle(pub(super) mpsc::UnboundedSender<Request>);

impl SessionHandle {
    pub(super) fn is_alive(&self) -> bool {
        !self.0.is_closed()
    }

    /// Kills the program. Returns whether the session was still alive.
    pub(super) fn stop(&self, cause: StopCause) -> bool {
        self.0.send(Request::Stop(cause)).is_ok()
    }

    /// Takes the session from its connection, to send output again from `offset`. Returns `None` if it has ended.
    ///
    /// This is not cancel-safe: a session that is dropped on its way is lost.
    pub(super) async fn take_over(&self, offset: u64) -> Result<Option<Box<Session>>, ExecutionError> {
        let (reply, response) = oneshot::channel();
        // If the session has ended, `reply` is dropped with the request.
        let _ = self.0.send(Request::Resume { offset, reply });
        response.await.ok().transpose()
    }
}

/// What makes a shutdown wait for a session.
pub struct ShutdownTokens {
    /// Gives it the grace period. It is dropped once the viewer has been sent the end, or if it resumes by itself.
    pub unfinished: Option<TaskTrackerToken>,
    /// Gives it a moment for its last message.
    pub open: Option<TaskTrackerToken>,
}

/// A program with the input and output that wait between it and its viewer.
pub struct Session {
    program: Program,
    input: InputBuffer,
    output: OutputBuffer,
    window: Window,
    /// The output offset that the agent was last told.
    agent_acknowledged: u64,
    /// Output that follows a gap, with its offset. It waits until the watcher has taken what came before.
    after_gap: Option<(u64, Stream, Bytes)>,
    /// How and when the program ended, once it has.
    end: Option<(End, Duration)>,
    requests: mpsc::UnboundedReceiver<Request>,
    tokens: ShutdownTokens,
    timeouts: Timeouts,
}

/// The current viewer, and what the session remembers for it alone.
struct Attached<V> {
    viewer: V,
    /// The input offset that was last acknowledged.
    input_acked: u64,
    /// Whether the viewer waits for an acknowledgement. A browser asks for one since it cannot see pings.
    input_ack_requested: bool,
    last_ping: Instant,
}

/// What a viewer's event means for its connection.
enum Attachment<Violation> {
    Stays,
    Lost,
    Ends(Dismissal<Violation>),
}

impl Session {
    /// `offset` is that of the program's next output.
    pub(super) fn new(
        program: Program,
        input: InputBuffer,
        offset: u64,
        window: Window,
        requests: mpsc::UnboundedReceiver<Request>,
        tokens: ShutdownTokens,
        timeouts: Timeouts,
    ) -> Box<Self> {
        Box::new(Self {
            input,
            output: OutputBuffer::at(offset),
            window,
            agent_acknowledged: offset,
            after_gap: None,
            program,
            end: None,
            requests,
            tokens,
            timeouts,
        })
    }

    /// Serves `viewer` until the execution is over, or another viewer takes the session.
    pub async fn serve<V: Viewer>(mut self: Box<Self>, mut viewer: V) {
        let standing = self.program.standing;
        // A watcher that comes back gets a new session.
        let can_resume = viewer.can_resume() && standing.role == Role::Write;
        if viewer.resumes_by_itself() && standing.survives() {
            self.tokens.unfinished = None;
        }
        // A client that follows the acknowledgements was promised room for a whole window of input.
        self.input.allow_disk(viewer.wants_input_acks());
        viewer.send(ToViewer::Start { input_offset: self.input.rewind().await }).await;
        let mut attached =
            Some(Attached { viewer, input_acked: 0, input_ack_requested: false, last_ping: Instant::now() });
        // The viewer's last sign of life, or the program's end if the viewer was still there then.
        let mut last_activity = Instant::now();
        let mut timer = pin!(sleep_until(last_activity));
        loop {
            self.input.dispatch();
            self.window.grow(self.output.len());
            if let Some(attached) = &mut attached {
                self.send(attached).await;
            }
            if self.program.has_ended() && attached.as_ref().is_none_or(|attached| attached.viewer.is_closing()) {
                self.tokens.unfinished = None;
                if attached.is_some() || !standing.survives() {
                    self.tokens.open = None;
                }
            }
            self.acknowledge_to_agent();
            let deadline = self.next_deadline(attached.as_ref(), last_activity);
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            let wants_input = self.input.has_room();
            let wants_output = self.wants_output(attached.is_some());
            let from_viewer = async {
                match &mut attached {
                    Some(attached) => attached.viewer.receive(wants_input).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                event = self.program.next(wants_output), if self.after_gap.is_none() => match event {
                    ProgramEvent::Output(stream, bytes) => self.output.push(stream, &bytes),
                    ProgramEvent::OutputAfterGap(offset, stream, bytes) => self.after_gap = Some((offset, stream, bytes)),
                    ProgramEvent::Interrupted => return self.hand_over(attached).await,
                    ProgramEvent::End(end, elapsed) => {
                        self.end = Some((end, elapsed));
                        if attached.is_some() {
                            last_activity = Instant::now();
                        }
                    }
                },
                event = from_viewer => {
                    last_activity = Instant::now();
                    let Some(current) = &mut attached else { continue };
                    match self.handle(event, current) {
                        Attachment::Stays => {}
                        Attachment::Lost => {
                            attached = None;
                            if !can_resume {
                                return self.abandon(StopCause::Disconnect).await;
                            }
                        }
                        Attachment::Ends(reason) => {
                            tokio::join!(dismiss(attached, reason), self.abandon(StopCause::Close));
                            return;
                        }
                    }
                }
                progress = self.input.progress() => {
                    if let Err(error) = progress {
                        tracing::error!(%error, "cannot read an execution's input back from disk, so it is killed");
                        self.input.discard();
                        self.program.fail("the server could not read its input back from disk");
                    }
                }
                Some(request) = self.requests.recv() => match request {
                    Request::Stop(StopCause::Shutdown) if standing.survives() => {
                        if self.tokens.open.is_some() {
                            return self.hand_over(attached).await;
                        }
                    }
                    Request::Stop(cause) => self.program.stop(cause),
                    // The session ends, so that one watcher never has two places.
                    Request::Resume { reply, .. } if standing.role == Role::Watch => {
                        drop((self, reply));
                        return dismiss(attached, Dismissal::Replaced).await;
                    }
                    Request::Resume { offset, reply } => {
                        if self.output.rewind(offset) {
                            let _ = reply.send(Ok(self));
                            return dismiss(attached, Dismissal::Replaced).await;
                        }
                        let (first, last) = (self.output.acknowledged(), self.output.sent());
                        let _ = reply.send(Err(ExecutionError::OffsetNotKept { first, last }));
                    }
                },
                () = &mut timer => {
                    let is_stalled = self.program.has_ended() && last_activity.elapsed() >= self.timeouts.stall_time;
                    match &mut attached {
                        Some(attached) if !is_stalled => {
                            attached.viewer.send(ToViewer::Ping).await;
                            attached.last_ping = Instant::now();
                            self.output.shrink();
                            self.window.shrink(self.output.len());
                        }
                        _ => return self.abandon(StopCause::Disconnect).await,
                    }
                }
            }
        }
    }

    /// Returns when to ping the viewer, or when to stop waiting for one to resume.
    fn next_deadline<V>(&self, attached: Option<&Attached<V>>, last_activity: Instant) -> Instant {
        match attached {
            Some(attached) if self.input.is_full() => attached.last_ping + PROBE_INTERVAL,
            Some(attached) => attached.last_ping + self.timeouts.ping_interval,
            None => last_activity + self.timeouts.resume_time,
        }
    }

    /// Lets the agent forget the output that the client has.
    fn acknowledge_to_agent(&mut self) {
        let offset = self.output.acknowledged();
        if self.program.standing.is_awaited && offset >= self.agent_acknowledged + OUTPUT_ACK_STEP as u64 {
            self.program.control().acknowledge(offset);
            self.agent_acknowledged = offset;
        }
    }

    /// Whether to read more of the program's output.
    fn wants_output(&self, has_viewer: bool) -> bool {
        // A full window is read past once, so that an end just behind it is seen.
        let fits_window = self.output.len() <= self.window.size();
        fits_window && (!has_viewer || self.output.unsent() < READ_AHEAD)
    }

    /// Sends what the viewer has room for.
    async fn send<V: Viewer>(&mut self, attached: &mut Attached<V>) {
        let Attached { viewer, input_acked, input_ack_requested, .. } = attached;
        let is_ack_due = *input_ack_requested && !self.input.is_confirming()
            || self.input.acknowledgeable() >= *input_acked + INPUT_ACK_STEP;
        if is_ack_due && viewer.wants_input_acks() && viewer.room() > 0 {
            *input_acked = self.input.acknowledgeable();
            *input_ack_requested = false;
            viewer.send(ToViewer::InputAck(*input_acked)).await;
        }
        if viewer.wants_input_acks() {
            self.input.confirm(INPUT_ACK_STEP);
        }
        while viewer.room() > 0 {
            if self.output.unsent() == 0 {
                // The gap empties the window, so a watcher that lags must first have caught up.
                let has_caught_up = self.output.in_flight() <= OUTPUT_ACK_STEP;
                let Some((offset, stream, bytes)) = self.after_gap.take_if(|_| has_caught_up) else { break };
                self.output = OutputBuffer::at(offset);
                self.output.push(stream, &bytes);
                viewer.skip(offset).await;
                continue;
            }
            // While the viewer is not read, its acknowledgements cannot arrive. The window then moves
            // without them, or a filter such as `cat` would deadlock.
            let window = self.window.size();
            if self.output.in_flight() == window && self.input.is_full() {
                self.output.acknowledge(self.output.sent() - window as u64 / 2);
            }
            self.program.limit_window(LINK_WINDOW_MESSAGES * viewer.room());
            let room = viewer.room().min(window - self.output.in_flight());
            let Some((stream, bytes)) = self.output.send(room) else { return };
            viewer.send(ToViewer::Output(stream, bytes)).await;
            if !viewer.can_resume() {
                self.output.acknowledge(self.output.sent());
            }
        }
        if let Some((end, elapsed)) = &self.end
            && self.output.unsent() == 0
            && !viewer.is_closing()
        {
            viewer.send(ToViewer::End(end, *elapsed)).await;
        }
    }

    /// Acts on one event of the viewer's.
    fn handle<V: Viewer>(
        &mut self,
        event: FromViewer<V::Violation>,
        attached: &mut Attached<V>,
    ) -> Attachment<V::Violation> {
        match event {
            FromViewer::Input { .. } | FromViewer::EndInput | FromViewer::Resize(_) | FromViewer::Signal(_)
                if self.program.standing.role != Role::Write => {}
            FromViewer::Input { bytes, ends_message } => {
                self.program.note_input();
                self.input.push(&bytes, ends_message);
            }
            FromViewer::EndInput => self.input.end(),
            FromViewer::RequestInputAck => {
                self.input.confirm(1);
                attached.input_ack_requested = true;
            }
            FromViewer::OutputAck(offset) if offset > self.output.sent() => {
                let error = ExecutionError::OffsetNotSent { sent: self.output.sent() };
                return Attachment::Ends(Dismissal::Refused(error));
            }
            FromViewer::OutputAck(offset) => self.output.acknowledge(offset),
            FromViewer::Resize(size) => self.program.control().resize(size),
            FromViewer::Signal(number) => self.program.control().signal(number),
            FromViewer::Progress => {}
            FromViewer::Closed => return Attachment::Ends(Dismissal::Closed),
            FromViewer::Dropped => return Attachment::Lost,
            FromViewer::Violation(violation) => return Attachment::Ends(Dismissal::Violation(violation)),
        }
        Attachment::Stays
    }

    /// Ends a session whose viewer will not come back. If that owns the program, it kills it and awaits its end,
    /// for the event.
    async fn abandon(self: Box<Self>, cause: StopCause) {
        let Self { mut program, mut input, requests, tokens: _tokens, .. } = *self;
        drop(requests);
        if !program.has_ended() && program.standing.owns_program {
            drop(input);
            program.stop(cause);
            while let ProgramEvent::Output(..) = program.next(true).await {}
        } else if !program.has_ended() {
            let _ = timeout(LAST_INPUT_TIMEOUT, input.flush()).await;
        }
        program.leave();
    }

    /// Ends the session, and leaves the program to its agent. The viewer may come back through a new session.
    async fn hand_over<V: Viewer>(self: Box<Self>, attached: Option<Attached<V>>) {
        drop(self);
        if let Some(attached) = attached {
            attached.viewer.interrupt().await;
        }
    }
}

async fn dismiss<V: Viewer>(attached: Option<Attached<V>>, reason: Dismissal<V::Violation>) {
    if let Some(attached) = attached {
        attached.viewer.dismiss(reason).await;
    }
}
