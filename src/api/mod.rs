//! The REST API and its sockets: turns HTTP into calls, and errors into statuses.
//!
//! `routes.rs` lists what each listener serves, and `error.rs` maps every error to its status.

mod app_data;
mod archives;
mod audit;
mod body;
mod caller;
pub mod console;
mod dialects;
mod environments;
mod error;
mod events;
mod executions;
mod fallback;
mod file_metrics;
mod files;
mod finished;
mod languages;
mod linger;
mod listener;
mod observe;
pub mod openapi;
mod origin;
mod previews;
mod problems;
mod query;
mod routes;
mod runners;
mod runs;
mod socket;
mod spooled;
mod stall;
mod state;
mod status;
mod surface;
mod tls;
mod tokens;
mod verification;
mod worker_status;
mod workspaces;

use body::Body;
use caller::{Admin, Caller};
pub use dialects::JUDGE0_CALLBACK;
use error::{ApiError, ErrorCode};
pub use listener::{Listeners, Serving};
use query::Query;
pub use state::State;
pub use worker_status::serve_worker_status;
