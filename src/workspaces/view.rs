//! A workspace as its token sees it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    model::{RunnerId, WorkspaceName},
    store::workspaces::WorkspaceEntry,
};

/// A kept workspace.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Workspace)]
pub struct WorkspaceView {
    pub name: WorkspaceName,
    /// Bytes in the kept copy, as a tar.
    size: u64,
    /// The runner that has it, until that lease's last save has ended.
    runner_id: Option<RunnerId>,
    /// When the kept copy last changed.
    #[schema(value_type = Option<String>, format = DateTime)]
    saved_at: Option<Timestamp>,
    /// When it is deleted, unless it is claimed before. Null while a runner has it.
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
    /// Why the latest save failed, if it did. The kept copy is then the one of `savedAt`.
    save_error: Option<String>,
}

impl WorkspaceView {
    pub(super) fn of(entry: WorkspaceEntry, expiry: Duration) -> Self {
        Self {
            name: entry.key.name,
            size: entry.content.map_or(0, |blob| blob.size),
            expires_at: entry.used_at.checked_add(expiry).ok().filter(|_| entry.holder.is_none()),
            runner_id: entry.holder,
            saved_at: entry.saved_at,
            save_error: entry.save_error,
        }
    }
}

/// What one token keeps.
#[derive(Serialize, ToSchema)]
pub struct WorkspaceOwner {
    pub(super) name: String,
    /// The number of its workspaces.
    pub(super) count: u64,
    /// Their bytes.
    pub(super) size: u64,
}
