//! Keeps a sweep from deleting while a backup is made, or once its server leads no longer.

use std::{
    fs::{File, TryLockError},
    io,
    path::PathBuf,
    time::Duration,
};

use crate::{
    config::DataDir,
    store::postgres::{Postgres, Term},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Where a sweep asks for leave.
#[derive(Clone)]
pub enum Gate {
    /// A file of the data directory, on which each backup holds a shared lock.
    File(PathBuf),
    Database(Postgres),
}

/// The gate as one sweep meets it.
pub(super) enum Permit<'a> {
    File(&'a PathBuf),
    /// What a sweep has read of the index holds only for the term in which it began.
    Database(&'a Postgres, Term),
}

/// Every data directory has this file, and it is never replaced.
fn lock_file(data: &DataDir) -> PathBuf {
    data.path().join("format")
}

/// Keeps the server of a data directory from deleting blobs, until the file is dropped. This blocks.
pub fn hold_sweeps(data: &DataDir) -> io::Result<File> {
    let file = File::open(lock_file(data))?;
    file.lock_shared().map(|()| file)
}

impl Gate {
    pub fn new(data: &DataDir, postgres: Option<&Postgres>) -> Self {
        postgres.map_or_else(|| Self::File(lock_file(data)), |postgres| Self::Database(postgres.clone()))
    }

    pub(super) fn begin(&self) -> io::Result<Permit<'_>> {
        Ok(match self {
            Self::File(path) => Permit::File(path),
            Self::Database(postgres) => Permit::Database(postgres, postgres.own_term()?),
        })
    }
}

impl Permit<'_> {
    /// Waits until no backup is under way. It fails if this server has lost the lead.
    pub async fn wait(&self) -> io::Result<()> {
        while !self.is_open().await? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn is_open(&self) -> io::Result<bool> {
        match self {
            Self::Database(postgres, term) => Ok(postgres.may_delete_blobs(term).await?),
            Self::File(path) => {
                let file = File::open(path)?;
                match file.try_lock() {
                    // Closing is not enough while a child that was just forked has a copy.
                    Ok(()) => file.unlock().map(|()| true),
                    Err(TryLockError::WouldBlock) => Ok(false),
                    Err(TryLockError::Error(error)) => Err(error),
                }
            }
        }
    }
}
