//! The pool's part in keeping workspaces: a runner whose lease had one stays until that has been saved.

use tokio::sync::mpsc;

use super::{
    handle::Pool,
    term::connect,
    types::{EndedLease, LeaseState, PoolError},
};
use crate::{link::Link, model::RunnerId};

impl Pool {
    /// The leases with a workspace, as they end. Only the first call gets them.
    pub fn ended_leases(&self) -> Option<mpsc::UnboundedReceiver<EndedLease>> {
        self.shared.unread_ended_leases.lock().take()
    }

    /// Opens a link to the runner of an ended lease. The pool makes none to it while the `EndedLease` lives.
    pub async fn link_for_saving(&self, ended: &EndedLease) -> Result<Link, PoolError> {
        Ok(connect(self.shared.parts.backend.as_ref(), &ended.runner).await?)
    }

    pub async fn lease_state(&self, id: &RunnerId) -> Result<LeaseState, PoolError> {
        let id = id.clone();
        self.read(move |machine| machine.lease_state(&id)).await
    }
}
