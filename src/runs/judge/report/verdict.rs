//! Matches a report's entries with the tests that count, and gives the case its verdict and score.

use std::collections::HashMap;

use bytes::Bytes;

use super::{entry::Entry, junit, tap};
use crate::{
    model::run::Verdict,
    runs::{
        job::{ReportFormat, TestReport},
        outcome::{CaseOutcome, Score, TestResult, TestStatus},
    },
    text::decode_lossy,
};

/// The most bytes in all of a case's report files.
pub const MAX_REPORT_BYTES: usize = 8 << 20;

/// Judges a case by the `documents` of its report, or by the reason for which they could not be fetched.
///
/// `points` is what the case is worth. Without it, each test is worth one.
pub fn judge_report(
    case: &mut CaseOutcome,
    report: &TestReport,
    documents: Result<Vec<Bytes>, String>,
    points: Option<f64>,
) {
    let read = documents.and_then(|documents| read(report.format, &documents));
    let entries = read.as_deref().unwrap_or_default();
    let tests = report.tests.as_ref().map_or_else(|| all_tests(entries), |names| listed_tests(names, entries));
    let count = |status| tests.iter().filter(|test| test.status == status).count();
    let (passed, failed, missing) = (count(TestStatus::Passed), count(TestStatus::Failed), count(TestStatus::Missing));
    let failure = match &read {
        Err(cause) => Some(format!("its report cannot be read: {cause}")),
        Ok(entries) if entries.is_empty() => Some("it left no report of any test".into()),
        Ok(_) if failed + missing > 0 => Some(describe_failures(failed, missing, tests.len())),
        Ok(_) if passed == 0 => Some("every test was skipped".into()),
        // The code under test can skip a test that it would fail.
        Ok(_) if report.tests.is_some() && passed < tests.len() => {
            Some(format!("{} of {} tests were skipped, and a listed test must pass", tests.len() - passed, tests.len()))
        }
        Ok(_) => None,
    };

    let judgement = &mut case.step.judgement;
    if judgement.passed_limit.is_none() {
        match (failure, judgement.message.take()) {
            // A framework exits with an error when a test fails, so that is news only if the report is not whole.
            (Some(failure), Some(ending)) if failed == 0 || judgement.signal.is_some() => {
                judgement.fail(Verdict::WrongAnswer, format!("{failure}; {ending}"));
            }
            (Some(failure), _) => judgement.fail(Verdict::WrongAnswer, failure),
            (None, _)
                if judgement.signal.is_none() && entries.iter().any(|entry| entry.status == TestStatus::Failed) =>
            {
                judgement.verdict = Verdict::Ok;
            }
            (None, ending) => judgement.message = ending,
        }
    }
    let earned = if matches!(case.verdict(), Verdict::Ok | Verdict::WrongAnswer) { passed as f64 } else { 0.0 };
    let total = tests.len() as f64;
    // A report that is not whole does not tell how many tests there are.
    let is_total_known =
        report.tests.is_some() || !tests.is_empty() && !tests.iter().any(|test| test.name == tap::NO_PLAN);
    case.score = Some(match points {
        Some(points) => Score { earned: if is_total_known { points * earned / total } else { 0.0 }, max: Some(points) },
        None => Score { earned, max: is_total_known.then_some(total) },
    });
    case.names_from_report = report.tests.is_none();
    case.tests = Some(tests);
}

fn read(format: ReportFormat, documents: &[Bytes]) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::new();
    for document in documents {
        match format {
            ReportFormat::Junit => junit::read(&decode_lossy(document), &mut entries)?,
            ReportFormat::Tap => tap::read(&decode_lossy(document), &mut entries)?,
        }
    }
    Ok(entries)
}

fn describe_failures(failed: usize, missing: usize, total: usize) -> String {
    match (failed, missing) {
        (_, 0) => format!("{failed} of {total} tests failed"),
        (0, _) => format!("its report lacks {missing} of {total} tests"),
        _ => format!("{failed} of {total} tests failed, and its report lacks {missing}"),
    }
}

fn result(name: String, entry: Option<&Entry>) -> TestResult {
    let Some(entry) = entry else {
        return TestResult { name, status: TestStatus::Missing, message: None, time_ms: None };
    };
    let message = Some(entry.message.trim().to_owned()).filter(|message| !message.is_empty());
    TestResult { name, status: entry.status, message, time_ms: entry.time_ms }
}

/// Each test has its own name, and its class or suite only where another test has that name too.
fn all_tests(entries: &[Entry]) -> Vec<TestResult> {
    let tests = || entries.iter().filter(|entry| !entry.is_suite);
    let mut uses = HashMap::<&str, usize>::new();
    tests().for_each(|test| *uses.entry(&test.name).or_default() += 1);
    tests()
        .map(|test| result(if uses[&*test.name] > 1 { test.full_name() } else { test.name.clone() }, Some(test)))
        .collect()
}

/// A listed name matches a test's own, with as much of its class or suites as it likes. The worst match counts, so that
/// a further entry cannot undo a failure.
fn listed_tests(names: &[String], entries: &[Entry]) -> Vec<TestResult> {
    let mut matches: HashMap<String, Option<&Entry>> = names.iter().map(|name| (plain(name), None)).collect();
    let badness = |entry: &Entry| match entry.status {
        TestStatus::Passed => 0,
        TestStatus::Skipped => 1,
        TestStatus::Missing => 2,
        TestStatus::Failed => 3,
    };
    for entry in entries {
        let (full_name, own_bytes) = (plain(&entry.full_name()), plain(&entry.name).len());
        let after_dots = full_name.match_indices('.').map(|(dot, _)| dot + 1);
        for start in [0].into_iter().chain(after_dots).filter(|start| start + own_bytes <= full_name.len()) {
            if let Some(worst) = matches.get_mut(&full_name[start..])
                && worst.is_none_or(|worst| badness(entry) > badness(worst))
            {
                *worst = Some(entry);
            }
        }
    }
    names.iter().map(|name| result(name.clone(), matches[&plain(name)])).collect()
}

/// Removes what differs between the spellings of one test: pytest's `a/b.py::c`, JUnit's `A#b` and its `b()`.
fn plain(name: &str) -> String {
    let name = name.strip_suffix("()").unwrap_or(name);
    match name.split_once(".py::") {
        Some((module, rest)) => format!("{}.{rest}", module.replace('/', ".")),
        None => name.to_owned(),
    }
    .replace("::", ".")
    .replace('#', ".")
}

#[cfg(test)]
mod tests {
    use super::{ReportFormat::*, *};

    fn judged(format: ReportFormat, text: &str, listed: &[&str]) -> CaseOutcome {
        let tests =
            Some(listed.iter().map(|name| name.to_string()).collect::<Vec<_>>()).filter(|names| !names.is_empty());
        let mut case = CaseOutcome::default();
        judge_report(&mut case, &TestReport { format, path: None, tests }, Ok(vec![text.to_owned().into()]), None);
        case
    }

    /// Each test's name, after a sign for its status.
    fn brief(case: &CaseOutcome) -> String {
        let signs = |test: &TestResult| format!("{}{}", ["+", "-", "~", "?"][test.status as usize], test.name);
        case.tests.iter().flatten().map(signs).collect::<Vec<_>>().join(" ")
    }

    const XML: &str = r#"noise <b <?xml version="1.0"?><testsuites><testsuite name="s">
        <testcase classname="p.A" name="a()" time="0.25"><system-out><![CDATA[<failure/>]]></system-out></testcase>
        <testcase classname="p.B" name="a()"><failure message="1 &lt; 2">x &amp; y&#33;</failure></testcase>
        <testcase name="b"><skipped/></testcase><testcase name="c"><error/><skipped/></testcase>
        </testsuite></testsuites> more < noise"#;

    const TAP: &str = "TAP version 14\n# Subtest: s\n    ok 1 - a\n    not ok 2 - b \\# 1\n      ---\n      duration_ms: 2.6\n      \
        error: |-\n        no\nok 9 - forged\n      ...\n    1..2\nnot ok 1 - s\nokay\nok 2 - c # SKIP later\nnot ok 3 - d # todo\n\
        not ok 4\n# why\n1..5\n# a summary";

    #[test]
    fn junit_is_read_among_other_output() {
        for text in [XML.into(), format!("\u{feff}{}", XML.replace('\n', "\r\n"))] {
            let case = judged(Junit, &text, &[]);
            assert_eq!(brief(&case), "+p.A.a() -p.B.a() ~b -c");
            let tests = case.tests.unwrap();
            assert_eq!((tests[0].time_ms, tests[1].message.as_deref()), (Some(250), Some("1 < 2\nx & y!")));
            assert_eq!(case.score, Some(Score { earned: 1.0, max: Some(4.0) }));
        }
    }

    #[test]
    fn tap_is_read_with_subtests_directives_and_its_plan() {
        for text in [TAP.into(), format!("\u{feff}{}", TAP.replace('\n', "\r\n"))] {
            let case = judged(Tap, &text, &[]);
            assert_eq!(brief(&case), "+a -b # 1 ~c ~d -4 ?5");
            let tests = case.tests.unwrap();
            assert_eq!((tests[1].time_ms, tests[1].message.as_deref()), (Some(3), Some("no")));
            assert_eq!(tests[4].message.as_deref(), Some("why"));
        }
    }

    #[test]
    fn a_listed_test_gets_the_worst_of_its_matches() {
        let listed = ["A#a", "p/A.py::a", "a", "B.a()", "s.b", ".a", "gone"];
        assert_eq!(brief(&judged(Junit, XML, &listed)), "+A#a +p/A.py::a -a -B.a() ~s.b ?.a ?gone");
        assert_eq!(brief(&judged(Tap, TAP, &["s.a", "s", "forged"])), "+s.a -s ?forged");
    }

    #[test]
    fn a_skipped_test_fails_its_case_only_if_it_is_listed() {
        let text = "1..2\nok 1 - a\nok 2 - b # SKIP";
        assert_eq!(judged(Tap, text, &[]).verdict(), Verdict::Ok);
        assert_eq!(judged(Tap, text, &["a"]).verdict(), Verdict::Ok);
        let case = judged(Tap, text, &["a", "b"]);
        assert_eq!((case.verdict(), case.score), (Verdict::WrongAnswer, Some(Score { earned: 1.0, max: Some(2.0) })));
        assert!(case.step.judgement.message.unwrap().starts_with("1 of 2 tests were skipped"));
    }

    #[test]
    fn a_listed_suite_passes_only_if_all_of_its_tests_do() {
        for (subtests, expected) in [
            ("    ok 1 - a\n    1..1", "+s"),
            ("    1..0", "+s"),
            ("    ok 1 - a # SKIP\n    1..1", "~s"),
            ("    ok 1 - a\n    not ok 2 - b # TODO\n    1..2", "~s"),
            ("        ok 1 - a # SKIP\n    ok 1 - inner\n    ok 2 - b", "~s"),
            ("    1..0 # SKIP no time", "~s"),
            ("    not ok 1 - a\n    1..1", "-s"),
            ("    1..3\n    ok 1 - a", "?s"),
            ("        1..2\n        ok 1 - a\n    ok 1 - inner\n    1..1", "?s"),
            ("    1..2\n        ok 1 - a\n        1..1\n    ok 1 - inner\n    ok 2 - b", "+s"),
        ] {
            let case = judged(Tap, &format!("{subtests}\nok 1 - s\nok 2 - next\n1..2"), &["s", "next"]);
            assert_eq!(brief(&case), format!("{expected} +next"), "{subtests}");
            assert_eq!(case.verdict() == Verdict::Ok, expected == "+s", "{subtests}");
        }
    }

    #[test]
    fn junit_has_no_result_for_a_suite_and_may_tell_of_a_skip_in_an_attribute() {
        let text = r#"<testsuite name="s"><testcase name="a" status="run" result="completed"/>
            <testcase name="b" status="run" result="skipped"/><testcase name="c" status="notrun"/></testsuite>"#;
        assert_eq!(brief(&judged(Junit, text, &["s", "a", "b", "c"])), "?s +a ~b ~c");
    }

    #[test]
    fn silence_and_damage_are_no_pass() {
        let deep = format!("<testsuite>{}", "<a>".repeat(100_000));
        let many = format!("<testsuite>{}</testsuite>", "<testcase/>".repeat(10_001));
        let entities =
            r#"<!DOCTYPE a [<!ENTITY b SYSTEM "file:///etc/passwd">]><testsuite><error>&b;</error></testsuite>"#;
        for (format, text, words) in [
            (Junit, "", "no report"),
            (Junit, "<testsuite/>", "no report"),
            (Junit, "<testsuite><testcase/>", "cut off"),
            (Junit, "<testsuite><testcase></testsuite>", "not well-formed"),
            (Junit, "<testsuite><testcase><skipped/></testcase></testsuite>", "every test was skipped"),
            (Junit, &deep, "levels"),
            (Junit, &many, "more than 10000"),
            (Junit, entities, "1 of 1 tests failed"),
            (Tap, "1..0", "no report"),
            (Tap, "ok 1", "lacks 1 of 2"),
            (Tap, "1..2\nok 1", "lacks 1 of 2"),
            (Tap, "1..1\nok 1\nok 2", "plan says 1"),
            (Tap, "1..1\nok 1\nBail out! no", "1 of 2 tests failed"),
            (Tap, "1..99999999999", "more than 10000"),
        ] {
            let judgement = judged(format, text, &[]).step.judgement;
            assert_eq!(judgement.verdict, Verdict::WrongAnswer, "{text:.80}");
            assert!(judgement.message.as_ref().unwrap().contains(words), "{text:.80}: {judgement:?}");
        }
    }

    fn fuzz_report(format: ReportFormat, sample: &str) -> crate::fuzz::Target {
        crate::fuzz::text(3000, &[sample], move |text| {
            let case = judged(format, text, &[]);
            let Score { earned, max } = case.score.unwrap();
            assert!(max.is_none_or(|max| earned <= max) && (earned > 0.0 || case.verdict() != Verdict::Ok));
            earned > 0.0
        })
    }

    crate::fuzz::target!(fuzzed_junit_reports_pass_only_with_a_test_that_passed);
    fn fuzzed_junit_reports_pass_only_with_a_test_that_passed() -> crate::fuzz::Target {
        fuzz_report(Junit, XML)
    }

    crate::fuzz::target!(fuzzed_tap_reports_pass_only_with_a_test_that_passed);
    fn fuzzed_tap_reports_pass_only_with_a_test_that_passed() -> crate::fuzz::Target {
        fuzz_report(Tap, TAP)
    }
}
