//! The Nomad backend: a runner is a job in the layout that Poseidon uses, and its stream is an exec session.

mod backend;
mod client;
mod cluster;
mod doctor;
mod environments;
mod error;
mod events;
mod exec;
mod job;
mod layout;
mod lock;
mod phase;
#[cfg(test)]
mod released;
mod runners;
mod tls;

pub use backend::open;
pub use doctor::diagnose;
