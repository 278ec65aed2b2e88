//! An execution as the server accounts for it, whoever views it: its end is reported exactly once.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Span;
use uuid::Uuid;

use super::{
    recorder::Recorder,
    report::{End, ExecutionInfo, StopCause},
};
use crate::{
    link::{Exit, ExitReason, Link, LinkError, Output},
    pool::{EndReason, PoolError, RunnerGuard},
    wire::{Attach, Role, ViewerId},
};

/// An execution that has started. The session that started it reports its end. Where the program outlives that
/// session, a monitor does.
pub struct Tracked {
    pub info: ExecutionInfo,
    started_at: Timestamp,
    recorder: Arc<Recorder>,
    /// Keeps the runner busy and the span open. `None` once the end is reported.
    open: Mutex<Option<(RunnerGuard, Span)>>,
    stopped_by: OnceLock<StopCause>,
    stopped: CancellationToken,
    is_monitored: AtomicBool,
}

impl Tracked {
    pub fn new(
        info: ExecutionInfo,
        started_at: Timestamp,
        runner: RunnerGuard,
        span: Span,
        recorder: Arc<Recorder>,
    ) -> Arc<Self> {
        recorder.started(&info);
        Arc::new(Self {
            info,
            started_at,
            recorder,
            open: Mutex::new(Some((runner, span))),
            stopped_by: OnceLock::new(),
            stopped: CancellationToken::new(),
            is_monitored: AtomicBool::new(false),
        })
    }

    pub fn is_open(&self) -> bool {
        self.open.lock().is_some()
    }

    pub fn elapsed(&self) -> Duration {
        Timestamp::now().duration_since(self.started_at).try_into().unwrap_or_default()
    }

    /// Notes why the program is being killed. A monitor then kills it too, on every link until it has ended.
    pub fn stop(&self, cause: StopCause) {
        let _ = self.stopped_by.set(cause);
        self.stopped.cancel();
    }

    /// Releases the runner, and records the end unless that was done before.
    pub fn report(&self, end: &End) {
        let Some((runner, span)) = self.open.lock().take() else { return };
        drop(runner);
        // A program that was told to stop may have ended by itself before the kill arrived.
        let ended_by_itself = matches!(end, End::Exit(exit) if !matches!(exit.reason, ExitReason::Killed));
        let stopped_by = self.stopped_by.get().copied().filter(|_| !ended_by_itself);
        self.recorder.ended(&self.info, end, self.elapsed(), stopped_by, &span);
    }

    /// Starts a task that awaits and reports the end of this kept execution, unless there is one.
    pub fn monitor(self: &Arc<Self>) {
        let Some(runner) = self.open.lock().as_ref().map(|(runner, _)| runner.passive()) else { return };
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !self.is_monitored.swap(true, Ordering::Relaxed)
        {
            let tracked = self.clone();
            runtime.spawn(async move {
                match tracked.await_end(&runner).await {
                    Some(end) => tracked.report(&end),
                    None => tracked.hand_over(),
                }
            });
        }
    }

    /// Leaves the report to the next server.
    fn hand_over(&self) {
        if self.open.lock().take().is_some() {
            self.recorder.handed_over(&self.info);
        }
    }

    /// Returns `None` if this server stops or loses the lead first.
    async fn await_end(&self, runner: &RunnerGuard) -> Option<End> {
        loop {
            let link = match runner.link().await {
                Ok(link) => link,
                Err(PoolError::Unreachable(_)) => continue,
                Err(_) => return runner.cut_off().map(End::RunnerLost),
            };
            match self.await_exit(&link).await {
                Ok(exit) => return Some(exit.map_or(End::RunnerLost(EndReason::LinkBroke), End::from)),
                Err(_) => drop(link.closed().await),
            }
        }
    }

    /// Returns `None` if the agent does not have the execution.
    async fn await_exit(&self, link: &Link) -> Result<Option<Exit>, LinkError> {
        if !link.keeps_executions() {
            return Ok(None);
        }
        let attach = Attach { id: new_viewer(self.info.execution_id), role: Role::AwaitExit, offset: None };
        let Ok((mut execution, _)) = link.attach(attach).await? else { return Ok(None) };
        let (control, mut is_killed) = (execution.control(), false);
        loop {
            tokio::select! {
                output = execution.next() => if let Output::End(exit) = output {
                    return exit.map(Some);
                },
                () = self.stopped.cancelled(), if !is_killed => {
                    control.kill();
                    is_killed = true;
                }
            }
        }
    }
}

/// Names a further viewer of an execution.
pub fn new_viewer(execution: Uuid) -> ViewerId {
    // These bits of a UUID include its variant, so they are never 0, which is `ViewerId::FIRST`.
    ViewerId { execution: execution.as_u128(), viewer: Uuid::new_v4().as_u64_pair().1 }
}
