//! The installed languages under Judge0's ids.

use std::ops::RangeInclusive;

use crate::{
    languages::{Judge0Mapping, expand_mapped},
    runs::InstalledLanguage,
};

/// The ids that Judge0 has retired. The catalogue may give them a meaning again.
pub const ARCHIVED: RangeInclusive<u32> = 1..=42;

/// One of Judge0's ids, and a language in one environment that it stands for.
#[derive(Clone, Copy)]
pub struct Mapped<'a> {
    pub id: u32,
    pub installed: &'a InstalledLanguage,
    pub mapping: &'a Judge0Mapping,
}

impl Mapped<'_> {
    /// The name, with the version that is installed.
    pub fn name(&self) -> String {
        let InstalledLanguage { language, version, .. } = self.installed;
        match &self.mapping.name {
            Some(name) => expand_mapped(name, &[], &[("version", version)]),
            None => format!("{} ({version})", language.name),
        }
    }

    pub fn has_network(&self) -> bool {
        self.installed.environment.spec.network_access
    }
}

fn all(languages: &[InstalledLanguage]) -> impl Iterator<Item = Mapped<'_>> {
    languages.iter().flat_map(|installed| {
        let mappings = installed.language.judge0.iter().flatten();
        mappings.flat_map(move |mapping| mapping.ids.iter().map(move |id| Mapped { id: *id, installed, mapping }))
    })
}

/// The language with this id in the first environment that has the network or lacks it, as is wanted. Failing that, in
/// the first one.
pub fn find(languages: &[InstalledLanguage], id: u32, wants_network: bool) -> Option<Mapped<'_>> {
    all(languages).filter(|mapped| mapped.id == id).min_by_key(|mapped| mapped.has_network() != wants_network)
}

/// Every id once, as a submission without the network would get it.
pub fn list(languages: &[InstalledLanguage]) -> Vec<Mapped<'_>> {
    let mut listed: Vec<_> = all(languages).collect();
    listed.sort_by_key(|mapped| (mapped.id, mapped.has_network()));
    listed.dedup_by_key(|mapped| mapped.id);
    listed
}
