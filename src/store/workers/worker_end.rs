//! A worker's operations on its own row and its deliveries.

use uuid::Uuid;

use super::records::{FencingToken, NEW_STATUS, OpenDelivery, SERVER_CHANNEL, Signal, StoredPlan, channel_of};
use crate::{
    model::run::WorkerId,
    store::{
        postgres::{Listener, Postgres, sql},
        runs::StoreError,
    },
};

type Result<T> = std::result::Result<T, StoreError>;

/// One worker's side.
#[derive(Clone)]
pub struct WorkerEnd {
    postgres: Postgres,
    id: WorkerId,
    name: String,
    release: &'static str,
}

impl WorkerEnd {
    /// Makes a new worker, which the server sees from its first heartbeat on.
    pub fn new(postgres: &Postgres, name: String, release: &'static str) -> Self {
        Self { postgres: postgres.clone(), id: Uuid::new_v4(), name, release }
    }

    /// Each notification tells of a change to the plan or to this worker's deliveries.
    pub async fn listen(&self) -> Result<Listener> {
        self.postgres.listen(&channel_of(self.id)).await
    }

    /// Writes a heartbeat. If the status `is_new`, the server reads it at once.
    pub async fn beat(&self, status: Vec<u8>, is_new: bool) -> Result<()> {
        let statement = sql!(
            "INSERT INTO workers (id, name, release, status) VALUES ($1, $2, $3, $4)
             ON CONFLICT (id) DO UPDATE SET seen_at = now(), status = $4",
            self.id,
            self.name.clone(),
            self.release,
            status
        );
        self.postgres.query(statement).await?;
        if is_new { self.notify(NEW_STATUS).await } else { Ok(()) }
    }

    /// Reads the deliveries that have no report, the earliest first, and the plan unless it has the revision `known`.
    pub async fn poll(&self, known: Uuid) -> Result<(Vec<OpenDelivery>, Option<StoredPlan>)> {
        let statements = vec![
            sql!(
                "SELECT token, assignment, signal FROM deliveries WHERE worker = $1 AND report IS NULL ORDER BY token",
                self.id
            ),
            sql!("SELECT revision, release, body FROM worker_plan WHERE only_row AND revision <> $1", known),
        ];
        let rows = self.postgres.transaction(statements).await?;
        let deliveries = rows[0].iter().map(|row| OpenDelivery {
            token: row.get(0),
            assignment: row.get(1),
            signal: Signal::from_stored(row.get(2)),
        });
        let plan =
            rows[1].first().map(|row| StoredPlan { revision: row.get(0), release: row.get(1), body: row.get(2) });
        Ok((deliveries.collect(), plan))
    }

    /// Stores the first report of each delivery. One for a delivery that has been taken back changes nothing.
    ///
    /// It skips a row that the server is changing, so the two cannot deadlock. `poll` then still lists that delivery.
    pub async fn report(&self, tokens: Vec<FencingToken>, reports: Vec<Vec<u8>>) -> Result<()> {
        let bytes = reports.iter().map(Vec::len).sum();
        let statement = sql!(
            "UPDATE deliveries SET report = ($2::bytea[])[array_position($1::uuid[], token)]
             WHERE token IN (SELECT token FROM deliveries WHERE token = ANY($1) AND report IS NULL FOR UPDATE SKIP LOCKED)",
            tokens,
            reports
        );
        self.postgres.query_carrying(bytes, statement).await?;
        self.notify("").await
    }

    /// Removes this worker. The server delivers again what it has not reported.
    pub async fn leave(&self) -> Result<()> {
        self.postgres.query(sql!("DELETE FROM workers WHERE id = $1", self.id)).await?;
        self.notify(NEW_STATUS).await
    }

    /// Notifies the server. Transactions that notify commit one at a time, so this is apart from any that writes.
    async fn notify(&self, payload: &'static str) -> Result<()> {
        let statement = sql!("SELECT pg_notify(current_schema() || '.' || $1, $2)", SERVER_CHANNEL, payload);
        self.postgres.query(statement).await.map(drop)
    }
}
