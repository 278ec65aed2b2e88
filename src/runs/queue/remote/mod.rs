//! The server's side of grading on workers.
//!
//! `messages` is what both sides store. `assignments` turns the broker's decisions into changes, and `exchange` writes
//! those and reads the answers. `roster` says which workers count, and `view` shows them.

pub mod assignments;
mod exchange;
pub mod messages;
pub mod roster;
pub mod view;
