//! Opens what the settings choose: the data directory alone, or PostgreSQL and a blob store beside it.

use std::{io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    blobs::{Blobs, Gate, Location, Namespace},
    error::StoreError,
    postgres::{Kind, Postgres},
    runs::{self, RunStore},
    workspaces::{self, WorkspaceIndex},
};
use crate::config::{DataDir, Settings, write_atomically};

/// The note that has an id of the store, and the blob store's note that says to which store it belongs.
const STORE_ID: &str = "store-id";
/// The note that the store has a blob store, so that an empty one is the wrong one.
const HAS_BLOB_STORE: &str = "has-blob-store";

/// All stores of a process. It is cheap to clone.
#[derive(Clone)]
pub struct Stores(Arc<Shared>);

struct Shared {
    data: DataDir,
    postgres: Option<Postgres>,
    location: Location,
    /// `None` for a blob store in the data directory, which is not probed.
    probe_timeout: Option<Duration>,
    /// In the order of `Namespace::ALL`.
    namespaces: Vec<Blobs>,
}

impl Stores {
    /// Connects, and checks that the stores belong together. It changes nothing that another server may be using.
    pub async fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Self> {
        let location = match (&settings.blobs.url, &settings.database.url) {
            (Some(url), _) => Location::of_url(url.expose(), settings, data).context("cannot use TIDEPOOL_BLOB_URL")?,
            // What the directory has stored for itself stays as it is.
            (None, Some(_)) => Location::of_directory(data.path().join("database/blobs")),
            (None, None) => Location::of_directory(data.path().join("blobs")),
        };
        let postgres = match &settings.database.url {
            Some(url) => Some(Postgres::open(url.expose(), &settings.database).await?),
            None => None,
        };
        let context = || format!("cannot use the blob store {} (TIDEPOOL_BLOB_URL)", location.name);
        let gate = Gate::new(data, postgres.as_ref());
        let namespaces = Namespace::ALL.iter().map(|namespace| location.open(*namespace, gate.clone()));
        let namespaces = namespaces.collect::<io::Result<_>>().with_context(context)?;
        let probe_timeout = settings.blobs.url.is_some().then_some(settings.database.timeout);
        let stores = Self(Arc::new(Shared {
            data: data.clone(),
            postgres,
            location: location.clone(),
            probe_timeout,
            namespaces,
        }));
        if settings.blobs.url.is_some() || stores.postgres().is_some() {
            stores.pair(settings.blobs.url.is_some()).await.with_context(context)?;
        } else {
            let problem = "the blobs of this data directory are elsewhere: set TIDEPOOL_BLOB_URL as it was";
            ensure!(stores.note(HAS_BLOB_STORE).await?.is_none(), problem);
        }
        location.prepare().await.with_context(context)?;
        if let Some(patience) = probe_timeout {
            tokio::spawn(location.clone().probe_for_ever(patience));
        }
        Ok(stores)
    }

    /// Marks a new blob store as this store's, and refuses any other. A sweep would empty one that belongs to another
    /// store, and one that is new would lack what this store refers to.
    async fn pair(&self, is_configured: bool) -> anyhow::Result<()> {
        let location = &self.0.location;
        // A process that pairs them meanwhile writes these in the opposite order.
        let was_paired = self.note(HAS_BLOB_STORE).await?.is_some();
        let mut owner = location.read_note(STORE_ID).await?;
        let id = self.read_or_create(Kind::Note, STORE_ID, Uuid::new_v4().to_string()).await?;
        if owner.is_none() && !was_paired {
            let own = Location::of_directory(self.data().path().join("blobs"));
            ensure!(
                self.postgres().is_some() || !own.has_blobs().await?,
                "the data directory has blobs of its own: move them with `tidepool backup` and `tidepool restore`"
            );
            if !location.has_blobs().await? {
                location.write_note(STORE_ID, &id).await?;
            }
            owner = Some(location.read_note(STORE_ID).await?.unwrap_or_default());
        }
        let store = if self.postgres().is_some() { "database" } else { "data directory" };
        match owner {
            Some(owner) if owner == id => Ok(self.read_or_create(Kind::Note, HAS_BLOB_STORE, id).await.map(drop)?),
            Some(_) => {
                bail!("it belongs to another {store}: name an empty one, or the one that belongs to this {store}")
            }
            None if is_configured => bail!("it is not the one that this {store} has been used with"),
            None => bail!("this database has been used with another one, which all servers and workers must share"),
        }
    }

    pub fn data(&self) -> &DataDir {
        &self.0.data
    }

    pub fn postgres(&self) -> Option<&Postgres> {
        self.0.postgres.as_ref()
    }

    pub fn blobs(&self, namespace: Namespace) -> Blobs {
        self.0.namespaces[namespace as usize].clone()
    }

    /// Where things are stored, for messages.
    pub fn describe(&self) -> String {
        let (directory, blobs) = (self.data().path(), &self.0.location.name);
        match self.postgres() {
            Some(postgres) => format!("the database {} and {blobs}", postgres.describe()),
            None if Path::new(blobs).starts_with(directory) => directory.display().to_string(),
            None => format!("{} and {blobs}", directory.display()),
        }
    }

    /// A warning if the data directory has runs of its own, which a database hides.
    pub fn unused_runs(&self) -> Option<String> {
        let file = self.data().path().join("runs.db");
        let advice = "move what it holds with `tidepool backup` and `tidepool restore`, or else remove it";
        (self.postgres().is_some() && file.exists())
            .then(|| format!("{} is not used beside a database: {advice}", file.display()))
    }

    /// Records that a database has taken the place of the data directory's own tokens, and refuses to go back to
    /// those unasked. They include the ones that have been revoked since.
    pub fn guard_against_stale_tokens(&self) -> anyhow::Result<()> {
        let mark = self.data().path().join("uses-database");
        if self.postgres().is_some() {
            return std::fs::write(&mark, "").with_context(|| format!("cannot write {}", mark.display()));
        }
        ensure!(
            !mark.exists(),
            "this data directory was last used with a database: set TIDEPOOL_DATABASE_URL, or remove {} to go back to \
             the directory's own runs and tokens, revoked ones included",
            mark.display()
        );
        Ok(())
    }

    /// Why the blob store is away, if it is. Answers from memory.
    pub fn blob_outage(&self) -> Option<StoreError> {
        self.0.location.health.outage()
    }

    /// Like `blob_outage`, after asking the blob store now.
    pub async fn check_blobs(&self) -> Result<(), StoreError> {
        if let Some(patience) = self.0.probe_timeout {
            self.0.location.probe(patience).await;
        }
        self.blob_outage().map_or(Ok(()), Err)
    }

    /// Waits until this server leads the database, and returns what tells when that is over. Without a database it
    /// returns at once, since the lock on a data directory is never lost.
    pub async fn leading(&self) -> CancellationToken {
        match self.postgres() {
            Some(postgres) => postgres.next_term().await.ended().child_token(),
            None => CancellationToken::new(),
        }
    }

    /// A number that changes whenever another server may have written. It fails for a database's standby.
    pub fn term_number(&self) -> Result<i64, StoreError> {
        self.postgres().map_or(Ok(0), |postgres| Ok(postgres.own_term()?.number()))
    }

    /// Opens the runs for the active server. With a database, that holds for its present term.
    pub async fn open_runs(&self) -> anyhow::Result<RunStore> {
        let Some(postgres) = self.postgres() else {
            let (directory, health) = (self.data().path().to_owned(), self.0.location.health.clone());
            return spawn_blocking(move || runs::sqlite::open(&directory, health)).await?;
        };
        Ok(runs::postgres::open(postgres.clone(), Some(postgres.own_term()?), self.blobs(Namespace::Outputs)))
    }

    /// The database's runs, for a process that only reads them.
    pub fn run_reader(&self) -> Option<RunStore> {
        Some(runs::postgres::open(self.postgres()?.clone(), None, self.blobs(Namespace::Outputs)))
    }

    /// Opens the index of workspaces for the active server.
    pub async fn open_workspaces(&self) -> io::Result<WorkspaceIndex> {
        match self.postgres() {
            Some(postgres) => Ok(workspaces::postgres::open(postgres.clone())),
            None => {
                let has_content = !self.blobs(Namespace::Workspaces).list().await?.is_empty();
                workspaces::sqlite::open(self.data().path(), has_content).await
            }
        }
    }

    /// Reads a secret that all servers share. The first one stores `new`, or what its file `name` holds.
    pub async fn secret(&self, name: &str, new: String) -> anyhow::Result<String> {
        let file = self.data().path().join(name);
        let own = crate::text::read(&file).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let place =
            if self.postgres().is_some() { format!("the database's {name}") } else { file.display().to_string() };
        let secret = self.read_or_create(Kind::Secret, name, own.unwrap_or(new)).await;
        secret.with_context(|| format!("cannot read or write {place}"))
    }

    async fn read_or_create(&self, kind: Kind, name: &str, new: String) -> io::Result<String> {
        match self.postgres() {
            Some(postgres) => Ok(postgres.read_or_create(kind, name, new).await?),
            None => self.data().read_or_create(name, || new),
        }
    }

    /// Reads a fact about the store itself. In a data directory that is a file of its own, as a secret is.
    pub(super) async fn note(&self, name: &str) -> io::Result<Option<String>> {
        match self.postgres() {
            Some(postgres) => Ok(postgres.document(Kind::Note, name).await?),
            None => Location::of_directory(self.data().path().into()).read_note(name).await,
        }
    }

    /// Replaces or deletes a secret or a note. The caller leads.
    pub(super) async fn write(&self, kind: Kind, name: &str, text: Option<&str>) -> io::Result<()> {
        let file = self.data().path().join(name);
        match (self.postgres(), text) {
            (Some(postgres), _) => Ok(postgres.write_document(kind, name, text).await?),
            (None, Some(text)) => write_atomically(&file, format!("{text}\n").as_bytes()),
            (None, None) => super::read::remove_durably(&file),
        }
    }
}
