//! A bound on the learners that a server holds at once.

use std::fmt;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The descriptors that are kept for listeners, stored files and REST requests.
const SPARE_DESCRIPTORS: u64 = 128;

/// How many learners fit at once, each with a runner and a running program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Capacity {
    pub learners: u32,
    /// What bounds that number, with the setting that moves it.
    pub bound: String,
}

impl Capacity {
    pub fn new(learners: u64, bound: String) -> Self {
        Self { learners: learners.try_into().unwrap_or(u32::MAX), bound }
    }

    /// The bound from this process's limit on open files. Each learner also takes one for a socket.
    pub fn of_descriptors(of_a_runner: u64) -> Option<Self> {
        let limit = getrlimit(Resource::Nofile).current?;
        let bound = format!("the server's {limit} open files (LimitNOFILE or ulimit -Hn)");
        Some(Self::new((limit.saturating_sub(SPARE_DESCRIPTORS) / (of_a_runner + 1)).max(1), bound))
    }

    pub fn lower(self, other: Self) -> Self {
        if other.learners < self.learners { other } else { self }
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} learners fit into {}", self.learners, self.bound)
    }
}

/// Raises the soft limit on open files, which is usually 1,024, to the hard one.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
