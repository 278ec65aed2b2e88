//! The handle through which the stores reach the database.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use tokio::{runtime::Handle, sync::watch};
use tokio_postgres::Row;

use super::{
    address::Address,
    connections::{Connections, Mode, SCAN_FACTOR, transfer_time},
    migrations,
    session::{BACKUP_LOCK, Listener, Session, Snapshot},
    statement::Statement,
    term::Term,
};
use crate::{config::DatabaseSettings, store::error::StoreError};

const SCANS_AT_ONCE: usize = 2;

type Result<T> = std::result::Result<T, StoreError>;

/// The database. It is cheap to clone, and each of its futures may be dropped.
#[derive(Clone)]
pub struct Postgres(Arc<Shared>);

struct Shared {
    address: Address,
    timeout: Duration,
    /// Runs every call, so that no connection depends on the runtime of one of the API's threads.
    runtime: Handle,
    reads: Connections,
    scans: Connections,
    /// The latest term of this server, which may have ended.
    term: watch::Sender<Option<Term>>,
}

impl Postgres {
    /// Connects, and brings the database to the present format.
    pub async fn open(url: &str, settings: &DatabaseSettings) -> anyhow::Result<Self> {
        let (address, timeout) =
            (Address::parse(url, settings).context("TIDEPOOL_DATABASE_URL is not valid")?, settings.timeout);
        let migrate = async {
            let session = Session::open(&address, timeout).await.map_err(|cause| anyhow!(cause))?;
            migrations::migrate(&session.client).await
        };
        let context = || format!("cannot use the database {} (TIDEPOOL_DATABASE_URL)", address.describe());
        migrate.await.with_context(context)?;
        Ok(Self(Arc::new(Shared {
            reads: Connections::new(&address, settings.connections, timeout),
            scans: Connections::new(&address, SCANS_AT_ONCE, timeout),
            runtime: Handle::current(),
            term: watch::Sender::new(None),
            address,
            timeout,
        })))
    }

    /// Its name and hosts.
    pub fn describe(&self) -> String {
        self.0.address.describe()
    }

    /// How long it may take to answer.
    pub fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// Runs one statement, which sees every write that has resolved. It is not fenced.
    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        self.query_carrying(0, statement).await
    }

    /// Like `query`, for one that sends or returns about `bytes`, and so gets longer.
    pub async fn query_carrying(&self, bytes: usize, statement: Statement) -> Result<Vec<Row>> {
        let time = self.0.timeout + transfer_time(bytes);
        Ok(self.run(&self.0.reads, vec![statement], Mode::Prepared, time).await?.remove(0))
    }

    /// Like `query`, for one that may return many megabytes, and so gets as long as a scan.
    pub async fn query_large(&self, statement: Statement) -> Result<Vec<Row>> {
        Ok(self.run(&self.0.reads, vec![statement], Mode::Prepared, self.0.timeout * SCAN_FACTOR).await?.remove(0))
    }

    /// Like `query`, for one that may pass over many rows. It holds up no `query`, and so no grading.
    pub async fn scan(&self, statement: Statement) -> Result<Vec<Row>> {
        Ok(self.run(&self.0.scans, vec![statement], Mode::Planned, self.0.timeout * SCAN_FACTOR).await?.remove(0))
    }

    /// Commits all of `statements` or none, and returns the rows of each. It is not fenced: see [`Term::write`].
    pub async fn transaction(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        self.run(&self.0.reads, statements, Mode::Transaction, self.0.timeout).await
    }

    async fn run(&self, on: &Connections, all: Vec<Statement>, mode: Mode, time: Duration) -> Result<Vec<Vec<Row>>> {
        let connections = on.clone();
        let task = self.0.runtime.spawn(async move { connections.run(&Vec::from_iter(&all), mode, time).await });
        task.await.unwrap_or(Err(StoreError::Closed))
    }

    /// Waits for a call on a thread that may block.
    pub fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.0.runtime.block_on(call)
    }

    /// Opens a connection that receives the notifications of `channel`.
    pub async fn listen(&self, channel: &str) -> Result<Listener> {
        Listener::open(&self.0.address, self.0.timeout, channel).await
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::open(&self.0.address, self.0.timeout).await
    }

    /// Whether no backup is under way. It fails unless the database still takes the writes of `term`.
    pub async fn may_delete_blobs(&self, term: &Term) -> Result<bool> {
        let text = format!("SELECT pg_try_advisory_xact_lock({BACKUP_LOCK}) FROM leader WHERE term = $1");
        let rows = self.query(Statement { text: text.into(), values: vec![Box::new(term.number())] }).await?;
        Ok(rows.first().ok_or(StoreError::Deposed)?.get(0))
    }

    /// This server's term, while it leads.
    pub fn term(&self) -> Option<Term> {
        self.0.term.borrow().clone().filter(is_running)
    }

    /// Like `term`, for a change.
    pub fn own_term(&self) -> Result<Term> {
        self.term().ok_or(StoreError::Deposed)
    }

    /// Waits until this server leads.
    pub async fn next_term(&self) -> Term {
        let mut terms = self.0.term.subscribe();
        let term = terms.wait_for(|term| term.as_ref().is_some_and(is_running)).await;
        term.ok().and_then(|term| term.clone()).expect("this handle keeps the sender")
    }

    pub(super) fn begin_term(&self, number: i64) -> Term {
        let term = Term::begin(number, self.single_connection(), self.0.timeout);
        self.0.term.send_replace(Some(term.clone()));
        term
    }

    /// A connection that no other work can hold up.
    pub(super) fn single_connection(&self) -> Connections {
        Connections::new(&self.0.address, 1, self.0.timeout)
    }
}

fn is_running(term: &Term) -> bool {
    !term.ended().is_cancelled()
}
