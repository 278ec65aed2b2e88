//! `tidepool languages`.

use super::{client::Client, output};
use crate::runs::{LanguageList, ServedLanguage};

pub async fn run(json: bool) -> anyhow::Result<()> {
    let list: LanguageList = Client::connect()?.get("/languages").await?;
    if json {
        output::json(&list);
        return Ok(());
    }
    if list.languages.is_empty() {
        eprintln!(
            "no environment of this token serves a language; add `languages: [\"*\"]` to one with `tidepool env apply`"
        );
    }
    let row = |language: ServedLanguage| {
        let environment = language.execution_environment_id.to_string();
        let preparation = language.preparation.map_or("", |state| state.as_str()).into();
        vec![language.id, language.name, language.version, environment, language.suffixes.join(" "), preparation]
    };
    output::table(&["ID", "NAME", "VERSION", "ENV", "SUFFIXES", "PREPARATION"], list.languages.into_iter().map(row));
    Ok(())
}
