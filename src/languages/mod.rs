//! The catalogue of languages: how each is found in a runner, compiled and run. Languages are data.

mod catalogue;
mod entry_point;
mod java;
mod language;
mod mappings;
mod template;
mod variables;

pub use catalogue::Catalogue;
pub use entry_point::SourceFile;
pub use language::{Language, expand_mapped};
pub use mappings::{JobeMapping, Judge0Mapping, PistonMapping};
pub use template::quote;
pub use variables::default_variables;
