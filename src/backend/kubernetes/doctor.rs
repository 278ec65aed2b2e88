//! What `tidepool doctor` finds out about the cluster.

use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{cluster::Cluster, error::ApiError, etcd::Etcd, lock, manifest::Network, probe::Probe, survey};
use crate::{
    backend::{Finding, Severity},
    config::{DataDir, PortExposure, Settings},
};

/// The rights that the server needs: API group, resource and verbs, as in the chart's Role.
const NEEDED: [(&str, &str, &[&str]); 6] = [
    ("", "pods", &["create", "get", "list", "watch", "patch", "delete"]),
    ("", "pods/exec", &["create", "get"]),
    ("", "configmaps", &["create", "list", "patch", "delete"]),
    ("", "services", &["create", "get", "list", "patch", "delete"]),
    ("", "events", &["list"]),
    ("coordination.k8s.io", "leases", &["create", "get", "update"]),
];

pub async fn diagnose(settings: &Settings, _: &DataDir) -> Vec<Finding> {
    let opened = async { anyhow::Ok((Cluster::new(settings).await?, Etcd::new(&settings.kubernetes)?)) };
    let (cluster, etcd) = match opened.await {
        Ok(opened) => opened,
        Err(error) => return vec![Finding::new(Severity::Problem, "configuration", format!("{error:#}"))],
    };
    let Cluster { api, settings, .. } = &cluster;
    let mut findings = match api.get::<Value>("/version").await {
        Ok(version) => {
            let version = version["gitVersion"].as_str().unwrap_or_default();
            let detail = format!("Kubernetes {version} at {}, namespace {}", api.server, api.namespace);
            vec![match missing_features(version) {
                Some(lack) => Finding::new(Severity::Warning, "API server", format!("{detail}; {lack}")),
                None => Finding::new(Severity::Ok, "API server", detail),
            }]
        }
        Err(error) => return vec![Finding::new(Severity::Problem, "API server", format!("{}: {error}", api.server))],
    };
    findings.push(Finding::of("permissions", permissions(&cluster).await));

    let pod = cluster.template.probe(&format!("probe-{}", Uuid::new_v4()), Network::None, 64 << 20, 1, &[]);
    let admitted =
        api.send::<IgnoredAny>(Method::POST, &format!("{}&dryRun=All", cluster.pod_creation_path()), &pod).await;
    findings.push(Finding::of("pod template", admitted.map(|_| "the cluster admits it")));

    let optional = |check, found: Result<String, ApiError>, loss: &str| match found {
        Ok(detail) => Finding::new(Severity::Ok, check, detail),
        Err(error) => Finding::new(Severity::Warning, check, format!("{loss} ({error})")),
    };
    let nodes = survey::read_nodes(api).await;
    let nodes = nodes
        .map(|nodes| format!("{} of {} are ready", nodes.iter().filter(|node| node.is_ready()).count(), nodes.len()));
    findings.push(optional("nodes", nodes, "no node labels or capacity metrics: allow listing nodes"));
    let usage = survey::read_usage(api).await.map(|_| "the metrics API answers".into());
    findings.push(optional("usage", usage, "no metrics of what runners use: install metrics-server"));

    findings.push(match etcd {
        Some(etcd) => Finding::of("etcd", etcd.check().await),
        None => Finding::new(Severity::Ok, "etcd", "not watched; TIDEPOOL_KUBERNETES_ETCD_URLS switches the gate on"),
    });

    for (required, check, setting) in [
        (settings.require_isolation, "network isolation", "TIDEPOOL_KUBERNETES_REQUIRE_ISOLATION"),
        (settings.require_pids_limit, "process limit", "TIDEPOOL_KUBERNETES_REQUIRE_PIDS_LIMIT"),
    ] {
        if !required {
            findings.push(Finding::new(Severity::Warning, check, format!("not checked, since {setting} is off")));
        }
    }
    if Probe::is_required(settings) {
        // An id of its own, so that it leaves a running server's probe alone.
        let probe = Probe { cluster: &cluster, owner: &Uuid::new_v4().to_string() };
        findings.push(Finding::of("probe", probe.run().await));
    }
    findings
}

/// Says what a version such as `v1.34.1-eks-1` lacks.
fn missing_features(version: &str) -> Option<&'static str> {
    match version.strip_prefix("v1.")?.split('.').next()?.parse::<u32>().ok()? {
        ..30 => Some("Tidepool needs 1.30 or later"),
        30..32 => {
            Some("on cgroup v2 a program that runs out of memory ends its runner: singleProcessOOMKill needs 1.32")
        }
        _ => None,
    }
}

async fn permissions(cluster: &Cluster) -> anyhow::Result<&'static str> {
    let api = &cluster.api;
    let mut missing = Vec::new();
    for (group, path, verbs) in NEEDED {
        if path == "services" && cluster.settings.expose != PortExposure::NodePort {
            continue;
        }
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        for verb in verbs {
            let name = if resource == "leases" && *verb != "create" { lock::NAME } else { "" };
            let review = json!({"spec": {"resourceAttributes": {
                "namespace": api.namespace, "group": group, "resource": resource, "subresource": subresource,
                "verb": verb, "name": name,
            }}});
            let reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            if api.send::<Value>(Method::POST, reviews, &review).await?["status"]["allowed"] != true {
                missing.push(format!("{verb} {path}"));
            }
        }
    }
    anyhow::ensure!(missing.is_empty(), "this account may not {}: bind it to the chart's Role", missing.join(", "));
    Ok("this account has all that it needs")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_cluster_is_told_what_it_lacks() {
        assert!(missing_features("v1.29.15-eks-1").unwrap().contains("needs 1.30"));
        assert!(missing_features("v1.31.0+k3s1").unwrap().contains("needs 1.32"));
        assert_eq!([missing_features("v1.32.0"), missing_features("v1.100.0"), missing_features("")], [None; 3]);
    }
}
