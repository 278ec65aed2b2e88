//! Turns the bytes of a file or a request into text, and text into the form that a search compares.
//!
//! Text is UTF-8, unless it starts with the byte-order mark of UTF-16, as files from Windows
//! PowerShell do. The mark is never part of the result.

use std::{borrow::Cow, fs, io, path::Path};

use encoding_rs::{Encoding, UTF_8};

/// Bytes that are not valid in their encoding.
#[derive(Debug, thiserror::Error)]
#[error("line {line} is not {encoding}; save the file as UTF-8")]
pub struct InvalidText {
    line: usize,
    encoding: &'static str,
}

pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, InvalidText> {
    decode_with_default(bytes, UTF_8)
}

/// Like `decode`, with `default` as the encoding of bytes that have no byte-order mark.
pub fn decode_with_default<'a>(bytes: &'a [u8], default: &'static Encoding) -> Result<Cow<'a, str>, InvalidText> {
    let (text, encoding, is_malformed) = default.decode(bytes);
    if !is_malformed {
        return Ok(text);
    }
    let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    Err(InvalidText { line: valid.split('\n').count(), encoding: encoding.name() })
}

/// Like `decode`, with U+FFFD for invalid bytes. It suits formats such as PEM, which ignore their comments.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

/// Reads and decodes a file. Invalid text is an error of the kind `InvalidData`.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let bytes = fs::read(path)?;
    let text = decode(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    Ok(text.into_owned())
}

/// Like `read`, with U+FFFD for invalid bytes.
pub fn read_lossy(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(decode_lossy(&fs::read(path)?).into_owned())
}

/// Reads a file of certificates or keys, as the bytes that PEM parsers take.
pub fn read_pem(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    read_lossy(path).map(String::into_bytes)
}

/// The kind of UTF-16 whose byte-order mark `bytes` start with, if any.
pub fn marked_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_bom(bytes).map(|(encoding, _)| encoding).filter(|encoding| *encoding != UTF_8)
}

/// Drops UTF-8's byte-order mark, for bytes that stay bytes: a JSON body, or a program's output.
pub fn strip_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Turns CRLF, and a CR on its own, into LF.
pub fn unix_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// A program's source as UTF-8 with Unix line ends and no byte-order mark. What is not text stays as it is.
///
/// A CR on its own ends a line only in a source without any LF. Elsewhere it may be part of a string.
pub fn normalize_source(source: &[u8]) -> Vec<u8> {
    let Some(text) = decode(source).ok().filter(|text| !text.contains('\0')) else { return source.into() };
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    text.trim_start_matches('\u{feff}').replace(line_end, "\n").into()
}

/// Removes the letter case, for a search. The index of runs stores the result, so a change needs a migration.
///
/// Each letter is folded by itself, since `str::to_lowercase` gives the sigma at a word's end another form. Going through
/// upper case makes one of "ς" and "σ", of "ß" and "ss", and of "ı" and "i". "İ" loses the dot that lowering adds.
pub fn fold_case(text: &str) -> String {
    let upper = text.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase).collect::<String>().replace("i\u{307}", "i")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_picks_the_encoding_and_is_dropped() {
        let marked = "\u{feff}ü🌊\n";
        let little_endian: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big_endian: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for saved in ["ü🌊\n".as_bytes(), marked.as_bytes(), &little_endian, &big_endian] {
            assert_eq!(decode(saved).unwrap(), "ü🌊\n");
            assert_eq!(decode_lossy(saved), "ü🌊\n");
        }
    }

    #[test]
    fn only_the_marks_of_utf16_are_taken_for_it() {
        let name = |bytes: &[u8]| marked_utf16(bytes).map(Encoding::name);
        assert_eq!([name(b"\xff\xfe"), name(b"\xfe\xff\0a")], [Some("UTF-16LE"), Some("UTF-16BE")]);
        assert_eq!([name(b"\xef\xbb\xbfa"), name(b"\xff"), name(b"")], [None; 3]);
    }

    #[test]
    fn invalid_text_is_refused_with_its_line_and_encoding() {
        let refusal = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();
        assert_eq!(refusal(b"a\ncaf\xe9\n"), "line 2 is not UTF-8; save the file as UTF-8");
        assert_eq!(refusal(b"\xff\xfe\x00\xd8a\x00"), "line 1 is not UTF-16LE; save the file as UTF-8");
    }

    #[test]
    fn a_source_gets_unix_line_ends_and_keeps_a_cr_within_a_line() {
        for saved in [&b"a\rb\r"[..], b"\xef\xbb\xbfa\r\nb\r\n", b"\xff\xfea\0\r\0b\0\r\0", b"a\r\nb\n"] {
            assert_eq!(normalize_source(saved), b"a\nb\n");
        }
        for kept in [&b"print('a\rb')\n"[..], b"\x7fELF\0\r\n", b"\xff\r"] {
            assert_eq!(normalize_source(kept), kept);
        }
    }
}
