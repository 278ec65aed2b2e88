//! Starting, measuring and killing process trees, with no cgroup of their own.
//!
//! Each execution has a *supervisor*: a fork of the agent that is the subreaper of all that the command
//! starts. So an execution's tree is exactly its supervisor's descendants, whatever they do.

mod children;
mod cpu_wait;
mod memory;
mod meter;
mod orphans;
mod streams;
mod supervisor;
mod tree;

pub use children::{Children, Role};
pub use meter::{Meter, Sampling};
pub use orphans::adopt_orphans;
pub use streams::{Streams, pipe_from_child, resize};
pub use supervisor::{Launch, Program, Report, SupervisorHandle, start_supervisor};
pub use tree::{count_running, read_proc};
