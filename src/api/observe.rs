//! A span, a metric and a log line for each request. None holds the query string, which may hold a ticket.

use std::{sync::LazyLock, time::Instant};

use actix_web::{
    Error, HttpMessage,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    middleware::Next,
    web,
};
use opentelemetry::{KeyValue, metrics::Histogram, trace::TraceContextExt};
use tracing::{Instrument, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{Caller, audit, surface::Surface};
use crate::telemetry;

static DURATION: LazyLock<Histogram<f64>> =
    LazyLock::new(|| telemetry::seconds("tidepool_http_request_duration", "Time until an answer's head"));

/// Middleware that observes every request.
pub async fn observe(request: ServiceRequest, next: Next<BoxBody>) -> Result<ServiceResponse, Error> {
    // A learner's pages are not the API: their statuses would raise its alerts.
    if request.app_data::<web::Data<Surface>>().is_some_and(|surface| ***surface == Surface::Previews) {
        return next.call(request).await;
    }
    let started = Instant::now();
    // The method and the route are labels, so neither may be the client's own text.
    let known = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
    let method = known.into_iter().find(|method| *method == request.method().as_str()).unwrap_or("other");
    let span = tracing::info_span!(
        "request",
        otel.name = method,
        otel.kind = "server",
        otel.status_code = Empty,
        http.response.status_code = Empty,
        token = Empty,
    );
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    if let Some(traceparent) = header("traceparent") {
        telemetry::continue_trace(&span, Some(traceparent), header("tracestate"));
    } else if let Some(sentry_trace) = header("sentry-trace") {
        telemetry::continue_sentry_trace(&span, sentry_trace);
    }

    let response = async { next.call(request).await }.instrument(span.clone()).await?;

    // The route is read only now. Before routing, reading it would match every route a second time.
    let route = response.request().match_pattern().unwrap_or_else(|| "other".into());
    if !span.is_disabled() {
        // Recording `otel.name` would not rename a span that has started.
        span.context().span().update_name(format!("{method} {route}"));
    }
    let status = response.status();
    audit::finish(response.request(), status);
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.record("otel.status_code", "error");
    }
    let caller = response.request().extensions().get::<Caller>().cloned();
    let token = caller.as_ref().map(|caller| caller.name.as_str());
    span.record("token", token);
    tracing::debug!(parent: &span, method, route, status = status.as_u16(), token, elapsed = ?started.elapsed(), "answered");
    let labels = [
        KeyValue::new("method", method),
        KeyValue::new("route", route),
        KeyValue::new("status", i64::from(status.as_u16())),
    ];
    DURATION.record(started.elapsed().as_secs_f64(), &labels);
    Ok(response)
}
