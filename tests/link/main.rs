//! The link against the real agent in a jail, and against a fake one that lies.

mod bootstrap;
mod executions;
mod files;
mod frames;
mod graded;
mod interaction;
mod jail;
mod lab_frames;
mod lying_agent;
mod peer;
mod runner;
mod step_options;
mod steps;
mod trees;
