//! Piston's API, version 2.

mod request;
mod result;
mod routes;
mod runtimes;
mod socket;

pub use routes::configure;
