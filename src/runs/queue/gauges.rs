//! The metrics that show the queue's present state.

use std::sync::Arc;

use opentelemetry::{KeyValue, metrics::AsyncInstrument};

use super::{
    broker::Counts,
    ledger::{Ledger, State, now},
    metrics::{label, seconds},
    remote::view::WorkerState,
    waiting::WaitsFor,
};
use crate::telemetry;

/// Registers gauges that read the broker whenever metrics are collected.
pub fn observe_queue(ledger: &Arc<Ledger>) {
    observe(ledger, "tidepool_queue_depth", "Graded runs that have not ended, by state", |state, gauge| {
        for (environment, Counts { ready, running, blocked, delayed }) in state.broker.counts() {
            for (state, count) in [("ready", ready), ("running", running), ("blocked", blocked), ("delayed", delayed)] {
                gauge.observe(count, &[label(environment), KeyValue::new("state", state)]);
            }
        }
    });
    observe(ledger, "tidepool_queue_waiting", "Ready runs, by what they wait for", |state, gauge| {
        for (environment, counts) in state.broker.counts() {
            let (present, _) = state.waits_for(environment);
            for (cause, name) in WaitsFor::ALL {
                let count = if cause == present { counts.ready } else { 0 };
                gauge.observe(count, &[label(environment), KeyValue::new("waits_for", name)]);
            }
        }
    });
    observe(ledger, "tidepool_queue_stalled", "1 while the store of runs is out of service", |state, gauge| {
        gauge.observe(state.outage.is_some().into(), &[]);
    });
    observe(ledger, "tidepool_queue_places", "Runs that the server and its workers grade at once", |state, gauge| {
        gauge.observe(state.broker.at_once() as u64, &[]);
    });
    observe(ledger, "tidepool_workers", "Workers, by state", |state, gauge| {
        let workers = state.roster.views(&state.broker);
        for (state, name) in WorkerState::ALL {
            let count = workers.iter().filter(|worker| worker.state == state).count();
            gauge.observe(count as u64, &[KeyValue::new("state", name)]);
        }
    });

    let weak = Arc::downgrade(ledger);
    let meter = telemetry::meter();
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

/// Registers a gauge that lasts as long as the ledger.
fn observe(
    ledger: &Arc<Ledger>,
    name: &'static str,
    description: &'static str,
    read: fn(&State, &dyn AsyncInstrument<u64>),
) {
    let weak = Arc::downgrade(ledger);
    let meter = telemetry::meter();
    let gauge = meter.u64_observable_gauge(name).with_description(description);
    let gauge = gauge.with_callback(move |gauge| {
        if let Some(ledger) = weak.upgrade() {
            read(&ledger.state(), gauge);
        }
    });
    gauge.build();
}
