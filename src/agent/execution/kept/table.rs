//! The agent's kept executions, by their ids.

use std::{collections::BTreeMap, io, time::Instant};

use super::program::Program;
use crate::{
    agent::{
        execution::prepared::Prepared,
        outbox::Outbox,
        poll::{PollSet, Ready},
        state::State,
    },
    wire::{Attach, AttachRefusal, Keep, KeptExecution, Position, ToAgent, ViewerId},
};

/// How many executions are kept that have ended and have no viewer. The oldest go first.
const MAX_ENDED: usize = 16;

/// Every kept execution. The methods that take a viewer are those of `Program`.
#[derive(Default)]
pub struct KeptExecutions {
    programs: BTreeMap<u128, Program>,
    /// Holds output between its read and the history.
    buffer: Vec<u8>,
}

impl KeptExecutions {
    pub fn contains(&self, execution: u128) -> bool {
        self.programs.contains_key(&execution)
    }

    /// Starts a command, which listings show as `command`. Returns its first viewer.
    pub fn start(
        &mut self,
        keep: Keep,
        command: String,
        prepared: io::Result<Prepared>,
        channel: u32,
        state: &State,
    ) -> ViewerId {
        self.programs.insert(keep.execution, Program::start(keep, command, prepared, channel, state));
        ViewerId { execution: keep.execution, viewer: ViewerId::FIRST }
    }

    pub fn list(&self) -> impl Iterator<Item = KeptExecution> {
        self.programs.values().map(Program::describe)
    }

    pub fn attach(&mut self, attach: Attach, channel: u32) -> Result<Position, AttachRefusal> {
        self.programs.get_mut(&attach.id.execution).ok_or(AttachRefusal::Unknown)?.attach(attach, channel)
    }

    pub fn input(&mut self, id: ViewerId, bytes: &[u8]) -> io::Result<()> {
        self.programs.get_mut(&id.execution).map_or(Ok(()), |program| program.input(id.viewer, bytes))
    }

    pub fn deliver(&mut self, id: ViewerId, message: ToAgent, state: &mut State) -> bool {
        self.programs.get_mut(&id.execution).is_none_or(|program| program.deliver(id.viewer, message, state))
    }

    pub fn send(&mut self, id: ViewerId, may_send: bool, out: &mut Outbox) -> bool {
        self.programs.get_mut(&id.execution).is_none_or(|program| program.send(id.viewer, may_send, out))
    }

    pub fn disconnect(&mut self, id: ViewerId, state: &mut State) {
        if let Some(program) = self.programs.get_mut(&id.execution) {
            program.disconnect(id.viewer, state);
        }
    }

    pub fn leave(&mut self, id: ViewerId, state: &mut State) {
        if let Some(program) = self.programs.get_mut(&id.execution) {
            program.leave(id.viewer, state);
        }
    }

    /// Notes the end of the link.
    pub fn disconnect_all(&mut self, state: &mut State) {
        self.programs.values_mut().for_each(|program| program.disconnect_all(state));
    }

    pub fn kill_all(&mut self, state: &mut State) {
        self.programs.values_mut().for_each(|program| program.kill(state));
    }

    /// `may_send` says whether there is a link with room for output.
    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>, may_send: bool) {
        self.programs.values().for_each(|program| program.watch(polled, may_send));
    }

    pub fn advance(&mut self, ready: &Ready, state: &mut State) {
        self.programs.values_mut().for_each(|program| program.advance(ready, state, &mut self.buffer));
    }

    /// Drops what has ended. Closing a terminal takes a while, so this is called after the answers have left.
    pub fn sweep(&mut self) {
        let now = Instant::now();
        self.programs.values_mut().for_each(Program::close_terminal_if_complete);
        self.programs.retain(|_, program| program.expiry().is_none_or(|expiry| expiry > now));
        let ended = || self.programs.iter().filter_map(|(id, program)| Some((program.expiry()?, *id)));
        if let Some((_, oldest)) = ended().min().filter(|_| ended().count() > MAX_ENDED) {
            self.programs.remove(&oldest);
        }
    }

    /// Frees the memory that bursts of output left unused.
    pub fn shrink(&mut self) {
        self.buffer = Vec::new();
        self.programs.values_mut().for_each(Program::shrink);
    }
}
