//! What only Kubernetes can stage, against a real API server and kubelet: `tests/engines/kubernetes.sh test`.
//!
//! Every server here has exactly the rights that the Helm chart grants.

mod chart;
mod citizen;
mod cluster;
mod environments;
mod isolation;
mod labs;
mod late_delete;
mod mounts;
mod pods;
mod recovery;
#[path = "../support/mod.rs"]
mod support;
mod trouble;
