//! The work that no request asks for: last saves, taking over from the previous server, expiry and freeing blobs.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{
    error::WorkspaceError,
    saves::{save_finally, save_periodically},
    shared::Shared,
};
use crate::{
    model::{RunnerId, RunnerState},
    pool::{Access, EndedLease, LeaseState},
    store::workspaces::WorkspaceKey,
};

/// The least time between two sweeps, each of which lists every blob.
const SWEEP_PAUSE: Duration = Duration::from_secs(5);
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

pub async fn save_ended_leases(shared: Arc<Shared>, mut ended: mpsc::UnboundedReceiver<EndedLease>) {
    while let Some(lease) = ended.recv().await {
        tokio::spawn(save_finally(shared.clone(), lease));
    }
}

/// Looks after the workspaces in each of this server's terms.
pub async fn run(shared: Arc<Shared>) {
    loop {
        shared.stores.leading().await.run_until_cancelled(look_after(shared.clone())).await;
    }
}

async fn look_after(shared: Arc<Shared>) {
    let mut has_recovered = false;
    loop {
        shared.pool.active().await;
        let done = async {
            if !has_recovered {
                recover(&shared).await?;
                has_recovered = true;
            }
            tidy(&shared).await
        };
        if let Err(error) = done.await {
            tracing::warn!(%error, "cannot look after the workspaces; trying again");
            shared.has_garbage.notify_one();
        }
        sleep(SWEEP_PAUSE.min(shared.settings.expiry)).await;
        let _ = timeout(MAX_EXPIRY_INTERVAL.min(shared.settings.expiry), shared.has_garbage.notified()).await;
    }
}

/// Goes on saving the workspaces that are leased, and frees those whose runner has gone meanwhile.
async fn recover(shared: &Arc<Shared>) -> Result<(), WorkspaceError> {
    let mut leased = Vec::new();
    for entry in shared.index().await?.held().await? {
        let Some(holder) = entry.holder else { continue };
        match shared.pool.lease_state(&holder).await? {
            LeaseState::Leased => leased.push((entry.key, holder)),
            LeaseState::Saving => {}
            LeaseState::Over => drop(shared.free_turn(&entry.key).await),
        }
    }
    for view in shared.pool.runners().await? {
        if let (RunnerState::Leased, Some(owner), Some(name)) = (view.state, view.owner, view.workspace) {
            tokio::spawn(end_unless_holder(shared.clone(), WorkspaceKey { owner, name }, view.id));
        }
    }
    // The first saves are spread over one interval.
    for (key, holder) in leased {
        let first = Instant::now() + shared.settings.save_interval.mul_f64(fastrand::f64());
        tokio::spawn(save_periodically(shared.clone(), key, holder, first));
    }
    Ok(())
}

/// Ends a lease that would never be saved: the previous server died amid its restore, or just after its last save.
async fn end_unless_holder(shared: Arc<Shared>, key: WorkspaceKey, runner: RunnerId) {
    // A claim that is under way has the turn until its runner is the holder.
    let turn = shared.turn(&key).await;
    let entry = shared.held_by(&key, &runner).await;
    drop(turn);
    if matches!(entry, Ok(None)) {
        let _ = shared.pool.release(&runner, Access::Admin).await;
    }
}

async fn tidy(shared: &Shared) -> Result<(), WorkspaceError> {
    let index = shared.index().await?;
    let oldest = Timestamp::now().checked_sub(shared.settings.expiry).unwrap_or(Timestamp::MIN);
    for entry in index.expire(oldest).await? {
        shared.announce(&entry, "expired", None);
    }
    Ok(shared.blobs.sweep(index.blobs()).await?)
}
