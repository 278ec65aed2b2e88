//! The variables that every command of a language gets.

use crate::model::Megabytes;

/// The largest stack that the JVM accepts.
const MAX_STACK_MB: u32 = 1024;
/// What a runtime needs beside its heap, apart from the tables that grow with the heap.
const RUNTIME_MB: u32 = 24;

/// A UTF-8 locale, and the sizes that a runtime should use within the limit `memory`.
///
/// A runtime cannot see a step's limit. Left alone, it takes too small a heap, or collects its garbage too late.
pub fn default_variables(memory: Megabytes) -> Vec<(String, String)> {
    let Megabytes(limit) = memory;
    let heap = limit.saturating_sub(RUNTIME_MB + limit / 32).max(limit / 2);
    // With half of the limit, endless recursion ends in the runtime's own report.
    let stack = (limit / 2).min(MAX_STACK_MB);
    vec![
        ("LANG".into(), "C.UTF-8".into()),
        ("TIDEPOOL_MEMORY_MB".into(), limit.to_string()),
        ("TIDEPOOL_HEAP_MB".into(), heap.to_string()),
        ("TIDEPOOL_STACK_MB".into(), stack.to_string()),
    ]
}
