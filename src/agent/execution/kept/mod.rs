//! Executions that belong to the agent. They go on without a link, and have any number of viewers.

mod history;
mod program;
mod table;
mod viewer;

pub use table::KeptExecutions;
