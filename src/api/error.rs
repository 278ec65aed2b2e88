//! The one mapping from what went wrong to a status and a body.

use std::{fmt::Display, time::Duration};

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    auth::AuthError,
    config::Limit,
    executions::ExecutionError,
    link::{FileError, OldAgent},
    model::{InvalidField, RunnerId},
    pool::PoolError,
    problems::ProblemError,
    runs::{RunError, StoreError},
    store::tokens::TokenStoreError,
    workspaces::WorkspaceError,
};

/// Poseidon's names, which are the same on every backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    NomadUnreachable,
    NomadOverload,
    NomadInternalServerError,
    PrewarmingPoolDepleting,
    Unknown,
}

/// The body of every answer with a status from 400 up.
#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[schema(as = Error)]
#[error("{message}")]
pub struct ApiError {
    /// Where one field is at fault, it starts with that field's name and a colon.
    message: String,
    /// With 500 and 503 only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    error_code: Option<ErrorCode>,
    /// With 409 for a workspace that is in use: the runner that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    runner_id: Option<RunnerId>,
    #[serde(skip)]
    status: StatusCode,
    #[serde(skip)]
    retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let error_code = status.is_server_error().then_some(ErrorCode::Unknown);
        Self { message: message.into(), error_code, runner_id: None, status, retry_after: None }
    }

    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { error_code: Some(code), ..self }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Self::bad_request(format!("{field}: {problem}"))
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    /// Returns a 413. `what` precedes "than the limit of N (SETTING)", as in "the body has more bytes".
    pub fn too_large(what: &str, limit: Limit) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{what} than the limit of {limit}"))
    }

    /// Returns a 413 for a bound that is no setting.
    pub fn does_not_fit(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub fn too_many(message: impl Into<String>, retry_after: Duration) -> Self {
        Self { retry_after: Some(retry_after), ..Self::new(StatusCode::TOO_MANY_REQUESTS, message) }
    }

    /// Returns a 500. The message is also logged, so it must contain no learner's data.
    pub fn internal(message: impl Into<String>) -> Self {
        let error = Self::new(StatusCode::INTERNAL_SERVER_ERROR, message);
        tracing::warn!(cause = error.message, "a request failed");
        error
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// Maps a failed file operation. It is no `From`, because the error does not name the limit on listings.
    pub fn from_file_error(error: FileError, listing_entries: Limit) -> Self {
        match error {
            FileError::Unreadable(message) => Self::new(StatusCode::FAILED_DEPENDENCY, message),
            // `internal` would log the learner's file names.
            FileError::Unwritable(message, _) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
            FileError::TooManyEntries => Self::too_large("the listing has more entries", listing_entries),
            FileError::Link(error) => PoolError::Unreachable(error.to_string()).into(),
        }
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if let Some(wait) = self.retry_after {
            response.insert_header((header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1)));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        response.json(self)
    }
}

impl From<InvalidField> for ApiError {
    fn from(invalid: InvalidField) -> Self {
        Self::invalid(invalid.field, invalid.problem)
    }
}

impl From<AuthError> for ApiError {
    fn from(error: AuthError) -> Self {
        let message = error.to_string();
        match error {
            AuthError::WrongSecret | AuthError::WrongSignInCode => Self::new(StatusCode::UNAUTHORIZED, message),
            AuthError::NeedsAdmin { .. }
            | AuthError::EnvironmentForbidden { .. }
            | AuthError::PrivilegeForbidden { .. } => Self::forbidden(message),
            AuthError::RateExceeded { retry_after, .. } => Self::too_many(message, retry_after),
            AuthError::Invalid(field) => field.into(),
            AuthError::UnknownName => Self::not_found(message),
            AuthError::NameTaken(_) | AuthError::TooManyTokens(_) | AuthError::AdminIsConfigured => {
                Self::conflict(message)
            }
            AuthError::Standby | AuthError::TokensUnreadable => Self::unavailable(message),
            AuthError::Store(TokenStoreError::Database(error)) if error.is_outage() => Self::unavailable(message),
            AuthError::Store(_) => Self::internal(message),
        }
    }
}

impl From<ExecutionError> for ApiError {
    fn from(error: ExecutionError) -> Self {
        let message = error.to_string();
        match error {
            ExecutionError::Stopping => Self::unavailable(message),
            ExecutionError::UnknownTicket | ExecutionError::UnknownExecution => Self::not_found(message),
            ExecutionError::OffsetNotKept { .. } | ExecutionError::OffsetNotSent { .. } => Self::bad_request(message),
            ExecutionError::OldAgent(error) => error.into(),
            ExecutionError::Pool(error) => error.into(),
        }
    }
}

impl From<OldAgent> for ApiError {
    fn from(error: OldAgent) -> Self {
        Self::conflict(error.to_string())
    }
}

impl From<WorkspaceError> for ApiError {
    fn from(error: WorkspaceError) -> Self {
        let message = error.to_string();
        match error {
            WorkspaceError::Unknown => Self::not_found(message),
            WorkspaceError::InUse(runner) => Self { runner_id: Some(runner), ..Self::conflict(message) },
            WorkspaceError::StillSaving | WorkspaceError::BeingClaimed => {
                Self::too_many(message, Duration::from_secs(5))
            }
            WorkspaceError::TooMany(_) => Self::forbidden(message),
            WorkspaceError::TooLarge { .. } | WorkspaceError::OverQuota(_) | WorkspaceError::DoesNotFit(_) => {
                Self::does_not_fit(message)
            }
            error if error.is_outage() => Self::unavailable(message),
            WorkspaceError::Store(_) => Self::internal(message),
            // `internal` would log the learner's file names.
            WorkspaceError::Files(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
            WorkspaceError::OldAgent(error) => error.into(),
            WorkspaceError::Pool(error) => error.into(),
        }
    }
}

impl From<PoolError> for ApiError {
    fn from(error: PoolError) -> Self {
        let message = error.to_string();
        match error {
            PoolError::UnknownEnvironment => Self::not_found(message),
            PoolError::RunnerGone => Self::new(StatusCode::GONE, message),
            PoolError::Changed(_) => Self::new(StatusCode::PRECONDITION_FAILED, message),
            PoolError::Invalid(_) => Self::bad_request(message),
            PoolError::Overloaded(_) => Self::internal(message).with_code(ErrorCode::NomadOverload),
            PoolError::Unreachable(_) => Self::internal(message).with_code(ErrorCode::NomadUnreachable),
            PoolError::Failed(_) => Self::internal(message).with_code(ErrorCode::NomadInternalServerError),
            PoolError::Unavailable(_) => Self::unavailable(message),
            PoolError::TooMany(_) => Self::too_many(message, Duration::from_secs(1)),
        }
    }
}

impl From<RunError> for ApiError {
    fn from(error: RunError) -> Self {
        let message = error.to_string();
        match error {
            RunError::UnknownRun | RunError::UnknownCase | RunError::UnknownPart | RunError::UnknownEnvironment(_) => {
                Self::not_found(message)
            }
            RunError::Invalid(field) => field.into(),
            RunError::Forbidden(_) => Self::forbidden(message),
            RunError::Conflict(_) => Self::conflict(message),
            RunError::RequestDropped | RunError::ProblemReplaced => Self::new(StatusCode::GONE, message),
            RunError::QueueFull(_) | RunError::Busy(_) => Self::too_many(message, Duration::from_secs(5)),
            RunError::Store(StoreError::Failed(_)) | RunError::Unreadable(_) => Self::internal(message),
            RunError::Store(_) => Self::unavailable(message),
            RunError::Pool(error) => error.into(),
            RunError::Problem(error) => error.into(),
        }
    }
}

impl From<ProblemError> for ApiError {
    fn from(error: ProblemError) -> Self {
        let message = error.to_string();
        match error {
            ProblemError::Unknown(_) | ProblemError::UnknownCase => Self::not_found(message),
            ProblemError::NotOwner(_) => Self::forbidden(message),
            ProblemError::Invalid(field) => field.into(),
            ProblemError::Quota(_) => Self::conflict(message),
            ProblemError::DiskFull | ProblemError::Outage(_) => Self::unavailable(message),
            ProblemError::Damaged { .. } | ProblemError::Failed(_) => Self::internal(message),
        }
    }
}

impl From<crate::spool::Busy> for ApiError {
    fn from(busy: crate::spool::Busy) -> Self {
        RunError::Busy(busy).into()
    }
}

impl From<actix_web::error::BlockingError> for ApiError {
    fn from(_: actix_web::error::BlockingError) -> Self {
        Self::internal("a worker thread failed")
    }
}
