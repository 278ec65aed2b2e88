//! Makes a problem's definition of a package: first all that can be checked, and then the test data.

use std::{collections::HashMap, time::Duration};

use super::{
    archive::Archive,
    cases::{self, CaseEntries, LEGACY_SETTINGS, TestData},
    group_settings::GroupSettings,
    legacy_groups,
    metadata::{self, Metadata},
    programs::{self, ProgramReader},
    scored_groups,
};
use crate::{
    config::RunSettings,
    languages::Catalogue,
    model::{InvalidField, blob::Blob},
    problems::{
        definition::{Definition, FORMAT_MEMORY, MAX_INLINE_BYTES, time_limit},
        error::ProblemError,
    },
    runs::job::{self, Data, File, Job, ScoreRule, ValidatorFlags},
};

/// The CPU time for each case of a package that gives none.
const DEFAULT_SECONDS: f64 = 10.0;
/// The format's defaults for compiling and validating.
const TOOL_SECONDS: f64 = 60.0;
const CODE_BYTES: u64 = 128 << 10;
const PASSES: u32 = 2;

type Checked<T> = Result<T, InvalidField>;

/// A package that has been checked, and whose cases have no data yet.
pub(in crate::problems) struct Plan {
    pub definition: Definition,
    cases: Vec<CaseEntries>,
}

pub(in crate::problems) fn plan(archive: &mut Archive, catalogue: &Catalogue, settings: &RunSettings) -> Checked<Plan> {
    let metadata = Metadata::read(archive)?;
    if !archive.files_in("static_validator").is_empty() {
        return Err(InvalidField::new("static_validator", "is not supported"));
    }
    let data = cases::find(archive)?;
    job::check_case_count(data.cases.len(), settings)
        .map_err(|error| InvalidField::new("data", format!("has too many cases: it {}", error.problem)))?;

    let mut definition = Definition { name: metadata.name.clone(), ..Definition::default() };
    let mut reader = ProgramReader::new(&metadata.constants);
    set_limits(&mut definition, &metadata, settings)?;
    set_languages(&mut definition, archive, &mut reader, &metadata, catalogue)?;
    add_validators(&mut definition.task.job, archive, &mut reader, &metadata, catalogue, settings)?;
    add_cases(&mut definition, archive, &data, &metadata)?;
    Ok(Plan { definition, cases: data.cases })
}

impl Plan {
    /// Gives the cases their data. `store` unpacks an entry into the blob store.
    pub fn load(
        self,
        archive: &mut Archive,
        settings: &RunSettings,
        mut store: impl FnMut(&mut Archive, &str) -> Result<Blob, ProblemError>,
    ) -> Result<Definition, ProblemError> {
        let Self { mut definition, cases } = self;
        // Links let many cases share one entry, which is unpacked once.
        let mut loaded = HashMap::<usize, Data>::new();
        let mut load = |path: &str| -> Result<Data, ProblemError> {
            let entry = archive.entry(path).expect("the plan names the archive's files");
            if let Some(data) = loaded.get(&entry.index) {
                return Ok(data.clone());
            }
            // Normalizing shrinks a file at most to a sixth, and the same text must make the same version.
            let small = (entry.size <= 8 * MAX_INLINE_BYTES).then(|| archive.read(path, entry.size)).transpose()?;
            let data = match small.filter(|bytes| bytes.len() as u64 <= MAX_INLINE_BYTES) {
                Some(bytes) => Data::from(bytes),
                None => Data::Blob(store(archive, path)?),
            };
            loaded.insert(entry.index, data.clone());
            Ok(data)
        };
        for (case, entries) in definition.task.job.cases.iter_mut().zip(&cases) {
            case.stdin = load(&entries.input)?;
            case.expected = Some(load(&entries.answer)?);
            for (file, path) in case.files.iter_mut().zip(entries.files.values()) {
                file.content = load(path)?;
            }
        }
        definition.task.check_limits(settings).map_err(|error| {
            if !error.field.ends_with("expectedOutput") {
                return error;
            }
            let answers = definition.task.job.cases.iter().zip(&cases);
            let largest = answers.max_by_key(|(case, _)| case.expected.as_ref().map(Data::len));
            InvalidField::new(largest.map_or("data", |(_, entries)| &entries.answer), error.problem)
        })?;
        Ok(definition)
    }
}

fn set_limits(definition: &mut Definition, metadata: &Metadata, settings: &RunSettings) -> Checked<()> {
    let limits = &metadata.limits;
    let usual = DEFAULT_SECONDS.min(settings.longest_time_limit.max as f64);
    let (source, seconds) = limits.time.unwrap_or((metadata::FILE, usual));
    definition.set_time_limit(source, seconds, settings)?;
    definition.has_default_time_limit = limits.time.is_none();

    if limits.output_bytes.is_some_and(|bytes| bytes > settings.problem_output_size.max) {
        let problem =
            format!("limits.output is more than the server's limit in bytes, {}", settings.problem_output_size);
        return Err(InvalidField::new(metadata::FILE, problem));
    }
    let task = &mut definition.task;
    task.job.output_limit = limits.output_bytes;
    task.job.memory_limit = limits.memory;
    task.max_submission_bytes = Some(limits.code_bytes.unwrap_or(CODE_BYTES));
    task.compile_time_limit = Some(tool_time("compilation_time", limits.compilation_time, settings)?);
    definition.default_memory = limits.memory.is_none().then_some(FORMAT_MEMORY);
    for (key, memory) in
        [("compilation_memory", limits.compilation_memory), ("validation_memory", limits.validation_memory)]
    {
        definition.asked_memory.extend(memory.map(|memory| (key.to_owned(), memory)));
    }
    if limits.has_validation_output {
        definition
            .warnings
            .push("limits.validation_output is not enforced: a validator's messages are cut instead".into());
    }
    if metadata.allow_file_writing == Some(false) {
        definition
            .warnings
            .push("allow_file_writing is not enforced: a solution may write files, which last for one case".into());
    }
    Ok(())
}

fn tool_time(key: &str, seconds: Option<f64>, settings: &RunSettings) -> Checked<Duration> {
    let usual = TOOL_SECONDS.min(settings.longest_time_limit.max as f64);
    time_limit(&format!("{}: limits.{key}", metadata::FILE), seconds.unwrap_or(usual), settings)
}

/// Sets the languages that a submission may have, and the files that are included for each.
fn set_languages(
    definition: &mut Definition,
    archive: &mut Archive,
    reader: &mut ProgramReader,
    metadata: &Metadata,
    catalogue: &Catalogue,
) -> Checked<()> {
    let Definition { task, warnings, .. } = definition;
    for code in metadata.languages.iter().flatten() {
        match programs::language_of_code(catalogue, code) {
            Some(language) if task.languages.contains(&language.id) => {}
            Some(language) => task.languages.push(language.id.clone()),
            None => warnings.push(format!("languages has {code:.64}, which the catalogue lacks")),
        }
    }
    if metadata.languages.is_some() && task.languages.is_empty() {
        return Err(InvalidField::new(metadata::FILE, "languages has none that the catalogue knows"));
    }
    task.overwrites = true;
    // A language's plain code sorts before its variants, and so goes first.
    for code in archive.children("include") {
        let path = format!("include/{code}");
        if archive.entry(&path).is_some() {
            return Err(InvalidField::new(path, "must lie in include/default, or in the folder of a language"));
        }
        let id = programs::language_of_code(catalogue, &code).map(|language| language.id.clone());
        match id.or_else(|| (code == "default").then(|| code.clone())) {
            Some(id) if !task.language_files.contains_key(&id) => {
                let files = reader.read(archive, &path)?.into_iter().map(|file| File { readonly: true, ..file });
                task.language_files.insert(id, files.collect());
            }
            _ => warnings.push(format!("{path} is for a language that the catalogue lacks, and is not used")),
        }
    }
    Ok(())
}

fn add_validators(
    job: &mut Job,
    archive: &mut Archive,
    reader: &mut ProgramReader,
    metadata: &Metadata,
    catalogue: &Catalogue,
    settings: &RunSettings,
) -> Checked<()> {
    let paths = programs::validator_paths(archive)?;
    let needs_single = metadata.is_interactive || metadata.is_multi_pass;
    let needs_any = needs_single || metadata.has_custom_validation || metadata.has_validator_scores;
    match &paths[..] {
        [] if needs_any => {
            let folder = if metadata.is_legacy { "output_validators" } else { "output_validator" };
            return Err(InvalidField::new(folder, format!("is missing, and {} asks for a validator", metadata::FILE)));
        }
        [first, ..] if metadata.is_legacy && !needs_any => {
            return Err(InvalidField::new(
                first,
                format!("would not be used: add `validation: custom` to {}", metadata::FILE),
            ));
        }
        [_, second, ..] if needs_single => {
            return Err(InvalidField::new(
                second,
                "is a second validator, and an interactive or multi-pass problem takes one",
            ));
        }
        _ => {}
    }
    for path in paths {
        let mut checker = programs::validator(catalogue, &path, reader.read(archive, &path)?)?;
        checker.run.arguments = metadata.validator_flags.clone();
        checker.run.time_limit = tool_time("validation_time", metadata.limits.validation_time, settings)?;
        checker.run.memory_limit = Some(metadata.limits.validation_memory.unwrap_or(FORMAT_MEMORY));
        job.checkers.push(checker);
    }
    if metadata.is_interactive {
        job.interactor = job.checkers.pop();
    }
    job.max_passes = metadata.is_multi_pass.then(|| metadata.limits.passes.unwrap_or(PASSES));
    Ok(())
}

fn add_cases(definition: &mut Definition, archive: &mut Archive, data: &TestData, metadata: &Metadata) -> Checked<()> {
    let task = &mut definition.task;
    let settings = GroupSettings::read(archive, data, metadata)?;
    let uses_default_validator = task.job.checkers.is_empty() && task.job.interactor.is_none();
    if uses_default_validator {
        ValidatorFlags::parse(&metadata.validator_flags)
            .map_err(|problem| InvalidField::new(metadata::FILE, problem))?;
    }
    for entries in &data.cases {
        let (mut case, source) = settings.case(archive, entries)?;
        if uses_default_validator {
            let flags = [metadata.validator_flags.clone(), std::mem::take(&mut case.checker_arguments)].concat();
            let invalid = |problem| InvalidField::new(source.as_deref().unwrap_or(metadata::FILE), problem);
            case.validator_flags = Some(ValidatorFlags::parse(&flags).map_err(invalid)?);
        }
        for (name, path) in &entries.files {
            let file = programs::workspace_file(archive, path, name)?;
            let readonly = task.language_files.values().flatten().any(|included| included.path == file.path);
            case.files.push(File { readonly, ..file });
        }
        task.job.cases.push(case);
    }

    // Drafts of the format mix both kinds of groups, so the files decide, and the version only without any.
    let has_new_keys = settings.for_scores.values().any(|keys| scored_groups::KEYS.iter().any(|key| keys.has(key)));
    let has_only_legacy_files = data.settings.values().all(|path| path.ends_with(LEGACY_SETTINGS));
    let is_legacy = if data.settings.is_empty() { metadata.is_legacy } else { has_only_legacy_files && !has_new_keys };
    if is_legacy {
        legacy_groups::apply(&mut task.job, &data.cases, settings.for_scores, metadata)?;
    } else {
        scored_groups::apply(&mut task.job, &data.cases, settings.for_scores, metadata)?;
    }
    if !metadata.is_scoring {
        task.job.scoring.score = ScoreRule::All;
        task.job.scoring.points = Some(1.0);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    use std::io::{Cursor, Seek, Write};

    use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

    use crate::{config::Settings, problems::package::Solutions, runs::stored};

    /// Packages as text: `@` starts a file, whose first line is its path.
    const LEGACY: &str = "@problem.yaml\ntype: scoring\nvalidator_flags: float_tolerance 1e-6\nlanguages: c python3\n\
    limits: {memory: 64, output: 1, time_multiplier: 2}\n@.timelimit\n1.5@include/c/a.h\n\
    @data/testdata.yaml\non_reject: continue\ngrader_flags: ignore_sample sum\nrange: 0 10\n\
    @data/secret/a/testdata.yaml\naccept_score: 10\ngrader_flags: min\n@data/secret/a/1.in\n1@data/secret/a/1.ans\n2";
    const NEW: &str = "@problem.yaml\nproblem_format_version: 2025-09\ntype: [scoring]\nname: {en: é}\n\
    constants: {n: 5}\nlimits: {time_limit: 1}\n@output_validator/a.py\n{{n}}\
    @data/secret/a/test_group.yaml\nmax_score: 30\nargs: [b]\n@data/secret/a/1.in\n@data/secret/a/1.ans\n\
    @data/secret/b/test_group.yaml\nmax_score: 70\nscore_aggregation: min\nrequire_pass: secret/a\n\
    @data/secret/b/1.in\n@data/secret/b/1.ans\n@data/secret/b/1.yaml\nhint: c\n@data/secret/b/1.files/d\n\
    @submissions/accepted/a.py\n@submissions/submissions.yaml\n'*/a.py': {score: [1, 100], secret/a: {required: [AC]}}";

    fn zipped(text: &str) -> zip::result::ZipResult<Vec<u8>> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (path, content) in text.split('@').filter_map(|file| file.split_once('\n')) {
            zip.start_file(path, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
            zip.write_all(content.as_bytes())?;
        }
        Ok(zip.finish()?.into_inner())
    }

    /// Whether a zip becomes a problem, and its solutions can be read.
    fn imports(zip: &[u8], catalogue: &Catalogue, settings: &Settings) -> bool {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(zip).and_then(|()| file.rewind()).unwrap();
        let Ok(mut archive) = Archive::open(file, &settings.problems, true) else { return false };
        let Ok(plan) = plan(&mut archive, catalogue, &settings.runs) else { return false };
        let store = |archive: &mut Archive, path: &str| {
            archive.copy(path, &mut std::io::sink()).map(|()| Blob { id: crate::model::blob::BlobId([0; 32]), size: 1 })
        };
        let Ok(definition) = plan.load(&mut archive, &settings.runs, store) else { return false };
        let Definition { task, .. } = stored::decode(&stored::encode(&definition)).unwrap();
        let of_cases = task.job.cases.iter().flat_map(|case| &case.files);
        for File { path, .. } in of_cases.chain(task.language_files.values().flatten()) {
            assert_eq!(job::workspace_path(path).as_ref(), Ok(path));
        }
        Solutions::read(&mut archive, catalogue).is_ok()
    }

    #[test]
    fn aliases_count_towards_the_bound_on_the_groups_settings() {
        let (catalogue, settings) = (Catalogue::load(None).unwrap(), Settings::default());
        let imports_with = |aliases: usize| {
            let yaml = format!("description:\n- &a {}\n{}", "x".repeat(60_000), "- *a\n".repeat(aliases));
            let package = format!("@data/secret/testdata.yaml\n{yaml}@data/secret/1.in\n1@data/secret/1.ans\n2");
            imports(&zipped(&package).unwrap(), &catalogue, &settings)
        };
        assert!(imports_with(5));
        assert!(!imports_with(50));
    }

    crate::fuzz::target!(fuzzed_packages_are_refused_or_make_a_problem_that_can_be_stored);
    fn fuzzed_packages_are_refused_or_make_a_problem_that_can_be_stored() -> crate::fuzz::Target {
        let (catalogue, settings) = (Catalogue::load(None).unwrap(), Settings::default());
        crate::fuzz::text(200, &[LEGACY, NEW], move |text| {
            zipped(text).is_ok_and(|zip| imports(&zip, &catalogue, &settings))
        })
    }

    crate::fuzz::target!(fuzzed_zips_are_refused_or_make_a_problem_that_can_be_stored);
    fn fuzzed_zips_are_refused_or_make_a_problem_that_can_be_stored() -> crate::fuzz::Target {
        let (catalogue, settings) = (Catalogue::load(None).unwrap(), Settings::default());
        let sample = zipped("@data/secret/1.in\n1@data/secret/1.ans\n2").unwrap();
        crate::fuzz::bytes(500, &[sample], move |zip| imports(zip, &catalogue, &settings))
    }
}
