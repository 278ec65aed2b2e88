//! The error for input that is refused.

use std::{fmt::Display, ops::RangeInclusive};

/// A field of a request that cannot be accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct InvalidField {
    pub field: String,
    pub problem: String,
}

impl InvalidField {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    /// Fails unless `value` is absent or within `range`.
    pub fn check_range<T: PartialOrd + Display>(
        field: &str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) -> Result<(), Self> {
        match value.into() {
            Some(value) if !range.contains(&value) => {
                Err(Self::new(field, format!("must be from {} to {}, not {value}", range.start(), range.end())))
            }
            _ => Ok(()),
        }
    }
}
