//! The pool's decisions: `(state, event, now) -> actions`, with no I/O and no clock of its own.
//!
//! An event only changes facts. What to do about them is derived afterwards: by `settle` for each
//! runner that was touched, by `balance` for each pool, and by `launch` for the creates. So the order
//! of events matters little, and each costs a logarithm of the number of runners.
//!
//! `state` holds the data, `runner` one runner's states, and `step` the entry point.

mod activity;
mod claims;
mod demand;
mod environments;
mod group;
mod leases;
mod lifecycle;
mod listing;
mod protocol;
mod queue;
mod records;
mod retry;
mod rules;
mod runner;
mod settle;
mod size;
mod state;
mod step;
mod views;

pub use protocol::{
    Action, Answer, ClaimOutcome, Event, Listing, Notice, Now, Request, RequestId, TrialPlan, TrialResult, Versions,
};
pub use rules::Rules;
pub use state::Machine;
