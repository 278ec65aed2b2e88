//! Makes a backup, beside a server that goes on serving.
//!
//! Sweeps are held first, the indexes are read next, and the blobs last. So every blob that an index names is there.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, Write},
};

use anyhow::Context;
use futures_util::TryStreamExt;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use uuid::Uuid;

use super::{
    format::{Entry, SECRETS, Writer},
    summary::Summary,
};
use crate::{
    config::Settings,
    model::{Environment, blob::BlobId, stored},
    store::{
        binary::Binary,
        blobs::{Namespace, hold_sweeps},
        documents::Documents,
        environment_files,
        postgres::{Kind, Snapshot},
        problems::ProblemIndex,
        runs,
        stores::Stores,
        tokens::{self, TokenStore},
        workspaces,
    },
};

/// Takes each entry. Its error ends the reading.
type Sink<'a> = &'a mut dyn FnMut(Entry) -> anyhow::Result<()>;

/// Writes a backup to `file`. `in_engine` has the environments, if an engine keeps them.
pub fn make(
    settings: &Settings,
    stores: &Stores,
    in_engine: Option<Vec<Environment>>,
    file: impl Write,
) -> anyhow::Result<Summary> {
    let (mut writer, mut summary) = (Writer::new(file)?, Summary::default());
    let (mut lost_results, mut uncopied) = (0, HashMap::new());
    let mut write = |entry: Entry| {
        summary.count(&entry);
        match &entry {
            Entry::Run(run) if run.outcome.as_ref().is_some_and(|outcome| outcome.0.is_empty()) => lost_results += 1,
            Entry::Workspace(entry) => {
                uncopied.extend(entry.content.as_ref().map(|blob| (blob.id, entry.key.name.clone())))
            }
            Entry::Blob { namespace: Namespace::Workspaces, id } => _ = uncopied.remove(id),
            _ => {}
        }
        Ok(writer.write(&entry)?)
    };
    write(Entry::Begin { id: Uuid::new_v4(), time: Timestamp::now() })?;
    for environment in in_engine.iter().flatten() {
        write(Entry::Environment { id: environment.spec.id, text: stored::encode(environment) })?;
    }
    let source = Source::open(settings, stores)?;
    source.read_indexes(&mut |entry| match entry {
        Entry::Environment { .. } if in_engine.is_some() => Ok(()),
        entry => write(entry),
    })?;
    let damaged = Handle::current().block_on(read_blobs(stores, &mut write))?;
    source.close()?;
    writer.finish()?;
    summary.warnings.extend(damaged.iter().map(|id| format!("blob {id} is damaged, and was copied as it is")));
    summary.warnings.extend(uncopied.values().map(|name| format!("the store has lost the files of workspace {name}")));
    summary
        .warnings
        .extend((lost_results > 0).then(|| format!("the store has lost the results of {lost_results} runs")));
    Ok(summary)
}

/// A store that is being read. No blob is deleted meanwhile.
pub(super) struct Source<'a> {
    settings: &'a Settings,
    stores: &'a Stores,
    view: View,
}

enum View {
    Directory { _hold: File },
    Database(Snapshot),
}

impl<'a> Source<'a> {
    pub fn open(settings: &'a Settings, stores: &'a Stores) -> anyhow::Result<Self> {
        let view = match stores.postgres() {
            Some(postgres) => View::Database(postgres.block_on(postgres.snapshot())?),
            None => View::Directory { _hold: hold_sweeps(stores.data())? },
        };
        Ok(Self { settings, stores, view })
    }

    /// Reads all but the blobs. Runs come first, so that a data directory's other files are no older than they are.
    pub fn read_indexes(&self, sink: Sink) -> anyhow::Result<()> {
        let (runtime, directory) = (Handle::current(), self.stores.data().path());
        let each_run = |run| sink(Entry::Run(Box::new(run)));
        let (enabled, workspaces) = match &self.view {
            View::Database(snapshot) => (
                runtime.block_on(runs::postgres::export(snapshot, &self.stores.blobs(Namespace::Outputs), each_run))?,
                runtime.block_on(workspaces::postgres::export(snapshot))?,
            ),
            View::Directory { .. } => {
                let has_content = !runtime.block_on(self.stores.blobs(Namespace::Workspaces).list())?.is_empty();
                (runs::sqlite::export(directory, each_run)?, workspaces::sqlite::export(directory, has_content)?)
            }
        };
        sink(Entry::Queue { enabled })?;
        workspaces.into_iter().try_for_each(|entry| sink(Entry::Workspace(Box::new(entry))))?;
        self.documents(Kind::Problem)?.into_iter().try_for_each(|(id, text)| sink(Entry::Problem { id, text }))?;
        for (name, text) in self.documents(Kind::Environment)? {
            name.parse().map_or(Ok(()), |id| sink(Entry::Environment { id, text }))?;
        }
        self.documents(Kind::Tokens)?.into_values().try_for_each(|text| sink(Entry::Tokens { text }))?;
        self.documents(Kind::Secret)?.into_iter().try_for_each(|(name, text)| sink(Entry::Secret { name, text }))
    }

    fn documents(&self, kind: Kind) -> anyhow::Result<BTreeMap<String, String>> {
        let (runtime, stores) = (Handle::current(), self.stores);
        match (&self.view, kind) {
            (View::Database(snapshot), _) => Ok(runtime.block_on(snapshot.documents(kind))?),
            (_, Kind::Problem) => read_files(&ProblemIndex::open(stores)?.0, "problem"),
            (_, Kind::Environment) => match environment_files::directory(self.settings, stores.data()) {
                directory if directory.exists() => read_files(&Documents::Directory(directory), "environment"),
                _ => Ok(BTreeMap::new()),
            },
            (_, Kind::Tokens) => {
                Ok(TokenStore::new(stores).load_text()?.map(|text| (tokens::NAME.into(), text)).into_iter().collect())
            }
            (_, Kind::Secret | Kind::Note) => {
                let mut found = BTreeMap::new();
                for name in SECRETS {
                    let text = runtime.block_on(stores.note(name)).with_context(|| format!("cannot read {name}"))?;
                    found.extend(text.map(|text| (name.into(), text)));
                }
                Ok(found)
            }
        }
    }

    /// Fails if the hold on the blobs has not lasted.
    pub fn close(self) -> anyhow::Result<()> {
        match self.view {
            View::Database(snapshot) => Ok(Handle::current().block_on(snapshot.close())?),
            View::Directory { .. } => Ok(()),
        }
    }
}

fn read_files(files: &Documents, what: &str) -> anyhow::Result<BTreeMap<String, String>> {
    let readable = |(name, text): (String, Result<String, String>)| match text {
        Ok(text) => Ok((name, text)),
        Err(cause) => anyhow::bail!("cannot read {what} {name}: {cause}"),
    };
    files.load()?.into_iter().map(readable).collect()
}

/// Reads the blobs of problems and workspaces, and returns those whose content is not what their id says.
async fn read_blobs(stores: &Stores, sink: Sink<'_>) -> anyhow::Result<Vec<BlobId>> {
    let mut damaged = Vec::new();
    for namespace in [Namespace::Problems, Namespace::Workspaces] {
        let blobs = stores.blobs(namespace);
        for id in blobs.list().await? {
            let mut chunks = match blobs.stream_unchecked(id).await {
                // A deletion was under way when the sweeps were held, so no index names this blob.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                chunks => chunks.with_context(|| format!("cannot read blob {id}"))?,
            };
            let mut hash = Sha256::new();
            while let Some(chunk) = chunks.try_next().await.with_context(|| format!("cannot read blob {id}"))? {
                hash.update(&chunk);
                sink(Entry::Chunk(Binary(chunk)))?;
            }
            sink(Entry::Blob { namespace, id })?;
            damaged.extend((BlobId(hash.finalize().into()) != id).then_some(id));
        }
    }
    Ok(damaged)
}
