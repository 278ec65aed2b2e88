//! Reads a folder of `*.in` and `*.out` (or `*.ans`, `*.expected`) files, as people really save them.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

use super::sources::walk;
use crate::{
    languages::Catalogue,
    runs::{RunCase, RunRequest},
};

/// Reads the cases in a folder, which may also hold the submission's `sources`. With `raw`, line ends and a byte-order
/// mark are sent as they are.
pub fn read(folder: &Path, raw: bool, sources: &[PathBuf]) -> anyhow::Result<Vec<RunCase>> {
    ensure!(!folder.is_file(), "--cases takes a folder, and {} is a file", folder.display());
    read_files(folder, walk(folder)?, raw, sources, &RunRequest::default())
}

/// Like `read`, for some `files` of the folder. A case without an answer file takes the answer that `problem` has for it.
pub fn read_files(
    folder: &Path,
    files: Vec<(String, PathBuf)>,
    raw: bool,
    sources: &[PathBuf],
    problem: &RunRequest,
) -> anyhow::Result<Vec<RunCase>> {
    // By the name in lower case, since file systems that ignore case let `A.in` pair with `a.out`.
    let mut found = BTreeMap::<String, RunCase>::new();
    let mut others = Vec::new();
    for (relative, path) in files {
        let Some((name, is_input)) = classify(&relative) else {
            others.push(path);
            continue;
        };
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = decode(bytes, raw).with_context(|| format!("cannot use {}", path.display()))?;
        let case = found.entry(name.to_lowercase()).or_default();
        if is_input || case.name.is_none() {
            case.name = Some(name.into());
        }
        let slot = if is_input { &mut case.stdin } else { &mut case.expected_output };
        if slot.as_ref().is_some_and(|other| *other != text) {
            let what = if is_input { "inputs" } else { "expected outputs" };
            bail!("case {name} has two {what} that differ: remove {} or the other", path.display());
        }
        *slot = Some(text);
    }
    let mut cases: Vec<RunCase> = found.into_values().collect();
    ensure!(!cases.is_empty(), "{} has no files named *.in, *.out or *.ans", folder.display());
    cases.sort_by_cached_key(|case| natural(case.name.as_deref().unwrap_or_default()));
    for case in cases.iter_mut().filter(|case| case.expected_output.is_none()) {
        let given = problem.cases.iter().flatten().find(|given| given.name == case.name);
        case.expected_output = given.and_then(|given| given.expected_output.clone());
    }

    // A case that lacks its answer would pass whatever it prints.
    let compared = cases.iter().any(|case| case.expected_output.is_some());
    for RunCase { name, stdin, expected_output, .. } in &cases {
        let stem = folder.join(name.as_deref().unwrap_or_default());
        let stem = stem.display();
        ensure!(stdin.is_some(), "{stem}.in is missing; a case without input needs an empty one");
        ensure!(expected_output.is_some() || !compared, "{stem}.in has no .out or .ans file beside it");
    }
    if !compared {
        // Answers under a name that is not known here must not turn into a pass.
        if let Some(other) = others.iter().find(|path| !is_source(path, sources)) {
            bail!(
                "no case has an answer, and {} is not read as one: name it NAME.out beside NAME.in, or move it away",
                other.display()
            );
        }
        if problem.checker.is_none() && problem.interactor.is_none() {
            eprintln!("{} has no *.out or *.ans files, so only exit codes are checked", folder.display());
        }
    }
    Ok(cases)
}

/// Whether `path` was named as a source, or is in a known language and so may be part of a folder of sources.
fn is_source(path: &Path, sources: &[PathBuf]) -> bool {
    let is_named = sources.iter().any(|source| source.canonicalize().ok() == path.canonicalize().ok());
    let has_language =
        |catalogue: Catalogue| catalogue.languages().any(|language| language.is_source(&path.to_string_lossy()));
    is_named || Catalogue::load(None).is_ok_and(has_language)
}

/// The canonical paths of the expected outputs in a folder.
pub fn answers(folder: &Path) -> anyhow::Result<HashSet<PathBuf>> {
    let mut answers = HashSet::new();
    for (relative, path) in walk(folder)? {
        if matches!(classify(&relative), Some((_, false))) {
            answers.insert(path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?);
        }
    }
    Ok(answers)
}

/// The case's name, and whether this is its input. Notepad adds `.txt` unasked.
fn classify(file: &str) -> Option<(&str, bool)> {
    let (name, extension) = file.rsplit_once('.')?;
    match extension.to_lowercase().as_str() {
        "in" => Some((name, true)),
        "out" | "ans" | "expected" => Some((name, false)),
        "txt" => classify(name),
        _ => None,
    }
}

fn decode(bytes: Vec<u8>, raw: bool) -> anyhow::Result<String> {
    if raw {
        return String::from_utf8(bytes).context("it is not UTF-8; save the file as UTF-8");
    }
    let text = crate::text::decode(&bytes)?;
    ensure!(!text.contains('\0'), "it holds NUL bytes: save it as UTF-8, or pass --raw if they are meant");
    // A program on Windows that writes CRLF in text mode leaves CR CR LF.
    Ok(crate::text::unix_line_ends(&text.replace("\r\r\n", "\n")))
}

/// Sorts 2 before 10.
fn natural(name: &str) -> Vec<u8> {
    let name = name.to_lowercase();
    let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padding = |part: &[u8]| if part[0].is_ascii_digit() { 20usize.saturating_sub(part.len()) } else { 0 };
    parts.flat_map(|part| std::iter::repeat_n(b'0', padding(part)).chain(part.iter().copied())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cases(files: &[(&str, &[u8])], raw: bool) -> Result<Vec<String>, String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
        }
        let show =
            |case: RunCase| [case.name, case.stdin, case.expected_output].map(Option::unwrap_or_default).join("|");
        Ok(read(folder.path(), raw, &[]).map_err(|error| format!("{error:#}"))?.into_iter().map(show).collect())
    }

    crate::fuzz::target!(fuzzed_cases_are_refused_or_have_unix_line_ends);
    fn fuzzed_cases_are_refused_or_have_unix_line_ends() -> crate::fuzz::Target {
        let samples: [&[u8]; 2] = [b"\xef\xbb\xbf1 2\r\r\n\xc3\xbc\r", b"\xff\xfe1\0\r\0\n\0"];
        crate::fuzz::bytes(2000, &samples, |bytes| {
            decode(bytes.into(), false).inspect(|text| assert!(!text.contains(['\r', '\0']))).is_ok()
        })
    }

    #[test]
    fn files_pair_up_in_any_letter_case_and_sort_by_number() {
        let files: &[(&str, &[u8])] = &[
            ("t10.IN", b"a"),
            ("T10.Ans", b"b"),
            ("t2.in.txt", b"c"),
            ("t2.out", b"d"),
            ("secret/1.in", b"e"),
            ("secret/1.ans", b"f"),
            ("._t2.in", b"\xff"),
            ("notes.txt", b"x"),
        ];
        assert_eq!(cases(files, false).unwrap(), ["secret/1|e|f", "t2|c|d", "t10|a|b"]);
    }

    #[test]
    fn answers_are_not_sent_with_a_folder_of_sources() {
        let folder = tempfile::tempdir().unwrap();
        let tests = folder.path().join("tests");
        fs::create_dir(&tests).unwrap();
        for name in ["main.c", "other.out", "tests/1.in", "tests/1.ANS"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        let sent = super::super::sources::read(&[folder.path().to_owned()], &answers(&tests).unwrap()).unwrap();
        let names: Vec<&str> = sent.iter().filter_map(|file| file.path.rsplit('/').next()).collect();
        assert_eq!(names, ["main.c", "other.out", "1.in"]);
    }

    #[test]
    fn text_saved_on_windows_reads_like_any_other() {
        for saved in
            [&b"\xef\xbb\xbf1\r\n2\r\n"[..], b"1\r2\r", b"\xff\xfe1\0\r\0\n\x002\0\n\0", b"\xfe\xff\x001\0\n\x002\0\n"]
        {
            assert_eq!(cases(&[("1.in", saved), ("1.out", saved)], false).unwrap(), ["1|1\n2\n|1\n2\n"]);
        }
        assert_eq!(cases(&[("1.in", b"1\r\n\0"), ("1.out", b"\r")], true).unwrap(), ["1|1\r\n\0|\r"]);
    }

    #[test]
    fn what_is_missing_or_ambiguous_is_named() {
        let refused = |files: &[(&str, &[u8])], words: &str| {
            let error = cases(files, false).unwrap_err();
            assert!(error.contains(words), "{error}");
        };
        refused(&[("notes.txt", b"")], "has no files named *.in");
        refused(&[("1.in", b""), ("1.out", b""), ("2.in", b"")], "2.in has no .out or .ans");
        refused(&[("1.in", b""), ("1.sol", b"3")], "1.sol is not read as one");
        refused(&[("1.in", b""), ("answers/first.txt", b"3")], "first.txt is not read as one");
        refused(&[("1.out", b"")], "1.in is missing");
        refused(&[("1.in", b""), ("1.out", b"a"), ("1.ans", b"b")], "two expected outputs");
        refused(&[("1.in", b"a\ncaf\xe9\n")], "1.in: line 2 is not UTF-8");
        refused(&[("1.in", b"1\0\n\0")], "NUL bytes");
    }
}
