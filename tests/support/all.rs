//! What the black-box suites share: the real binary, and clients that know only its public interface.
//!
//! This is compiled into debug builds of the library, so it cannot use dev-dependencies.

mod api;
mod backend;
mod events;
mod process;
mod runner;
mod server;
mod socket;
mod stores;
mod wait;
mod worker;

pub use api::{Api, Reply, environment, merged};
pub use backend::{Backend, engine, image};
pub use events::{Event, EventStream};
pub use process::{at_exit, binary, proc_number};
pub use runner::{Runner, Ticket, base64};
pub use server::{Options, Server};
pub use socket::{End, Frame, Outcome, Socket, Terminal, Transcript, WebSocket, connect, refusal};
pub use stores::Stores;
pub use wait::{Probe, WAIT_TIMEOUT, block_on, eventually, in_time, patiently};
pub use worker::Worker;
