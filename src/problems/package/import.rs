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
