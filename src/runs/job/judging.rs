//! The ways in which a case's output is judged.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{file::File, step::Step};
use crate::model::EnvironmentId;

/// The most tests in a report.
pub const MAX_TESTS: usize = 10_000;

/// How a program's output is compared with the expected one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compare {
    /// Ignores the style of line ends, spaces and tabs at line ends, and empty last lines.
    #[default]
    Lines,
    Exact,
    /// Ignores the amount and kind of white space.
    Tokens,
}

/// The flags of the ICPC format's default validator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ValidatorFlags {
    pub case_sensitive: bool,
    pub space_change_sensitive: bool,
    pub absolute_tolerance: Option<f64>,
    pub relative_tolerance: Option<f64>,
}

impl ValidatorFlags {
    /// Reads the validator's arguments. The error names the one that is wrong.
    pub fn parse(arguments: &[String]) -> Result<Self, String> {
        let mut flags = Self::default();
        let mut words = arguments.iter();
        while let Some(flag) = words.next() {
            let mut tolerance = || {
                let value = words.next().and_then(|word| word.parse::<f64>().ok());
                let value = value.filter(|value| value.is_finite() && *value >= 0.0);
                value.map(Some).ok_or_else(|| format!("{flag} must be followed by a number that is not negative"))
            };
            match flag.as_str() {
                "case_sensitive" => flags.case_sensitive = true,
                "space_change_sensitive" => flags.space_change_sensitive = true,
                "float_absolute_tolerance" => flags.absolute_tolerance = tolerance()?,
                "float_relative_tolerance" => flags.relative_tolerance = tolerance()?,
                "float_tolerance" => {
                    flags.absolute_tolerance = tolerance()?;
                    flags.relative_tolerance = flags.absolute_tolerance;
                }
                _ => return Err(format!("the default validator has no flag {flag:?}")),
            }
        }
        Ok(flags)
    }
}

/// A teacher's program that judges: a checker or an interactor. It runs in a runner of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Checker {
    pub protocol: Protocol,
    /// The id of its language, if the catalogue supplied its commands.
    pub language: Option<String>,
    /// Where it runs. Without it, in the job's environment. All of a job's share the runner of the first.
    pub environment: Option<EnvironmentId>,
    pub files: Vec<File>,
    pub compile: Option<Step>,
    /// The protocol's paths follow the command, then the step's `arguments`, then the case's `checker_arguments`.
    pub run: Step,
}

/// How a checker or an interactor is called, and how it answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// `INPUT ANSWER FEEDBACK_DIR/`, with the output on stdin. 42 accepts and 43 rejects.
    #[default]
    Icpc,
    /// `INPUT OUTPUT ANSWER`. 0 accepts, 1 and 2 reject, and 7 gives points.
    Testlib,
}

/// The report of a test framework, by which each case is judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TestReport {
    pub format: ReportFormat,
    /// A file in the workspace, or a pattern for several. Without it, the report is read from stdout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The tests that count. One that the report lacks is `missing`. Without a list, all of the report's count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<Vec<String>>,
}

/// The formats of test reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReportFormat {
    /// JUnit's XML.
    Junit,
    /// The Test Anything Protocol.
    Tap,
}
