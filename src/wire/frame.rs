//! Framing: a kind byte, a channel and a length (both `u32`, little-endian), then the payload.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    limits::MAX_DATA,
    version::{Features, Hello},
};

/// The bytes before a frame's payload.
pub const HEADER: usize = 9;

const FILLER: u8 = 0;
const HELLO: u8 = 1;
const MESSAGE: u8 = 2;
const MAGIC: &[u8] = b"tidepool";

/// What a data frame carries. The value is the frame's kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// An execution's input, or the content of an uploaded file.
    Input = 3,
    /// An execution's output, or the answer to a query.
    Stdout = 4,
    Stderr = 5,
}

/// One frame, whose messages have the type `M`. The numbers are channels.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a, M> {
    /// A lone zero byte, which makes a transport acknowledge what it has received.
    Filler,
    Hello(Hello),
    Message(u32, M),
    Data(u32, Stream, &'a [u8]),
}

/// Bytes that are not a frame, with what is wrong with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl fmt::Display for Malformed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

/// The first frame in `bytes` and its length, or `None` if it has not arrived whole. A payload
/// longer than `limit` is refused from its header alone.
pub fn decode<'a, M: Deserialize<'a>>(
    bytes: &'a [u8],
    limit: usize,
) -> Result<Option<(Frame<'a, M>, usize)>, Malformed> {
    let (stream, limit) = match bytes.first() {
        None => return Ok(None),
        Some(&FILLER) => return Ok(Some((Frame::Filler, 1))),
        Some(&(HELLO | MESSAGE)) => (None, limit),
        Some(&kind) => {
            let stream = [Stream::Input, Stream::Stdout, Stream::Stderr].into_iter().find(|&s| s as u8 == kind);
            (Some(stream.ok_or(Malformed("a frame of an unknown kind"))?), MAX_DATA)
        }
    };
    let Some((&[kind, c0, c1, c2, c3, l0, l1, l2, l3], rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let channel = u32::from_le_bytes([c0, c1, c2, c3]);
    let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
    if length > limit {
        return Err(Malformed("a frame that is too long"));
    }
    let Some(payload) = rest.get(..length) else { return Ok(None) };
    let frame = match stream {
        Some(_) if payload.is_empty() => return Err(Malformed("an empty data frame")),
        Some(stream) => Frame::Data(channel, stream, payload),
        None if kind == HELLO => Frame::Hello(decode_hello(channel, payload)?),
        None => match postcard::take_from_bytes(payload) {
            Ok((message, [])) => Frame::Message(channel, message),
            _ => return Err(Malformed("a message that cannot be decoded")),
        },
    };
    Ok(Some((frame, HEADER + length)))
}

/// Ignores bytes after the features, so that a later release can add to the greeting.
fn decode_hello(version: u32, payload: &[u8]) -> Result<Hello, Malformed> {
    let Some([flags, rest @ ..]) = payload.strip_prefix(MAGIC) else {
        return Err(Malformed("a greeting of another protocol"));
    };
    let features = match rest.first_chunk() {
        Some(&bits) if version > 1 => Features(u64::from_le_bytes(bits)),
        _ => Features::NONE,
    };
    Ok(Hello { version, filler: flags & 1 != 0, features })
}

fn header(kind: u8, channel: u32, length: usize) -> [u8; HEADER] {
    let mut header = [kind; HEADER];
    header[1..5].copy_from_slice(&channel.to_le_bytes());
    header[5..].copy_from_slice(&u32::try_from(length).unwrap_or(u32::MAX).to_le_bytes());
    header
}

pub fn put_filler(out: &mut Vec<u8>) {
    out.push(FILLER);
}

pub fn put_hello(out: &mut Vec<u8>, hello: Hello) {
    let mut payload = MAGIC.to_vec();
    payload.push(hello.filler.into());
    if hello.version > 1 {
        payload.extend(hello.features.0.to_le_bytes());
    }
    out.extend(header(HELLO, hello.version, payload.len()));
    out.extend(payload);
}

/// Appends as many frames as `bytes` needs.
pub fn put_data(out: &mut Vec<u8>, channel: u32, stream: Stream, bytes: &[u8]) {
    for chunk in bytes.chunks(MAX_DATA) {
        out.extend(header(stream as u8, channel, chunk.len()));
        out.extend_from_slice(chunk);
    }
}

/// Fills in the header of a data frame. `frame` holds room for the header, and then the data.
pub fn frame_data(frame: &mut [u8], channel: u32, stream: Stream) {
    let (head, bytes) = frame.split_at_mut(HEADER);
    head.copy_from_slice(&header(stream as u8, channel, bytes.len()));
}

pub fn put_message(out: &mut Vec<u8>, channel: u32, message: &impl Serialize) {
    let start = out.len();
    out.extend([0; HEADER]);
    postcard::to_io(message, &mut *out).expect("messages hold only what postcard can write");
    let length = out.len() - start - HEADER;
    out[start..start + HEADER].copy_from_slice(&header(MESSAGE, channel, length));
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::wire::{Command, ExecOption, MAX_REQUEST, Request, ToAgent};

    crate::fuzz::target!(fuzzed_frames_are_refused_or_written_again_alike);
    fn fuzzed_frames_are_refused_or_written_again_alike() -> crate::fuzz::Target {
        let mut frames = Vec::new();
        put_hello(&mut frames, Hello::AGENT);
        put_filler(&mut frames);
        put_data(&mut frames, 1, Stream::Input, b"typed");
        let command = Command { line: "cat".into(), env: vec![("A".into(), "é".into())], ..Command::default() };
        let options = vec![ExecOption::InputFile { size: 5 }, ExecOption::GuardFiles(vec!["a".into()])];
        put_message(&mut frames, 1, &ToAgent::Open(Request::ExecuteWith(command, options)));
        crate::fuzz::bytes(2000, &[frames], |mut bytes| {
            while let Ok(Some((frame, length))) = decode::<ToAgent>(bytes, MAX_REQUEST) {
                assert_eq!(decode::<ToAgent>(&bytes[..length - 1], MAX_REQUEST), Ok(None));
                if let Frame::Message(channel, message) = &frame {
                    let mut again = Vec::new();
                    put_message(&mut again, *channel, message);
                    assert_eq!(decode(&again, MAX_REQUEST), Ok(Some((frame, again.len()))));
                }
                bytes = &bytes[length..];
            }
            bytes.is_empty()
        })
    }
}
