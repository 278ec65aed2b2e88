//! Logs, traces and metrics.

mod export;
mod metrics;
mod traces;

pub use export::{Telemetry, start};
pub use metrics::{meter, render_metrics, seconds};
pub use traces::{continue_sentry_trace, continue_trace, traceparent};
