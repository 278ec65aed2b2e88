//! Updates that the server makes by itself: when an image has changed in place, as `host` does with
//! each installed package, or an edit in the backend has outdated the languages' versions.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::{agent_link::AgentLink, handle::Pool, mailbox::Message, shared::Refresh, types::PoolError, update::Origin};
use crate::model::{Environment, EnvironmentId};

/// How long after the start of a refresh requests wait for it. Later ones get the former runners.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after a refresh that failed.
const RETRY_DELAY: Duration = Duration::from_secs(30);

impl<L: AgentLink> Pool<L> {
    /// Starts a refresh if the environment's pin is out of date, and waits for the one under way.
    pub(super) async fn refresh(&self, id: EnvironmentId) {
        if let Some((done, wait_until)) = self.join_refresh(id) {
            _ = timeout_at(wait_until, done.cancelled()).await;
        }
    }

    fn is_out_of_date(&self, environment: &Environment) -> bool {
        !environment.languages_are_current() || self.shared.parts.backend.image_changed(environment)
    }

    /// Returns what tells of the end of the refresh to wait for, if there is one, and how long to wait.
    fn join_refresh(&self, id: EnvironmentId) -> Option<(CancellationToken, Instant)> {
        let environment = self.shared.served.read().get(&id).cloned()?;
        let (out_of_date, now) = (self.is_out_of_date(&environment), Instant::now());
        let mut refreshes = self.shared.refreshes.lock();
        let wait_until = match refreshes.get(&id) {
            Some(Refresh::UnderWay { done, wait_until }) if !done.is_cancelled() => {
                return Some((done.clone(), *wait_until));
            }
            Some(_) if !out_of_date => {
                refreshes.remove(&id);
                return None;
            }
            None if !out_of_date => return None,
            Some(Refresh::Failed { retry_at }) if now < *retry_at => return None,
            // Nobody waits for a second attempt, so that a broken image does not delay claims again and again.
            Some(Refresh::Failed { .. }) => now,
            Some(Refresh::UnderWay { .. }) | None => now + WAIT_TIMEOUT,
        };
        let done = CancellationToken::new();
        refreshes.insert(id, Refresh::UnderWay { done: done.clone(), wait_until });
        drop(refreshes);

        // The guard also wakes the waiters if the lead is lost, which drops the job.
        let (pool, guard) = (self.clone(), done.clone().drop_guard());
        let job = async move {
            let succeeded = pool.in_turn(id, pool.clone().renew_pin(id)).await == Ok(true);
            let mut refreshes = pool.shared.refreshes.lock();
            if succeeded {
                refreshes.remove(&id);
            } else {
                refreshes.insert(id, Refresh::Failed { retry_at: Instant::now() + RETRY_DELAY });
            }
            drop(guard);
        };
        let span = info_span!("environment.refresh", environment = id.0);
        self.mailbox.send(Message::Spawn(Box::pin(job.instrument(span))));
        Some((done, wait_until))
    }

    /// Updates the environment to its own specification. Returns false if that left its pin as it was.
    async fn renew_pin(self, id: EnvironmentId) -> Result<bool, PoolError> {
        // An admin may have updated or deleted it while this waited for its turn.
        let Some(former) = self.present(id).await?.filter(|former| self.is_out_of_date(former)) else {
            return Ok(true);
        };
        let outcome = self.update(Some(&former), former.spec.clone(), Origin::Refresh).await;
        self.report_update(id, &outcome);
        outcome?;
        Ok(self.present(id).await? != Some(former))
    }
}
