//! Keeps an outcome within the limit on a result's size. Outputs give way; verdicts never do.
//!
//! Sizes are counted as JSON shows them, since that is the largest form in which a result is sent.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    config::RunSettings,
    runs::{
        job::Job,
        outcome::{Mismatch, TestResult},
    },
};

/// More than the JSON of a step takes without its name and its outputs.
const STEP_BYTES: usize = 768;
/// More than the JSON of a group, or of a test, takes without its name and its message.
const ENTRY_BYTES: usize = 112;
/// More than the JSON of a mismatch takes without its texts.
const MISMATCH_BYTES: usize = 320;
/// More than the JSON of a file takes without its names and its content.
const FILE_BYTES: usize = 96;
/// More than the rest of a result takes, apart from the bytes that the job reserves.
const HEAD_BYTES: usize = 3000;

/// What is left of a result's size for outputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Budget {
    bytes_left: usize,
    files_left: usize,
}

impl Budget {
    pub fn new(job: &Job, settings: &RunSettings) -> Self {
        let cases: usize = job
            .cases
            .iter()
            .map(|case| STEP_BYTES + json_text_len(&case.name) + case.group.as_deref().map_or(0, json_text_len))
            .sum();
        let groups: usize = job.groups.iter().map(|group| ENTRY_BYTES + json_text_len(&group.name)).sum();
        let fixed = HEAD_BYTES + job.reserved_bytes + STEP_BYTES + cases + groups;
        Self {
            bytes_left: settings.result_size.as_usize().saturating_sub(fixed),
            files_left: settings.files.as_usize(),
        }
    }

    /// Spends the budget on as much of a stream as fits, and cuts off the rest. Tells whether it cut.
    pub fn fit_stream(&mut self, stream: &mut Bytes) -> bool {
        let kept = self.spend_on_prefix(stream);
        let is_cut = kept < stream.len();
        if is_cut {
            // A copy frees the memory of the rest.
            *stream = Bytes::copy_from_slice(&stream[..kept]);
        }
        is_cut
    }

    /// Like `fit_stream`, for a text. One of which nothing fits is dropped.
    pub fn fit_text(&mut self, text: &mut Option<String>) -> bool {
        let Some(content) = text else { return false };
        let kept = self.spend_on_prefix(content.as_bytes());
        let is_cut = kept < content.len();
        content.truncate(kept);
        text.take_if(|content| content.is_empty());
        is_cut
    }

    /// Spends the budget on as many tests as fit, and then on their messages. Tells whether it cut.
    pub fn fit_tests(&mut self, tests: &mut Vec<TestResult>) -> bool {
        let kept = tests.iter().take_while(|test| self.spend(ENTRY_BYTES + json_text_len(&test.name))).count();
        let is_cut = kept < tests.len();
        tests.truncate(kept);
        tests.iter_mut().fold(is_cut, |is_cut, test| self.fit_text(&mut test.message) || is_cut)
    }

    /// Spends the budget on a mismatch. Tells whether there was room for it.
    pub fn fit_mismatch(&mut self, mismatch: &Mismatch) -> bool {
        self.spend(MISMATCH_BYTES + mismatch.texts().into_iter().map(json_text_len).sum::<usize>())
    }

    /// Spends the budget on a file's entry. Tells whether there was room for it.
    pub fn fit_file_entry(&mut self, case: &str, path: &str) -> bool {
        let fits = self.files_left > 0 && self.spend(FILE_BYTES + json_text_len(case) + json_text_len(path));
        self.files_left -= usize::from(fits);
        fits
    }

    /// Spends the budget on a file's content, which is shown in base64. Tells whether there was room for it.
    pub fn fit_file_content(&mut self, size: u64) -> bool {
        usize::try_from(size.div_ceil(3).saturating_mul(4)).is_ok_and(|bytes| self.spend(bytes))
    }

    /// The length of the longest prefix that fits. It ends between two characters.
    fn spend_on_prefix(&mut self, bytes: &[u8]) -> usize {
        let mut kept = 0;
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                if !self.spend(json_len(character)) {
                    return kept;
                }
                kept += character.len_utf8();
            }
            if !chunk.invalid().is_empty() && !self.spend(json_len(char::REPLACEMENT_CHARACTER)) {
                return kept;
            }
            kept += chunk.invalid().len();
        }
        kept
    }

    fn spend(&mut self, bytes: usize) -> bool {
        let Some(left) = self.bytes_left.checked_sub(bytes) else { return false };
        self.bytes_left = left;
        true
    }
}

fn json_len(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
        '\0'..='\u{1f}' => 6,
        _ => character.len_utf8(),
    }
}

fn json_text_len(text: &str) -> usize {
    text.chars().map(json_len).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_counted_as_json_writes_them() {
        for character in ('\0'..='\u{200}').chain(['\u{2028}', '\u{fffd}', '🦀']) {
            assert_eq!(json_len(character) + 2, serde_json::to_string(&character).unwrap().len(), "{character:?}");
        }
    }

    #[test]
    fn a_cut_stream_is_an_exact_prefix_whose_json_fits() {
        let printed = b"a\xff\xf0\x9f\n\xc3\xa9\0z";
        for room in 0..=18 {
            let mut stream = Bytes::from_static(printed);
            let is_cut = Budget { bytes_left: room, files_left: 0 }.fit_stream(&mut stream);
            assert!(printed.starts_with(&stream));
            assert!(json_text_len(&String::from_utf8_lossy(&stream)) <= room);
            assert_eq!(is_cut, room < 18);
        }
    }
}
