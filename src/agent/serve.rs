//! The agent's loop.

use std::{
    io,
    os::{fd::OwnedFd, unix::net::UnixListener},
    time::{Duration, Instant},
};

use rustix::{
    event::PollFlags,
    fs::Mode,
    process::{self, Resource, Rlimit},
};

use super::{
    connection::Connection,
    execution::KeptExecutions,
    options::Options,
    poll::{PollSet, Ready},
    process::adopt_orphans,
    relay,
    runner::Runner,
    session::Session,
    state::State,
    sys,
};

/// Serves as PID 1: one link at a time, where a new one replaces the old. The process must have
/// one thread, and descriptors 0 to 2 open.
pub fn serve_listener(listener: OwnedFd, options: Options) -> ! {
    let outcome = Agent::new(options).and_then(|agent| agent.listen(listener.into(), on_socket));
    std::process::exit(outcome.is_err().into())
}

/// The agent's state, with the link that it serves.
pub struct Agent {
    state: State,
    kept: KeptExecutions,
    signals: OwnedFd,
    /// Whether SIGTERM has come.
    terminated: bool,
    orphan_timeout: Option<Duration>,
    session: Option<Session>,
    /// A connection replaces the session only once it has greeted, so a mere probe harms nothing.
    pending: Option<Session>,
}

impl Agent {
    pub fn new(options: Options) -> io::Result<Self> {
        process::umask(Mode::from_raw_mode(0o022));
        // Forbid core dumps, which would fill the disk, or start the host's handler.
        process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        // Forbid raising priority, so that a program cannot undo its nice value.
        // gVisor refuses this call, and its limit is 0 already.
        if process::getrlimit(Resource::Nice).maximum != Some(0) {
            process::setrlimit(Resource::Nice, Rlimit { current: Some(0), maximum: Some(0) })?;
        }
        adopt_orphans()?;
        // As PID 1 the agent must ignore SIGTERM, which an execution with the same uid could send.
        let wanted: &[_] = if process::getpid().is_init() { &[libc::SIGCHLD] } else { &[libc::SIGCHLD, libc::SIGTERM] };
        let (signals, orphan_timeout) = (sys::take_over_signals(wanted)?, options.orphan_timeout);
        let state = State::new(Runner::prepare(options));
        Ok(Self {
            state,
            kept: KeptExecutions::default(),
            signals,
            terminated: false,
            orphan_timeout,
            session: None,
            pending: None,
        })
    }

    /// Serves one link. Returns when it has ended, and its executions with it.
    pub fn serve_one(mut self, connection: Connection) -> io::Result<()> {
        self.session = Some(Session::new(connection));
        while self.session.is_some() {
            self.turn(None, None)?;
        }
        self.kill_executions()
    }

    /// Serves the links that execs pass to `listener`, until SIGTERM.
    pub fn serve_execs(self, listener: OwnedFd) -> io::Result<()> {
        self.listen(listener.into(), relay::take_over)
    }

    fn kill_executions(mut self) -> io::Result<()> {
        self.kept.kill_all(&mut self.state);
        self.state.children.await_killed()
    }

    /// Accepts links, each of which `connect` makes from a socket. Returns when it has had none for the orphan timeout.
    fn listen(mut self, listener: UnixListener, connect: fn(OwnedFd) -> io::Result<Connection>) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = OwnedFd::from(listener);
        let mut alone_since = None;
        while !self.terminated {
            let alone = self.session.is_none() && !self.state.held;
            alone_since = alone.then(|| alone_since.unwrap_or_else(Instant::now));
            let deadline = alone_since.zip(self.orphan_timeout).and_then(|(since, limit)| since.checked_add(limit));
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(());
            }
            if self.turn(Some(&listener), deadline)?.has(&listener) {
                // A client that has gone already is no reason to stop.
                let socket = rustix::net::accept_with(&listener, rustix::net::SocketFlags::CLOEXEC);
                let connection = socket.map_err(Into::into).and_then(connect);
                self.pending = connection.ok().map(Session::new).or(self.pending.take());
            }
        }
        self.kill_executions()
    }

    /// Waits until something can be done, and does it.
    fn turn(&mut self, listener: Option<&OwnedFd>, deadline: Option<Instant>) -> io::Result<Ready> {
        let mut polled = PollSet::default();
        for fd in listener.into_iter().chain([&self.signals]) {
            polled.add(fd, PollFlags::IN);
        }
        for time in deadline.into_iter().chain(self.state.children.next_sweep()) {
            polled.wake_at(time);
        }
        for session in self.session.iter().chain(&self.pending) {
            session.watch(&mut polled);
        }
        self.kept.watch(&mut polled, self.session.as_ref().is_some_and(Session::may_send));
        let ready = polled.wait()?;

        if self.pending.as_mut().is_some_and(|pending| pending.greet(&ready).is_err()) {
            self.pending = None;
        }
        if let Some(pending) = self.pending.take_if(|pending| pending.has_greeted()) {
            self.end_session();
            self.session = Some(pending);
        }
        match self.session.as_mut().map(|session| session.advance(&ready, &mut self.state, &mut self.kept)) {
            Some(Ok(())) => {}
            Some(Err(_)) => self.end_session(),
            None => self.kept.advance(&ready, &mut self.state),
        }
        self.kept.sweep();
        if ready.has(&self.signals) {
            if self.take_signals().contains(&libc::SIGTERM) {
                self.terminated = true;
                self.end_session();
            }
            self.state.children.reap();
        }
        self.state.children.sweep_if_due();
        Ok(ready)
    }

    fn end_session(&mut self) {
        if let Some(session) = self.session.take() {
            session.end(&mut self.state);
            self.kept.disconnect_all(&mut self.state);
        }
    }

    fn take_signals(&self) -> Vec<i32> {
        const RECORD: usize = size_of::<libc::signalfd_siginfo>();
        let mut records = [0; 4 * RECORD];
        let length = rustix::io::read(&self.signals, &mut records).unwrap_or(0);
        records[..length]
            .chunks(RECORD)
            .filter_map(|record| record.first_chunk().copied().map(i32::from_ne_bytes))
            .collect()
    }
}

fn on_socket(socket: OwnedFd) -> io::Result<Connection> {
    Connection::new(socket.try_clone()?, socket)
}
