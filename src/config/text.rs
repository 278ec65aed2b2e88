//! Reads files as editors really save them, and finds the name that a misspelt one meant.

use std::{fs::File, io::Read, path::Path};

use encoding_rs::{UTF_16BE, UTF_16LE};

use super::SettingError;
use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file's text with Unix line ends, from UTF-8 or UTF-16 and without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, SettingError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let text = read.map_err(|error| error.to_string()).and_then(|_| decode(&bytes));
    text.map_err(|problem| SettingError(format!("cannot read {}: {problem}", path.display())))
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is larger than 1 MiB".into());
    }
    // A settings file may be UTF-16 without a mark, and half a final unit is ignored.
    let whole_units = &bytes[..bytes.len() / 2 * 2];
    let decoded = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => text::decode_with_default(whole_units, UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => text::decode_with_default(whole_units, UTF_16BE),
        _ => text::decode(bytes),
    };
    let decoded = decoded.map_err(|error| error.to_string())?;
    // A tool that adds a mark to a file that has one leaves two.
    Ok(text::unix_line_ends(decoded.trim_start_matches('\u{feff}')))
}

/// A name without its letter case and separators, so that `data-dir`, `dataDir` and `DATA_DIR` are one.
pub fn folded(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The most similar of `names`, and the number of edits that lie between them.
pub fn nearest<T: AsRef<str>>(name: &str, names: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    let name = folded(name);
    let distances = names.into_iter().map(|other| (strsim::damerau_levenshtein(&name, &folded(other.as_ref())), other));
    distances.min_by_key(|(distance, _)| *distance).map(|(distance, other)| (other, distance))
}

/// The documents of a YAML or JSON file. An error gives the place, and never quotes the file.
pub fn parse_yaml<T: serde::de::DeserializeOwned>(text: &str, path: &Path) -> Result<Vec<T>, SettingError> {
    serde_saphyr::from_multiple(text)
        .map_err(|error| SettingError(format!("{} is not valid YAML: {}", path.display(), error.without_snippet())))
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_files_are_refused_or_have_unix_line_ends);
    fn fuzzed_files_are_refused_or_have_unix_line_ends() -> crate::fuzz::Target {
        let samples: [&[u8]; 3] = [b"\xef\xbb\xbfa=1\r\nb=\xc3\xbc\r", b"\xff\xfea\0\r\0\n\0", b"\0a\xd8\x3c\xdf\x0a"];
        crate::fuzz::bytes(3000, &samples, |bytes| decode(bytes).inspect(|text| assert!(!text.contains('\r'))).is_ok())
    }

    #[test]
    fn every_usual_encoding_reads_alike() {
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
        for saved in [
            "a=ü\nb=2\n".into(),
            "\u{feff}a=ü\r\nb=2\r\n".into(),
            "a=ü\rb=2\r".into(),
            "\u{feff}\u{feff}a=ü\nb=2\n".into(),
            [utf16("\u{feff}a=ü\nb=2\n", u16::to_le_bytes), b"\n".into()].concat(),
            utf16("\u{feff}a=ü\r\nb=2\r\n", u16::to_le_bytes),
            utf16("a=ü\nb=2\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&saved).unwrap(), "a=ü\nb=2\n");
        }
        assert_eq!(decode(b"a=1\nb=\xfc").unwrap_err(), "line 2 is not UTF-8; save the file as UTF-8");
    }
}
