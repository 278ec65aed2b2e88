//! The catalogue of languages: how each is found in a runner, compiled and run. Languages are data.

mod catalogue;
mod entry_point;
mod java;
mod language;
mod variables;

pub use catalogue::Catalogue;
pub use entry_point::SourceFile;
pub use language::Language;
pub use variables::default_variables;
