//! The first place at which an output is not the expected one, and the words for it.

/// The most bytes of either side that feedback quotes, and how many of them stand before the difference.
const EXCERPT_BYTES: usize = 120;
const CONTEXT_BYTES: usize = 40;

/// Where two outputs part.
#[derive(Clone, Copy, Debug)]
pub struct Difference<'a> {
    /// What is counted: bytes, lines or tokens.
    pub unit: &'static str,
    /// Counted from 1.
    pub position: usize,
    /// What stands there, as a part of the output. `None` if the output has ended.
    pub actual: Option<&'a [u8]>,
    pub expected: Option<&'a [u8]>,
}

impl<'a> Difference<'a> {
    pub fn find(
        unit: &'static str,
        mut actual: impl Iterator<Item = &'a [u8]>,
        mut expected: impl Iterator<Item = &'a [u8]>,
        same: impl Fn(&[u8], &[u8]) -> bool,
    ) -> Option<Self> {
        let mut position = 0;
        loop {
            position += 1;
            match (actual.next(), expected.next()) {
                (None, None) => return None,
                (Some(actual), Some(expected)) if same(actual, expected) => {}
                (actual, expected) => return Some(Self { unit, position, actual, expected }),
            }
        }
    }

    /// The bytes at the start of both sides that are the same.
    pub fn common_bytes(&self) -> usize {
        self.actual.zip(self.expected).map_or(0, |(a, b)| a.iter().zip(b).take_while(|(a, b)| a == b).count())
    }

    /// Says where. It never quotes the expected output.
    pub fn message(&self) -> String {
        let Self { unit, position, .. } = self;
        match (self.actual, self.expected) {
            (None, _) => format!("the output ends before {unit} {position}"),
            (_, None) => format!("the output should end before {unit} {position}"),
            _ => format!("{unit} {position} differs"),
        }
    }

    /// Says where, and quotes both sides. `output` is what the difference was found in.
    pub fn feedback(&self, output: &[u8]) -> String {
        let mut place = format!("{} {}", self.unit, self.position);
        if let Some(actual) = self.actual.filter(|_| self.unit != "line") {
            let offset = actual.as_ptr().addr() - output.as_ptr().addr();
            place += &format!(", on line {}", output[..offset].iter().filter(|byte| **byte == b'\n').count() + 1);
        }
        let common = self.common_bytes();
        let quote = |side: Option<&[u8]>| side.map_or("the end of the output".into(), |text| excerpt(text, common));
        format!("{place}: expected {}, but got {}", quote(self.expected), quote(self.actual))
    }
}

/// Quotes the part of `text` around the offset `at`, with invisible characters written out.
fn excerpt(text: &[u8], at: usize) -> String {
    let is_inside_character = |offset: &usize| text.get(*offset).is_some_and(|byte| byte & 0xc0 == 0x80);
    let boundary = |offset: usize| offset + (offset..offset + 3).take_while(is_inside_character).count();
    let start = if text.len() > EXCERPT_BYTES && at > CONTEXT_BYTES { boundary(at - CONTEXT_BYTES) } else { 0 };
    let end = boundary(text.len().min(start + EXCERPT_BYTES));
    let dots = |is_cut: bool| if is_cut { "…" } else { "" };
    format!("{}{:?}{}", dots(start > 0), String::from_utf8_lossy(&text[start..end]), dots(end < text.len()))
}
