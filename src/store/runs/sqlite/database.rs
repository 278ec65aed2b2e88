//! The SQLite file that holds runs, and the threads that use it.
//!
//! One thread writes. Whatever arrives while it waits for the disk goes into its next transaction,
//! so many runs share one `fsync`. Reads have threads of their own and never wait for it.

use std::{
    fs::File,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::{Arc, OnceLock, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::{
    files::{self, Files},
    listing,
    reserve::{self, Reserve},
};
use crate::store::error::StoreError;

pub(super) const FILE_NAME: &str = "runs.db";
/// Each script leads to the next format, starting from an empty file.
const MIGRATIONS: [&str; 4] = [
    include_str!("format_1.sql"),
    include_str!("format_2.sql"),
    include_str!("format_3.sql"),
    include_str!("format_4.sql"),
];
const FORMAT: i64 = MIGRATIONS.len() as i64;
const READERS: usize = 2;
/// The most writes, and about the most bytes, in one transaction.
const GROUP_WRITES: usize = 512;
const GROUP_BYTES: usize = 8 << 20;

/// The first sign that the file is corrupt. From then on nothing is written, since that could spread the damage.
#[derive(Clone, Default)]
struct Damage(Arc<OnceLock<StoreError>>);

impl Damage {
    fn record(&self, sign: &str) -> StoreError {
        let problem = || format!("{FILE_NAME} is corrupt ({sign:.200}). Stop the server and restore a backup");
        self.0.get_or_init(|| StoreError::OutOfService(problem())).clone()
    }

    /// Converts an error of SQLite, and records it if it is a sign of damage.
    fn convert(&self, error: rusqlite::Error) -> StoreError {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => StoreError::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => self.record(&error.to_string()),
            Some(
                ErrorCode::SystemIoFailure | ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::DatabaseBusy,
            ) => StoreError::OutOfService(error.to_string()),
            _ => StoreError::Failed(error.to_string()),
        }
    }

    /// Reads the whole file, so that damage is found before a client needs the page that it is in.
    fn search(&self, db: &Connection) {
        match db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)) {
            Ok(finding) if finding == "ok" => {}
            Ok(finding) => drop(self.record(&finding.replace('\n', " "))),
            Err(error) => drop(self.convert(error)),
        }
    }
}

/// A change that may be applied again after a rollback.
trait Write: Send {
    fn apply(&mut self, db: &Connection) -> rusqlite::Result<()>;
    fn answer(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Change<F, T> {
    change: F,
    value: Option<T>,
    reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<F: Fn(&Connection) -> rusqlite::Result<T> + Send, T: Send> Write for Change<F, T> {
    fn apply(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.value = Some((self.change)(db)?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), StoreError>) {
        let Self { reply, value, .. } = *self;
        let _ = reply.send(committed.map(|()| value.expect("it was applied before the commit")));
    }
}

struct Pending {
    write: Box<dyn Write>,
    new_bytes: usize,
}

type Read = Box<dyn FnOnce(&Connection) + Send>;

/// The open file. Its threads end when it is dropped.
pub(super) struct Database {
    writes: mpsc::Sender<Pending>,
    reads: mpsc::Sender<Read>,
    scans: mpsc::Sender<Read>,
    damage: Damage,
}

impl Database {
    /// Opens the file, and brings it to the present format. This blocks. The caller holds the data directory's lock.
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let path = directory.join(FILE_NAME);
        Self::open_at(&path).with_context(|| format!("cannot open {}", path.display()))
    }

    fn open_at(path: &Path) -> anyhow::Result<Self> {
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            files::check_may_create(path)?;
            if path.with_extension("reserve").exists() {
                tracing::warn!("{} has been removed or emptied; starting with no runs", path.display());
            }
        }
        // SQLite gives its other files the mode of this one.
        let file = File::options().create(true).read(true).append(true).mode(0o600).open(path)?;
        let mut reserve = Reserve::new(path.with_extension("reserve"));
        let db = prepare(path).or_else(|error| if reserve.release() { prepare(path) } else { Err(error) })?;
        let files = Files::watch(path, file)?;
        reserve.restore();

        let (reads, scans) = (start_readers(path, READERS)?, start_readers(path, 1)?);
        let damage = Damage::default();
        let (found, searched) = (damage.clone(), connect(path)?);
        thread::Builder::new().name("runs-check".into()).spawn(move || found.search(&searched))?;
        let (writes, waiting) = mpsc::channel();
        let writer = Writer { db, reserve, files, damage: damage.clone() };
        thread::Builder::new().name("runs-write".into()).spawn(move || writer.serve(&waiting))?;
        Ok(Self { writes, reads, scans, damage })
    }

    /// Resolves once the change is on disk. Changes are made in the order of these calls, even if
    /// the future is dropped. One with `new_bytes` is refused while the disk is full, so that the
    /// last room is left for recording what happened to the runs that are there.
    pub fn write<T, F>(&self, new_bytes: usize, change: F) -> impl Future<Output = Result<T, StoreError>> + use<T, F>
    where
        T: Send + 'static,
        F: Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let _ = self.writes.send(Pending { write: Box::new(Change { change, value: None, reply }), new_bytes });
        async { answer.await.unwrap_or(Err(StoreError::Closed)) }
    }

    /// Runs a query, which sees every write that has resolved.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.read_on(&self.reads, query).await
    }

    /// Like `read`, for a query that may pass over many rows. It holds up no `read`, and so no grading.
    pub async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.read_on(&self.scans, query).await
    }

    async fn read_on<T: Send + 'static>(
        &self,
        readers: &mpsc::Sender<Read>,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        let _ = readers.send(Box::new(move |db| {
            if !reply.is_closed() {
                let _ = reply.send(db.unchecked_transaction().and_then(|snapshot| query(&snapshot)));
            }
        }));
        answer.await.map_err(|_| StoreError::Closed)?.map_err(|error| self.damage.convert(error))
    }
}

fn start_readers(path: &Path, count: usize) -> anyhow::Result<mpsc::Sender<Read>> {
    let (reads, waiting) = mpsc::channel::<Read>();
    let waiting = Arc::new(Mutex::new(waiting));
    for _ in 0..count {
        let (db, waiting) = (connect(path)?, waiting.clone());
        db.pragma_update(None, "query_only", true)?;
        let next = move || waiting.lock().recv().ok();
        let serve = move || std::iter::from_fn(next).for_each(|read| read(&db));
        thread::Builder::new().name("runs-read".into()).spawn(serve)?;
    }
    Ok(reads)
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(10))?;
    db.set_prepared_statement_cache_capacity(64);
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY")?;
    Ok(db)
}

pub(super) fn prepare(path: &Path) -> anyhow::Result<Connection> {
    let db = connect(path)?;
    let format: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if !(0..=FORMAT).contains(&format) {
        bail!("it has format {format}, and this release of Tidepool reads format {FORMAT}");
    }
    if format == 0 {
        files::check_may_create(path)?;
    }
    db.pragma_update_and_check(None, "journal_mode", "WAL", |_| Ok(()))?;
    db.pragma_update_and_check(None, "journal_size_limit", 8 << 20, |_| Ok(()))?;
    if format < FORMAT {
        let scripts = MIGRATIONS[format as usize..].concat();
        db.execute_batch(&format!("BEGIN; {scripts} PRAGMA user_version = {FORMAT}"))?;
        if format < 4 {
            listing::index_all(&db)?;
        }
        db.execute_batch("COMMIT")?;
    }
    Ok(db)
}

/// Opens the runs of a data directory beside its server, if there are any. A file of an earlier format is left as it
/// is, and a copy is brought to the present one in the directory that is returned too.
pub(super) fn open_for_reading(directory: &Path) -> anyhow::Result<Option<(Connection, Option<TempDir>)>> {
    let path = directory.join(FILE_NAME);
    if !path.metadata().is_ok_and(|file| file.len() > 0) {
        return files::check_may_create(&path).map(|()| None);
    }
    let db = connect(&path)?;
    if db.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == FORMAT {
        return Ok(Some((db, None)));
    }
    let scratch = tempfile::tempdir_in(directory)?;
    let copy = scratch.path().join(FILE_NAME);
    db.execute("VACUUM INTO ?", [copy.to_str().context("its path is not UTF-8")?])?;
    Ok(Some((prepare(&copy)?, Some(scratch))))
}

struct Writer {
    db: Connection,
    reserve: Reserve,
    files: Files,
    damage: Damage,
}

impl Writer {
    fn serve(mut self, waiting: &mpsc::Receiver<Pending>) {
        while let Ok(first) = waiting.recv() {
            let mut bytes = first.new_bytes;
            let mut group = vec![first];
            while group.len() < GROUP_WRITES
                && bytes < GROUP_BYTES
                && let Ok(next) = waiting.try_recv()
            {
                bytes += next.new_bytes;
                group.push(next);
            }
            match self.commit(&mut group) {
                Ok(()) => group.into_iter().for_each(|pending| pending.write.answer(Ok(()))),
                // Each gets a try of its own, so that one bad write fails no other.
                Err(_) => group.into_iter().for_each(|mut pending| {
                    let committed = self.commit(std::slice::from_mut(&mut pending));
                    pending.write.answer(committed);
                }),
            }
        }
    }

    fn commit(&mut self, group: &mut [Pending]) -> Result<(), StoreError> {
        self.verify()?;
        let new_bytes: usize = group.iter().map(|pending| pending.new_bytes).sum();
        if new_bytes > 0 && !self.reserve.restore() && self.unused_bytes() < new_bytes as u64 + reserve::ENOUGH_BYTES {
            return Err(StoreError::Full);
        }
        let committed = self.db.transaction().and_then(|transaction| {
            group.iter_mut().try_for_each(|pending| pending.write.apply(&transaction))?;
            transaction.commit()
        });
        if let Err(error) = &committed {
            tracing::error!(%error, "cannot write to the store of runs");
            // A quota, or no room for the WAL's index, shows as an I/O error.
            if matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)) {
                self.reserve.release();
            }
        }
        committed.map_err(|error| self.damage.convert(error))?;
        // The files may have gone while they were written.
        self.verify()
    }

    /// The room that erased runs have left in the file, which never shrinks.
    fn unused_bytes(&self) -> u64 {
        let number = |pragma| self.db.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0)).map_or(0, u64::from);
        number("freelist_count") * number("page_size")
    }

    fn verify(&mut self) -> Result<(), StoreError> {
        let advice = "Put it back, or restore a backup and restart the server";
        self.files.verify().map_err(|problem| StoreError::OutOfService(format!("{problem}. {advice}")))?;
        self.damage.0.get().cloned().map_or(Ok(()), Err)
    }
}
