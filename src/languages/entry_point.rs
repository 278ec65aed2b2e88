//! Chooses the file with which a program starts.

use std::collections::HashMap;

/// A file of a submission.
#[derive(Clone, Copy, Debug)]
pub struct SourceFile<'a> {
    /// Relative to the workspace.
    pub path: &'a str,
    pub content: &'a [u8],
}

impl<'a> SourceFile<'a> {
    pub(super) fn name(&self) -> &'a str {
        self.path.rsplit('/').next().unwrap_or(self.path)
    }

    pub(super) fn stem(&self) -> &'a str {
        without_suffix(self.name())
    }
}

pub(super) fn without_suffix(path: &str) -> &str {
    path.rsplit_once('.').map_or(path, |(stem, _)| stem)
}

/// The position of the only candidate, of the one with the usual name, or of the only one that no other candidate
/// mentions. `None` if that leaves a doubt.
pub(super) fn choose(candidates: &[SourceFile], usual_name: &str) -> Option<usize> {
    let only = |matches: &dyn Fn(usize) -> bool| {
        let mut found = (0..candidates.len()).filter(|index| matches(*index));
        found.next().filter(|_| found.next().is_none())
    };
    only(&|_| true)
        // Python's name for the start of a folder, which a problem package gives to its driver.
        .or_else(|| only(&|index| candidates[index].path == "__main__.py"))
        .or_else(|| only(&|index| candidates[index].path == usual_name))
        .or_else(|| only(&|index| candidates[index].stem().eq_ignore_ascii_case(without_suffix(usual_name))))
        .or_else(|| {
            let mentioned = find_mentioned(candidates);
            only(&|index| !mentioned[candidates[index].stem().as_bytes()])
        })
}

/// Tells for each file's stem whether a file with another stem has it as a word, as an import would.
fn find_mentioned<'a>(files: &[SourceFile<'a>]) -> HashMap<&'a [u8], bool> {
    let mut mentioned: HashMap<&[u8], bool> = files.iter().map(|file| (file.stem().as_bytes(), false)).collect();
    for file in files {
        let own_stem = file.stem().as_bytes();
        let words =
            file.content.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"_-".contains(byte));
        for word in words.filter(|word| *word != own_stem) {
            if let Some(is_mentioned) = mentioned.get_mut(word) {
                *is_mentioned = true;
            }
        }
    }
    mentioned
}
