//! Read-only data that an environment shows to its runners.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Data that every runner of an environment can read, such as a course's data set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// An absolute path on the host or, on an engine, the name of a volume. It must be, or lie below, an
    /// entry of `TIDEPOOL_POOL_MOUNT_SOURCES`.
    pub source: String,
    /// The absolute path at which runners see it.
    pub target: String,
}
