//! Follows the runners' pods, and turns their changes into hints.

use std::sync::Arc;

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio::{sync::broadcast::error::RecvError, time::Instant};

use super::{
    cluster::Cluster,
    error::{ApiError, Result},
    listing::{self, Change, Changes, Selector},
    objects::{Pod, RUNNERS},
};
use crate::backend::Hint;

/// Streams the tracker's hints, and feeds the tracker for as long as the stream is polled.
pub async fn watch(cluster: Arc<Cluster>) -> Result<BoxStream<'static, Hint>> {
    let hints = cluster.tracker.lock().hints();
    let began = Instant::now();
    let mut changes = listing::watch(&cluster.api, &cluster.api.path("pods"), Selector::Labels(RUNNERS));
    feed_tracker(&cluster, &mut changes).await?;
    // A pod that went between the pool's listing and this one is in neither it nor the watch.
    cluster.tracker.lock().hint_unseen_since(began);

    let hints = stream::unfold(hints, |mut hints| async {
        match hints.recv().await {
            Ok(hint) => Some((hint, hints)),
            Err(RecvError::Lagged(_)) => Some((Hint::Relist, hints)),
            Err(RecvError::Closed) => None,
        }
    });
    let following = async move {
        if let Err(cause) = feed_tracker(&cluster, &mut changes).await {
            tracing::warn!(%cause, "the watch of the runners' pods ended");
        }
    };
    Ok(hints.take_until(following).boxed())
}

/// Passes changes to the tracker, until a listing is complete or the watch breaks.
async fn feed_tracker(cluster: &Cluster, changes: &mut Changes<Pod>) -> Result<(), ApiError> {
    loop {
        let (pod, is_deleted) = match changes.try_next().await? {
            Some(Change::Present(pod)) => (pod, false),
            Some(Change::Deleted(pod)) => (pod, true),
            Some(Change::Listed) | None => return Ok(()),
        };
        if let Some(id) = pod.metadata.runner_id("runner") {
            let mut tracker = cluster.tracker.lock();
            tracker.observe(&id, &pod);
            if is_deleted {
                tracker.mark_gone(&id);
            }
        }
        // Yield now and then, so that the hints are taken before their channel overflows.
        tokio::task::coop::consume_budget().await;
    }
}
