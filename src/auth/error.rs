//! Why a caller is refused, or a change to the tokens fails.

use std::time::Duration;

use crate::{
    config::Limit,
    model::{EnvironmentId, InvalidField},
    store::tokens::TokenStoreError,
};

/// An error of authentication, of authorization, or of managing tokens. `token` is a token's name.
#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("the token is wrong or revoked")]
    WrongSecret,
    #[error("the server cannot read its named tokens; its log says why")]
    TokensUnreadable,
    #[error("code: is wrong, used or expired")]
    WrongSignInCode,

    #[error("the token {token} is a client's, and {action} needs an admin's")]
    NeedsAdmin { token: String, action: String },
    #[error("the token {token} may not use environment {environment} (its cap environments)")]
    EnvironmentForbidden { token: String, environment: EnvironmentId },
    #[error("the token {token} may not act as root (its cap privilegedExecution)")]
    PrivilegeForbidden { token: String },
    #[error("the token {token} may make {per_second} requests a second (its cap requestsPerSecond)")]
    RateExceeded { token: String, per_second: u32, retry_after: Duration },

    #[error(transparent)]
    Invalid(#[from] InvalidField),
    #[error("there is no token of that name")]
    UnknownName,
    #[error("name: there is already a token named {0}")]
    NameTaken(String),
    #[error("the tokens have reached the limit of {0}")]
    TooManyTokens(Limit),
    #[error("the token admin comes from TIDEPOOL_TOKEN or the file token: change it there, and restart")]
    AdminIsConfigured,
    #[error("this server is the standby: change tokens on the active one")]
    Standby,
    #[error(transparent)]
    Store(#[from] TokenStoreError),
}
