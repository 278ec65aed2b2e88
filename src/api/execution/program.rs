//! A command that runs in a runner: its output, and its end, which is reported exactly once.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use opentelemetry::{Context, trace::TraceContextExt};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    End, Stopper, Subject,
    registry::{Executions, Prepared},
};
use crate::{
    link::{Control, Execution, ExitReason, Link, Output},
    pool::{EndReason, PoolError, RunnerGuard},
};

/// After its time limit and this much more, a program is dead and its output finite.
const TIME_LIMIT_SLACK: Duration = Duration::from_secs(1);
/// Far more than a dead program leaves in its pipes and on the link.
const MAX_LAST_WORDS: usize = 4 << 20;

/// The numbers are `tidepool.v1`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout = 1,
    Stderr = 2,
}

pub enum Step {
    Output(Stream, Bytes),
    /// With the time since the start.
    End(End, Duration),
}

pub struct Program {
    execution: Execution,
    link: Link,
    /// Given up at the end, so that the runner need not wait for a slow reader.
    visit: Option<RunnerGuard>,
    inquiry: Option<BoxFuture<'static, EndReason>>,
    started: Instant,
    dead_by: Option<Instant>,
    /// Once the program is dead, the bytes taken from it that the reader had no room for.
    last_words: Option<usize>,
    stopped_by: Option<Stopper>,
    subject: Subject,
    executions: Arc<Executions>,
    /// Until the end is reported.
    span: Option<Span>,
}

/// Reports a start that is dropped midway, as it is when the client hangs up.
struct HungUp<'a>(Option<(&'a Executions, &'a Subject)>);

impl Drop for HungUp<'_> {
    fn drop(&mut self) {
        if let Some((executions, subject)) = self.0 {
            executions.recorder.never_started(subject, Some(Stopper::Disconnect));
        }
    }
}

impl Program {
    pub async fn start(prepared: Prepared, executions: Arc<Executions>) -> Result<Self, PoolError> {
        let Prepared { subject, command, visit, trace, .. } = prepared;
        let span = tracing::info_span!(parent: None, "execution", runner = %subject.runner_id,
            execution = %subject.execution_id, outcome = tracing::field::Empty);
        let _ = span.set_parent(Context::new().with_remote_span_context(trace));
        let time_limit = command.time_limit;
        let starting = async {
            let link = visit.link().await?;
            match link.execute(command).await {
                Ok(execution) => Ok((link, execution)),
                Err(error) if visit.end_reason(&link).await == EndReason::LinkBroke => {
                    Err(PoolError::Unreachable(error.to_string()))
                }
                Err(_) => Err(PoolError::RunnerGone),
            }
        };
        let mut hung_up = HungUp(Some((&executions, &subject)));
        let started = starting.instrument(span.clone()).await;
        hung_up.0 = None;
        drop(hung_up);
        let (link, execution) = started.inspect_err(|_| executions.recorder.never_started(&subject, None))?;
        visit.touch();
        executions.recorder.started(&subject);
        let started = Instant::now();
        Ok(Self {
            execution,
            link,
            visit: Some(visit),
            inquiry: None,
            started,
            dead_by: time_limit.map(|limit| started + limit + TIME_LIMIT_SLACK),
            last_words: None,
            stopped_by: None,
            subject,
            executions,
            span: Some(span),
        })
    }

    pub fn control(&self) -> Control {
        self.execution.control()
    }

    pub fn has_ended(&self) -> bool {
        self.span.is_none()
    }

    /// Kills the tree. `next` still gives what it wrote, and its end.
    pub fn stop(&mut self, stopper: Stopper) {
        self.stopped_by.get_or_insert(stopper);
        self.last_words.get_or_insert(0);
        self.control().kill();
    }

    /// Cancel-safe; never resolves after the end. While the reader has no `room` the program is
    /// stalled, but a dead one is read all the same, so that no reader can hold up its end.
    pub async fn next(&mut self, room: bool) -> Step {
        if self.has_ended() {
            return pending().await;
        }
        if !room && self.last_words.is_none() {
            tokio::select! {
                _ = self.link.closed() => {}
                () = sleep_until(self.dead_by.unwrap_or(self.started)), if self.dead_by.is_some() => {}
            }
            self.last_words = Some(0);
        }
        let end = loop {
            if let Some(inquiry) = &mut self.inquiry {
                break End::Cut(inquiry.await);
            }
            let (stream, bytes) = match self.execution.next().await {
                Output::Stdout(bytes) => (Stream::Stdout, bytes),
                Output::Stderr(bytes) => (Stream::Stderr, bytes),
                Output::End(Ok(exit)) => match exit.reason {
                    ExitReason::NotStarted(cause) => break End::Failed(cause),
                    ExitReason::Killed if self.stopped_by == Some(Stopper::Shutdown) => {
                        break End::Failed("the server is stopping".into());
                    }
                    _ => break End::Exit(exit),
                },
                Output::End(Err(_)) => {
                    let Some(visit) = self.visit.take() else { break End::Cut(EndReason::LinkBroke) };
                    let link = self.link.clone();
                    self.inquiry = Some(Box::pin(async move { visit.end_reason(&link).await }));
                    continue;
                }
            };
            if let Some(taken) = &mut self.last_words {
                *taken += if room { 0 } else { bytes.len() };
                if *taken > MAX_LAST_WORDS {
                    self.execution.control().kill();
                    continue;
                }
            }
            return Step::Output(stream, bytes);
        };
        self.report(&end);
        Step::End(end, self.started.elapsed())
    }

    fn report(&mut self, end: &End) {
        (self.visit, self.inquiry) = (None, None);
        if let Some(span) = self.span.take() {
            // It may have ended by itself before the kill arrived.
            let by_itself = matches!(end, End::Exit(exit) if !matches!(exit.reason, ExitReason::Killed));
            let stopped_by = self.stopped_by.filter(|_| !by_itself);
            self.executions.recorder.ended(&self.subject, end, self.started.elapsed(), stopped_by, &span);
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.report(&End::Failed("the server gave it up".into()));
        }
    }
}
