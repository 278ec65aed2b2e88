//! How an execution ended.

use std::time::Duration;

use serde::Serialize;
use tracing::Span;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    link::{Exit, ExitReason, signal_name},
    model::{Ending, EnvironmentId, RunnerId},
    pool::EndReason,
};

/// Identifies an execution and its owner in events.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecutionInfo {
    pub execution_id: Uuid,
    pub runner_id: RunnerId,
    pub execution_environment_id: EnvironmentId,
    pub owner: String,
}

impl ExecutionInfo {
    pub fn span(&self) -> Span {
        tracing::info_span!(parent: None, "execution", runner = %self.runner_id, execution = %self.execution_id,
            outcome = tracing::field::Empty)
    }
}

/// How an execution ended.
pub enum End {
    /// The program ended, and the agent said how.
    Exit(Exit),
    /// The runner or its link ended before the program did.
    RunnerLost(EndReason),
    /// The program could not start, or the server stopped.
    Failed(String),
}

impl From<Exit> for End {
    fn from(exit: Exit) -> Self {
        match exit.reason {
            ExitReason::NotStarted(cause) => Self::Failed(cause),
            _ => Self::Exit(exit),
        }
    }
}

/// Why an execution was ended early. It is the event's field `stoppedBy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    /// A caller asked to stop it.
    Request,
    /// The client closed its connection, or broke its protocol.
    Close,
    /// The connection dropped, and was not resumed.
    Disconnect,
    /// Its ticket was never used.
    Expiry,
    /// The server stopped.
    Shutdown,
}

/// An execution's end and usage, as the exit message and the event give them.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ExecutionEnd)]
pub struct Report {
    /// `exited`, `signalled`, `time_limit`, `memory_limit`, `runner_gone` or `error`.
    reason: &'static str,
    exit_code: Option<u8>,
    signal: Option<&'static str>,
    #[schema(value_type = u64)]
    wall_time_ms: u128,
    #[schema(value_type = u64)]
    cpu_time_ms: u128,
    memory_kb: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    /// True with `runner_gone` where only the lease has ended: the runner is held, and an admin still reaches it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    runner_held: Option<bool>,
}

impl Report {
    /// Describes an end. `elapsed` is used as the wall time where the agent reported none.
    pub fn of(end: &End, elapsed: Duration) -> Self {
        let (reason, message) = match end {
            End::Exit(exit) => return Self::of_exit(exit),
            End::RunnerLost(EndReason::Ended(ending @ Ending::OutOfMemory)) => ("memory_limit", ending.to_string()),
            End::RunnerLost(EndReason::Ended(ending)) => ("runner_gone", ending.to_string()),
            End::RunnerLost(EndReason::Deleted) => ("runner_gone", "the runner was deleted".into()),
            End::RunnerLost(EndReason::Held { timed_out: false }) => {
                ("runner_gone", "the runner's lease has ended".into())
            }
            End::RunnerLost(EndReason::TimedOut | EndReason::Held { timed_out: true }) => {
                ("runner_gone", "the runner's lease timed out".into())
            }
            End::RunnerLost(EndReason::LinkBroke) => ("error", "the link to the runner broke".into()),
            End::Failed(cause) => ("error", cause.clone()),
        };
        let runner_held = matches!(end, End::RunnerLost(EndReason::Held { .. })).then_some(true);
        Self { reason, message: Some(message), runner_held, wall_time_ms: elapsed.as_millis(), ..Self::default() }
    }

    pub(super) fn not_started() -> Self {
        Self { reason: "not_started", ..Self::default() }
    }

    pub(super) fn reason(&self) -> &'static str {
        self.reason
    }

    fn of_exit(exit: &Exit) -> Self {
        let reason = match exit.reason {
            ExitReason::TimeLimit | ExitReason::CpuTimeLimit => "time_limit",
            // The kernel counts OOM kills for the whole runner, so a command that succeeded is not blamed.
            ExitReason::Exited | ExitReason::Signalled if exit.oom_killed && exit.code != 0 => "memory_limit",
            ExitReason::Exited => "exited",
            ExitReason::Signalled | ExitReason::Killed => "signalled",
            ExitReason::NotStarted(_) => "error",
        };
        Self {
            reason,
            exit_code: Some(exit.code),
            signal: exit.signal.and_then(signal_name),
            wall_time_ms: exit.wall_time.as_millis(),
            cpu_time_ms: exit.cpu_time.as_millis(),
            memory_kb: exit.memory_kb,
            message: None,
            runner_held: None,
        }
    }
}
