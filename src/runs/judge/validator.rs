//! The default output validator of the ICPC problem package format.

use super::{
    compare::{is_space, tokens},
    difference::Difference,
};
use crate::runs::job::ValidatorFlags;

impl ValidatorFlags {
    /// Where the outputs differ, if they do.
    pub(super) fn difference<'a>(&self, actual: &'a [u8], expected: &'a [u8]) -> Option<Difference<'a>> {
        if actual == expected {
            return None;
        }
        let same = |actual: &[u8], expected: &[u8]| self.accepts_token(actual, expected);
        let found = Difference::find("token", tokens(actual), tokens(expected), same);
        if found.is_some() || !self.space_change_sensitive {
            return found;
        }
        Difference::find("gap", gaps(actual), gaps(expected), |a, b| a == b)
    }

    fn accepts_token(&self, actual: &[u8], expected: &[u8]) -> bool {
        if actual == expected {
            return true;
        }
        let has_tolerance = self.absolute_tolerance.is_some() || self.relative_tolerance.is_some();
        let Some(expected_number) = has_tolerance.then(|| finite_number(expected)).flatten() else {
            return !self.case_sensitive && actual.eq_ignore_ascii_case(expected);
        };
        let Some(actual_number) = finite_number(actual) else { return false };
        let distance = (actual_number - expected_number).abs();
        self.absolute_tolerance.is_some_and(|tolerance| distance <= tolerance)
            || self.relative_tolerance.is_some_and(|tolerance| distance <= tolerance * expected_number.abs())
    }
}

fn finite_number(token: &[u8]) -> Option<f64> {
    str::from_utf8(token).ok()?.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The white space before each token and after the last. Those at the two ends may be empty.
fn gaps(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let (gap, after) = text.split_at(text.iter().take_while(|byte| is_space(byte)).count());
        rest = (!after.is_empty()).then(|| &after[after.iter().take_while(|byte| !is_space(byte)).count()..]);
        Some(gap)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flag_has_the_meaning_that_the_format_gives_it() {
        for (flags, actual, expected, accepted) in [
            ("", " Yes\x0b\x0c1\r\n", "YES 1", true),
            ("", "1.0", "1", false),
            ("", "1 2", "1", false),
            ("", "É", "é", false),
            ("case_sensitive", "Yes", "YES", false),
            ("space_change_sensitive", "a  B\n", "A  b\n", true),
            ("space_change_sensitive", "a b", "a b\n", false),
            ("space_change_sensitive", " a b", "a b", false),
            ("space_change_sensitive", "a\tb", "a b", false),
            ("float_absolute_tolerance 0.5", "1e0", "1.5", true),
            ("float_absolute_tolerance 0.5", "1001", "1000", false),
            ("float_relative_tolerance 0.01", "1001", "1000", true),
            ("float_relative_tolerance 0.01", "0.001", "0", false),
            ("float_tolerance 0.01", "0.001 1001 X", "0 1000 x", true),
            ("float_tolerance 1e9", "nan", "1", false),
            ("float_tolerance 1e9", "1", "inf", false),
            ("float_tolerance 1e9", "INF", "inf", true),
        ] {
            let words: Vec<String> = flags.split_whitespace().map(Into::into).collect();
            let found = ValidatorFlags::parse(&words).unwrap().difference(actual.as_bytes(), expected.as_bytes());
            assert_eq!(found.is_none(), accepted, "{flags}: {actual:?} and {expected:?}");
        }
    }
}
