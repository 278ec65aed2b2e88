//! File operations. The agent writes by itself, through directory descriptors, so that it follows no link
//! of the learner's. A worker with the caller's rights does the reading.

mod backup;
mod changes;
mod directory;
mod errors;
mod pack;
mod query;
mod snapshot;
mod unpack;
mod update;

pub use directory::{empty_directory, unnamed_file};
pub use pack::Packer;
pub use query::start_query;
pub use snapshot::Snapshot;
pub use unpack::Unpacker;
pub use update::Update;
