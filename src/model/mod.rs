//! The plain types that every layer of the server shares. Nothing here does I/O.

pub mod blob;
mod environment;
mod id;
mod invalid;
mod language;
mod lease;
mod mount;
mod placement;
mod preparation;
pub mod problem;
pub mod run;
mod runner;
pub mod stored;

pub use environment::{
    ALL_LANGUAGES, DamagedEnvironment, Environment, EnvironmentSpec, FieldChange, Megabytes, Megahertz, Pin,
    StoredEnvironments, WarmUp,
};
pub use id::{EnvironmentId, RunnerId};
pub use invalid::InvalidField;
pub use language::{CompileKind, LanguageProbe};
pub use lease::{ActivityRule, LeaseMetadata, LeaseOptions, WorkspaceName};
pub use mount::Mount;
pub use placement::{Constraint, Placement, Toleration};
pub use preparation::{PREPARED_ROOT, PREPARED_VARIABLE, Preparation, PreparationState, PreparedFiles};
pub use runner::{Ending, IdleBehavior, Lease, MappedPort, Purpose, Record, RunnerState};
