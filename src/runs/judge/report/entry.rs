//! What a report says, whatever its format.

use crate::runs::{job::MAX_TESTS, outcome::TestStatus};

const MAX_NAME_BYTES: usize = 255;
const MAX_MESSAGE_BYTES: usize = 2 << 10;
/// How deep suites, or XML's elements, may be nested.
pub const MAX_DEPTH: usize = 32;

/// One test, or one suite of a format that gives suites a result too.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    /// Its class or its suites, joined by dots.
    pub scope: String,
    pub status: TestStatus,
    pub message: String,
    pub time_ms: Option<u64>,
    /// It only repeats the results of the entries in it.
    pub is_suite: bool,
}

impl Entry {
    pub fn new(name: &str, scope: &str, status: TestStatus) -> Self {
        let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].replace(char::is_control, " ");
        let mut entry =
            Self { name, scope: String::new(), status, message: String::new(), time_ms: None, is_suite: false };
        entry.add_outer_scope(scope);
        entry
    }

    /// Of a scope that is too long, the inner end is kept.
    pub fn add_outer_scope(&mut self, outer: &str) {
        let end = |text: &str| text[text.ceil_char_boundary(text.len().saturating_sub(MAX_NAME_BYTES))..].to_owned();
        self.scope = end(&join(&end(outer), &self.scope)).replace(char::is_control, " ");
    }

    pub fn add_to_message(&mut self, text: &str) {
        self.message += &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES - self.message.len())];
    }

    pub fn full_name(&self) -> String {
        join(&self.scope, &self.name)
    }
}

fn join(outer: &str, inner: &str) -> String {
    if outer.is_empty() || inner.is_empty() { [outer, inner].concat() } else { format!("{outer}.{inner}") }
}

/// Adds an entry, unless the report has too many.
pub fn push(entries: &mut Vec<Entry>, entry: Entry) -> Result<(), String> {
    if entries.len() == MAX_TESTS {
        return Err(format!("it has more than {MAX_TESTS} tests"));
    }
    entries.push(entry);
    Ok(())
}

/// Reads a time, given in units of `unit_ms`.
pub fn milliseconds(text: &str, unit_ms: f64) -> Option<u64> {
    let time = text.trim().parse::<f64>().ok()? * unit_ms;
    (0.0..1e12).contains(&time).then(|| time.round() as u64)
}
