//! The metrics that show the queue's present state.

use std::sync::Arc;

use opentelemetry::KeyValue;

use super::{
    broker::Counts,
    ledger::{Ledger, now},
    metrics::{label, seconds},
};
use crate::telemetry;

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

    let weak = Arc::downgrade(ledger);
    let stalled = meter.u64_observable_gauge("tidepool_queue_stalled");
    let stalled = stalled.with_description("1 while the store of runs is out of service").with_callback(move |gauge| {
        let Some(ledger) = weak.upgrade() else { return };
        gauge.observe(ledger.state().outage.is_some().into(), &[]);
    });
    stalled.build();
}
