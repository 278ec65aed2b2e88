//! A worker's own metrics. The server counts runs, waits and CPU time for all workers.

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge},
};

use crate::{
    runs::queue::attempt::{Graded, Ungraded},
    telemetry,
};

pub struct Metrics {
    pub runs: Gauge<u64>,
    pub ready: Gauge<u64>,
    deliveries: Counter<u64>,
}

impl Metrics {
    pub fn new() -> Self {
        let meter = telemetry::meter();
        let gauge = |name, description| meter.u64_gauge(name).with_description(description).build();
        let deliveries = meter.u64_counter("tidepool_worker_deliveries");
        Self {
            runs: gauge("tidepool_worker_runs", "Runs that this worker has"),
            ready: gauge("tidepool_worker_ready", "1 while this worker can take runs"),
            deliveries: deliveries.with_description("Deliveries that have ended on this worker, by outcome").build(),
        }
    }

    /// Counts a delivery. It has no ending if the server took it back.
    pub fn ended(&self, ending: Option<&Result<Graded, Ungraded>>) {
        let outcome = match ending {
            None => "taken_back",
            Some(Ok(_)) => "graded",
            Some(Err(Ungraded::Fault(_))) => "fault",
            Some(Err(Ungraded::Failed(_))) => "failed",
            Some(Err(_)) => "given_back",
        };
        self.deliveries.add(1, &[KeyValue::new("outcome", outcome)]);
    }
}
