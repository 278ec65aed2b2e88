//! Sends responses that may be large.

use actix_web::body::{BoxBody, SizedStream};

use crate::spool::Spooled;

/// A body that is read from the spool as fast as the client takes it.
pub fn body(response: Spooled) -> BoxBody {
    match response.whole() {
        Some(bytes) => BoxBody::new(bytes),
        None => BoxBody::new(SizedStream::new(response.size() as u64, response.chunks())),
    }
}
