//! Decides which job starts next.
//!
//! `broker` holds the rules, and `ledger` keeps it in step with the store. `dispatch` gives each delivery to a worker,
//! through `remote`, or pairs it with a runner that `supply` has claimed. In both places an `attempt` hands the job to
//! the grader.

pub mod attempt;
pub mod broker;
pub mod dispatch;
pub mod gauges;
pub mod ledger;
mod metrics;
mod on_server;
mod orphans;
pub mod remote;
pub mod supply;
pub mod waiting;
