//! Compares a program's output with the expected one.

use super::{difference::Difference, number::are_close};
use crate::{runs::job::Compare, text::strip_bom};

impl Compare {
    /// Where the outputs differ, if they do.
    pub(super) fn difference<'a>(
        self,
        actual: &'a [u8],
        expected: &'a [u8],
        tolerance: Option<f64>,
    ) -> Option<Difference<'a>> {
        if actual == expected {
            return None;
        }
        match self {
            Self::Exact => {
                let found = Difference::find("byte", actual.chunks(1), expected.chunks(1), |a, b| a == b)?;
                // A single byte tells a reader little.
                let line = |text: &'a [u8]| line_around(text, found.position - 1);
                Some(Difference { actual: line(actual), expected: line(expected), ..found })
            }
            Self::Lines => Difference::find("line", lines(actual), lines(expected), |a, b| a == b),
            Self::Tokens => {
                Difference::find("token", tokens(strip_bom(actual)), tokens(strip_bom(expected)), |a, b| {
                    a == b || tolerance.is_some_and(|tolerance| are_close(a, b, tolerance))
                })
            }
        }
    }
}

/// The line that holds the byte at `offset`, with its end.
fn line_around(text: &[u8], offset: usize) -> Option<&[u8]> {
    text.get(offset)?;
    let start = text[..offset].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    text[start..].split_inclusive(|byte| *byte == b'\n').next()
}

fn trim_end<'a>(text: &'a [u8], blanks: &[u8]) -> &'a [u8] {
    &text[..text.iter().rposition(|byte| !blanks.contains(byte)).map_or(0, |last| last + 1)]
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = trim_end(strip_bom(text), b" \t\r\n");
    let lines = text.split(|byte| *byte == b'\n').filter(|_| !text.is_empty());
    let lines = lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'));
    lines.map(|line| trim_end(line, b" \t"))
}

pub(super) fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0x0b
}

pub(super) fn tokens(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(is_space).filter(|token| !token.is_empty())
}

#[cfg(test)]
mod tests {
    use super::{Compare::*, *};

    fn differs(mode: Compare, actual: &str, expected: &str, tolerance: Option<f64>) -> Option<String> {
        mode.difference(actual.as_bytes(), expected.as_bytes(), tolerance).map(|found| found.message())
    }

    crate::fuzz::target!(fuzzed_outputs_that_pass_a_strict_mode_pass_the_looser_ones);
    fn fuzzed_outputs_that_pass_a_strict_mode_pass_the_looser_ones() -> crate::fuzz::Target {
        crate::fuzz::bytes(5000, &["1.5 a\r\n\n2e3\t\n|1.5 a\n\n2e3", " \n\r|\r\n"], |both| {
            let (actual, expected) = both.split_at(both.iter().position(|byte| *byte == b'|').unwrap_or(0));
            let expected = expected.get(1..).unwrap_or_default();
            let modes = [(Exact, None), (Lines, None), (Tokens, None), (Tokens, Some(0.0)), (Tokens, Some(1e9))];
            let passes = modes.map(|(mode, tolerance)| mode.difference(actual, expected, tolerance).is_none());
            for found in modes.into_iter().filter_map(|(mode, tolerance)| mode.difference(actual, expected, tolerance))
            {
                assert!(found.feedback(actual).starts_with(found.unit));
            }
            assert!(passes.is_sorted(), "{passes:?}");
            assert_eq!(Lines.difference(expected, actual, None).is_none(), passes[1]);
            passes[1]
        })
    }

    #[test]
    fn lines_forgive_line_ends_and_trailing_space_and_nothing_else() {
        for same in ["a b\n\nc", "a b\r\n\r\nc\r\n", "a b\r\rc\r", "a b \t\n \nc\n\n \n"] {
            assert_eq!(differs(Lines, same, "a b\n\nc\n", None), None, "{same:?}");
        }
        assert_eq!(differs(Lines, "\n \n", "", None), None);
        for (other, message) in [
            (" a b\n\nc", "line 1 differs"),
            ("a  b\n\nc", "line 1 differs"),
            ("a b\nc", "line 2 differs"),
            ("\na b\n\nc", "line 1 differs"),
            ("a b\n\nC", "line 3 differs"),
            ("", "the output ends before line 1"),
            ("a b\n\nc\nd", "the output should end before line 4"),
        ] {
            assert_eq!(differs(Lines, other, "a b\n\nc\n", None).as_deref(), Some(message), "{other:?}");
        }
    }

    #[test]
    fn exact_forgives_nothing() {
        assert_eq!(differs(Exact, "3\n", "3\n", None), None);
        assert_eq!(differs(Exact, "3\r\n", "3\n", None).as_deref(), Some("byte 2 differs"));
        assert!(differs(Exact, "3", "3\n", None).is_some());
    }

    #[test]
    fn bytes_that_are_not_text_never_pass_for_a_replacement_character() {
        for mode in [Lines, Exact, Tokens] {
            assert!(mode.difference(b"\xff", "\u{fffd}".as_bytes(), None).is_some());
        }
    }

    #[test]
    fn a_tolerance_applies_to_finite_numbers_only() {
        for (actual, expected, tolerance, same) in [
            (" 1\r\n\t2 ", "1 2", None, true),
            ("1.0", "1", None, false),
            ("1.0", "1", Some(0.0), true),
            ("x 0.4", "x 0.3", Some(0.1), true),
            ("0.41", "0.3", Some(0.1), false),
            ("1.0009e6", "1000000", Some(1e-3), true),
            ("1.0011e6", "1000000", Some(1e-3), false),
            ("nan", "1", Some(1.0), false),
            ("inf", "1e308", Some(1.0), false),
            ("1", "inf", Some(1.0), false),
            ("nan", "nan", Some(1.0), true),
            ("1 2", "1", Some(1.0), false),
            ("1000000000000000001", "1000000000000000000", Some(0.0), false),
            ("1000000000000000001", "1e18", Some(1e-19), false),
            ("1000000000000000001", "1e18", Some(1e-18), true),
            ("-999999999999999999", "-1e18", Some(1e-19), false),
            ("-999999999999999999", "-1e18", Some(1e-18), true),
            ("0.10000000000000000001", ".1", Some(0.0), false),
            ("1e-400", "0", Some(0.0), false),
            ("1e-400", "0", Some(1e-9), true),
            ("+012.50e1", "125", Some(0.0), true),
            ("-0.0", "0e99", Some(0.0), true),
            ("1e400", "10.0e399", Some(0.0), true),
            ("\u{feff}1", "1", None, true),
        ] {
            assert_eq!(differs(Tokens, actual, expected, tolerance).is_none(), same, "{actual} and {expected}");
        }
    }
}
