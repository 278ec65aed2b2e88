//! Tells the log, the metrics and the event stream what the pool does.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use opentelemetry::{
    KeyValue,
    metrics::{AsyncInstrument, Counter, Histogram},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    machine::{ClaimOutcome, Notice},
    types::PoolStatus,
    update_log::UpdateLog,
};
use crate::{
    events::{Audience, Events},
    model::EnvironmentId,
    telemetry,
};

type Statuses = Arc<Mutex<BTreeMap<EnvironmentId, PoolStatus>>>;
type Observe = fn(&PoolStatus, &dyn AsyncInstrument<u64>);

/// Turns the pool's notices into log lines, metrics and events.
pub struct Reporter {
    pub updates: UpdateLog,
    events: Events,
    statuses: Statuses,
    claim_wait: Histogram<f64>,
    boot: Histogram<f64>,
    boot_failures: Counter<u64>,
    refusals: Counter<u64>,
    reconcile: Histogram<f64>,
}

fn label(id: EnvironmentId) -> KeyValue {
    KeyValue::new("environment", i64::from(id.0))
}

impl Reporter {
    pub fn new(events: Events) -> Self {
        let (meter, statuses) = (telemetry::meter(), Statuses::default());
        let gauges: [(_, _, Observe); 4] = [
            ("tidepool_runners", "Runners in each state", |status, gauge| {
                for (state, count) in status.runners.named() {
                    gauge.observe(count.into(), &[label(status.id), KeyValue::new("state", state)]);
                }
            }),
            ("tidepool_pool_available", "Runners that a claim could get now", |status, gauge| {
                gauge.observe(status.available.into(), &[label(status.id)]);
            }),
            ("tidepool_pool_target", "The size that a pool aims at", |status, gauge| {
                gauge.observe(status.target_pool_size.into(), &[label(status.id)]);
            }),
            ("tidepool_claims_waiting", "Claims that wait for a runner", |status, gauge| {
                gauge.observe(status.waiting_claims.into(), &[label(status.id)]);
            }),
        ];
        for (name, description, observe) in gauges {
            let statuses = statuses.clone();
            let callback = move |gauge: &dyn AsyncInstrument<u64>| {
                statuses.lock().values().for_each(|status| observe(status, gauge));
            };
            meter.u64_observable_gauge(name).with_description(description).with_callback(callback).build();
        }
        Self {
            updates: UpdateLog::default(),
            events,
            statuses,
            claim_wait: telemetry::seconds("tidepool_claim_wait", "Time from a claim to its answer"),
            boot: telemetry::seconds("tidepool_boot", "Time from asking for a runner until its agent answers"),
            boot_failures: meter
                .u64_counter("tidepool_boot_failures")
                .with_description("Failures to boot runners")
                .build(),
            refusals: meter
                .u64_counter("tidepool_claims_refused")
                .with_description("Claims that got no runner")
                .build(),
            reconcile: telemetry::seconds("tidepool_reconcile", "Time to list the backend and bring the pools in step"),
        }
    }

    pub fn notice(&self, notice: Notice) {
        match notice {
            Notice::Runner { id, environment, state, idle_behavior, owner, cause } => {
                tracing::debug!(runner = %id, ?state, ?idle_behavior, cause, "runner changed");
                let state = state.map_or(json!("gone"), |state| json!(state));
                let fields = json!({
                    "runnerId": id, "executionEnvironmentId": environment, "state": state, "idleBehavior": idle_behavior, "cause": cause,
                });
                self.events.publish("runner", Audience::of(owner.as_deref()), fields);
            }
            Notice::Lost(id, cause) => tracing::warn!(runner = %id, cause, "a runner ended by itself"),
            Notice::LinkBroke(id, cause) => tracing::warn!(runner = %id, cause, "the link to a leased runner broke"),
            Notice::Booted(id, took) => self.boot.record(took.as_secs_f64(), &[label(id)]),
            Notice::BootFailed(id, cause) => {
                tracing::warn!(environment = %id, cause, "a runner did not boot");
                self.boot_failures.add(1, &[label(id)]);
            }
            Notice::ClaimEnded { environment, outcome, waited } => {
                self.refusals.add(u64::from(outcome == ClaimOutcome::Refused), &[label(environment)]);
                let outcome = match outcome {
                    ClaimOutcome::Leased => "leased",
                    ClaimOutcome::Refused => "refused",
                    ClaimOutcome::Withdrawn => "withdrawn",
                };
                self.claim_wait.record(waited.as_secs_f64(), &[label(environment), KeyValue::new("outcome", outcome)]);
            }
            Notice::Status(id, status) => {
                let mut statuses = self.statuses.lock();
                match status {
                    Some(status) => {
                        // The counters start at 0, since a series that starts at its first failure raises no alert.
                        if statuses.insert(id, status).is_none() {
                            self.boot_failures.add(0, &[label(id)]);
                            self.refusals.add(0, &[label(id)]);
                        }
                    }
                    None => drop(statuses.remove(&id)),
                }
            }
        }
    }

    pub fn reconciled(&self, took: Duration) {
        self.reconcile.record(took.as_secs_f64(), &[]);
    }

    /// Forgets all pools, since this server no longer leads.
    pub fn clear(&self) {
        self.statuses.lock().clear();
    }

    /// Announces a change of an environment. `change` is `created`, `updated`, `deleted` or `failed`.
    pub fn environment(&self, id: EnvironmentId, change: &str, cause: Option<String>) {
        tracing::info!(environment = %id, change, cause, "environment");
        let audience = if cause.is_some() { Audience::Admins } else { Audience::Everyone };
        self.events.publish(
            "environment",
            audience,
            json!({"executionEnvironmentId": id, "change": change, "cause": cause}),
        );
    }

    pub fn progress(&self, id: EnvironmentId, step: &str, done: u64, total: u64) {
        self.updates.progress(id, step, done, total);
        let fields =
            json!({"executionEnvironmentId": id, "change": "progress", "step": step, "done": done, "total": total});
        self.events.publish("environment", Audience::Admins, fields);
    }
}
