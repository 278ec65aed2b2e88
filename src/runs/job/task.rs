//! The teacher's half of a job.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{data::Data, file::File, spec::Job};
use crate::model::EnvironmentId;

/// The bytes of a task's own files that stay inline, since the start of a program may have to be found in them.
const INLINE_FILE_BYTES: u64 = 128 << 10;

/// What a problem gives to each of its runs. A submission makes a job of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    /// The cases, limits, judging and the teacher's files. An empty `run.command`, and an absent `compile`, are supplied
    /// by the language.
    pub job: Job,
    pub environment: Option<EnvironmentId>,
    /// The ids of the languages that a submission may have; any if it is empty. An only one is the default.
    pub languages: Vec<String>,
    /// Replaces the language's limit.
    pub compile_time_limit: Option<Duration>,
    /// Further files for a language's id. Those of `default` are for the languages that have no entry.
    pub language_files: BTreeMap<String, Vec<File>>,
    /// A submission's file with the path of a teacher's read-only one is dropped, and not refused.
    pub overwrites: bool,
    /// Patterns for the files that a submission may bring. Without them it may bring any.
    pub accept: Option<Vec<String>>,
    /// The most bytes in a submission's files.
    pub max_submission_bytes: Option<u64>,
    /// Whether a submission's texts are normalized, unless it says so itself. By default they are.
    pub normalize: Option<bool>,
}

impl Task {
    /// The data that belongs in the blob store, so that no run stores it again: all but a few small files.
    pub fn storable_data(&mut self) -> Vec<&mut Data> {
        let Job { files, cases, checkers, interactor, .. } = &mut self.job;
        let mut data = Vec::new();
        for files in self.language_files.values_mut().chain([files]) {
            let mut room = INLINE_FILE_BYTES;
            for file in files {
                match room.checked_sub(file.content.len()) {
                    Some(left) => room = left,
                    None => data.push(&mut file.content),
                }
            }
        }
        for checker in checkers.iter_mut().chain(interactor) {
            data.extend(checker.files.iter_mut().map(|file| &mut file.content));
        }
        for case in cases {
            data.push(&mut case.stdin);
            data.extend(&mut case.expected);
            data.extend(case.files.iter_mut().map(|file| &mut file.content));
        }
        data.retain(|data| !data.is_empty());
        data
    }

    /// All of its data, inline or not.
    pub fn data(&self) -> impl Iterator<Item = &Data> {
        self.job.data().chain(self.language_files.values().flatten().map(|file| &file.content))
    }
}
