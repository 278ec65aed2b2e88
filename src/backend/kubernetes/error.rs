//! Why a request to the API server failed.
//!
//! Kubernetes gives some causes only in a message: a 403 has one reason for a full quota and for a
//! forbidden pod. This file reads that text once, and the rest of the backend decides by [`Reason`].

use crate::backend::BackendError;

pub type Result<T, E = BackendError> = std::result::Result<T, E>;

/// A failed request to the API server.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("Kubernetes answered {code}: {message}")]
    Refused { code: u16, reason: Reason, message: String },
    /// No usable answer arrived. The request may have taken effect.
    #[error("cannot reach the Kubernetes API server: {0}")]
    Transport(String),
}

/// Why the API server refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The API server's own 404. A proxy that has no API server gives one too, and that must not end leases.
    NotFound,
    AlreadyExists,
    /// The object has changed since it was read.
    Conflict,
    /// etcd has been compacted past the version that was asked for.
    Expired,
    /// The object is invalid, or a JSON patch's test failed.
    Unprocessable,
    /// RBAC does not allow it. An API server that has just started also says so of what RBAC allows.
    Denied,
    /// A quota, the range of node ports, or etcd is full.
    Full,
    /// The same request would be refused again.
    Invalid,
    /// A fault that may pass.
    Unavailable,
}

impl Reason {
    fn of(code: u16, reason: &str, message: &str) -> Self {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        match code {
            _ if reason == "NotFound" => Self::NotFound,
            _ if reason == "AlreadyExists" => Self::AlreadyExists,
            _ if says(&["exceeded quota", "range is full", "database space exceeded"]) => Self::Full,
            403 if says(&["in API group"]) => Self::Denied,
            // A new namespace lacks its service account and its quota's status for a moment.
            403 if says(&["not yet ready to handle", "status unknown for quota", "looking up service account"]) => {
                Self::Unavailable
            }
            409 => Self::Conflict,
            410 => Self::Expired,
            422 => Self::Unprocessable,
            401 | 404 | 408 | 429 => Self::Unavailable,
            400..500 => Self::Invalid,
            _ => Self::Unavailable,
        }
    }
}

impl ApiError {
    /// Reads the fields of a `Status` object.
    pub fn refused(code: u16, reason: &str, message: String) -> Self {
        Self::Refused { code, reason: Reason::of(code, reason, &message), message }
    }

    pub fn is(&self, wanted: Reason) -> bool {
        matches!(self, Self::Refused { reason, .. } if *reason == wanted)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let transport = |error: kube::Error| Self::Transport(anyhow::Error::new(error).root_cause().to_string());
        match error {
            kube::Error::Api(status) => Self::refused(status.code, &status.reason, status.message),
            // An error of ours that has passed through kube's client.
            kube::Error::Service(error) => match error.downcast::<Self>() {
                Ok(own) => *own,
                Err(other) => transport(kube::Error::Service(other)),
            },
            other => transport(other),
        }
    }
}

impl From<kube::runtime::watcher::Error> for ApiError {
    fn from(error: kube::runtime::watcher::Error) -> Self {
        use kube::runtime::watcher::Error::*;
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => kube::Error::Api(status).into(),
            NoResourceVersion => Self::Transport("its answer has no resource version".into()),
        }
    }
}

impl From<ApiError> for BackendError {
    fn from(error: ApiError) -> Self {
        use Reason::*;
        let text = error.to_string();
        match error {
            ApiError::Transport(_) => Self::Unreachable(text),
            ApiError::Refused { reason, .. } => match reason {
                Full => Self::AtCapacity(text),
                NotFound | Unprocessable | Invalid => Self::Rejected(text),
                AlreadyExists | Conflict | Expired | Denied | Unavailable => Self::Unreachable(text),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_classified_by_what_the_caller_does_next() {
        let class = |code, message: &str| match BackendError::from(ApiError::refused(code, "", message.into())) {
            BackendError::AtCapacity(_) => "pause",
            BackendError::Rejected(_) => "give up",
            _ => "retry",
        };
        assert_eq!(class(403, r#"pods "a" is forbidden: exceeded quota: q, requested: pods=1"#), "pause");
        assert_eq!(class(500, "failed to allocate a nodePort: range is full"), "pause");
        assert_eq!(class(403, r#"pods "a" is forbidden: failed quota: q: must specify limits.cpu"#), "give up");
        assert_eq!(class(403, r#"pods "a" is forbidden: violates PodSecurity "restricted:latest""#), "give up");
        assert_eq!(class(400, r#"admission webhook "w" denied the request"#), "give up");
        assert_eq!(class(500, r#"failed calling webhook "w""#), "retry");
        assert_eq!(class(403, r#"User "u" cannot list resource "pods" in API group """#), "retry");
        assert_eq!(class(409, r#"Operation cannot be fulfilled on resourcequotas "q""#), "retry");
    }
}
