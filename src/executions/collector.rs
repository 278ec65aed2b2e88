//! A viewer without a connection: it gives a program its whole input, and gathers its output.

use std::convert::Infallible;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{
    output::Stream,
    report::Report,
    viewer::{Dismissal, FromViewer, ToViewer, Viewer},
};

/// What a program wrote, and how it ended.
#[derive(Default)]
pub struct Collected {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether a stream had more than the limit, and was cut there.
    pub truncated: bool,
    pub report: Report,
}

/// The viewer. If nobody waits for its result any more, the program is killed.
pub struct Collector {
    /// `None` once it has been passed on.
    stdin: Option<Bytes>,
    has_ended_input: bool,
    limit: usize,
    collected: Collected,
    /// `None` once the result has been sent.
    result: Option<oneshot::Sender<Collected>>,
}

impl Collector {
    /// `limit` is the most bytes that are kept of each stream.
    pub fn new(stdin: Bytes, limit: usize) -> (Self, oneshot::Receiver<Collected>) {
        let (sender, receiver) = oneshot::channel();
        let collected = Collected::default();
        (Self { stdin: Some(stdin), has_ended_input: false, limit, collected, result: Some(sender) }, receiver)
    }
}

impl Viewer for Collector {
    type Violation = Infallible;

    fn can_resume(&self) -> bool {
        false
    }

    fn wants_input_acks(&self) -> bool {
        false
    }

    fn room(&self) -> usize {
        if self.is_closing() { 0 } else { 64 << 10 }
    }

    fn is_closing(&self) -> bool {
        self.result.is_none()
    }

    async fn send(&mut self, message: ToViewer<'_>) {
        match message {
            ToViewer::Output(stream, parts) => {
                let Collected { stdout, stderr, truncated, .. } = &mut self.collected;
                let kept = if stream == Stream::Stdout { stdout } else { stderr };
                for part in parts {
                    let length = part.len().min(self.limit - kept.len());
                    kept.extend_from_slice(&part[..length]);
                    *truncated |= length < part.len();
                }
            }
            ToViewer::End(end, elapsed) => {
                let collected = Collected { report: Report::of(end, elapsed), ..std::mem::take(&mut self.collected) };
                if let Some(result) = self.result.take() {
                    let _ = result.send(collected);
                }
            }
            ToViewer::Start { .. } | ToViewer::InputAck(_) | ToViewer::Ping => {}
        }
    }

    async fn receive(&mut self, _read: bool) -> FromViewer<Infallible> {
        let Some(result) = &mut self.result else { return FromViewer::Closed };
        if let Some(bytes) = self.stdin.take() {
            return FromViewer::Input { bytes, ends_message: true };
        }
        if !std::mem::replace(&mut self.has_ended_input, true) {
            return FromViewer::EndInput;
        }
        result.closed().await;
        FromViewer::Dropped
    }

    async fn dismiss(self, _: Dismissal<Infallible>) {}
}
