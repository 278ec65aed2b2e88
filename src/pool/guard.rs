//! A request's access to a runner.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    agent_link::AgentLink,
    machine::Event,
    types::{AccessKind, EndReason, PoolError},
};
use crate::{
    backend::{Backend, Load},
    link::{Link, LinkError},
    model::{ActivityRule, Environment, EnvironmentId, EnvironmentSpec, Lease, RunnerId},
};

/// How long a request waits for its runner's link to be made.
const LINK_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the engine gets to say why a link broke.
const END_REASON_TIMEOUT: Duration = Duration::from_secs(8);

/// Input resets the inactivity timer at most this often, so that a flood of it does not flood the pool.
const INPUT_INTERVAL: Duration = Duration::from_millis(100);

/// What a runner's guards see of it: its latest link, or why they were cut off.
pub(super) struct LinkWatch<L> {
    pub link: Option<L>,
    pub end_reason: Option<EndReason>,
}

impl<L: AgentLink> LinkWatch<L> {
    fn is_decided(&self) -> bool {
        self.end_reason.is_some() || self.link.as_ref().is_some_and(L::is_open)
    }
}

/// Access to a runner. While a guard lives, the runner counts as busy, so its lease is not drained. A passive
/// guard does not count.
pub struct RunnerGuard<L = Link> {
    pub(super) id: RunnerId,
    pub(super) environment_id: EnvironmentId,
    /// The environment as it was when the guard was made. `None` if it has vanished from the backend.
    pub(super) environment: Option<Arc<Environment>>,
    /// `None` in a held runner that an admin inspects.
    pub(super) lease: Option<Arc<Lease>>,
    pub(super) has_node_network: bool,
    pub(super) kind: AccessKind,
    pub(super) last_input: Mutex<Option<Instant>>,
    pub(super) link: watch::Receiver<LinkWatch<L>>,
    pub(super) backend: Arc<dyn Backend>,
    /// Sends an event to the pool's task.
    pub(super) tell: Arc<dyn Fn(Event) + Send + Sync>,
}

impl<L: AgentLink> RunnerGuard<L> {
    pub fn id(&self) -> &RunnerId {
        &self.id
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_deref()
    }

    /// Whether the runner's loopback is that of its node.
    pub fn has_node_network(&self) -> bool {
        self.has_node_network
    }

    /// The environment, unless it has vanished from the backend.
    pub fn spec(&self) -> Option<&EnvironmentSpec> {
        self.environment.as_ref().map(|environment| &environment.spec)
    }

    /// A passive guard on the same runner.
    pub fn passive(&self) -> Self {
        Self {
            id: self.id.clone(),
            environment_id: self.environment_id,
            environment: self.environment.clone(),
            lease: self.lease.clone(),
            has_node_network: self.has_node_network,
            kind: AccessKind::Passive,
            last_input: Mutex::default(),
            link: self.link.clone(),
            backend: self.backend.clone(),
            tell: self.tell.clone(),
        }
    }

    pub fn environment(&self) -> EnvironmentId {
        self.environment_id
    }

    /// The environment's `variables`.
    pub fn variables(&self) -> impl Iterator<Item = (&String, &String)> {
        self.environment.iter().flat_map(|environment| environment.spec.variables())
    }

    /// Adds the environment's `variables` to a command's own, which win.
    pub fn add_variables(&self, own: &mut Vec<(String, String)>) {
        for (name, value) in self.variables() {
            if !own.iter().any(|(given, _)| given == name) {
                own.push((name.clone(), value.clone()));
            }
        }
    }

    /// Resets the lease's inactivity timer.
    pub fn touch(&self) {
        (self.tell)(Event::Touched(self.id.clone()));
    }

    /// Resets the inactivity timer for a learner's input, if the lease asks for that.
    pub fn note_input(&self) {
        if self.lease().is_some_and(|lease| lease.options.activity == Some(ActivityRule::Input)) {
            let mut last = self.last_input.lock();
            if last.is_none_or(|last| last.elapsed() >= INPUT_INTERVAL) {
                *last = Some(Instant::now());
                self.touch();
            }
        }
    }

    /// Tells the backend that a command is about to begin.
    pub fn note_command(&self) {
        self.backend.note_load(&self.id, Load::Command);
    }

    /// Tells the backend of a program's output, which has grown from `before` by `bytes`.
    pub fn note_output(&self, before: usize, bytes: usize) {
        if before % Load::OUTPUT_BYTES + bytes >= Load::OUTPUT_BYTES {
            self.backend.note_load(&self.id, Load::Output);
        }
    }

    /// Whether it still gives access: it has not been cut off, and this server has not lost the lead since.
    pub fn is_current(&self) -> bool {
        self.link.has_changed().is_ok() && self.link.borrow().end_reason.is_none()
    }

    /// Why this guard was cut off, if it was.
    pub fn cut_off(&self) -> Option<EndReason> {
        self.link.borrow().end_reason.clone()
    }

    /// The runner's link, or `None` while one is being made.
    pub fn present_link(&self) -> Option<L> {
        self.link.borrow().link.clone()
    }

    /// The runner's link. Waits while one is being made.
    pub async fn link(&self) -> Result<L, PoolError> {
        let mut watch = self.link.clone();
        match timeout(LINK_TIMEOUT, watch.wait_for(LinkWatch::is_decided)).await {
            Ok(Ok(seen)) => seen.link.clone().ok_or(PoolError::RunnerGone),
            Ok(Err(_)) => Err(PoolError::not_leading()),
            Err(_) => {
                Err(PoolError::Unreachable(format!("the runner did not answer within {} s", LINK_TIMEOUT.as_secs())))
            }
        }
    }

    /// Says why the link `broken`, which came from this guard, has failed.
    pub async fn end_reason(&self, broken: &L) -> EndReason {
        let mut watch = self.link.clone();
        let reason = timeout(END_REASON_TIMEOUT, async {
            broken.closed().await;
            watch.wait_for(LinkWatch::is_decided).await.ok()?.end_reason.clone()
        });
        reason.await.ok().flatten().unwrap_or(EndReason::LinkBroke)
    }

    /// The error for a request that has failed with the link `broken`.
    pub async fn explain(&self, broken: &L, error: &LinkError) -> PoolError {
        match self.end_reason(broken).await {
            EndReason::LinkBroke => PoolError::Unreachable(error.to_string()),
            _ => PoolError::RunnerGone,
        }
    }
}

impl<L> Drop for RunnerGuard<L> {
    fn drop(&mut self) {
        if self.kind != AccessKind::Passive {
            (self.tell)(Event::Left(self.id.clone(), self.kind));
        }
    }
}
