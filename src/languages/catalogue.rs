//! The built-in languages, together with those of the operator's file.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use super::language::Language;
use crate::{
    config::{SettingError, parse_yaml, read_text},
    model::LanguageProbe,
};

const BUILT_IN: &str = include_str!("../../templates/languages.yaml");

type Languages = BTreeMap<String, Arc<Language>>;

/// Every language that the server knows, by its id. It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Catalogue(Arc<Languages>);

impl Catalogue {
    /// Reads the built-in entries, and then those of `file`, which replace or adjust built-in ones with the same id.
    pub fn load(file: Option<&Path>) -> Result<Self, SettingError> {
        let mut languages = parse(BUILT_IN, Path::new("languages.yaml"), &BTreeMap::new())?;
        if let Some(file) = file {
            languages.extend(parse(&read_text(file)?, file, &languages)?);
            check_names(&languages).map_err(|problem| SettingError(format!("{}: {problem}", file.display())))?;
        }
        Ok(Self(Arc::new(languages)))
    }

    /// Finds a language by its id or an alias, in any letter case. An id goes before another language's alias.
    pub fn find(&self, name: &str) -> Option<&Arc<Language>> {
        let name = name.trim().to_lowercase();
        self.0.get(&name).or_else(|| self.languages().find(|language| language.aliases.contains(&name)))
    }

    /// All languages, in the order of their ids.
    pub fn languages(&self) -> impl Iterator<Item = &Arc<Language>> {
        self.0.values()
    }

    /// The commands that find each language's version in a runner.
    pub fn probes(&self) -> Vec<LanguageProbe> {
        self.languages()
            .map(|language| LanguageProbe { id: language.id.clone(), command: language.version.clone() })
            .collect()
    }
}

fn parse(text: &str, path: &Path, built_in: &Languages) -> Result<Languages, SettingError> {
    let mut languages = BTreeMap::new();
    for mut language in parse_yaml::<Vec<Language>>(text, path)?.into_iter().flatten() {
        let id = language.id.clone();
        let invalid = |problem: &str| SettingError(format!("{}: language {id}: {problem}", path.display()));
        if let Some(base) = built_in.get(&id).filter(|_| language.has_only_mappings()) {
            let mut adjusted = Language::clone(base);
            adjusted.jobe = language.jobe.or(adjusted.jobe);
            adjusted.judge0 = language.judge0.or(adjusted.judge0);
            adjusted.piston = language.piston.or(adjusted.piston);
            language = adjusted;
        }
        language.validate().and_then(|()| language.complete_mappings()).map_err(|problem| invalid(&problem))?;
        if languages.insert(id.clone(), Arc::new(language)).is_some() {
            return Err(invalid("it is listed twice"));
        }
    }
    Ok(languages)
}

/// Checks that no alias, and no id of Jobe or Judge0, stands for two languages. In Piston the version decides.
fn check_names(languages: &Languages) -> Result<(), String> {
    let mut owners = BTreeMap::new();
    for (id, language) in languages {
        let aliases = language.aliases.iter().map(|alias| format!("{alias} is an alias"));
        let jobe = language.jobe.iter().flatten().map(|jobe| format!("{} is a Jobe id", jobe.id.to_lowercase()));
        let judge0 = language.judge0.iter().flatten().flat_map(|judge0| &judge0.ids);
        for claim in aliases.chain(jobe).chain(judge0.map(|number| format!("{number} is a Judge0 id"))) {
            if let Some(other) = owners.insert(claim.clone(), id).filter(|other| *other != id) {
                return Err(format!("{claim} of both {other} and {id}"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::languages::entry_point::SourceFile;

    const ZIG: &str =
        "- {id: zig, name: Zig, suffixes: [zig], sourceName: a.zig, version: v, command: 'zig run {{main}}'}\n";

    fn with_file(text: &str) -> Result<Catalogue, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        Catalogue::load(Some(file.path())).map_err(|error| error.to_string())
    }

    fn expand(language: &str, template: &str, files: &[(&str, &str)]) -> String {
        let files: Vec<_> = files.iter().map(|(path, text)| SourceFile { path, content: text.as_bytes() }).collect();
        let expanded = Catalogue::load(None).unwrap().find(language).unwrap().expand(template, &files);
        expanded.unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn a_file_adds_and_replaces_entries() {
        let replaced = ZIG.replace("id: zig", "id: c");
        let catalogue = with_file(&format!("\u{feff}{ZIG}{replaced}").replace('\n', "\r\n")).unwrap();
        assert_eq!(catalogue.languages().count(), 21);
        assert_eq!(["ZIG", "c", "C++"].map(|name| catalogue.find(name).unwrap().name.as_str()), ["Zig", "Zig", "C++"]);
        assert_eq!(with_file("# none yet\n").unwrap().languages().count(), 20);
    }

    #[test]
    fn an_entry_with_only_mappings_adjusts_those_of_the_built_in_language() {
        let catalogue = with_file("- {id: python, judge0: [{ids: [10, 71]}], jobe: []}").unwrap();
        let python = catalogue.find("py").unwrap();
        let judge0 = &python.judge0.as_ref().unwrap()[0];
        assert_eq!((&judge0.ids[..], &judge0.commands.command), (&[10, 71][..], &python.command));
        assert!(python.jobe.as_ref().unwrap().is_empty());
        assert_eq!(python.piston.as_ref().unwrap()[0].language, "python");
    }

    #[test]
    fn a_mistake_in_the_file_is_named() {
        for (text, words) in [
            (ZIG.repeat(2), "language zig: it is listed twice"),
            (ZIG.replace("{{main}}", "{{file}}"), "\"file\" is none of the placeholders"),
            (ZIG.replace("[zig]", "[.zig]"), "without a dot"),
            (ZIG.replace("a.zig", "a.txt"), "sourceName"),
            (ZIG.replace("id: zig", "id: Zig"), "lower-case"),
            (ZIG.replace("command", "run"), "run"),
            (ZIG.replace("name: Zig", "name: Zig, aliases: [py]"), "py is an alias of both python and zig"),
            (ZIG.replace("name: Zig", "name: Zig, judge0: [{ids: [71]}]"), "71 is a Judge0 id of both python and zig"),
            (ZIG.replace("name: Zig", "name: Zig, jobe: [{id: C}]"), "c is a Jobe id of both c and zig"),
            (ZIG.replace("name: Zig", "name: Zig, compileKind: build"), "need a compile command"),
            (ZIG.replace("name: Zig", "name: Zig, compile: c, prepare: {command: a}"), "beforeCompile"),
            (
                ZIG.replace("name: Zig", "name: Zig, compile: c, prepare: {command: '', beforeCompile: b}"),
                "prepare.command",
            ),
            ("- {id: zig, judge0: [{ids: [200]}]}".into(), "language zig: name is required"),
            ("- {id: c, judge0: [{ids: [50], compile: 'cc {{linkargs}}'}]}".into(), "\"linkargs\" is none of"),
            ("- {id: c, judge0: [{ids: [50], comand: x}]}".into(), "comand"),
            ("- {id: c, piston: [{language: c, versions: [ten]}]}".into(), "must have three numbers"),
        ] {
            let error = with_file(&text).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn names_of_files_stay_words_of_the_command() {
        let files = [("it's $a {{main}}.c", ""), ("-o.c", ""), ("lib/b.c", ""), ("b.h", "")];
        assert_eq!(expand("c", "cc {{sources}}", &files), r"cc 'it'\''s $a {{main}}.c' ./-o.c lib/b.c");
    }

    #[test]
    fn the_main_file_is_the_only_one_the_usual_one_or_the_one_that_nothing_imports() {
        for (files, expected) in [
            (&[("a.py", ""), ("notes.txt", "")][..], "a.py"),
            (&[("lib/main.py", ""), ("main.py", "")], "main.py"),
            (&[("a.py", ""), ("src/Main.py", "")], "src/Main.py"),
            (&[("util.py", "# util"), ("solve.py", "from util import f")], "solve.py"),
            (&[("a.py", ""), ("b.py", "")], "leaves it open which of a.py, b.py starts"),
            (&[("a.txt", "")], "has no source in Python, whose files end in .py"),
        ] {
            let line = expand("python", "{{main}}", files);
            assert!(line.starts_with(expected), "{line}");
        }
    }

    crate::fuzz::target!(fuzzed_catalogues_are_refused_or_give_commands_for_their_own_sources);
    fn fuzzed_catalogues_are_refused_or_give_commands_for_their_own_sources() -> crate::fuzz::Target {
        let built_in = Catalogue::load(None).unwrap().0;
        let mappings =
            "- {id: c, judge0: [{ids: [50], compile: 'cc {{options}}'}], jobe: [{id: c}], piston: [{language: c}]}";
        crate::fuzz::text(300, &[ZIG, mappings], move |text| {
            let Ok(languages) = parse(text, Path::new("a.yaml"), &built_in) else { return false };
            for language in languages.values() {
                let source = SourceFile { path: &language.source_name, content: b"" };
                language.expand(&language.command, &[source]).unwrap();
            }
            check_names(&languages).is_ok()
        })
    }
}
