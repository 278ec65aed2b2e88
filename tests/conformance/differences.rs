//! Where backends differ. Each difference is asserted on every backend, and docs/backends.md shows this table.

use serde_json::json;

use crate::{
    fixtures::{own_environment, runner, shared, unused_environment},
    support::{Backend, End, Runner, environment, eventually},
};

pub struct Differences {
    /// Environments and leases are in the engine, with a lock that servers on other machines respect.
    pub state_in_engine: bool,
    pub keeps_idle_runners: bool,
    pids_limit: bool,
    disk_limit: DiskLimit,
    network_access: bool,
    /// The engine gives every runner an interface, and a policy cuts it off.
    always_has_a_route: bool,
    /// On a node with cgroup v2.
    kills_whole_runner: bool,
    placement: &'static [&'static str],
}

enum DiskLimit {
    NoSpaceLeft,
    Eviction,
    /// Unless Docker's storage has quotas, which the test cluster's has not.
    Refused,
}

const TABLE: [(Backend, Differences); 4] = [
    (
        Backend::Local,
        Differences {
            state_in_engine: false,
            keeps_idle_runners: false,
            pids_limit: true,
            disk_limit: DiskLimit::NoSpaceLeft,
            network_access: true,
            always_has_a_route: false,
            kills_whole_runner: false,
            placement: &[],
        },
    ),
    (
        Backend::Nomad,
        Differences {
            state_in_engine: true,
            keeps_idle_runners: true,
            pids_limit: true,
            disk_limit: DiskLimit::Refused,
            network_access: true,
            always_has_a_route: false,
            kills_whole_runner: false,
            placement: &["gpus", "constraints", "nodePool"],
        },
    ),
    (
        Backend::Kubernetes,
        Differences {
            state_in_engine: true,
            keeps_idle_runners: true,
            pids_limit: false,
            disk_limit: DiskLimit::Eviction,
            network_access: true,
            always_has_a_route: true,
            kills_whole_runner: true,
            placement: &["gpus", "nodeSelector", "tolerations", "runtimeClass", "priorityClass"],
        },
    ),
    (
        Backend::Slurm,
        Differences {
            state_in_engine: false,
            keeps_idle_runners: true,
            pids_limit: true,
            disk_limit: DiskLimit::NoSpaceLeft,
            network_access: false,
            always_has_a_route: false,
            kills_whole_runner: false,
            placement: &["gpus", "cpus", "partition", "gres", "constraint"],
        },
    ),
];

pub fn this_backend() -> Differences {
    TABLE.into_iter().find(|(backend, _)| *backend == Backend::current()).expect("every backend has a row").1
}

/// Whether runners use gVisor. Tests assert what differs there, and docs/backends.md lists it.
pub fn under_gvisor() -> bool {
    std::env::var_os("TIDEPOOL_TEST_GVISOR").is_some_and(|value| !value.is_empty())
}

impl Differences {
    pub fn refuses_disk_limit(&self) -> bool {
        matches!(self.disk_limit, DiskLimit::Refused)
    }

    /// The test engines run on this machine, and so with its kind of cgroups. To it, gVisor's sandbox is one process.
    pub fn out_of_memory_ends_the_runner(&self) -> bool {
        under_gvisor() || self.kills_whole_runner && std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
    }

    fn cells(&self) -> [(&'static str, String); 9] {
        let either = |choice, yes: &str, no: &str| if choice { yes } else { no }.to_owned();
        let disk = match self.disk_limit {
            DiskLimit::NoSpaceLeft => "\"no space left\"",
            DiskLimit::Eviction => "the runner is evicted",
            DiskLimit::Refused => "400, unless Docker has quotas",
        };
        let placement = self.placement.iter().map(|field| format!("`{field}`")).collect::<Vec<_>>().join(", ");
        [
            ("Environments and leases are in", either(self.state_in_engine, "the engine", "the data directory")),
            ("A server with another data directory", either(self.state_in_engine, "stands by", "is independent")),
            ("Idle runners after SIGTERM", either(self.keeps_idle_runners, "stay", "are removed")),
            ("`pidsLimit`", either(self.pids_limit, "applies", "400")),
            ("`diskLimit`", disk.into()),
            ("`networkAccess`", either(self.network_access, "applies", "400")),
            ("Without `networkAccess`", either(self.always_has_a_route, "cut off by a policy", "loopback only")),
            (
                "Out of memory kills",
                either(self.kills_whole_runner, "the runner on cgroup v2, else the hog", "the hog"),
            ),
            ("`placement` takes", either(self.placement.is_empty(), "nothing", &placement)),
        ]
    }
}

#[test]
fn the_manual_shows_this_table() {
    let columns = TABLE.map(|(_, differences)| differences.cells());
    let row = |(index, (title, _)): (usize, &(&str, String))| {
        format!("| {title} | {} |\n", columns.each_ref().map(|cells| cells[index].1.as_str()).join(" | "))
    };
    let rows: String = columns[0].iter().enumerate().map(row).collect();
    assert!(include_str!("../../docs/backends.md").contains(&rows), "docs/backends.md must have these rows:\n{rows}");
}

#[tokio::test]
async fn a_placement_field_of_another_backend_is_refused() {
    let own = unused_environment();
    let all = json!({"gpus": 1, "constraints": [{"attribute": "a", "value": "b"}], "nodePool": "a",
        "nodeSelector": {"a": "b"}, "tolerations": [{"key": "a"}], "runtimeClass": "a", "priorityClass": "a",
        "cpus": 1, "partition": "a", "gres": "gpu:1", "constraint": "a"});
    for (field, value) in all.as_object().unwrap() {
        if !this_backend().placement.contains(&field.as_str()) {
            own.api.put(&own.path, environment(json!({"placement": {field: value}}))).await.expect_error(400, field);
        }
    }
}

#[tokio::test]
async fn pids_limit_applies_or_is_refused() {
    let own = unused_environment();
    let reply = own.api.put(&own.path, environment(json!({"pidsLimit": 32}))).await;
    if !this_backend().pids_limit {
        reply.expect_error(400, "pidsLimit");
        return;
    }
    reply.expect(201);
    let command = "for n in {1..64}; do sleep 600 & echo $n; done; echo no limit >&2; exit";
    let mut socket = own.claim().await.open(json!({"command": command})).await;
    socket.until("Resource temporarily unavailable").await;
    socket.until("12\r\n").await;
    assert!(socket.seen.stdout.lines().count() < 32, "{:?}", socket.seen);
}

#[tokio::test]
async fn writing_past_the_disk_limit_hurts_that_runner_alone_or_the_limit_is_refused() {
    let own = unused_environment();
    let reply = own.api.put(&own.path, environment(json!({"diskLimit": 16}))).await;
    let fill = async || {
        reply.expect(201);
        let runner = own.claim().await;
        let outcome = runner.run("head -c 8M /dev/zero >fits && echo fits && head -c 40M /dev/zero >too-much").await;
        assert_eq!(outcome.stdout, "fits\r\n");
        (runner, outcome)
    };
    match this_backend().disk_limit {
        DiskLimit::Refused => _ = reply.expect_error(400, ""),
        DiskLimit::NoSpaceLeft => {
            let (runner, outcome) = fill().await;
            assert!(outcome.end == End::Exit(1) && outcome.stderr.contains("No space left"), "{outcome:?}");
            own.claim().await.sh("head -c 8M /dev/zero >fits").await;
            assert_eq!(runner.sh("echo fine").await, "fine\n");
            runner.patch(json!({"delete": ["./*"], "copy": [{"path": "next"}]})).await.expect(204);
            runner.sh("head -c 8M /dev/zero >fits").await;
        }
        DiskLimit::Eviction => {
            let (runner, _) = fill().await;
            eventually("the runner is evicted", async || runner.is_gone().await).await;
        }
    }
}

/// .NET does this at its start, to map its code twice. A limit on a file's size kills it with SIGXFSZ.
#[tokio::test]
async fn a_program_may_reserve_two_terabytes_in_a_sparse_memory_file() {
    let program =
        "import os; file = os.memfd_create('code'); os.ftruncate(file, 1 << 41); print(os.fstat(file).st_size)";
    assert_eq!(runner().await.sh(&format!("python3 -c \"{program}\"")).await, "2199023255552\n");
}

async fn has_a_route(runner: &Runner) -> bool {
    runner.sh("tail -n +2 /proc/net/route").await.lines().any(|route| !route.starts_with("lo"))
}

#[tokio::test]
async fn network_access_maps_ports_and_new_runners_lose_it_when_it_is_switched_off() {
    let own = own_environment(json!({})).await;
    let reply = own.api.put(&own.path, environment(json!({"networkAccess": true, "exposedPorts": [8080, 80]}))).await;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let has_helper = std::env::split_paths(&path).any(|directory| directory.join("slirp4netns").exists());
    if !this_backend().network_access {
        reply.expect_error(400, "networkAccess");
    } else if Backend::current() == Backend::Local && !has_helper {
        reply.expect_error(400, "slirp4netns");
    } else {
        reply.expect(204);
        let claim = shared().post("/runners", json!({"executionEnvironmentId": own.id})).await.expect(200);
        let mut exposed = Vec::new();
        for port in claim["mappedPorts"].as_array().unwrap() {
            port["hostAddress"].as_str().unwrap().parse::<std::net::SocketAddr>().expect("ip:port");
            exposed.push(port["exposedPort"].as_u64().unwrap());
        }
        exposed.sort_unstable();
        assert_eq!(exposed, [80, 8080]);
        assert!(has_a_route(&own.api.runner(claim["runnerId"].as_str().unwrap())).await);
        own.put(json!({"exposedPorts": [8080, 80]})).await;
    }
    let claim = own.api.post("/runners", json!({"executionEnvironmentId": own.id})).await.expect(200);
    assert_eq!(claim["mappedPorts"], json!([]));
    let runner = own.api.runner(claim["runnerId"].as_str().unwrap());
    assert_eq!(has_a_route(&runner).await, this_backend().always_has_a_route);
}
