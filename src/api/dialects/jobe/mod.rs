//! Jobe's API, which Moodle's CodeRunner and Runestone speak.

mod request;
mod result;
mod routes;

pub use routes::configure;
