//! Tells a submission's language from the names of its files.

use std::collections::BTreeSet;

use anyhow::bail;

use crate::{
    languages::Catalogue,
    runs::{RunFile, ServedLanguage},
};

/// The id of the one language that has sources among `files`.
///
/// The server's own list goes first. The built-in catalogue covers an environment that lists no languages.
pub fn detect(files: &[RunFile], served: &[ServedLanguage], built_in: &Catalogue) -> anyhow::Result<String> {
    let mut ids = BTreeSet::new();
    for file in files {
        let Some((_, suffix)) = file.path.rsplit_once('.') else { continue };
        let of_server = served.iter().find(|language| language.suffixes.iter().any(|own| own == suffix));
        let of_catalogue = || built_in.languages().find(|language| language.is_source(&file.path));
        ids.extend(of_server.map(|language| &language.id).or_else(|| Some(&of_catalogue()?.id)).map(String::as_str));
    }
    match Vec::from_iter(ids)[..] {
        [id] => Ok(id.into()),
        [] => bail!("no file is a source of a known language: say with --language or --command how they are run"),
        ref several => bail!("the files are in {}: choose with --language, or give a --command", several.join(" and ")),
    }
}
