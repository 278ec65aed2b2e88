//! One seed picks the clients' moves and every fault, among them crashes and servers that lead at once.
//! Safety is checked throughout; then the faults
//! stop, and the pool must converge. `TIDEPOOL_TEST_SEED` replays one seed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::timeout};

use super::{
    fake::{Fake, FakeLink, Flaw},
    server::{Server, claim, pass, put, spec},
};
use crate::{
    model::{Ending, Environment, EnvironmentId, EnvironmentSpec, IdleBehavior, Purpose, RunnerId},
    pool::{Access, AccessKind, Claim, Pool, PoolError, StateCounts},
};

const SEEDS: u64 = 2000;
const MOVES: usize = 24;
/// Longer than the faults last, so it ends only the leases whose answer was lost.
const LEASE_TIMEOUT: u32 = 150;
/// The longest that a deposed server goes on before it learns of it.
const MAX_OVERLAP_SECONDS: f64 = 10.0;
/// The environment that is drained and deleted; promises about its leases do not last.
const VOLATILE: u32 = 3;

#[derive(Default)]
struct Answered {
    leases: BTreeSet<RunnerId>,
    /// Runners that a client has let go of, or that an admin has been at.
    released: BTreeSet<RunnerId>,
    handled: BTreeSet<RunnerId>,
    /// Leases that a deposed server gave. The newest server knows of them only after its next listing.
    from_deposed: BTreeSet<RunnerId>,
    /// The number of the newest server.
    newest: usize,
}

#[derive(Clone)]
struct Clients {
    fake: Fake,
    pool: Pool<FakeLink>,
    /// The number of the server behind `pool`.
    server: usize,
    answered: Arc<Mutex<Answered>>,
}

impl Clients {
    fn violated(&self, promise: String) {
        self.fake.world().violations.push(promise);
    }

    fn is_newest(&self) -> bool {
        self.server == self.answered.lock().newest
    }

    fn protect(&self, id: &RunnerId, promise: &'static str) {
        let mut world = self.fake.world();
        let alive = world.sandboxes.get(id).is_some_and(|sandbox| sandbox.ending.is_none() || promise == "hold");
        if alive && id.environment() != Some(EnvironmentId(VOLATILE)) {
            world.protected.insert((id.clone(), promise));
        }
    }

    fn let_go(&self, id: &RunnerId) {
        self.answered.lock().released.insert(id.clone());
        self.fake.world().protected.remove(&(id.clone(), "lease"));
    }

    async fn claim(self, claim: Claim, hang_up_after: Duration) {
        let Ok(Ok(claimed)) = timeout(hang_up_after, self.pool.claim(claim.clone())).await else { return };
        let id = claimed.id;
        if !self.answered.lock().leases.insert(id.clone()) {
            self.violated(format!("{id} was leased twice"));
        }
        if !self.is_newest() {
            self.answered.lock().from_deposed.insert(id.clone());
        }
        if self.fake.world().sandboxes.get(&id).is_some_and(|sandbox| !sandbox.owners.contains(&claim.owner)) {
            self.violated(format!("the lease of {id} was answered before it was recorded"));
        }
        if claim.purpose == Purpose::Interactive && !self.answered.lock().released.contains(&id) {
            self.protect(&id, "lease");
        }
    }

    async fn use_lease(&self, id: &RunnerId) -> Result<(), PoolError> {
        let outcome =
            async { self.pool.enter(id, Access::Admin, AccessKind::Reset).await?.link().await.map(drop) }.await;
        let promised = self.fake.world().protected.contains(&(id.clone(), "lease"));
        let known_here = self.is_newest() && !self.answered.lock().from_deposed.contains(id);
        if promised && known_here && outcome == Err(PoolError::RunnerGone) {
            self.violated(format!("the lease of {id} was lost"));
        }
        outcome
    }

    async fn administer(self, id: RunnerId, behavior: IdleBehavior) {
        if !self.answered.lock().handled.insert(id.clone()) {
            return;
        }
        if behavior == IdleBehavior::Drain {
            self.let_go(&id);
        }
        if self.pool.set_idle_behavior(&id, behavior).await.is_ok() && behavior == IdleBehavior::Hold {
            self.protect(&id, "hold");
        }
    }

    /// Starts one client's move, or injects one fault.
    fn make_move(&self, rng: &mut fastrand::Rng, running: &mut JoinSet<()>) {
        let (this, environment) = (self.clone(), rng.u32(1..=VOLATILE));
        let any = rng.choice(self.fake.world().sandboxes.keys().cloned());
        let leased = rng.choice(self.answered.lock().leases.iter().cloned());
        let mut world = self.fake.world();
        match (rng.u8(..20), any, leased) {
            (0..=1, _, Some(id)) => drop(running.spawn(async move { drop(this.use_lease(&id).await) })),
            (2..=4, _, Some(id)) => drop(running.spawn(async move {
                this.let_go(&id);
                drop(this.pool.release(&id, Access::Admin).await);
            })),
            (5, Some(id), _) => drop(
                running.spawn(this.administer(id, if rng.bool() { IdleBehavior::Hold } else { IdleBehavior::Drain })),
            ),
            (6, Some(id), _) if rng.bool() => world.end(&id, Ending::OutOfMemory),
            (6, Some(id), _) => drop(world.remove(&id)),
            (7, Some(id), _) => world.cut_link(&id),
            (8, ..) if rng.bool() => world.cut_watch(),
            (8, ..) => world.mute ^= true,
            (9, ..) => world.down = !world.down && rng.bool(),
            (10, ..) => world.capacity = rng.usize(3..20),
            (11 | 12, ..) => {
                let spec = EnvironmentSpec {
                    image: rng.choice(["one", "two", "bad"]).unwrap().into(),
                    ..spec(environment, rng.u32(..3))
                };
                running.spawn(async move { drop(put(&this.pool, spec, environment != VOLATILE).await) });
            }
            (13, ..) if rng.bool() => {
                drop(running.spawn(async move { drop(this.pool.delete_environment(EnvironmentId(VOLATILE)).await) }))
            }
            _ => {
                let purpose = if rng.u8(..6) == 0 { Purpose::Run } else { Purpose::Interactive };
                let claim = Claim { purpose, ..claim(environment, &rng.u64(..).to_string(), LEASE_TIMEOUT) };
                let hangs_up = Duration::from_millis(if rng.u8(..5) == 0 { rng.u64(..60) } else { 60_000 });
                running.spawn(this.claim(claim, hangs_up));
            }
        }
    }

    async fn heal_and_converge(&self, mut running: JoinSet<()>) {
        {
            let mut world = self.fake.world();
            (world.faults, world.down, world.capacity) = (0.0, false, usize::MAX);
        }
        while let Some(finished) = timeout(Duration::from_secs(60), running.join_next()).await.unwrap_or_else(|_| {
            self.violated("a request was never answered".into());
            None
        }) {
            finished.unwrap();
        }
        // The overlap ends, and a listing follows.
        pass(MAX_OVERLAP_SECONDS + 35.0).await;
        let leases = self.answered.lock().leases.clone();
        for id in &leases {
            let promised = self.fake.world().protected.contains(&(id.clone(), "lease"));
            if let (true, Err(error)) = (promised, self.use_lease(id).await) {
                self.violated(format!("the lease of {id} does not work: {error}"));
            }
        }
        for id in &leases {
            self.let_go(id);
            drop(self.pool.release(id, Access::Admin).await);
        }
        let environments = self.pool.environments(true).await.unwrap();
        for runner in
            self.pool.runners().await.unwrap().iter().filter(|runner| runner.idle_behavior == IdleBehavior::Hold)
        {
            self.fake.world().protected.remove(&(runner.id.clone(), "hold"));
            drop(self.pool.release(&runner.id, Access::Inspect).await);
        }
        pass(f64::from(LEASE_TIMEOUT) + 10.0).await;

        for status in self.pool.statuses().await.unwrap() {
            if status.runners != (StateCounts { idle: status.prewarming_pool_size, ..StateCounts::default() }) {
                self.violated(format!("the pool did not converge: {status:?}"));
            }
        }
        let wanted = environments
            .iter()
            .flat_map(|spec| vec![(Some(spec.id), spec.image.clone(), false); spec.prewarming_pool_size as usize]);
        let mut world = self.fake.world();
        let left: Vec<_> = world
            .sandboxes
            .iter()
            .map(|(id, sandbox)| (id.environment(), sandbox.image.clone(), sandbox.record.used))
            .collect();
        if !left.iter().cloned().eq(wanted) {
            world.violations.push(format!("the backend did not converge: it has {left:?}"));
        }
    }
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    violations: Vec<String>,
    leases: usize,
    /// The fake's next random number, which depends on every call and fault so far.
    last_draw: u64,
}

async fn simulate(seed: u64, flaw: Option<Flaw>) -> Outcome {
    // The task's jitter comes from the thread's generator.
    fastrand::seed(!seed);
    let mut rng = fastrand::Rng::with_seed(seed);
    let fake = Fake::new(rng.u64(..));
    {
        let mut world = fake.world();
        world.faults = rng.choice([0.02, 0.1, 0.3]).unwrap();
        world.flaw = flaw;
        world.marks_before_delete = rng.bool();
        world.unpullable = Some("bad".into());
        world.digest = rng.bool().then(|| "sha256:1".into());
        let environments =
            (1..=VOLATILE).map(|id| Environment { spec: spec(id, rng.u32(..3)), ..Environment::default() });
        world.environments = environments.map(|environment| (environment.spec.id, environment)).collect();
    }
    let mut server = Server::start(&fake);
    let mut clients = Clients { fake: fake.clone(), pool: server.pool.clone(), server: 0, answered: Arc::default() };
    let mut clients_of_deposed = None;
    let mut running = JoinSet::new();
    for _ in 0..MOVES {
        pass(rng.f64().powi(3) * 3.0).await;
        if rng.u8(..8) == 0 {
            // The former server dies, or goes on for a while in the belief that it leads.
            if rng.bool() {
                server.crash().await;
                clients_of_deposed = None;
            } else {
                clients_of_deposed = Some(clients.clone());
                let (former, overlap) = (server, rng.f64() * MAX_OVERLAP_SECONDS);
                running.spawn(async move {
                    pass(overlap).await;
                    former.crash().await;
                });
            }
            server = Server::start(&fake);
            clients.pool = server.pool.clone();
            clients.server += 1;
            clients.answered.lock().newest = clients.server;
        }
        clients_of_deposed.as_ref().filter(|_| rng.u8(..3) == 0).unwrap_or(&clients).make_move(&mut rng, &mut running);
    }
    clients.heal_and_converge(running).await;
    server.crash().await;
    let leases = clients.answered.lock().leases.len();
    let mut world = fake.world();
    Outcome { violations: std::mem::take(&mut world.violations), leases, last_draw: world.rng.u64(..) }
}

fn run(seed: u64, flaw: Option<Flaw>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(simulate(seed, flaw))))
        .unwrap_or_else(|_| Outcome { violations: vec!["the simulation panicked".into()], ..Outcome::default() })
}

#[test]
fn no_runner_is_leased_twice_no_lease_is_lost_and_the_pool_converges() {
    let only = std::env::var("TIDEPOOL_TEST_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let seeds: Vec<u64> = only.map_or_else(|| (0..SEEDS).collect(), |seed| vec![seed]);
    let share = seeds.len().div_ceil(std::thread::available_parallelism().unwrap().get());
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let run_all = |seeds: &[u64]| seeds.iter().map(|seed| (*seed, run(*seed, None))).collect::<Vec<_>>();
        let threads: Vec<_> = seeds.chunks(share).map(|seeds| scope.spawn(move || run_all(seeds))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let failed: Vec<_> = outcomes
        .iter()
        .filter_map(|(seed, outcome)| Some(format!("seed {seed}: {}", outcome.violations.first()?)))
        .collect();
    assert!(failed.is_empty(), "{} seeds failed:\n{}", failed.len(), failed[..failed.len().min(12)].join("\n"));
    let leases: usize = outcomes.iter().map(|(_, outcome)| outcome.leases).sum();
    assert!(only.is_some() || leases > 3 * seeds.len(), "only {leases} leases were answered, which proves little");
}

#[test]
fn a_seed_replays_exactly() {
    let unsteady: Vec<_> = (0..100).filter(|seed| run(*seed, None) != run(*seed, None)).collect();
    assert!(unsteady.is_empty(), "these seeds ran in two ways: {unsteady:?}");
}

#[test]
fn a_rule_that_is_broken_on_purpose_is_noticed() {
    for (flaw, violation) in [
        (Flaw::ConfirmsEarly, "was answered before it was recorded"),
        (Flaw::HidesLeases, "was lost"),
        (Flaw::HangsOnDelete, "did not converge"),
        (Flaw::DeletesUnconditionally, "in spite of its lease"),
    ] {
        let noticed =
            (0..SEEDS).any(|seed| run(seed, Some(flaw)).violations.iter().any(|found| found.contains(violation)));
        assert!(noticed, "{flaw:?} went unnoticed");
    }
}
