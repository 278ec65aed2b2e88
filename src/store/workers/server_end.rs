//! The active server's operations on workers and deliveries.

use std::time::Duration;

use super::records::{
    Changes, FencingToken, NEW_STATUS, SERVER_CHANNEL, StoredDelivery, StoredWorker, Survey, channel_of,
};
use crate::store::{
    postgres::{Listener, Postgres, Term, sql},
    runs::StoreError,
};

type Result<T> = std::result::Result<T, StoreError>;

/// The server's side. Its writes fail once another server leads.
#[derive(Clone)]
pub struct ServerEnd {
    postgres: Postgres,
    term: Term,
}

impl ServerEnd {
    /// Fails unless this server leads.
    pub fn new(postgres: &Postgres) -> Result<Self> {
        Ok(Self { postgres: postgres.clone(), term: postgres.own_term()? })
    }

    /// Each notification tells of a report, or of what `is_new_status`.
    pub async fn listen(&self) -> Result<Listener> {
        self.postgres.listen(SERVER_CHANNEL).await
    }

    pub fn is_new_status(notification: &str) -> bool {
        notification == NEW_STATUS
    }

    /// Every delivery, the latest first.
    pub async fn deliveries(&self) -> Result<Vec<StoredDelivery>> {
        let rows =
            self.postgres.query(sql!("SELECT token, worker, assignment FROM deliveries ORDER BY token DESC")).await?;
        Ok(rows
            .iter()
            .map(|row| StoredDelivery { token: row.get(0), worker: row.get(1), assignment: row.get(2) })
            .collect())
    }

    pub async fn write(&self, changes: &Changes) -> Result<()> {
        let mut statements = Vec::new();
        if let Some(plan) = &changes.plan {
            statements.push(sql!(
                "INSERT INTO worker_plan (revision, release, body) VALUES ($1, $2, $3)
                 ON CONFLICT (only_row) DO UPDATE SET revision = $1, release = $2, body = $3",
                plan.revision,
                plan.release.clone(),
                plan.body.clone()
            ));
        }
        if !changes.assigned.is_empty() {
            let assigned = || changes.assigned.iter();
            statements.push(sql!(
                "INSERT INTO deliveries (token, worker, assignment)
                 SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::bytea[]) ON CONFLICT DO NOTHING",
                assigned().map(|delivery| delivery.token).collect::<Vec<_>>(),
                assigned().map(|delivery| delivery.worker).collect::<Vec<_>>(),
                assigned().map(|delivery| delivery.assignment.clone()).collect::<Vec<_>>()
            ));
        }
        if !changes.signals.is_empty() {
            statements.push(sql!(
                "UPDATE deliveries SET signal = sent.signal
                 FROM unnest($1::uuid[], $2::bigint[]) AS sent (token, signal) WHERE deliveries.token = sent.token",
                changes.signals.keys().copied().collect::<Vec<_>>(),
                changes.signals.values().map(|signal| *signal as i64).collect::<Vec<_>>()
            ));
        }
        if !changes.removed.is_empty() {
            statements.push(sql!("DELETE FROM deliveries WHERE token = ANY($1)", changes.removed.clone()));
        }
        if !changes.forgotten.is_empty() {
            statements.push(sql!("DELETE FROM workers WHERE id = ANY($1)", changes.forgotten.clone()));
        }
        if !changes.notified.is_empty() {
            statements.push(sql!(
                "SELECT pg_notify(current_schema() || '.' || channel, '') FROM unnest($1::text[]) AS channel",
                changes.notified.iter().copied().map(channel_of).collect::<Vec<_>>()
            ));
        }
        if statements.is_empty() {
            return Ok(());
        }
        self.term.write(0, statements).await.map(drop)
    }

    /// Reads the reports that are not `known`, the earliest delivery's first, until they pass `max_bytes`.
    pub async fn reports(&self, known: Vec<FencingToken>, max_bytes: usize) -> Result<Vec<(FencingToken, Vec<u8>)>> {
        let statement = sql!(
            "SELECT token, report FROM (
                 SELECT token, report, sum(octet_length(report)) OVER (ORDER BY token) - octet_length(report) AS earlier
                 FROM deliveries WHERE report IS NOT NULL AND token <> ALL($1)
             ) AS reports WHERE earlier < $2 ORDER BY token",
            known,
            max_bytes as i64
        );
        Ok(self.postgres.query_large(statement).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    /// Reads the workers first, so that the reports of one that has left are seen.
    pub async fn survey(&self) -> Result<Survey> {
        let workers = sql!(
            "SELECT id, name, release, status, (extract(epoch FROM started_at) * 1000)::bigint,
                    (extract(epoch FROM seen_at) * 1000)::bigint, (extract(epoch FROM now() - seen_at) * 1000)::bigint
             FROM workers ORDER BY id"
        );
        let workers = self.postgres.query(workers).await?;
        let deliveries =
            self.postgres.query(sql!("SELECT token, report IS NOT NULL FROM deliveries ORDER BY token")).await?;
        let workers = workers.iter().map(|row| StoredWorker {
            id: row.get(0),
            name: row.get(1),
            release: row.get(2),
            status: row.get(3),
            started_at: row.get(4),
            seen_at: row.get(5),
            silence: Duration::from_millis(row.get::<_, i64>(6).max(0) as u64),
        });
        Ok(Survey {
            workers: workers.collect(),
            deliveries: deliveries.iter().map(|row| (row.get(0), row.get(1))).collect(),
        })
    }
}
