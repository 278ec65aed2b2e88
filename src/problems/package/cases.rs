//! Finds the cases in a package's `data`.

use std::collections::{BTreeMap, BTreeSet};

use super::archive::Archive;
use crate::{model::InvalidField, runs::job};

pub(super) const SAMPLE: &str = "sample";
pub(super) const SECRET: &str = "secret";
pub(super) const LEGACY_SETTINGS: &str = "testdata.yaml";
pub(super) const NEW_SETTINGS: &str = "test_group.yaml";
/// The folders whose data tests the validators, and not a solution.
const FOR_VALIDATORS: [&str; 6] =
    ["invalid_input", "invalid_inputs", "invalid_output", "invalid_outputs", "valid_output", "valid_outputs"];

/// The entries that make up a case, by their paths in the package.
#[derive(Debug, Default)]
pub(super) struct CaseEntries {
    /// Its path from `data`, without a suffix.
    pub name: String,
    pub input: String,
    pub answer: String,
    pub settings: Option<String>,
    pub hint: Option<String>,
    /// The content of `NAME.files`, by the path in the workspace.
    pub files: BTreeMap<String, String>,
}

/// What `data` holds.
pub(super) struct TestData {
    /// In the order in which they run.
    pub cases: Vec<CaseEntries>,
    /// The path of each group's file of settings, by its folder. That of `data` itself is under the empty name.
    pub settings: BTreeMap<String, String>,
}

impl CaseEntries {
    /// The folders that it lies in, the outermost first.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.name.match_indices('/').map(|(slash, _)| &self.name[..slash])
    }
}

pub(super) fn find(archive: &Archive) -> Result<TestData, InvalidField> {
    let mut cases = BTreeMap::<String, CaseEntries>::new();
    let (mut companions, mut settings) = (Vec::new(), BTreeMap::new());
    for relative in archive.files_in("data") {
        let path = format!("data/{relative}");
        let top = relative.split('/').next().unwrap_or_default();
        let (folder, file_name) = relative.rsplit_once('/').unwrap_or(("", &relative));
        if FOR_VALIDATORS.contains(&top) {
            continue;
        }
        if let Some((name, _)) = relative.split_once(".files/") {
            companions.push((name.to_owned(), path));
        } else if [LEGACY_SETTINGS, NEW_SETTINGS].contains(&file_name) {
            if let Some(other) = settings.insert(folder.to_owned(), path.clone()) {
                return Err(InvalidField::new(path, format!("cannot stand beside {other}")));
            }
        } else if let Some(name) = relative.strip_suffix(".in") {
            if ![SAMPLE, SECRET].contains(&top) {
                return Err(InvalidField::new(path, "is a case outside data/sample and data/secret"));
            }
            job::check_label(&path, name)?;
            cases.insert(name.into(), CaseEntries { name: name.into(), input: path, ..CaseEntries::default() });
        } else if let Some((name, "ans" | "yaml" | "hint")) = relative.rsplit_once('.') {
            companions.push((name.to_owned(), path));
        }
    }
    add_companions(&mut cases, companions)?;

    let mut cases: Vec<CaseEntries> = cases.into_values().collect();
    if let Some(case) = cases.iter().find(|case| case.answer.is_empty()) {
        return Err(InvalidField::new(&case.input, format!("has no answer file data/{}.ans", case.name)));
    }
    let folders: BTreeSet<&str> = cases.iter().flat_map(CaseEntries::folders).collect();
    if !folders.contains(SECRET) {
        return Err(InvalidField::new("data/secret", "must hold at least one case: NAME.in with NAME.ans"));
    }
    let is_empty_group = |folder: &str| folder.starts_with("secret/") && !folders.contains(folder);
    if let Some((_, path)) = settings.iter().find(|(folder, _)| is_empty_group(folder)) {
        return Err(InvalidField::new(path, "is in a group without cases"));
    }
    cases.sort_by(|one, other| one.name.split('/').cmp(other.name.split('/')));
    Ok(TestData { cases, settings })
}

/// Gives each file to the case with its name. Windows and macOS let `A.in` pair with `a.ans`.
fn add_companions(
    cases: &mut BTreeMap<String, CaseEntries>,
    companions: Vec<(String, String)>,
) -> Result<(), InvalidField> {
    let folded: BTreeMap<String, String> = cases.keys().map(|name| (name.to_lowercase(), name.clone())).collect();
    for (name, path) in companions {
        let own = if cases.contains_key(&name) { Some(&name) } else { folded.get(&name.to_lowercase()) };
        let Some(case) = own.and_then(|own| cases.get_mut(own)) else {
            return Err(InvalidField::new(path, format!("has no input file data/{name}.in")));
        };
        match &path["data/".len() + name.len()..] {
            ".ans" if !case.answer.is_empty() => {
                return Err(InvalidField::new(path, format!("is a second answer beside {}", case.answer)));
            }
            ".ans" => case.answer = path,
            ".yaml" => case.settings = Some(path),
            ".hint" => case.hint = Some(path),
            inside => _ = case.files.insert(inside[".files/".len()..].to_owned(), path.clone()),
        }
    }
    Ok(())
}
