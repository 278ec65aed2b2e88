//! Reads the keys of a package's YAML files, and refuses those that nobody has asked for.

use std::fmt::{self, Display};

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::model::InvalidField;

/// The bounds on a list of words, such as a program's arguments.
const MAX_WORDS: usize = 256;
const MAX_WORD_BYTES: usize = 8 << 10;

type Checked<T> = Result<T, InvalidField>;

/// A mapping whose keys are taken out one by one. A key matches in any letter case, and `null` counts as absent.
#[derive(Debug)]
pub(super) struct Keys {
    file: String,
    /// The keys that lead to this mapping, each with a final dot.
    prefix: String,
    entries: Map<String, Value>,
}

impl Keys {
    /// Parses the text of `file`. An empty text has no keys.
    pub fn parse(file: &str, text: &str) -> Checked<Self> {
        let documents = serde_saphyr::from_multiple_with_options::<Value>(text, options()).map_err(|error| {
            InvalidField::new(file, format!("is not valid YAML: {:.300}", error.without_snippet().to_string()))
        })?;
        let mut documents = documents.into_iter().filter(|document| !document.is_null());
        let entries = match (documents.next(), documents.next()) {
            (None, _) => Map::new(),
            (Some(Value::Object(mut entries)), None) => {
                restore_spelling(file, text, &mut entries)?;
                entries
            }
            _ => return Err(InvalidField::new(file, "must hold one mapping of keys to values")),
        };
        Ok(Self { file: file.into(), prefix: String::new(), entries })
    }

    /// The error for the value of `key`. `problem` follows the key's name in a sentence.
    pub fn invalid(&self, key: &str, problem: impl Display) -> InvalidField {
        InvalidField::new(&self.file, format!("{}{key:.100} {problem}", self.prefix))
    }

    /// The keys that have not been taken.
    pub fn names(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    /// About the bytes that it holds. With aliases, that can be far more than its text has.
    pub fn expanded_size(&self) -> usize {
        size_of_entries(&self.entries)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_null())
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        let name = self.entries.keys().find(|name| name.eq_ignore_ascii_case(key)).cloned()?;
        self.entries.remove(key).or_else(|| self.entries.remove(&name)).filter(|value| !value.is_null())
    }

    /// Drops keys that have no bearing on a grade.
    pub fn skip(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| drop(self.take(key)));
    }

    pub fn text(&mut self, key: &str) -> Checked<Option<String>> {
        self.take(key).map(|value| scalar(&value).ok_or_else(|| self.invalid(key, "must be a text"))).transpose()
    }

    /// A text that is one of `choices`, in any letter case.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Checked<Option<T>> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        found
            .map(|(_, value)| Some(*value))
            .ok_or_else(|| self.invalid(key, format!("must be one of {}, not \"{text:.64}\"", names())))
    }

    pub fn flag(&mut self, key: &str) -> Checked<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false), ("yes", true), ("no", false)])
    }

    pub fn number(&mut self, key: &str) -> Checked<Option<f64>> {
        let parse = |text: String| text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        let invalid = self.invalid(key, "must be a number such as 2.5");
        self.take(key).map(|value| scalar(&value).and_then(parse).ok_or(invalid)).transpose()
    }

    pub fn positive(&mut self, key: &str) -> Checked<Option<f64>> {
        match self.number(key)? {
            Some(number) if number <= 0.0 => Err(self.invalid(key, "must be more than 0")),
            number => Ok(number),
        }
    }

    /// A list of texts, or one text that is split at white space.
    pub fn words(&mut self, key: &str) -> Checked<Option<Vec<String>>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let words: Option<Vec<String>> = match &value {
            Value::Array(items) => items.iter().map(scalar).collect(),
            other => scalar(other).map(|text| text.split_whitespace().map(str::to_owned).collect()),
        };
        let words = words.ok_or_else(|| self.invalid(key, "must be a text or a list of texts"))?;
        let bytes: usize = words.iter().map(String::len).sum();
        if words.len() > MAX_WORDS || bytes > MAX_WORD_BYTES || words.iter().any(|word| word.contains('\0')) {
            return Err(self.invalid(
                key,
                format!("must be at most {MAX_WORDS} words of {MAX_WORD_BYTES} bytes in all, without NUL"),
            ));
        }
        Ok(Some(words))
    }

    /// Like `words`, in lower case.
    pub fn keywords(&mut self, key: &str) -> Checked<Option<Vec<String>>> {
        Ok(self.words(key)?.map(|words| words.iter().map(|word| word.to_lowercase()).collect()))
    }

    /// The mapping under `key`, which is empty if the key is absent.
    pub fn nested(&mut self, key: &str) -> Checked<Self> {
        let entries = match self.take(key) {
            None => Map::new(),
            Some(Value::Object(entries)) => entries,
            Some(_) => return Err(self.invalid(key, "must be a mapping of keys to values")),
        };
        Ok(Self { file: self.file.clone(), prefix: format!("{}{key}.", self.prefix), entries })
    }

    /// Refuses a key that is left.
    pub fn finish(self) -> Checked<()> {
        self.entries.keys().next().map_or(Ok(()), |key| Err(self.invalid(key, "is unknown, or not supported")))
    }
}

fn options() -> serde_saphyr::Options {
    // Otherwise the argument `y` would be a boolean.
    serde_saphyr::options! { strict_booleans: true }
}

/// Replaces the numbers and booleans in `entries` by their spelling in `text`, so that `1.10` does not become `1.1`.
///
/// The parser gives a scalar's spelling only when it is asked for a string, so this takes a second reading.
fn restore_spelling(file: &str, text: &str, entries: &mut Map<String, Value>) -> Checked<()> {
    let mut document = Value::Object(std::mem::take(entries));
    let mut is_restored = false;
    // The parser's result is dropped, since it would only object to an empty document that follows.
    drop(serde_saphyr::with_deserializer_from_str_with_options(text, options(), |deserializer| {
        is_restored = AsWritten(&mut document).deserialize(deserializer).is_ok();
        Ok(())
    }));
    match document {
        Value::Object(restored) if is_restored => *entries = restored,
        _ => return Err(InvalidField::new(file, "must start with its mapping, and have no tags such as !!float")),
    }
    Ok(())
}

/// Reads the YAML of a value again, and puts the text of each number and boolean in its place.
struct AsWritten<'a>(&'a mut Value);

impl<'de> DeserializeSeed<'de> for AsWritten<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.0.is_object() || self.0.is_array() {
            return deserializer.deserialize_any(self);
        }
        if self.0.is_number() || self.0.is_boolean() {
            *self.0 = Value::String(String::deserialize(deserializer)?);
        } else {
            IgnoredAny::deserialize(deserializer)?;
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for AsWritten<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for item in self.0.as_array_mut().into_iter().flatten() {
            items.next_element_seed(AsWritten(item))?;
        }
        // This reads the list's end.
        items.next_element::<IgnoredAny>().map(|_| ())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            let mut unknown = Value::Null;
            entries.next_value_seed(AsWritten(self.0.get_mut(&key).unwrap_or(&mut unknown)))?;
        }
        Ok(())
    }
}

fn size_of_entries(entries: &Map<String, Value>) -> usize {
    entries.iter().map(|(key, value)| key.len() + size_of_value(value)).sum()
}

fn size_of_value(value: &Value) -> usize {
    let content: usize = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of_value).sum(),
        Value::Object(entries) => size_of_entries(entries),
        _ => 0,
    };
    content + 1
}

/// A text, a number or a boolean, as it was written.
pub(super) fn scalar(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_come_from_a_list_or_a_text_and_keys_match_in_any_case() {
        let mut keys = Keys::parse("f", "Args: [y, 1e-6, 'a b']\nflags: a  b\nn: No\nleft: 1\n").unwrap();
        let arguments = keys.words("args").unwrap().unwrap();
        assert_eq!((&*arguments[0], arguments[1].parse(), &*arguments[2]), ("y", Ok(1e-6), "a b"));
        assert_eq!(keys.words("flags").unwrap().unwrap(), ["a", "b"]);
        assert_eq!(keys.flag("n").unwrap(), Some(false));
        assert_eq!(keys.finish().unwrap_err().to_string(), "f: left is unknown, or not supported");
        assert!(Keys::parse("f", "# nothing\n").unwrap().finish().is_ok());
    }

    #[test]
    fn numbers_and_booleans_keep_their_spelling() {
        let text =
            "none:\nargs: &a [1.10, 007, 1e3, 0x1F, True, 123456789012345678901]\nin: {again: *a, n: 2.50}\n---\n";
        let written = ["1.10", "007", "1e3", "0x1F", "True", "123456789012345678901"];
        let mut keys = Keys::parse("f", text).unwrap();
        assert_eq!(keys.words("args").unwrap().unwrap(), written);
        let mut nested = keys.nested("in").unwrap();
        assert_eq!(nested.words("again").unwrap().unwrap(), written);
        assert_eq!(nested.number("n").unwrap(), Some(2.5));
        assert!(Keys::parse("f", "n: !!float 1.10").is_err());
    }
}
