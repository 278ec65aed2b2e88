//! Lists the installed languages as Piston's runtimes, and finds the one that a name and a range of versions mean.

use nodejs_semver::{Range, Version};

use crate::{languages::PistonMapping, runs::InstalledLanguage};

/// A longer text is no range that anybody means, and comparing ranges is not cheap.
const MAX_RANGE_BYTES: usize = 256;

/// A language in one environment, under one of Piston's names.
pub struct Runtime<'a> {
    pub installed: &'a InstalledLanguage,
    pub mapping: &'a PistonMapping,
    /// The installed version, with three numbers.
    pub version: Version,
}

impl Runtime<'_> {
    pub fn is_named(&self, name: &str) -> bool {
        self.mapping.language == name || self.mapping.aliases.iter().any(|alias| alias == name)
    }
}

pub fn package(mapping: &PistonMapping) -> &str {
    mapping.package.as_deref().unwrap_or(&mapping.language)
}

/// Each language and version once, in the environment with the lowest id.
pub fn runtimes(languages: &[InstalledLanguage]) -> Vec<Runtime<'_>> {
    let mut runtimes = Vec::<Runtime>::new();
    for installed in languages {
        let version = full_version(&installed.version);
        for mapping in installed.language.piston.iter().flatten() {
            if !runtimes.iter().any(|other| other.mapping.language == mapping.language && other.version == version) {
                runtimes.push(Runtime { installed, mapping, version: version.clone() });
            }
        }
    }
    runtimes
}

/// The candidate with the highest installed version in `range`. Failing that, the first one that stands in for a
/// version in `range`.
pub fn choose<'a>(candidates: impl Iterator<Item = Runtime<'a>>, range: &str) -> Option<Runtime<'a>> {
    let range = parse_range(range)?;
    let (matching, others): (Vec<_>, Vec<_>) = candidates.partition(|runtime| range.satisfies(&runtime.version));
    let highest = matching.into_iter().max_by(|one, other| one.version.cmp(&other.version));
    highest.or_else(|| others.into_iter().find(|runtime| usual_version(runtime.mapping, &range).is_some()))
}

pub fn parse_range(text: &str) -> Option<Range> {
    (text.len() <= MAX_RANGE_BYTES).then(|| Range::parse(text).ok()).flatten()
}

/// The highest version in `range` that the mapping stands in for.
pub fn usual_version(mapping: &PistonMapping, range: &Range) -> Option<Version> {
    let versions = mapping.versions.iter().filter_map(|version| Version::parse(version).ok());
    versions.filter(|version| range.satisfies(version)).max()
}

/// Makes `5.4` into `5.4.0`, and `6.8.0.105` into `6.8.0`.
fn full_version(found: &str) -> Version {
    let mut numbers = found.split('.').map(|number| u64::from(number.parse::<u32>().unwrap_or(0)));
    let mut next = || numbers.next().unwrap_or(0);
    Version::new(next(), next(), next(), Vec::new(), Vec::new())
}
