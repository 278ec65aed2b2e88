//! Gives every call to a backend a span and metrics.

use std::{sync::Arc, time::Instant};

use async_trait::async_trait;
use futures_util::{future::BoxFuture, stream::BoxStream};
use opentelemetry::{KeyValue, metrics::Histogram};
use tracing::Instrument;

use super::{Backend, BackendError, ByteStream, Capabilities, Hint, Progress, RunnerInfo};
use crate::{
    model::{Environment, EnvironmentId, EnvironmentSpec, Record, RunnerId},
    telemetry,
};

type Result<T> = std::result::Result<T, BackendError>;

pub struct Observed {
    inner: Arc<dyn Backend>,
    calls: Histogram<f64>,
}

impl Observed {
    pub fn new(inner: Arc<dyn Backend>) -> Self {
        Self { inner, calls: telemetry::seconds("tidepool_backend_call", "Calls to the backend, by outcome") }
    }

    async fn observe<T>(&self, call: &'static str, work: BoxFuture<'_, Result<T>>) -> Result<T> {
        let span =
            tracing::info_span!("backend", otel.name = format!("backend.{call}"), outcome = tracing::field::Empty);
        let started = Instant::now();
        let result = work.instrument(span.clone()).await;
        let outcome = match &result {
            Ok(_) => "ok",
            Err(BackendError::Gone) => "gone",
            Err(BackendError::Conflict) => "conflict",
            Err(BackendError::AtCapacity(_)) => "at_capacity",
            Err(BackendError::Unreachable(_)) => "unreachable",
            Err(BackendError::Rejected(_)) => "rejected",
        };
        span.record("outcome", outcome);
        self.calls
            .record(started.elapsed().as_secs_f64(), &[KeyValue::new("call", call), KeyValue::new("outcome", outcome)]);
        result
    }
}

#[async_trait]
impl Backend for Observed {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn lead(&self) -> Result<BoxFuture<'static, ()>> {
        self.inner.lead().await
    }

    fn unhealthy(&self) -> Option<String> {
        self.inner.unhealthy()
    }

    async fn load_environments(&self) -> Result<Vec<Environment>> {
        self.observe("load_environments", self.inner.load_environments()).await
    }

    async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>> {
        self.observe("resolve", self.inner.resolve(spec, progress)).await
    }

    async fn store_environment(&self, environment: &Environment) -> Result<()> {
        self.observe("store_environment", self.inner.store_environment(environment)).await
    }

    async fn delete_environment(&self, id: EnvironmentId) -> Result<()> {
        self.observe("delete_environment", self.inner.delete_environment(id)).await
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        self.observe("list", self.inner.list()).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        self.observe("watch", self.inner.watch()).await
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.observe("inspect", self.inner.inspect(id)).await
    }

    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        self.observe("create", self.inner.create(id, environment, record)).await
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        self.observe("connect", self.inner.connect(id)).await
    }

    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        self.observe("write_record", self.inner.write_record(id, expected, new)).await
    }

    async fn destroy(&self, id: &RunnerId) -> Result<()> {
        self.observe("destroy", self.inner.destroy(id)).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
