//! Tidepool runs untrusted code in pools of warm sandboxes.
//!
//! The product's interfaces are its REST API, its sockets and its command line. These modules are
//! public so that the binaries and the tests can share them; `docs/architecture.md` is their map.

// `cargo fuzz` builds the test modules without their tests.
#![cfg_attr(fuzzing, allow(unused))]

#[doc(hidden)]
pub mod agent;
mod heap;
#[doc(hidden)]
pub mod sandbox;
#[doc(hidden)]
pub mod wire;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod api;
#[cfg(feature = "server")]
mod auth;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod backend;
#[cfg(feature = "server")]
mod backoff;
#[cfg(feature = "server")]
mod budget;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod config;
#[cfg(feature = "server")]
mod disk;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod events;
#[cfg(feature = "server")]
mod executions;
#[cfg(feature = "server")]
mod http_client;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod image;
#[cfg(feature = "server")]
mod keyed_locks;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod languages;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod link;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod model;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod pool;
#[cfg(feature = "server")]
mod problems;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod runs;
#[cfg(feature = "server")]
mod shell;
#[cfg(feature = "server")]
mod spool;
#[cfg(feature = "server")]
mod store;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod telemetry;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod text;
#[cfg(feature = "server")]
mod workspaces;

#[cfg(test)]
pub mod fuzz;
#[cfg(all(test_support_in_library, not(test)))]
#[doc(hidden)]
#[path = "../tests/support/all.rs"]
pub mod test_support;
