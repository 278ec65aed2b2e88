//! The writing half of a link's stream. A Unix socket can carry descriptors as well as bytes.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::{
    io::{AsyncWrite, Interest, WriteHalf},
    net::unix::OwnedWriteHalf,
};

use crate::wire;

/// Where a link writes.
pub trait Writer: AsyncWrite + Send + Unpin {
    const CARRIES_DESCRIPTORS: bool;

    /// Sends a descriptor. It must be called between two frames.
    fn send_descriptor(&mut self, descriptor: Arc<OwnedFd>) -> impl Future<Output = io::Result<()>> + Send;
}

impl<S: AsyncWrite + Send> Writer for WriteHalf<S> {
    const CARRIES_DESCRIPTORS: bool = false;

    async fn send_descriptor(&mut self, _: Arc<OwnedFd>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Writer for OwnedWriteHalf {
    const CARRIES_DESCRIPTORS: bool = true;

    /// A descriptor needs a byte to travel with, and a filler means nothing else.
    async fn send_descriptor(&mut self, descriptor: Arc<OwnedFd>) -> io::Result<()> {
        let mut filler = Vec::new();
        wire::put_filler(&mut filler);
        let socket = self.as_ref();
        let send = || {
            let descriptors = [descriptor.as_fd()];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            sendmsg(socket, &[IoSlice::new(&filler)], &mut control, SendFlags::NOSIGNAL)?;
            Ok(())
        };
        socket.async_io(Interest::WRITABLE, send).await
    }
}
