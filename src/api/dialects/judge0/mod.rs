//! The API of Judge0 CE 1.13.1.

mod archive;
mod information;
mod languages;
mod limits;
mod queueing;
mod reading;
mod result;
mod routes;
mod statistics;
mod submission;
mod translate;
mod words;

pub use result::callback_body;
pub use routes::configure;
