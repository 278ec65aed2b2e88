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

    /// Fails unless `name` is fit to name something in a URL, a file's name and a log.
    pub fn check_name(field: &str, name: &str) -> Result<(), Self> {
        let is_valid = name.len() <= 63
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        let problem = "must be 1 to 63 letters, digits, dots, dashes or underscores, the first a letter or digit";
        if is_valid { Ok(()) } else { Err(Self::new(field, problem)) }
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
