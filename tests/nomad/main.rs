//! What is particular to the Nomad backend, against a real cluster: `tests/engines/nomad.sh test`.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod cluster;
#[path = "../conformance/conversation.rs"]
mod conversation;
mod entrypoints;
mod faults;
mod images;
mod labs;
mod late_delete;
mod mounts;
mod network;
#[path = "../peers/mod.rs"]
mod peers;
mod placement;
mod poseidon;
mod scale;
mod switch;
mod template;
mod worker_job;
mod workers;
