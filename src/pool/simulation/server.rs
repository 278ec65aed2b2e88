//! A simulated server, and what its clients send.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinHandle;

use super::fake::{Fake, FakeLink};
use crate::{
    backend::{Backend, Parts},
    config::Settings,
    events::Events,
    model::{EnvironmentId, EnvironmentSpec, LanguageProbe, Megabytes, Megahertz, Purpose, RunnerId},
    pool::{Access, AccessKind, Claim, Pool, PoolError, PoolStatus, Put, machine::Rules},
};

pub struct Server {
    pub pool: Pool<FakeLink>,
    pub events: Events,
    task: JoinHandle<()>,
}

impl Server {
    /// Its catalogue has the languages `c`, `go` and `python`.
    pub fn start(fake: &Fake) -> Self {
        static SETTINGS: std::sync::LazyLock<Settings> = std::sync::LazyLock::new(Settings::default);
        let rules = Rules::new(&SETTINGS, &fake.capabilities());
        let probes = ["c", "go", "python"].map(|id| LanguageProbe { id: id.into(), command: id.into() });
        let (seed, events) = (fake.world().rng.u64(..), Events::new(1000));
        let parts = Parts::of_engine(Arc::new(fake.for_next_server()));
        let (pool, task) = Pool::new(parts, rules, probes.into(), seed, events.clone());
        Self { pool, events, task: tokio::spawn(task.run(None)) }
    }

    /// Like `kill -9`: every call under way is dropped where it stands.
    pub async fn crash(self) {
        self.task.abort();
        assert!(self.task.await.is_err_and(|error| error.is_cancelled()), "the pool had ended by itself");
    }
}

pub fn spec(id: u32, size: u32) -> EnvironmentSpec {
    EnvironmentSpec {
        id: EnvironmentId(id),
        image: "one".into(),
        prewarming_pool_size: size,
        cpu_limit: Megahertz(20),
        memory_limit: Megabytes(256),
        ..EnvironmentSpec::default()
    }
}

pub async fn put(pool: &Pool<FakeLink>, spec: EnvironmentSpec, keep_leases: bool) -> Result<Put, PoolError> {
    pool.put_environment(spec.id, keep_leases, |_| Ok(spec)).await
}

pub fn claim(environment: u32, owner: &str, timeout: u32) -> Claim {
    Claim {
        environment: EnvironmentId(environment),
        owner: owner.into(),
        timeout,
        purpose: Purpose::Interactive,
        max_owned: None,
        options: Default::default(),
    }
}

pub async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// A full pool of environment 1.
pub async fn serving(spec: EnvironmentSpec) -> (Fake, Pool<FakeLink>) {
    let fake = Fake::new(1);
    let pool = Server::start(&fake).pool;
    assert_eq!(put(&pool, spec, false).await, Ok(Put::Created));
    pass(5.0).await;
    (fake, pool)
}

pub async fn lease(pool: &Pool<FakeLink>, timeout: u32) -> RunnerId {
    pool.claim(claim(1, "lms", timeout)).await.unwrap().id
}

pub async fn status(pool: &Pool<FakeLink>) -> PoolStatus {
    pool.status(EnvironmentId(1)).await.unwrap()
}

pub async fn works(pool: &Pool<FakeLink>, id: &RunnerId) -> bool {
    async { pool.enter(id, Access::Owner("lms".into()), AccessKind::Files).await?.link().await }.await.is_ok()
}

pub fn with_image(image: &str, size: u32) -> EnvironmentSpec {
    EnvironmentSpec { image: image.into(), ..spec(1, size) }
}
