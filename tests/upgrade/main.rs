//! What the released commit stored and offered works in this build. `record.py` wrote the fixtures.

mod data;
mod fixture;
mod interface;
mod lease;
mod openapi;
#[path = "../support/mod.rs"]
mod support;
