//! One link: its frames, and the channels that they open.

use std::{collections::BTreeMap, io, mem};

use super::{
    connection::Connection,
    execution::{Execution, Extras, Prepared},
    files::{self, Update},
    output::OutputSender,
    poll::{PollSet, Ready},
    state::State,
};
use crate::wire::{self, Command, Features, Frame, Hello, Request, Stream, ToAgent, ToServer, WriteFailure};

enum Channel {
    Execution(Box<Execution>),
    Query(OutputSender),
    Update(Update),
}

/// The agent's end of one link.
pub struct Session {
    connection: Connection,
    /// The server's greeting, once it has arrived.
    greeting: Option<Hello>,
    channels: BTreeMap<u32, Channel>,
    /// The command that the server announced, until it asks for that or pings.
    preforked: Option<Prepared>,
}

fn violation(rule: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, rule.to_string())
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self { connection, greeting: None, channels: BTreeMap::new(), preforked: None }
    }

    pub fn has_greeted(&self) -> bool {
        self.greeting.is_some()
    }

    /// Waits for the server's greeting, and leaves what follows it for `advance`.
    pub fn greet(&mut self, ready: &Ready) -> io::Result<()> {
        self.connection.fill(ready)?;
        match wire::decode::<ToAgent>(&self.connection.inbox, wire::MAX_DATA).map_err(violation)? {
            None => {}
            Some((Frame::Hello(hello), length)) if hello.version == wire::VERSION => {
                self.connection.inbox.drain(..length);
                self.greeting = Some(hello);
            }
            Some(_) => return Err(violation("no greeting in this agent's version")),
        }
        self.connection.flush()
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>) {
        self.connection.watch(polled);
        let may_send = !self.connection.outbox.is_congested();
        for channel in self.channels.values() {
            match channel {
                Channel::Execution(execution) => execution.watch(polled, may_send),
                Channel::Query(output) if may_send => output.watch(polled),
                Channel::Query(_) | Channel::Update(_) => {}
            }
        }
    }

    /// Handles the frames that have arrived, and serves every channel. An error ends the link.
    pub fn advance(&mut self, ready: &Ready, state: &mut State) -> io::Result<()> {
        if !self.has_greeted() {
            self.greet(ready)?;
        }
        let Some(Hello { filler, .. }) = self.greeting else { return Ok(()) };
        let arrived = self.connection.fill(ready)?;
        self.take_frames(state)?;
        if filler && arrived && !self.connection.inbox.is_empty() && self.connection.outbox.frames.is_empty() {
            wire::put_filler(&mut self.connection.outbox.frames);
        }

        // Congestion is checked once for all channels, so that each gets its turn.
        let may_send = !self.connection.outbox.is_congested();
        let out = &mut self.connection.outbox;
        let finished: Vec<_> = (self.channels)
            .extract_if(.., |_, channel| match channel {
                Channel::Execution(execution) => {
                    execution.advance(ready, state, &mut out.frames);
                    may_send && execution.send_output(ready, out)
                }
                Channel::Query(output) => may_send && output.send(ready, out),
                Channel::Update(_) => false,
            })
            .collect();
        for (id, _) in &finished {
            self.finish(*id);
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
                    pinged = true;
                    self.preforked = None;
                    wire::put_message(&mut self.connection.outbox.frames, 0, &ToServer::Pong);
                }
                Frame::Message(_, ToAgent::Hold(held)) => state.held = held,
                // If this fails, so will the request itself, which is then told why.
                Frame::Message(_, ToAgent::Prefork(command)) => {
                    if self.preforked.is_none() {
                        self.preforked = Prepared::new(command, Extras::default(), state).ok();
                    }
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
                Frame::Data(..) | Frame::Hello(_) => return Err(violation("a frame that only an agent sends")),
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
            Request::Execute(command) => Ok(Some(self.execute(id, command, Extras::default(), state))),
            Request::ExecuteWith(command, options) => {
                let extras = Extras::new(options, &mut self.connection.descriptors);
                Ok(Some(self.execute(id, command, extras, state)))
            }
            Request::Update => Ok(Some(Channel::Update(Update::default()))),
            Request::Query { query, path, privileged } => {
                files::start_query(query, &path, privileged, &state.runner, &mut state.children).map(|answer| {
                    let mut output = OutputSender::new(id);
                    output.add_source(Stream::Stdout, answer.into());
                    Some(Channel::Query(output))
                })
            }
            Request::Snapshot => state.take_snapshot().map(|()| None),
            Request::Restore => state.restore_snapshot().map(|()| None),
        };
        match opened {
            Ok(Some(channel)) => drop(self.channels.insert(id, channel)),
            Ok(None) => self.finish(id),
            Err(error) => self.fail(id, &error.to_string(), WriteFailure::Other),
        }
    }

    fn execute(&mut self, id: u32, command: Command, extras: Extras, state: &mut State) -> Channel {
        let findings = extras.findings;
        // A preforked command has no options.
        let preforked = self.preforked.take_if(|prepared| !findings && prepared.can_run(&command));
        let prepared = preforked.map_or_else(|| Prepared::new(command, extras, state), Ok);
        Channel::Execution(Box::new(Execution::new(id, prepared, findings, state)))
    }

    fn deliver(&mut self, id: u32, message: ToAgent, state: &mut State) -> io::Result<()> {
        // The server may not have heard yet that the channel has finished.
        let Some(channel) = self.channels.get_mut(&id) else { return Ok(()) };
        match (channel, message) {
            (Channel::Execution(execution), ToAgent::Credit(credit)) => execution.output.add_credit(credit),
            (Channel::Execution(execution), ToAgent::EndInput) => execution.end_input(),
            (Channel::Execution(execution), ToAgent::Resize(size)) => execution.resize(size),
            (Channel::Execution(execution), ToAgent::Signal(signal)) => execution.signal(signal, state),
            (Channel::Execution(execution), ToAgent::Excuse(total)) => execution.excuse(total),
            (Channel::Execution(execution), ToAgent::Kill) => execution.kill(state),
            (Channel::Execution(execution), ToAgent::Cancel) => execution.cancel(state),
            (Channel::Query(output), ToAgent::Credit(credit)) => output.add_credit(credit),
            (Channel::Update(update), ToAgent::Delete(path)) => update.delete(&path, &state.runner),
            (Channel::Update(update), ToAgent::Create(target)) => update.create(target, &state.runner),
            (Channel::Update(update), ToAgent::Commit) => match update.commit() {
                None => self.finish(id),
                Some((problem, cause)) => self.fail(id, &problem, cause),
            },
            (_, ToAgent::Cancel) => self.finish(id),
            _ => return Err(violation("a message that does not fit its channel")),
        }
        Ok(())
    }

    fn finish(&mut self, id: u32) {
        self.close_channel(id, &ToServer::Finished(None));
    }

    fn fail(&mut self, id: u32, problem: &str, cause: WriteFailure) {
        let problem = problem[..problem.floor_char_boundary(wire::MAX_DATA / 2)].to_owned();
        let knows_causes = self.greeting.is_some_and(|hello| hello.features.contains(Features::WRITE_FAILURES));
        if knows_causes && cause != WriteFailure::Other {
            self.close_channel(id, &ToServer::WriteFailed(problem, cause));
        } else {
            self.close_channel(id, &ToServer::Finished(Some(problem)));
        }
    }

    fn close_channel(&mut self, id: u32, last: &ToServer) {
        self.channels.remove(&id);
        wire::put_message(&mut self.connection.outbox.frames, id, last);
    }
}
