//! Decides which of the servers on one database leads.
//!
//! The leader counts a heartbeat up. A standby takes over once it has itself watched that stand still for the lease
//! time. So no clocks are compared, and an outage of the database, during which nobody can watch, deposes nobody.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tokio_postgres::Row;

use super::{
    connections::{Connections, Mode},
    handle::Postgres,
    statement::{Statement, sql},
    term::Term,
};
use crate::store::error::StoreError;

const BEATS_PER_LEASE: u32 = 10;

type Result<T> = std::result::Result<T, StoreError>;

#[derive(PartialEq, Eq)]
struct Heartbeat {
    term: i64,
    server: Option<String>,
    beats: i64,
}

/// When a server that does not wait takes the lead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TakeOver {
    /// If nobody has it, or an earlier server on the same data directory.
    IfFree,
    /// In any case, since an engine's lock has decided.
    Always,
}

/// A process that may lead. It holds the lock on its data directory.
pub struct Candidate {
    postgres: Postgres,
    connection: Connections,
    server: String,
    lease_time: Duration,
    last_term: AtomicI64,
}

impl Candidate {
    pub fn new(postgres: Postgres, server_id: &str, lease_time: Duration) -> Self {
        Self {
            connection: postgres.single_connection(),
            postgres,
            server: server_id.into(),
            lease_time,
            last_term: AtomicI64::new(0),
        }
    }

    /// Fails if the database is away.
    pub async fn check(&self) -> Result<()> {
        self.heartbeat().await.map(drop)
    }

    /// Takes the lead now, if `rule` allows that.
    pub async fn try_lead(&self, rule: TakeOver) -> Result<Option<Term>> {
        loop {
            let seen = self.heartbeat().await?;
            if rule == TakeOver::IfFree && !self.is_free(&seen) {
                return Ok(None);
            }
            if let Some(term) = self.take_over(&seen).await? {
                return Ok(Some(term));
            }
        }
    }

    /// Waits until the leader has stepped down or fallen silent, and takes over.
    pub async fn await_lead(&self) -> Result<Term> {
        let (mut known, mut silent_since) = (self.heartbeat().await?, Instant::now());
        loop {
            let last_look = Instant::now();
            sleep(self.lease_time / BEATS_PER_LEASE).await;
            let seen = self.heartbeat().await?;
            // After a long gap it was this process or the database that stood still.
            if seen != known || last_look.elapsed() > self.lease_time / 2 {
                silent_since = Instant::now();
            }
            if (self.is_free(&seen) || silent_since.elapsed() >= self.lease_time)
                && let Some(term) = self.take_over(&seen).await?
            {
                return Ok(term);
            }
            known = seen;
        }
    }

    /// Starts a task that keeps the lead until the term ends, and ends it once another server leads. An outage does not.
    pub fn keep(&self, term: Term) {
        let (connection, lease_time) = (self.connection.clone(), self.lease_time);
        tokio::spawn(term.ended().clone().run_until_cancelled_owned(async move {
            let beat = sql!("UPDATE heartbeat SET beats = beats + 1 WHERE term = $1 RETURNING beats", term.number());
            // The deadline is short, so that after a partition the leader is back before a standby has counted it out.
            while !connection.run(&[&beat], Mode::Prepared, lease_time / 3).await.is_ok_and(|rows| rows[0].is_empty()) {
                sleep(lease_time / BEATS_PER_LEASE).await;
            }
            term.ended().cancel();
        }));
    }

    /// Lets a standby take over at once.
    pub async fn step_down(&self) {
        self.postgres.term().inspect(|term| term.ended().cancel());
        let release = sql!("UPDATE heartbeat SET server = NULL WHERE term = $1", self.last_term.load(Relaxed));
        if let Err(error) = self.run(&release, self.postgres.timeout() / 2).await {
            tracing::warn!(%error, "cannot give up the lead; it expires by itself");
        }
    }

    fn is_free(&self, seen: &Heartbeat) -> bool {
        // A server that has this one's id and has taken the lead from it runs on a copy of its data directory.
        let is_own = [0, seen.term].contains(&self.last_term.load(Relaxed));
        seen.server.as_ref().is_none_or(|server| *server == self.server && is_own)
    }

    async fn heartbeat(&self) -> Result<Heartbeat> {
        let rows = self.run(&sql!("SELECT term, server, beats FROM heartbeat"), self.postgres.timeout()).await?;
        let row = rows.first().ok_or_else(|| StoreError::Failed("the table heartbeat has been emptied".into()))?;
        Ok(Heartbeat { term: row.get(0), server: row.get(1), beats: row.get(2) })
    }

    /// Begins the next term, unless the heartbeat has changed since it was `seen`.
    async fn take_over(&self, seen: &Heartbeat) -> Result<Option<Term>> {
        let number = seen.term + 1;
        let claim = sql!(
            "UPDATE heartbeat SET term = $1, server = $2 WHERE term = $3 AND beats = $4 RETURNING term",
            number,
            self.server.clone(),
            seen.term,
            seen.beats,
        );
        if self.run(&claim, self.postgres.timeout()).await?.is_empty() {
            return Ok(None);
        }
        self.last_term.store(number, Relaxed);
        // A former leader that froze amid a transaction still holds the row.
        let evict = sql!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE relation = 'leader'::regclass AND mode = 'RowShareLock' AND datname = current_database()
                 AND usename = current_user AND (SELECT term FROM heartbeat) = $1",
            number,
        );
        let fence = sql!("UPDATE leader SET term = $1 WHERE term < $1 RETURNING term", number);
        self.run(&evict, self.postgres.timeout()).await?;
        let is_fenced = !self.run(&fence, self.postgres.timeout()).await?.is_empty();
        Ok(is_fenced.then(|| self.postgres.begin_term(number)))
    }

    async fn run(&self, statement: &Statement, time: Duration) -> Result<Vec<Row>> {
        Ok(self.connection.run(&[statement], Mode::Prepared, time).await?.remove(0))
    }
}
