//! The program inside each runner. It has one thread, so it may fork, and one loop (`serve`), which
//! never waits for a learner's program or for the server.

mod accounts;
mod answers;
mod cgroup;
mod connection;
mod execution;
mod files;
mod input;
mod leftovers;
mod options;
mod outbox;
mod output;
mod poll;
mod port;
mod process;
mod relay;
mod runner;
mod serve;
mod session;
mod splice;
mod state;
mod stdio;
mod sys;

pub(crate) use cgroup::{find_oom_counter, own_cgroup};
pub(crate) use options::{MemoryFiles, Options};
pub(crate) use serve::serve_listener;
pub use stdio::main;
