//! The queue's rules, without I/O or a clock of their own.
//!
//! The broker knows the runs that have not ended. Whatever must be durable takes two steps, with the
//! caller's write between them: `admit` then `stored`, and `ack`, `nack` or `cancel` then `remove`.

mod lines;
#[cfg(test)]
mod simulation;
mod state;
mod types;

pub use state::Broker;
pub use types::{Counts, DeliveryId, Full, Key, Nacked, QueuedRun, Rules};
