//! Reports executions to the event stream, the metrics and the trace.

use std::time::Duration;

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, UpDownCounter},
};
use serde::Serialize;
use tracing::Span;

use super::report::{End, ExecutionInfo, Report, StopCause};
use crate::{
    events::{Audience, Events},
    telemetry,
};

/// Publishes the events and keeps the metrics of all executions.
pub struct Recorder {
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

    pub fn started(&self, info: &ExecutionInfo) {
        self.running.add(1, &[environment(info)]);
    }

    /// Stops counting an execution that goes on under another server.
    pub fn handed_over(&self, info: &ExecutionInfo) {
        self.running.add(-1, &[environment(info)]);
    }

    pub fn ended(
        &self,
        info: &ExecutionInfo,
        end: &End,
        elapsed: Duration,
        stopped_by: Option<StopCause>,
        span: &Span,
    ) {
        let labels = [environment(info)];
        self.running.add(-1, &labels);
        self.wall_time.record(elapsed.as_secs_f64(), &labels);
        if let End::Exit(exit) = end {
            self.cpu_time.record(exit.cpu_time.as_secs_f64(), &labels);
            self.memory.record(exit.memory_kb.saturating_mul(1024), &labels);
        }
        let report = Report::of(end, elapsed);
        let outcome = if stopped_by.is_some() { "stopped" } else { report.reason() };
        span.record("outcome", outcome);
        self.publish(info, outcome, &report, stopped_by);
    }

    pub fn never_started(&self, info: &ExecutionInfo, stopped_by: Option<StopCause>) {
        self.publish(info, "not_started", &Report::not_started(), stopped_by);
    }

    fn publish(&self, info: &ExecutionInfo, outcome: &'static str, report: &Report, stopped_by: Option<StopCause>) {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields<'a> {
            #[serde(flatten)]
            info: &'a ExecutionInfo,
            #[serde(flatten)]
            report: &'a Report,
            #[serde(skip_serializing_if = "Option::is_none")]
            stopped_by: Option<StopCause>,
        }
        self.ended.add(1, &[environment(info), KeyValue::new("outcome", outcome)]);
        self.events.publish("execution", Audience::Owner(info.owner.clone()), Fields { info, report, stopped_by });
    }
}

fn environment(info: &ExecutionInfo) -> KeyValue {
    KeyValue::new("environment", i64::from(info.execution_environment_id.0))
}
