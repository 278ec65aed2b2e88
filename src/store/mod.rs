//! Operations on stored things. No SQL or connection leaves this folder, and it knows nothing of its callers.

pub mod backup;
mod binary;
pub mod blobs;
pub mod documents;
pub mod environment_files;
mod error;
pub mod file_cache;
pub mod postgres;
pub mod problems;
mod read;
pub mod runner_file;
pub mod runs;
pub mod search;
mod stores;
pub mod tokens;
pub mod workers;
pub mod workspaces;

pub use error::StoreError;
pub use stores::Stores;
