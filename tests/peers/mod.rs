//! Runs other systems for the benchmark and for the test of the switch. The user supplies their binaries.

#![allow(dead_code)] // each of the two uses a part

pub mod poseidon;
mod process;

#[allow(unused_imports)]
pub use process::{Peer, binary_in, free_port};
