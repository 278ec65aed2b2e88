//! One command as the agent sees it: its streams, its limits and how it ended.

mod channel;
mod clock;
mod extras;
mod file_guard;
mod input_file;
mod kept;
mod prepared;
mod running;
mod shell_line;
mod stderr;

pub use channel::Execution;
pub use extras::Extras;
pub use kept::KeptExecutions;
pub use prepared::Prepared;
