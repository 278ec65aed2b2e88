//! The messages.
//!
//! Postcard does not describe itself, so no field may be added and no variant removed or moved. The
//! protocol grows by variants at the end of an enum, each under a bit of `Features`. An end sends such
//! a variant only if both greetings had its bit.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    archive::{Member, Packing},
    kept::{Attach, AttachRefusal, Keep, KeptExecution, Position, ViewerId},
};

/// A message from the server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToAgent {
    Ping,
    /// A held sandbox does not end by itself when it has no link.
    Hold(bool),
    /// Opens the frame's channel. The agent ends each channel with one `Finished`.
    Open(Request),
    /// Allows this many more bytes of output.
    Credit(u32),
    /// Stops the request and discards its output.
    Cancel,

    EndInput,
    Resize(TerminalSize),
    /// Signals the foreground process group.
    Signal(i32),
    /// Kills the tree. Its output and its exit are still sent.
    Kill,

    /// Deletes a path. This and the next two belong to an update.
    Delete(String),
    /// The file's content follows as data frames.
    Create(Target),
    Commit,

    /// Announces a command that will probably be executed soon. The agent forks for it, but runs nothing.
    Prefork(Command),
    /// How much time, in all, an execution with `ExcuseTime` has spent waiting for its partner.
    Excuse(Duration),

    /// The next member of an `Unpack`. A file's content follows as data frames, and `Commit` ends the archive.
    Member(Member),

    /// `Prefork` for a `Start` that merges its output. This and the rest need `Features::KEPT`.
    PreforkMerged(Command),
    /// The viewer's client has the output up to this offset.
    Acknowledge(u64),
    /// One of the client's messages ends at this offset of its input. A later server resumes the input there.
    MarkInput(u64),
    /// Asks for `Synced`, which shows that the channel's earlier frames have arrived.
    Sync,
    /// This viewer will not come back. It is sent on channel 0, since the viewer's own may have finished.
    Leave(ViewerId),
    /// Kills every kept execution. It is sent on channel 0.
    KillKept,
}

/// What a channel is opened for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Execute(Command),
    Update,
    Query {
        query: Query,
        path: String,
        privileged: bool,
    },
    Snapshot,
    Restore,
    /// Like `Execute`, but the exit comes as `ExitedWith`. Needs `Features::STEPS`.
    ExecuteWith(Command, Vec<ExecOption>),
    /// Unpacks the members that follow. Needs `Features::ARCHIVES`, as does the next.
    Unpack(Unpack),
    /// Answers like `Query::Pack`, with root's rights. It needs no process or disk space in the runner.
    PackWorkspace(Packing),
    /// Opens a TCP connection to this port on the runner's loopback. Needs `Features::PORTS`.
    Connect {
        port: u16,
    },
    /// Starts a kept execution, with this channel as its first viewer. This and the next two need `Features::KEPT`.
    Start(Command, Keep),
    Attach(Attach),
    ListKept,
    /// Like `Connect`, but what the peer sends goes into the next descriptor that has come over the link, a
    /// socket. Needs `Features::PASSED_PORTS`.
    ConnectPassed {
        port: u16,
    },
}

/// An addition to a `Command`. Options do not depend on each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecOption {
    /// Makes stdin a regular file. The command starts once this many bytes of input have arrived.
    InputFile { size: u64 },
    /// Kills the tree when its own memory passes this many bytes, all of which the stack may use.
    MemoryLimit(u64),
    /// Sends only the first `keep` bytes of stderr, and kills the tree once there are more than `max`.
    CutStderr { keep: u64, max: u64 },
    /// After a graded command's exit, waits up to this long for children that hold its output streams.
    AwaitChildren(Duration),
    /// After a failed command, checks whether this many processes can be started.
    ProbeProcessIds(u32),

    /// Stderr goes where stdout does. This and the following options need `Features::STEP_OPTIONS`.
    MergeOutput,
    /// Drops stdout once more than `keep` bytes have been sent, while the command goes on.
    CutStdout { keep: u64 },
    /// Lowers one of the kernel's limits for the command.
    Limit(Rlimit, u64),
    /// Starts the command in this directory of the workspace.
    Directory(String),
    /// Adds the time that the tree waits for a core to its time limit, up to `max`.
    ExcuseCpuWait { max: Duration },
    /// Adds the time that the command waits for a partner to its time limit, up to `max`. That is the time from each
    /// output to the next input, or else what `Excuse` says, whichever is more.
    ExcuseTime { max: Duration },
    /// Sends `Busy` while the command runs.
    ReportBusyTime,
    /// Watches these files of root's, where their ownership may not protect them.
    GuardFiles(Vec<String>),
    /// Tells the sizes of these files after the exit.
    MeasureFiles(Vec<String>),
    /// Stdin is the next descriptor that has come over the link. Needs `Features::DESCRIPTORS`.
    PassedInput,
    /// The same for stdout. With both, the input's descriptor comes first.
    PassedOutput,
}

/// A limit that the kernel enforces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rlimit {
    AddressSpace,
    /// It applies only in a sandbox. In a container, the kernel counts the processes of all runners on the node.
    Processes,
    FileSize,
    Stack,
    OpenFiles,
}

/// A fact about an ended command that `Exit` has no field for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    /// The tree passed its `MemoryLimit`.
    MemoryLimit,
    /// The time for which the tree could have run, and had no core.
    CpuWait(Duration),
    /// This many processes were still running after the wait for children, and were killed.
    LeftBehind(u32),
    /// This many bytes of stderr were not sent. `tail` holds the last of them.
    StderrCut { bytes: u64, tail: Vec<u8> },
    /// The exit code is 127, and this program of the command line is not installed.
    MissingProgram(String),
    /// The kernel had no process id for the command, or for the probe after it.
    NoProcessIds,
    /// The kernel killed one of its processes for a limit above the runner's, such as the cap for all runners.
    MachineOutOfMemory,
    /// This much was added to the time limit, by `ExcuseCpuWait` and `ExcuseTime`.
    ExtraTime(Duration),
    /// One of `GuardFiles`, or a directory above it, was changed.
    Tampered,
    /// For each of `MeasureFiles`, its size if it is a regular file.
    FileSizes(Vec<Option<u64>>),
}

/// A request that reads from the runner's file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    List {
        recursive: bool,
        max_entries: u64,
    },
    Read,
    /// `List` with dot files. Needs `Features::ARCHIVES`, as does the next.
    ListAll {
        recursive: bool,
        max_entries: u64,
    },
    /// Answers with a directory's members.
    Pack,
}

/// A message from the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToServer {
    Pong,
    /// Acknowledges this many bytes of input.
    Credit(u32),
    /// The command has ended. This needs no credit, so it may overtake the last of the output.
    Exited(Exit),
    /// The channel's last frame, with what went wrong in a file operation.
    Finished(Option<String>),
    /// Replaces `Exited` for `ExecuteWith`.
    ExitedWith(Exit, Vec<Finding>),
    /// Replaces `Finished` for an update that failed. Needs `Features::WRITE_FAILURES`.
    WriteFailed(String, WriteFailure),
    /// How long an execution with `ReportBusyTime` has run or waited for a core so far.
    Busy(Duration),
    /// The first answer to a `Connect` that succeeded.
    Connected,
    /// The first answer to an `Attach` that succeeded.
    Attached(Position),
    /// Replaces `Finished` for an `Attach` that failed.
    NotAttached(AttachRefusal),
    /// A watcher fell behind, and its output goes on at this offset. It costs the credit of an empty frame.
    Skipped(u64),
    Synced,
}

/// Why a file could not be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteFailure {
    /// Any other cause, or one that the agent does not report.
    Other,
    /// The disk or its quota is full.
    NoSpace,
    /// A directory is where a file should be, or the reverse.
    PathConflict,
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
    /// A file's content follows its member, unframed.
    Member(Member),
    /// The fingerprint changes when a member does.
    EndOfArchive {
        fingerprint: u64,
    },
    Kept(KeptExecution),
}

/// A line for the shell, and how to run it.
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

/// A terminal's size in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub cols: u16,
    pub rows: u16,
}

/// How a command ended, and what its process tree used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub reason: ExitReason,
    /// 128 plus the signal, if there was one.
    pub code: u8,
    pub signal: Option<i32>,
    pub wall_time: Duration,
    pub cpu_time: Duration,
    /// The peak resident memory of the whole tree. Under a `MemoryLimit`, mapped files are left out.
    pub memory_kb: u64,
    /// The kernel's count of out-of-memory kills in the runner rose meanwhile.
    pub oom_killed: bool,
}

impl Exit {
    /// The exit of a command that could not be started.
    pub fn not_started(cause: String) -> Self {
        Self {
            reason: ExitReason::NotStarted(cause),
            code: 126,
            signal: None,
            wall_time: Duration::ZERO,
            cpu_time: Duration::ZERO,
            memory_kb: 0,
            oom_killed: false,
        }
    }
}

/// Why a command ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitReason {
    Exited,
    Signalled,
    TimeLimit,
    CpuTimeLimit,
    /// The server asked for the kill.
    Killed,
    /// The command did not start, which is never the learner's fault.
    NotStarted(String),
}

/// A file or directory to create.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// A directory if it ends in `/`.
    pub path: String,
    pub mode: Option<u32>,
    pub for_learner: bool,
}

/// Where an archive is unpacked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unpack {
    pub path: String,
    /// Whose the folder is, if it has to be made.
    pub for_learner: bool,
    /// Whether a file or link replaces a directory of its name. Otherwise that is a conflict.
    pub replace_directories: bool,
}

/// One entry of a listing.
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
