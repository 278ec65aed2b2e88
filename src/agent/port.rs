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
    output: Output,
    /// `None` until it is connected.
    input: Option<InputWriter>,
}

/// Where the peer's bytes go.
enum Output {
    Link(OutputSender),
    /// Into a socket that the server has passed.
    Passed(Splice),
}

impl PortStream {
    pub fn connect(channel: u32, port: u16) -> io::Result<Self> {
        Self::new(channel, port, Output::Link(OutputSender::unbatched(channel)))
    }

    /// Like `connect`, but what the peer sends goes into the socket `passed`.
    pub fn connect_passed(channel: u32, port: u16, passed: Option<OwnedFd>) -> io::Result<Self> {
        let passed = passed.ok_or_else(|| io::Error::other("no descriptor came with the request"))?;
        Self::new(channel, port, Output::Passed(Splice::new(passed)?))
    }

    fn new(channel: u32, port: u16, output: Output) -> io::Result<Self> {
        let (address, socket) = begin((Ipv4Addr::LOCALHOST, port).into()).or_else(|error| retry(port, error))?;
        Ok(Self { channel, address, socket, output, input: None })
    }

    pub fn add_credit(&mut self, credit: u32) {
        if let Output::Link(sender) = &mut self.output {
            sender.add_credit(credit);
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
        match &self.output {
            Output::Link(sender) if may_send => sender.watch(polled),
            Output::Link(_) => {}
            Output::Passed(splice) => splice.watch(&self.socket, polled),
        }
    }

    /// Moves bytes both ways. Returns whether the peer has closed, or fails if it could not be reached.
    pub fn advance(&mut self, ready: &Ready, may_send: bool, out: &mut Outbox) -> io::Result<bool> {
        if let Some(input) = &mut self.input {
            input.feed(self.channel, &mut out.frames);
            return Ok(match &mut self.output {
                Output::Link(sender) => may_send && sender.send(ready, out),
                Output::Passed(splice) => splice.advance(&self.socket),
            });
        }
        match (sockopt::socket_error(&self.socket)?, self.address.ip()) {
            (Err(error), IpAddr::V4(_)) => (self.address, self.socket) = retry(self.address.port(), error.into())?,
            (Err(error), IpAddr::V6(_)) => return Err(error.into()),
            (Ok(()), _) if net::getpeername(&self.socket).is_ok() => {
                self.input = Some(InputWriter::new(self.socket.clone(), false));
                if let Output::Link(sender) = &mut self.output {
                    sender.add_source(Stream::Stdout, self.socket.clone());
                }
                wire::put_message(&mut out.frames, self.channel, &ToServer::Connected);
            }
            (Ok(()), _) => {}
        }
        Ok(false)
    }
}

/// Begins to connect a new socket to `address`.
fn begin(address: SocketAddr) -> io::Result<(SocketAddr, Rc<OwnedFd>)> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok((address, socket.into())),
        Err(error) => Err(error.into()),
    }
}

/// Tries IPv6, where a server that binds `localhost` may listen alone. A failure keeps IPv4's error.
fn retry(port: u16, error: io::Error) -> io::Result<(SocketAddr, Rc<OwnedFd>)> {
    begin((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error)
}
