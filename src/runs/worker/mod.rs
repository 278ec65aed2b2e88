//! A worker: grades the deliveries that the active server stores for it. It decides nothing about their order.
//!
//! `session` talks to the database and hands each `delivery` to an `Executor`. `sandboxes` is the real one: it keeps
//! the plan's `environments` ready in a pool on this machine, by the digests that `pinning` checks.

mod delivery;
mod environments;
mod metrics;
mod pinning;
mod sandboxes;
mod session;

pub use delivery::{Delivery, Executor, Slot};
pub use sandboxes::Sandboxes;
pub use session::{Control, Session};

pub use super::queue::{
    attempt::{Graded, Ungraded},
    remote::messages::{EnvironmentVersion, Environments, Plan, Readiness, Report},
};
pub use crate::store::Stores;
