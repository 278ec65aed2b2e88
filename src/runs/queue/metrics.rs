//! What operators see of the queue.

use std::sync::Arc;

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram},
};

use super::{
    broker::{Counts, Millis, Ticket},
    ledger::{Ledger, now},
};
use crate::{model::EnvironmentId, runs::Verdict, store::rows::End, telemetry};

pub struct Metrics {
    pub nacks: Counter<u64>,
    pub webhooks: Counter<u64>,
    pub cpu: Counter<f64>,
    runs: Counter<u64>,
    waits: Histogram<f64>,
    durations: Histogram<f64>,
}

pub fn label(environment: EnvironmentId) -> KeyValue {
    KeyValue::new("environment", i64::from(environment.0))
}

fn seconds(from: Millis, until: Millis) -> f64 {
    (until - from).max(0) as f64 / 1000.0
}

impl Metrics {
    pub fn new() -> Self {
        let meter = telemetry::meter();
        let counter = |name, description| meter.u64_counter(name).with_description(description).build();
        let cpu = meter.f64_counter("tidepool_run_cpu").with_description("CPU time of compilers and cases");
        Self {
            nacks: counter("tidepool_run_nacks", "Deliveries of runs that the platform failed"),
            webhooks: counter("tidepool_webhooks", "Attempts to post a result, by outcome"),
            cpu: cpu.with_unit("s").build(),
            runs: counter("tidepool_runs", "Graded runs that have ended, by status and verdict"),
            waits: telemetry::seconds("tidepool_run_wait", "Time from a run's being due to its start"),
            durations: telemetry::seconds("tidepool_run_duration", "Time from a run's start to its end"),
        }
    }

    pub fn ended(&self, ticket: &Ticket, end: &End) {
        let status = KeyValue::new("status", end.status.as_str());
        let verdict = KeyValue::new("verdict", end.verdict.map_or("none", Verdict::as_str));
        self.runs.add(1, &[label(ticket.environment), status, verdict]);
        if let Some(started) = end.started_at {
            self.waits.record(seconds(ticket.due, started), &[label(ticket.environment)]);
            self.durations.record(seconds(started, end.finished_at), &[label(ticket.environment)]);
        }
    }
}

/// Registers gauges that read the broker whenever metrics are collected.
pub fn observe_queue(ledger: &Arc<Ledger>) {
    let (meter, weak) = (telemetry::meter(), Arc::downgrade(ledger));
    let depth = meter.u64_observable_gauge("tidepool_queue_depth");
    let depth = depth.with_description("Graded runs that have not ended, by state").with_callback(move |gauge| {
        let Some(ledger) = weak.upgrade() else { return };
        let counts = ledger.state().broker.counts();
        for (environment, Counts { ready, running, blocked, delayed }) in counts {
            for (state, count) in [("ready", ready), ("running", running), ("blocked", blocked), ("delayed", delayed)] {
                gauge.observe(count, &[label(environment), KeyValue::new("state", state)]);
            }
        }
    });
    depth.build();

    let weak = Arc::downgrade(ledger);
    let age = meter.f64_observable_gauge("tidepool_queue_age").with_unit("s");
    let age = age.with_description("How long the oldest ready run has waited").with_callback(move |gauge| {
        let Some(ledger) = weak.upgrade() else { return };
        let broker = &ledger.state().broker;
        for environment in broker.counts().into_keys() {
            let age = broker.waiting_since(environment).map_or(0.0, |since| seconds(since, now()));
            gauge.observe(age, &[label(environment)]);
        }
    });
    age.build();
}
