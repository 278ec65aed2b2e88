//! The queue's rules, without I/O or a clock of their own.
//!
//! The broker knows the runs that have not ended. Whatever must be durable takes two steps, with the
//! caller's write between them: `admit` then `stored`; `ack` then `requeue`; and `ack`, `nack` or `cancel`
//! then `remove`. `state` has these steps, `lines` the runs that wait, `places` the server's and the workers'
//! room, and `sharing` the choices between tokens.

#[cfg(test)]
mod contention;
mod lines;
mod places;
mod sharing;
#[cfg(test)]
mod simulation;
mod state;
mod types;

pub use places::{Offer, Place, Site};
pub use state::{Broker, Taken};
pub use types::{Counts, DeliveryId, Full, Interruption, Key, Nacked, QueuedRun, Rules};
