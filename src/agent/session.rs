//! One link: its frames, and the channels that they open.

use std::{collections::BTreeMap, io, mem};

use super::{
    connection::Connection,
    execution::{Execution, Poised},
    files::{self, Snapshot, Update},
    process::{self, Children},
    runner::Runner,
    streams::{Outlet, Ready, Watch},
};
use crate::wire::{self, Command, Exit, Frame, Request, Stream, ToAgent, ToServer};

/// What outlives a link.
pub struct State {
    pub runner: Runner,
    pub children: Children,
    pub snapshot: Option<Snapshot>,
    pub held: bool,
}

enum Channel {
    Execution(Box<Execution>),
    Query(Outlet),
    Update(Update),
}

pub struct Session {
    connection: Connection,
    /// Whether the server wants filler, once it has greeted.
    filler: Option<bool>,
    channels: BTreeMap<u32, Channel>,
    /// What the server has foreseen, until it asks for that or pings.
    poised: Option<Poised>,
}

fn violation(rule: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, rule.to_string())
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self { connection, filler: None, channels: BTreeMap::new(), poised: None }
    }

    pub fn has_greeted(&self) -> bool {
        self.filler.is_some()
    }

    /// Waits for the server's greeting, and leaves what follows it for `advance`.
    pub fn greet(&mut self, ready: &Ready) -> io::Result<()> {
        self.connection.fill(ready)?;
        match wire::decode::<ToAgent>(&self.connection.inbox, wire::MAX_DATA).map_err(violation)? {
            None => {}
            Some((Frame::Hello { version: wire::VERSION, filler }, length)) => {
                self.connection.inbox.drain(..length);
                self.filler = Some(filler);
            }
            Some(_) => return Err(violation("no greeting in this agent's version")),
        }
        self.connection.flush()
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        self.connection.watch(watch);
        let may_send = !self.connection.outbox.is_congested();
        for channel in self.channels.values() {
            match channel {
                Channel::Execution(execution) => execution.watch(watch, may_send),
                Channel::Query(outlet) if may_send => outlet.watch(watch),
                Channel::Query(_) | Channel::Update(_) => {}
            }
        }
    }

    /// An error ends the link.
    pub fn advance(&mut self, ready: &Ready, state: &mut State) -> io::Result<()> {
        if !self.has_greeted() {
            self.greet(ready)?;
        }
        let Some(filler) = self.filler else { return Ok(()) };
        let arrived = self.connection.fill(ready)?;
        self.take_frames(state)?;
        if filler && arrived && !self.connection.inbox.is_empty() && self.connection.outbox.frames.is_empty() {
            wire::put_filler(&mut self.connection.outbox.frames);
        }

        // Decided once for all channels, so that each gets its turn.
        let may_send = !self.connection.outbox.is_congested();
        let out = &mut self.connection.outbox;
        let finished: Vec<_> = (self.channels)
            .extract_if(.., |_, channel| match channel {
                Channel::Execution(execution) => {
                    execution.advance(ready, state, &mut out.frames);
                    may_send && execution.send_output(ready, out)
                }
                Channel::Query(outlet) => may_send && outlet.send(ready, out),
                Channel::Update(_) => false,
            })
            .collect();
        for (id, _) in &finished {
            self.finish(*id, None);
        }
        // Closing a terminal takes a while, so `finished` is dropped after the answer has left.
        self.connection.flush()
    }

    /// Kills the executions that are still running.
    pub fn end(self, state: &mut State) {
        for channel in self.channels.into_values() {
            if let Channel::Execution(mut execution) = channel {
                execution.cancel(state);
            }
        }
    }

    fn take_frames(&mut self, state: &mut State) -> io::Result<()> {
        let mut inbox = mem::take(&mut self.connection.inbox);
        let (mut used, mut pinged) = (0, false);
        while let Some((frame, length)) = wire::decode(&inbox[used..], wire::MAX_REQUEST).map_err(violation)? {
            used += length;
            match frame {
                Frame::Filler => {}
                Frame::Message(_, ToAgent::Ping) => {
                    (pinged, self.poised) = (true, None);
                    wire::put_message(&mut self.connection.outbox.frames, 0, &ToServer::Pong);
                }
                Frame::Message(_, ToAgent::Hold(held)) => state.held = held,
                // If this fails, so will the request itself, which is then told why.
                Frame::Message(_, ToAgent::Prefork(command)) => {
                    self.poised = self.poised.take().or_else(|| Poised::new(command, state).ok());
                }
                Frame::Message(id, ToAgent::Open(request)) if !self.channels.contains_key(&id) => {
                    self.open(id, request, state);
                }
                Frame::Message(id, message) => self.deliver(id, message, state)?,
                Frame::Data(id, Stream::Input, bytes) => match self.channels.get_mut(&id) {
                    Some(Channel::Execution(execution)) => execution.input(bytes)?,
                    Some(Channel::Update(update)) => update.write(bytes),
                    Some(Channel::Query(_)) => return Err(violation("input for a query")),
                    None => {}
                },
                Frame::Data(..) | Frame::Hello { .. } => return Err(violation("a frame that only an agent sends")),
            }
        }
        inbox.drain(..used);
        if pinged && self.channels.is_empty() {
            inbox.shrink_to_fit();
            if self.connection.outbox.frames.capacity() > wire::MAX_DATA / 2 {
                self.connection.outbox.frames.shrink_to_fit();
                crate::heap::trim();
            }
        }
        self.connection.inbox = inbox;
        Ok(())
    }

    fn open(&mut self, id: u32, request: Request, state: &mut State) {
        let opened = match request {
            Request::Execute(command) => match self.execute(id, command, state) {
                Ok(execution) => Ok(Some(Channel::Execution(Box::new(execution)))),
                Err(error) => {
                    let exit = Exit::not_started(error.to_string());
                    wire::put_message(&mut self.connection.outbox.frames, id, &ToServer::Exited(exit));
                    Ok(None)
                }
            },
            Request::Update => Ok(Some(Channel::Update(Update::default()))),
            Request::Query { query, path, privileged } => files::ask(query, &path, privileged, state)
                .map(|answer| Some(Channel::Query(Outlet::new(id, [(Stream::Stdout, answer.into())])))),
            Request::Snapshot => snapshot(state).map(|()| None),
            Request::Restore => restore(state).map(|()| None),
        };
        match opened {
            Ok(Some(channel)) => drop(self.channels.insert(id, channel)),
            Ok(None) => self.finish(id, None),
            Err(error) => self.finish(id, Some(error.to_string())),
        }
    }

    fn execute(&mut self, id: u32, command: Command, state: &mut State) -> io::Result<Execution> {
        let foreseen = self.poised.take_if(|poised| poised.can_run(&command));
        foreseen.map_or_else(|| Poised::new(command, state), Ok)?.start(id, state)
    }

    fn deliver(&mut self, id: u32, message: ToAgent, state: &mut State) -> io::Result<()> {
        // The server may not have heard yet that the channel has finished.
        let Some(channel) = self.channels.get_mut(&id) else { return Ok(()) };
        match (channel, message) {
            (Channel::Execution(execution), ToAgent::Credit(credit)) => execution.outlet.add_credit(credit),
            (Channel::Execution(execution), ToAgent::EndInput) => execution.end_input(),
            (Channel::Execution(execution), ToAgent::Resize(size)) => execution.resize(size),
            (Channel::Execution(execution), ToAgent::Signal(signal)) => execution.signal(signal, state),
            (Channel::Execution(execution), ToAgent::Kill) => execution.kill(state),
            (Channel::Execution(execution), ToAgent::Cancel) => execution.cancel(state),
            (Channel::Query(outlet), ToAgent::Credit(credit)) => outlet.add_credit(credit),
            (Channel::Update(update), ToAgent::Delete(path)) => update.delete(&path, &state.runner),
            (Channel::Update(update), ToAgent::Create(target)) => update.create(target, &state.runner),
            (Channel::Update(update), ToAgent::Commit) => {
                let problem = update.commit();
                self.finish(id, problem);
            }
            (_, ToAgent::Cancel) => self.finish(id, None),
            _ => return Err(violation("a message that does not fit its channel")),
        }
        Ok(())
    }

    fn finish(&mut self, id: u32, problem: Option<String>) {
        self.channels.remove(&id);
        let problem = problem.map(|text| text[..text.floor_char_boundary(wire::MAX_DATA / 2)].to_owned());
        wire::put_message(&mut self.connection.outbox.frames, id, &ToServer::Finished(problem));
    }
}

fn clear_processes(state: &mut State) -> io::Result<()> {
    state.children.doom_all();
    state.children.await_doomed()?;
    process::remove_ipc_objects(&state.runner.learner)
}

fn snapshot(state: &mut State) -> io::Result<()> {
    state.snapshot = None;
    clear_processes(state)?;
    state.snapshot = Some(Snapshot::take(&state.runner)?);
    Ok(())
}

fn restore(state: &mut State) -> io::Result<()> {
    clear_processes(state)?;
    state.snapshot.as_mut().ok_or_else(|| io::Error::other("no snapshot has been taken"))?.restore()
}
