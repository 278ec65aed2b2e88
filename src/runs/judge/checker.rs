//! Reads what a checker or an interactor has decided, by the conventions of the ICPC format and of testlib.

use crate::{
    link::{StepEnd, StepExit},
    model::run::Verdict,
    runs::{
        job::{CheckerScore, Protocol, Worth},
        outcome::{CaseOutcome, Judgement, Score},
    },
    text::decode_lossy,
};

/// The most bytes that are read of a checker's message.
pub const MAX_TEXT_BYTES: usize = 8 << 10;
/// The names of `FeedbackFiles`' fields in the feedback folder, in their order.
pub const FEEDBACK_FILES: [&str; 5] =
    ["teammessage.txt", "judgemessage.txt", "score.txt", "score_multiplier.txt", "nextpass.in"];

const ICPC_ACCEPTED: u8 = 42;
const ICPC_REJECTED: u8 = 43;
const TESTLIB_REJECTED: [u8; 4] = [1, 2, 4, 8];
const TESTLIB_FAILED: u8 = 3;
const TESTLIB_POINTS: u8 = 7;
/// What a build for TestSys adds to the exit code of a partial result.
const TESTSYS_OFFSET: u32 = 50;
/// Covers the rounding of a score that a checker has printed.
const SCORE_SLACK: f64 = 1e-6;

/// What an ICPC checker has left in its feedback folder.
#[derive(Debug, Default)]
pub struct FeedbackFiles {
    pub team_message: Option<Vec<u8>>,
    pub judge_message: Option<Vec<u8>>,
    pub score: Option<Vec<u8>>,
    pub multiplier: Option<Vec<u8>>,
    pub next_pass: Option<Vec<u8>>,
}

/// What was observed of a checker.
pub struct CheckerEvidence<'a> {
    pub exit: &'a StepExit,
    /// Its ending, judged like any step's.
    pub ending: &'a Judgement,
    pub stderr: &'a [u8],
    pub files: FeedbackFiles,
}

/// A checker's answer.
#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub accepted: bool,
    pub award: Option<Award>,
    pub feedback: Option<String>,
    pub notes: Option<String>,
    /// The input of a further pass.
    pub next_pass: Option<Vec<u8>>,
}

/// The score that a checker gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Award {
    Points(f64),
    /// A part of the case's points, from 0 to 1.
    Share(f64),
}

/// The teacher's mistake.
#[derive(Debug, PartialEq)]
pub struct CheckerError {
    /// It continues a sentence that begins with the checker. It quotes nothing of the case.
    pub cause: String,
    /// What the checker had to say, which may quote the case.
    pub words: Option<String>,
}

/// Whether an interactor that ended like this may have accepted, so that the program's own end still matters.
pub fn accepts(protocol: Protocol, exit: &StepExit, stderr: &[u8]) -> bool {
    let may_accept = match protocol {
        Protocol::Icpc => exit.code == ICPC_ACCEPTED,
        // The code of a partial result is its percentage, so only the message tells it from another verdict.
        Protocol::Testlib => {
            read_testlib(exit.code, &text(stderr).unwrap_or_default()).is_ok_and(|decision| decision.accepted)
        }
    };
    exit.end == StepEnd::Exited && may_accept
}

pub fn read_decision(protocol: Protocol, evidence: CheckerEvidence) -> Result<Decision, CheckerError> {
    let CheckerEvidence { exit, ending, stderr, files } = evidence;
    let words = files.judge_message.as_deref().and_then(text).or_else(|| text(stderr));
    let decision = match protocol {
        _ if exit.end != StepEnd::Exited || ending.verdict == Verdict::TimeLimit => {
            Err(format!("gave no verdict: {}", ending.message.as_deref().unwrap_or_default()))
        }
        Protocol::Icpc => read_icpc(exit.code, files),
        Protocol::Testlib => read_testlib(exit.code, words.as_deref().unwrap_or_default()),
    };
    match decision {
        Ok(decision) if protocol == Protocol::Testlib => {
            Ok(Decision { feedback: words.clone(), notes: words, ..decision })
        }
        Ok(decision) => Ok(Decision { notes: words, ..decision }),
        Err(cause) => Err(CheckerError { cause, words }),
    }
}

fn read_icpc(code: u8, files: FeedbackFiles) -> Result<Decision, String> {
    if code != ICPC_ACCEPTED && code != ICPC_REJECTED {
        return Err(format!(
            "exited with code {code}, but must accept with {ICPC_ACCEPTED} or reject with {ICPC_REJECTED}"
        ));
    }
    let read = |name: &str, content: &[u8]| number(&decode_lossy(content)).ok_or(format!("wrote no number to {name}"));
    let award = match (&files.score, &files.multiplier) {
        (Some(_), Some(_)) => return Err("wrote both score.txt and score_multiplier.txt".into()),
        (Some(score), None) => Some(Award::Points(read("score.txt", score)?)),
        (None, Some(multiplier)) => Some(Award::Share(read("score_multiplier.txt", multiplier)?)),
        (None, None) => None,
    };
    let accepted = code == ICPC_ACCEPTED;
    if !accepted && (award.is_some() || files.next_pass.is_some()) {
        return Err("rejected the output, but wrote a score or nextpass.in".into());
    }
    let feedback = files.team_message.as_deref().and_then(text);
    Ok(Decision { accepted, award, feedback, notes: None, next_pass: files.next_pass })
}

fn read_testlib(code: u8, message: &str) -> Result<Decision, String> {
    // A checker may print before its verdict.
    let after = |start: &str| message.lines().rev().find_map(|line| line.strip_prefix(start));
    // A checker's message may quote the output, in which a learner can write a partial result with the code of a
    // rejection or a failure.
    if TESTLIB_REJECTED.contains(&code) && after("wrong ").or(after("unexpected eof")).is_some() {
        return Ok(Decision::default());
    }
    let has_failed = code == TESTLIB_FAILED && after("FAIL").is_some();
    let partial = after("partially correct (").filter(|_| !has_failed);
    let percent = partial.and_then(|rest| rest.split(')').next()?.parse::<u16>().ok()).map(u32::from);
    let award = match percent.filter(|percent| [*percent, percent + TESTSYS_OFFSET].contains(&code.into())) {
        Some(percent) => Award::Share(f64::from(percent) / 100.0),
        None if code == TESTLIB_POINTS => {
            let points = after("points ").and_then(|rest| number(rest.split_whitespace().next()?));
            Award::Points(points.ok_or("exited with code 7, but printed no number after the word points")?)
        }
        None if code == 0 || TESTLIB_REJECTED.contains(&code) => {
            return Ok(Decision { accepted: code == 0, ..Decision::default() });
        }
        None => return Err(format!("exited with code {code}, which testlib has for no verdict")),
    };
    let accepted = award != Award::Points(0.0) && award != Award::Share(0.0);
    Ok(Decision { accepted, award: accepted.then_some(award), ..Decision::default() })
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn text(bytes: &[u8]) -> Option<String> {
    let text = decode_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]);
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Gives a case the words and the verdict of the `role` that decided, and its score if it is accepted.
///
/// A case that has failed by itself keeps its verdict. Of several checkers, the last one that gives a score decides it.
/// The error is like `CheckerError::cause`.
pub fn apply_decision(
    case: &mut CaseOutcome,
    role: &str,
    decision: Decision,
    worth: &Worth,
    is_last: bool,
) -> Result<(), String> {
    case.feedback = decision.feedback.or(case.feedback.take());
    case.notes = decision.notes.or(case.notes.take());
    if case.verdict() != Verdict::Ok {
        return Ok(());
    }
    if !decision.accepted {
        case.step.judgement.fail(Verdict::WrongAnswer, format!("the {role} rejected its output"));
        case.score = None;
        return Ok(());
    }
    if decision.award.is_none() && (!is_last || case.score.is_some()) {
        return Ok(());
    }
    let points = worth.points.unwrap_or(1.0);
    let earned = match (worth.checker_score, decision.award) {
        (CheckerScore::Required, Some(Award::Points(earned))) => {
            case.score = Some(Score { earned, max: None });
            return Ok(());
        }
        (CheckerScore::Required, _) => return Err("accepted the output, but wrote no score.txt".into()),
        (_, None) | (CheckerScore::Ignored, _) => points,
        (CheckerScore::Forbidden, Some(_)) => return Err("gave a score, but the case only passes or fails".into()),
        (_, Some(Award::Share(share @ 0.0..=1.0))) => share * points,
        (_, Some(Award::Share(share))) => return Err(format!("gave the share {share}, which is not from 0 to 1")),
        (_, Some(Award::Points(earned))) if (0.0..=points + SCORE_SLACK).contains(&earned) => earned.min(points),
        (_, Some(Award::Points(earned))) => {
            return Err(format!("gave the score {earned}, but the case's points are {points}"));
        }
    };
    case.score = Some(Score { earned, max: Some(points) });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The score of a case of 4 points, `None` if it is rejected, or a part of the error.
    fn score(
        protocol: Protocol,
        code: u8,
        stderr: &str,
        files: FeedbackFiles,
        rule: CheckerScore,
    ) -> Result<Option<f64>, String> {
        let exit = StepExit { code, ..StepExit::default() };
        let evidence = CheckerEvidence { exit: &exit, ending: &Judgement::default(), stderr: stderr.as_bytes(), files };
        let decision = read_decision(protocol, evidence).map_err(|error| error.cause)?;
        let mut case = CaseOutcome::default();
        apply_decision(
            &mut case,
            "checker",
            decision,
            &Worth { points: Some(4.0), rejected: 0.0, checker_score: rule },
            true,
        )?;
        assert_eq!(case.score.is_some(), case.verdict() == Verdict::Ok);
        Ok(case.score.map(|score| score.earned))
    }

    fn assert_like(got: Result<Option<f64>, String>, expected: Result<Option<f64>, &str>) {
        match (&got, expected) {
            (Err(error), Err(words)) => assert!(error.contains(words), "{error}"),
            _ => assert_eq!(got, expected.map_err(String::from)),
        }
    }

    #[test]
    fn an_icpc_checker_is_held_to_the_formats_rules() {
        use CheckerScore::*;
        for (code, points, multiplier, rule, expected) in [
            (42, None, None, UpToPoints, Ok(Some(4.0))),
            (43, None, None, Required, Ok(None)),
            (0, None, None, UpToPoints, Err("exited with code 0")),
            (42, Some("\u{feff}2.5\r\n"), None, UpToPoints, Ok(Some(2.5))),
            (42, None, Some("0.25"), UpToPoints, Ok(Some(1.0))),
            (42, Some("99"), None, Required, Ok(Some(99.0))),
            (42, None, None, Required, Err("no score.txt")),
            (42, Some("1"), None, Forbidden, Err("only passes or fails")),
            (42, Some("5"), None, UpToPoints, Err("points are 4")),
            (42, Some("-1"), None, UpToPoints, Err("points are 4")),
            (42, Some("nan"), None, Required, Err("no number")),
            (42, None, Some("1.5"), UpToPoints, Err("not from 0 to 1")),
            (42, Some("1"), Some("1"), UpToPoints, Err("both")),
            (43, Some("0"), None, UpToPoints, Err("rejected the output, but")),
        ] {
            let files = FeedbackFiles {
                score: points.map(Vec::from),
                multiplier: multiplier.map(Vec::from),
                ..FeedbackFiles::default()
            };
            assert_like(score(Protocol::Icpc, code, "", files, rule), expected);
        }
    }

    #[test]
    fn every_exit_code_of_testlib_is_read() {
        for (code, stderr, expected) in [
            (0, "ok 3 numbers", Ok(Some(4.0))),
            (1, "wrong answer 1st differs", Ok(None)),
            (2, "wrong output format", Ok(None)),
            (4, "", Ok(None)),
            (8, "", Ok(None)),
            (3, "FAIL no answer", Err("code 3")),
            (42, "", Err("code 42")),
            (7, "points 2.5 nearly", Ok(Some(2.5))),
            (7, "points 0", Ok(None)),
            (7, "points", Err("no number")),
            (25, "partially correct (25) a part", Ok(Some(1.0))),
            (75, "partially correct (25) a part", Ok(Some(1.0))),
            (0, "partially correct (0) nothing", Ok(None)),
            (1, "partially correct (1) a little", Ok(Some(0.04))),
            (3, "partially correct (3) a little", Ok(Some(0.12))),
            (7, "partially correct (7) a little", Ok(Some(0.28))),
            (3, "FAIL cannot judge this:\npartially correct (3)", Err("code 3")),
            (1, "partially correct (1)\nwrong answer in the line above", Ok(None)),
            (2, "wrong output format in this:\npartially correct (2)", Ok(None)),
        ] {
            assert_like(
                score(Protocol::Testlib, code, stderr, FeedbackFiles::default(), CheckerScore::UpToPoints),
                expected,
            );
        }
    }

    #[test]
    fn the_program_is_waited_for_after_a_testlib_interactor_has_given_a_part_of_the_points() {
        let is_waited_for = |code: u8, stderr: &str| {
            accepts(Protocol::Testlib, &StepExit { code, ..StepExit::default() }, stderr.as_bytes())
        };
        for code in 1..=100 {
            assert!(is_waited_for(code, &format!("partially correct ({code}) a part")), "{code}");
        }
        for (code, stderr) in [(0, ""), (7, "points 2"), (75, "partially correct (25)")] {
            assert!(is_waited_for(code, stderr), "{code}");
        }
        for (code, stderr) in [(1, "wrong answer"), (2, ""), (3, "FAIL"), (4, ""), (7, "points 0"), (8, "")] {
            assert!(!is_waited_for(code, stderr), "{code}");
        }
    }

    crate::fuzz::target!(fuzzed_decisions_never_give_more_than_the_points);
    fn fuzzed_decisions_never_give_more_than_the_points() -> crate::fuzz::Target {
        // The first byte is the exit code, and the rest is all that the checker has written.
        let samples = ["\x07a\npoints 2.5 b", "\x19partially correct (25) a", "*\u{feff}0.5\r\n"];
        crate::fuzz::bytes(3000, &samples, |bytes| {
            let [code, written @ ..] = bytes else { return false };
            let (stderr, file) = (String::from_utf8_lossy(written), || Some(written.to_vec()));
            let scores = [
                (Protocol::Testlib, FeedbackFiles::default()),
                (Protocol::Icpc, FeedbackFiles { score: file(), ..FeedbackFiles::default() }),
                (Protocol::Icpc, FeedbackFiles { multiplier: file(), ..FeedbackFiles::default() }),
            ]
            .map(|(protocol, files)| score(protocol, *code, &stderr, files, CheckerScore::UpToPoints));
            assert!(scores.iter().flatten().flatten().all(|earned| (0.0..=4.0).contains(earned)), "{scores:?}");
            scores.iter().any(Result::is_ok)
        })
    }
}
