//! Reads what the foreign APIs' clients send. Their servers are loosely typed, so bodies are read as plain values.

use base64::{
    Engine,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

use crate::text;

/// The most values in a body. Each takes far more memory than its text.
pub const MAX_VALUES: usize = 100_000;
/// The most characters of a client's text that an error repeats.
pub const MAX_QUOTED: usize = 200;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// Parses a body of at most `MAX_VALUES` values. The error says what is wrong with it.
pub fn parse_json(body: &[u8]) -> Result<Value, String> {
    let body = text::strip_bom(body);
    if body.len() > MAX_VALUES && count_values(body) > MAX_VALUES {
        return Err(format!("the body has more than {MAX_VALUES} values"));
    }
    serde_json::from_slice(body).map_err(|error| format!("the body is not valid JSON: {error}"))
}

/// Counts the marks outside strings after which a value can start.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut in_string) = (0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// A string as it is, and a number or a truth value as it is written.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A number, or a string that holds one.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

/// Decodes base64 with or without padding and line breaks.
pub fn decode_base64(encoded: &str) -> Option<Vec<u8>> {
    let unbroken = || BASE64.decode(encoded.split_ascii_whitespace().collect::<String>());
    BASE64.decode(encoded).or_else(|_| unbroken()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_count_toward_their_limit() {
        let marks = serde_json::json!({"source": "\\\",[{".repeat(MAX_VALUES)}).to_string();
        assert!(parse_json(marks.as_bytes()).is_ok());
        let values = serde_json::json!(vec![0; MAX_VALUES + 1]).to_string();
        assert!(parse_json(values.as_bytes()).unwrap_err().contains("more than 100000 values"));
    }

    crate::fuzz::target!(fuzzed_bodies_have_no_more_values_than_were_counted);
    fn fuzzed_bodies_have_no_more_values_than_were_counted() -> crate::fuzz::Target {
        fn values(value: &Value) -> usize {
            let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
            value.as_array().into_iter().flatten().chain(fields).map(values).sum::<usize>() + 1
        }
        crate::fuzz::bytes(2000, &[r#"{"a\"[": [1, "\\", {}], "b": [[null]]}"#], |body| {
            parse_json(body).inspect(|value| assert!(values(value) <= count_values(body) + 1)).is_ok()
        })
    }
}
