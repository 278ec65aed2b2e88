//! The sizes and times that both ends of a link rely on.

use std::time::Duration;

/// The most bytes in one data frame, and in any frame from the agent.
pub const MAX_DATA: usize = 64 << 10;
/// The most bytes in a frame to the agent: room for a command with its variables.
pub const MAX_REQUEST: usize = 2 << 20;
/// The longest path, as in the kernel.
pub const MAX_PATH: usize = 4096;
/// How many of the last bytes of a stderr that was cut are still reported.
pub const STDERR_TAIL: usize = 4 << 10;
/// The most descriptors that the agent takes in one read.
pub const MAX_DESCRIPTORS: usize = 8;
/// The name of an in-memory file that holds a step's input. Mapping it is not the program's memory.
pub const INPUT_FILE_NAME: &str = "tidepool-input";

/// The credit with which a channel's output starts.
pub const OUTPUT_WINDOW: usize = 64 << 10;
/// What an output frame costs beyond its bytes, so that credit also bounds a queue of tiny frames.
pub const FRAME_COST: usize = 64;
/// The most input of one execution that may be unacknowledged.
pub const INPUT_WINDOW: usize = 128 << 10;
/// The agent acknowledges input once this much has been taken, so a keystroke costs one frame.
pub const INPUT_STEP: usize = 32 << 10;

/// How much of a kept execution's latest output a new viewer gets.
pub const REPLAY: u64 = 256 << 10;
/// The most viewers of one kept execution in each role.
pub const MAX_VIEWERS: usize = 128;
/// How many bytes of a kept execution's command a listing has.
pub const MAX_LISTED_COMMAND: usize = 4 << 10;

/// The time from a pong to the next ping.
pub const PING_INTERVAL: Duration = Duration::from_secs(3);
/// Either end gives the link up after waiting this long for the other's ping or pong.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(30);
