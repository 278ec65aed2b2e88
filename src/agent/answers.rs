//! A channel whose output the agent makes itself, a little at each turn of its loop.

use std::time::Instant;

use super::{files::Packer, poll::PollSet};
use crate::wire::{self, Answer, Stream};

/// How many entries are visited in one turn, so that a large workspace does not hold up a keystroke.
const STEPS_PER_TURN: usize = 256;

/// Sends `Answer` messages as a query's worker would, without needing a process.
pub struct AnswerSender {
    channel: u32,
    credit: usize,
    unsent: Vec<u8>,
    packer: Option<Packer>,
}

impl AnswerSender {
    pub fn of_list(channel: u32, answers: impl Iterator<Item = Answer>) -> Self {
        let mut unsent = Vec::new();
        for answer in answers.chain([Answer::EndOfList]) {
            wire::put_message(&mut unsent, 0, &answer);
        }
        Self { channel, credit: wire::OUTPUT_WINDOW, unsent, packer: None }
    }

    pub fn of_archive(channel: u32, packer: Packer) -> Self {
        Self { channel, credit: wire::OUTPUT_WINDOW, unsent: Vec::new(), packer: Some(packer) }
    }

    pub fn add_credit(&mut self, credit: u32) {
        self.credit = self.credit.saturating_add(credit as usize);
    }

    fn room(&self) -> usize {
        self.credit.saturating_sub(wire::FRAME_COST).min(wire::MAX_DATA)
    }

    pub fn watch(&self, polled: &mut PollSet) {
        if self.room() > 0 {
            polled.wake_at(Instant::now());
        }
    }

    /// Sends up to a frame, and returns whether all has been sent.
    pub fn send(&mut self, out: &mut Vec<u8>) -> bool {
        let room = self.room();
        for _ in 0..STEPS_PER_TURN {
            let Some(packer) = self.packer.as_mut().filter(|_| self.unsent.len() < room) else { break };
            if !packer.step(&mut self.unsent) {
                self.packer = None;
            }
        }
        let length = room.min(self.unsent.len());
        if length > 0 {
            wire::put_data(out, self.channel, Stream::Stdout, &self.unsent[..length]);
            self.unsent.drain(..length);
            self.credit -= length + wire::FRAME_COST;
        }
        self.packer.is_none() && self.unsent.is_empty()
    }
}
