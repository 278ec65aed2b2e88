//! What the cluster has and lacks, as far as the login node can tell. No job is submitted.

use super::cluster::Cluster;
use crate::{
    backend::{Finding, Severity},
    config::{DataDir, Settings},
};

/// What the cluster has and lacks.
pub async fn diagnose(settings: &Settings, data: &DataDir) -> Vec<Finding> {
    // Not in the data directory, where a server may be using its own.
    let opened = tempfile::tempdir()
        .map_err(Into::into)
        .and_then(|sockets| anyhow::Ok((Cluster::new(settings, data.server_id(), sockets.path().into())?, sockets)));
    match opened {
        Ok((cluster, _sockets)) => examine(&cluster).await,
        Err(problem) => vec![Finding::new(Severity::Problem, "settings", format!("{problem:#}"))],
    }
}

async fn examine(cluster: &Cluster) -> Vec<Finding> {
    let ask = async |script: &str| cluster.login.run(script).await.map(|text| text.trim().to_owned());
    let login = Finding::of("login node", ask("echo \"$(id -un) on $(uname -n)\"").await);
    if login.severity == Severity::Problem {
        return vec![login];
    }
    let listed = cluster.jobs().await.and(ask("sbatch --version").await);
    let mut findings = vec![login, Finding::of("Slurm", listed)];
    let mut expect = |check, holds: bool, otherwise, [good, bad]: [&str; 2]| {
        findings.push(if holds {
            Finding::new(Severity::Ok, check, good)
        } else {
            Finding::new(otherwise, check, bad)
        });
    };

    if let Ok(config) = ask("scontrol show config").await {
        let set = |key, words| config.lines().any(|line| line.starts_with(key) && line.contains(words));
        let texts = [
            "Slurm holds each job to its memory",
            "memoryLimit may not be enforced: ask the admin for TaskPlugin=task/cgroup and ConstrainRAMSpace=yes",
        ];
        expect(
            "memory limits",
            set("TaskPlugin ", "cgroup") && set("ConstrainRAMSpace", "yes"),
            Severity::Warning,
            texts,
        );
        let texts = [
            "Slurm holds each job to its CPUs",
            "a runner can use other jobs' CPUs: ask the admin for TaskPlugin=task/cgroup and ConstrainCores=yes",
        ];
        expect("CPU limits", set("TaskPlugin ", "cgroup") && set("ConstrainCores", "yes"), Severity::Warning, texts);
    }
    let texts = [
        "the login node allows them; putting an environment tries a node",
        "the login node refuses them, and runners need them on the nodes: ask the admin for user.max_user_namespaces",
    ];
    expect(
        "user namespaces",
        ask("unshare --user --map-root-user --mount true").await.is_ok(),
        Severity::Warning,
        texts,
    );

    let listed =
        "for file in /etc/subuid /etc/subgid; do grep -q -e \"^$(id -un):\" -e \"^$(id -u):\" $file || exit; done";
    let texts = [
        "the account has them on the login node",
        "the account has none on the login node. Without them on the nodes, root and learner are one user: ask the \
         admin for 65536 in /etc/subuid and /etc/subgid and for newuidmap, or set TIDEPOOL_SLURM_ALLOW_SINGLE_UID",
    ];
    expect("subordinate ids", ask(&format!("{listed}; command -v newuidmap")).await.is_ok(), Severity::Warning, texts);
    findings
}
