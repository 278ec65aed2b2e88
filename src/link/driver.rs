//! The task that owns a link's stream: it reads, writes and pings.

use std::{convert::Infallible, io, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{sleep, timeout},
};

use super::{error::LinkError, state::Shared, transport::Writer};
use crate::wire::{self, Features, Frame, Hello, ToAgent, ToServer};

/// Most links are idle, so the read buffer is small until a read fills it.
const SMALL_BUFFER: usize = 2 << 10;
const LARGE_BUFFER: usize = 256 << 10;
const MAX_HELLO: usize = 64;

fn broken(error: io::Error) -> LinkError {
    LinkError::Broken(match error.kind() {
        io::ErrorKind::UnexpectedEof => "the runner closed it".into(),
        _ => error.to_string(),
    })
}

fn fault(rule: impl ToString) -> LinkError {
    LinkError::Fault(rule.to_string())
}

fn silent() -> LinkError {
    LinkError::Broken(format!("the agent did not answer within {} s", wire::SILENCE_LIMIT.as_secs()))
}

/// Reads the agent's greeting and answers it. Returns the answer, which holds what both ends support.
pub async fn shake_hands(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), filler: bool) -> Result<Hello, LinkError> {
    let exchange = async {
        let mut bytes = Vec::with_capacity(wire::HEADER + MAX_HELLO);
        let Hello { version, features, .. } = loop {
            match wire::decode::<ToServer>(&bytes, MAX_HELLO).map_err(fault)? {
                Some((Frame::Hello(hello), length)) if length == bytes.len() => break hello,
                Some(_) => return Err(fault("it did not begin with a greeting alone")),
                None => read_more(stream, &mut bytes).await?,
            }
        };
        let (oldest, newest) = (wire::OLDEST_VERSION, wire::VERSION);
        if !(oldest..=newest).contains(&version) {
            return Err(fault(format!("it speaks version {version}, and this server {oldest} to {newest}")));
        }
        bytes.clear();
        let answer = Hello { version, filler, features: features.intersection(Features::KNOWN) };
        wire::put_hello(&mut bytes, answer);
        stream.write_all(&bytes).await.map_err(broken)?;
        stream.flush().await.map_err(broken)?;
        Ok(answer)
    };
    timeout(wire::SILENCE_LIMIT, exchange).await.map_err(|_| silent())?
}

/// Serves the stream until the link ends.
pub async fn run(reader: impl AsyncRead + Unpin, writer: impl Writer, shared: Arc<Shared>, filler: bool) {
    // Ends the link if the runtime drops this task, so that no request is left waiting.
    struct EndOnDrop(Arc<Shared>);
    impl Drop for EndOnDrop {
        fn drop(&mut self) {
            self.0.end(LinkError::Broken("the server is stopping".into()));
        }
    }
    let shared = &EndOnDrop(shared).0;
    let Err(error) = tokio::select! {
        biased;
        error = shared.ended() => Err(error),
        failed = write(writer, shared) => failed,
        failed = read(reader, shared, filler) => failed,
        failed = ping(shared) => failed,
    };
    shared.end(error);
}

async fn read_more(reader: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> Result<(), LinkError> {
    match reader.read_buf(buffer).await.map_err(broken)? {
        0 => Err(broken(io::ErrorKind::UnexpectedEof.into())),
        _ => Ok(()),
    }
}

async fn read(mut reader: impl AsyncRead + Unpin, shared: &Shared, filler: bool) -> Result<Infallible, LinkError> {
    let mut buffer = Vec::with_capacity(SMALL_BUFFER);
    loop {
        read_more(&mut reader, &mut buffer).await?;
        let was_full = buffer.len() == buffer.capacity();
        let (mut used, mut output, mut pong) = (0, false, false);
        while let Some((frame, length)) = wire::decode(&buffer[used..], wire::MAX_DATA).map_err(fault)? {
            output |= matches!(frame, Frame::Data(..));
            pong |= matches!(frame, Frame::Message(_, ToServer::Pong));
            shared.receive(frame).map_err(fault)?;
            used += length;
        }
        buffer.drain(..used);
        // The transport holds back the rest of a frame, and the exit that follows output, until
        // it has our acknowledgement.
        if filler && (!buffer.is_empty() || output && shared.has_channels()) {
            shared.send_if_quiet(wire::put_filler);
        }
        if was_full {
            buffer.reserve_exact((buffer.capacity() * 4).min(LARGE_BUFFER) - buffer.len());
        } else if pong && buffer.is_empty() {
            buffer.shrink_to(SMALL_BUFFER);
        }
        tokio::task::consume_budget().await;
    }
}

/// Writes all the frames that were queued during the last write in one call.
async fn write(mut writer: impl Writer, shared: &Shared) -> Result<Infallible, LinkError> {
    loop {
        shared.writable.notified().await;
        let (descriptors, frames, room) = shared.take_outbox();
        for descriptor in descriptors {
            writer.send_descriptor(descriptor).await.map_err(broken)?;
        }
        writer.write_all(&frames).await.map_err(broken)?;
        writer.flush().await.map_err(broken)?;
        shared.give_room(room);
    }
}

async fn ping(shared: &Shared) -> Result<Infallible, LinkError> {
    loop {
        sleep(wire::PING_INTERVAL).await;
        shared.send(0, &ToAgent::Ping);
        timeout(wire::SILENCE_LIMIT, shared.ponged.notified()).await.map_err(|_| silent())?;
    }
}
