//! A request's stay in a runner.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};

use super::{AccessKind, Channel, EndReason, PoolError, machine::Event, task::Mailbox};
use crate::{
    link::Link,
    model::{EnvironmentId, RunnerId},
};

/// How long a request waits for its runner's link to be made.
const LINK_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the engine gets to say why a link broke.
const END_REASON_TIMEOUT: Duration = Duration::from_secs(8);

/// What a runner's visitors see of it.
pub(super) struct LinkWatch<L> {
    pub link: Option<L>,
    pub fate: Option<EndReason>,
}

impl<L: Channel> LinkWatch<L> {
    fn decided(&self) -> bool {
        self.fate.is_some() || self.link.as_ref().is_some_and(L::is_open)
    }
}

/// While it lives, something runs or waits in the runner.
pub struct RunnerGuard<L = Link> {
    pub(super) id: RunnerId,
    pub(super) environment: EnvironmentId,
    pub(super) errand: AccessKind,
    pub(super) door: watch::Receiver<LinkWatch<L>>,
    pub(super) mailbox: Mailbox<L>,
}

impl<L: Channel> RunnerGuard<L> {
    pub fn environment(&self) -> EnvironmentId {
        self.environment
    }

    /// Resets the lease's inactivity timer.
    pub fn touch(&self) {
        self.mailbox.tell(Event::Touched(self.id.clone()));
    }

    /// `None` while a link is being made.
    pub fn present_link(&self) -> Option<L> {
        self.door.borrow().link.clone()
    }

    /// Waits while a link is being made.
    pub async fn link(&self) -> Result<L, PoolError> {
        let mut door = self.door.clone();
        match timeout(LINK_TIMEOUT, door.wait_for(LinkWatch::decided)).await {
            Ok(Ok(door)) => door.link.clone().ok_or(PoolError::RunnerGone),
            Ok(Err(_)) => Err(super::task::not_leading()),
            Err(_) => {
                Err(PoolError::Unreachable(format!("the runner did not answer within {} s", LINK_TIMEOUT.as_secs())))
            }
        }
    }

    /// Why `broken`, which this visit was given, has failed.
    pub async fn end_reason(&self, broken: &L) -> EndReason {
        let mut door = self.door.clone();
        let verdict = timeout(END_REASON_TIMEOUT, async {
            broken.closed().await;
            door.wait_for(LinkWatch::decided).await.ok()?.fate.clone()
        });
        verdict.await.ok().flatten().unwrap_or(EndReason::LinkBroke)
    }
}

impl<L> Drop for RunnerGuard<L> {
    fn drop(&mut self) {
        self.mailbox.tell(Event::Left(self.id.clone(), self.errand));
    }
}
