//! The caps of the token that asks for a run.

use super::error::RunError;
use crate::{
    model::{EnvironmentId, InvalidField},
    problems::Requester,
};

const DEFAULT_PRIORITY: u8 = 50;

/// The token that asks for a run, with those of its caps that concern runs.
pub struct Submitter {
    pub name: String,
    pub is_admin: bool,
    pub max_priority: Option<u8>,
    pub max_queued_runs: Option<u32>,
    /// The only environments that it may use.
    pub environments: Option<Vec<EnvironmentId>>,
}

impl Submitter {
    pub fn requester(&self) -> Requester {
        Requester { name: self.name.clone(), is_admin: self.is_admin }
    }

    /// The priority of a run that asks for `wanted`.
    pub(super) fn priority(&self, wanted: Option<u8>) -> Result<u8, RunError> {
        InvalidField::check_range("priority", wanted, 1..=100)?;
        let max = self.max_priority.unwrap_or(u8::MAX);
        let priority = wanted.unwrap_or(DEFAULT_PRIORITY.min(max));
        if priority > max {
            return Err(self.forbidden(format!("may not pass priority {max} (its cap maxPriority)")));
        }
        Ok(priority)
    }

    pub(super) fn may_use(&self, environment: EnvironmentId) -> bool {
        self.environments.as_ref().is_none_or(|allowed| allowed.contains(&environment))
    }

    pub(super) fn check_environment(&self, id: EnvironmentId) -> Result<(), RunError> {
        if !self.may_use(id) {
            return Err(self.forbidden(format!("may not use environment {id} (its cap environments)")));
        }
        Ok(())
    }

    fn forbidden(&self, reason: String) -> RunError {
        RunError::Forbidden(format!("the token {} {reason}", self.name))
    }
}
