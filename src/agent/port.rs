//! A channel that carries a TCP connection to a port on the runner's loopback.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    rc::Rc,
};

use rustix::{
    event::PollFlags,
    io::Errno,
    net::{self, AddressFamily, SocketFlags, SocketType, sockopt},
};

use super::{
    input::InputWriter,
    outbox::Outbox,
    output::OutputSender,
    poll::{PollSet, Ready},
    splice::Splice,
};
use crate::wire::{self, Stream, ToServer};

/// A connection to a port, or the attempt at one.
pub struct PortStream {
    channel: u32,
    address: SocketAddr,
    socket: Rc<OwnedFd>,
    pub output: OutputSender,
    /// `None` until it is connected.
    input: Option<InputWriter>,
    /// The server's socket that takes the peer's bytes in place of the link, until `splice` has it.
    passed: Option<OwnedFd>,
    splice: Option<Splice>,
}

impl PortStream {
    pub fn connect(channel: u32, port: u16) -> io::Result<Self> {
        Self::connect_to(channel, (Ipv4Addr::LOCALHOST, port).into()).or_else(|error| Self::retry(channel, port, error))
    }

    /// Like `connect`, but what the peer sends goes into the socket `passed`.
    pub fn connect_passed(channel: u32, port: u16, passed: Option<OwnedFd>) -> io::Result<Self> {
        let passed = passed.ok_or_else(|| io::Error::other("no descriptor came with the request"))?;
        Ok(Self { passed: Some(passed), ..Self::connect(channel, port)? })
    }

    /// Tries IPv6, where a server that binds `localhost` may listen alone. A failure keeps IPv4's error.
    fn retry(channel: u32, port: u16, error: io::Error) -> io::Result<Self> {
        Self::connect_to(channel, (Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error)
    }

    fn connect_to(channel: u32, address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(Self {
                channel,
                address,
                socket: socket.into(),
                output: OutputSender::unbatched(channel),
                input: None,
                passed: None,
                splice: None,
            }),
            Err(error) => Err(error.into()),
        }
    }

    /// Fails if the server has sent more than its credit, or before the connection was made.
    pub fn input(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.input.as_mut().ok_or_else(|| io::Error::other("input before the connection"))?.push(bytes)
    }

    /// Writes what the peer takes right now, before the connection is dropped.
    pub fn flush(&mut self) {
        if let Some(input) = &mut self.input {
            input.write_pending();
        }
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>, may_send: bool) {
        let Some(input) = &self.input else { return polled.add(&self.socket, PollFlags::OUT) };
        input.watch(polled);
        if let Some(splice) = &self.splice {
            splice.watch(polled);
        } else if may_send {
            self.output.watch(polled);
        }
    }

    /// Moves bytes both ways. Returns whether the peer has closed, or fails if it could not be reached.
    pub fn advance(&mut self, ready: &Ready, may_send: bool, out: &mut Outbox) -> io::Result<bool> {
        if let Some(input) = &mut self.input {
            input.feed(self.channel, &mut out.frames);
            return Ok(match &mut self.splice {
                Some(splice) => splice.advance(),
                None => may_send && self.output.send(ready, out),
            });
        }
        match (sockopt::socket_error(&self.socket)?, self.address.ip()) {
            (Err(error), IpAddr::V4(_)) => {
                let second = Self::retry(self.channel, self.address.port(), error.into())?;
                *self = Self { passed: self.passed.take(), ..second };
            }
            (Err(error), IpAddr::V6(_)) => return Err(error.into()),
            (Ok(()), _) if net::getpeername(&self.socket).is_ok() => {
                self.input = Some(InputWriter::new(self.socket.clone(), false));
                match self.passed.take() {
                    Some(passed) => self.splice = Some(Splice::new(self.socket.clone(), passed)?),
                    None => self.output.add_source(Stream::Stdout, self.socket.clone()),
                }
                wire::put_message(&mut out.frames, self.channel, &ToServer::Connected);
            }
            (Ok(()), _) => {}
        }
        Ok(false)
    }
}
