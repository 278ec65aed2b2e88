//! What a language is called in each foreign API, and how that API's programs are compiled and run.

use serde::Deserialize;

/// A mapping's source name and commands. What it leaves out is taken from its language when the catalogue is read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Commands {
    pub source_name: String,
    pub compile: Option<String>,
    pub command: String,
}

/// A language of Jobe.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JobeMapping {
    /// The `language_id`.
    pub id: String,
    #[serde(flatten)]
    pub commands: Commands,
    #[serde(default)]
    pub defaults: JobeDefaults,
    /// Requests limit neither its address space nor its threads, since the runtime cannot start within them.
    #[serde(default)]
    pub ignores_limits: bool,
    /// `compile` only checks the source. Where it would fail or print something, `command` with the default
    /// `interpreterargs` fails or prints on stderr.
    #[serde(default)]
    pub only_checks: bool,
}

/// The `parameters` that a request does not give.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobeDefaults {
    pub compileargs: String,
    pub linkargs: String,
    pub interpreterargs: String,
    pub memorylimit: Option<u32>,
}

/// A language of Judge0, under all the ids that stand for it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Judge0Mapping {
    pub ids: Vec<u32>,
    /// `{{version}}` stands for the installed version.
    pub name: Option<String>,
    #[serde(flatten)]
    pub commands: Commands,
    /// A submission has no source: its archive brings the program.
    #[serde(default)]
    pub multi_file: bool,
}

/// A runtime of Piston.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PistonMapping {
    pub language: String,
    #[serde(default)]
    pub aliases: Vec<String>,
    /// Set where the package is not named after the language.
    pub package: Option<String>,
    /// Versions that applications ask for, and for which the installed one stands in.
    #[serde(default)]
    pub versions: Vec<String>,
    #[serde(flatten)]
    pub commands: Commands,
    /// The compiler goes by suffixes, so a source without one gets it.
    #[serde(default)]
    pub needs_suffix: bool,
    /// Clients know no compile stage for it, and expect the compiler's errors in the run stage.
    #[serde(default)]
    pub hides_compile: bool,
    /// The first file is the program, also if it is not text.
    #[serde(default)]
    pub binary: bool,
}

impl JobeMapping {
    pub(super) const PLACEHOLDERS: &[&str] = &["compileargs", "linkargs", "interpreterargs", "main_class"];
}

impl Judge0Mapping {
    pub(super) const PLACEHOLDERS: &[&str] = &["options"];
}
