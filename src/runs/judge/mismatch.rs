//! Cuts the surroundings of a difference out of both outputs, since a result may keep only their starts.

use super::difference::Difference;
use crate::runs::outcome::{Excerpt, Mismatch};

const LINES_BEFORE: usize = 10;
const LINES_AFTER: usize = 20;
/// On each side of the place.
const MAX_BYTES: usize = 1 << 10;

impl Difference<'_> {
    /// `actual` and `expected` are the outputs that the difference was found in.
    pub fn mismatch(&self, actual: &[u8], expected: &[u8]) -> Mismatch {
        let side = |output: &[u8], part: Option<&[u8]>| {
            let offset = match part {
                _ if self.unit == "byte" => self.position - 1,
                Some(part) => part.as_ptr().addr() - output.as_ptr().addr() + self.common_bytes(),
                None => end_of_content(output),
            };
            excerpt(output, offset)
        };
        Mismatch { expected: side(expected, self.expected), actual: side(actual, self.actual) }
    }
}

/// The start of the empty lines at the end of `output`.
fn end_of_content(output: &[u8]) -> usize {
    let content = output.trim_ascii_end().len();
    if content == 0 {
        return 0;
    }
    output[content..].iter().position(|byte| *byte == b'\n').map_or(output.len(), |end| content + end + 1)
}

fn excerpt(output: &[u8], offset: usize) -> Excerpt {
    let is_line_end = |index: &usize| output[*index] == b'\n';
    let offset = start_of_character(output, offset);
    let earliest = start_of_character(output, offset.saturating_sub(MAX_BYTES));
    let latest = start_of_character(output, output.len().min(offset + MAX_BYTES));
    let line_start = (earliest..offset).rev().filter(is_line_end).take(LINES_BEFORE + 1).enumerate().last();
    let start = match line_start {
        Some((lines, end)) if lines == LINES_BEFORE || earliest > 0 => end + 1,
        _ => earliest,
    };
    let line_end = (offset..latest).filter(is_line_end).take(LINES_AFTER).enumerate().last();
    let end = match line_end {
        Some((lines, end)) if lines + 1 == LINES_AFTER || latest < output.len() => end + 1,
        _ => latest,
    };
    Excerpt {
        offset: offset as u64,
        line: 1 + (0..offset).filter(is_line_end).count() as u64,
        before: String::from_utf8_lossy(&output[start..offset]).into_owned(),
        after: String::from_utf8_lossy(&output[offset..end]).into_owned(),
        starts_inside_line: start > 0 && output[start - 1] != b'\n',
        reaches_end: end == output.len(),
    }
}

/// Moves `offset` back to the first byte of the UTF-8 character that it lies in.
fn start_of_character(text: &[u8], offset: usize) -> usize {
    let is_start = |index: &usize| text.get(*index).is_none_or(|byte| byte & 0xc0 != 0x80);
    (offset.saturating_sub(3)..=offset).rfind(is_start).unwrap_or(offset)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runs::job::Compare::{self, *};

    fn found(compare: Compare, actual: &str, expected: &str) -> Mismatch {
        let (actual, expected) = (actual.as_bytes(), expected.as_bytes());
        compare.difference(actual, expected, None).unwrap().mismatch(actual, expected)
    }

    #[test]
    fn both_outputs_are_cut_where_the_comparison_stopped() {
        for (compare, actual, expected, texts) in [
            (Lines, "a \r\nbè\n", "a\nbé\n", ["a\nb", "é\n", "a \r\nb", "è\n"]),
            (Lines, "1\n\n\n", "1\n2", ["1\n", "2", "1\n", "\n\n"]),
            (Lines, "\n", "1", ["", "1", "", "\n"]),
            (Tokens, "1\n\n2 34", "1 2 35", ["1 2 3", "5", "1\n\n2 3", "4"]),
            (Exact, "1\n\n", "1\n\n\n", ["1\n\n", "\n", "1\n\n", ""]),
        ] {
            assert_eq!(found(compare, actual, expected).texts(), texts, "{actual:?}");
        }
    }

    #[test]
    fn an_excerpt_of_a_long_output_has_whole_lines_or_says_that_it_has_not() {
        let lines = |middle: &str| format!("{}{middle}\n{}", "1\n".repeat(24_999), "2\n".repeat(99));
        let Excerpt { line, before, after, starts_inside_line, reaches_end, .. } =
            found(Lines, &lines("x"), &lines("y")).actual;
        assert_eq!((line, before, after), (25_000, "1\n".repeat(10), format!("x\n{}", "2\n".repeat(19))));
        assert!(!starts_inside_line && !reaches_end);

        let line = |middle: &str| format!("{0}{middle}{0}", "é".repeat(9000));
        let excerpt = found(Lines, &line("x"), &line("y")).actual;
        assert_eq!((excerpt.before, excerpt.after), ("é".repeat(512), format!("x{}", "é".repeat(511))));
        assert!(excerpt.starts_inside_line);
    }

    crate::fuzz::target!(fuzzed_outputs_have_a_mismatch_within_both);
    fn fuzzed_outputs_have_a_mismatch_within_both() -> crate::fuzz::Target {
        crate::fuzz::bytes(5000, &["1.5 é\r\n\n2e3\t\n|1.5 è\n\n2e3", " \n\r|\r\n"], |both| {
            let (actual, expected) = both.split_at(both.iter().position(|byte| *byte == b'|').unwrap_or(0));
            let expected = expected.get(1..).unwrap_or_default();
            let found = [Exact, Lines, Tokens].into_iter().filter_map(|mode| mode.difference(actual, expected, None));
            let mismatches: Vec<Mismatch> = found.map(|found| found.mismatch(actual, expected)).collect();
            assert!(mismatches.iter().all(|mismatch| mismatch.actual.offset <= actual.len() as u64));
            !mismatches.is_empty()
        })
    }
}
