//! A runner's directories as tar archives, streamed in both directions.

mod error;
mod pack;
mod unpack;

pub use error::ArchiveError;
pub use pack::Archive;
pub use unpack::{Owners, UnpackOptions};
