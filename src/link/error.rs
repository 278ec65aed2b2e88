//! Why a link ends.

/// The cause of a link's end, which every request on it then fails with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// The stream failed or went silent. Reconnecting may help.
    #[error("the link to the runner broke: {0}")]
    Broken(String),
    /// The agent broke a rule and cannot be trusted, so the runner must be destroyed.
    #[error("the runner's agent broke the protocol: {0}")]
    Fault(String),
}
