//! How much output a connection hands to actix-web at once.
//!
//! Large batches save system calls. But several lie in the buffers below the connection, and a slow client
//! must take them all before it hears of the program's end. So batches grow only while the client keeps up.

use std::time::Duration;

const MIN_BYTES: usize = 8 << 10;
const MAX_BYTES: usize = 64 << 10;
/// A batch is this many times smaller than what the client has taken without delay. Empty buffers take a few
/// hundred kB from any client, and that must not count as keeping up.
const GROWTH_DIVISOR: usize = 32;
/// A batch that waits this long shows that the client is slow.
const SLOW_WAIT: Duration = Duration::from_millis(100);

/// The size of a connection's next batch.
#[derive(Clone, Copy, Default)]
pub struct BatchSize {
    /// The bytes that the client has taken since it was last slow.
    taken_without_delay: usize,
}

impl BatchSize {
    pub fn bytes(self) -> usize {
        (self.taken_without_delay / GROWTH_DIVISOR).clamp(MIN_BYTES, MAX_BYTES)
    }

    /// Returns the size that follows a batch of `bytes`, which `waited` so long to be taken.
    pub fn after(self, bytes: usize, waited: Duration) -> Self {
        if waited >= SLOW_WAIT {
            return Self::default();
        }
        Self { taken_without_delay: self.taken_without_delay.saturating_add(bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_grow_while_the_client_keeps_up_and_shrink_when_it_does_not() {
        let buffers_filled = BatchSize::default().after(256 << 10, Duration::ZERO);
        assert_eq!(buffers_filled.bytes(), MIN_BYTES);
        let keeping_up = buffers_filled.after(2 << 20, Duration::from_millis(1));
        assert_eq!(keeping_up.bytes(), MAX_BYTES);
        assert_eq!(keeping_up.after(MAX_BYTES, SLOW_WAIT).bytes(), MIN_BYTES);
    }
}
