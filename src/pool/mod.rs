//! Environments, warm runners and leases.
//!
//! `machine` decides, as a pure function of events and time. `task` takes the lead, and `term` owns the
//! machine and carries its actions out. `handle` is what the rest of the server holds. `update`,
//! `preview` and `refresh` add to it the steps of changing an environment.

mod agent_link;
mod capacity;
mod guard;
mod handle;
mod machine;
mod mailbox;
mod preview;
mod probes;
mod refresh;
mod report;
mod saving;
mod shared;
#[cfg(test)]
mod simulation;
mod task;
mod term;
mod turns;
mod types;
mod update;
mod update_log;

pub use capacity::{capacity, size_warnings};
pub use guard::RunnerGuard;
pub use handle::Pool;
pub use preview::Preview;
pub use types::{
    Access, AccessKind, Claim, Claimed, EndReason, EndedLease, LeaseState, PoolError, PoolStatus, Put, RunnerView,
    StateCounts,
};
pub use update_log::UpdateView;
