//! Stores large content once, under its SHA-256.
//!
//! Each owner has a [`Namespace`], and an index of its own that says which blobs it needs. The store counts no
//! references, so a crash cannot leave a count wrong:
//!
//! - To keep content, the owner calls `put`, records the blob in its index, and then drops the [`Pinned`].
//! - To free content, it removes the blob from its index and calls `sweep`. A sweep at its start frees what a crash left.
//!
//! Only the active server stores and sweeps, so pins need not leave its memory. Other processes only read.

mod directory;
mod gate;
mod handle;
mod health;
mod location;
mod objects;
mod pins;
mod s3;
#[cfg(test)]
mod tests;
mod writer;

pub use gate::{Gate, hold_sweeps};
pub use handle::{Blobs, Namespace};
pub use health::Health;
pub use location::Location;
pub use pins::Pinned;
pub use writer::BlobWriter;
