//! The server's end of the agent protocol. It knows nothing of backends or HTTP, and does not
//! trust the agent: all that the agent may send was asked for, and is bounded and has a deadline.

mod archive;
mod channel;
mod driver;
mod error;
mod execution;
mod files;
mod handle;
mod interaction;
mod kept;
mod port;
mod signals;
mod state;
mod step;
mod step_spec;
mod transport;

pub use archive::{Archive, ArchiveError, Owners, UnpackOptions};
pub use error::{LinkError, OldAgent};
pub use execution::{Control, Execution, Output};
pub use files::{Download, FileError, Update, Upload};
pub use handle::{Link, LinkOptions};
pub use interaction::{Ended, Interaction, Pair};
pub use port::{ConnectError, PortStream};
pub use signals::{explain_signal, signal_name, signal_number};
pub use step::{RunningStep, StepEnd, StepError, StepEvent, StepExit, StepOutput};
pub use step_spec::{MAX_STDERR, Step, StepInput, StepOptions};

pub use crate::wire::{Command, Exit, ExitReason, FileEntry, Rlimit, TerminalSize, WriteFailure};
