//! Gives a text file that was saved on Windows the bytes of a clean one, chunk by chunk.

use std::borrow::Cow;

use encoding_rs::{Decoder, Encoding};

use crate::text::{marked_utf16, strip_bom};

/// The bytes at a file's start that tell text from binary data.
const SAMPLE_BYTES: usize = 8 << 10;

/// Drops a byte-order mark, turns UTF-16 into UTF-8, and CRLF into LF. In a file that starts without any LF, a CR
/// on its own becomes one too.
pub(super) struct Normalizer {
    utf16: Option<Decoder>,
    is_at_start: bool,
    /// What a CR that no LF follows becomes.
    lone_return: u8,
    /// The CRs that ended the last chunk. They are dropped if an LF follows.
    held_returns: usize,
}

impl Normalizer {
    /// Makes one for the file that starts with `head`, unless that is binary data.
    pub fn for_text(head: &[u8]) -> Option<Self> {
        let head = &head[..head.len().min(SAMPLE_BYTES)];
        let utf16 = marked_utf16(head);
        let sample =
            utf16.map_or(Cow::Borrowed(head), |encoding| encoding.decode(head).0.into_owned().into_bytes().into());
        let is_text = sample.iter().all(|byte| *byte >= b' ' || b"\t\n\x0b\x0c\r\x1b".contains(byte));
        let lone_return = if sample.contains(&b'\r') && !sample.contains(&b'\n') { b'\n' } else { b'\r' };
        is_text.then(|| Self {
            utf16: utf16.map(Encoding::new_decoder),
            is_at_start: true,
            lone_return,
            held_returns: 0,
        })
    }

    /// Converts the next chunk. An empty one marks the file's end.
    pub fn convert<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        let is_last = chunk.is_empty();
        let text: Cow<[u8]> = match &mut self.utf16 {
            Some(decoder) => {
                let mut text = String::with_capacity(decoder.max_utf8_buffer_length(chunk.len()).unwrap_or_default());
                _ = decoder.decode_to_string(chunk, &mut text, is_last);
                text.into_bytes().into()
            }
            None if self.is_at_start => strip_bom(chunk).into(),
            None => chunk.into(),
        };
        self.is_at_start = false;
        if self.held_returns == 0 && !text.contains(&b'\r') {
            return text;
        }
        let mut converted = Vec::with_capacity(text.len() + self.held_returns);
        for &byte in text.iter() {
            match byte {
                // A program on Windows that writes CRLF in text mode leaves CR CR LF.
                b'\r' if self.held_returns < 2 => self.held_returns += 1,
                b'\r' => converted.push(self.lone_return),
                _ => {
                    let kept = if byte == b'\n' { 0 } else { self.held_returns };
                    converted.extend(std::iter::repeat_n(self.lone_return, kept).chain([byte]));
                    self.held_returns = 0;
                }
            }
        }
        if is_last {
            converted.extend(std::iter::repeat_n(self.lone_return, self.held_returns));
        }
        converted.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_text_becomes_clean_wherever_its_chunks_end() {
        let saved = "\u{feff}1 ü\r\n\r\r\na\rb🌊\r\n\r";
        let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [saved.as_bytes(), &utf16] {
            for size in 3..=bytes.len() {
                let mut normalizer = Normalizer::for_text(bytes).unwrap();
                let chunks = bytes.chunks(size).chain([&[][..]]);
                let converted: Vec<u8> = chunks.flat_map(|chunk| normalizer.convert(chunk).into_owned()).collect();
                assert_eq!(String::from_utf8(converted).unwrap(), "1 ü\n\na\rb🌊\n\r", "{size}");
            }
        }
    }

    #[test]
    fn a_file_with_only_carriage_returns_gets_line_feeds() {
        let saved = b"1\r\r\r2\r";
        let mut normalizer = Normalizer::for_text(saved).unwrap();
        assert_eq!([normalizer.convert(saved), normalizer.convert(b"")].concat(), b"1\n\n\n2\n");
    }

    #[test]
    fn binary_data_is_not_taken_for_text() {
        for bytes in [&b"\x89PNG\r\n\x1a\n"[..], b"a\r\n\0", b"\xff\xfe\x01\0\r\0\n\0"] {
            assert!(Normalizer::for_text(bytes).is_none(), "{bytes:?}");
        }
    }

    crate::fuzz::target!(fuzzed_text_becomes_the_same_wherever_its_chunks_end);
    fn fuzzed_text_becomes_the_same_wherever_its_chunks_end() -> crate::fuzz::Target {
        crate::fuzz::bytes(2000, &[&b"\xef\xbb\xbfa\r\r\nb\r"[..], b"\xff\xfea\0\r\0\n\0", b"a\rb\r"], |bytes| {
            let convert = |size| {
                let mut normalizer = Normalizer::for_text(bytes)?;
                Some(
                    bytes
                        .chunks(size)
                        .chain([&[][..]])
                        .flat_map(|chunk| normalizer.convert(chunk).into_owned())
                        .collect(),
                )
            };
            let whole: Option<Vec<u8>> = convert(usize::MAX);
            assert_eq!(convert(3), whole);
            whole.is_some()
        })
    }
}
