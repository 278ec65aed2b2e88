//! The messages. Postcard does not describe itself: within a version, no field or variant may be
//! added, removed or moved.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToAgent {
    Ping,
    /// A held sandbox does not end by itself when it has no link.
    Hold(bool),
    /// Opens the frame's channel. The agent ends each channel with one `Finished`.
    Open(Request),
    /// So much more output may be sent.
    Credit(u32),
    /// Nobody listens any more: stop the work and drop its output.
    Cancel,

    EndInput,
    Resize(TerminalSize),
    /// For the foreground process group.
    Signal(i32),
    /// Kills the tree. Its output and its exit are still sent.
    Kill,

    /// A step of an update, as are the two below.
    Delete(String),
    /// The file's content follows as data frames.
    Create(Target),
    Commit,

    /// This command is likely to be executed in a moment. The agent may get ready, but runs nothing.
    Prefork(Command),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Execute(Command),
    Update,
    Query { query: Query, path: String, privileged: bool },
    Snapshot,
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    List { recursive: bool, max_entries: u64 },
    Read,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToServer {
    Pong,
    /// So much input has been taken.
    Credit(u32),
    /// Needs no credit, so it may overtake the last of the output.
    Exited(Exit),
    /// The channel's last frame, with what went wrong in a file operation.
    Finished(Option<String>),
}

/// A query's output is a series of these, each in a message frame of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Refused(String),
    Entry(FileEntry),
    TooManyEntries,
    EndOfList,
    /// The rest of the output is the file, unframed.
    Content {
        size: u64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub line: String,
    pub env: Vec<(String, String)>,
    pub privileged: bool,
    /// `None` gives pipes.
    pub terminal: Option<TerminalSize>,
    pub time_limit: Option<Duration>,
    pub cpu_time_limit: Option<Duration>,
    /// The whole tree is killed when the command exits or anything in it runs out of memory, usage
    /// is sampled closely, and stderr gets no notice of a fatal signal.
    pub graded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub cols: u16,
    pub rows: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub reason: ExitReason,
    /// 128 plus the signal, if there was one.
    pub code: u8,
    pub signal: Option<i32>,
    pub wall_time: Duration,
    pub cpu_time: Duration,
    /// The peak resident memory of the whole tree.
    pub memory_kb: u64,
    /// The kernel's count of out-of-memory kills in the runner rose meanwhile.
    pub oom_killed: bool,
}

impl Exit {
    pub fn not_started(cause: String) -> Self {
        let (signal, wall_time, cpu_time, memory_kb, oom_killed) = Default::default();
        Self { reason: ExitReason::NotStarted(cause), code: 126, signal, wall_time, cpu_time, memory_kb, oom_killed }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitReason {
    Exited,
    Signalled,
    TimeLimit,
    CpuTimeLimit,
    /// At the server's request.
    Killed,
    /// The platform's fault, never the learner's.
    NotStarted(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// A directory if it ends in `/`.
    pub path: String,
    pub mode: Option<u32>,
    pub for_learner: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    pub name: String,
    /// The first letter that `ls -l` shows.
    pub entry_type: char,
    pub size: u64,
    /// Unix seconds.
    pub modified: i64,
    /// Such as `rwxr--r--`.
    pub permissions: String,
    pub owner: String,
    pub group: String,
    pub link_target: Option<String>,
}
