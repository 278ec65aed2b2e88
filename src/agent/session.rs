//! One link: its frames, and the channels that they open.

use std::{collections::BTreeMap, io, mem};

use super::{
    answers::AnswerSender,
    connection::Connection,
    execution::{Execution, Extras, KeptExecutions, Prepared},
    files::{self, Packer, Unpacker, Update},
    output::OutputSender,
    poll::{PollSet, Ready},
    port::PortStream,
    state::State,
};
use crate::wire::{
    self, Answer, Command, Features, Frame, Hello, Keep, Packing, Request, Stream, ToAgent, ToServer, ViewerId,
    WriteFailure,
};

enum Channel {
    Execution(Box<Execution>),
    Query(OutputSender),
    Update(Update),
    Viewer(ViewerId),
    Answers(Box<AnswerSender>),
    Unpack(Box<Unpacker>),
    Port(Box<PortStream>),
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

    /// Whether the link has room for output.
    pub fn may_send(&self) -> bool {
        !self.connection.outbox.is_congested()
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>) {
        self.connection.watch(polled);
        let may_send = self.may_send();
        for channel in self.channels.values() {
            match channel {
                Channel::Execution(execution) => execution.watch(polled, may_send),
                Channel::Query(output) if may_send => output.watch(polled),
                Channel::Answers(answers) if may_send => answers.watch(polled),
                Channel::Port(port) => port.watch(polled, may_send),
                Channel::Query(_) | Channel::Answers(_) | Channel::Update(_) | Channel::Unpack(_) => {}
                // The kept executions watch for their viewers.
                Channel::Viewer(_) => {}
            }
        }
    }

    /// Handles the frames that have arrived, and serves every channel. An error ends the link.
    pub fn advance(&mut self, ready: &Ready, state: &mut State, kept: &mut KeptExecutions) -> io::Result<()> {
        if !self.has_greeted() {
            self.greet(ready)?;
        }
        let Some(Hello { filler, .. }) = self.greeting else { return Ok(()) };
        let arrived = self.connection.fill(ready)?;
        self.take_frames(state, kept)?;
        kept.advance(ready, state);
        if filler && arrived && !self.connection.inbox.is_empty() && self.connection.outbox.frames.is_empty() {
            wire::put_filler(&mut self.connection.outbox.frames);
        }

        // Congestion is checked once for all channels, so that each gets its turn.
        let may_send = self.may_send();
        let out = &mut self.connection.outbox;
        let mut problems = BTreeMap::new();
        let finished: Vec<_> = (self.channels)
            .extract_if(.., |id, channel| match channel {
                Channel::Execution(execution) => {
                    execution.advance(ready, state, &mut out.frames);
                    may_send && execution.send_output(ready, out)
                }
                Channel::Query(output) => may_send && output.send(ready, out),
                Channel::Viewer(viewer) => kept.send(*viewer, may_send, out),
                Channel::Answers(answers) => may_send && answers.send(&mut out.frames),
                Channel::Port(port) => port.advance(ready, may_send, out).unwrap_or_else(|error| {
                    problems.insert(*id, error.to_string());
                    true
                }),
                Channel::Update(_) | Channel::Unpack(_) => false,
            })
            .collect();
        for (id, _) in &finished {
            self.close_channel(*id, &ToServer::Finished(problems.remove(id)));
        }
        // Closing a terminal takes a while, so `finished` is dropped after the answer has left.
        self.connection.flush()
    }

    /// Kills the executions that belong to this link.
    pub fn end(self, state: &mut State) {
        for channel in self.channels.into_values() {
            if let Channel::Execution(mut execution) = channel {
                execution.cancel(state);
            }
        }
    }

    fn take_frames(&mut self, state: &mut State, kept: &mut KeptExecutions) -> io::Result<()> {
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
                Frame::Message(_, ToAgent::Prefork(command)) => self.prefork(command, false, state),
                Frame::Message(_, ToAgent::PreforkMerged(command)) => self.prefork(command, true, state),
                Frame::Message(_, ToAgent::Leave(viewer)) => kept.leave(viewer, state),
                Frame::Message(_, ToAgent::KillKept) => kept.kill_all(state),
                Frame::Message(id, ToAgent::Open(request)) if !self.channels.contains_key(&id) => {
                    self.open(id, request, state, kept);
                }
                Frame::Message(id, message) => self.deliver(id, message, state, kept)?,
                Frame::Data(id, Stream::Input, bytes) => match self.channels.get_mut(&id) {
                    Some(Channel::Execution(execution)) => execution.input(bytes)?,
                    Some(Channel::Update(update)) => update.write(bytes),
                    Some(Channel::Viewer(viewer)) => kept.input(*viewer, bytes)?,
                    Some(Channel::Port(port)) => port.input(bytes)?,
                    Some(Channel::Unpack(unpacker)) => {
                        if let Err((problem, cause)) = unpacker.write(bytes) {
                            self.fail(id, &problem, cause);
                        }
                    }
                    Some(Channel::Query(_) | Channel::Answers(_)) => return Err(violation("input for a query")),
                    None => {}
                },
                Frame::Data(..) | Frame::Hello(_) => return Err(violation("a frame that only an agent sends")),
            }
        }
        inbox.drain(..used);
        if pinged {
            kept.shrink();
        }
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

    /// If this fails, so will the request itself, which is then told why.
    fn prefork(&mut self, command: Command, merge_output: bool, state: &mut State) {
        if self.preforked.is_none() {
            self.preforked = Prepared::new(command, Extras { merge_output, ..Extras::default() }, state).ok();
        }
    }

    fn open(&mut self, id: u32, request: Request, state: &mut State, kept: &mut KeptExecutions) {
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
            Request::Unpack(unpack) => match Unpacker::new(unpack, &state.runner) {
                Ok(unpacker) => Ok(Some(Channel::Unpack(Box::new(unpacker)))),
                Err((problem, cause)) => return self.fail(id, &problem, cause),
            },
            Request::PackWorkspace(packing) => {
                if packing == Packing::Final {
                    // A process that cannot be killed is no reason to lose the files.
                    let _ = state.kill_all();
                }
                let packer = Packer::of_workspace(packing, &state.runner);
                packer.map(|packer| Some(Channel::Answers(Box::new(AnswerSender::of_archive(id, packer)))))
            }
            Request::Connect { port } => PortStream::connect(id, port).map(|port| Some(Channel::Port(Box::new(port)))),
            Request::ConnectPassed { port } => {
                let stream = PortStream::connect_passed(id, port, self.connection.descriptors.pop_front());
                stream.map(|stream| Some(Channel::Port(Box::new(stream))))
            }
            Request::Start(_, keep) if kept.contains(keep.execution) => Err(violation("that execution exists")),
            Request::Start(command, keep) => Ok(Some(self.start_kept(id, command, keep, state, kept))),
            Request::Attach(attach) => match kept.attach(attach, id) {
                Ok(position) => {
                    wire::put_message(&mut self.connection.outbox.frames, id, &ToServer::Attached(position));
                    Ok(Some(Channel::Viewer(attach.id)))
                }
                Err(refusal) => return self.close_channel(id, &ToServer::NotAttached(refusal)),
            },
            Request::ListKept => {
                Ok(Some(Channel::Answers(Box::new(AnswerSender::of_list(id, kept.list().map(Answer::Kept))))))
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
        let prepared = self.prepare(command, extras, state);
        Channel::Execution(Box::new(Execution::new(id, prepared, findings, state)))
    }

    fn start_kept(
        &mut self,
        id: u32,
        command: Command,
        keep: Keep,
        state: &mut State,
        kept: &mut KeptExecutions,
    ) -> Channel {
        let listed = command.line[..command.line.floor_char_boundary(wire::MAX_LISTED_COMMAND)].to_owned();
        let prepared = self.prepare(command, Extras { merge_output: keep.merge_output, ..Extras::default() }, state);
        Channel::Viewer(kept.start(keep, listed, prepared, id, state))
    }

    fn prepare(&mut self, command: Command, extras: Extras, state: &mut State) -> io::Result<Prepared> {
        // A preforked command has none of a step's options.
        let fits = |prepared: &mut Prepared| !extras.findings && prepared.can_run(&command, extras.merge_output);
        self.preforked.take_if(fits).map_or_else(|| Prepared::new(command, extras, state), Ok)
    }

    fn deliver(&mut self, id: u32, message: ToAgent, state: &mut State, kept: &mut KeptExecutions) -> io::Result<()> {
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
            (Channel::Answers(answers), ToAgent::Credit(credit)) => answers.add_credit(credit),
            (Channel::Unpack(unpacker), ToAgent::Member(member)) => {
                if let Err((problem, cause)) = unpacker.add(member) {
                    self.fail(id, &problem, cause);
                }
            }
            (Channel::Unpack(unpacker), ToAgent::Commit) => match unpacker.commit() {
                Ok(()) => self.finish(id),
                Err((problem, cause)) => self.fail(id, &problem, cause),
            },
            (Channel::Port(port), ToAgent::Credit(credit)) => port.add_credit(credit),
            (Channel::Port(port), ToAgent::Cancel) => {
                port.flush();
                self.finish(id);
            }
            (Channel::Viewer(_), ToAgent::Sync) => {
                wire::put_message(&mut self.connection.outbox.frames, id, &ToServer::Synced);
            }
            (Channel::Viewer(viewer), ToAgent::Cancel) => {
                kept.disconnect(*viewer, state);
                self.finish(id);
            }
            (Channel::Viewer(viewer), message) => {
                if !kept.deliver(*viewer, message, state) {
                    return Err(violation("a message that does not fit its viewer"));
                }
            }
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
