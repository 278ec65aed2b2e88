//! The files that a language makes once for each environment, so that its compiler has less to do.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where a runner finds prepared files, each language's in a directory of its own.
pub const PREPARED_ROOT: &str = "/var/cache/tidepool";
/// The variable that gives a preparation's commands the language's directory.
pub const PREPARED_VARIABLE: &str = "TIDEPOOL_PREPARED";

/// How a language makes its prepared files, and how its compiler finds them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Preparation {
    /// A shell command that fills the directory.
    pub command: String,
    /// A shell command that runs before the compile command, in the same shell.
    pub before_compile: String,
    /// If the compiler prints one of these texts, the compile is repeated without the prepared files.
    #[serde(default)]
    pub repeat_if: Vec<String>,
}

/// How far an environment is with a language's prepared files. Until they are `ready`, compilers do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PreparationState {
    /// The language has not been used enough yet.
    Pending,
    Running,
    Ready,
    /// The server's log has the cause.
    Failed,
    /// The server prepares nothing for this environment. Its image may bring the files.
    Off,
}

/// A preparation's state, and the directory in which a runner has its files once they are ready.
#[derive(Clone, Debug)]
pub struct PreparedFiles {
    pub state: PreparationState,
    pub directory: String,
}

impl PreparedFiles {
    /// The files that an image may bring, where the server makes none.
    pub fn of_image(language: &str) -> Self {
        Self { state: PreparationState::Off, directory: format!("{PREPARED_ROOT}/{language}") }
    }
}

impl PreparationState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Ready => "ready",
            Self::Failed => "failed",
            Self::Off => "off",
        }
    }
}
