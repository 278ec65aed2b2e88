//! A parser's valid samples, and the check that every input must pass.

use serde_json::Value;

/// Gives an input to a parser, panics if a property is broken, and says whether the input was accepted.
pub(super) type Check<T> = Box<dyn FnMut(&T) -> bool + Send>;

/// A parser to fuzz, by the form of its inputs.
#[must_use]
pub enum Target {
    Bytes(Parser<Vec<u8>>),
    Text(Parser<String>),
    /// The inputs are well formed, so that they get past the JSON parser to the code that reads the values.
    Json(Parser<Value>),
}

/// A parser whose inputs have the type `T`.
pub struct Parser<T> {
    /// How many inputs `cargo test` tries.
    pub(super) count: u64,
    pub(super) samples: Vec<T>,
    pub(super) check: Check<T>,
}

pub fn bytes(
    count: u64,
    samples: &[impl AsRef<[u8]>],
    mut check: impl FnMut(&[u8]) -> bool + Send + 'static,
) -> Target {
    let samples = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    Target::Bytes(Parser { count, samples, check: Box::new(move |input| check(input)) })
}

pub fn text(count: u64, samples: &[&str], mut check: impl FnMut(&str) -> bool + Send + 'static) -> Target {
    let samples = samples.iter().map(|sample| sample.to_string()).collect();
    Target::Text(Parser { count, samples, check: Box::new(move |input| check(input)) })
}

pub fn json(count: u64, samples: &[Value], check: impl FnMut(&Value) -> bool + Send + 'static) -> Target {
    Target::Json(Parser { count, samples: samples.to_vec(), check: Box::new(check) })
}
