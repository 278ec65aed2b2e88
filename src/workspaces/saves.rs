//! Saving a workspace: at an interval during its lease, and once more when that ends.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::{error::WorkspaceError, shared::Shared};
use crate::{
    link::{ArchiveError, Link},
    model::RunnerId,
    pool::{Access, AccessKind, EndedLease, PoolError},
    store::{
        blobs::Pinned,
        workspaces::{WorkspaceEntry, WorkspaceKey},
    },
    wire::Packing,
};

/// The time between two attempts at the last save.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Saves the changes of a leased workspace at every interval, until its lease or this server's term ends.
pub async fn save_periodically(shared: Arc<Shared>, key: WorkspaceKey, runner: RunnerId, first: Instant) {
    let lost = shared.stores.leading().await;
    lost.run_until_cancelled(save_at_intervals(shared, key, runner, first)).await;
}

async fn save_at_intervals(shared: Arc<Shared>, key: WorkspaceKey, runner: RunnerId, first: Instant) {
    let mut ticks = interval_at(first, shared.settings.save_interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut saved_fingerprint = None;
    loop {
        ticks.tick().await;
        let guard = match shared.pool.enter(&runner, Access::Admin, AccessKind::Passive).await {
            Ok(guard) => guard,
            Err(PoolError::RunnerGone) => return,
            Err(_) => continue,
        };
        let packed = async {
            let link = guard.link().await?;
            let fingerprint = shared.fingerprint(&link).await?;
            if fingerprint == saved_fingerprint {
                return Ok(None);
            }
            Ok(Some((shared.pack(&key.owner, &link, Packing::Live).await?, fingerprint)))
        };
        let (content, fingerprint) = match packed.await {
            Ok(None) => continue,
            Ok(Some((content, fingerprint))) => (Ok(content), fingerprint),
            // The last save follows, and reports for itself.
            Err(_) if guard.cut_off().is_some() => return,
            Err(error) => (Err(error), None),
        };
        saved_fingerprint = match shared.record(&key, &runner, content).await {
            Ok(()) => fingerprint,
            Err(_) => None,
        };
    }
}

/// Saves the workspace of a lease that has ended, and frees it. The runner stays until this returns, which it
/// does not while the database or the blob store is away.
pub async fn save_finally(shared: Arc<Shared>, ended: EndedLease) {
    let (Some(owner), Some(name)) = (ended.lease.owner.clone(), ended.lease.options.workspace.clone()) else { return };
    let key = WorkspaceKey { owner, name };
    let save = || async {
        shared.blobs.outage().map_or(Ok(()), Err).map_err(std::io::Error::from)?;
        let _turn = shared.turn(&key).await;
        // A runner whose restore never finished has only a part of the files.
        let Some(mut entry) = shared.held_by(&key, &ended.runner).await? else { return Ok(()) };
        match async { shared.store(&mut entry, shared.pack_ended(&key.owner, &ended).await?).await }.await {
            Err(error) if error.is_outage() => Err(error),
            stored => shared.free(entry, stored.err().map(|error| error.to_string())).await.map(drop),
        }
    };
    let term = shared.stores.term_number();
    while let Err(error) = save().await {
        if !error.is_outage() || term.is_err() || shared.stores.term_number() != term {
            return tracing::error!(runner = %ended.runner, %error, "cannot record the last save of a workspace");
        }
        sleep(RETRY_DELAY).await;
    }
}

impl Shared {
    pub(super) async fn held_by(
        &self,
        key: &WorkspaceKey,
        runner: &RunnerId,
    ) -> Result<Option<WorkspaceEntry>, WorkspaceError> {
        Ok(self.index().await?.get(key).await?.filter(|entry| entry.holder.as_ref() == Some(runner)))
    }

    fn explain(&self, error: ArchiveError) -> WorkspaceError {
        WorkspaceError::of_archive(error, self.settings.size)
    }

    async fn fingerprint(&self, link: &Link) -> Result<Option<u64>, WorkspaceError> {
        let read = async {
            let mut archive = link.pack_workspace(Packing::Fingerprint, self.settings.size.max).await?;
            while archive.next().await?.is_some() {}
            Ok(archive.fingerprint())
        };
        self.in_time(async { read.await.map_err(|error| self.explain(error)) }).await
    }

    /// Copies the runner's workspace into the blob store.
    async fn pack(&self, owner: &str, link: &Link, packing: Packing) -> Result<Pinned, WorkspaceError> {
        let _place = Self::place(&self.saving, owner).await?;
        self.in_time(async {
            let archive = link.pack_workspace(packing, self.settings.size.max).await;
            let mut archive = archive.map_err(|error| self.explain(error))?;
            let chunks = archive.chunks().map(|chunk| {
                let chunk = chunk.map_err(|error| self.explain(error))?;
                self.check_room(chunk.len()).map(|()| chunk)
            });
            self.blobs.put_stream(chunks).await
        })
        .await
    }

    /// Like `pack`, over a link of its own. It tries again while the runner is out of reach.
    async fn pack_ended(&self, owner: &str, ended: &EndedLease) -> Result<Pinned, WorkspaceError> {
        if let Some(cause) = &ended.lost {
            return Err(WorkspaceError::Files(format!("its runner was lost before the last save: {cause}")));
        }
        let deadline = Instant::now() + self.settings.save_time;
        loop {
            match async { self.pack(owner, &self.pool.link_for_saving(ended).await?, Packing::Final).await }.await {
                Err(WorkspaceError::Pool(PoolError::Unreachable(_))) if Instant::now() < deadline => {
                    sleep(RETRY_DELAY).await
                }
                packed => return packed,
            }
        }
    }

    /// Makes `content` the kept copy, within the token's quota. The caller has the turn.
    async fn store(&self, entry: &mut WorkspaceEntry, content: Pinned) -> Result<(), WorkspaceError> {
        let is_new = entry.content != Some(content.blob());
        if !is_new && entry.save_error.is_none() {
            return Ok(());
        }
        let saved_at = if is_new { Some(Timestamp::now()) } else { entry.saved_at };
        let new = WorkspaceEntry { content: Some(content.blob()), saved_at, save_error: None, ..entry.clone() };
        let stored = self.index().await?.put_within(&new, self.quota()).await;
        drop(content);
        self.has_garbage.notify_one();
        if !stored? {
            return Err(WorkspaceError::OverQuota(self.settings.token_size));
        }
        *entry = new;
        self.announce(entry, "saved", None);
        Ok(())
    }

    /// Stores the outcome of a periodic save. After the lease's last save the runner is no holder, so an
    /// older copy never replaces that one.
    async fn record(
        &self,
        key: &WorkspaceKey,
        runner: &RunnerId,
        content: Result<Pinned, WorkspaceError>,
    ) -> Result<(), WorkspaceError> {
        let _turn = self.turn(key).await;
        let Some(mut entry) = self.held_by(key, runner).await? else { return Ok(()) };
        let Err(error) = async { self.store(&mut entry, content?).await }.await else { return Ok(()) };
        let cause = error.to_string();
        if entry.save_error.as_ref() != Some(&cause) {
            self.announce(&entry, "failed", Some(&cause));
            self.index().await?.put(&WorkspaceEntry { save_error: Some(cause), ..entry }).await?;
        }
        Err(error)
    }
}
