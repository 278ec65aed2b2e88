//! One viewer's end of a command that runs in a runner: its output, and its end.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use opentelemetry::{
    Context,
    trace::{SpanContext, TraceContextExt},
};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    output::Stream,
    recorder::Recorder,
    report::{End, ExecutionInfo, StopCause},
    tracked::Tracked,
};
use crate::{
    link::{Command, Control, Execution, ExitReason, Link, Output},
    pool::{EndReason, PoolError, RunnerGuard},
    wire::{Attach, Keep, Position, Role, ViewerId},
};

/// This long after its time limit, a program has been killed, so its remaining output is finite.
const TIME_LIMIT_SLACK: Duration = Duration::from_secs(1);
/// The most output that is read from a killed program while the viewer has no room. It is far more
/// than the pipes and the link hold, and bounds what a subverted agent can send.
const MAX_DRAINED_BYTES: usize = 4 << 20;

/// What an execution may ask for beyond its command. Both need an agent that keeps executions.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExecutionOptions {
    /// Stderr goes where stdout does.
    pub merge_output: bool,
    /// The program outlives its viewers.
    pub detach: bool,
}

/// What is needed to start a program.
pub struct Launch {
    pub info: ExecutionInfo,
    pub command: Command,
    pub options: ExecutionOptions,
    pub runner: RunnerGuard,
    /// The trace of the request that prepared it. The execution joins that trace, whoever starts it.
    pub trace: SpanContext,
}

/// What a program does next.
pub enum ProgramEvent {
    Output(Stream, Bytes),
    /// A watcher has missed output. This is what follows, with its offset.
    OutputAfterGap(u64, Stream, Bytes),
    /// The end, with the time since the start.
    End(End, Duration),
    /// The link broke, and the program goes on in the runner.
    Interrupted,
}

/// How a viewer stands to the program.
#[derive(Clone, Copy)]
pub struct Standing {
    /// Its name at the agent. `None` if the agent keeps no executions.
    pub id: Option<ViewerId>,
    pub role: Role,
    /// The program ends when this viewer leaves.
    pub owns_program: bool,
    /// The agent waits for this viewer to come back.
    pub is_awaited: bool,
    /// This viewer started the program, and reports its end.
    is_starter: bool,
}

impl Standing {
    /// Whether the program goes on when the link or the server ends.
    pub fn survives(self) -> bool {
        self.is_awaited || !self.owns_program
    }
}

/// A running command. Dropping it kills its process tree, unless it [survives](Standing::survives).
pub struct Program {
    execution: Execution,
    link: Link,
    /// A passive guard, so that the runner need not wait for a slow viewer.
    runner: RunnerGuard,
    pub standing: Standing,
    /// `None` if the end had been reported before this viewer came.
    tracked: Option<Arc<Tracked>>,
    /// Once the link has broken, the pool's pending answer to why.
    end_reason: Option<BoxFuture<'static, EndReason>>,
    /// When the time limit has certainly killed it.
    killed_by: Option<Instant>,
    output_bytes: usize,
    /// Once the program is dead, the bytes read from it that the viewer had no room for.
    drained_bytes: Option<usize>,
    stopped_by: Option<StopCause>,
    /// Why the server killed it, if that was for a failure of its own.
    failure: Option<&'static str>,
    has_ended: bool,
}

/// Reports an execution as never started if its start is cancelled, as it is when the client hangs up.
struct StartGuard<'a> {
    recorder: &'a Recorder,
    info: &'a ExecutionInfo,
    is_armed: bool,
}

impl StartGuard<'_> {
    fn disarm(mut self) {
        self.is_armed = false;
    }
}

impl Drop for StartGuard<'_> {
    fn drop(&mut self) {
        if self.is_armed {
            self.recorder.never_started(self.info, Some(StopCause::Disconnect));
        }
    }
}

impl Program {
    /// Starts the command. If its viewer is `resumable`, the agent waits for that for `wait` when the link ends.
    pub async fn start(
        launch: Launch,
        resumable: bool,
        wait: Duration,
        recorder: Arc<Recorder>,
    ) -> Result<Self, PoolError> {
        let Launch { info, command, options: ExecutionOptions { merge_output, detach }, runner, trace } = launch;
        let span = info.span();
        // This fails only while traces are off.
        let _ = span.set_parent(Context::new().with_remote_span_context(trace));
        let (time_limit, now, execution) = (command.time_limit, Timestamp::now(), info.execution_id.as_u128());
        let keep = Keep { execution, started_at: now.as_millisecond(), merge_output, detach, resumable, wait };

        let guard = StartGuard { recorder: &recorder, info: &info, is_armed: true };
        let started = execute(&runner, command, keep).instrument(span.clone()).await;
        guard.disarm();
        let (link, execution) = started.inspect_err(|_| recorder.never_started(&info, None))?;

        runner.touch();
        let id = link.keeps_executions().then_some(ViewerId { execution: keep.execution, viewer: ViewerId::FIRST });
        let (owns_program, is_awaited) = (!detach || id.is_none(), resumable && id.is_some());
        let standing = Standing { id, role: Role::Write, owns_program, is_awaited, is_starter: true };
        let passive = runner.passive();
        let tracked = Tracked::new(info, now, runner, span, recorder);
        if !owns_program {
            tracked.monitor();
        }
        let mut program = Self::new(execution, link, passive, standing, Some(tracked));
        program.killed_by = time_limit.map(|limit| Instant::now() + limit + TIME_LIMIT_SLACK);
        Ok(program)
    }

    /// The view that `Link::attach` has opened.
    pub fn attached(
        attach: Attach,
        (execution, position): (Execution, Position),
        link: Link,
        runner: RunnerGuard,
        tracked: Option<Arc<Tracked>>,
    ) -> Self {
        let Attach { id, role, .. } = attach;
        let is_awaited = role == Role::Write;
        let owns_program = position.owns_program && is_awaited;
        Self::new(
            execution,
            link,
            runner,
            Standing { id: Some(id), role, owns_program, is_awaited, is_starter: false },
            tracked,
        )
    }

    fn new(
        execution: Execution,
        link: Link,
        runner: RunnerGuard,
        standing: Standing,
        tracked: Option<Arc<Tracked>>,
    ) -> Self {
        Self {
            execution,
            link,
            runner,
            standing,
            tracked,
            end_reason: None,
            killed_by: None,
            output_bytes: 0,
            drained_bytes: None,
            stopped_by: None,
            failure: None,
            has_ended: false,
        }
    }

    pub fn control(&self) -> Control {
        self.execution.control()
    }

    pub fn tracked(&self) -> Option<&Arc<Tracked>> {
        self.tracked.as_ref()
    }

    /// Bounds the output that may wait on the link, to about `bytes`.
    pub fn limit_window(&mut self, bytes: usize) {
        self.execution.limit_window(bytes);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Counts the viewer's typing as activity, if the lease asks for that.
    pub fn note_input(&self) {
        self.runner.note_input();
    }

    /// Kills the process tree. [`Self::next`] still returns what it wrote, and its end.
    pub fn stop(&mut self, cause: StopCause) {
        self.stopped_by.get_or_insert(cause);
        if let Some(tracked) = &self.tracked {
            tracked.stop(cause);
        }
        self.drained_bytes.get_or_insert(0);
        self.control().kill();
    }

    /// Kills the process tree for a failure of the server's. The execution then ends with that cause.
    pub fn fail(&mut self, cause: &'static str) {
        self.failure = Some(cause);
        self.drained_bytes.get_or_insert(0);
        self.control().kill();
    }

    /// Tells the agent not to wait for this viewer.
    pub fn leave(self) {
        if let Some(id) = self.standing.id.filter(|_| self.standing.is_awaited) {
            self.link.leave(id);
        }
    }

    /// Returns the next output, or the end. It is cancel-safe, and never resolves after the end.
    ///
    /// Unless the viewer `has_room`, a live program is not read, which stalls it. A dead one is read
    /// anyway, so that no viewer can delay the report of its end.
    pub async fn next(&mut self, has_room: bool) -> ProgramEvent {
        if self.has_ended {
            return pending().await;
        }
        if !has_room && self.drained_bytes.is_none() {
            tokio::select! {
                _ = self.link.closed() => {}
                () = sleep_until(self.killed_by.unwrap_or_else(Instant::now)), if self.killed_by.is_some() => {}
            }
            self.drained_bytes = Some(0);
        }
        let end = loop {
            if let Some(end_reason) = &mut self.end_reason {
                let reason = end_reason.await;
                self.end_reason = None;
                if reason == EndReason::LinkBroke && self.standing.survives() {
                    return ProgramEvent::Interrupted;
                }
                break End::RunnerLost(reason);
            }
            let (stream, bytes) = match self.execution.next().await {
                Output::Stdout(bytes) => (Stream::Stdout, bytes),
                Output::Stderr(bytes) => (Stream::Stderr, bytes),
                Output::End(Ok(exit)) => match exit.reason {
                    ExitReason::Killed if self.stopped_by == Some(StopCause::Shutdown) => break server_stopped(),
                    _ => break exit.into(),
                },
                Output::End(Err(_)) => {
                    let (runner, link) = (self.runner.passive(), self.link.clone());
                    self.end_reason = Some(Box::pin(async move { runner.end_reason(&link).await }));
                    continue;
                }
            };
            self.runner.note_output(self.output_bytes, bytes.len());
            self.output_bytes += bytes.len();
            if let Some(drained_bytes) = &mut self.drained_bytes {
                if !has_room {
                    *drained_bytes += bytes.len();
                }
                if *drained_bytes > MAX_DRAINED_BYTES {
                    self.execution.control().kill();
                    continue;
                }
            }
            return match self.execution.take_skip() {
                Some(offset) => ProgramEvent::OutputAfterGap(offset, stream, bytes),
                None => ProgramEvent::Output(stream, bytes),
            };
        };
        let end = self.failure.map_or(end, |cause| End::Failed(cause.into()));
        self.has_ended = true;
        if let Some(tracked) = self.tracked.as_ref().filter(|_| self.standing.is_starter) {
            tracked.report(&end);
        }
        ProgramEvent::End(end, self.tracked.as_ref().map(|tracked| tracked.elapsed()).unwrap_or_default())
    }
}

impl Drop for Program {
    /// A session awaits the end of a program that it kills. So one that still runs here is being left to the agent,
    /// or its thread is stopping.
    fn drop(&mut self) {
        let Some(tracked) = self.tracked.as_ref().filter(|_| self.standing.is_starter && !self.has_ended) else {
            return;
        };
        if self.standing.survives() {
            tracked.monitor();
        } else {
            tracked.stop(StopCause::Shutdown);
            tracked.report(&server_stopped());
        }
    }
}

fn server_stopped() -> End {
    End::Failed("the server is stopping".into())
}

/// Starts `command` on the runner's link, as a kept execution if the agent has those.
async fn execute(runner: &RunnerGuard, command: Command, keep: Keep) -> Result<(Link, Execution), PoolError> {
    let link = runner.link().await?;
    runner.note_command();
    let started =
        if link.keeps_executions() { link.start_kept(command, keep).await } else { link.execute(command).await };
    match started {
        Ok(execution) => Ok((link, execution)),
        Err(error) => Err(runner.explain(&link, &error).await),
    }
}
