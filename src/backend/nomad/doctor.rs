//! What `tidepool doctor` finds out about a cluster. It changes nothing there.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use nomad_client_rs::{
    allocation::{AllocationListStub as Allocation, AllocationMetric},
    node::NodeListStub,
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::{
    client::with_timeout,
    cluster::{self, Cluster, OPEN_BRIDGE},
    error::Reason,
    exec::{self, Channels, Route, Session, Target},
    job::Template,
    layout::{self, GROUP},
    lock, phase,
};
use crate::{
    backend::{Finding, Severity},
    config::{DataDir, Settings},
    model::{Record, RunnerId},
};

const NODE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn diagnose(settings: &Settings, _: &DataDir) -> Vec<Finding> {
    let cluster = match Cluster::new(&settings.nomad) {
        Ok(cluster) => Arc::new(cluster),
        Err(error) => return vec![Finding::new(Severity::Problem, "Nomad settings", format!("{error:#}"))],
    };
    let client = &cluster.client;
    if let Err(error) = client.get::<Value>("jobs?per_page=1").await {
        return vec![Finding::new(Severity::Problem, "Nomad", error.to_string())];
    }
    let reached = format!("{} answers for the namespace {}", client.address, client.namespace);
    let mut findings = vec![Finding::new(Severity::Ok, "Nomad", reached)];
    match cluster.template().await {
        Ok(template) => findings.extend([
            warn_unless_ok("job template", hardening(template)),
            warn_unless_ok("memory", memory(&cluster)),
            Finding::of("placement", placement(&cluster, template, false).await),
            warn_unless_ok("network access", network(&cluster, template).await),
            warn_unless_ok("disk", disk(template)),
        ]),
        Err(error) => findings.push(Finding::new(Severity::Problem, "job template", error.to_string())),
    }
    let channels = Channels::new(Arc::clone(&cluster));
    findings.push(warn_unless_ok("standby lock", standby(&cluster).await));
    findings.push(warn_unless_ok("nodes", nodes(&cluster, &channels).await));
    findings.push(Finding::of("exec", exec(&cluster, &channels).await));
    findings
}

/// What was found, or what is wrong and how to fix it.
type Check = Result<String, String>;

fn warn_unless_ok(check: &str, result: Check) -> Finding {
    match result {
        Ok(detail) => Finding::new(Severity::Ok, check, detail),
        Err(detail) => Finding::new(Severity::Warning, check, detail),
    }
}

fn hardening(template: &Template) -> Check {
    let docker = template.docker();
    let hides_directories = docker["mount"].as_array().into_iter().flatten().any(|mount| mount["target"] == "/.nomad");
    let protections = [
        (!docker["pids_limit"].is_null(), "a process limit"),
        (!docker["cap_drop"].is_null(), "dropped capabilities"),
        (hides_directories, "hidden task directories"),
    ];
    let missing: Vec<_> = protections.into_iter().filter(|(present, _)| !present).map(|(_, name)| name).collect();
    if !missing.is_empty() {
        return Err(format!("valid, but without {}; see templates/nomad-job.hcl", missing.join(", ")));
    }
    if !docker["ulimit"][0]["fsize"].is_null() {
        return Err("valid, but its ulimit `fsize` kills programs that map large sparse files, such as .NET".into());
    }
    Ok("valid and hardened".into())
}

fn memory(cluster: &Cluster) -> Check {
    if cluster.job_options().reserve_all {
        Err(cluster::NO_OVERSUBSCRIPTION.into())
    } else {
        Ok("oversubscription is on".into())
    }
}

fn disk(template: &Template) -> Check {
    match template.docker()["storage_opt"] {
        Value::Null => Err("only diskLimit bounds what a runner writes in all, and it needs Docker on XFS with \
            pquota; otherwise give Docker's data a partition of its own"
            .into()),
        _ => Ok("the template sets a quota".into()),
    }
}

/// Asks the scheduler for a dry run, which also needs the right to submit jobs.
async fn placement(cluster: &Cluster, template: &Template, network_access: bool) -> Check {
    #[derive(Deserialize)]
    struct Plan {
        #[serde(rename = "FailedTGAllocs")]
        failed: Option<HashMap<String, AllocationMetric>>,
    }
    let id = RunnerId::trial(uuid::Uuid::new_v4());
    let job =
        template.runner(&id, &cluster::sample_environment(network_access), &Record::default(), cluster.job_options());
    let plan: Plan = cluster
        .client
        .post(&format!("job/{id}/plan"), &json!({"Job": job}))
        .await
        .map_err(|error| error.to_string())?;
    match plan.failed.unwrap_or_default().get(GROUP) {
        Some(metric) => Err(phase::missing_on_nodes(metric).unwrap_or_else(|| phase::no_room(metric))),
        None => Ok("a node has Docker and room for a runner".into()),
    }
}

async fn network(cluster: &Cluster, template: &Template) -> Check {
    match cluster.settings.network_mode.as_str() {
        "bridge" => Err(OPEN_BRIDGE.into()),
        "host" => Err("in the mode `host`, runners with network access are not isolated at all".into()),
        mode => match placement(cluster, template, true).await {
            Ok(_) => Ok(format!("a node has the network {mode}; its firewall cannot be seen from here")),
            Err(cause) => Err(format!("no runner can be placed on the network {mode}: {cause}")),
        },
    }
}

async fn standby(cluster: &Cluster) -> Check {
    match cluster.client.get::<Value>(lock::PATH).await {
        Err(error) if !error.is(Reason::NotFound) => Err(format!("no second server can stand by: {error}")),
        _ => Ok("the token reaches the lock's variable".into()),
    }
}

async fn nodes(cluster: &Cluster, channels: &Channels) -> Check {
    let with_advice = |cause: String| {
        format!("{cause}; exec channels then pass through other agents, so raise {}", exec::FORWARDING_LIMIT)
    };
    if !cluster.settings.direct_exec {
        return Err(with_advice("TIDEPOOL_NOMAD_DIRECT_EXEC is off".into()));
    }
    let client = &cluster.client;
    let ready = [("filter", r#"Status == "ready""#)];
    let (nodes, _) =
        client.list::<NodeListStub>("nodes", &ready).await.map_err(|error| with_advice(error.to_string()))?;
    let region = &region(cluster).await;
    let reach = async |node: &NodeListStub| -> anyhow::Result<()> {
        let Route { http, address } = channels.find_route(node.id.as_deref().unwrap_or_default(), region).await?;
        with_timeout(NODE_TIMEOUT, client.send(client.request_at(&http, &address, Method::GET, "status/leader")))
            .await?;
        Ok(())
    };
    let outcomes: Vec<_> = stream::iter(nodes.iter().map(reach).collect::<Vec<_>>()).buffered(32).collect().await;
    let failures: Vec<_> =
        nodes.iter().zip(outcomes).filter_map(|(node, outcome)| Some((node, outcome.err()?))).collect();
    match failures.first() {
        None => Ok(format!("all {} that are ready can be reached directly", nodes.len())),
        Some((node, cause)) => {
            let name = node.name.as_deref().unwrap_or_default();
            let count = failures.len();
            Err(with_advice(format!(
                "{count} of {} cannot be reached directly, such as {name}: {cause:#}",
                nodes.len()
            )))
        }
    }
}

async fn region(cluster: &Cluster) -> String {
    let regions = cluster.client.get::<Vec<String>>("regions").await.unwrap_or_default();
    cluster.settings.region.clone().or(regions.into_iter().next()).unwrap_or_else(|| "global".into())
}

/// Tries an exec in a template job, where no learner is disturbed.
async fn exec(cluster: &Cluster, channels: &Channels) -> Check {
    let running = [("filter", r#"ClientStatus == "running" and DesiredStatus == "run""#)];
    let (allocations, _) =
        cluster.client.list::<Allocation>("allocations", &running).await.map_err(|error| error.to_string())?;
    let is_template = |allocation: &&Allocation| allocation.job_id.as_deref().and_then(layout::template_id).is_some();
    let Some(allocation) = allocations.iter().filter(is_template).find(|allocation| phase::is_sandbox(allocation))
    else {
        return Ok("not tried, since no environment runs yet".into());
    };
    let command = ["/bin/sh", "-c", "echo; read -r _"].map(String::from);
    let target = Target::of(allocation, &region(cluster).await);
    let Session { mut stream, diagnostics } =
        channels.exec(&target, &command).await.map_err(|error| error.to_string())?;
    match tokio::time::timeout(3 * NODE_TIMEOUT, stream.read_u8()).await {
        Ok(Ok(b'\n')) => Ok("a command runs in a template job".into()),
        _ => Err(format!("no command runs in a template job; the token needs alloc-exec. {}", diagnostics.lock())),
    }
}
