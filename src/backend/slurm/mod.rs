//! Runners on a Slurm cluster. Each is a batch job that holds a sandbox like the local backend's,
//! and its link is an `srun` step beside it. Environments and records are in the data directory.

mod backend;
mod cluster;
mod doctor;
mod fleet;
mod job;
mod login;
mod queue;
mod runner;
mod sbatch;
mod shell;
mod ssh;

pub use backend::open;
pub use doctor::diagnose;

use super::{
    BackendError, Hint, RunnerInfo,
    blocking::{blocking, fault},
    contract::Result,
};
