//! What the search for runs stores and asks, in every database.
//!
//! A run is indexed by its grams: the pieces of a few fixed lengths in its key and its metadata. An index finds the runs
//! that have a query's grams, and those match whose text also contains the query. Grams are stored, so a change here
//! needs a migration.

use std::collections::BTreeSet;

use serde_json::Value;
use uuid::{Uuid, fmt::Hyphenated};

use crate::text::fold_case;

/// In characters. A query is looked up by the longest that fit into it, since those leave the fewest runs.
const GRAM_LENGTHS: [usize; 4] = [1, 2, 3, ID_GRAM_LENGTH];
/// A shorter query is not looked for in ids: "Ada" and "2024" are hexadecimal, and would find strangers' runs.
const ID_GRAM_LENGTH: usize = 6;
/// Each gram of a query costs a look-up, and further ones hardly narrow it.
const MAX_QUERY_GRAMS: usize = 6;
/// A run with more characters than this in its key and its values is not indexed, since the store's one writer would
/// keep all other tokens waiting. Each character makes up to four grams.
const MAX_INDEXED_CHARACTERS: usize = 512;
/// The only gram of such a run. Every search reads the texts of the runs that have it.
pub const UNINDEXED: &str = "x";

/// What a run is found by.
pub struct SearchText {
    /// Its id, its key and the values of its metadata, in lower case and one to a line.
    pub text: String,
    /// Each is a word of hexadecimal digits, or `UNINDEXED`.
    pub grams: Vec<String>,
}

/// A search. It finds the runs that have all of `grams` or `UNINDEXED`, and whose text contains `text`.
pub struct SearchQuery {
    pub text: String,
    /// The characters at the start of a run's text that do not count: its id, for a short search.
    pub skipped: usize,
    /// Empty only for an empty search.
    pub grams: Vec<String>,
}

impl SearchText {
    /// `metadata` is JSON.
    pub fn of(id: Uuid, key: Option<&str>, metadata: Option<&str>) -> Self {
        let id = id.to_string();
        let mut lines = Vec::from_iter(key.map(fold));
        let mut values: Vec<Value> = metadata.and_then(|json| serde_json::from_str(json).ok()).into_iter().collect();
        while let Some(value) = values.pop() {
            match value {
                Value::Null => {}
                Value::String(text) => lines.push(fold(&text)),
                Value::Array(items) => values.extend(items),
                Value::Object(fields) => values.extend(fields.into_values()),
                Value::Bool(_) | Value::Number(_) => lines.push(value.to_string()),
            }
        }
        let grams = grams_of(&id, &lines);
        lines.insert(0, id);
        Self { text: lines.join("\n"), grams }
    }
}

impl SearchQuery {
    pub fn of(search: &str) -> Self {
        let text = fold(search);
        let characters = text.chars().count();
        let length = GRAM_LENGTHS.into_iter().rfind(|length| *length <= characters).unwrap_or(1);
        let all: Vec<&str> = pieces(&text, length).collect();
        // Grams that lie side by side cover the query. They are taken from its end, where ids and numbers differ most.
        let mut chosen: BTreeSet<&str> = all.iter().rev().step_by(length).take(MAX_QUERY_GRAMS - 1).copied().collect();
        chosen.extend(all.first().copied());
        let grams = chosen.into_iter().map(hex::encode).collect();
        Self { text, skipped: if length < ID_GRAM_LENGTH { Hyphenated::LENGTH } else { 0 }, grams }
    }
}

fn grams_of(id: &str, lines: &[String]) -> Vec<String> {
    if lines.iter().map(|line| line.chars().count()).sum::<usize>() > MAX_INDEXED_CHARACTERS {
        return vec![UNINDEXED.into()];
    }
    let mut grams: BTreeSet<&str> = pieces(id, ID_GRAM_LENGTH).collect();
    for line in lines {
        grams.extend(GRAM_LENGTHS.into_iter().flat_map(|length| pieces(line, length)));
    }
    grams.into_iter().map(hex::encode).collect()
}

/// Removes the letter case, and replaces NUL, which PostgreSQL's text cannot hold.
fn fold(text: &str) -> String {
    fold_case(text).replace('\0', "\u{fffd}")
}

/// Every part of `text` that has `length` characters.
fn pieces(text: &str, length: usize) -> impl Iterator<Item = &str> {
    let bounds = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    bounds.clone().zip(bounds.skip(length)).map(|(start, end)| &text[start..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: Uuid = Uuid::from_u128(0x0123_4567_89ab_cdef_ada0_2024_0000_0001);

    fn finds(run: &SearchText, search: &str) -> bool {
        let query = SearchQuery::of(search);
        query.grams.iter().all(|gram| run.grams.contains(gram)) && run.text[query.skipped..].contains(&query.text)
    }

    #[test]
    fn every_part_of_a_value_finds_its_run_in_any_letter_case() {
        let name = "Émilie du Châtelet, 李明 (group 12, Tuesday afternoons)";
        let run = SearchText::of(ID, None, Some(&serde_json::json!({"pair": [{"name": name}]}).to_string()));
        for part in (1..=name.chars().count()).flat_map(|length| pieces(name, length)) {
            assert!(finds(&run, part) && finds(&run, &part.to_uppercase()), "{part}");
        }
        for absent in ["pair", "name", "李四", "du Châteletx", "z"] {
            assert!(!finds(&run, absent), "{absent}");
        }
    }

    #[test]
    fn letters_with_more_than_two_forms_are_found_by_each() {
        let run = SearchText::of(ID, Some("ΚΩΣΤΑΣ Weiß İpek Işık"), None);
        for search in ["ΚΩΣ", "κως", "κωστας", "Σ", "WEISS", "WEIẞ", "weiß", "ipek", "İPEK", "IŞIK", "ışık"]
        {
            assert!(finds(&run, search), "{search}");
        }
    }

    #[test]
    fn a_short_name_or_number_is_not_found_in_an_id() {
        let run = SearchText::of(ID, Some("bob"), None);
        assert!(!finds(&run, "Ada") && !finds(&run, "2024"));
        assert!(finds(&run, "00000001") && finds(&run, &ID.to_string().to_uppercase()));
    }
}
