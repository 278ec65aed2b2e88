//! The messages of kept executions, which belong to the agent and outlive a link.
//!
//! Each channel of such an execution serves one viewer. Offsets count both output streams together.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How the agent keeps an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keep {
    pub execution: u128,
    /// Unix milliseconds by the server's clock. The agent only repeats it.
    pub started_at: i64,
    pub merge_output: bool,
    /// The program goes on without its first viewer.
    pub detach: bool,
    /// Whether the first viewer acknowledges output and may come back.
    pub resumable: bool,
    /// How long the agent waits for a viewer that may come back, and keeps an exit that nobody has heard.
    pub wait: Duration,
}

/// One viewer of one execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ViewerId {
    pub execution: u128,
    pub viewer: u64,
}

impl ViewerId {
    /// The number of the viewer that started the execution.
    pub const FIRST: u64 = 0;
}

/// What a viewer may do, and what the program owes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Sends input and signals, and gets every byte: the program waits for it.
    Write,
    /// Only reads. The program never waits for it, so it may miss output.
    Watch,
    /// Gets only the exit, and may kill.
    AwaitExit,
}

/// A request to view an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attach {
    pub id: ViewerId,
    pub role: Role,
    /// Where a viewer that comes back goes on. A new one has none, and gets a replay.
    pub offset: Option<u64>,
}

/// Where a viewer stands when its channel opens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The offset of the channel's first byte of output.
    pub offset: u64,
    /// The offset at which the output so far ends.
    pub output_end: u64,
    /// How much of this viewer's input the agent has got.
    pub input_received: u64,
    /// The viewer's last `MarkInput`.
    pub input_mark: u64,
    /// Input that no credit was given for yet. It counts against the new channel's window.
    pub input_waiting: u32,
    pub input_ended: bool,
    /// Whether the program ends with this viewer.
    pub owns_program: bool,
}

/// Why a viewer was not attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttachRefusal {
    /// There is no such execution, or it does not wait for this viewer.
    Unknown,
    OffsetNotKept {
        first: u64,
        last: u64,
    },
    TooManyViewers,
}

/// One entry of the list of kept executions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptExecution {
    pub execution: u128,
    pub started_at: i64,
    /// The first `MAX_LISTED_COMMAND` bytes of the command.
    pub command: String,
    pub has_ended: bool,
    /// Whether a server was sent the exit.
    pub exit_sent: bool,
}
