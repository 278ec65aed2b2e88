//! Running programs, with their tickets, their kept output and their viewers.
//!
//! Nothing here knows HTTP or WebSockets: a client is reached through the trait [`Viewer`].
//!
//! A program belongs to its runner's agent. Each viewer has a session here and a channel to the agent, which keeps
//! what the viewer has not acknowledged. So a session can be dropped, and made again by this server or the next.

mod collector;
mod error;
mod grant;
mod input;
mod input_store;
mod joining;
mod marks;
mod output;
mod program;
mod recorder;
mod registry;
mod report;
mod session;
mod ticket;
mod tracked;
mod viewer;
mod window;

pub use collector::{Collected, Collector, WaitBudget};
pub use error::ExecutionError;
pub use grant::Grant;
pub use joining::ExecutionView;
pub use output::Stream;
pub use program::ExecutionOptions;
pub use registry::Executions;
pub use report::{End, Report};
pub use ticket::{RetryKey, Ticket};
pub use viewer::{Dismissal, FromViewer, ToViewer, Viewer};
