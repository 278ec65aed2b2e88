//! Prepares a submission for a stored problem.

use crate::{
    model::InvalidField,
    problems::ProblemDetails,
    runs::{RunFile, job::Patterns},
};

/// The path of a problem in the API.
pub fn problem_path(id: &str) -> Result<String, InvalidField> {
    InvalidField::check_name("the problem's id", id).map(|()| format!("/problems/{id}"))
}

/// Drops the folders that all files share, until the problem accepts their names. A problem's own files lie at the top
/// of the workspace, wherever the submission lies on this machine.
pub fn move_to_top(files: &mut [RunFile], problem: &ProblemDetails) {
    let patterns = problem.accept.as_ref().and_then(|accept| Patterns::compile(accept).ok());
    while !patterns.as_ref().is_some_and(|patterns| files.iter().all(|file| patterns.is_match(&file.path))) {
        let Some((first, _)) = files.first().and_then(|file| file.path.split_once('/')) else { return };
        let folder = format!("{first}/");
        if !files.iter().all(|file| file.path.starts_with(&folder)) {
            return;
        }
        files.iter_mut().for_each(|file| file.path.replace_range(..folder.len(), ""));
    }
}
