//! Keeps runs in PostgreSQL, and their large outcomes in the blob store.

mod copies;
mod listing;
mod operations;
mod outcomes;

pub use copies::export;
pub use operations::open;
