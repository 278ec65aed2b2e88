//! What is known of a graded run apart from its job and its outcome. The queue and the store share these types.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::id::EnvironmentId;

/// A run's place in the order of arrival, and its row in the store.
pub type Seq = i64;
/// Names one process of `tidepool worker`.
pub type WorkerId = uuid::Uuid;
/// A time of the wall clock, in milliseconds since 1970.
pub type Millis = i64;
/// A client's own data, which comes back with its run.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// Makes an enum with one name for each variant in JSON, the store and metrics.
macro_rules! named {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($(#[$doc])* $variant,)+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.to_lowercase().as_str() {
                    $($text => Ok(Self::$variant),)+
                    _ => Err(format!("must be one of {}", [$($text),+].join(", "))),
                }
            }
        }
    };
}

named! {
    /// Where a run is in its life.
    pub enum RunStatus {
        Queued = "queued",
        Running = "running",
        Done = "done",
        /// The platform's fault, never the learner's.
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

impl RunStatus {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

named! {
    /// The grade of a step or of a whole run.
    #[derive(Default)]
    pub enum Verdict {
        #[default]
        Ok = "ok",
        WrongAnswer = "wrong_answer",
        RuntimeError = "runtime_error",
        TimeLimit = "time_limit",
        MemoryLimit = "memory_limit",
        OutputLimit = "output_limit",
        CompileError = "compile_error",
        Skipped = "skipped",
    }
}

named! {
    /// Whether a run's webhook has reached its receiver.
    pub enum CallbackStatus {
        Pending = "pending",
        Delivered = "delivered",
        Failed = "failed",
    }
}

/// One content of a stored problem.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ProblemVersion {
    pub id: String,
    pub version: String,
}

named! {
    /// A foreign API that runs come through.
    pub enum Dialect {
        Jobe = "jobe",
        Judge0 = "judge0",
        Piston = "piston",
    }
}

/// A run without its outputs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub id: String,
    pub status: RunStatus,
    /// The first verdict that is not `ok`. Only a run that is `done` has one.
    pub verdict: Option<Verdict>,
    /// The points that it earned, once it is `done`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// The points that it could earn, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_score: Option<f64>,
    /// Deliveries to a worker.
    pub attempts: u32,
    /// Why the last delivery failed, unless the run is `done`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub execution_environment_id: EnvironmentId,
    /// The name of the token that submitted it.
    pub owner: String,
    pub priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
    #[schema(value_type = String, format = DateTime)]
    pub queued_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    /// The id of the run that last retried this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retried_as: Option<String>,
    /// The id of the run that this one repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<Callback>,
    /// The foreign API that it came through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<Dialect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The version of `problem` that grades it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem_version: Option<String>,
    /// The name of the token that owned `problem` when the run was admitted.
    #[serde(skip)]
    pub problem_owner: Option<String>,
    /// Its outputs, and its request if that was large, have been dropped to make room for newer runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trimmed: bool,
    /// The size of its stored request and outcome.
    #[serde(skip)]
    pub stored_bytes: usize,
}

impl RunSummary {
    /// The token that may see what its hidden cases read and printed, besides admins.
    pub fn teacher(&self) -> &str {
        self.problem_owner.as_deref().unwrap_or(&self.owner)
    }
}

/// How posting the result to `callbackUrl` went.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Callback {
    pub status: CallbackStatus,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
