//! Instruments, and their text for Prometheus.

use opentelemetry::metrics::{Histogram, Meter};

/// Returns the meter that makes instruments. Their names start with `tidepool_`, and their labels take few values.
pub fn meter() -> Meter {
    opentelemetry::global::meter("tidepool")
}

/// Makes a histogram of durations, which Prometheus sees as `<name>_seconds`.
pub fn seconds(name: &'static str, description: &'static str) -> Histogram<f64> {
    let bounds = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
    meter().f64_histogram(name).with_description(description).with_unit("s").with_boundaries(bounds.into()).build()
}

/// Returns all metrics in Prometheus's text format.
pub fn render_metrics() -> String {
    prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_else(|error| {
        tracing::error!(%error, "cannot render the metrics");
        String::new()
    })
}
