//! What clients do with workspaces: claim a runner with one, and list, read and delete them.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::{
    error::WorkspaceError,
    saves::save_periodically,
    shared::{Shared, Turn},
    upkeep,
    view::{WorkspaceOwner, WorkspaceView},
};
use crate::{
    config::Settings,
    events::Events,
    link::{Owners, UnpackOptions},
    model::{RunnerId, WorkspaceName, blob::Blob},
    pool::{Access, AccessKind, Claim, Claimed, LeaseState, Pool},
    store::{
        Stores,
        workspaces::{WorkspaceEntry, WorkspaceKey},
    },
};

/// A tar with no member.
static EMPTY_TAR: [u8; 1024] = [0; 1024];

/// All tokens' workspaces. In each method, `owner` is the name of the caller's token.
pub struct Workspaces(Arc<Shared>);

/// A kept copy that is being read.
pub struct WorkspaceArchive {
    pub size: u64,
    pub tar: BoxStream<'static, io::Result<Bytes>>,
}

/// Ends a lease whose claim fails or is dropped before its answer.
struct ReleaseGuard {
    pool: Pool,
    runner: Option<RunnerId>,
}

impl Drop for ReleaseGuard {
    fn drop(&mut self) {
        if let (Some(runner), Ok(runtime)) = (self.runner.take(), tokio::runtime::Handle::try_current()) {
            let pool = self.pool.clone();
            runtime.spawn(async move { pool.release(&runner, Access::Admin).await });
        }
    }
}

fn key(owner: &str, name: &WorkspaceName) -> WorkspaceKey {
    WorkspaceKey { owner: owner.into(), name: name.clone() }
}

impl Workspaces {
    /// Returns at once. Its tasks begin their work when this server is the active one.
    pub fn start(pool: Pool, settings: &Settings, stores: &Stores, events: Events) -> Self {
        let ended = pool.ended_leases();
        let shared = Arc::new(Shared::new(pool, &settings.workspaces, stores, events));
        if let Some(ended) = ended {
            tokio::spawn(upkeep::save_ended_leases(shared.clone(), ended));
        }
        tokio::spawn(upkeep::run(shared.clone()));
        Self(shared)
    }

    fn view(&self, entry: WorkspaceEntry) -> WorkspaceView {
        WorkspaceView::of(entry, self.0.settings.expiry)
    }

    async fn free_turn(&self, key: &WorkspaceKey) -> Result<(Turn, Option<WorkspaceEntry>), WorkspaceError> {
        if let Ok(free) = timeout(self.0.settings.save_time, self.0.free_turn(key)).await {
            return free;
        }
        // Saves are not alone in keeping the turn. A claim has it until its runner is the holder.
        let entry = self.0.index().await?.get(key).await?;
        let Some(holder) = entry.and_then(|entry| entry.holder) else { return Err(WorkspaceError::BeingClaimed) };
        Err(match self.0.pool.lease_state(&holder).await? {
            LeaseState::Leased => WorkspaceError::InUse(holder),
            LeaseState::Saving | LeaseState::Over => WorkspaceError::StillSaving,
        })
    }

    /// Leases a runner with the files of the workspace `name`, which is made if it is new.
    pub async fn claim(
        &self,
        mut claim: Claim,
        name: WorkspaceName,
    ) -> Result<(Claimed, WorkspaceView), WorkspaceError> {
        let shared = &self.0;
        let (index, key) = (shared.index().await?, key(&claim.owner, &name));
        let (_turn, entry) = self.free_turn(&key).await?;
        let too_many = || WorkspaceError::TooMany(shared.settings.token_count);
        if entry.is_none() && index.usage(&key.owner).await?.count >= shared.quota().count {
            return Err(too_many());
        }
        let content = entry.as_ref().and_then(|entry| entry.content);
        let _pinned = content.map(|blob| shared.blobs.pin(blob));

        claim.options.workspace = Some(name);
        let claimed = shared.pool.claim(claim).await?;
        let mut release = ReleaseGuard { pool: shared.pool.clone(), runner: Some(claimed.id.clone()) };
        let place = Shared::place(&shared.restoring, &key.owner).await?;
        shared.in_time(self.restore(&claimed.id, content)).await?;
        drop(place);
        let (saved_at, save_error) = entry.map(|entry| (entry.saved_at, entry.save_error)).unwrap_or_default();
        let holder = Some(claimed.id.clone());
        let entry =
            WorkspaceEntry { key: key.clone(), holder, content, saved_at, used_at: Timestamp::now(), save_error };
        if !index.put_within(&entry, shared.quota()).await? {
            return Err(too_many());
        }
        release.runner = None;

        let first = Instant::now() + shared.settings.save_interval;
        tokio::spawn(save_periodically(shared.clone(), key, claimed.id.clone(), first));
        Ok((claimed, self.view(entry)))
    }

    /// Unpacks the kept copy into the runner. With none, it only checks that the runner's agent could.
    async fn restore(&self, runner: &RunnerId, content: Option<Blob>) -> Result<(), WorkspaceError> {
        let guard = self.0.pool.enter(runner, Access::Admin, AccessKind::Files).await?;
        let link = guard.link().await?;
        let options =
            UnpackOptions { path: ".".into(), owners: Owners::Restored, max_bytes: u64::MAX, max_members: u64::MAX };
        let unpacked = link.unpack(self.read(content).await?.tar, options).await;
        // The time of the restore is not the client's inactivity.
        guard.touch();
        unpacked.map_err(|error| WorkspaceError::of_archive(error, self.0.settings.size))
    }

    async fn read(&self, content: Option<Blob>) -> io::Result<WorkspaceArchive> {
        let Some(blob) = content else {
            let tar = stream::iter([Ok(Bytes::from_static(&EMPTY_TAR))]).boxed();
            return Ok(WorkspaceArchive { size: EMPTY_TAR.len() as u64, tar });
        };
        let pinned = self.0.blobs.pin(blob);
        let tar = self.0.blobs.stream(&blob).await?.inspect_ok(move |_| _ = &pinned).boxed();
        Ok(WorkspaceArchive { size: blob.size, tar })
    }

    /// Up to `limit` workspaces whose names follow `after`.
    pub async fn list(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<WorkspaceView>, WorkspaceError> {
        Ok(self.0.index().await?.list(owner, after, limit).await?.into_iter().map(|entry| self.view(entry)).collect())
    }

    pub async fn owners(&self) -> Result<Vec<WorkspaceOwner>, WorkspaceError> {
        let owners = self.0.index().await?.owners().await?.into_iter();
        Ok(owners.map(|(name, usage)| WorkspaceOwner { name, count: usage.count, size: usage.bytes }).collect())
    }

    async fn entry(&self, owner: &str, name: &WorkspaceName) -> Result<WorkspaceEntry, WorkspaceError> {
        self.0.index().await?.get(&key(owner, name)).await?.ok_or(WorkspaceError::Unknown)
    }

    pub async fn get(&self, owner: &str, name: &WorkspaceName) -> Result<WorkspaceView, WorkspaceError> {
        Ok(self.view(self.entry(owner, name).await?))
    }

    /// The kept copy. After a lease's end it waits for the last save, and during a lease it gives the latest.
    pub async fn archive(&self, owner: &str, name: &WorkspaceName) -> Result<WorkspaceArchive, WorkspaceError> {
        let entry = match self.free_turn(&key(owner, name)).await {
            Err(WorkspaceError::InUse(_) | WorkspaceError::BeingClaimed) => self.entry(owner, name).await?,
            free => free?.1.ok_or(WorkspaceError::Unknown)?,
        };
        Ok(self.read(entry.content).await?)
    }

    pub async fn delete(&self, owner: &str, name: &WorkspaceName) -> Result<(), WorkspaceError> {
        let (_turn, entry) = self.free_turn(&key(owner, name)).await?;
        let entry = entry.ok_or(WorkspaceError::Unknown)?;
        self.0.index().await?.delete(&entry.key).await?;
        self.0.announce(&entry, "deleted", None);
        self.0.has_garbage.notify_one();
        Ok(())
    }
}
