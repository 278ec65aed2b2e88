//! The PostgreSQL database that several servers and workers share.
//!
//! Any process may read. Only the active server changes what is stored, through its [`Term`], which the database
//! checks in every transaction. So a former leader that wakes up writes nothing.

mod address;
mod connections;
mod documents;
mod handle;
mod lead;
mod migrations;
mod session;
mod statement;
mod term;
mod tls;

pub use documents::Kind;
pub use handle::Postgres;
pub use lead::{Candidate, TakeOver};
pub use session::{Listener, Snapshot};
pub(crate) use statement::sql;
pub use statement::{Statement, bytea, text_of};
pub use term::Term;
pub use tokio_postgres::Row;
