//! The server's end of the agent protocol. It knows nothing of backends or HTTP, and does not
//! trust the agent: all that the agent may send was asked for, and is bounded and has a deadline.

mod channel;
mod driver;
mod error;
mod execution;
mod files;
mod handle;
mod signals;
mod state;
mod step;

pub use error::LinkError;
pub use execution::{Control, Execution, Output};
pub use files::{Download, FileError, Upload};
pub use handle::{Link, LinkOptions};
pub use signals::{explain_signal, signal_name, signal_number};
pub use step::{MAX_STDERR, Step, StepEnd, StepError, StepExit, StepOutput};

pub use crate::wire::{Command, Exit, ExitReason, FileEntry, TerminalSize, WriteFailure};
