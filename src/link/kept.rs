//! Executions that belong to the agent, and so outlive this link and this server.

use super::{
    channel::Channel,
    error::{LinkError, OldAgent},
    execution::{Execution, size_of},
    files::{Answers, FileError},
    handle::Link,
    state::Event,
};
use crate::wire::{
    self, Answer, Attach, AttachRefusal, Command, Features, Keep, KeptExecution, Position, Request, ToAgent, ViewerId,
};

/// More executions than any server lets one runner have, with those that have ended.
const MAX_LISTED: usize = 4096;

impl Link {
    pub fn keeps_executions(&self) -> bool {
        self.supports(Features::KEPT)
    }

    /// Fails unless the agent keeps executions. `purpose` completes "it cannot …".
    pub fn require_kept(&self, purpose: &'static str) -> Result<(), OldAgent> {
        self.require(Features::KEPT, purpose)
    }

    /// Starts a kept execution, and returns its first viewer. Like the methods below, it needs `keeps_executions`.
    pub async fn start_kept(&self, command: Command, keep: Keep) -> Result<Execution, LinkError> {
        let size = size_of(&command);
        self.open_execution(Request::Start(command, keep), size, Vec::new()).await
    }

    /// Opens a further view of a kept execution. Dropping it kills nothing.
    pub async fn attach(&self, attach: Attach) -> Result<Result<(Execution, Position), AttachRefusal>, LinkError> {
        let mut channel = Channel::open(self, Request::Attach(attach), 0).await?;
        match channel.next_in_time().await? {
            Event::Attached(position) => Ok(Ok((Execution::on(channel), position))),
            Event::NotAttached(refusal) => Ok(Err(refusal)),
            _ => Err(channel.fault("a viewer that was neither attached nor refused")),
        }
    }

    /// Tells the agent not to wait for this viewer any longer.
    pub fn leave(&self, viewer: ViewerId) {
        self.shared().send(0, &ToAgent::Leave(viewer));
    }

    pub async fn list_kept(&self) -> Result<Vec<KeptExecution>, LinkError> {
        let mut answers = Answers::open(self, Request::ListKept, 0).await?;
        let mut listed = Vec::new();
        loop {
            match answers.next().await {
                Ok(Answer::Kept(entry))
                    if listed.len() < MAX_LISTED && entry.command.len() <= wire::MAX_LISTED_COMMAND =>
                {
                    listed.push(entry);
                }
                Ok(Answer::EndOfList) => return Ok(listed),
                Err(FileError::Link(error)) => return Err(error),
                _ => return Err(answers.channel.fault("an impossible list of executions")),
            }
        }
    }

    /// Kills every kept execution. An agent that keeps none is not asked.
    pub fn kill_kept(&self) {
        if self.keeps_executions() {
            self.shared().send(0, &ToAgent::KillKept);
        }
    }
}
