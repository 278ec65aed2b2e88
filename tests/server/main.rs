//! What the server does the same on every backend: tokens, listeners, limits, signals and streams.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod environments;
mod events;
mod fixtures;
mod input;
mod labs;
mod lifecycle;
mod limits;
mod listeners;
mod log;
mod migration;
mod open;
mod output;
mod pools;
mod slow_clients;
mod sockets;
mod systemd;
mod tls;
mod tokens;
mod workspaces;
