//! The teacher's programs that judge: checkers and interactors.
//!
//! All of a job's share one runner, which never holds anything of a learner's but output. `pool` keeps such runners
//! between jobs, `build` compiles once for all of them, and `runner` calls the programs.

mod build;
mod pool;
mod runner;

pub(super) use pool::CheckerPool;
pub(super) use runner::CheckerRunner;
