//! The real pool, task and all, on a paused clock against a fake backend.

mod chaos;
mod fake;
mod scenarios;
mod server;
mod updates;
