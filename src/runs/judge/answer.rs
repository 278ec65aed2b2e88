//! Judges a case's output, and names the invisible bytes that may be behind a bad grade.

use crate::{
    model::run::Verdict,
    runs::{
        job::{Compare, ValidatorFlags},
        outcome::{CaseOutcome, Judgement},
    },
    text::{strip_bom, unix_line_ends},
};

/// Larger outputs are not searched for invisible differences, which takes copies of both.
const MAX_SEARCHED_BYTES: usize = 2 << 20;

/// How an output is compared with the expected one.
#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    /// With the tolerance for numbers.
    Native(Compare, Option<f64>),
    Icpc(ValidatorFlags),
}

/// Makes a case that ended well a `wrong_answer` if its output is not the expected one.
pub fn judge_answer(case: &mut CaseOutcome, expected: &[u8], comparison: Comparison) {
    let stdout = &case.step.stdout;
    let (found, like, tolerance) = match comparison {
        Comparison::Native(compare, tolerance) => (compare.difference(stdout, expected, tolerance), compare, tolerance),
        Comparison::Icpc(flags) if flags.space_change_sensitive => {
            (flags.difference(stdout, expected), Compare::Exact, None)
        }
        Comparison::Icpc(flags) => (flags.difference(stdout, expected), Compare::Tokens, None),
    };
    let Some(found) = found else { return };
    let mut message = found.message();
    if stdout.len().max(expected.len()) <= MAX_SEARCHED_BYTES
        && let Some(hint) = invisible_difference(stdout, expected, like, tolerance)
    {
        message = format!("{message}: {hint}");
    }
    case.feedback = Some(found.feedback(stdout));
    case.mismatch = Some(Box::new(found.mismatch(stdout, expected)));
    case.step.judgement.fail(Verdict::WrongAnswer, message);
}

/// Adds to a wrong answer or a crash that the input has bytes which few programs expect.
pub fn explain_input(judgement: &mut Judgement, stdin: &[u8]) {
    let (Verdict::WrongAnswer | Verdict::RuntimeError, Some(message)) = (judgement.verdict, &mut judgement.message)
    else {
        return;
    };
    let has_bom = strip_bom(stdin).len() < stdin.len();
    let found = match (has_bom, stdin.windows(2).any(|pair| pair == b"\r\n")) {
        (true, true) => "a byte-order mark and CRLF line ends",
        (true, false) => "a byte-order mark",
        (false, true) => "CRLF line ends",
        (false, false) => return,
    };
    *message += &format!("; the input has {found}, which normalize would remove");
}

/// Says how two outputs differ, if a reader could not see it.
fn invisible_difference(stdout: &[u8], expected: &[u8], compare: Compare, tolerance: Option<f64>) -> Option<String> {
    let (Ok(actual), Ok(expected)) = (str::from_utf8(stdout), str::from_utf8(expected)) else {
        return str::from_utf8(stdout).is_err().then(|| "the output is not UTF-8".into());
    };
    let same = |compare: Compare, a: &str, b: &str| compare.difference(a.as_bytes(), b.as_bytes(), tolerance).is_none();
    if compare == Compare::Exact {
        if strip_bom(stdout) == strip_bom(expected.as_bytes()) {
            return Some("only one of the two starts with a byte-order mark".into());
        }
        if unix_line_ends(actual) == unix_line_ends(expected) {
            return Some("only the line ends differ (CRLF and LF)".into());
        }
        if same(Compare::Lines, actual, expected) {
            return Some("only line ends, or blanks at the ends of lines, differ".into());
        }
    }
    let example = actual.chars().chain(expected.chars()).find(|letter| visible_form(*letter) != Some(*letter))?;
    let visible = |text: &str| text.chars().filter_map(visible_form).collect::<String>();
    same(compare, &visible(actual), &visible(expected))
        .then(|| format!("only invisible characters differ, such as U+{:04X}", u32::from(example)))
}

/// What a reader takes a character for: itself, a space or nothing.
fn visible_form(letter: char) -> Option<char> {
    match letter {
        '\t' | '\n' | '\r' => Some(letter),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => None,
        _ if letter.is_control() => None,
        _ if letter.is_whitespace() => Some(' '),
        _ => Some(letter),
    }
}

#[cfg(test)]
mod tests {
    use super::{Compare::*, *};

    #[test]
    fn a_difference_that_nobody_can_see_is_named() {
        for (compare, stdout, expected, message) in [
            (Lines, &b"3"[..], "\u{feff}3\r\n", None),
            (Tokens, b"\xef\xbb\xbf3", "3", None),
            (Lines, b"4\0", "3", Some("line 1 differs")),
            (Exact, b"3", "\u{feff}3", Some("byte 1 differs: only one of the two starts with a byte-order mark")),
            (Exact, b"3\n", "3\r\n", Some("byte 2 differs: only the line ends differ (CRLF and LF)")),
            (Exact, b"3 \n", "3\n", Some("byte 2 differs: only line ends, or blanks at the ends of lines, differ")),
            (Lines, b"a b", "a\u{a0}b", Some("line 1 differs: only invisible characters differ, such as U+00A0")),
            (Tokens, b"ab\0", "ab", Some("token 1 differs: only invisible characters differ, such as U+0000")),
            (Lines, b"caf\xe9", "café", Some("line 1 differs: the output is not UTF-8")),
        ] {
            assert_eq!(judged(compare, stdout, expected).step.judgement.message.as_deref(), message, "{stdout:?}");
        }
    }

    #[test]
    fn feedback_quotes_what_stood_where_the_outputs_part() {
        let long = |middle: &str| format!("{}{middle}{}", "é".repeat(100), "b".repeat(200));
        let around = |middle: &str| format!("…\"{}{middle}{}\"…", "é".repeat(20), "b".repeat(79));
        for (compare, stdout, expected, feedback) in [
            (Lines, "1\n2 3\n", "1\n2 4\n", r#"line 2: expected "2 4", but got "2 3""#),
            (Lines, "1\n", "1\n2", r#"line 2: expected "2", but got the end of the output"#),
            (Tokens, "1\n2 3", "1 2", r#"token 3, on line 2: expected the end of the output, but got "3""#),
            (Exact, "a\nb\r\n", "a\nb\n", r#"byte 4, on line 2: expected "b\n", but got "b\r\n""#),
            (Lines, &long("x"), &long("y"), &format!("line 1: expected {}, but got {}", around("y"), around("x"))),
        ] {
            assert_eq!(judged(compare, stdout.as_bytes(), expected).feedback.unwrap(), feedback);
        }
    }

    fn judged(compare: Compare, stdout: &[u8], expected: &str) -> CaseOutcome {
        let mut case = CaseOutcome::default();
        case.step.stdout = stdout.to_vec().into();
        judge_answer(&mut case, expected.as_bytes(), Comparison::Native(compare, None));
        case
    }

    crate::fuzz::target!(fuzzed_answers_pass_the_default_validator_if_they_are_the_same);
    fn fuzzed_answers_pass_the_default_validator_if_they_are_the_same() -> crate::fuzz::Target {
        let samples = [
            "float_tolerance 1e-3 space_change_sensitive|1.0 a\u{a0}\n|1.0001 A\u{a0}\n",
            "case_sensitive|a\r\n|\u{feff}a",
        ];
        crate::fuzz::text(3000, &samples, |text| {
            let [flags, stdout, expected] = text.splitn(3, '|').collect::<Vec<_>>()[..] else { return false };
            let words: Vec<String> = flags.split_whitespace().map(Into::into).collect();
            let Ok(flags) = ValidatorFlags::parse(&words) else { return false };
            let mut case = CaseOutcome::default();
            case.step.stdout = stdout.as_bytes().to_vec().into();
            judge_answer(&mut case, expected.as_bytes(), Comparison::Icpc(flags));
            assert_eq!(case.mismatch.is_none(), case.verdict() == Verdict::Ok);
            assert!(stdout != expected || case.mismatch.is_none());
            true
        })
    }
}
