//! Input on its way to the program.

use std::{collections::VecDeque, future::pending, io, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{
    input_store::{BLOCK_SIZE, Block, InputStore},
    marks::Marks,
};
use crate::{link::Control, wire::Position};

/// The most bytes that wait for one program. While input fits, the viewer is read, so a close or a signal
/// behind it is heard.
const CAPACITY: u64 = 4 << 20;

/// Input that has arrived from a viewer, and that the program has not taken.
///
/// From oldest to newest it lies in `sending`, `stored`, `writing` and `newest`. Only `stored` grows past
/// about two blocks, and it counts against the budget of the whole server.
pub struct InputBuffer {
    control: Control,
    store: Arc<InputStore>,
    /// Hands bytes to the link, and returns their number.
    sending: Option<BoxFuture<'static, io::Result<usize>>>,
    stored: VecDeque<Block>,
    /// Writes a block to disk. If that fails, it returns the bytes.
    writing: Option<BoxFuture<'static, Result<Block, Bytes>>>,
    newest: Vec<u8>,
    may_use_disk: bool,
    /// Bytes that have arrived from viewers.
    received: u64,
    /// Bytes that no longer wait here.
    taken: u64,
    /// The offset at which the last whole message ended. Viewers are told no offset past it.
    message_boundary: u64,
    /// Bytes that the current viewer will send although they have arrived before.
    repeated: u64,
    has_ended: bool,
    /// Present if the agent waits for this viewer. It is then told only of input that the agent has.
    marks: Option<Marks>,
}

impl InputBuffer {
    pub fn new(control: Control, store: Arc<InputStore>) -> Self {
        Self {
            control,
            store,
            sending: None,
            stored: VecDeque::new(),
            writing: None,
            newest: Vec::new(),
            may_use_disk: false,
            received: 0,
            taken: 0,
            message_boundary: 0,
            repeated: 0,
            has_ended: false,
            marks: None,
        }
    }

    /// The input of a viewer that may come back through another server. It goes on at `position`.
    pub fn kept(control: Control, store: Arc<InputStore>, position: Position) -> Self {
        // Input that followed the end is marked without having been sent.
        let received = position.input_received.max(position.input_mark);
        Self {
            received,
            taken: received,
            message_boundary: position.input_mark,
            has_ended: position.input_ended,
            marks: Some(Marks::new(control.clone(), position.input_mark)),
            ..Self::new(control, store)
        }
    }

    /// Sets whether input goes to disk when the server's memory for it is used up.
    pub fn allow_disk(&mut self, may_use_disk: bool) {
        self.may_use_disk = may_use_disk;
    }

    /// Returns the offset from which a new viewer sends input. To a client, a message arrives whole or not
    /// at all, so the part of an unfinished one that did arrive is skipped when it comes again.
    pub async fn rewind(&mut self) -> u64 {
        if let Some(marks) = &mut self.marks {
            self.message_boundary = marks.settle().await;
        }
        self.repeated = self.received - self.message_boundary;
        self.message_boundary
    }

    /// Returns the offset up to which input has arrived in whole messages, and no longer waits here.
    pub fn acknowledgeable(&self) -> u64 {
        self.marks.as_ref().map_or(self.taken, Marks::confirmed).min(self.message_boundary)
    }

    /// Asks the agent to confirm the input that it was sent, if that is at least `step` bytes more than it has.
    pub fn confirm(&mut self, step: u64) {
        if let Some(marks) = &mut self.marks {
            marks.confirm(step);
        }
    }

    pub fn is_confirming(&self) -> bool {
        self.marks.as_ref().is_some_and(Marks::is_confirming)
    }

    /// Whether more input fits right now.
    pub fn has_room(&self) -> bool {
        self.received - self.taken <= CAPACITY && self.newest.len() < BLOCK_SIZE
    }

    /// Whether more input may fit only once the program reads. A wait for the disk does not count.
    pub fn is_full(&self) -> bool {
        !self.has_room() && self.writing.is_none()
    }

    /// Adds input. What follows the end of input is counted and dropped.
    pub fn push(&mut self, bytes: &[u8], ends_message: bool) {
        let skipped = self.repeated.min(bytes.len() as u64);
        self.repeated -= skipped;
        let bytes = &bytes[skipped as usize..];
        self.received += bytes.len() as u64;
        if ends_message {
            self.message_boundary = self.received - self.repeated;
            if let Some(marks) = &mut self.marks {
                marks.add(self.message_boundary);
            }
        }
        if self.has_ended {
            self.taken += bytes.len() as u64;
        } else {
            self.newest.extend_from_slice(bytes);
        }
    }

    /// Ends the input. Only the first call counts, since a client that resumes may send the end again.
    pub fn end(&mut self) {
        if !self.has_ended {
            self.has_ended = true;
            self.end_if_drained();
        }
    }

    fn end_if_drained(&self) {
        if self.has_ended && self.taken == self.received {
            self.control.end_input();
        }
    }

    /// Starts handing the oldest input to the link, and stores the newest as far as there is room.
    /// Call it before [`Self::has_room`], [`Self::is_full`] and [`Self::progress`].
    pub fn dispatch(&mut self) {
        self.start_sending();
        while self.newest.len() >= BLOCK_SIZE && self.writing.is_none() {
            if let Some(permit) = self.store.reserve_memory() {
                let bytes = self.take_newest();
                self.stored.push_back(Block::Memory { bytes, _permit: Some(permit) });
            } else if self.may_use_disk
                && let Some(slot) = self.store.reserve_disk()
            {
                let bytes = self.take_newest();
                self.writing = Some(Box::pin(async move {
                    slot.write(bytes.clone()).await.map_err(|error| {
                        tracing::warn!(%error, "cannot write an execution's input to disk, so its client must wait");
                        bytes
                    })
                }));
            } else {
                break;
            }
        }
    }

    fn start_sending(&mut self) {
        if self.sending.is_some() {
            return;
        }
        if let Some(marks) = &mut self.marks {
            marks.catch_up(self.taken);
        }
        let block = match self.stored.pop_front() {
            Some(block) => block,
            None if self.writing.is_some() || self.newest.is_empty() => return,
            None => Block::Memory { bytes: self.take_newest(), _permit: None },
        };
        let control = self.control.clone();
        let mark = self.marks.as_mut().and_then(|marks| marks.take_up_to(self.taken + block.size() as u64));
        self.sending = Some(Box::pin(async move {
            let bytes = block.take().await?;
            let count = bytes.len();
            control.marked_input(bytes, mark).await;
            Ok(count)
        }));
    }

    /// Removes up to one block from the start of `newest`.
    fn take_newest(&mut self) -> Bytes {
        let rest = self.newest.split_off(self.newest.len().min(BLOCK_SIZE));
        std::mem::replace(&mut self.newest, rest).into_boxed_slice().into()
    }

    /// Resolves when the link or the disk has taken a block, or the agent has confirmed input.
    /// It is cancel-safe. After an error, input is lost.
    pub async fn progress(&mut self) -> io::Result<()> {
        let confirmed = async {
            match &mut self.marks {
                Some(marks) => marks.await_confirmation().await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = confirmed => {}
            sent = complete(&mut self.sending) => {
                self.taken += sent? as u64;
                if let Some(marks) = &mut self.marks {
                    marks.sent();
                }
                self.end_if_drained();
            }
            written = complete(&mut self.writing) => {
                let block = written.unwrap_or_else(|bytes| {
                    self.may_use_disk = false;
                    Block::Memory { bytes, _permit: None }
                });
                self.stored.push_back(block);
            }
        }
        Ok(())
    }

    /// Hands all that waits to the link.
    pub async fn flush(&mut self) {
        while self.taken < self.received {
            self.dispatch();
            if self.progress().await.is_err() {
                return;
            }
        }
    }

    /// Drops all input, now and later.
    pub fn discard(&mut self) {
        self.sending = None;
        self.stored.clear();
        self.writing = None;
        self.newest.clear();
        self.taken = self.received;
        self.has_ended = true;
    }
}

/// Awaits an operation and removes it. Never resolves if there is none.
async fn complete<T>(operation: &mut Option<BoxFuture<'static, T>>) -> T {
    let Some(future) = operation else { return pending().await };
    let result = future.await;
    *operation = None;
    result
}
