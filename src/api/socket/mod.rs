//! An execution's WebSocket, in Poseidon's messages or in `tidepool.v1`.

mod address;
mod batch;
mod connection;
mod poseidon;
mod route;
mod splitter;
mod v1;
mod viewer;

pub use address::url;
pub(super) use connection::{Connection, Incoming};
pub use route::connect;
pub use v1::Mode;
