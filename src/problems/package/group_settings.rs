//! Reads the files that configure groups and cases, and the settings in them that concern each single case.

use std::collections::BTreeMap;

use super::{
    archive::Archive,
    cases::{CaseEntries, SAMPLE, TestData},
    metadata::Metadata,
    yaml::Keys,
};
use crate::{model::InvalidField, runs::job::Case};

const MAX_HINT_BYTES: usize = 4 << 10;
/// The bound on all files of settings, which are held in memory together.
const MAX_SETTINGS_BYTES: usize = 2 << 20;
/// The keys for the tools that prepare a package.
const FOR_OTHER_TOOLS: [&str; 5] =
    ["input_validator_flags", "input_validator_args", "input_visualizer_args", "output_visualizer_args", "description"];

type Checked<T> = Result<T, InvalidField>;

/// How a case is run and shown. A value that is absent comes from the group above.
#[derive(Clone, Default)]
struct CaseSettings {
    arguments: Option<Vec<String>>,
    /// With the file that gives them.
    validator_arguments: Option<(String, Vec<String>)>,
    full_feedback: Option<bool>,
}

impl CaseSettings {
    fn take(file: &str, keys: &mut Keys) -> Checked<Self> {
        keys.skip(&FOR_OTHER_TOOLS);
        let validator_arguments = keys.words("output_validator_args")?.or(keys.words("output_validator_flags")?);
        Ok(Self {
            arguments: keys.words("args")?,
            validator_arguments: validator_arguments.map(|words| (file.into(), words)),
            full_feedback: keys.flag("full_feedback")?,
        })
    }

    fn or(self, outer: &Self) -> Self {
        Self {
            arguments: self.arguments.or_else(|| outer.arguments.clone()),
            validator_arguments: self.validator_arguments.or_else(|| outer.validator_arguments.clone()),
            full_feedback: self.full_feedback.or(outer.full_feedback),
        }
    }
}

/// The settings of all folders.
pub(super) struct GroupSettings {
    for_cases: BTreeMap<String, CaseSettings>,
    /// The keys that are left, which concern scores. The folder `data` has the empty name.
    pub for_scores: BTreeMap<String, Keys>,
}

impl GroupSettings {
    pub fn read(archive: &mut Archive, data: &TestData, metadata: &Metadata) -> Checked<Self> {
        let mut settings = Self { for_cases: BTreeMap::new(), for_scores: BTreeMap::new() };
        let mut bytes = 0;
        for (folder, path) in &data.settings {
            let text = metadata.constants.replace(path, &archive.text(path)?.unwrap_or_default())?;
            let mut keys = Keys::parse(path, &text)?;
            bytes += text.len().max(keys.expanded_size());
            if bytes > MAX_SETTINGS_BYTES {
                return Err(InvalidField::new(
                    path,
                    format!("makes the groups' settings larger than {MAX_SETTINGS_BYTES} bytes"),
                ));
            }
            settings.for_cases.insert(folder.clone(), CaseSettings::take(path, &mut keys)?);
            settings.for_scores.insert(folder.clone(), keys);
        }
        Ok(settings)
    }

    /// Makes a case without its data, group and points. Also returns the file that gives its validator's arguments.
    pub fn case(&self, archive: &mut Archive, entries: &CaseEntries) -> Checked<(Case, Option<String>)> {
        let mut settings = CaseSettings::default();
        for own in [""].into_iter().chain(entries.folders()).filter_map(|folder| self.for_cases.get(folder)) {
            settings = own.clone().or(&settings);
        }
        let mut hint = entries.hint.as_ref().map(|path| archive.text(path)).transpose()?.flatten();
        if let Some(path) = &entries.settings {
            let mut keys = Keys::parse(path, &archive.text(path)?.unwrap_or_default())?;
            settings = CaseSettings::take(path, &mut keys)?.or(&settings);
            hint = keys.text("hint")?.or(hint);
            keys.finish()?;
        }
        if hint.as_ref().is_some_and(|hint| hint.len() > MAX_HINT_BYTES) {
            return Err(InvalidField::new(&entries.input, format!("has a hint of more than {MAX_HINT_BYTES} bytes")));
        }
        let (source, checker_arguments) = settings.validator_arguments.unzip();
        let case = Case {
            name: entries.name.clone(),
            arguments: settings.arguments.unwrap_or_default(),
            checker_arguments: checker_arguments.unwrap_or_default(),
            hidden: !settings.full_feedback.unwrap_or(entries.folders().next() == Some(SAMPLE)),
            hint: hint.map(|hint| hint.trim().to_owned()),
            ..Case::default()
        };
        Ok((case, source))
    }
}
