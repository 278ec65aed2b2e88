//! The place that holds all namespaces: a directory, or a prefix of a bucket.

use std::{
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use tokio::time::timeout;
use url::Url;

use super::{
    directory::Directory,
    gate::Gate,
    handle::{Blobs, Namespace},
    health::{Health, unreachable},
    objects::Objects,
    s3::Bucket,
};
use crate::{
    config::{DataDir, Settings, write_atomically},
    store::error::StoreError,
};

const FORMAT: &str = "1";
const FORMAT_NOTE: &str = "format";
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// Where the blobs are. Beside the namespaces it has notes: short texts about the store itself.
#[derive(Clone)]
pub struct Location {
    place: Place,
    /// Its path or URL, which holds no secret.
    pub name: String,
    pub health: Health,
}

#[derive(Clone)]
enum Place {
    Directory(PathBuf),
    /// Blobs are staged in the local directory.
    Bucket(Bucket, PathBuf),
}

impl Location {
    pub fn of_directory(root: PathBuf) -> Self {
        Self { name: root.display().to_string(), place: Place::Directory(root), health: Health::default() }
    }

    /// Reads `TIDEPOOL_BLOB_URL`, and touches nothing yet.
    pub fn of_url(url: &str, settings: &Settings, data: &DataDir) -> anyhow::Result<Self> {
        const EXPECTED: &str = "it must be a URL such as s3://bucket/prefix or file:///directory";
        ensure!(
            !url.contains(['?', '#']) && (!url.contains('@') || url.to_lowercase().starts_with("file:///")),
            "it takes no credentials or parameters: those go into TIDEPOOL_S3_ACCESS_KEY_ID and its neighbours"
        );
        let url = Url::parse(url).ok().context(EXPECTED)?;
        match url.scheme() {
            "file" => Ok(Self::of_directory(url.to_file_path().ok().context(EXPECTED)?)),
            "s3" => {
                let health = Health::default();
                let bucket = Bucket::new(&url, &settings.blobs, settings.database.timeout, health.clone())?;
                Ok(Self { place: Place::Bucket(bucket, data.path().join("staging")), name: url.into(), health })
            }
            _ => bail!(EXPECTED),
        }
    }

    /// Makes a new store, or checks the format of the one that is there.
    pub async fn prepare(&self) -> anyhow::Result<()> {
        match self.read_note(FORMAT_NOTE).await? {
            None => Ok(self.write_note(FORMAT_NOTE, FORMAT).await?),
            Some(format) if format == FORMAT => Ok(()),
            Some(format) => bail!("it has format {format:.20}, and this release of Tidepool reads format {FORMAT}"),
        }
    }

    pub async fn read_note(&self, name: &str) -> io::Result<Option<String>> {
        let read = match &self.place {
            Place::Directory(root) => tokio::fs::read(root.join(name)).await.map(Into::into),
            Place::Bucket(bucket, _) => bucket.read_named(name).await,
        };
        match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => Ok(Some(crate::text::decode_lossy(&read?).trim().into())),
        }
    }

    pub async fn write_note(&self, name: &str, text: &str) -> io::Result<()> {
        let line = format!("{text}\n");
        match &self.place {
            Place::Directory(root) => {
                make_directory(root).and_then(|()| write_atomically(&root.join(name), line.as_bytes()))
            }
            Place::Bucket(bucket, _) => bucket.write_named(name, line.into()).await,
        }
    }

    fn objects(&self, namespace: Namespace) -> Box<dyn Objects> {
        match &self.place {
            Place::Directory(root) => Box::new(Directory(root.join(namespace.name()))),
            Place::Bucket(bucket, _) => Box::new(bucket.below(namespace.name())),
        }
    }

    /// Whether any namespace has a blob.
    pub async fn has_blobs(&self) -> io::Result<bool> {
        for namespace in Namespace::ALL {
            match self.objects(namespace).list().await {
                Ok(ids) if !ids.is_empty() => return Ok(true),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Opens a namespace, and changes none of its content. Clones share their pins, so a process opens it once.
    pub fn open(&self, namespace: Namespace, gate: Gate) -> io::Result<Blobs> {
        let staging = match &self.place {
            Place::Directory(root) => root.join(namespace.name()).join("staging"),
            Place::Bucket(_, staging) => staging.join(namespace.name()),
        };
        make_directory(&staging)?;
        Ok(Blobs::new(self.objects(namespace), staging, gate, self.health.clone()))
    }

    /// Keeps `health` up to date. This never returns.
    pub async fn probe_for_ever(self, patience: Duration) {
        loop {
            let _ = timeout(PROBE_INTERVAL, self.health.doubted()).await;
            self.probe(patience).await;
        }
    }

    /// Brings `health` up to date.
    pub async fn probe(&self, patience: Duration) {
        self.health.record(match timeout(patience, self.read_note(FORMAT_NOTE)).await {
            Ok(Ok(Some(_))) => Ok(()),
            Ok(Ok(None)) => Err(unreachable("it has been emptied, or is not mounted")),
            Ok(Err(error)) => Err(StoreError::outage_in(&error).cloned().unwrap_or_else(|| unreachable(&error))),
            Err(_) => Err(unreachable(format_args!("it has not answered for {} s", patience.as_secs()))),
        });
    }
}

fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
