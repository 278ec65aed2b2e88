//! The frames and messages that the link and the agent exchange. `docs/protocol.md` gives the rules.

mod archive;
mod frame;
mod kept;
mod limits;
mod message;
mod version;

pub use archive::{Member, MemberKind, Owner, Packing, is_member_path};
pub use frame::{Frame, HEADER, Malformed, Stream, decode, frame_data, put_data, put_filler, put_hello, put_message};
pub use kept::{Attach, AttachRefusal, Keep, KeptExecution, Position, Role, ViewerId};
pub use limits::{
    FRAME_COST, INPUT_FILE_NAME, INPUT_STEP, INPUT_WINDOW, MAX_DATA, MAX_DESCRIPTORS, MAX_PATH, MAX_REQUEST,
    OUTPUT_WINDOW, PING_INTERVAL, SILENCE_LIMIT, STDERR_TAIL,
};
pub use limits::{MAX_LISTED_COMMAND, MAX_VIEWERS, REPLAY};
pub use message::Unpack;
pub use message::{
    Answer, Command, ExecOption, Exit, ExitReason, FileEntry, Finding, Query, Request, Rlimit, Target, TerminalSize,
    ToAgent, ToServer, WriteFailure,
};
pub use version::{Features, Hello, OLDEST_VERSION, VERSION};
