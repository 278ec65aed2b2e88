//! How much of a viewer's input is safe in the agent.
//!
//! A client forgets the input that it is told has arrived, and sends the rest again in whole messages. So the agent
//! is told where messages end, and the client hears only of such an offset, and only once the agent has confirmed it.

use std::{collections::VecDeque, future::pending};

use futures_util::future::BoxFuture;

use crate::link::Control;

/// Of the messages that wait, about one end is remembered in this many bytes, which bounds their number.
const MIN_DISTANCE: u64 = 4 << 10;

/// The ends of a viewer's messages, on their way to the agent.
pub struct Marks {
    control: Control,
    /// The ends of messages that have not been handed to the link.
    waiting: VecDeque<u64>,
    /// The mark that goes with the input that is being handed to the link.
    sending: Option<u64>,
    sent: u64,
    confirmed: u64,
    /// Gives the mark that the agent then has, or `None` if the link broke.
    confirming: Option<BoxFuture<'static, Option<u64>>>,
}

impl Marks {
    pub fn new(control: Control, mark: u64) -> Self {
        Self { control, waiting: VecDeque::new(), sending: None, sent: mark, confirmed: mark, confirming: None }
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// Notes that a message ends at `offset`. One that is sent again ends at or before an end that is known.
    pub fn add(&mut self, offset: u64) {
        if offset <= self.waiting.back().copied().or(self.sending).unwrap_or(self.sent) {
            return;
        }
        if self.waiting.iter().nth_back(1).is_some_and(|earlier| offset - earlier < MIN_DISTANCE) {
            self.waiting.pop_back();
        }
        self.waiting.push_back(offset);
    }

    /// Takes the mark for input that is about to be sent up to `offset`, if a message ends within it.
    pub fn take_up_to(&mut self, offset: u64) -> Option<u64> {
        let count = self.waiting.partition_point(|end| *end <= offset);
        self.sending = self.waiting.drain(..count).next_back();
        self.sending
    }

    /// Notes that the link has the input for which `take_up_to` was last called.
    pub fn sent(&mut self) {
        self.sent = self.sending.take().unwrap_or(self.sent);
    }

    /// Sends the mark of a message whose bytes, up to `offset`, had all left before its end came.
    pub fn catch_up(&mut self, offset: u64) {
        if let Some(mark) = self.take_up_to(offset) {
            self.control.mark_input(mark);
            self.sent();
        }
    }

    /// Asks the agent to confirm the last mark, if that is at least `step` past the confirmed one.
    pub fn confirm(&mut self, step: u64) {
        if self.confirming.is_none() && self.sent >= self.confirmed + step {
            let (mark, synced) = (self.sent, self.control.sync());
            self.confirming = Some(Box::pin(async move { synced.await.ok().map(|()| mark) }));
        }
    }

    pub fn is_confirming(&self) -> bool {
        self.confirming.is_some()
    }

    /// Resolves when the agent has confirmed a mark. It is cancel-safe, and never resolves once the link has broken.
    pub async fn await_confirmation(&mut self) {
        let Some(confirming) = &mut self.confirming else { return pending().await };
        match confirming.await {
            Some(mark) => {
                self.confirmed = mark;
                self.confirming = None;
            }
            None => {
                self.confirming = Some(Box::pin(pending()));
                pending().await
            }
        }
    }

    /// Has the last mark confirmed, and returns the confirmed one.
    pub async fn settle(&mut self) -> u64 {
        self.confirming = None;
        if self.sent > self.confirmed && self.control.sync().await.is_ok() {
            self.confirmed = self.sent;
        }
        self.confirmed
    }
}
