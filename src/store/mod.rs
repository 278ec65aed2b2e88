//! Operations on stored things. No SQL or connection leaves this folder, and it knows nothing of its callers.

pub mod blobs;
pub mod environment_files;
pub mod file_cache;
pub mod problems;
mod read;
pub mod runner_file;
pub mod runs;
pub mod search;
pub mod tokens;
pub mod workspaces;
