//! Translates between a session's events and the messages of a socket's protocol.

use std::time::Duration;

use actix_ws::{CloseCode, CloseReason};

use super::{
    connection::{Connection, Fragment, Incoming},
    poseidon::{self, OutputEncoder},
    v1::{self, Attachment, FromClient, FromServer},
};
use crate::{
    executions::{Dismissal, FromViewer, Report, ToViewer, Viewer},
    link::{TerminalSize, signal_number},
};

/// The close code for a connection that a newer one replaces.
const REPLACED: CloseCode = CloseCode::Other(4000);

/// A WebSocket as the viewer of an execution.
pub struct SocketViewer {
    connection: Connection,
    protocol: Protocol,
}

/// What a `tidepool.v1` client has asked for in its URL.
#[derive(Clone, Copy)]
pub struct Wishes {
    pub stdin_acks: bool,
    /// It resumes by itself, also after a close frame that says that the server restarts.
    pub resumes: bool,
}

/// What the `start` message of `tidepool.v1` tells, apart from the input's offset.
pub struct Greeting {
    pub resume_url: String,
    pub resume_time: Option<Duration>,
    pub attachment: Option<Attachment>,
}

enum Protocol {
    Poseidon(OutputEncoder),
    V1 {
        greeting: Greeting,
        wishes: Wishes,
        /// The start of a text message whose rest has not arrived.
        partial_text: Vec<u8>,
    },
}

impl SocketViewer {
    pub fn poseidon(connection: Connection) -> Self {
        Self { connection, protocol: Protocol::Poseidon(OutputEncoder::default()) }
    }

    pub fn v1(connection: Connection, greeting: Greeting, wishes: Wishes) -> Self {
        Self { connection, protocol: Protocol::V1 { greeting, wishes, partial_text: Vec::new() } }
    }
}

impl Viewer for SocketViewer {
    type Violation = CloseReason;

    fn can_resume(&self) -> bool {
        matches!(self.protocol, Protocol::V1 { .. })
    }

    fn wants_input_acks(&self) -> bool {
        matches!(self.protocol, Protocol::V1 { wishes: Wishes { stdin_acks: true, .. }, .. })
    }

    fn room(&self) -> usize {
        self.connection.room()
    }

    fn is_closing(&self) -> bool {
        self.connection.is_closing()
    }

    async fn send(&mut self, message: ToViewer<'_>) {
        match &mut self.protocol {
            Protocol::Poseidon(encoder) => send_poseidon(&mut self.connection, encoder, message).await,
            Protocol::V1 { greeting, .. } => send_v1(&mut self.connection, greeting, message).await,
        }
    }

    async fn receive(&mut self, read: bool) -> FromViewer<CloseReason> {
        match self.connection.next(read).await {
            Incoming::Data(fragment) => match &mut self.protocol {
                Protocol::Poseidon(_) => FromViewer::Input { bytes: fragment.bytes, ends_message: fragment.is_last },
                Protocol::V1 { partial_text, .. } if fragment.is_text => {
                    partial_text.extend_from_slice(&fragment.bytes);
                    if fragment.is_last || partial_text.len() > v1::MAX_TEXT_BYTES {
                        parse_v1_text(&std::mem::take(partial_text))
                    } else {
                        FromViewer::Progress
                    }
                }
                Protocol::V1 { .. } => parse_v1_binary(fragment),
            },
            Incoming::Progress => FromViewer::Progress,
            Incoming::Closed => FromViewer::Closed,
            Incoming::Dropped => FromViewer::Dropped,
            Incoming::Refused(reason) => FromViewer::Violation(reason),
        }
    }

    async fn dismiss(mut self, reason: Dismissal<CloseReason>) {
        let reason = match reason {
            Dismissal::Closed => return self.connection.close(CloseCode::Normal.into()).await,
            Dismissal::Replaced => (REPLACED, "a newer connection took over").into(),
            Dismissal::Refused(error) => (CloseCode::Policy, error.to_string()).into(),
            Dismissal::Violation(reason) => reason,
        };
        self.connection.close_and_linger(reason).await;
    }

    fn resumes_by_itself(&self) -> bool {
        matches!(self.protocol, Protocol::V1 { wishes: Wishes { resumes: true, .. }, .. })
    }

    async fn skip(&mut self, offset: u64) {
        self.connection.text(FromServer::Skip { offset }.json()).await;
    }

    /// Any other client gets no close frame, since it would take that for the execution's end and not resume.
    async fn interrupt(mut self) {
        if self.resumes_by_itself() {
            self.connection.close((CloseCode::Restart, "the program goes on: resume").into()).await;
        }
    }
}

async fn send_poseidon(connection: &mut Connection, encoder: &mut OutputEncoder, message: ToViewer<'_>) {
    match message {
        ToViewer::Start { .. } => connection.text(poseidon::start()).await,
        ToViewer::Output(stream, bytes) => {
            if let Some(text) = encoder.output(stream, bytes) {
                connection.text(text).await;
            }
        }
        ToViewer::InputAck(_) => {}
        ToViewer::Ping => connection.ping().await,
        ToViewer::End(end, _) => {
            for text in encoder.finish() {
                connection.text(text).await;
            }
            connection.text(poseidon::last(end)).await;
            connection.close(CloseCode::Normal.into()).await;
        }
    }
}

async fn send_v1(connection: &mut Connection, greeting: &Greeting, message: ToViewer<'_>) {
    match message {
        ToViewer::Start { input_offset } => {
            let Greeting { resume_url, resume_time, attachment } = greeting;
            let (resume_time, attachment) = (resume_time.map(|time| time.as_secs()), *attachment);
            connection
                .text(FromServer::Start { resume_url, stdin_offset: input_offset, resume_time, attachment }.json())
                .await;
        }
        ToViewer::Output(stream, bytes) => connection.binary(v1::output(stream, bytes)).await,
        ToViewer::InputAck(stdin_offset) => connection.text(FromServer::Ack { stdin_offset }.json()).await,
        ToViewer::Ping => connection.ping().await,
        ToViewer::End(end, elapsed) => {
            connection.text(FromServer::Exit(Report::of(end, elapsed)).json()).await;
            connection.close(CloseCode::Normal.into()).await;
        }
    }
}

fn parse_v1_binary(Fragment { offset, bytes, is_last, .. }: Fragment) -> FromViewer<CloseReason> {
    let input = match (offset, bytes.first()) {
        (0, None) if !is_last => return FromViewer::Progress,
        (0, Some(&v1::STDIN)) => bytes.slice(1..),
        (0, _) => return violation("a binary message starts with the byte 0, for stdin"),
        _ => bytes,
    };
    let is_empty_message = is_last && offset <= 1 && input.is_empty();
    if is_empty_message {
        FromViewer::RequestInputAck
    } else {
        FromViewer::Input { bytes: input, ends_message: is_last }
    }
}

fn parse_v1_text(text: &[u8]) -> FromViewer<CloseReason> {
    match FromClient::parse(text) {
        Ok(FromClient::Resize { cols, rows }) => {
            FromViewer::Resize(TerminalSize { cols: cols.get(), rows: rows.get() })
        }
        Ok(FromClient::Signal { signal }) => match signal_number(&signal) {
            Some(number) => FromViewer::Signal(number),
            None => violation("signal: must be a name such as SIGINT"),
        },
        Ok(FromClient::Eof) => FromViewer::EndInput,
        Ok(FromClient::Ack { offset }) => FromViewer::OutputAck(offset),
        Err(problem) => violation(problem),
    }
}

fn violation(description: impl Into<String>) -> FromViewer<CloseReason> {
    FromViewer::Violation((CloseCode::Policy, description).into())
}
