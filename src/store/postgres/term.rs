//! One server's time as the leader, and the task that writes for it.
//!
//! Whatever arrives while the task waits for the database goes into its next transaction, so many writes share one
//! commit. Each transaction first locks the row of the term. That fails once another server has taken over, and it
//! waits for an earlier transaction whose answer was lost, so changes never overtake each other.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Row;
use tokio_util::sync::CancellationToken;

use super::{
    connections::{Connections, MAX_KEPT_BUFFER_BYTES, Mode, transfer_time},
    statement::Statement,
};
use crate::store::error::StoreError;

/// The most statements, and about the most bytes, in one transaction.
const GROUP_STATEMENTS: usize = 256;
const GROUP_BYTES: usize = 8 << 20;
/// The slowest pace at which a database that is in service takes statements.
const STATEMENTS_PER_SECOND: usize = 100;

type Answer = Result<Vec<Vec<Row>>, StoreError>;

struct Pending {
    statements: Vec<Statement>,
    bytes: usize,
    reply: oneshot::Sender<Answer>,
}

/// The right to write. It is cheap to clone.
#[derive(Clone)]
pub struct Term {
    number: i64,
    writes: mpsc::UnboundedSender<Pending>,
    ended: CancellationToken,
}

impl Term {
    pub(super) fn begin(number: i64, connection: Connections, timeout: Duration) -> Self {
        let (writes, waiting) = mpsc::unbounded_channel();
        let ended = CancellationToken::new();
        let fence = Statement { text: "SELECT fence($1)".into(), values: vec![Box::new(number)] };
        tokio::spawn(Writer { connection, fence, timeout, ended: ended.clone() }.serve(waiting));
        Self { number, writes, ended }
    }

    /// Each term has a higher number than the one before.
    pub fn number(&self) -> i64 {
        self.number
    }

    /// Cancelled once this server knows that it leads no longer.
    pub fn ended(&self) -> &CancellationToken {
        &self.ended
    }

    /// Commits all of `statements` or none, and returns the rows of each. `bytes` is about their size.
    /// Changes are made in the order of these calls, even if the future is dropped.
    pub fn write(&self, bytes: usize, statements: Vec<Statement>) -> impl Future<Output = Answer> + use<> {
        let (reply, answer) = oneshot::channel();
        let _ = self.writes.send(Pending { statements, bytes, reply });
        async { answer.await.unwrap_or(Err(StoreError::Deposed)) }
    }

    /// Resolves once every earlier write has taken effect or never will, also one that was reported as failed.
    pub async fn settle(&self) -> Result<(), StoreError> {
        self.write(0, Vec::new()).await.map(drop)
    }
}

struct Writer {
    connection: Connections,
    fence: Statement,
    timeout: Duration,
    ended: CancellationToken,
}

impl Writer {
    async fn serve(self, mut waiting: mpsc::UnboundedReceiver<Pending>) {
        while let Some(Some(first)) = self.ended.run_until_cancelled(waiting.recv()).await {
            let (mut count, mut bytes) = (first.statements.len(), first.bytes);
            let mut group = vec![first];
            while count < GROUP_STATEMENTS
                && bytes < GROUP_BYTES
                && let Ok(next) = waiting.try_recv()
            {
                (count, bytes) = (count + next.statements.len(), bytes + next.bytes);
                group.push(next);
            }
            if let Err(outage) = self.carry_out(group).await {
                // Otherwise each of these would wait for a timeout of its own.
                while let Ok(pending) = waiting.try_recv() {
                    let _ = pending.reply.send(Err(outage.clone()));
                }
                if outage == StoreError::Deposed {
                    self.ended.cancel();
                }
            }
        }
    }

    /// Answers every write of the group, and returns the outage that it has met.
    async fn carry_out(&self, group: Vec<Pending>) -> Result<(), StoreError> {
        let mut outage = match self.commit(&group).await {
            Ok(rows) => {
                let mut rows = rows.into_iter();
                for Pending { statements, reply, .. } in group {
                    let _ = reply.send(Ok(rows.by_ref().take(statements.len()).collect()));
                }
                return Ok(());
            }
            Err(error) => Some(error).filter(StoreError::is_outage),
        };
        // Each gets a try of its own, so that one bad write fails no other.
        for pending in group {
            let answer = match &outage {
                Some(outage) => Err(outage.clone()),
                None => self.commit(std::slice::from_ref(&pending)).await,
            };
            match &answer {
                Err(error) if error.is_outage() => outage = Some(error.clone()),
                Err(error) => tracing::error!(%error, "the database refused a write"),
                Ok(_) => {}
            }
            let _ = pending.reply.send(answer);
        }
        outage.map_or(Ok(()), Err)
    }

    async fn commit(&self, group: &[Pending]) -> Answer {
        let mut statements = vec![&self.fence];
        statements.extend(group.iter().flat_map(|pending| &pending.statements));
        let bytes: usize = group.iter().map(|pending| pending.bytes).sum();
        let for_statements = Duration::from_secs((statements.len() / STATEMENTS_PER_SECOND) as u64);
        let time = self.timeout + transfer_time(bytes) + for_statements;
        let mut rows = self.connection.run(&statements, Mode::Transaction, time).await?;
        if group.iter().any(|pending| pending.bytes > MAX_KEPT_BUFFER_BYTES) {
            self.connection.close_idle();
        }
        Ok(rows.split_off(1))
    }
}
