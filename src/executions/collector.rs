//! A viewer without a connection: it gives a program its whole input, and gathers its output.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::sync::oneshot;

use super::{
    output::Stream,
    report::Report,
    viewer::{Dismissal, FromViewer, ToViewer, Viewer},
};
use crate::{
    budget::{Exhausted, Reservation, SharedBudget},
    config::LimitSettings,
};

/// A stream up to this size needs no budget, so a program that writes little never waits for others.
const MAX_SMALL_BYTES: usize = 64 << 10;

/// The memory that all collectors with a large stream share.
pub struct WaitBudget {
    limits: LimitSettings,
    memory: SharedBudget,
}

impl WaitBudget {
    pub fn new(limits: &LimitSettings) -> Self {
        Self { limits: limits.clone(), memory: SharedBudget::new(limits.wait_memory.max) }
    }

    /// Reserves all that a collector can come to hold, so that none waits for more while it has a part.
    async fn reserve(
        self: Arc<Self>,
        token: String,
        input_bytes: u64,
        max_wait: Duration,
    ) -> Result<Reservation, String> {
        let LimitSettings { wait_memory, wait_output, request_time, stall_time, .. } = &self.limits;
        // A session gives up on a viewer that takes nothing for the stall time.
        let wait = (*request_time).min(*stall_time / 2).min(max_wait);
        let reserved = self.memory.reserve(&token, input_bytes + 2 * wait_output.max, wait).await;
        reserved.map_err(|exhausted| match exhausted {
            Exhausted::Share => format!("this token's other commands fill its half of the limit of {wait_memory}"),
            Exhausted::Whole => format!("other commands fill the limit of {wait_memory}"),
        })
    }
}

/// What a program wrote, and how it ended.
#[derive(Default)]
pub struct Collected {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether a stream was cut: at the limit, or earlier because no memory came.
    pub truncated: bool,
    pub report: Report,
    /// The streams' reservation in the budget. Keep it for as long as the streams.
    pub memory: Option<Reservation>,
}

/// The viewer. If nobody waits for its result any more, the program is killed.
pub struct Collector {
    /// `None` once it has been passed on.
    stdin: Option<Bytes>,
    has_ended_input: bool,
    /// The most bytes that are kept of each stream.
    limit: usize,
    /// Asks for memory. It is first polled when a stream is large, and is `None` once it has its answer.
    request: Option<LocalBoxFuture<'static, Result<Reservation, String>>>,
    collected: Collected,
    /// `None` once the result has been sent.
    result: Option<oneshot::Sender<Collected>>,
}

impl Collector {
    /// A large `stdin` waits for its memory here, before anything has run. The error says why none came.
    pub async fn new(
        stdin: Bytes,
        time_limit: Option<Duration>,
        budget: Arc<WaitBudget>,
        token: String,
    ) -> Result<(Self, oneshot::Receiver<Collected>), String> {
        let limit = budget.limits.wait_output.as_usize();
        let input_bytes = stdin.len() as u64;
        let (request, memory) = if stdin.len() > MAX_SMALL_BYTES {
            (None, Some(budget.reserve(token, input_bytes, Duration::MAX).await?))
        } else {
            // The program's time runs while its output waits, and the wait must not use it up.
            let max_wait = time_limit.map_or(Duration::MAX, |limit| limit / 10);
            (Some(budget.reserve(token, input_bytes, max_wait).boxed_local()), None)
        };
        let (sender, receiver) = oneshot::channel();
        let collected = Collected { memory, ..Collected::default() };
        let collector =
            Self { stdin: Some(stdin), has_ended_input: false, limit, request, collected, result: Some(sender) };
        Ok((collector, receiver))
    }

    fn needs_memory(&self) -> bool {
        self.request.is_some() && self.collected.stdout.len().max(self.collected.stderr.len()) > MAX_SMALL_BYTES
    }

    /// Goes on with the memory or, since the program runs and a refusal would lose its result, with small streams.
    fn settle(&mut self, reserved: Result<Reservation, String>) {
        self.request = None;
        match reserved {
            Ok(memory) => self.collected.memory = Some(memory),
            Err(cause) => {
                tracing::warn!(%cause, "a command's output is cut at {MAX_SMALL_BYTES} bytes");
                self.limit = MAX_SMALL_BYTES;
                self.collected.stdout.truncate(MAX_SMALL_BYTES);
                self.collected.stderr.truncate(MAX_SMALL_BYTES);
                self.collected.truncated = true;
            }
        }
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
        if self.is_closing() || self.needs_memory() { 0 } else { 64 << 10 }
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
        let needs_memory = self.needs_memory();
        let Some(result) = &mut self.result else { return FromViewer::Closed };
        if let Some(bytes) = self.stdin.take() {
            return FromViewer::Input { bytes, ends_message: true };
        }
        if !std::mem::replace(&mut self.has_ended_input, true) {
            return FromViewer::EndInput;
        }
        let Some(request) = self.request.as_mut().filter(|_| needs_memory) else {
            result.closed().await;
            return FromViewer::Dropped;
        };
        let reserved = tokio::select! {
            reserved = request => reserved,
            () = result.closed() => return FromViewer::Dropped,
        };
        self.settle(reserved);
        FromViewer::Progress
    }

    async fn dismiss(self, _: Dismissal<Infallible>) {}
}
