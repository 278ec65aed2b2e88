//! Decides which job starts next.
//!
//! `broker` holds the rules, and `ledger` keeps it in step with the store. `dispatch` pairs ready runs with the runners
//! that `supply` claims, and starts a `worker` for each pair, which hands the job to the grader.

pub mod broker;
pub mod dispatch;
pub mod gauges;
pub mod ledger;
mod metrics;
mod orphans;
mod supply;
mod worker;
