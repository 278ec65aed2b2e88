//! What passes between the active server and its workers, through PostgreSQL. Bodies are opaque bytes here.
//!
//! `ServerEnd` and `WorkerEnd` are the two sides. Each notifies the other of a change, which only makes it quick: both
//! also poll.

mod records;
mod server_end;
mod worker_end;

pub use records::{Changes, FencingToken, OpenDelivery, Signal, StoredDelivery, StoredPlan, StoredWorker, Survey};
pub use server_end::ServerEnd;
pub use worker_end::WorkerEnd;
