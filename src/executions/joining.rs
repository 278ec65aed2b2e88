//! Reaching executions that run already: listing them, attaching to them, resuming them, and taking them over
//! from the previous server.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::mpsc;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    error::ExecutionError,
    grant::Grant,
    input::InputBuffer,
    program::Program,
    registry::Executions,
    report::ExecutionInfo,
    session::{Session, SessionHandle},
    tracked::{Tracked, new_viewer},
};
use crate::{
    link::Link,
    model::RunnerId,
    pool::{Access, AccessKind, PoolError, RunnerGuard},
    wire::{self, Attach, AttachRefusal, KeptExecution, Role, ViewerId},
};

/// An execution that runs.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Execution)]
pub struct ExecutionView {
    #[schema(value_type = String, format = "uuid")]
    execution_id: Uuid,
    /// Its first 4,096 bytes.
    command: String,
    #[schema(value_type = String, format = DateTime)]
    started_at: Timestamp,
}

/// A session for a viewer that was attached or has come back. The caller must serve it.
pub struct Joined {
    pub session: Box<Session>,
    pub resume_ticket: String,
    /// The offset of the first output that the viewer gets.
    pub offset: u64,
    /// For a new viewer, how many bytes from there on were written before it came.
    pub replayed: u64,
    pub may_write: bool,
    /// Whether it is the viewer that started the execution.
    pub is_first: bool,
}

fn started_at(kept: &KeptExecution) -> Timestamp {
    Timestamp::from_millisecond(kept.started_at).unwrap_or_default()
}

/// What the runner's agent keeps. `purpose` completes the error for an agent that keeps nothing.
async fn list_kept(runner: &RunnerGuard, purpose: &'static str) -> Result<Vec<KeptExecution>, ExecutionError> {
    let link = runner.link().await?;
    link.require_kept(purpose)?;
    match link.list_kept().await {
        Ok(kept) => Ok(kept),
        Err(error) => Err(runner.explain(&link, &error).await.into()),
    }
}

impl Executions {
    /// The executions that run in a runner, oldest first.
    pub async fn list(&self, runner: &RunnerGuard) -> Result<Vec<ExecutionView>, ExecutionError> {
        let mut kept = list_kept(runner, "list its executions").await?;
        kept.retain(|kept| !kept.has_ended);
        kept.sort_by_key(|kept| kept.started_at);
        let view = |kept: KeptExecution| ExecutionView {
            execution_id: Uuid::from_u128(kept.execution),
            started_at: started_at(&kept),
            command: kept.command,
        };
        Ok(kept.into_iter().map(view).collect())
    }

    /// Issues a ticket that attaches viewers to an execution.
    pub async fn attachment(&self, runner: &RunnerGuard, id: Uuid, may_write: bool) -> Result<String, ExecutionError> {
        if !list_kept(runner, "attach to an execution").await?.iter().any(|kept| kept.execution == id.as_u128()) {
            return Err(ExecutionError::UnknownExecution);
        }
        let grant = Grant {
            id: new_viewer(id),
            role: if may_write { Role::Write } else { Role::Watch },
            inspects: runner.lease().is_none(),
            expires_at: Some(Timestamp::now().as_second().saturating_add_unsigned(self.ticket_time.as_secs())),
        };
        Ok(grant.sign(runner.id(), &self.key))
    }

    /// Reads a signed ticket of this runner's.
    pub fn verify(&self, runner: &RunnerId, ticket: &str) -> Option<Grant> {
        Grant::verify(ticket, runner, &self.key)
    }

    /// Whether this server has the session that `grant` resumes.
    pub fn has_session(&self, runner: &RunnerId, grant: &Grant) -> bool {
        self.table.lock().session(runner, grant.id).is_some()
    }

    /// Attaches a new viewer, or brings one back whose output goes on at `offset`.
    ///
    /// This is not cancel-safe: it may take a session from its viewer, which is lost if it is dropped on its way.
    pub async fn join(&self, runner: &RunnerId, grant: Grant, offset: u64) -> Result<Joined, ExecutionError> {
        let new_id = || new_viewer(Uuid::from_u128(grant.id.execution));
        let id = if grant.is_attachment() { new_id() } else { grant.id };
        let joined = |session, offset, replayed| Joined {
            session,
            resume_ticket: Grant { id, expires_at: None, ..grant }.sign(runner, &self.key),
            offset,
            replayed,
            may_write: grant.role == Role::Write,
            is_first: id.viewer == ViewerId::FIRST,
        };
        let (sender, requests) = mpsc::unbounded_channel();
        loop {
            // The place is taken before the agent is asked, so that a second resume waits for this one.
            let Some(former) = self.table.lock().session_or_insert(runner, id, SessionHandle(sender.clone())) else {
                break;
            };
            if let Some(session) = former.take_over(offset).await? {
                return Ok(joined(session, offset, 0));
            }
        }
        if self.unfinished.is_closed() {
            return Err(ExecutionError::Stopping);
        }
        let tokens = self.tokens(false);
        let access = if grant.inspects { Access::Inspect } else { Access::Admin };
        let guard = self.pool.enter(runner, access, AccessKind::Passive).await?;
        let link = guard.link().await?;
        if !link.keeps_executions() {
            return Err(ExecutionError::UnknownTicket);
        }
        let tracked = self.find_tracked(&guard, Uuid::from_u128(id.execution)).await?;
        // A watcher has no input and may miss output, so to the agent it comes back as a new viewer at its offset.
        let at_agent = if grant.role == Role::Watch { new_id() } else { id };
        let attach = Attach { id: at_agent, role: grant.role, offset: (!grant.is_attachment()).then_some(offset) };
        let (execution, position) = attach_to(&guard, &link, attach).await?;
        let input = InputBuffer::kept(execution.control(), self.input_store.clone(), position);
        let program = Program::attached(attach, (execution, position), link, guard, tracked);
        let session =
            Session::new(program, input, position.offset, self.windows.open(), requests, tokens, self.timeouts);
        Ok(joined(
            session,
            position.offset,
            if grant.is_attachment() { position.output_end - position.offset } else { 0 },
        ))
    }

    /// The execution, unless its end has been reported. One that the previous server started may have to be adopted.
    pub(super) async fn find_tracked(
        &self,
        runner: &RunnerGuard,
        id: Uuid,
    ) -> Result<Option<Arc<Tracked>>, ExecutionError> {
        let find = || self.table.lock().tracked.get(&(runner.id().clone(), id)).cloned();
        if find().is_none() {
            self.adopt(runner).await?;
        }
        Ok(find())
    }

    /// Monitors the executions in a lease that this server does not know, and whose end no server has heard.
    pub(super) async fn adopt(&self, runner: &RunnerGuard) -> Result<(), ExecutionError> {
        let Some(lease) = runner.lease() else { return Ok(()) };
        let kept = match list_kept(runner, "keep executions").await {
            Err(ExecutionError::OldAgent(_)) => return Ok(()),
            kept => kept?,
        };
        for kept in kept.iter().filter(|kept| !kept.exit_sent) {
            let key = (runner.id().clone(), Uuid::from_u128(kept.execution));
            if self.table.lock().knows(&key) {
                continue;
            }
            let busy = match self.pool.enter(runner.id(), Access::Admin, AccessKind::Execution).await {
                Err(PoolError::TooMany(_)) => break,
                busy => busy?,
            };
            let info = ExecutionInfo {
                execution_id: key.1,
                runner_id: key.0.clone(),
                execution_environment_id: runner.environment(),
                owner: lease.owner.clone().unwrap_or_default(),
            };
            let mut table = self.table.lock();
            if !table.knows(&key) {
                let span = info.span();
                let tracked = Tracked::new(info, started_at(kept), busy, span, self.recorder.clone());
                tracked.monitor();
                table.tracked.insert(key, tracked);
            }
        }
        Ok(())
    }
}

async fn attach_to(
    runner: &RunnerGuard,
    link: &Link,
    attach: Attach,
) -> Result<(crate::link::Execution, wire::Position), ExecutionError> {
    match link.attach(attach).await {
        Ok(Ok(attached)) => Ok(attached),
        Ok(Err(AttachRefusal::Unknown)) => Err(ExecutionError::UnknownTicket),
        Ok(Err(AttachRefusal::OffsetNotKept { first, last })) => Err(ExecutionError::OffsetNotKept { first, last }),
        Ok(Err(AttachRefusal::TooManyViewers)) => Err(PoolError::TooMany(format!(
            "this execution has {} viewers of this mode, or too much input waits for it",
            wire::MAX_VIEWERS
        ))
        .into()),
        Err(error) => Err(runner.explain(link, &error).await.into()),
    }
}
