//! Stored problems: the teacher's half of a run, kept once for all submissions.
//!
//! A `definition` comes from a run's JSON or from an ICPC `package`. It is a blob, like the data that it refers to, and
//! its hash is the problem's version. `service` keeps the index of problems, and `sweep` frees what no run needs.

mod definition;
mod error;
mod fit;
pub mod package;
mod service;
mod stored;
mod sweep;
mod upload;
mod view;

pub use self::{
    definition::Changes,
    error::ProblemError,
    service::Problems,
    stored::{Problem, Requester},
    upload::PackageOptions,
    view::{CasePart, JudgedBy, ProblemDetails, ProblemList, ProblemSummary},
};
