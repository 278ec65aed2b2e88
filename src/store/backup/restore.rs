//! Fills an empty store from a backup.
//!
//! The whole file is checked before anything is written. A note then marks the store until the last entry is in. No
//! server starts on a marked store, and a second restore of the same backup goes on where the first one stopped.

use std::{
    fs::{self, File},
    io::{Seek, Write},
};

use anyhow::{Context, bail, ensure};
use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};
use tokio::{runtime::Handle, time::timeout};
use uuid::Uuid;

use super::{
    format::{Entry, Reader, SECRETS},
    make::Source,
    summary::Summary,
};
use crate::{
    config::Settings,
    model::{Environment, InvalidField, blob::BlobId, run::Seq, stored},
    store::{
        blobs::{BlobWriter, Namespace},
        documents::Documents,
        environment_files,
        postgres::{Candidate, Kind, TakeOver},
        problems::ProblemIndex,
        runs::{RunCopy, RunStore},
        stores::Stores,
        tokens::TokenStore,
        workspaces::{WorkspaceEntry, WorkspaceIndex},
    },
};

/// The note that has the id of the backup that is being restored.
const RESTORING: &str = "restoring";
/// The most runs or workspaces, and about the most bytes, in one write.
const BATCH_ENTRIES: usize = 200;
const BATCH_BYTES: usize = 4 << 20;

/// Stores an environment in an engine.
pub type EngineEnvironments<'a> = &'a dyn Fn(&Environment) -> anyhow::Result<()>;

/// Fails if the store holds only a part of a backup.
pub async fn require_no_unfinished_restore(stores: &Stores) -> anyhow::Result<()> {
    let problem = "a restore into this store is under way or was interrupted: let it finish, or run it again";
    ensure!(stores.note(RESTORING).await?.is_none(), problem);
    Ok(())
}

/// A file that has been read to its end, and is whole.
pub struct Backup {
    file: File,
    id: Uuid,
    pub summary: Summary,
    /// Those that can be read.
    pub environments: Vec<Environment>,
}

impl Backup {
    pub fn verify(file: File) -> anyhow::Result<Self> {
        let (mut reader, mut summary) = (Reader::new(&file)?, Summary::default());
        let (mut id, mut environments, mut is_valid) = (None, Vec::new(), true);
        let mut hash = Sha256::new();
        while let Some(entry) = reader.next()? {
            summary.count(&entry);
            // These names become those of files.
            match entry {
                Entry::Begin { id: own, .. } => id = Some(own),
                Entry::Secret { name, .. } => is_valid &= SECRETS.contains(&name.as_str()),
                Entry::Problem { id, .. } => is_valid &= InvalidField::check_name("id", &id).is_ok(),
                Entry::Environment { text, .. } => environments.extend(stored::decode(&text).ok()),
                Entry::Chunk(chunk) => hash.update(&chunk.0),
                Entry::Blob { id, .. } => {
                    let is_damaged = BlobId(std::mem::take(&mut hash).finalize().into()) != id;
                    let warning = || format!("blob {id} was damaged before the backup, so what needs it will lack it");
                    summary.warnings.extend(is_damaged.then(warning));
                }
                _ => {}
            }
        }
        drop(reader);
        let id = id.filter(|_| is_valid).context("it has an entry that no store can hold")?;
        Ok(Self { file, id, summary, environments })
    }

    /// Writes all of it into `stores`, and its environments into the `engine` if there is one.
    pub fn restore(
        &self,
        settings: &Settings,
        stores: &Stores,
        engine: Option<EngineEnvironments>,
    ) -> anyhow::Result<()> {
        let runtime = Handle::current();
        ensure!(stores.data().try_lock()?, "a server is running on {}: stop it first", stores.data().path().display());
        self.require_empty(settings, stores)?;
        let candidate = runtime.block_on(take_lead(settings, stores))?;
        let restored = (|| {
            // A server may have stored something until the lead was taken.
            self.require_empty(settings, stores)?;
            runtime.block_on(stores.write(Kind::Note, RESTORING, Some(&self.id.to_string())))?;
            self.write_entries(settings, stores, engine)
                .context("the store is filled only in part: run the same restore again to finish it")?;
            Ok(runtime.block_on(stores.write(Kind::Note, RESTORING, None))?)
        })();
        candidate.inspect(|candidate| runtime.block_on(candidate.step_down()));
        restored
    }

    fn require_empty(&self, settings: &Settings, stores: &Stores) -> anyhow::Result<()> {
        if let Some(id) = Handle::current().block_on(stores.note(RESTORING))? {
            ensure!(
                id == self.id.to_string(),
                "the store holds a part of another backup: finish that, or name an empty store"
            );
            return Ok(());
        }
        let mut found = Summary::default();
        Source::open(settings, stores)?.read_indexes(&mut |entry| {
            found.count(&entry);
            ensure!(
                found.is_empty(),
                "the store is not empty: name a new data directory, or a new database and blob store"
            );
            Ok(())
        })
    }

    fn write_entries(
        &self,
        settings: &Settings,
        stores: &Stores,
        engine: Option<EngineEnvironments>,
    ) -> anyhow::Result<()> {
        let mut file = &self.file;
        file.rewind()?;
        let (mut reader, mut target) = (Reader::new(file)?, Target::open(settings, stores)?);
        while let Some(entry) = reader.next()? {
            if engine.is_none() || !matches!(entry, Entry::Environment { .. }) {
                target.write(entry)?;
            }
        }
        target.flush()?;
        engine.map_or(Ok(()), |store| self.environments.iter().try_for_each(store))
    }
}

/// Leads the database, if there is one, so that no server writes meanwhile.
async fn take_lead(settings: &Settings, stores: &Stores) -> anyhow::Result<Option<Candidate>> {
    let Some(postgres) = stores.postgres() else { return Ok(None) };
    let candidate = Candidate::new(postgres.clone(), stores.data().server_id(), settings.database.lease_time);
    let term = match candidate.try_lead(TakeOver::IfFree).await? {
        Some(term) => term,
        None => match timeout(settings.database.lease_time * 2, candidate.await_lead()).await {
            Ok(term) => term?,
            Err(_) => bail!("a server is running on this database: stop it first"),
        },
    };
    candidate.keep(term);
    Ok(Some(candidate))
}

/// The store that is being filled. Writing an entry that it has already changes nothing.
struct Target<'a> {
    stores: &'a Stores,
    environments: Documents,
    problems: ProblemIndex,
    runs: RunStore,
    workspaces: WorkspaceIndex,
    /// The last run that an interrupted restore has stored.
    last_seq: Seq,
    unwritten_runs: Vec<RunCopy>,
    unwritten_workspaces: Vec<WorkspaceEntry>,
    /// The chunks so far. They are staged on the disk that all namespaces share.
    blob: Option<BlobWriter>,
}

impl<'a> Target<'a> {
    fn open(settings: &Settings, stores: &'a Stores) -> anyhow::Result<Self> {
        let runtime = Handle::current();
        let environments = match stores.postgres() {
            Some(postgres) => Documents::Database(postgres.clone(), Kind::Environment),
            None => {
                let directory = environment_files::directory(settings, stores.data());
                fs::create_dir_all(&directory)?;
                Documents::Directory(directory)
            }
        };
        let runs = runtime.block_on(stores.open_runs())?;
        Ok(Self {
            stores,
            environments,
            problems: ProblemIndex::open(stores)?,
            workspaces: runtime.block_on(stores.open_workspaces())?,
            last_seq: runtime.block_on(runs.backlog())?.last_seq,
            runs,
            unwritten_runs: Vec::new(),
            unwritten_workspaces: Vec::new(),
            blob: None,
        })
    }

    fn write(&mut self, entry: Entry) -> anyhow::Result<()> {
        let runtime = Handle::current();
        match entry {
            Entry::Secret { name, text } => runtime.block_on(self.stores.write(Kind::Secret, &name, Some(&text)))?,
            Entry::Tokens { text } => TokenStore::new(self.stores).save_text(&text)?,
            Entry::Environment { id, text } => self.environments.write(&id.to_string(), Some(&text))?,
            Entry::Problem { id, text } => self.problems.0.write(&id, Some(&text))?,
            Entry::Workspace(entry) => self.unwritten_workspaces.push(*entry),
            Entry::Run(run) if run.seq > self.last_seq => self.unwritten_runs.push(*run),
            Entry::Queue { enabled } => runtime.block_on(self.runs.set_enabled(enabled))?,
            Entry::Chunk(chunk) => {
                let mut blob = self.take_blob()?;
                blob.write_all(&chunk.0)?;
                self.blob = Some(blob);
            }
            Entry::Blob { namespace, .. } => {
                drop(runtime.block_on(self.stores.blobs(namespace).commit(self.take_blob()?))?);
            }
            Entry::Run(_) | Entry::Begin { .. } | Entry::End => {}
        }
        let bytes: usize = self.unwritten_runs.iter().map(RunCopy::bytes).sum();
        if self.unwritten_runs.len() + self.unwritten_workspaces.len() >= BATCH_ENTRIES || bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn take_blob(&mut self) -> std::io::Result<BlobWriter> {
        self.blob.take().map_or_else(|| self.stores.blobs(Namespace::Problems).writer(), Ok)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        let (runs, workspaces) =
            (std::mem::take(&mut self.unwritten_runs), std::mem::take(&mut self.unwritten_workspaces));
        Handle::current().block_on(async {
            self.runs.import(runs).await?;
            try_join_all(workspaces.iter().map(|entry| self.workspaces.put(entry))).await?;
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::backup::format::Writer;

    #[test]
    fn a_blob_whose_content_is_not_what_its_id_says_is_named_in_a_warning() {
        let (damaged, whole) = (BlobId([7; 32]), BlobId(Sha256::digest(b"ab").into()));
        let mut file = tempfile::tempfile().unwrap();
        let mut writer = Writer::new(&mut file).unwrap();
        writer.write(&Entry::Begin { id: Uuid::nil(), time: jiff::Timestamp::UNIX_EPOCH }).unwrap();
        for id in [damaged, whole] {
            writer.write(&Entry::Chunk(b"a".to_vec().into())).unwrap();
            writer.write(&Entry::Chunk(b"b".to_vec().into())).unwrap();
            writer.write(&Entry::Blob { namespace: Namespace::Problems, id }).unwrap();
        }
        writer.finish().unwrap();
        file.rewind().unwrap();
        let warnings = Backup::verify(file).unwrap().summary.warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(&damaged.to_string()), "{warnings:?}");
    }
}
