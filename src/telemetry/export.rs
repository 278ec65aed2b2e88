//! Where logs, traces and metrics go.

use std::{io::IsTerminal, time::Duration};

use anyhow::{Context, bail};
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::WithHttpConfig;
use opentelemetry_sdk::{Resource, metrics::SdkMeterProvider, trace::SdkTracerProvider};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::config::{LogFormat, LogLevel, LogSettings};

/// The running exporters. Dropping it sends what they still buffer.
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: SdkMeterProvider,
}

/// Sets up logs, traces and metrics. Call it outside the async runtime, because the exporters block.
pub fn start(log: &LogSettings) -> anyhow::Result<Telemetry> {
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let has_name = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    let resource = if has_name { resource } else { resource.with_service_name("tidepool") }.build();

    let prometheus_reader = opentelemetry_prometheus::exporter().with_registry(prometheus::default_registry().clone());
    let prometheus_reader = prometheus_reader.scope_info_enabled(false).without_target_info().build()?;
    let mut metrics = SdkMeterProvider::builder().with_resource(resource.clone()).with_reader(prometheus_reader);
    if is_exported("METRICS")? {
        let exporter =
            opentelemetry_otlp::MetricExporter::builder().with_http().with_http_client(http_client("METRICS")?).build();
        metrics =
            metrics.with_periodic_exporter(exporter.context("cannot export metrics as the OTEL_* variables say")?);
    }
    let metrics = metrics.build();
    opentelemetry::global::set_meter_provider(metrics.clone());

    let mut traces = None;
    if is_exported("TRACES")? {
        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_http().with_http_client(http_client("TRACES")?).build();
        let exporter = exporter.context("cannot export traces as the OTEL_* variables say")?;
        traces = Some(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build());
    }
    let spans = traces.as_ref().map(|traces| {
        let layer = tracing_opentelemetry::layer().with_tracer(traces.tracer("tidepool"));
        layer
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(own_targets(Level::INFO))
    });

    let level = match log.level {
        LogLevel::Trace => Level::TRACE,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match log.format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Libraries may log only warnings. Below that they log URLs and headers, which hold tickets and tokens.
    let targets = own_targets(level).with_default(LevelFilter::WARN.min(level.into()));
    // actix's dispatcher is silenced, or anyone could fill the log by sending malformed requests.
    let filter = targets
        .with_target("actix_http::h1::dispatcher", LevelFilter::OFF)
        .and(filter_fn(|metadata| metadata.is_event()));
    tracing_subscriber::registry().with(lines.with_filter(filter)).with(spans).try_init()?;
    Ok(Telemetry { traces, metrics })
}

/// Selects this crate's spans and events up to `level`.
fn own_targets(level: Level) -> Targets {
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)
}

/// Reads an environment variable, in lower case. An empty one counts as absent.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| text.trim().to_lowercase()).filter(|text| !text.is_empty())
}

/// Whether `signal` goes out over OTLP: it does once an endpoint is named.
fn is_exported(signal: &str) -> anyhow::Result<bool> {
    let setting = |name: &str| {
        let names = [format!("OTEL_EXPORTER_OTLP_{signal}_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
        names.into_iter().find_map(|name| Some((variable(&name)?, name)))
    };
    let off = variable("OTEL_SDK_DISABLED").as_deref() == Some("true")
        || variable(&format!("OTEL_{signal}_EXPORTER")).as_deref() == Some("none");
    let Some((endpoint, name)) = setting("ENDPOINT").filter(|_| !off) else { return Ok(false) };
    if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
        bail!("{name} must be a URL such as http://127.0.0.1:4318");
    }
    if let Some((_, name)) = setting("PROTOCOL").filter(|(protocol, _)| protocol != "http/protobuf") {
        bail!("{name} must be http/protobuf, which collectors take on port 4318");
    }
    Ok(true)
}

/// A client that speaks HTTP/1, as all of ours do. The exporter's own would offer HTTP/2.
fn http_client(signal: &str) -> anyhow::Result<reqwest::blocking::Client> {
    let names = [format!("OTEL_EXPORTER_OTLP_{signal}_TIMEOUT"), "OTEL_EXPORTER_OTLP_TIMEOUT".into()];
    let timeout = names.iter().find_map(|name| variable(name)?.parse().ok()).map(Duration::from_millis);
    let timeout = timeout.unwrap_or(opentelemetry_otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT);
    reqwest::blocking::ClientBuilder::from(crate::http_client::builder())
        .timeout(timeout)
        .build()
        .context("cannot make the client for OTLP")
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let traces = self.traces.as_ref().map_or(Ok(()), SdkTracerProvider::shutdown);
        if let Err(error) = traces.and(self.metrics.shutdown()) {
            tracing::warn!(%error, "the last traces or metrics were not sent");
        }
    }
}
