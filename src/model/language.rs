//! What the pool and the grader know of a language, without knowing the catalogue.

use serde::{Deserialize, Serialize};

/// What a language promises of its compile command, so that the command need not always run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CompileKind {
    /// All that the program needs of it is in the workspace, and the same files always give the same program.
    Build,
    /// It only checks the source. Where it would fail or print something, the program fails or prints on stderr.
    Check,
}

/// How to find out whether a runner has a language.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LanguageProbe {
    /// The language's id in the catalogue.
    pub id: String,
    /// A shell line that prints the version and exits with 0 where the language is installed.
    pub command: String,
}

impl LanguageProbe {
    /// The most bytes in a version. A runner's output is not trusted, and versions are stored.
    const MAX_VERSION_BYTES: usize = 40;

    /// The first number of the form `1.2` or `1.2.3…` in what a probe printed.
    pub fn version(output: &[u8]) -> Option<String> {
        let text = String::from_utf8_lossy(output);
        let is_version = |word: &&str| {
            word.contains('.') && word.len() <= Self::MAX_VERSION_BYTES && word.split('.').all(|part| !part.is_empty())
        };
        let numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        numbers.map(|word| word.trim_matches('.')).find(is_version).map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_the_first_number_with_a_dot() {
        for (output, version) in [
            ("Python 3.11.2\n", Some("3.11.2")),
            ("GNU bash, version 5.2.15(1)-release (x86_64-pc-linux-gnu)", Some("5.2.15")),
            ("go version go1.19.8 linux/amd64", Some("1.19.8")),
            ("This is perl 5, version 36, subversion 0 (v5.36.0)", Some("5.36.0")),
            ("Lua 5.4.", Some("5.4")),
            ("loading... 7 of 9", None),
            (&"1.".repeat(100), None),
        ] {
            assert_eq!(LanguageProbe::version(output.as_bytes()).as_deref(), version, "{output}");
        }
    }
}
