//! Workspaces: a learner's files, kept from one lease to the next.
//!
//! A workspace has at most one *holder*, the runner that its files were restored into. Only that runner's files are
//! ever saved, and nobody else gets the workspace until its last save has ended.

mod error;
mod saves;
mod service;
mod shared;
mod upkeep;
mod view;

pub use error::WorkspaceError;
pub use service::Workspaces;
pub use view::{WorkspaceOwner, WorkspaceView};
