//! What the nodes offer and what runners request and use, as metrics.

use std::{collections::BTreeMap, sync::Arc};

use opentelemetry::KeyValue;
use parking_lot::Mutex;

use super::{
    client::{self, Api},
    error::ApiError,
    listing::{self, Selector},
    objects::{ENVIRONMENT, Meta, Node, Pod, PodMetrics, PodMetricsList, RUNNERS, StringMap},
};
use crate::telemetry;

/// Sums by their label values.
type Sums = BTreeMap<Vec<String>, f64>;

pub async fn read_nodes(api: &Api) -> Result<Vec<Node>, ApiError> {
    listing::list(api, "/api/v1/nodes", Selector::All).await
}

/// Reads what runners use. The metrics API has neither pages nor versions, so this is one plain request.
pub async fn read_usage(api: &Api) -> Result<Vec<PodMetrics>, ApiError> {
    let query = client::encode(&[("labelSelector", RUNNERS)]);
    let path = format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods?{query}", api.namespace);
    Ok(api.get::<PodMetricsList>(&path).await?.items.unwrap_or_default())
}

/// One reading of the nodes and the runners.
#[derive(Default)]
pub struct Survey {
    nodes: Sums,
    allocatable: Sums,
    requested: Sums,
    used: Sums,
}

impl Survey {
    pub fn new(nodes: &[Node], pods: &[Pod], usage: &[PodMetrics], gpu: &str) -> Self {
        let mut survey = Self::default();
        let add = |sums: &mut Sums, group: Option<&str>, amounts: &StringMap| {
            for resource in ["cpu", "memory", "ephemeral-storage", "pods", gpu] {
                if let Some(amount) = amounts.get(resource).and_then(|text| quantity(text)) {
                    let labels = [resource].into_iter().chain(group).map(str::to_owned).collect();
                    *sums.entry(labels).or_default() += amount;
                }
            }
        };
        for node in nodes {
            let state = match (node.is_ready(), node.spec.unschedulable) {
                (false, _) => "not_ready",
                (true, true) => "cordoned",
                (true, false) => "ready",
            };
            *survey.nodes.entry(vec![state.into()]).or_default() += 1.0;
            if state == "ready" {
                add(&mut survey.allocatable, None, &node.status.allocatable);
            }
        }
        for pod in pods.iter().filter(|pod| pod.spec.node_name.is_some() && !pod.is_finished()) {
            for container in &pod.spec.containers {
                add(&mut survey.requested, Some(environment(&pod.metadata)), &container.resources.requests);
            }
        }
        for pod in usage {
            for container in &pod.containers {
                add(&mut survey.used, Some(environment(&pod.metadata)), &container.usage);
            }
        }
        survey
    }

    /// Exports whatever `latest` holds at each reading, for as long as it lives.
    pub fn export(latest: &Arc<Mutex<Self>>) {
        let gauge = |name: &'static str,
                     description: &'static str,
                     labels: &'static [&'static str],
                     sums: fn(&Self) -> &Sums| {
            let latest = Arc::downgrade(latest);
            let meter = telemetry::meter();
            let gauge = meter.f64_observable_gauge(name).with_description(description);
            let gauge = gauge.with_callback(move |observer| {
                let Some(latest) = latest.upgrade() else { return };
                for (values, sum) in sums(&latest.lock()) {
                    let pairs: Vec<_> =
                        labels.iter().zip(values).map(|(label, value)| KeyValue::new(*label, value.clone())).collect();
                    observer.observe(*sum, &pairs);
                }
            });
            gauge.build();
        };
        let by_environment = &["resource", "environment"];
        gauge("tidepool_kubernetes_nodes", "Nodes that the default node selector allows", &["state"], |survey| {
            &survey.nodes
        });
        gauge(
            "tidepool_kubernetes_allocatable",
            "What the ready nodes offer, in cores, bytes or pieces",
            &["resource"],
            |survey| &survey.allocatable,
        );
        gauge(
            "tidepool_kubernetes_requested",
            "What placed runners request, in cores, bytes or pieces",
            by_environment,
            |survey| &survey.requested,
        );
        gauge("tidepool_kubernetes_used", "What runners use, in cores or bytes", by_environment, |survey| &survey.used);
    }
}

fn environment(pod: &Meta) -> &str {
    pod.labels.get(ENVIRONMENT).map_or("", String::as_str)
}

/// Parses a Kubernetes quantity, such as `250m`, `64Mi` or `1e3`, into its base unit.
fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let power = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|index| index as i32);
    let number: f64 = number.parse().ok()?;
    match (power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]), power(&["", "k", "M", "G", "T", "P", "E"])) {
        (Some(binary), _) => Some(number * 1024f64.powi(binary)),
        (_, Some(decimal)) => Some(number * 1000f64.powi(decimal)),
        _ => Some(number / 1000f64.powi(power(&["", "m", "u", "n"])?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_in_their_base_unit() {
        for (text, amount) in [
            ("2", 2.0),
            ("250m", 0.25),
            ("1500000n", 0.0015),
            ("64Mi", 67108864.0),
            ("1.5k", 1500.0),
            ("12e2", 1200.0),
            ("1E", 1e18),
        ] {
            assert_eq!(quantity(text), Some(amount), "{text}");
        }
        assert_eq!([quantity(""), quantity("Mi"), quantity("1x")], [None; 3]);
    }
}
