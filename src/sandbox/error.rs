//! Why a sandbox could not be made.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// A sentence for the operator, with the kernel's error number if a system call failed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Error {
    message: String,
    errno: Option<i32>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Whether the machine has run out of something, so that a later attempt may succeed.
    pub fn is_exhaustion(&self) -> bool {
        matches!(self.errno, Some(libc::EAGAIN | libc::ENOMEM | libc::ENOSPC | libc::EMFILE | libc::ENFILE))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self { message, errno: None }
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

/// Turns a failed system call into an [`Error`].
pub trait Context<T> {
    /// Says "cannot `action`" before the cause.
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| {
            let cause: io::Error = cause.into();
            Error { message: format!("cannot {action}: {cause}"), errno: cause.raw_os_error() }
        })
    }
}
