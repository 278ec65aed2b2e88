//! Why a link ends, or refuses a request.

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

/// The runner was started before an upgrade, and its agent lacks what was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "this runner's agent is of an earlier release (protocol version {version}) and cannot {purpose}; claim a new runner"
)]
pub struct OldAgent {
    pub version: u32,
    pub purpose: &'static str,
}
