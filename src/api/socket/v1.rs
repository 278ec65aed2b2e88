//! The messages of the subprotocol `tidepool.v1`.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::executions::{Report, Stream};

pub const NAME: &str = "tidepool.v1";
/// The first byte of a binary message with input.
pub const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
/// The most bytes in a client's text message.
pub const MAX_TEXT_BYTES: usize = 1024;

/// A client's text message.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum FromClient {
    Resize { cols: NonZeroU16, rows: NonZeroU16 },
    Signal { signal: String },
    Eof,
    Ack { offset: u64 },
}

impl FromClient {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        // Long messages are refused unparsed, because serde would hold one in memory many times over.
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("a text message has at most {MAX_TEXT_BYTES} bytes: input goes in binary ones"));
        }
        serde_json::from_slice(text).map_err(|error| format!("invalid message: {error}"))
    }
}

/// What an attached viewer may do.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = AttachMode)]
pub enum Mode {
    Watch,
    Write,
}

/// What the `start` message tells only an attached viewer.
#[derive(Clone, Copy, Serialize)]
pub struct Attachment {
    pub mode: Mode,
    /// That of the first output that follows.
    pub offset: u64,
    /// How many bytes from there on were written before the viewer came.
    pub replayed: u64,
}

/// A text message of the server's.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum FromServer<'a> {
    Start {
        resume_url: &'a str,
        stdin_offset: u64,
        /// Seconds for which resuming is worth trying.
        #[serde(skip_serializing_if = "Option::is_none")]
        resume_time: Option<u64>,
        #[serde(flatten)]
        attachment: Option<Attachment>,
    },
    Skip {
        offset: u64,
    },
    Ack {
        stdin_offset: u64,
    },
    Exit(Report),
}

impl FromServer<'_> {
    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("a message is valid JSON")
    }
}

/// Returns the binary message for output that comes in two parts.
pub fn output(stream: Stream, [front, back]: [&[u8]; 2]) -> Vec<u8> {
    let number = match stream {
        Stream::Stdout => STDOUT,
        Stream::Stderr => STDERR,
    };
    [&[number], front, back].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_messages_are_read_or_refused);
    fn fuzzed_messages_are_read_or_refused() -> crate::fuzz::Target {
        let samples = [
            r#"{"type":"resize","cols":80,"rows":24}"#,
            r#"{"type":"signal","signal":"SIGINT"}"#,
            r#"{"type":"eof"}"#,
            r#"{"offset":7,"type":"ack"}"#,
        ];
        crate::fuzz::bytes(3000, &samples, |text| match FromClient::parse(text) {
            Ok(FromClient::Signal { signal }) => crate::link::signal_number(&signal).is_some(),
            other => other.is_ok(),
        })
    }
}
