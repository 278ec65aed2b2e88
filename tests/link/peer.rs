//! Either end of the protocol, frame by frame.

use serde::{Serialize, de::DeserializeOwned};
use tidepool::{
    backend::ByteStream,
    wire::{self, Frame, Hello},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub struct Peer {
    stream: Box<dyn ByteStream>,
    buffer: Vec<u8>,
    pub fillers: usize,
}

pub fn message(channel: u32, message: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    wire::put_message(&mut frame, channel, message);
    frame
}

pub fn data(channel: u32, stream: wire::Stream, bytes: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    wire::put_data(&mut frames, channel, stream, bytes);
    frames
}

pub fn hello(version: u32) -> Vec<u8> {
    let mut frame = Vec::new();
    wire::put_hello(&mut frame, Hello { version, ..Hello::AGENT });
    frame
}

impl Peer {
    pub fn new(stream: impl ByteStream) -> Self {
        Self { stream: Box::new(stream), buffer: Vec::new(), fillers: 0 }
    }

    /// The other end may hang up at any byte.
    pub async fn send(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes).await;
    }

    /// The next message with its channel, or `None` once the other end has hung up.
    pub async fn next<M: DeserializeOwned>(&mut self) -> Option<(u32, M)> {
        loop {
            let Some((frame, length)) = wire::decode(&self.buffer, wire::MAX_REQUEST).unwrap() else {
                self.stream.read_buf(&mut self.buffer).await.ok().filter(|&length| length > 0)?;
                continue;
            };
            self.fillers += usize::from(matches!(frame, Frame::Filler));
            let found = if let Frame::Message(channel, message) = frame { Some((channel, message)) } else { None };
            self.buffer.drain(..length);
            if found.is_some() {
                return found;
            }
        }
    }
}
