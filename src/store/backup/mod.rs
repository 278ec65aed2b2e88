//! Copies all that is stored into one file, and back into any kind of store. Every call blocks.

mod format;
mod make;
mod restore;
mod summary;

pub use format::is_backup;
pub use make::make;
pub use restore::{Backup, EngineEnvironments, require_no_unfinished_restore};
pub use summary::Summary;
