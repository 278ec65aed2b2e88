//! What every backend must do, checked from outside against the real binary.
//!
//! Runners use only bash and coreutils, and Python behind a preview. What differs between backends is in `differences`.

#[path = "../support/mod.rs"]
mod support;

#[path = "../runs/grading.rs"]
mod grading;

mod admin;
mod archives;
mod bad_input;
mod checkers;
mod containment;
mod conversation;
mod correct_work;
mod dialects;
mod differences;
mod downloads;
mod environment_fields;
mod environment_languages;
mod environments;
mod executions;
mod fixtures;
mod folders;
mod lease_options;
mod leases;
mod load;
mod marks;
mod pools;
mod previews;
mod recovery;
mod restarts;
mod runs;
mod status;
mod terminal;
mod uploads;
mod viewers;
mod workspaces;
