//! What learners run: a correct exercise, or one of four kinds of misbehaviour.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::ensure;

use crate::{cli::runs::cases, config, runs::RunCase, text};

/// The `n` of the built-in exercise's cases.
const INPUTS: [u32; 5] = [1000, 1, 10, 100, 500];
/// The most that a hog takes, in MB, whatever its runner's limit.
const MAX_HOARD: u64 = 2048;

/// A correct program and its cases, of which there is at least one.
pub struct Exercise {
    source: String,
    pub cases: Vec<RunCase>,
    /// The last line that a Run must print. A user's own program is judged by its exit code.
    pub last_line: Option<String>,
}

impl Exercise {
    pub fn built_in(language: &str) -> Option<Self> {
        let mut sources: BTreeMap<String, String> =
            serde_saphyr::from_str(include_str!("programs.yaml")).expect("a test parses the built-in programs");
        let answer = |n: u32| (1..=n).map(|i| i * i).sum::<u32>().to_string();
        let input =
            |n| if language == "sql" { format!("CREATE TABLE input AS SELECT {n} AS n;\n") } else { format!("{n}\n") };
        let case = |n| RunCase { stdin: Some(input(n)), expected_output: Some(answer(n)), ..RunCase::default() };
        Some(Self {
            source: sources.remove(language)?,
            cases: INPUTS.map(case).into(),
            last_line: Some(answer(INPUTS[0])),
        })
    }

    pub fn read(source: &Path, folder: Option<&Path>) -> anyhow::Result<Self> {
        let text = text::unix_line_ends(&config::read_text(source)?);
        ensure!(!text.trim().is_empty(), "{} is empty", source.display());
        let cases = match folder {
            Some(folder) => cases::read(folder, false, &[source.to_owned()])?,
            None => vec![RunCase::default()],
        };
        Ok(Self { source: text, cases, last_line: None })
    }

    /// Returns the source with `number` spelt in blank lines at its end, so that no cache has seen it before.
    pub fn edition(&self, number: u64) -> String {
        format!("{}\n{}", self.source, format!("{number:b}").replace('0', "\n").replace('1', " \n"))
    }

    /// The input of a Run.
    pub fn input(&self) -> &str {
        self.cases[0].stdin.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
pub enum Misbehaviour {
    Spin,
    Flood,
    Hog,
    Fork,
}

impl Misbehaviour {
    pub const ALL: [Self; 4] = [Self::Spin, Self::Flood, Self::Hog, Self::Fork];

    /// Returns a shell command that has caps of its own, so that it is harmless even where a limit is missing.
    pub fn command(self, time_limit: Duration, memory_limit_mb: u64) -> String {
        // Only bash counts `SECONDS`. In another shell the time limit alone ends the loop.
        let spin = format!("while [ \"${{SECONDS:-0}}\" -lt {} ]; do :; done", time_limit.as_secs() + 2);
        match self {
            Self::Spin => spin,
            Self::Flood => "yes 'still going' | head -c 16777216".into(),
            // `tail` holds the whole of a line, and this one has no end.
            Self::Hog => {
                format!("head -c {} /dev/zero | tail -n 1 >/dev/null", (memory_limit_mb + 64).min(MAX_HOARD) << 20)
            }
            Self::Fork => format!("n=0; while [ $n -lt 32 ]; do ({spin}) & n=$((n + 1)); done; wait"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::languages::Catalogue;

    #[test]
    fn every_language_of_the_catalogue_has_a_program() {
        for language in Catalogue::load(None).unwrap().languages() {
            assert!(Exercise::built_in(&language.id).is_some(), "{}", language.id);
        }
    }
}
