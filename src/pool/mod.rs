//! Environments, warm runners and leases.
//!
//! `machine` decides, as a pure function of events and time. `task` owns it and carries its actions
//! out. `handle` is what the rest of the server holds, and `update` the steps of changing an environment.

mod channel;
mod guard;
mod handle;
mod machine;
mod report;
#[cfg(test)]
mod simulation;
mod task;
mod types;
mod update;

pub use channel::Channel;
pub use guard::RunnerGuard;
pub use handle::Pool;
pub use types::{Access, AccessKind, Claim, Claimed, EndReason, PoolError, PoolStatus, Put, RunnerView, StateCounts};
