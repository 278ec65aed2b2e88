//! Why a call to Nomad failed.
//!
//! Nomad gives most causes only as plain text with status 500. This file reads that text once, and
//! the rest of the backend decides by [`Reason`].

use std::{error::Error, io};

use reqwest::StatusCode;
use rustls::{AlertDescription, CertificateError};

use crate::backend::BackendError;

pub type Result<T, E = BackendError> = std::result::Result<T, E>;

/// A failed call to Nomad's HTTP API.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// No usable answer arrived. The call may have taken effect.
    #[error("{0}")]
    Transport(String),
    #[error("{message}")]
    Refused { reason: Reason, message: String },
}

/// Why Nomad refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    JobNotFound,
    AllocationNotFound,
    /// Any other 404, which may also come from a proxy.
    NotFound,
    /// The job has changed since the index that a registration demanded.
    StaleIndex,
    /// Another server holds the lock.
    LockHeld,
    Forbidden,
    /// An operator sheds load with `reject_job_registration`.
    RegistrationPaused,
    TooManyConnections,
    UnknownRegion,
    /// The same call would be refused again.
    Invalid,
    /// A fault that may pass, such as an election.
    Unavailable,
}

impl Reason {
    fn of(status: StatusCode, body: &str) -> Self {
        match status {
            _ if body.contains("disabled by the scheduler configuration") => Self::RegistrationPaused,
            _ if body.contains("job not found") || body.contains("job does not exist") => Self::JobNotFound,
            _ if body.contains("conflicting job modify index") => Self::StaleIndex,
            _ if body.contains("No path to region") => Self::UnknownRegion,
            StatusCode::NOT_FOUND if body.contains("alloc") => Self::AllocationNotFound,
            StatusCode::NOT_FOUND => Self::NotFound,
            StatusCode::CONFLICT => Self::LockHeld,
            StatusCode::FORBIDDEN => Self::Forbidden,
            StatusCode::TOO_MANY_REQUESTS => Self::TooManyConnections,
            StatusCode::REQUEST_TIMEOUT => Self::Unavailable,
            _ if status.is_client_error() => Self::Invalid,
            // An invalid job gets status 500 with a list such as "2 errors occurred: …".
            _ if body.contains(" occurred:") => Self::Invalid,
            _ => Self::Unavailable,
        }
    }
}

impl ApiError {
    /// Reads an answer that is not a success.
    pub fn refused(status: StatusCode, body: &str, path: &str, namespace: &str) -> Self {
        let body = one_line(body);
        let reason = Reason::of(status, &body);
        let message = match reason {
            Reason::Forbidden => format!(
                "Nomad refuses {path} in the namespace {namespace}: {body}; NOMAD_TOKEN needs the policy in deploy/nomad"
            ),
            Reason::TooManyConnections => {
                "Nomad has too many connections from this address: raise limits.http_max_conns_per_client".into()
            }
            Reason::UnknownRegion => format!("Nomad says: {body} (NOMAD_REGION)"),
            _ if body.is_empty() => format!("Nomad answers {status}"),
            _ => format!("Nomad says: {body}"),
        };
        Self::Refused { reason, message }
    }

    pub fn is(&self, wanted: Reason) -> bool {
        matches!(self, Self::Refused { reason, .. } if *reason == wanted)
    }
}

impl From<reqwest::Error> for ApiError {
    fn from(error: reqwest::Error) -> Self {
        let address = error.url().map(|url| format!(" at {}", url.origin().ascii_serialization())).unwrap_or_default();
        let advice = match tls_error(&error) {
            Some(rustls::Error::AlertReceived(
                AlertDescription::CertificateRequired | AlertDescription::BadCertificate,
            )) => "; it wants a client certificate from its CA (NOMAD_CLIENT_CERT)",
            Some(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => "; NOMAD_TLS_SERVER_NAME sets the name to expect",
            Some(rustls::Error::InvalidCertificate(_)) => "; NOMAD_CACERT names the CA to trust",
            _ => "",
        };
        let cause = anyhow::Error::from(error.without_url());
        Self::Transport(format!("cannot reach Nomad{address}: {cause:#}{advice}"))
    }
}

/// Finds the TLS error among an error's causes.
fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // `io::Error::source` skips the error that it wraps.
    match error.downcast_ref::<io::Error>() {
        Some(wrapper) => tls_error(wrapper.get_ref()?),
        None => error.downcast_ref().or_else(|| tls_error(error.source()?)),
    }
}

impl From<ApiError> for BackendError {
    fn from(error: ApiError) -> Self {
        use Reason::*;
        match error {
            ApiError::Transport(message) => Self::Unreachable(message),
            ApiError::Refused { reason, message } => match reason {
                RegistrationPaused => Self::AtCapacity(message),
                Invalid | Forbidden | NotFound | JobNotFound | AllocationNotFound => Self::Rejected(message),
                StaleIndex | LockHeld | TooManyConnections | UnknownRegion | Unavailable => Self::Unreachable(message),
            },
        }
    }
}

/// Puts Nomad's nested list of errors on one line of bounded length.
pub fn one_line(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().filter(|word| *word != "*").collect();
    words.join(" ").chars().take(2000).collect()
}
