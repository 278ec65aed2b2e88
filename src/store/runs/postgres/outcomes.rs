//! Keeps a small outcome in its row, and a large one in the blob store.

use std::{collections::HashSet, io, time::Duration};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::{
    model::blob::{Blob, BlobId},
    store::{
        binary::Binary,
        blobs::{Blobs, Pinned},
        error::StoreError,
        postgres::{Postgres, Row, Term, sql},
    },
};

const MAX_INLINE_BYTES: usize = 256 << 10;
/// The least time between two sweeps, each of which lists every blob.
const SWEEP_PAUSE: Duration = Duration::from_secs(10);

/// The columns of `outcomes`. Both `body` and `blob` are `None` if there is no outcome.
#[derive(Default)]
pub(super) struct Placed {
    pub size: i64,
    pub body: Option<Binary>,
    pub blob: Option<String>,
    /// Keeps the blob until its row does.
    _pin: Option<Pinned>,
}

fn convert(error: io::Error) -> StoreError {
    // A blob store on a disk that is full or failing is as much away as one that does not answer.
    let outage = || StoreError::Unreachable(format!("the blob store is out of service: {error}"));
    StoreError::outage_in(&error).cloned().unwrap_or_else(outage)
}

pub(super) async fn place(blobs: &Blobs, outcome: Option<Bytes>) -> Result<Placed, StoreError> {
    let Some(outcome) = outcome else { return Ok(Placed::default()) };
    let size = outcome.len() as i64;
    if outcome.len() <= MAX_INLINE_BYTES {
        return Ok(Placed { size, body: Some(Binary(outcome)), ..Placed::default() });
    }
    let pinned = blobs.put(outcome).await.map_err(convert)?;
    Ok(Placed { size, body: None, blob: Some(pinned.blob().id.to_string()), _pin: Some(pinned) })
}

/// Reads the outcome of a row with the columns `outcome`, `blob` and `outcome_size`. A blob that is lost or cut off
/// gives an empty one, which cannot be decoded, and so costs only its own run.
pub(super) async fn fetch(blobs: &Blobs, row: &Row) -> Result<Option<Vec<u8>>, StoreError> {
    let Some(id) = blob_of(row) else { return Ok(row.get("outcome")) };
    match blobs.read(&Blob { id, size: row.get::<_, i64>("outcome_size").cast_unsigned() }).await {
        Ok(outcome) => Ok(Some(outcome.into())),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData) => {
            tracing::warn!(%error, "the outcome of a run is lost");
            Ok(Some(Vec::new()))
        }
        Err(error) => Err(convert(error)),
    }
}

fn blob_of(row: &Row) -> Option<BlobId> {
    row.get::<_, Option<&str>>("blob")?.parse().ok()
}

/// Frees the blobs that no run needs: now, and whenever there may be garbage. This never returns.
pub(super) async fn sweep_for_ever(postgres: &Postgres, term: &Term, blobs: &Blobs, has_garbage: &Notify) {
    loop {
        let needed = async {
            term.settle().await?;
            let rows = postgres.scan(sql!("SELECT blob FROM outcomes WHERE blob IS NOT NULL")).await?;
            io::Result::Ok(rows.iter().filter_map(blob_of).collect::<HashSet<_>>())
        };
        if let Err(error) = blobs.sweep(needed).await {
            tracing::warn!(%error, "cannot free the outputs of erased runs; trying again");
            has_garbage.notify_one();
        }
        tokio::time::sleep(SWEEP_PAUSE).await;
        has_garbage.notified().await;
    }
}
