//! The metrics that count what happens in the queue.

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram},
};

use super::broker::{Interruption, QueuedRun};
use crate::{
    model::{
        EnvironmentId,
        run::{Millis, Verdict},
    },
    store::runs::End,
    telemetry,
};

/// The queue's counters and histograms.
pub struct Metrics {
    pub nacks: Counter<u64>,
    pub evictions: Counter<u64>,
    pub webhooks: Counter<u64>,
    pub cpu: Counter<f64>,
    pub lost_workers: Counter<u64>,
    interruptions: Counter<u64>,
    runs: Counter<u64>,
    waits: Histogram<f64>,
    durations: Histogram<f64>,
}

pub fn label(environment: EnvironmentId) -> KeyValue {
    KeyValue::new("environment", i64::from(environment.0))
}

pub fn seconds(from: Millis, until: Millis) -> f64 {
    (until - from).max(0) as f64 / 1000.0
}

impl Metrics {
    pub fn new() -> Self {
        let meter = telemetry::meter();
        let counter = |name, description| meter.u64_counter(name).with_description(description).build();
        let cpu = meter.f64_counter("tidepool_run_cpu").with_description("CPU time of compilers and cases");
        let evictions = counter("tidepool_run_evictions", "Ended runs that were trimmed or erased to make room");
        // An alert on the increase would miss the first eviction of a series that starts with it.
        for action in ["trimmed", "erased"] {
            evictions.add(0, &[KeyValue::new("action", action)]);
        }
        let lost_workers = counter("tidepool_workers_lost", "Workers that fell silent and lost their runs");
        lost_workers.add(0, &[]);
        Self {
            lost_workers,
            nacks: counter("tidepool_run_nacks", "Deliveries of runs that the platform failed"),
            evictions,
            webhooks: counter("tidepool_webhooks", "Attempts to post a result, by outcome"),
            cpu: cpu.with_unit("s").build(),
            interruptions: counter("tidepool_run_interruptions", "Deliveries that were given back, by cause"),
            runs: counter("tidepool_runs", "Graded runs that have ended, by status and verdict"),
            waits: telemetry::seconds("tidepool_run_wait", "Time from a run's being due to its start"),
            durations: telemetry::seconds("tidepool_run_duration", "Time from a run's start to its end"),
        }
    }

    pub fn interrupted(&self, why: Interruption) {
        let cause = match why {
            Interruption::NoRunner => "no_runner",
            Interruption::NoPlace => "no_place",
            Interruption::Drained => "drained",
            Interruption::Outage => "outage",
            Interruption::Preempted => "preempted",
            Interruption::Yielded => "yielded",
            Interruption::Overloaded => "overloaded",
        };
        self.interruptions.add(1, &[KeyValue::new("cause", cause)]);
    }

    pub fn ended(&self, run: &QueuedRun, end: &End) {
        let status = KeyValue::new("status", end.status.as_str());
        let verdict = KeyValue::new("verdict", end.verdict.map_or("none", Verdict::as_str));
        self.runs.add(1, &[label(run.environment), status, verdict]);
        if let Some(started) = end.started_at {
            self.waits.record(seconds(run.due, started), &[label(run.environment)]);
            self.durations.record(seconds(started, end.finished_at), &[label(run.environment)]);
        }
    }
}
