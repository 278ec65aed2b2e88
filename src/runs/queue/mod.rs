//! Decides which job starts next.

pub mod broker;
pub mod dispatch;
pub mod ledger;
pub mod metrics;
pub mod supply;
