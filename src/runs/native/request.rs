//! The native request: what a client submits to `POST /runs`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::{
    model::{EnvironmentId, run::Metadata},
    runs::job::{Compare, Protocol, TestReport},
};

/// A submission. Unknown fields are refused, since a misspelt `expectedOutput` would pass every case.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({
    "language": "python",
    "source": "print(sum(map(int, input().split())))",
    "cases": [{"stdin": "1 2\n", "expectedOutput": "3\n"}],
    "metadata": {"student": "s1024"},
}))]
pub struct RunRequest {
    /// Required without `language`. With it, the default is the lowest id that serves the language.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_environment_id: Option<EnvironmentId>,
    /// An id or alias of the catalogue. It supplies `executionEnvironmentId`, `compile` and `command`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    /// The id of a stored problem, which supplies cases, limits and judging.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The program's text, stored under the language's usual name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<RunFile>>,
    /// A shell command that runs once, before the cases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compile: Option<String>,
    /// A shell command that runs for each case. Required without `language`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1)]
    pub cases: Option<Vec<RunCase>>,
    /// The input of the only case, when there are no `cases`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// The expected output of the only case, when there are no `cases`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_output: Option<String>,
    /// Seconds of wall time for each case; 10 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    pub time_limit: Option<f64>,
    /// Seconds of CPU time for each case.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    pub cpu_time_limit: Option<f64>,
    /// Seconds of wall time for `compile`; 30 by default, or what the language needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    pub compile_time_limit: Option<f64>,
    /// Megabytes for each case, at most the environment's. The compiler gets the environment's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 4)]
    pub memory_limit: Option<u32>,
    /// Bytes of stdout for each case, at most the server's limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub output_limit: Option<u64>,
    /// Drops a byte-order mark and reads CRLF as LF in `source`, `text` files, `stdin` and `expectedOutput`. On by
    /// default with `language` or `problem`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normalize: Option<bool>,
    /// The cases after the first one that fails get the verdict `skipped`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_on_failure: Option<bool>,
    /// Variables for `compile` and the cases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<BTreeMap<String, String>>,
    /// Patterns of files in the workspace to return after each case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collect: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compare: Option<Compare>,
    /// With `tokens`: how far a number may be off, absolutely up to 1 and relatively beyond.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 1000000000)]
    pub tolerance: Option<f64>,
    /// Judges each case's output, instead of `compare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checker: Option<RunChecker>,
    /// Talks with the program over its stdin and stdout. A case's `stdin` is the interactor's input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interactor: Option<RunChecker>,
    /// Lets an `icpc` checker or interactor ask for further passes of a case, up to this many in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 2, maximum = 100)]
    pub max_passes: Option<u32>,
    /// Judges each case by the report of a test framework.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<TestReport>,
    /// Cases that are scored together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<RunGroup>>,
    /// 1 to 100, higher first; 50 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 100)]
    pub priority: Option<u8>,
    /// A token's runs with the same key go one at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub not_before: Option<Timestamp>,
    /// Comes back with the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
    /// A webhook: the result is posted there. Its host must be on the server's allow-list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback_url: Option<String>,
    /// Only in a problem: patterns for the files that a submission may bring.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accept: Option<Vec<String>>,
    /// Only in a problem: the names of further tokens that may list it and submit to it. Without it, they stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_with: Option<Vec<String>>,
}

/// A file or directory to put into the workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunFile {
    /// Within the workspace. With a slash at its end it is a directory.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Base64, instead of `text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// Octal, such as `0755`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<FileAccess>,
}

/// What the program may do with a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileAccess {
    /// It belongs to the learner.
    #[default]
    Learner,
    /// It cannot be changed, removed, renamed or shadowed.
    Readonly,
}

/// A checker or an interactor. It runs in a runner of its own.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunChecker {
    pub protocol: Protocol,
    /// An id or alias of the catalogue. It supplies `compile` and `command`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<RunFile>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compile: Option<String>,
    /// The protocol's paths follow it, and then `arguments`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Vec<String>>,
    /// Seconds for each case; 60 by default. An interactor gets the program's time on top.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    pub time_limit: Option<f64>,
}

/// Cases that are scored together.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunGroup {
    pub name: String,
    /// What the group is worth. By default, what its cases are.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 1000000000)]
    pub points: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<GroupScore>,
    /// Groups whose cases all come earlier. Unless all of those pass, this group's are skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requires: Option<Vec<String>>,
}

/// How a group's score follows from its cases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum GroupScore {
    /// All of the points if every case passes, else none.
    All,
    /// Each case earns its share.
    #[default]
    Sum,
    /// The case that earns the smallest part of its points decides.
    Min,
}

/// One execution of the program.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunCase {
    /// By default its position, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Without it, the case is `ok` if it exits with 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Added to the run's files for this case only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<RunFile>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    pub time_limit: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    pub cpu_time_limit: Option<f64>,
    /// Instead of the run's patterns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collect: Option<Vec<String>>,
    /// 1 by default. With `report`, by default one for each test.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 1000000000)]
    pub points: Option<f64>,
    /// The name of one of `groups`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Results tell its verdict, score and usage, and nothing that it read, printed or wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden: Option<bool>,
}

impl RunRequest {
    /// A hash that is equal for bodies which differ only in spacing and in the order of fields. It is stored.
    pub fn fingerprint(&self) -> [u8; 32] {
        let mut json = serde_json::to_value(self).expect("a request is valid JSON");
        json.sort_all_objects();
        Sha256::digest(json.to_string()).into()
    }
}
