//! The test support, which a suite includes with `#[path = "../support/mod.rs"] mod support;`.
//!
//! `all.rs` lists its parts. A debug build compiles them once for all suites, as a hidden module of the
//! library (see `build.rs`). A release build leaves them out of the library, so the benchmark has a copy.

#![allow(dead_code, unused_imports)] // each suite uses a part

#[cfg(not(test_support_in_library))]
#[path = "all.rs"]
mod test_support;

#[cfg(not(test_support_in_library))]
pub use test_support::*;
#[cfg(test_support_in_library)]
pub use tidepool::test_support::*;
