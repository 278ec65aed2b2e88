//! Grades a problem's own solutions, compares their verdicts with their folders', and derives a time limit from them.
//!
//! The command line does that through the API, and the server does it `in_process` for a package that is sent to it.

mod agreement;
mod in_process;
mod trial;
mod verify;

pub use self::{
    in_process::PackageTrial,
    trial::{Grading, TEMPORARY_PREFIX, Trial, temporary_id},
    verify::{SolutionResult, Verification, verify},
};
