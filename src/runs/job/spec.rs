//! The data of a job.
//!
//! These types are stored by the names of their fields. A new field needs a default, and is left out while it has that
//! value. An older server then refuses exactly the jobs that it could not carry out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    data::Data,
    file::File,
    is_default::is_default,
    judging::{Checker, Compare, TestReport, ValidatorFlags},
    scoring::{Group, Scoring, Worth},
    step::Step,
};
use crate::model::{CompileKind, Megabytes, Preparation, run::ProblemVersion};

/// A submission with its cases and limits, checked and ready to be graded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    pub files: Vec<File>,
    /// Variables for the compiler and the cases.
    pub variables: Vec<(String, String)>,
    pub compile: Option<Step>,
    /// What each case runs, unless it has a command or limits of its own.
    pub run: Step,
    /// Patterns of the files to return after each case, unless it has its own.
    pub collect: Vec<String>,
    /// At least one.
    pub cases: Vec<Case>,
    pub compare: Compare,
    pub tolerance: Option<f64>,
    /// Bytes of the limit on a result's size that the caller needs for what it shows beside the outcome.
    pub reserved_bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// The limit for each case. Without it, the environment's applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<Megabytes>,
    /// The bytes that each case may print on stdout. Without it, the server's limit applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_limit: Option<u64>,
    /// The cases after the first one that fails are skipped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stop_on_failure: bool,
    /// The problem that supplied the cases. Only the start of each output is then kept.
    #[serde(skip_serializing_if = "is_default")]
    pub problem: Option<ProblemVersion>,
    /// They judge each case's output, instead of `compare`. All must accept.
    #[serde(skip_serializing_if = "is_default")]
    pub checkers: Vec<Checker>,
    /// It talks with the program, and gets the case's `stdin` as its input.
    #[serde(skip_serializing_if = "is_default")]
    pub interactor: Option<Checker>,
    /// With it, an ICPC checker or interactor may ask for further passes of a case, up to this many in all.
    #[serde(skip_serializing_if = "is_default")]
    pub max_passes: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub report: Option<TestReport>,
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<Group>,
    /// How the run's result follows from its groups and from the cases that are in none.
    #[serde(skip_serializing_if = "is_default")]
    pub scoring: Scoring,
}

/// What the grader needs to know of a job's language, as the catalogue had it when the job was admitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Runtime {
    /// The language's id.
    pub language: String,
    /// What the runtime prints on stderr when it gives up for lack of memory.
    pub out_of_memory: Vec<String>,
    /// The job's command in a form that holds no output back.
    pub unbuffered: Option<String>,
    /// Set if the job's commands are the language's own, so that its promise holds for them.
    #[serde(skip_serializing_if = "is_default")]
    pub compile_kind: Option<CompileKind>,
    /// Set if the job's compile command is the language's own. Other flags might not fit the prepared files.
    #[serde(skip_serializing_if = "is_default")]
    pub preparation: Option<Preparation>,
}

/// One execution of the program. A field that is `None` takes the job's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub stdin: Data,
    /// The right stdout. Without it, the exit code alone decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<Data>,
    /// Added to the job's files for this case only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time_limit: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collect: Option<Vec<String>>,
    /// Words that follow the command and its own arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Vec<String>,
    /// Further arguments for the checkers and the interactor.
    #[serde(skip_serializing_if = "is_default")]
    pub checker_arguments: Vec<String>,
    /// With them, the ICPC format's default validator compares, instead of `compare`.
    #[serde(skip_serializing_if = "is_default")]
    pub validator_flags: Option<ValidatorFlags>,
    #[serde(skip_serializing_if = "is_default")]
    pub worth: Worth,
    /// The name of the innermost group that it is in.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// Results tell nothing that it read, printed or wrote, unless they are revealed.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// Words for the learner, which are added to the feedback if the case fails.
    #[serde(skip_serializing_if = "is_default")]
    pub hint: Option<String>,
}

impl Job {
    /// The command and limits that apply to `case`.
    pub fn step_of(&self, case: &Case) -> Step {
        Step {
            command: case.command.as_ref().unwrap_or(&self.run.command).clone(),
            time_limit: case.time_limit.unwrap_or(self.run.time_limit),
            cpu_time_limit: case.cpu_time_limit.or(self.run.cpu_time_limit),
            arguments: [&self.run.arguments[..], &case.arguments[..]].concat(),
            ..self.run.clone()
        }
    }

    /// What its runtime prints on stderr when it gives up for lack of memory.
    pub fn out_of_memory_reports(&self) -> &[String] {
        self.runtime.as_ref().map_or(&[], |runtime| &runtime.out_of_memory)
    }

    pub fn compile_kind(&self) -> Option<CompileKind> {
        self.runtime.as_ref()?.compile_kind
    }

    /// Its interactor, and then its checkers.
    pub fn judging_programs(&self) -> impl Iterator<Item = &Checker> {
        self.interactor.iter().chain(&self.checkers)
    }

    /// All of its data, inline or not.
    pub fn data(&self) -> impl Iterator<Item = &Data> {
        let checkers = self.judging_programs().flat_map(|checker| &checker.files);
        let files = self.files.iter().chain(checkers).chain(self.cases.iter().flat_map(|case| &case.files));
        let streams = self.cases.iter().flat_map(|case| [&case.stdin].into_iter().chain(&case.expected));
        files.map(|file| &file.content).chain(streams).chain(self.compile.iter().map(|step| &step.stdin))
    }
}
