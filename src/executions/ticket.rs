//! The credentials in a socket's URL.

use std::{fmt, str::FromStr};

use uuid::Uuid;

/// A random secret that starts one execution. It must never be logged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket(Uuid);

impl Ticket {
    pub(super) fn random() -> Self {
        Self(Uuid::new_v4())
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A secret that a client makes up and sends with its ticket. With both, it can try again if its first connection
/// drops before it has learnt how to resume.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RetryKey(Uuid);

impl FromStr for RetryKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "it must be 32 hexadecimal digits, or a UUID")
    }
}

impl FromStr for Ticket {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, uuid::Error> {
        text.parse().map(Self)
    }
}
