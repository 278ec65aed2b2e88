//! A package's `constants`, which replace each `{{name}}` in its programs and settings.

use std::collections::HashMap;

use serde_json::Value;

use super::yaml::{Keys, scalar};
use crate::model::InvalidField;

/// The most that replacing may add to a file.
const MAX_GROWTH_BYTES: usize = 1 << 20;
/// The bound on a constant's name, of which each of its variants holds a copy.
const MAX_NAME_BYTES: usize = 100;

/// Values by `name` and by `name.variant`.
#[derive(Debug, Default)]
pub(super) struct Constants(HashMap<String, String>);

impl Constants {
    pub fn read(mut keys: Keys) -> Result<Self, InvalidField> {
        let mut values = HashMap::new();
        for name in keys.names() {
            if name.len() > MAX_NAME_BYTES {
                return Err(keys.invalid(&name, format!("is a name of more than {MAX_NAME_BYTES} bytes")));
            }
            let variants = match keys.take(&name).unwrap_or_default() {
                Value::Object(variants) => variants,
                value => [("value".to_owned(), value)].into_iter().collect(),
            };
            let invalid = || keys.invalid(&name, "must be a number, a text, or a mapping of those with the key value");
            values.insert(name.clone(), variants.get("value").and_then(scalar).ok_or_else(invalid)?);
            for (variant, value) in &variants {
                values.insert(format!("{name}.{variant}"), scalar(value).ok_or_else(invalid)?);
            }
        }
        Ok(Self(values))
    }

    /// Replaces the constants in the text of the file `path`. A name that is not defined stays as it is.
    pub fn replace(&self, path: &str, text: &str) -> Result<String, InvalidField> {
        let mut replaced = String::with_capacity(text.len());
        for piece in text.split_inclusive("}}") {
            let sequence = piece.strip_suffix("}}").and_then(|piece| piece.rsplit_once("{{"));
            match sequence.and_then(|(before, name)| Some((before, self.0.get(name)?))) {
                Some((before, value)) => replaced.extend([before, value]),
                None => replaced += piece,
            }
            if replaced.len() > text.len() + MAX_GROWTH_BYTES {
                return Err(InvalidField::new(
                    path,
                    format!("grows by more than {MAX_GROWTH_BYTES} bytes with its constants"),
                ));
            }
        }
        Ok(replaced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_defined_names_are_replaced() {
        let constants = Constants::read(Keys::parse("f", "n: 5\nN: {value: 6, tex: six}").unwrap()).unwrap();
        let replaced = constants.replace("f", "{{{n}}} {{N}}{{N.tex}} {{n.value}} {{m}} {{1, 2}} {{").unwrap();
        assert_eq!(replaced, "{5} 6six 5 {{m}} {{1, 2}} {{");
    }

    #[test]
    fn a_name_is_bounded() {
        let read = |length| Constants::read(Keys::parse("f", &format!("{}: 5", "n".repeat(length))).unwrap());
        assert!(read(MAX_NAME_BYTES).is_ok());
        assert!(read(MAX_NAME_BYTES + 1).is_err());
    }
}
