//! Describing a failed file operation.

use std::io::{self, ErrorKind};

use crate::wire::WriteFailure;

/// The error's text without its number, as a shell tool would print it.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    text.split_once(" (os error").map_or(&*text, |(words, _)| words).into()
}

/// Like `describe`, after the start of the path that the error is about.
pub fn describe_at(path: &[u8], error: &io::Error) -> String {
    format!("{}: {}", String::from_utf8_lossy(&path[..path.len().min(512)]), describe(error))
}

pub fn classify(error: &io::Error) -> WriteFailure {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => WriteFailure::NoSpace,
        ErrorKind::IsADirectory | ErrorKind::NotADirectory => WriteFailure::PathConflict,
        _ => WriteFailure::Other,
    }
}
