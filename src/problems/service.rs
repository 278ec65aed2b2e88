//! The index of problems, and the changes to it.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Weak},
};

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedMutexGuard, Semaphore},
    task::spawn_blocking,
};

use super::{
    definition::{Changes, Definition, MAX_INLINE_BYTES},
    error::ProblemError,
    stored::{Problem, Requester},
};
use crate::{
    config::Settings,
    keyed_locks::KeyedLocks,
    languages::Catalogue,
    model::{InvalidField, blob::BlobId, problem::MAX_SHARED_WITH},
    runs::{job::Data, stored},
    store::{
        Stores,
        blobs::{Blobs, Namespace, Pinned},
        problems::{ProblemIndex, ProblemRecord},
    },
};

/// Packages that are unpacked at once. Each takes a core.
const IMPORTS_AT_ONCE: usize = 2;

/// The handle to stored problems. It is cheap to clone. Only the active server may use it.
#[derive(Clone)]
pub struct Problems(pub(super) Arc<Service>);

pub(super) struct Service {
    pub settings: Settings,
    pub catalogue: Catalogue,
    pub stores: Stores,
    pub blobs: Blobs,
    index: ProblemIndex,
    /// Loaded at the first use in each term, since a standby misses the active server's changes.
    records: Mutex<Records>,
    /// Held while the records are loaded or written.
    syncing: Mutex<()>,
    /// Held while the index is changed.
    changing: Arc<tokio::sync::Mutex<()>>,
    turns: KeyedLocks<String>,
    pub imports: Arc<Semaphore>,
    /// Notified when a blob may have become needless.
    pub changed: Notify,
}

#[derive(Default)]
pub(super) struct Records {
    /// The term in which they were loaded, as long as they are known to be the stored ones.
    term: Option<i64>,
    /// By id. A record that cannot be read is kept as its error.
    pub current: BTreeMap<String, Result<Arc<ProblemRecord>, String>>,
    /// Former records. One that is still alive is held by a `Problem`.
    pub replaced: Vec<Weak<ProblemRecord>>,
}

/// Asks for a sweep when dropped, so that a change which fails or is given up leaves no blobs behind.
pub(super) struct Staged {
    problems: Problems,
    pub pins: Vec<Pinned>,
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.pins.clear();
        self.problems.0.changed.notify_one();
    }
}

impl Service {
    /// Reads the records, unless another caller has done that for `term` meanwhile. This blocks.
    fn load_records(&self, term: Option<i64>) -> io::Result<()> {
        let _syncing = self.syncing.lock();
        if self.records.lock().term == term {
            return Ok(());
        }
        let current = self.index.load()?.into_iter().map(|(id, record)| (id, record.map(Arc::new))).collect();
        let mut records = self.records.lock();
        let former = std::mem::replace(&mut records.current, current);
        records.replaced.extend(former.values().flatten().map(Arc::downgrade));
        records.term = term;
        Ok(())
    }
}

impl Problems {
    /// Reads no problem yet. This blocks.
    pub fn open(stores: &Stores, settings: &Settings, catalogue: Catalogue) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Service {
            settings: settings.clone(),
            catalogue,
            stores: stores.clone(),
            blobs: stores.blobs(Namespace::Problems),
            index: ProblemIndex::open(stores).context("cannot make the directory of problems")?,
            records: Mutex::default(),
            syncing: Mutex::default(),
            changing: Arc::default(),
            turns: KeyedLocks::default(),
            imports: Arc::new(Semaphore::new(IMPORTS_AT_ONCE)),
            changed: Notify::new(),
        })))
    }

    /// Reads the newest version of a problem that `requester` may use.
    pub async fn get(&self, requester: &Requester, id: &str) -> Result<Problem, ProblemError> {
        let damaged = |cause| ProblemError::Damaged { id: id.into(), cause };
        let found = self.records().await?.lock().current.get(id).cloned().transpose().map_err(damaged)?;
        let record =
            found.filter(|record| requester.may_use(record)).ok_or_else(|| ProblemError::Unknown(id.into()))?;
        let definition =
            self.definition(record.definition.id).await.map_err(|error| ProblemError::of_reading(id, error))?;
        Ok(Problem { id: id.into(), definition, record })
    }

    /// Changes a problem's sharing or limits. New limits make a new version.
    pub async fn change(&self, requester: &Requester, id: &str, changes: Changes) -> Result<(), ProblemError> {
        check_shared_with(changes.shared_with.as_deref())?;
        let changing = self.0.changing.clone().lock_owned().await;
        let mut problem = self.get(requester, id).await?;
        problem.require_owner(requester)?;
        problem.definition.apply(&changes, &self.0.settings.runs)?;
        let mut staged = self.stage();
        // A sweep that is under way may not have seen the version that these come from.
        staged.pins.extend(problem.definition.blobs().into_iter().map(|blob| self.0.blobs.pin(blob)));
        let record = self.store(requester, &problem.definition, &mut staged).await?;
        self.replace(requester, id, record, changes.shared_with, staged, changing).await.map(drop)
    }

    /// Removes a problem. Its unfinished runs are still graded.
    pub async fn delete(&self, requester: &Requester, id: &str) -> Result<(), ProblemError> {
        let changing = self.0.changing.clone().lock_owned().await;
        let is_known = |found: &Result<Arc<ProblemRecord>, String>| {
            found.as_ref().map_or(true, |record| requester.may_use(record))
        };
        if !self.records().await?.lock().current.get(id).is_some_and(is_known) {
            return Err(ProblemError::Unknown(id.into()));
        }
        self.check_may_put(requester, id).await?;
        self.write(id, None, self.stage(), changing).await
    }

    /// Waits until no other holder of `key` is at work.
    pub async fn turn(&self, key: String) -> OwnedMutexGuard<()> {
        self.0.turns.lock(key).await
    }

    /// Fails unless `requester` may create or replace the problem `id`. Only an admin replaces a damaged one.
    pub(super) async fn check_may_put(&self, requester: &Requester, id: &str) -> Result<(), ProblemError> {
        InvalidField::check_name("id", id)?;
        match self.records().await?.lock().current.get(id) {
            Some(Ok(record)) if !requester.owns(record) => Err(ProblemError::NotOwner(id.into())),
            Some(Err(cause)) if !requester.is_admin => {
                Err(ProblemError::Damaged { id: id.into(), cause: cause.clone() })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn stage(&self) -> Staged {
        Staged { problems: self.clone(), pins: Vec::new() }
    }

    /// Makes `definition` the newest version of `id`, and tells whether the problem is new.
    pub(super) async fn put(
        &self,
        requester: &Requester,
        id: &str,
        mut definition: Definition,
        shared_with: Option<Vec<String>>,
        mut staged: Staged,
    ) -> Result<bool, ProblemError> {
        for data in definition.task.storable_data() {
            if let Some(bytes) = data.inline().filter(|_| data.len() > MAX_INLINE_BYTES) {
                let pinned = self.0.blobs.put(bytes.clone()).await?;
                *data = Data::Blob(pinned.blob());
                staged.pins.push(pinned);
            }
        }
        let record = self.store(requester, &definition, &mut staged).await?;
        let changing = self.0.changing.clone().lock_owned().await;
        self.replace(requester, id, record, shared_with, staged, changing).await
    }

    /// Stores a definition, and gives the record of a new problem with it.
    async fn store(
        &self,
        requester: &Requester,
        definition: &Definition,
        staged: &mut Staged,
    ) -> Result<ProblemRecord, ProblemError> {
        let pinned = self.0.blobs.put(stored::encode(definition).into()).await?;
        let blob = pinned.blob();
        staged.pins.push(pinned);
        Ok(ProblemRecord {
            owner: requester.name.clone(),
            shared_with: Vec::new(),
            definition: blob,
            name: definition.name.clone(),
            case_count: definition.task.job.cases.len(),
            bytes: blob.size + definition.blobs().iter().map(|blob| blob.size).sum::<u64>(),
            updated_at: Timestamp::now(),
        })
    }

    /// Puts `record` in the place of the former one, whose owner and sharing it keeps. Tells whether there was none.
    async fn replace(
        &self,
        requester: &Requester,
        id: &str,
        mut record: ProblemRecord,
        shared_with: Option<Vec<String>>,
        staged: Staged,
        changing: OwnedMutexGuard<()>,
    ) -> Result<bool, ProblemError> {
        self.check_may_put(requester, id).await?;
        let former = self.records().await?.lock().current.get(id).cloned();
        if let Some(Ok(former)) = &former {
            record.owner = former.owner.clone();
            record.shared_with = former.shared_with.clone();
            if former.definition == record.definition {
                record.updated_at = former.updated_at;
            }
        }
        record.shared_with = shared_with.unwrap_or(record.shared_with);
        // An owner who is over a lowered limit must still be able to revoke sharing, or to shrink a problem.
        if !matches!(&former, Some(Ok(former)) if record.bytes <= former.bytes) {
            self.check_quota(id, &record).await?;
        }
        self.write(id, Some(record), staged, changing).await?;
        Ok(former.is_none())
    }

    async fn check_quota(&self, id: &str, record: &ProblemRecord) -> Result<(), ProblemError> {
        let (mut count, mut bytes) = (1, record.bytes);
        for (other_id, other) in &self.records().await?.lock().current {
            if let Some(other) = other.as_ref().ok().filter(|other| other.owner == record.owner && other_id != id) {
                count += 1;
                bytes += other.bytes;
            }
        }
        let limits = &self.0.settings.problems;
        for (amount, what, limit) in
            [(count, "problems", limits.per_token), (bytes, "bytes of problems", limits.token_size)]
        {
            if amount > limit.max {
                let owner = &record.owner;
                return Err(ProblemError::Quota(format!(
                    "the token {owner} would have {amount} {what}, and the limit is {limit}"
                )));
            }
        }
        Ok(())
    }

    /// Stores or deletes a record, in the store and in memory. Both happen even if this future is dropped.
    async fn write(
        &self,
        id: &str,
        record: Option<ProblemRecord>,
        staged: Staged,
        changing: OwnedMutexGuard<()>,
    ) -> Result<(), ProblemError> {
        let (service, id) = (self.0.clone(), id.to_owned());
        let write = spawn_blocking(move || {
            let _syncing = service.syncing.lock();
            // A write that fails may have been carried out, and a sweep must then know of it.
            service.index.write(&id, record.as_ref()).inspect_err(|_| service.records.lock().term = None)?;
            let mut records = service.records.lock();
            let former = match record {
                Some(record) => records.current.insert(id, Ok(Arc::new(record))),
                None => records.current.remove(&id),
            };
            records.replaced.extend(former.and_then(Result::ok).as_ref().map(Arc::downgrade));
            drop((records, staged, changing));
            Ok(())
        });
        write.await?
    }

    pub(super) async fn records(&self) -> Result<&Mutex<Records>, ProblemError> {
        let term = Some(self.0.stores.term_number().map_err(ProblemError::Outage)?);
        if self.0.records.lock().term != term {
            let service = self.0.clone();
            spawn_blocking(move || service.load_records(term)).await??;
        }
        Ok(&self.0.records)
    }

    pub(super) async fn definition(&self, version: BlobId) -> io::Result<Definition> {
        let encoded = self.0.blobs.read_verified(version).await?;
        let decoded = spawn_blocking(move || stored::decode(&encoded)).await?;
        decoded.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.to_string()))
    }
}

pub(super) fn check_shared_with(names: Option<&[String]>) -> Result<(), InvalidField> {
    let names = names.unwrap_or_default();
    if names.len() > MAX_SHARED_WITH {
        return Err(InvalidField::new("sharedWith", format!("takes at most {MAX_SHARED_WITH} names")));
    }
    names
        .iter()
        .enumerate()
        .try_for_each(|(index, name)| InvalidField::check_name(&format!("sharedWith[{index}]"), name))
}
