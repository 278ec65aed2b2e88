//! How an execution ended, and telling the event stream, the metrics and the trace.

use std::time::Duration;

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, UpDownCounter},
};
use serde::Serialize;
use tracing::Span;
use uuid::Uuid;

use crate::{
    events::{Audience, Events},
    link::{Exit, ExitReason, signal_name},
    model::{Ending, EnvironmentId, RunnerId},
    pool::EndReason,
    telemetry,
};

/// Which execution, and whose.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub execution_id: Uuid,
    pub runner_id: RunnerId,
    pub execution_environment_id: EnvironmentId,
    pub owner: String,
}

pub enum End {
    Exit(Exit),
    /// The runner or its link went first.
    Cut(EndReason),
    Failed(String),
}

/// Who ended an execution before its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stopper {
    /// `DELETE` of the execution.
    Request,
    /// The client closed the socket, or broke its protocol.
    Close,
    /// The connection dropped, and was not resumed.
    Disconnect,
    /// Its ticket was never used.
    Expiry,
    Shutdown,
}

/// The fields of `tidepool.v1`'s exit message and of the event.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    reason: &'static str,
    exit_code: Option<u8>,
    signal: Option<&'static str>,
    wall_time_ms: u128,
    cpu_time_ms: u128,
    memory_kb: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

impl Report {
    /// `elapsed` stands in for the agent's measure where there is none.
    pub fn of(end: &End, elapsed: Duration) -> Self {
        let (reason, message) = match end {
            End::Exit(exit) => return Self::of_exit(exit),
            End::Cut(EndReason::Ended(ending @ Ending::OutOfMemory)) => ("memory_limit", ending.to_string()),
            End::Cut(EndReason::Ended(ending)) => ("runner_gone", ending.to_string()),
            End::Cut(EndReason::Deleted) => ("runner_gone", "the runner was deleted".into()),
            End::Cut(EndReason::TimedOut) => ("runner_gone", "the runner's lease timed out".into()),
            End::Cut(EndReason::LinkBroke) => ("error", "the link to the runner broke".into()),
            End::Failed(cause) => ("error", cause.clone()),
        };
        Self { reason, message: Some(message), wall_time_ms: elapsed.as_millis(), ..Self::default() }
    }

    fn of_exit(exit: &Exit) -> Self {
        let reason = match exit.reason {
            ExitReason::TimeLimit | ExitReason::CpuTimeLimit => "time_limit",
            // The kernel's count is the runner's, so a command that succeeded is not blamed for it.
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
        }
    }
}

pub(super) struct Recorder {
    events: Events,
    ended: Counter<u64>,
    running: UpDownCounter<i64>,
    wall_time: Histogram<f64>,
    cpu_time: Histogram<f64>,
    memory: Histogram<u64>,
}

impl Recorder {
    pub fn new(events: Events) -> Self {
        let meter = telemetry::meter();
        let mebibytes = [1, 4, 16, 32, 64, 128, 256, 512, 1024, 4096].map(|count| f64::from(count) * 1048576.0);
        Self {
            events,
            ended: meter.u64_counter("tidepool_executions").with_description("Executions that ended").build(),
            running: meter
                .i64_up_down_counter("tidepool_executions_running")
                .with_description("Executions whose program runs")
                .build(),
            wall_time: telemetry::seconds("tidepool_execution_duration", "Wall time of an execution"),
            cpu_time: telemetry::seconds("tidepool_execution_cpu", "CPU time of an execution"),
            memory: meter
                .u64_histogram("tidepool_execution_memory")
                .with_description("Peak memory of an execution")
                .with_unit("By")
                .with_boundaries(mebibytes.into())
                .build(),
        }
    }

    pub fn started(&self, subject: &Subject) {
        self.running.add(1, &[environment(subject)]);
    }

    pub fn ended(&self, subject: &Subject, end: &End, elapsed: Duration, stopped_by: Option<Stopper>, span: &Span) {
        let labels = [environment(subject)];
        self.running.add(-1, &labels);
        self.wall_time.record(elapsed.as_secs_f64(), &labels);
        if let End::Exit(exit) = end {
            self.cpu_time.record(exit.cpu_time.as_secs_f64(), &labels);
            self.memory.record(exit.memory_kb.saturating_mul(1024), &labels);
        }
        let report = Report::of(end, elapsed);
        let outcome = if stopped_by.is_some() { "stopped" } else { report.reason };
        span.record("outcome", outcome);
        self.publish(subject, outcome, &report, stopped_by);
    }

    pub fn never_started(&self, subject: &Subject, stopped_by: Option<Stopper>) {
        self.publish(subject, "not_started", &Report { reason: "not_started", ..Report::default() }, stopped_by);
    }

    fn publish(&self, subject: &Subject, outcome: &'static str, report: &Report, stopped_by: Option<Stopper>) {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields<'a> {
            #[serde(flatten)]
            subject: &'a Subject,
            #[serde(flatten)]
            report: &'a Report,
            #[serde(skip_serializing_if = "Option::is_none")]
            stopped_by: Option<Stopper>,
        }
        self.ended.add(1, &[environment(subject), KeyValue::new("outcome", outcome)]);
        self.events.publish(
            "execution",
            Audience::Owner(subject.owner.clone()),
            Fields { subject, report, stopped_by },
        );
    }
}

fn environment(subject: &Subject) -> KeyValue {
    KeyValue::new("environment", i64::from(subject.execution_environment_id.0))
}
