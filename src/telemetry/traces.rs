//! Continues a caller's trace in a span, and passes a span's trace on.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Makes `span`, which has not been entered yet, part of the trace that the W3C headers name.
pub fn continue_trace(span: &Span, traceparent: Option<&str>, tracestate: Option<&str>) {
    let Some(traceparent) = traceparent else { return };
    let headers = [("traceparent", traceparent), ("tracestate", tracestate.unwrap_or_default())];
    let headers: HashMap<String, String> = headers.map(|(name, value)| (name.into(), value.into())).into();
    // It fails when traces are off, and then there is nothing to continue.
    drop(span.set_parent(TraceContextPropagator::new().extract(&headers)));
}

/// Like [`continue_trace`], from Sentry's header `sentry-trace`. A malformed header is ignored.
pub fn continue_sentry_trace(span: &Span, sentry_trace: &str) {
    continue_trace(span, sentry_to_traceparent(sentry_trace).as_deref(), None);
}

/// Converts `TRACE-SPAN[-SAMPLED]`. W3C's format cannot leave the sampling open, so a trace counts as
/// sampled unless the caller said that it is not.
fn sentry_to_traceparent(sentry_trace: &str) -> Option<String> {
    let fields: Vec<&str> = sentry_trace.trim().split('-').collect();
    let (trace, span, flags) = match fields[..] {
        [trace, span] | [trace, span, "1" | ""] => (trace, span, "01"),
        [trace, span, "0"] => (trace, span, "00"),
        _ => return None,
    };
    let is_id = |id: &str, digits: usize| id.len() == digits && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_id(trace, 32) && is_id(span, 16)).then(|| format!("00-{trace}-{span}-{flags}").to_ascii_lowercase())
}

/// Returns the `traceparent` that makes another span a child of this one, or `None` while traces are off.
pub fn traceparent(span: &Span) -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove("traceparent")
}
