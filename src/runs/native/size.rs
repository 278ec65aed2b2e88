//! Counts the items in a request's lists without storing them.
//!
//! Once parsed, a list takes up to 60 times the bytes of its JSON, so a large request is counted first.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use super::{
    judging::{MAX_ARGUMENTS, MAX_GROUPS},
    translate::{check_metadata_bytes, check_variable_bytes},
};
use crate::{
    config::RunSettings,
    model::{InvalidField, problem::MAX_SHARED_WITH},
    runs::job::{self, MAX_PATTERNS, MAX_TESTS},
};

/// The JSON values in a case with all its fields and patterns, and in a file.
const CASE_VALUES: usize = 12 + MAX_PATTERNS;
const FILE_VALUES: usize = 6;
/// More JSON values than a checker has beside its files and arguments.
const CHECKER_VALUES: usize = 16;

/// The sizes of a request's lists.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RequestSize {
    cases: Size,
    files: Size,
    collect: Size,
    environment: Size,
    metadata: Size,
    checker: Size,
    interactor: Size,
    groups: Size,
    report: Size,
    accept: Size,
    #[serde(rename = "sharedWith")]
    shared_with: Size,
}

impl RequestSize {
    /// Refuses only what the checks of the parsed request would refuse too.
    pub fn check(&self, settings: &RunSettings) -> Result<(), InvalidField> {
        job::check_case_count(self.cases.items, settings)?;
        job::check_file_count(self.files.items, settings)?;
        job::check_pattern_count(self.collect.items)?;
        // Each item or value takes a byte or more.
        check_variable_bytes(self.environment.items)?;
        check_metadata_bytes(self.metadata.values)?;
        let max_values =
            (self.cases.items * CASE_VALUES).saturating_add(settings.files.as_usize().saturating_mul(FILE_VALUES));
        if self.cases.values > max_values {
            let problem = format!("hold more than {MAX_PATTERNS} patterns each, or more files than {}", settings.files);
            return Err(InvalidField::new("cases", problem));
        }
        let checker_values =
            settings.files.as_usize().saturating_mul(FILE_VALUES).saturating_add(MAX_ARGUMENTS + CHECKER_VALUES);
        for (field, size, max_values) in [
            ("checker", &self.checker, checker_values),
            ("interactor", &self.interactor, checker_values),
            ("groups", &self.groups, MAX_GROUPS * (MAX_GROUPS + 5)),
            ("report", &self.report, MAX_TESTS + 3),
            ("accept", &self.accept, MAX_PATTERNS),
            ("sharedWith", &self.shared_with, MAX_SHARED_WITH),
        ] {
            if size.values > max_values {
                return Err(InvalidField::new(field, format!("holds more than {max_values} values")));
            }
        }
        Ok(())
    }
}

/// The size of any JSON value.
#[derive(Default)]
struct Size {
    /// Its own elements or entries.
    items: usize,
    /// The values inside it, at any depth.
    values: usize,
}

impl Size {
    fn add(&mut self, item: Self) {
        self.items += 1;
        self.values += 1 + item.values;
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Size {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.add(item);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((IgnoredAny, item)) = entries.next_entry()? {
            self.add(item);
        }
        Ok(self)
    }
}
