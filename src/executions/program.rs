//! A command that runs in a runner: its output, and its end, which is reported exactly once.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use opentelemetry::{
    Context,
    trace::{SpanContext, TraceContextExt},
};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    output::Stream,
    recorder::Recorder,
    report::{End, ExecutionInfo, StopCause},
};
use crate::{
    link::{Command, Control, Execution, ExitReason, Link, Output},
    pool::{EndReason, PoolError, RunnerGuard},
};

/// This long after its time limit, a program has been killed, so its remaining output is finite.
const TIME_LIMIT_SLACK: Duration = Duration::from_secs(1);
/// The most output that is read from a killed program while the viewer has no room. It is far more
/// than the pipes and the link hold, and bounds what a subverted agent can send.
const MAX_DRAINED_BYTES: usize = 4 << 20;

/// What is needed to start a program.
pub struct Launch {
    pub info: ExecutionInfo,
    pub command: Command,
    pub runner: RunnerGuard,
    /// The trace of the request that prepared it. The execution joins that trace, whoever starts it.
    pub trace: SpanContext,
}

/// What a program does next.
pub enum ProgramEvent {
    Output(Stream, Bytes),
    /// The end, with the time since the start.
    End(End, Duration),
}

/// A running command. Dropping it kills its process tree.
pub struct Program {
    execution: Execution,
    link: Link,
    /// Released at the program's end, so that the runner need not wait for a slow viewer.
    runner: Option<RunnerGuard>,
    /// Once the link has broken, the pool's pending answer to why.
    end_reason: Option<BoxFuture<'static, EndReason>>,
    started_at: Instant,
    /// When the time limit has certainly killed it.
    killed_by: Option<Instant>,
    /// Once the program is dead, the bytes read from it that the viewer had no room for.
    drained_bytes: Option<usize>,
    stopped_by: Option<StopCause>,
    /// Why the server killed it, if that was for a failure of its own.
    failure: Option<&'static str>,
    info: ExecutionInfo,
    recorder: Arc<Recorder>,
    /// `None` once the end is reported.
    span: Option<Span>,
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
    pub async fn start(launch: Launch, recorder: Arc<Recorder>) -> Result<Self, PoolError> {
        let Launch { info, command, runner, trace } = launch;
        let span = tracing::info_span!(parent: None, "execution", runner = %info.runner_id,
            execution = %info.execution_id, outcome = tracing::field::Empty);
        // This fails only while traces are off.
        let _ = span.set_parent(Context::new().with_remote_span_context(trace));
        let time_limit = command.time_limit;

        let guard = StartGuard { recorder: &recorder, info: &info, is_armed: true };
        let started = execute(&runner, command).instrument(span.clone()).await;
        guard.disarm();
        let (link, execution) = started.inspect_err(|_| recorder.never_started(&info, None))?;

        runner.touch();
        recorder.started(&info);
        let started_at = Instant::now();
        Ok(Self {
            execution,
            link,
            runner: Some(runner),
            end_reason: None,
            started_at,
            killed_by: time_limit.map(|limit| started_at + limit + TIME_LIMIT_SLACK),
            drained_bytes: None,
            stopped_by: None,
            failure: None,
            info,
            recorder,
            span: Some(span),
        })
    }

    pub fn control(&self) -> Control {
        self.execution.control()
    }

    /// Bounds the output that may wait on the link, to about `bytes`.
    pub fn limit_window(&mut self, bytes: usize) {
        self.execution.limit_window(bytes);
    }

    pub fn has_ended(&self) -> bool {
        self.span.is_none()
    }

    /// Kills the process tree. [`Self::next`] still returns what it wrote, and its end.
    pub fn stop(&mut self, cause: StopCause) {
        self.stopped_by.get_or_insert(cause);
        self.drained_bytes.get_or_insert(0);
        self.control().kill();
    }

    /// Kills the process tree for a failure of the server's. The execution then ends with that cause.
    pub fn fail(&mut self, cause: &'static str) {
        self.failure = Some(cause);
        self.drained_bytes.get_or_insert(0);
        self.control().kill();
    }

    /// Returns the next output, or the end. It is cancel-safe, and never resolves after the end.
    ///
    /// Unless the viewer `has_room`, a live program is not read, which stalls it. A dead one is read
    /// anyway, so that no viewer can delay the report of its end.
    pub async fn next(&mut self, has_room: bool) -> ProgramEvent {
        if self.has_ended() {
            return pending().await;
        }
        if !has_room && self.drained_bytes.is_none() {
            tokio::select! {
                _ = self.link.closed() => {}
                () = sleep_until(self.killed_by.unwrap_or(self.started_at)), if self.killed_by.is_some() => {}
            }
            self.drained_bytes = Some(0);
        }
        let end = loop {
            if let Some(end_reason) = &mut self.end_reason {
                break End::RunnerLost(end_reason.await);
            }
            let (stream, bytes) = match self.execution.next().await {
                Output::Stdout(bytes) => (Stream::Stdout, bytes),
                Output::Stderr(bytes) => (Stream::Stderr, bytes),
                Output::End(Ok(exit)) => match exit.reason {
                    ExitReason::NotStarted(cause) => break End::Failed(cause),
                    ExitReason::Killed if self.stopped_by == Some(StopCause::Shutdown) => break server_stopped(),
                    _ => break End::Exit(exit),
                },
                Output::End(Err(_)) => {
                    let Some(runner) = self.runner.take() else { break End::RunnerLost(EndReason::LinkBroke) };
                    let link = self.link.clone();
                    self.end_reason = Some(Box::pin(async move { runner.end_reason(&link).await }));
                    continue;
                }
            };
            if let Some(drained_bytes) = &mut self.drained_bytes {
                if !has_room {
                    *drained_bytes += bytes.len();
                }
                if *drained_bytes > MAX_DRAINED_BYTES {
                    self.execution.control().kill();
                    continue;
                }
            }
            return ProgramEvent::Output(stream, bytes);
        };
        let end = self.failure.map_or(end, |cause| End::Failed(cause.into()));
        self.report(&end);
        ProgramEvent::End(end, self.started_at.elapsed())
    }

    /// Releases the runner, and records the end unless that was done before.
    fn report(&mut self, end: &End) {
        self.runner = None;
        self.end_reason = None;
        if let Some(span) = self.span.take() {
            // A program that was told to stop may have ended by itself before the kill arrived.
            let ended_by_itself = matches!(end, End::Exit(exit) if !matches!(exit.reason, ExitReason::Killed));
            let stopped_by = self.stopped_by.filter(|_| !ended_by_itself);
            self.recorder.ended(&self.info, end, self.started_at.elapsed(), stopped_by, &span);
        }
    }
}

impl Drop for Program {
    /// A session awaits its program's end, so a running program is dropped only when its thread stops.
    fn drop(&mut self) {
        self.stopped_by.get_or_insert(StopCause::Shutdown);
        self.report(&server_stopped());
    }
}

fn server_stopped() -> End {
    End::Failed("the server is stopping".into())
}

/// Starts `command` on the runner's link.
async fn execute(runner: &RunnerGuard, command: Command) -> Result<(Link, Execution), PoolError> {
    let link = runner.link().await?;
    match link.execute(command).await {
        Ok(execution) => Ok((link, execution)),
        Err(error) if runner.end_reason(&link).await == EndReason::LinkBroke => {
            Err(PoolError::Unreachable(error.to_string()))
        }
        Err(_) => Err(PoolError::RunnerGone),
    }
}
