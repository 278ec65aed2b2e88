//! What only servers on PostgreSQL and S3 do. `tests/stores.sh test` also runs the other suites there.

#[path = "../runs/grading.rs"]
mod grading;
#[path = "../support/mod.rs"]
mod support;

mod backups;
mod course;
mod data;
mod outages;
mod proxy;
mod settings;
mod standby;
mod workers;
