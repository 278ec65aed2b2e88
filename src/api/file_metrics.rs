//! The metrics of uploads and downloads.

use std::sync::LazyLock;

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram},
};

use crate::{model::EnvironmentId, telemetry};

static UPLOAD_SIZE: LazyLock<Histogram<u64>> = LazyLock::new(|| sizes("tidepool_upload_size", "An upload's body"));
static DOWNLOAD_SIZE: LazyLock<Histogram<u64>> =
    LazyLock::new(|| sizes("tidepool_download_size", "A file whose download began"));
static DOWNLOAD_SENT: LazyLock<Counter<u64>> = LazyLock::new(|| {
    let meter = telemetry::meter();
    let counter = meter.u64_counter("tidepool_download_sent");
    counter.with_description("What was sent of downloaded files").with_unit("By").build()
});

pub fn record_upload(environment: EnvironmentId, bytes: usize) {
    UPLOAD_SIZE.record(bytes as u64, &[label(environment)]);
}

pub fn record_download(environment: EnvironmentId, bytes: u64) {
    DOWNLOAD_SIZE.record(bytes, &[label(environment)]);
}

pub fn record_sent(environment: EnvironmentId, bytes: usize) {
    DOWNLOAD_SENT.add(bytes as u64, &[label(environment)]);
}

/// Makes a histogram of sizes, with bounds from 1 KiB to 256 MiB.
fn sizes(name: &'static str, description: &'static str) -> Histogram<u64> {
    let bounds = (10..=28).step_by(3).map(|power| 2_f64.powi(power)).collect();
    telemetry::meter().u64_histogram(name).with_description(description).with_unit("By").with_boundaries(bounds).build()
}

fn label(environment: EnvironmentId) -> KeyValue {
    KeyValue::new("environment", i64::from(environment.0))
}
