//! A token's name, role and caps, and the checks of what they allow.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::AuthError;
use crate::{
    events::Audience,
    model::{EnvironmentId, InvalidField},
};

/// `admin` may do everything. `client` may read environments, and use the runners and runs that it made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    #[default]
    Client,
}

/// Bounds on a client. One that is absent does not apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Caps {
    /// Runners leased at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1000000)]
    pub max_runners: Option<u32>,
    /// Graded runs that wait at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1000000)]
    pub max_queued_runs: Option<u32>,
    /// Also the size of a burst.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 1000000)]
    pub requests_per_second: Option<u32>,
    /// The only environments in which it may claim and run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 1000)]
    pub environments: Option<Vec<EnvironmentId>>,
    /// The highest priority of its graded runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 100)]
    pub max_priority: Option<u8>,
    /// `false` forbids executing, listing and downloading as root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub privileged_execution: Option<bool>,
}

/// What is known of a token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub name: String,
    pub role: Role,
    #[serde(flatten)]
    pub caps: Caps,
    /// Absent for the tokens that the server itself provides.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub created_at: Option<Timestamp>,
}

impl Token {
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// Fails unless this is an admin's token. `action` completes "… needs an admin's".
    pub fn require_admin(&self, action: &str) -> Result<(), AuthError> {
        if self.is_admin() {
            return Ok(());
        }
        Err(AuthError::NeedsAdmin { token: self.name.clone(), action: action.into() })
    }

    /// Fails if the cap `environments` leaves this environment out.
    pub fn require_environment(&self, environment: EnvironmentId) -> Result<(), AuthError> {
        match &self.caps.environments {
            Some(allowed) if !allowed.contains(&environment) => {
                Err(AuthError::EnvironmentForbidden { token: self.name.clone(), environment })
            }
            _ => Ok(()),
        }
    }

    /// Fails if a request is `privileged` and the cap `privilegedExecution` forbids that.
    pub fn require_privilege(&self, privileged: bool) -> Result<(), AuthError> {
        if privileged && self.caps.privileged_execution == Some(false) {
            return Err(AuthError::PrivilegeForbidden { token: self.name.clone() });
        }
        Ok(())
    }

    /// Whether this token may receive an event for `audience`.
    pub fn is_in(&self, audience: &Audience) -> bool {
        match audience {
            Audience::Everyone => true,
            Audience::Owner(owner) => *owner == self.name || self.is_admin(),
            Audience::Admins => self.is_admin(),
        }
    }

    /// Returns an admin's token that the server itself provides, and does not store.
    pub(super) fn built_in(name: &str) -> Self {
        Self { name: name.into(), role: Role::Admin, caps: Caps::default(), created_at: None }
    }

    pub(super) fn validate(&self) -> Result<(), InvalidField> {
        let Self { name, role, caps, .. } = self;
        InvalidField::check_name("name", name)?;
        if *role == Role::Admin && *caps != Caps::default() {
            return Err(InvalidField::new("role", "an admin may do everything, so only a client takes caps"));
        }
        InvalidField::check_range("maxRunners", caps.max_runners, 0..=1_000_000)?;
        InvalidField::check_range("maxQueuedRuns", caps.max_queued_runs, 0..=1_000_000)?;
        InvalidField::check_range("requestsPerSecond", caps.requests_per_second, 1..=1_000_000)?;
        InvalidField::check_range("maxPriority", caps.max_priority, 1..=100)?;
        if caps.environments.as_ref().is_some_and(|ids| ids.len() > 1000) {
            return Err(InvalidField::new("environments", "takes at most 1000 ids"));
        }
        Ok(())
    }
}
