//! The APIs of Jobe, Judge0 and Piston on the local backend, with real compilers and the published clients.
//!
//! It needs C, C++, Java, Node.js and Python, and what `install.sh` installs.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod client;
mod clients;
mod fixtures;
mod jobe;
mod judge0;
mod piston;
mod piston_socket;
