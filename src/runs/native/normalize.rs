//! Removes the invisible bytes that editors on Windows add to text.

use super::request::{RunFile, RunRequest};

impl RunRequest {
    /// Drops the byte-order mark and turns CRLF into LF, in each text of the request.
    pub(super) fn normalize_texts(&mut self) {
        let mut texts = vec![&mut self.source, &mut self.stdin, &mut self.expected_output];
        texts.extend(file_texts(&mut self.files));
        for case in self.cases.iter_mut().flatten() {
            texts.extend([&mut case.stdin, &mut case.expected_output]);
            texts.extend(file_texts(&mut case.files));
        }
        for checker in self.checker.iter_mut().chain(&mut self.interactor) {
            texts.push(&mut checker.source);
            texts.extend(file_texts(&mut checker.files));
        }
        for text in texts.into_iter().flatten() {
            if text.starts_with(BOM) || text.contains("\r\n") {
                *text = normalized(text);
            }
        }
    }
}

const BOM: char = '\u{feff}';

fn file_texts(files: &mut Option<Vec<RunFile>>) -> impl Iterator<Item = &mut Option<String>> {
    files.iter_mut().flatten().map(|file| &mut file.text)
}

fn normalized(text: &str) -> String {
    text.trim_start_matches(BOM).replace("\r\n", "\n")
}
