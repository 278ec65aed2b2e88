//! The directory in which a server keeps what it stores, and the lock on it.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};

const FORMAT: &str = "1";

/// An opened data directory, whose format this build can read.
#[derive(Clone, Debug)]
pub struct DataDir {
    path: PathBuf,
    server_id: String,
    lock: Arc<File>,
}

impl DataDir {
    /// The configured directory, or the user's XDG data directory.
    pub fn locate(configured: Option<&Path>) -> anyhow::Result<PathBuf> {
        let xdg = || std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let default = || Some(xdg().or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("tidepool"));
        configured.map(Path::to_owned).or_else(default).context("there is no home directory: set TIDEPOOL_DATA_DIR")
    }

    /// Makes the directory, private to this user, if it is missing. Takes no lock.
    pub fn open(configured: Option<&Path>) -> anyhow::Result<Self> {
        let path = Self::locate(configured)?;
        Self::open_at(&path)
            .with_context(|| format!("cannot use the data directory {} (TIDEPOOL_DATA_DIR)", path.display()))
    }

    fn open_at(path: &Path) -> anyhow::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let path = path.canonicalize()?;
        let format = read_or_create(&path.join("format"), || FORMAT.into())?;
        if format != FORMAT {
            bail!("it has format {format}, and this release of Tidepool reads format {FORMAT}");
        }
        let server_id = read_or_create(&path.join("server-id"), || uuid::Uuid::new_v4().to_string())?;
        let server_id = uuid::Uuid::try_parse(&server_id).context("its file server-id must hold a UUID")?.to_string();
        let lock = Arc::new(File::options().create(true).append(true).open(path.join("lock"))?);
        Ok(Self { path, server_id, lock })
    }

    /// Its path, which is absolute and free of links.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A UUID that stays the same for every server on this directory.
    pub fn server_id(&self) -> &str {
        &self.server_id
    }

    /// Takes the lock if it is free, and tells whether this server holds it. The lock is kept until the server exits.
    pub fn try_lock(&self) -> io::Result<bool> {
        match self.lock.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Waits until this server holds the lock.
    pub async fn lock(&self) -> io::Result<()> {
        while !self.try_lock()? {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Reads the file `name`, or creates it. If several servers do that at once, all get the same text.
    pub fn read_or_create(&self, name: &str, make: impl FnOnce() -> String) -> io::Result<String> {
        read_or_create(&self.path.join(name), make)
    }
}

fn read_or_create(path: &Path, make: impl FnOnce() -> String) -> io::Result<String> {
    if !path.exists() {
        match staged(path, format!("{}\n", make()).as_bytes())?.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => return Err(failure.error),
            _ => {}
        }
    }
    Ok(crate::text::read(path)?.trim().into())
}

/// Replaces a file, with mode 0600, so that a crash or a power cut leaves the old or the new one.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    staged(path, content)?.persist(path)?;
    File::open(parent(path))?.sync_all()
}

fn staged(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(parent(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
