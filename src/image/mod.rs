//! Turns an image's name into a root directory for sandboxes.
//!
//! A layer is unpacked into numbered files and an index (`layer`), the indexes are merged in memory
//! (`tree`), and the result is written as hard links to those files. So the kernel never resolves a
//! path that an image chose, and a root needs no whiteouts or extended attributes.

mod archive;
mod credentials;
mod digest;
mod directory;
mod error;
mod headers;
mod layer;
mod login;
mod manifest;
mod name;
mod overlay;
mod owner;
mod pull;
mod registry;
mod store;
mod store_dir;
#[cfg(test)]
mod tests;
mod transport;
mod tree;

pub use error::ImageError;
use error::{Result, blocking, damaged, rejected, shown};
pub use name::require_registry;
pub use oci_spec::distribution::Reference;
pub use owner::{IdRange, Ownership};
pub use pull::Progress;
pub use registry::remote_digest;
pub use store::Store;
pub use store_dir::Image;
