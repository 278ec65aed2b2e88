//! The Kubernetes backend: a runner is a pod, and its stream is an exec session.

mod backend;
mod client;
mod cluster;
mod doctor;
mod environments;
mod error;
mod etcd;
mod exec;
mod gates;
mod health;
mod listing;
mod lock;
mod maintenance;
mod manifest;
mod objects;
mod probe;
#[cfg(test)]
mod released;
mod runners;
mod survey;
mod tracker;
mod watch;

pub use backend::open;
pub use doctor::diagnose;
