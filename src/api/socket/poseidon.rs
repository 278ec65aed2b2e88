//! Poseidon's messages. CodeOcean drops any with another type or an extra field.

use std::borrow::Cow;

use serde::Serialize;

use crate::{
    executions::{End, Stream},
    link::ExitReason,
    model::Ending,
    pool::EndReason,
};

#[derive(Serialize)]
#[serde(tag = "type", content = "data", rename_all = "lowercase")]
enum Message<'a> {
    Start,
    Stdout(&'a str),
    Stderr(&'a str),
    Exit(u8),
    Timeout,
    Error(&'static str),
}

impl Message<'_> {
    fn json(&self) -> String {
        serde_json::to_string(self).expect("a message is valid JSON")
    }
}

/// Returns the first message.
pub fn start() -> String {
    Message::Start.json()
}

/// Returns the last message.
pub fn last(end: &End) -> String {
    let message = match end {
        End::Exit(exit) if matches!(exit.reason, ExitReason::TimeLimit | ExitReason::CpuTimeLimit) => Message::Timeout,
        End::Exit(exit) => Message::Exit(exit.code),
        End::RunnerLost(EndReason::TimedOut | EndReason::Held { timed_out: true }) => Message::Timeout,
        End::RunnerLost(EndReason::Ended(Ending::OutOfMemory)) => Message::Error("the allocation was OOM Killed"),
        End::RunnerLost(EndReason::Deleted | EndReason::Held { timed_out: false }) => {
            Message::Error("the allocation stopped as expected")
        }
        End::RunnerLost(EndReason::Ended(_) | EndReason::LinkBroke) | End::Failed(_) => {
            Message::Error("Error executing the request")
        }
    };
    message.json()
}

/// Turns output into messages without splitting a character.
#[derive(Default)]
pub struct OutputEncoder {
    /// For each stream, the start of a character whose rest has not appeared.
    unfinished: [Vec<u8>; 2],
}

impl OutputEncoder {
    /// Returns the message for output that comes in two parts, unless it completes no character.
    pub fn output(&mut self, stream: Stream, [front, back]: [&[u8]; 2]) -> Option<String> {
        let unfinished = &mut self.unfinished[stream as usize];
        let bytes = match (&unfinished[..], front, back) {
            ([], only, []) | ([], [], only) => Cow::Borrowed(only),
            (start, ..) => Cow::Owned([start, front, back].concat()),
        };
        let (whole, rest) = bytes.split_at(whole_characters(&bytes));
        *unfinished = rest.into();
        message(stream, whole)
    }

    /// Returns the messages for characters that were never finished. Each becomes U+FFFD.
    pub fn finish(&mut self) -> impl Iterator<Item = String> + use<> {
        let unfinished = [Stream::Stdout, Stream::Stderr].into_iter().zip(std::mem::take(&mut self.unfinished));
        unfinished.filter_map(|(stream, bytes)| message(stream, &bytes))
    }
}

fn message(stream: Stream, bytes: &[u8]) -> Option<String> {
    // The strict check is many times faster than the lossy one.
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
    (!text.is_empty()).then(|| match stream {
        Stream::Stdout => Message::Stdout(&text).json(),
        Stream::Stderr => Message::Stderr(&text).json(),
    })
}

/// Returns the length of `bytes` without a last character that is still incomplete.
fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..]).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_does_not_depend_on_where_output_is_cut() {
        let pieces: [&[u8]; 8] =
            [b"a", b"\"\n", "é".as_bytes(), "€".as_bytes(), "🌊".as_bytes(), b"\xff", b"\xf0\x9f", b"\x80"];
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let bytes: Vec<u8> = (0..12).flat_map(|_| pieces[random.usize(..pieces.len())]).copied().collect();
            let (mut encoder, mut messages) = (OutputEncoder::default(), Vec::new());
            for chunk in bytes.chunks(random.usize(1..6)) {
                let (front, back) = chunk.split_at(random.usize(..=chunk.len()));
                messages.extend(encoder.output(Stream::Stdout, [front, back]));
                assert_eq!(encoder.output(Stream::Stderr, [b"x", b""]).unwrap(), r#"{"type":"stderr","data":"x"}"#);
            }
            messages.extend(encoder.finish());
            let data = |json: &String| serde_json::from_str::<serde_json::Value>(json).unwrap()["data"].take();
            let text: String = messages.iter().map(|json| data(json).as_str().unwrap().to_owned()).collect();
            assert_eq!(text, String::from_utf8_lossy(&bytes), "seed {seed}");
        }
    }
}
