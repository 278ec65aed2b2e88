//! A TCP connection to a port on the runner's loopback.

use std::{
    io,
    os::fd::OwnedFd,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::UnixStream,
};

use super::{
    channel::Channel,
    error::{LinkError, OldAgent},
    execution::Control,
    handle::Link,
    state::Event,
};
use crate::wire::{self, Features, Request};

/// Why no connection was made.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("nothing listens on that port")]
    Refused,
    #[error("the server cannot make another socket: {0}")]
    NoSocket(io::Error),
    #[error(transparent)]
    OldAgent(#[from] OldAgent),
    #[error(transparent)]
    Link(#[from] LinkError),
}

/// The connection. It cannot be half closed: dropping it closes both ways.
pub struct PortStream {
    channel: Channel,
    /// The socket into which the agent splices the peer's bytes, if they do not come over the link.
    passed: Option<UnixStream>,
    unread: Bytes,
    has_ended: bool,
    /// A write that waits for credit.
    sending: Option<BoxFuture<'static, ()>>,
}

impl Link {
    pub fn require_ports(&self) -> Result<(), OldAgent> {
        self.require(Features::PORTS, "serve previews")
    }

    pub async fn connect(&self, port: u16) -> Result<PortStream, ConnectError> {
        self.require_ports()?;
        let (mut channel, passed) = if self.carries_descriptors() && self.supports(Features::PASSED_PORTS) {
            let (ours, theirs) = socket_pair().map_err(ConnectError::NoSocket)?;
            (Channel::open_with(self, Request::ConnectPassed { port }, 0, vec![Arc::new(theirs)]).await?, Some(ours))
        } else {
            (Channel::open(self, Request::Connect { port }, 0).await?, None)
        };
        // A listener whose queue is full can keep this waiting for minutes, through no fault of the agent.
        match channel.next().await? {
            Event::Connected => {
                Ok(PortStream { channel, passed, unread: Bytes::new(), has_ended: false, sending: None })
            }
            _ => Err(ConnectError::Refused),
        }
    }
}

fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

impl AsyncRead for PortStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Some(passed) = &mut self.passed {
            let room = buffer.remaining();
            ready!(Pin::new(passed).poll_read(cx, buffer))?;
            if room == 0 || buffer.remaining() < room {
                return Poll::Ready(Ok(()));
            }
            // The channel tells whether the peer has closed, or the agent has gone.
            self.passed = None;
        }
        if self.unread.is_empty() && !self.has_ended {
            match ready!(self.channel.poll_next(cx)).map_err(io::Error::other)? {
                Event::Data(_, bytes) => self.unread = bytes,
                _ => self.has_ended = true,
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PortStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(cx))?;
        let bytes = Bytes::copy_from_slice(&bytes[..bytes.len().min(wire::MAX_DATA)]);
        let (length, control) = (bytes.len(), Control::of(&self.channel));
        self.sending = Some(Box::pin(async move { control.input(bytes).await }));
        let _ = self.poll_flush(cx)?;
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(sending) = &mut self.sending {
            ready!(sending.as_mut().poll(cx));
            self.sending = None;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
