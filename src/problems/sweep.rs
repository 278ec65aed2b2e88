//! Frees the data that neither a problem nor an unfinished run needs.

use std::{collections::HashSet, sync::Weak, time::Duration};

use super::{error::ProblemError, service::Problems};
use crate::model::blob::BlobId;

/// The least time between sweeps, and how often the runs of former versions are looked at.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(600);
const OUTAGE_DELAY: Duration = Duration::from_secs(10);

/// The versions whose data is needed.
struct Needed {
    newest: HashSet<BlobId>,
    /// Those that have been replaced or deleted, and are still in use.
    former: HashSet<BlobId>,
}

impl Problems {
    /// Sweeps now, and whenever there may be something to free. `in_use` reads the versions of the unfinished runs.
    pub async fn sweep_for_ever<F>(&self, in_use: impl Fn() -> F)
    where
        F: Future<Output = Result<Vec<String>, ProblemError>>,
    {
        loop {
            let swept = self.sweep(&in_use).await;
            if let Err(error) = &swept {
                tracing::warn!(%error, "cannot free the data of former problems");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            let freeable = async {
                match swept {
                    Ok(former) if former.is_empty() => std::future::pending().await,
                    Ok(former) => {
                        while self.needed(&in_use).await.is_ok_and(|needed| needed.former == former) {
                            tokio::time::sleep(POLL_INTERVAL).await;
                        }
                    }
                    Err(ProblemError::Outage(_)) => tokio::time::sleep(OUTAGE_DELAY).await,
                    Err(_) => tokio::time::sleep(RETRY_DELAY).await,
                }
            };
            tokio::select! {
                () = self.0.changed.notified() => {}
                () = freeable => {}
            }
        }
    }

    /// Returns the former versions that had to be kept. Nothing is freed while a problem cannot be read.
    async fn sweep<F>(&self, in_use: &impl Fn() -> F) -> Result<HashSet<BlobId>, ProblemError>
    where
        F: Future<Output = Result<Vec<String>, ProblemError>>,
    {
        let mut kept = HashSet::new();
        let blobs = async {
            let Needed { newest, former } = self.needed(in_use).await?;
            let mut blobs = HashSet::new();
            for &version in newest.union(&former) {
                blobs.insert(version);
                blobs.extend(self.definition(version).await?.blobs().iter().map(|blob| blob.id));
            }
            kept = former;
            Ok::<_, ProblemError>(blobs)
        };
        self.0.blobs.sweep(blobs).await?;
        Ok(kept)
    }

    /// Reads the versions that callers hold before those of stored runs. An admission lets go of its version only once
    /// its run is stored, so one of the two sees it.
    async fn needed<F>(&self, in_use: &impl Fn() -> F) -> Result<Needed, ProblemError>
    where
        F: Future<Output = Result<Vec<String>, ProblemError>>,
    {
        let mut newest = HashSet::new();
        let mut former: HashSet<BlobId> = {
            let mut records = self.records().await?.lock();
            for (id, record) in &records.current {
                let record =
                    record.as_ref().map_err(|cause| ProblemError::Damaged { id: id.clone(), cause: cause.clone() })?;
                newest.insert(record.definition.id);
            }
            records.replaced.retain(|record| record.strong_count() > 0);
            records.replaced.iter().filter_map(Weak::upgrade).map(|record| record.definition.id).collect()
        };
        former.extend(in_use().await?.iter().filter_map(|version| version.parse::<BlobId>().ok()));
        former.retain(|version| !newest.contains(version));
        Ok(Needed { newest, former })
    }
}
