//! A pool of connections, on which every call has a deadline.

use std::{error::Error as _, io, time::Duration};

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use futures_util::future::{join, join_all};
use tokio_postgres::{Error, Row};

use super::{address::Address, statement::Statement};
use crate::store::error::StoreError;

/// The state that the function `fence` raises.
const FENCED: &str = "TP001";
/// The states, or their classes, whose cause is not the statement: the connection, the login, a replica, a deadlock,
/// missing rights or tables, resources, a shutdown, the disk.
const OUTAGES: [&str; 12] = ["08", "28", "25006", "25P03", "3D", "40", "42501", "42P01", "53", "57", "58", "XX"];
/// How many times the usual timeout a query gets that may pass over many rows.
pub(super) const SCAN_FACTOR: u32 = 6;

/// A connection keeps the largest buffer that it has needed, so one that has carried more than this is closed.
pub(super) const MAX_KEPT_BUFFER_BYTES: usize = 2 << 20;

/// The slowest pace at which a database that is in service takes and gives data.
const BYTES_PER_SECOND: usize = 2 << 20;

/// What a call that carries `bytes` gets beyond the usual timeout.
pub(super) fn transfer_time(bytes: usize) -> Duration {
    Duration::from_secs((bytes / BYTES_PER_SECOND) as u64)
}

pub(super) fn unreachable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unreachable(format!("the database is out of service: {cause}"))
}

/// The cause, without PostgreSQL's details, which may quote a row.
pub(super) fn cause_of(error: Error) -> String {
    match error.as_db_error() {
        Some(refusal) => refusal.message().into(),
        None => format!("{:#}", anyhow::Error::new(error)),
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        let is_outage = match error.code().map(|state| state.code()) {
            Some(FENCED) => return Self::Deposed,
            Some(state) => OUTAGES.iter().any(|class| state.starts_with(class)),
            None => error.is_closed() || error.source().is_some_and(|source| source.is::<io::Error>()),
        };
        if is_outage { unreachable(cause_of(error)) } else { Self::Failed(cause_of(error)) }
    }
}

/// What each session starts with.
///
/// The timeouts make the database let go of the locks of a client that is frozen or cut off. A prepared statement keeps
/// its plan, so without `enable_seqscan = off` one that was planned for an empty queue would read all of a full one.
pub(super) fn session_settings(timeout: Duration) -> String {
    let (usual, longest) = (timeout.as_millis(), (timeout * SCAN_FACTOR).as_millis());
    format!(
        "SET statement_timeout = {longest}; SET idle_in_transaction_session_timeout = {usual};
         SET tcp_user_timeout = {usual}; SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1;
         SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off"
    )
}

/// How statements are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Each on its own, with the plan that the connection has kept.
    Prepared,
    /// Each on its own, planned for its values.
    Planned,
    /// All or none.
    Transaction,
}

/// It is cheap to clone. A connection lives on the runtime that first needed it.
#[derive(Clone)]
pub(super) struct Connections {
    pool: Pool,
    timeout: Duration,
}

/// A connection that is closed when dropped, since it may be amid a transaction.
struct InUse(Option<Object>);

impl Drop for InUse {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Connections {
    pub fn new(address: &Address, size: usize, timeout: Duration) -> Self {
        let set_up = Hook::async_fn(move |client: &mut deadpool_postgres::ClientWrapper, _| {
            Box::pin(async move { client.batch_execute(&session_settings(timeout)).await.map_err(HookError::Backend) })
        });
        let manager = Manager::new(address.config.clone(), address.tls.clone());
        let pool = Pool::builder(manager).max_size(size).post_create(set_up).build();
        Self { pool: pool.expect("the pool has no timeouts"), timeout }
    }

    /// Returns the rows of each statement. Getting a connection has the usual timeout even if `time` is shorter, or a
    /// slow login would fail again and again.
    pub async fn run(
        &self,
        statements: &[&Statement],
        mode: Mode,
        time: Duration,
    ) -> Result<Vec<Vec<Row>>, StoreError> {
        let run = async {
            let mut in_use = InUse(Some(self.pool.get().await.map_err(|error| match error {
                PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                    unreachable(cause_of(error))
                }
                other => unreachable(other),
            })?));
            let rows = within(time, async {
                Ok(send(in_use.0.as_ref().expect("it was just taken"), statements, mode).await?)
            })
            .await?;
            if rows.iter().flatten().all(|row| row.raw_size_bytes() <= MAX_KEPT_BUFFER_BYTES) {
                drop(in_use.0.take());
            }
            Ok(rows)
        };
        let outcome = within(time.max(self.timeout), run).await;
        if matches!(outcome, Err(StoreError::Unreachable(_))) {
            // The idle connections have most likely met the same fate.
            self.close_idle();
        }
        outcome
    }

    pub fn close_idle(&self) {
        self.pool.retain(|_, _| false);
    }
}

async fn within<T>(time: Duration, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let late = |_| Err(unreachable(format_args!("it has not answered for {} s", time.as_secs().max(1))));
    tokio::time::timeout(time, call).await.unwrap_or_else(late)
}

/// Sends all statements without waiting for the answers in between.
async fn send(client: &Object, statements: &[&Statement], mode: Mode) -> Result<Vec<Vec<Row>>, Error> {
    let mut prepared = Vec::new();
    for statement in statements {
        let plan = match mode {
            Mode::Planned => client.prepare(&statement.text).await?,
            Mode::Prepared | Mode::Transaction => client.prepare_cached(&statement.text).await?,
        };
        prepared.push((plan, statement.parameters()));
    }
    let queries: Vec<_> = prepared.iter().map(|(plan, values)| client.query(plan, values)).collect();
    if mode != Mode::Transaction {
        return join_all(queries).await.into_iter().collect();
    }
    let (begun, answers) = join(client.batch_execute("BEGIN"), join_all(queries)).await;
    let rows = begun.and(answers.into_iter().collect())?;
    // COMMIT is sent only now, when the transaction holds its locks. If it is delayed, whoever needs them waits for it.
    client.batch_execute("COMMIT").await?;
    Ok(rows)
}
