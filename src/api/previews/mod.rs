//! Previews: a port on a runner's loopback, served to browsers under a host name of its own.
//!
//! The host name is the credential. So a preview needs no cookie, which a page under a sibling name could replace.

mod address;
mod headers;
mod page;
mod proxy;
mod route;
mod upstream;

pub use proxy::forward;
pub use route::create_preview;
pub use upstream::Upstreams;
