//! Gives every call to a backend a span and metrics.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::{future::BoxFuture, stream::BoxStream};
use opentelemetry::{KeyValue, metrics::Histogram};
use tracing::Instrument;

use super::{
    capacity::Capacity,
    contract::{
        Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Hint, Load, Parts, Progress, RecordStore,
        Result, RunnerInfo, RunnerLimits,
    },
};
use crate::{
    model::{
        Environment, EnvironmentId, EnvironmentSpec, Preparation, PreparedFiles, Record, RunnerId, StoredEnvironments,
    },
    telemetry,
};

/// The same parts, with every call observed but those that wait for the lead.
pub fn observe(inner: Parts) -> Parts {
    let leadership = inner.leadership.clone();
    let calls = telemetry::seconds("tidepool_backend_call", "Calls to the backend, by outcome");
    let observed = Arc::new(Observed { inner, calls });
    Parts { backend: observed.clone(), leadership, environments: observed.clone(), records: observed }
}

struct Observed {
    inner: Parts,
    calls: Histogram<f64>,
}

impl Observed {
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
        self.inner.backend.capabilities()
    }

    fn unhealthy(&self) -> Option<String> {
        self.inner.backend.unhealthy()
    }

    fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        self.inner.backend.limits(spec)
    }

    fn note_load(&self, id: &RunnerId, load: Load) {
        self.inner.backend.note_load(id, load);
    }

    fn cores_for_runs(&self) -> usize {
        self.inner.backend.cores_for_runs()
    }

    fn prepared_files(&self, environment: &Environment, language: &str, preparation: &Preparation) -> PreparedFiles {
        self.inner.backend.prepared_files(environment, language, preparation)
    }

    fn note_unprepared_compile(&self, environment: &Environment, language: &str, how: &Preparation, cpu: Duration) {
        self.inner.backend.note_unprepared_compile(environment, language, how, cpu);
    }

    fn capacity(&self, spec: &EnvironmentSpec) -> Option<Capacity> {
        self.inner.backend.capacity(spec)
    }

    fn check(&self, spec: &EnvironmentSpec) -> std::result::Result<(), String> {
        self.inner.backend.check(spec)
    }

    fn image_changed(&self, environment: &Environment) -> bool {
        self.inner.backend.image_changed(environment)
    }

    async fn start(&self) -> Result<BoxFuture<'static, ()>> {
        self.inner.backend.start().await
    }

    async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>> {
        self.observe("resolve", self.inner.backend.resolve(spec, progress)).await
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        self.observe("list", self.inner.backend.list()).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        self.observe("watch", self.inner.backend.watch()).await
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.observe("inspect", self.inner.backend.inspect(id)).await
    }

    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        self.observe("create", self.inner.backend.create(id, environment, record)).await
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        self.observe("connect", self.inner.backend.connect(id)).await
    }

    async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        self.observe("destroy", self.inner.backend.destroy(id, expected)).await
    }

    async fn close(&self) {
        self.inner.backend.close().await;
    }
}

#[async_trait]
impl EnvironmentStore for Observed {
    async fn load(&self) -> Result<StoredEnvironments> {
        self.observe("load_environments", self.inner.environments.load()).await
    }

    async fn store(&self, environment: &Environment) -> Result<()> {
        self.observe("store_environment", self.inner.environments.store(environment)).await
    }

    async fn delete(&self, id: EnvironmentId) -> Result<()> {
        self.observe("delete_environment", self.inner.environments.delete(id)).await
    }
}

#[async_trait]
impl RecordStore for Observed {
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        self.observe("write_record", self.inner.records.write_record(id, expected, new)).await
    }
}
