//! What a session needs of the client that is attached to it.

use std::time::Duration;

use bytes::Bytes;

use super::{End, ExecutionError, Stream};
use crate::link::TerminalSize;

/// One connection of a client that shows an execution's output and sends its input.
pub trait Viewer: Sized {
    /// A breach of the viewer's own protocol. The session hands it back in [`Dismissal::Violation`].
    type Violation;

    /// Whether the client acknowledges output, so that it can resume after its connection drops.
    fn can_resume(&self) -> bool;

    /// Whether the client wants [`ToViewer::InputAck`].
    fn wants_input_acks(&self) -> bool;

    /// Returns how many bytes of output the next message may hold, or 0 if none may be sent now.
    fn room(&self) -> usize;

    /// Whether [`ToViewer::End`] was sent.
    fn is_closing(&self) -> bool;

    /// Queues a message, and never waits for the client. A failure shows in [`Self::receive`].
    async fn send(&mut self, message: ToViewer<'_>);

    /// Waits for the next event. Unless `read` is set, the client's messages are left unread, which slows
    /// it down. Must be cancel-safe.
    async fn receive(&mut self, read: bool) -> FromViewer<Self::Violation>;

    /// Ends the connection, and tells the client why.
    async fn dismiss(self, reason: Dismissal<Self::Violation>);

    /// Whether the client has said that it resumes by itself, so that a stopping server need not wait for it.
    fn resumes_by_itself(&self) -> bool {
        false
    }

    /// Tells a watcher that it has missed output, and that the next lies at `offset`.
    async fn skip(&mut self, _offset: u64) {}

    /// Ends the connection while the program goes on, because the server stops or the link has broken.
    async fn interrupt(self) {}
}

/// What a session tells its viewer.
pub enum ToViewer<'a> {
    /// The first message. `input_offset` counts the input in whole messages from earlier viewers.
    Start { input_offset: u64 },
    /// Output of one stream, in two consecutive parts.
    Output(Stream, [&'a [u8]; 2]),
    /// So many bytes of input no longer wait in the server.
    InputAck(u64),
    /// Keeps a silent connection open, and finds out whether it still is.
    Ping,
    /// The last message, with the time since the program's start.
    End(&'a End, Duration),
}

/// What a viewer tells its session.
pub enum FromViewer<Violation> {
    /// The next part of a message with input. A viewer that resumes sends an unfinished message again.
    Input {
        bytes: Bytes,
        ends_message: bool,
    },
    EndInput,
    /// The client asks for a [`ToViewer::InputAck`] now.
    RequestInputAck,
    /// The client has handled the output up to this offset.
    OutputAck(u64),
    Resize(TerminalSize),
    Signal(i32),
    /// There is room to send again, or the client showed that it is alive.
    Progress,
    /// The client ended the connection on purpose.
    Closed,
    /// The connection was lost.
    Dropped,
    Violation(Violation),
}

/// Why a session ends a viewer's connection.
pub enum Dismissal<Violation> {
    /// The client asked for it.
    Closed,
    /// A newer viewer resumed the session.
    Replaced,
    /// The session refused one of the client's messages.
    Refused(ExecutionError),
    Violation(Violation),
}
