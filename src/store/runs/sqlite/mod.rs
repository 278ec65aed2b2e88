//! Keeps runs in the file `runs.db` of the data directory.

mod callbacks;
mod copies;
mod database;
mod dialects;
mod files;
mod filtering;
mod holdings;
mod listing;
mod operations;
mod reserve;
mod rows;
#[cfg(test)]
mod tests;

pub use copies::export;
pub use operations::open;
