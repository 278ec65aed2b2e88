//! Input on its way to the program.

use std::future::pending;

use bytes::BytesMut;
use futures_util::future::BoxFuture;

use crate::link::Control;

/// The bytes that may wait here. While they fit, the viewer is read, so a close or a signal behind them is heard.
const CAPACITY: usize = 4 << 20;
/// The most bytes that are handed to the link at once.
const STEP: usize = 64 << 10;

/// Input that has arrived from a viewer, and that the program has not taken.
pub struct InputBuffer {
    control: Control,
    queue: BytesMut,
    /// A step that the link has not taken yet, and its size.
    sending: Option<(BoxFuture<'static, ()>, usize)>,
    received: u64,
    taken: u64,
    ended: bool,
}

impl InputBuffer {
    pub fn new(control: Control) -> Self {
        Self { control, queue: BytesMut::new(), sending: None, received: 0, taken: 0, ended: false }
    }

    /// Bytes that have arrived from the client.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Bytes that no longer wait here.
    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn is_full(&self) -> bool {
        self.queue.len() > CAPACITY
    }

    /// What follows the end of input is counted and dropped.
    pub fn push(&mut self, bytes: &[u8]) {
        self.received += bytes.len() as u64;
        if self.ended {
            self.taken += bytes.len() as u64;
        } else {
            self.queue.extend_from_slice(bytes);
        }
    }

    /// A client that resumes cannot know whether its first one arrived, so only the first counts.
    pub fn end(&mut self) {
        if !std::mem::replace(&mut self.ended, true) {
            self.end_once_drained();
        }
    }

    fn end_once_drained(&self) {
        if self.ended && self.queue.is_empty() && self.sending.is_none() {
            self.control.end_input();
        }
    }

    /// Resolves when the program has been given one more step. Cancel-safe.
    pub async fn feed(&mut self) {
        if self.sending.is_none() && !self.queue.is_empty() {
            let step =
                if self.queue.len() > STEP { self.queue.split_to(STEP) } else { std::mem::take(&mut self.queue) };
            let (control, size) = (self.control.clone(), step.len());
            self.sending = Some((Box::pin(async move { control.input(step.freeze()).await }), size));
        }
        let Some((sending, size)) = &mut self.sending else { return pending().await };
        sending.await;
        self.taken += *size as u64;
        self.sending = None;
        self.end_once_drained();
    }
}
