//! Splits a client's large frames into fragments as they arrive.
//!
//! actix-ws holds a frame in memory until all of it is there, so every connection could pin a whole
//! message. Fragments can be passed on at once, and the client can be made to wait between them.

use std::io::Cursor;

use bytes::Bytes;
use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Data, OpCode},
};

/// The most bytes in a frame that comes out of the splitter, unless that frame is invalid. A message
/// with 64 KiB of input, a usual size, stays whole.
pub const MAX_FRAGMENT_BYTES: usize = 65 << 10;

/// Rewrites the bytes that a client sends. What is small, invalid or too large passes unchanged, for
/// actix-ws to judge.
pub struct FrameSplitter {
    max_message_bytes: u64,
    /// The start of a header whose rest has not arrived.
    partial_header: Vec<u8>,
    /// The bytes of the current frame that have not arrived.
    remaining: u64,
    /// If the current frame is being split, the header for what remains of it.
    splitting: Option<FrameHeader>,
}

impl FrameSplitter {
    pub fn new(max_message_bytes: u64) -> Self {
        Self { max_message_bytes, partial_header: Vec::new(), remaining: 0, splitting: None }
    }

    /// Returns the rewritten form of the next bytes, wherever they were cut.
    pub fn process(&mut self, mut input: &[u8]) -> Bytes {
        let mut output = Vec::with_capacity(input.len() + 64);
        while let Some((first, rest)) = input.split_first() {
            if self.remaining == 0 {
                self.read_header_byte(*first, &mut output);
                input = rest;
            } else {
                let count = self.remaining.min(input.len().min(MAX_FRAGMENT_BYTES) as u64);
                let (payload, rest) = input.split_at(count as usize);
                self.write_payload(payload, &mut output);
                input = rest;
            }
        }
        output.into()
    }

    fn read_header_byte(&mut self, byte: u8, output: &mut Vec<u8>) {
        self.partial_header.push(byte);
        match FrameHeader::parse(&mut Cursor::new(&self.partial_header)) {
            Ok(None) => return,
            Ok(Some((header, length))) => {
                let is_large = length > MAX_FRAGMENT_BYTES as u64 && length <= self.max_message_bytes;
                let is_data = matches!(header.opcode, OpCode::Data(_));
                self.remaining = length;
                self.splitting = (is_large && is_data).then_some(header);
            }
            Err(_) => {
                self.remaining = u64::MAX;
                self.splitting = None;
            }
        }
        if self.splitting.is_none() {
            output.extend_from_slice(&self.partial_header);
        }
        self.partial_header.clear();
    }

    fn write_payload(&mut self, payload: &[u8], output: &mut Vec<u8>) {
        self.remaining -= payload.len() as u64;
        if let Some(header) = &mut self.splitting {
            let fragment = FrameHeader { is_final: header.is_final && self.remaining == 0, ..header.clone() };
            fragment.format(payload.len() as u64, output).expect("writing to memory succeeds");
            header.opcode = OpCode::Data(Data::Continue);
            // The payload stays masked, so the next fragment's key starts where this one's left off.
            if let Some(mask) = &mut header.mask {
                mask.rotate_left(payload.len() % 4);
            }
        }
        output.extend_from_slice(payload);
    }
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::{
        Message, WebSocket,
        protocol::{Role, WebSocketConfig, frame::Frame},
    };

    use super::*;

    #[test]
    fn messages_stay_the_same_in_small_frames_wherever_their_bytes_are_cut() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = |count: usize| (0..count).map(|_| random.u8(..)).collect::<Vec<u8>>();
            let (first, second) = (bytes(70_001), bytes(90_002));
            let mut messages = vec![
                Message::binary(bytes(100_003)),
                Message::Ping(bytes(5).into()),
                Message::text("€".repeat(30_000)),
                Message::binary(Vec::new()),
                Message::binary(bytes(MAX_FRAGMENT_BYTES)),
            ];
            let mut client = WebSocket::from_raw_socket(Cursor::new(Vec::new()), Role::Client, None);
            for message in &messages {
                client.send(message.clone()).unwrap();
            }
            client.send(Message::Frame(Frame::message(first.clone(), OpCode::Data(Data::Binary), false))).unwrap();
            client.send(Message::Frame(Frame::message(second.clone(), OpCode::Data(Data::Continue), true))).unwrap();
            messages.push(Message::binary([first, second].concat()));

            let mut splitter = FrameSplitter::new(100_003);
            let (mut input, mut output) = (client.get_ref().get_ref().as_slice(), Vec::new());
            while !input.is_empty() {
                let size = if random.bool() { random.usize(1..8) } else { random.usize(1..80_000) };
                let (chunk, rest) = input.split_at(size.min(input.len()));
                output.extend(splitter.process(chunk));
                input = rest;
            }

            let config = WebSocketConfig::default().max_frame_size(Some(MAX_FRAGMENT_BYTES));
            let mut server = WebSocket::from_partially_read(std::io::empty(), output, Role::Server, Some(config));
            for message in messages {
                assert!(server.read().unwrap() == message, "seed {seed}");
            }
        }
    }

    crate::fuzz::target!(fuzzed_small_frames_pass_unchanged_wherever_they_are_cut);
    fn fuzzed_small_frames_pass_unchanged_wherever_they_are_cut() -> crate::fuzz::Target {
        crate::fuzz::bytes(2000, &[b"\x01\x82maskab\x89\x80mask\x80\xfe\x00\x01maskc"], |bytes| {
            // No frame is both large enough to be split and small enough to be allowed.
            let new = || FrameSplitter::new(MAX_FRAGMENT_BYTES as u64);
            let (whole, mut splitter) = (new().process(bytes), new());
            assert_eq!(bytes.chunks(3).flat_map(|chunk| splitter.process(chunk)).collect::<Vec<u8>>(), whole);
            assert_eq!([&whole[..], &splitter.partial_header].concat(), bytes);
            // Splitting adds headers, and drops no more than the last one.
            assert!(FrameSplitter::new(u64::MAX).process(bytes).len() + 14 >= bytes.len());
            splitter.remaining == 0
        })
    }
}
