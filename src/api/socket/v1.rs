//! The messages of the subprotocol `tidepool.v1`.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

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

/// A text message of the server's.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum FromServer<'a> {
    Start { resume_url: &'a str, stdin_offset: u64 },
    Ack { stdin_offset: u64 },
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

    #[test]
    fn fuzzed_messages_are_read_or_refused() {
        let samples = [
            r#"{"type":"resize","cols":80,"rows":24}"#,
            r#"{"type":"signal","signal":"SIGINT"}"#,
            r#"{"type":"eof"}"#,
            r#"{"offset":7,"type":"ack"}"#,
        ];
        crate::fuzz::bytes(3000, &samples, |text| match FromClient::parse(text) {
            Ok(FromClient::Signal { signal }) => crate::link::signal_number(&signal).is_some(),
            other => other.is_ok(),
        });
    }
}
