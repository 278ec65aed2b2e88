//! An execution's channel, from the request to the last byte of output.

use std::{
    io, mem,
    os::fd::OwnedFd,
    rc::Rc,
    time::{Duration, Instant},
};

use super::{
    prepared::Prepared,
    running::{Outcome, Running},
};
use crate::{
    agent::{
        outbox::Outbox,
        output::OutputSender,
        poll::{PollSet, Ready},
        process,
        state::State,
    },
    wire::{self, Exit, ExitReason, TerminalSize, ToServer},
};

/// One command, with the output that is still to be sent.
pub struct Execution {
    channel: u32,
    pub output: OutputSender,
    stage: Stage,
    terminal: Option<Rc<OwnedFd>>,
    /// Whether the server expects `ExitedWith`.
    with_findings: bool,
}

enum Stage {
    /// The command waits for the rest of its input file.
    Loading(Box<Prepared>),
    Running(Box<Running>),
    /// The exit is still to be sent.
    Ended(Outcome),
    /// The exit has been sent, and only output may be left.
    Reported,
}

impl Execution {
    /// Starts the command, unless it waits for input. One that could not be prepared ends at once.
    pub fn new(channel: u32, prepared: io::Result<Prepared>, with_findings: bool, state: &State) -> Self {
        let stage = match prepared {
            Ok(prepared) => Stage::Loading(Box::new(prepared)),
            Err(error) => Stage::Ended(Outcome::not_started(&error)),
        };
        let mut execution = Self { channel, output: OutputSender::new(channel), stage, terminal: None, with_findings };
        execution.start_if_loaded(state);
        execution
    }

    fn start_if_loaded(&mut self, state: &State) {
        self.stage = match mem::replace(&mut self.stage, Stage::Reported) {
            Stage::Loading(prepared) if prepared.input_file.as_ref().is_none_or(|file| file.is_complete()) => {
                self.terminal = prepared.command.terminal.and(prepared.streams.stdin.clone());
                match Running::start(*prepared, &mut self.output, &state.runner) {
                    Ok(running) => Stage::Running(Box::new(running)),
                    Err(error) => Stage::Ended(Outcome::not_started(&error)),
                }
            }
            other => other,
        };
    }

    /// Fails if the server has sent more than its credit.
    pub fn input(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.stage {
            Stage::Loading(prepared) => {
                if let Some(Err(error)) = prepared.input_file.as_mut().map(|file| file.append(bytes)) {
                    let error = io::Error::other(format!("cannot store its input: {error}"));
                    self.stage = Stage::Ended(Outcome::not_started(&error));
                }
                Ok(())
            }
            Stage::Running(running) => {
                running.extra_time.note_input();
                running.input.as_mut().map_or(Ok(()), |input| input.push(bytes))
            }
            Stage::Ended(_) | Stage::Reported => Ok(()),
        }
    }

    pub fn end_input(&mut self) {
        if let Stage::Running(running) = &mut self.stage
            && let Some(input) = &mut running.input
        {
            input.end();
        }
    }

    pub fn excuse(&mut self, total: Duration) {
        if let Stage::Running(running) = &mut self.stage {
            running.extra_time.grant(total);
        }
    }

    pub fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = &self.terminal {
            // This fails only for a terminal that has hung up.
            let _ = process::resize(terminal, size);
        }
    }

    pub fn signal(&mut self, signal: i32, state: &State) {
        if let Stage::Running(running) = &mut self.stage {
            running.signal(signal, state);
        }
    }

    pub fn kill(&mut self, state: &mut State) {
        match &mut self.stage {
            Stage::Loading(_) => {
                let never_ran = Exit::not_started(String::new());
                let exit = Exit { reason: ExitReason::Killed, code: 137, signal: Some(libc::SIGKILL), ..never_ran };
                self.stage = Stage::Ended(Outcome { exit, findings: Vec::new() });
            }
            Stage::Running(running) => running.kill_tree(Some(ExitReason::Killed), state),
            Stage::Ended(_) | Stage::Reported => {}
        }
    }

    /// Kills the command and discards its output.
    pub fn cancel(&mut self, state: &mut State) {
        self.kill(state);
        self.output.discard();
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>, may_send: bool) {
        if may_send {
            self.output.watch(polled);
        }
        match &self.stage {
            Stage::Running(running) => running.watch(polled, &self.output),
            Stage::Reported if may_send && self.output.is_done() => polled.wake_at(Instant::now()),
            Stage::Loading(_) | Stage::Ended(_) | Stage::Reported => {}
        }
    }

    /// Does all that needs no credit: input, limits and the exit.
    pub fn advance(&mut self, ready: &Ready, state: &mut State, out: &mut Vec<u8>) {
        match &mut self.stage {
            Stage::Loading(prepared) => {
                if let Some(file) = &mut prepared.input_file {
                    file.acknowledge(self.channel, out);
                }
                self.start_if_loaded(state);
            }
            Stage::Running(running) => {
                if let Some(input) = &mut running.input {
                    input.feed(self.channel, out);
                }
                running.report_busy_time(self.channel, out);
                if let Some(outcome) = running.advance(ready, &mut self.output, state) {
                    self.stage = Stage::Ended(outcome);
                }
            }
            Stage::Ended(_) | Stage::Reported => {}
        }
        self.stage = match mem::replace(&mut self.stage, Stage::Reported) {
            Stage::Ended(Outcome { exit, findings }) => {
                let message =
                    if self.with_findings { ToServer::ExitedWith(exit, findings) } else { ToServer::Exited(exit) };
                wire::put_message(out, self.channel, &message);
                Stage::Reported
            }
            other => other,
        };
    }

    /// Sends output, and returns whether the execution has ended and all of it is sent.
    pub fn send_output(&mut self, ready: &Ready, out: &mut Outbox) -> bool {
        let is_sent = self.output.send(ready, out);
        if let Stage::Running(running) = &mut self.stage {
            running.note_output(&mut self.output);
        }
        is_sent && matches!(self.stage, Stage::Reported)
    }
}
