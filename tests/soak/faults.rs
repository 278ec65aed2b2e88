//! What goes wrong on purpose.

use std::{fs, time::Duration};

use fastrand::Rng;
use tokio::time::sleep;

use crate::{
    support::{Backend, Server, engine, eventually},
    world::World,
};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    KillServer,
    KillSandbox,
    CutEngine,
    LoseStore,
}

/// Mends the engine however the test ends.
struct Cut;

impl Drop for Cut {
    fn drop(&mut self) {
        engine("reconnect", &[]);
    }
}

/// Causes every kind of fault at least once, and ends the soak.
pub async fn cause(world: &World, server: &mut Server, mut random: Rng) {
    let local = Backend::current() == Backend::Local;
    let mut faults = vec![Fault::KillServer, Fault::KillSandbox, Fault::KillSandbox, Fault::LoseStore];
    faults.extend((!local).then_some(Fault::CutEngine));
    let longest_calm = if local { 3000 } else { 12_000 };

    for round in 0.. {
        random.shuffle(&mut faults);
        for fault in &faults {
            if round > 0 && world.elapsed() >= world.length {
                return world.finish();
            }
            sleep(Duration::from_millis(random.u64(longest_calm / 10..longest_calm))).await;
            match fault {
                // One process serves the last third, or a restart would hide what it leaks.
                Fault::KillServer if round > 0 && world.elapsed() > world.length * 2 / 3 => {}
                Fault::KillServer => {
                    world.during_a_fault(server.restart()).await;
                    world.count("server kills");
                }
                Fault::KillSandbox => kill_a_sandbox(world, server, &mut random).await,
                Fault::LoseStore => {
                    world.during_a_fault(lose_the_store(server, &mut random)).await;
                    world.count("lost stores");
                }
                Fault::CutEngine => {
                    let outage = async {
                        engine("cut", &[]);
                        let _cut = Cut;
                        sleep(Duration::from_millis(random.u64(1000..8000))).await;
                    };
                    world.during_a_fault(outage).await;
                    world.count("engine outages");
                }
            }
        }
    }
}

/// Takes the store of runs away until the server has noticed, and for a while longer.
async fn lose_the_store(server: &Server, random: &mut Rng) {
    let (store, elsewhere) = (server.data_dir().join("runs.db"), server.directory().join("runs.db"));
    fs::rename(&store, &elsewhere).unwrap();
    eventually("/ready tells of it", async || server.get("/ready").await.text().contains("has been removed")).await;
    sleep(Duration::from_millis(random.u64(..1500))).await;
    fs::rename(&elsewhere, &store).unwrap();
}

async fn kill_a_sandbox(world: &World, server: &Server, random: &mut Rng) {
    eventually("a sandbox is killed", async || {
        let list = server.get("/runners").await.expect(200);
        let all = list["runners"].as_array().expect("runners").iter();
        let up: Vec<_> = all.filter(|runner| runner["state"] == "idle" || runner["state"] == "leased").collect();
        let victim = random.choice(up)?["id"].as_str()?;
        world.killed.borrow_mut().insert(victim.into());
        server.try_kill_sandbox(victim).then_some(())
    })
    .await;
    world.count("sandbox kills");
}
