//! The entries of the index, and the operations on them that both stores offer.

use std::{collections::HashSet, io, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    RunnerId, WorkspaceName,
    blob::{Blob, BlobId},
};

/// Names one workspace. `owner` is the name of its token.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkspaceKey {
    pub owner: String,
    pub name: WorkspaceName,
}

/// What the index knows of one workspace. Backups hold this form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceEntry {
    pub key: WorkspaceKey,
    /// The runner that has all its files, from the end of the restore until the last save. Only that one may save.
    pub holder: Option<RunnerId>,
    /// Its tar. `None` until the first save.
    pub content: Option<Blob>,
    /// When `content` last changed.
    pub saved_at: Option<Timestamp>,
    /// When a lease last began or ended.
    pub used_at: Timestamp,
    /// Why the latest save failed, if it did.
    pub save_error: Option<String>,
}

impl WorkspaceEntry {
    pub(super) fn size(&self) -> i64 {
        self.content.map_or(0, |blob| blob.size.cast_signed())
    }
}

/// What one token keeps.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub count: u64,
    pub bytes: u64,
}

/// The index of workspaces.
pub type WorkspaceIndex = Arc<dyn WorkspaceOperations>;

/// Every change is durable when its call returns.
#[async_trait]
pub trait WorkspaceOperations: Send + Sync {
    async fn get(&self, key: &WorkspaceKey) -> io::Result<Option<WorkspaceEntry>>;

    /// Up to `limit` of a token's workspaces whose names follow `after`, in the order of their names.
    async fn list(&self, owner: &str, after: &str, limit: u32) -> io::Result<Vec<WorkspaceEntry>>;

    /// The workspaces that have a holder.
    async fn held(&self) -> io::Result<Vec<WorkspaceEntry>>;

    async fn usage(&self, owner: &str) -> io::Result<Usage>;

    /// Every token that has a workspace, in the order of their names.
    async fn owners(&self) -> io::Result<Vec<(String, Usage)>>;

    /// Creates or replaces an entry.
    async fn put(&self, entry: &WorkspaceEntry) -> io::Result<()>;

    /// Like `put`, unless that would take the token past `quota`. Returns whether it was stored. What does not grow is
    /// always stored, also after the quota was lowered.
    async fn put_within(&self, new: &WorkspaceEntry, quota: Usage) -> io::Result<bool>;

    async fn delete(&self, key: &WorkspaceKey) -> io::Result<()>;

    /// Deletes the workspaces without a holder that were last used before `time`, and returns them.
    async fn expire(&self, time: Timestamp) -> io::Result<Vec<WorkspaceEntry>>;

    /// Every blob that an entry names.
    async fn blobs(&self) -> io::Result<HashSet<BlobId>>;
}
