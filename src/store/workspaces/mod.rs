//! The index of kept workspaces, in SQLite or PostgreSQL. Their content is in the blob store.

mod contract;
pub(super) mod postgres;
pub(super) mod sqlite;

pub use contract::{Usage, WorkspaceEntry, WorkspaceIndex, WorkspaceKey};
