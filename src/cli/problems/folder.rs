//! Reads a problem in Tidepool's own form: `problem.json`, with its cases and files in folders beside it.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use crate::{
    cli::runs::{cases, language, sources},
    languages::Catalogue,
    runs::{
        RunCase, RunFile, RunRequest,
        native::{FileAccess, RunChecker},
    },
};

/// The cases in folders with these names are hidden.
const HIDDEN_FOLDERS: [&str; 2] = ["secret", "hidden"];

/// What a problem's folder holds besides cases.
const OTHER_PARTS: [&str; 5] = ["problem.json", "files", "checker", "interactor", "submissions"];

/// Finds what lies directly in `folder` under `name`, in any letter case.
pub fn child(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut children = folder.read_dir().ok()?.flatten();
    children.find(|child| child.file_name().eq_ignore_ascii_case(name)).map(|child| child.path())
}

pub fn read_json(path: &Path) -> anyhow::Result<RunRequest> {
    let text = crate::text::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut json = serde_json::Deserializer::from_str(&text);
    let context = || format!("{} is no problem in JSON", path.display());
    let request = serde_path_to_error::deserialize(&mut json).with_context(context)?;
    json.end().with_context(context)?;
    Ok(request)
}

/// Reads a folder. One without `problem.json` and without `cases` holds the cases itself.
pub fn read(folder: &Path, raw: bool) -> anyhow::Result<RunRequest> {
    let json = child(folder, "problem.json");
    let mut request = json.as_deref().map(read_json).transpose()?.unwrap_or_default();
    let subfolder = child(folder, "cases");
    let cases_folder = subfolder.as_deref().unwrap_or(folder);
    let mut files = sources::walk(cases_folder)?;
    if subfolder.is_none() {
        files.retain(|(name, _)| !OTHER_PARTS.contains(&name.to_lowercase().split('/').next().unwrap_or_default()));
    }
    let has_inputs = files.iter().any(|(name, _)| name.to_lowercase().ends_with(".in"));
    if subfolder.is_some() || json.is_none() || has_inputs {
        let found = cases::read_files(cases_folder, files, raw, &[], &request)?;
        add_cases(&mut request, found, has_hidden_name(folder))?;
    }
    if let Some(files) = files_in(folder, "files")? {
        let readonly = files.into_iter().map(|file| RunFile { access: Some(FileAccess::Readonly), ..file });
        request.files.get_or_insert_default().extend(readonly);
    }
    for (name, program) in [("checker", &mut request.checker), ("interactor", &mut request.interactor)] {
        if let Some(files) = files_in(folder, name)? {
            let Some(program) = program else {
                bail!(r#"the folder {name} needs "{name}": {{"protocol": "icpc"}} or "testlib" in problem.json"#);
            };
            add_program(program, files).with_context(|| format!("cannot use the folder {name}"))?;
        }
    }
    Ok(request)
}

/// Whether the folder's own name hides its cases: the given name, or the one that `.` or a link stands for.
fn has_hidden_name(folder: &Path) -> bool {
    let hides = |path: &Path| {
        path.file_name().is_some_and(|name| HIDDEN_FOLDERS.iter().any(|hidden| name.eq_ignore_ascii_case(hidden)))
    };
    hides(folder) || folder.canonicalize().is_ok_and(|real| hides(&real))
}

fn files_in(folder: &Path, name: &str) -> anyhow::Result<Option<Vec<RunFile>>> {
    let Some(folder) = child(folder, name).filter(|path| path.is_dir()) else { return Ok(None) };
    let files = sources::walk(&folder)?.into_iter().filter(|(name, _)| !name.contains("__pycache__/"));
    files.map(|(name, path)| sources::file(name.as_ref(), &path)).collect::<anyhow::Result<_>>().map(Some)
}

fn add_program(program: &mut RunChecker, files: Vec<RunFile>) -> anyhow::Result<()> {
    if program.language.is_none() && program.command.is_none() {
        program.language = Some(language::detect(&files, &[], &Catalogue::load(None)?)?);
    }
    program.files.get_or_insert_default().extend(files);
    Ok(())
}

/// Adds the cases of a folder. An entry of the JSON with the same name gives one its other fields.
fn add_cases(request: &mut RunRequest, found: Vec<RunCase>, all_hidden: bool) -> anyhow::Result<()> {
    let mut given = request.cases.take().unwrap_or_default();
    let groups: Vec<&str> = request.groups.iter().flatten().map(|group| &*group.name).collect();
    let mut cases = Vec::new();
    for RunCase { name, stdin, expected_output, .. } in found {
        let own = given.iter().position(|case| case.name == name).map(|index| given.remove(index)).unwrap_or_default();
        let folders: Vec<&str> = name.iter().flat_map(|name| name.rsplit('/').skip(1)).collect();
        let lies_in = |wanted: &&str| folders.iter().any(|folder| folder.eq_ignore_ascii_case(wanted));
        let hidden = own.hidden.or((all_hidden || HIDDEN_FOLDERS.iter().any(lies_in)).then_some(true));
        let group = own.group.clone().or_else(|| groups.iter().copied().find(lies_in).map(str::to_owned));
        cases.push(RunCase { name, stdin, expected_output, hidden, group, ..own });
    }
    for case in &given {
        // A misspelt name would otherwise make a case that every program passes.
        let name = case.name.as_deref().unwrap_or("without a name");
        let is_whole = case.stdin.is_some() || case.expected_output.is_some() || case.command.is_some();
        ensure!(is_whole, "problem.json has the case {name}, and there is no such .in file");
    }
    cases.extend(given);
    // A group may require only those before it.
    cases.sort_by_key(|case| groups.iter().position(|group| case.group.as_deref() == Some(group)));
    request.cases = Some(cases);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes `files` into a folder called `name`, and reads its cases.
    fn cases_of(name: &str, files: &[(&str, &str)]) -> Vec<RunCase> {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join(name);
        for (file, content) in files {
            let path = folder.join(file);
            std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, content)).unwrap();
        }
        read(&folder, false).unwrap().cases.unwrap()
    }

    #[test]
    fn a_case_without_an_answer_file_keeps_the_answer_in_the_json() {
        let json = r#"{"cases": [{"name": "1", "expectedOutput": "3"}]}"#;
        let cases = cases_of("p", &[("problem.json", json), ("1.in", "1 2"), ("2.in", "2 2"), ("2.out", "4")]);
        let answers: Vec<_> = cases.iter().map(|case| case.expected_output.as_deref()).collect();
        assert_eq!(answers, [Some("3"), Some("4")]);
    }

    #[test]
    fn the_other_parts_of_a_problem_are_neither_cases_nor_answers() {
        let files =
            [("problem.json", "{}"), ("1.in", ""), ("Files/a.in", ""), ("Files/a.out", ""), ("submissions/b.txt", "")];
        assert_eq!(cases_of("p", &files).len(), 1);
    }

    #[test]
    fn the_name_of_the_given_folder_hides_its_cases() {
        let hidden = |name: &str| cases_of(name, &[("1.in", ""), ("1.out", "")])[0].hidden;
        assert_eq!([hidden("cases/Secret"), hidden("hidden"), hidden("secret/sum")], [Some(true), Some(true), None]);
    }
}
