//! The real pool, task and all, on a paused clock against a fake backend.

mod chaos;
mod fake;
mod scenarios;

use std::{sync::Arc, time::Duration};

use tokio::task::JoinHandle;

use self::fake::{Fake, Wire};
use super::{
    Claim, Pool, PoolError, Put,
    machine::{Flaw, Rules},
};
use crate::{
    backend::{Backend, Parts},
    config::Settings,
    events::Events,
    model::{EnvironmentId, EnvironmentSpec, Megabytes, Megahertz, Purpose},
};

struct Server {
    pool: Pool<Wire>,
    events: Events,
    task: JoinHandle<()>,
}

impl Server {
    fn start(fake: &Fake, flaw: Option<Flaw>) -> Self {
        static SETTINGS: std::sync::LazyLock<Settings> = std::sync::LazyLock::new(Settings::default);
        let rules = Rules { flaw, ..Rules::new(&SETTINGS, &fake.capabilities()) };
        fake.world().servers_started += 1;
        let (seed, events) = (fake.world().rng.u64(..), Events::new(1000));
        let (pool, task) = Pool::new(Parts::of_engine(Arc::new(fake.clone())), rules, seed, events.clone());
        Self { pool, events, task: tokio::spawn(task.run(None)) }
    }

    /// Like `kill -9`: every call under way is dropped where it stands.
    async fn crash(self) {
        self.task.abort();
        assert!(self.task.await.is_err_and(|error| error.is_cancelled()), "the pool had ended by itself");
    }
}

fn spec(id: u32, size: u32) -> EnvironmentSpec {
    EnvironmentSpec {
        id: EnvironmentId(id),
        image: "one".into(),
        prewarming_pool_size: size,
        cpu_limit: Megahertz(20),
        memory_limit: Megabytes(256),
        ..EnvironmentSpec::default()
    }
}

async fn put(pool: &Pool<Wire>, spec: EnvironmentSpec, keep_leases: bool) -> Result<Put, PoolError> {
    pool.put_environment(spec.id, keep_leases, |_| Ok(spec)).await
}

fn claim(environment: u32, owner: &str, timeout: u32) -> Claim {
    Claim {
        environment: EnvironmentId(environment),
        owner: owner.into(),
        timeout,
        purpose: Purpose::Interactive,
        max_owned: None,
    }
}

async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
