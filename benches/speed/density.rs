//! What many runners and many open executions cost.

use std::{fs, path::Path};

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    executions::{echoing, press_a_key},
    measure::{Samples, Scale, breathe, echo_hi, server_with, timed},
    report::{Figure, Report, Target},
    support::{Runner, Server, Terminal, proc_number},
};

/// Memory that cannot be given to anything else, the kernel's own included. Caches are not.
fn machine_in_use_kb() -> f64 {
    let text = fs::read_to_string("/proc/meminfo").unwrap();
    let field = |name: &str| -> f64 {
        let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    };
    field("MemTotal") - field("MemFree") - field("Active(file)") - field("Inactive(file)")
}

/// What the kernel charges to the sandboxes' cgroups, on either cgroup version.
fn charged_kb(server: &Server) -> f64 {
    let read = |cgroup: &String| {
        let text = |name| fs::read_to_string(Path::new(cgroup).join(name));
        text("memory.current").or_else(|_| text("memory.usage_in_bytes")).ok()?.trim().parse::<u64>().ok()
    };
    // The parent's count holds its children's.
    server.traces().iter().filter_map(read).max().unwrap_or(0) as f64 / 1024.0
}

pub async fn idle(scale: Scale, report: &mut Report) {
    let before = machine_in_use_kb();
    // A small pool first: the fewer runners share the agent's file, the more each is charged for it.
    let server = server_with(json!({"prewarmingPoolSize": 10})).await;
    let pss = |pid: &u32| proc_number(*pid, "smaps_rollup", "Pss").expect("a sandbox's memory, as root");
    let largest = server.sandbox_processes().values().map(|pids| pids.iter().map(pss).sum::<u64>()).max();
    report.megabytes("an idle runner's processes (PSS), the largest of 10".into(), largest.unwrap() as f64, 1.0);

    let count = scale.of(1000);
    server.put_environment(0, json!({"prewarmingPoolSize": count})).await;
    server.settled(0, count as u32).await;
    // The machine's count misses memory that the kernel reused; the cgroups' misses what it does not charge.
    let charged = charged_kb(&server) + proc_number(server.pid(), "status", "VmRSS").unwrap() as f64;
    let what = format!("{count} idle runners and the server, kernel memory included");
    report.megabytes(what, charged.max(machine_in_use_kb() - before), (2048 * count / 1000) as f64);
}

pub async fn delete(scale: Scale, report: &mut Report) {
    let (many, few) = (scale.of(2000), scale.of(200));
    let server = server_with(json!({})).await;
    let [mut large, mut small] = [Samples::default(), Samples::default()];
    for _ in 0..3 {
        for (count, samples) in [(few, &mut small), (many, &mut large)] {
            server.put_environment(1, json!({"prewarmingPoolSize": count, "memoryLimit": 64})).await;
            server.settled(1, count as u32).await;
            let (took, reply) = timed(server.delete("/execution-environments/1")).await;
            reply.expect(204);
            assert_eq!(server.sandboxes().len(), 0);
            samples.0.push(took);
        }
    }
    let ours = Figure::median(format!("deleting an environment with {many} runners"), &large);
    report.ratio(ours, Figure::median(format!("with {few}"), &small), Target::AtMost(15.0));
}

#[derive(Default)]
struct Crowd {
    runners: Vec<Runner>,
    terminals: Vec<Terminal>,
}

impl Crowd {
    async fn grow_to(&mut self, server: &Server, runners: usize) {
        let learner = async |_| {
            let runner = server.claim(0).await;
            let terminals = futures_util::future::join_all((0..4).map(|_| echoing(&runner))).await;
            (runner, terminals)
        };
        let mut joining = stream::iter(self.runners.len()..runners).map(learner).buffer_unordered(4);
        while let Some((runner, terminals)) = joining.next().await {
            self.runners.push(runner);
            self.terminals.extend(terminals);
        }
    }

    /// `echo hi` and keystrokes, spread over the whole crowd.
    async fn sample(&mut self, count: usize) -> (Samples, Samples) {
        let (mut executions, mut keys) = (Samples::default(), Samples::default());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..count {
            breathe().await;
            executions.0.push(echo_hi(random.choice(&self.runners).unwrap()).await);
            breathe().await;
            keys.0.push(press_a_key(random.choice(&mut self.terminals).unwrap()).await);
        }
        (executions, keys)
    }

    fn describe(&self) -> String {
        format!("{} executions open in {} runners", self.terminals.len(), self.runners.len())
    }
}

pub async fn crowd(scale: Scale, report: &mut Report) {
    let server = server_with(json!({})).await;
    let mut crowd = Crowd::default();
    crowd.grow_to(&server, scale.of(50)).await;
    let (few, (few_executions, few_keys)) = (crowd.describe(), crowd.sample(scale.of(1000)).await);
    crowd.grow_to(&server, scale.of(500)).await;
    let (many, (executions, keys)) = (crowd.describe(), crowd.sample(scale.of(1000)).await);

    let peak = proc_number(server.pid(), "status", "VmHWM").unwrap();
    report.megabytes(format!("the server's peak memory, {many}"), peak as f64, 150.0);
    for (what, ours, baseline) in [("`echo hi`", executions, few_executions), ("a keystroke", keys, few_keys)] {
        let ours = Figure::p99(format!("p99 of {what}, {many}"), &ours);
        report.ratio(ours, Figure::p99(&few, &baseline), Target::AtMost(2.0));
    }
}
