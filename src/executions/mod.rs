//! Running programs, with their tickets, their kept output and their viewers.
//!
//! Nothing here knows HTTP or WebSockets: a client is reached through the trait [`Viewer`].

mod error;
mod input;
mod input_store;
mod output;
mod program;
mod recorder;
mod registry;
mod report;
mod session;
mod ticket;
mod viewer;

pub use error::ExecutionError;
pub use output::Stream;
pub use registry::Executions;
pub use report::{End, Report};
pub use session::SessionHandle;
pub use ticket::Ticket;
pub use viewer::{Dismissal, FromViewer, ToViewer, Viewer};
