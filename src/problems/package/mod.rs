//! Reads problem packages in the ICPC format: legacy, 2025-09, and the drafts between them.
//!
//! Every refusal is an `InvalidField` whose field is the path of the entry at fault. All calls block.

mod archive;
mod cases;
mod constants;
mod group_settings;
mod import;
mod legacy_groups;
mod listing;
mod metadata;
mod normalize;
mod programs;
mod scored_groups;
mod solutions;
mod yaml;

pub use self::{
    archive::Archive,
    listing::{TIME_LIMIT_FILE, is_ignored},
    metadata::Timing,
    solutions::{Expectation, FormatVerdict, Solution, Solutions, TimeBound},
};
pub(super) use import::plan;
