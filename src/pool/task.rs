//! The pool's one task: it takes the lead, serves a term, and stands by when it loses the lead.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{self, BoxFuture, Either};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    agent_link::AgentLink,
    mailbox::{Inbox, Mailbox, Message},
    shared::{Mode, Shared},
    term::{Term, TermEnd},
};
use crate::{backend::Parts, backoff::Jitter, config::DataDir};

/// A lock that has not been granted after so long is another server's.
const STANDBY_AFTER: Duration = Duration::from_secs(5);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const DIRECTORY_STANDBY: &str = "this server is the standby: another one holds the data directory's lock";

/// All that the task owns between its terms.
pub struct Task<L> {
    pub shared: Arc<Shared>,
    pub seed: u64,
    pub mode: watch::Sender<Mode>,
    pub mailbox: Mailbox<L>,
    pub inbox: Inbox<L>,
}

impl<L: AgentLink> Task<L> {
    /// Runs until it is told to stop. With `data`, it first takes that directory's lock.
    pub async fn run(mut self, data: Option<DataDir>) {
        while let Some(lost) = self.lead_unless_stopped(data.as_ref()).await {
            self.mode.send_replace(Mode::Starting("the server is recovering its runners".into()));
            self.seed = self.seed.wrapping_add(1);
            let term = Term::new(self.shared.clone(), &self.mode, self.mailbox.clone(), self.seed);
            if term.serve(&mut self.inbox, lost).await == TermEnd::Stopped {
                self.shared.parts.close().await;
                break;
            }
            tracing::warn!("another server has taken the lead; standing by");
            self.mode.send_replace(Mode::Standby(standby_reason(&self.shared.parts)));
        }
        self.mode.send_replace(Mode::Stopped);
    }

    /// Waits for the lead, and returns the future that ends when it is lost. Returns `None` if a stop comes first.
    async fn lead_unless_stopped(&mut self, data: Option<&DataDir>) -> Option<BoxFuture<'static, ()>> {
        let stopped = pin!(async { while !matches!(self.inbox.recv().await, Some(Message::Stop) | None) {} });
        let lead = pin!(take_lead(&self.shared.parts, data, &self.mode));
        match future::select(stopped, lead).await {
            Either::Right((lost, _)) => Some(lost),
            Either::Left(((), lead)) => {
                // A lead that is half taken is finished and closed, or the engine's lock or the cgroups would stay.
                let standby = matches!(*self.mode.borrow(), Mode::Standby(_));
                if !standby && timeout(STANDBY_AFTER, lead).await.is_ok() {
                    self.shared.parts.close().await;
                }
                None
            }
        }
    }
}

async fn take_lead(parts: &Parts, data: Option<&DataDir>, mode: &watch::Sender<Mode>) -> BoxFuture<'static, ()> {
    if let Some(data) = data {
        lock_directory(data, mode).await;
    }
    loop {
        let mut lead = pin!(parts.lead());
        let outcome = match timeout(STANDBY_AFTER, &mut lead).await {
            Ok(outcome) => outcome,
            Err(_) => {
                stand_by(mode, standby_reason(parts));
                lead.await
            }
        };
        match outcome {
            Ok(lost) => return lost,
            Err(error) => {
                let starting = Mode::Starting(error.to_string());
                if mode.send_replace(starting.clone()) != starting {
                    tracing::warn!(%error, "cannot start on the backend; trying again");
                }
                sleep(Jitter::Longer(1.0).apply(RETRY_DELAY)).await;
            }
        }
    }
}

async fn lock_directory(data: &DataDir, mode: &watch::Sender<Mode>) {
    loop {
        match data.try_lock() {
            Ok(true) => return,
            Ok(false) => stand_by(mode, DIRECTORY_STANDBY),
            Err(error) => {
                mode.send_replace(Mode::Starting(format!("the data directory cannot be locked: {error}")));
            }
        }
        sleep(LOCK_POLL_INTERVAL).await;
    }
}

fn standby_reason(parts: &Parts) -> &'static str {
    parts.leadership.as_ref().map_or("the backend is slow to start", |lock| lock.standby_reason())
}

/// Becomes the standby, and logs the reason once.
fn stand_by(mode: &watch::Sender<Mode>, reason: &'static str) {
    if mode.send_replace(Mode::Standby(reason)) != Mode::Standby(reason) {
        tracing::info!("{reason}");
    }
}
