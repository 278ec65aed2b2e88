//! Combines the results of cases into those of groups and of the run, and tells which cases are skipped.

use std::collections::HashMap;

use crate::{
    model::run::Verdict,
    runs::{
        job::{Case, CheckerScore, Job, ScoreRule, Scoring, VerdictRule},
        outcome::{CaseOutcome, GroupOutcome, Outcome, Score},
    },
};

/// The worst comes first.
const SEVERITY: [Verdict; 5] =
    [Verdict::RuntimeError, Verdict::MemoryLimit, Verdict::TimeLimit, Verdict::OutputLimit, Verdict::WrongAnswer];
/// Scores are rounded to this many parts of a point, so that three thirds are one.
const PRECISION: f64 = 1e9;

/// The score of a case for which neither a checker nor a report has given one.
pub fn plain_score(job: &Job, case: &Case, verdict: Verdict) -> Score {
    let points = match &job.report {
        Some(report) => case.worth.points.or(report.tests.as_ref().map(|tests| tests.len() as f64)),
        None => Some(case.worth.points.unwrap_or(1.0)),
    };
    let earned = match verdict {
        Verdict::Ok => points.unwrap_or(0.0),
        Verdict::Skipped => 0.0,
        _ => case.worth.rejected,
    };
    Score { earned, max: points.filter(|_| case.worth.checker_score != CheckerScore::Required) }
}

/// A job's groups as a tree. The run itself is the last node.
pub struct Scorer<'a> {
    job: &'a Job,
    nodes: Vec<Node<'a>>,
    /// The node that each case is directly in.
    case_nodes: Vec<usize>,
}

struct Node<'a> {
    scoring: &'a Scoring,
    parent: Option<usize>,
    requires: Vec<usize>,
    ignored: bool,
    /// In the order of their first cases.
    parts: Vec<Part>,
    /// All cases below it, in their order.
    cases: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Part {
    Case(usize),
    Group(usize),
}

#[derive(Clone, Copy)]
struct Mark {
    verdict: Verdict,
    score: Score,
}

impl Mark {
    fn has_failed(&self) -> bool {
        !matches!(self.verdict, Verdict::Ok | Verdict::Skipped)
    }

    /// The part of its maximum that it has earned.
    fn share(&self) -> f64 {
        match self.score.max {
            Some(max) if max > 0.0 => self.score.earned / max,
            _ => f64::from(self.verdict == Verdict::Ok),
        }
    }
}

impl<'a> Scorer<'a> {
    pub fn new(job: &'a Job) -> Self {
        let root = job.groups.len();
        let indices: HashMap<&str, usize> = job.groups.iter().map(|group| &*group.name).zip(0..).collect();
        let find = |name: &Option<String>| indices.get(name.as_deref()?).copied();
        let node = |scoring| Node {
            scoring,
            parent: None,
            requires: Vec::new(),
            ignored: false,
            parts: Vec::new(),
            cases: Vec::new(),
        };
        let mut nodes = Vec::with_capacity(root + 1);
        for (index, group) in job.groups.iter().enumerate() {
            nodes.push(Node {
                // A parent comes earlier, which rules circles out.
                parent: Some(find(&group.parent).filter(|parent| *parent < index).unwrap_or(root)),
                requires: group.requires.iter().filter_map(|name| indices.get(&**name).copied()).collect(),
                ignored: group.ignored,
                ..node(&group.scoring)
            });
        }
        nodes.push(node(&job.scoring));
        let case_nodes: Vec<usize> = job.cases.iter().map(|case| find(&case.group).unwrap_or(root)).collect();
        for (case, &first) in case_nodes.iter().enumerate() {
            let (mut next, mut new_part) = (Some(first), Some(Part::Case(case)));
            while let Some(index) = next {
                let node = &mut nodes[index];
                node.parts.extend(new_part);
                new_part = node.cases.is_empty().then_some(Part::Group(index));
                node.cases.push(case);
                next = node.parent;
            }
        }
        Self { job, nodes, case_nodes }
    }

    /// Why the case that follows `done` is not to be run, if it is not.
    pub fn reason_to_skip(&self, done: &[CaseOutcome]) -> Option<String> {
        if self.job.stop_on_failure && done.last().is_some_and(|case| case.verdict() != Verdict::Ok) {
            return Some("an earlier case failed".into());
        }
        let mut next = Some(self.case_nodes[done.len()]);
        while let Some(node) = next.map(|index| &self.nodes[index]) {
            let has_passed = |case: &usize| done.get(*case).is_none_or(|case| case.verdict() == Verdict::Ok);
            if let Some(required) = node.requires.iter().find(|group| !self.nodes[**group].cases.iter().all(has_passed))
            {
                return Some(format!("its group requires {}, which did not pass", self.job.groups[*required].name));
            }
            let mut ended = self.counted_parts(node).filter(|part| self.last_case(*part) < done.len());
            if node.scoring.stop_on_failure && ended.any(|part| self.mark(part, done).has_failed()) {
                return Some("an earlier case failed".into());
            }
            next = node.parent;
        }
        None
    }

    /// Gives `outcome` its groups, its score and its verdict. The error is the teacher's mistake.
    pub fn conclude(&self, outcome: &mut Outcome) -> Result<(), String> {
        for (index, node) in self.nodes.iter().enumerate() {
            let Mark { verdict, score } = self.mark(Part::Group(index), &outcome.cases);
            let group = self.job.groups.get(index);
            if let Some((low, high)) = node.scoring.range
                && verdict == Verdict::Ok
                && !(round(low)..=round(high)).contains(&score.earned)
            {
                let name = group.map_or("the run".into(), |group| format!("the group {}", group.name));
                return Err(format!("{name} has the score {}, outside its range of {low} to {high}", score.earned));
            }
            if let Some(group) = group {
                outcome.groups.push(GroupOutcome { name: group.name.clone(), verdict, score });
            } else {
                outcome.score = Some(score);
                // Where the compiler or an ignored group has kept cases from running, its failure is the verdict.
                outcome.overall = Some(verdict)
                    .filter(|_| verdict != Verdict::Skipped && outcome.cases.len() == self.job.cases.len());
            }
        }
        Ok(())
    }

    fn counted_parts(&self, node: &Node) -> impl Iterator<Item = Part> {
        node.parts.iter().copied().filter(|part| !matches!(part, Part::Group(index) if self.nodes[*index].ignored))
    }

    fn last_case(&self, part: Part) -> usize {
        match part {
            Part::Case(index) => index,
            Part::Group(index) => self.nodes[index].cases.last().copied().unwrap_or(0),
        }
    }

    /// A case that is not in `done` counts as skipped.
    fn mark(&self, part: Part, done: &[CaseOutcome]) -> Mark {
        match part {
            Part::Case(index) => {
                let verdict = done.get(index).map_or(Verdict::Skipped, CaseOutcome::verdict);
                let score = done.get(index).and_then(|case| case.score);
                Mark { verdict, score: score.unwrap_or_else(|| plain_score(self.job, &self.job.cases[index], verdict)) }
            }
            Part::Group(index) => {
                let node = &self.nodes[index];
                let parts: Vec<Mark> = self.counted_parts(node).map(|part| self.mark(part, done)).collect();
                Mark { verdict: combine_verdicts(node.scoring, &parts), score: combine_scores(node.scoring, &parts) }
            }
        }
    }
}

fn combine_verdicts(scoring: &Scoring, parts: &[Mark]) -> Verdict {
    let has = |verdict: &Verdict| parts.iter().any(|part| part.verdict == *verdict);
    let first_error = parts.iter().find(|part| part.has_failed()).map(|part| part.verdict);
    let error = match scoring.verdict {
        _ if scoring.accept_if_any && has(&Verdict::Ok) => return Verdict::Ok,
        VerdictRule::AlwaysAccept if first_error.is_some() || has(&Verdict::Ok) => return Verdict::Ok,
        VerdictRule::WorstError => SEVERITY.into_iter().find(has).or(first_error),
        VerdictRule::FirstError | VerdictRule::AlwaysAccept => first_error,
    };
    error.unwrap_or(if has(&Verdict::Skipped) { Verdict::Skipped } else { Verdict::Ok })
}

fn combine_scores(scoring: &Scoring, parts: &[Mark]) -> Score {
    // The parts that a group has skipped by its own rule have no say in it.
    let has_stopped = scoring.stop_on_failure && parts.iter().any(Mark::has_failed);
    let counted = || parts.iter().filter(|part| !has_stopped || part.verdict != Verdict::Skipped);
    let maxes: Option<Vec<f64>> = parts.iter().map(|part| part.score.max).collect();
    let max = maxes.map(|maxes| combine(scoring.score, maxes));
    let earned = combine(scoring.score, counted().map(|part| part.score.earned).collect());
    let mut score = match scoring.points {
        None => Score { earned, max: max.or(scoring.range.map(|(_, high)| high).filter(|high| high.is_finite())) },
        Some(points) => {
            let shares = counted().map(Mark::share).collect();
            let share = match (scoring.score, max) {
                (ScoreRule::Min | ScoreRule::Max, _) => combine(scoring.score, shares),
                (_, Some(max)) if max > 0.0 => earned / max,
                _ => combine(ScoreRule::Average, parts.iter().map(Mark::share).collect()),
            };
            Score { earned: share * points, max: Some(points) }
        }
    };
    if scoring.score == ScoreRule::All && parts.iter().any(|part| part.verdict != Verdict::Ok) {
        score.earned = 0.0;
    }
    Score { earned: round(score.earned), max: score.max.map(round) }
}

fn combine(rule: ScoreRule, values: Vec<f64>) -> f64 {
    let count = values.len() as f64;
    let values = values.into_iter();
    let combined = match rule {
        ScoreRule::Sum | ScoreRule::All => values.reduce(|a, b| a + b),
        ScoreRule::Average => values.reduce(|a, b| a + b).map(|sum| sum / count),
        ScoreRule::Min => values.reduce(f64::min),
        ScoreRule::Max => values.reduce(f64::max),
    };
    combined.unwrap_or(0.0)
}

fn round(score: f64) -> f64 {
    // A larger number has no digits there.
    if score.abs() < 1e6 { (score * PRECISION).round() / PRECISION } else { score }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};
    use crate::runs::job::{Group, Worth};

    fn group(name: &str, scoring: Scoring) -> Group {
        Group { name: name.into(), scoring, ..Group::default() }
    }

    /// Grades cases, each with its group, its points, and the verdict that it gets unless it is skipped.
    fn grade(scoring: Scoring, groups: Vec<Group>, cases: &[(&str, f64, Verdict)]) -> Outcome {
        let case = |&(group, points, _): &(&str, f64, Verdict)| Case {
            group: Some(group.into()),
            worth: Worth { points: Some(points), ..Worth::default() },
            ..Case::default()
        };
        let job = Job { cases: cases.iter().map(case).collect(), groups, scoring, ..Job::default() };
        let (scorer, mut outcome) = (Scorer::new(&job), Outcome::default());
        for (_, _, verdict) in cases {
            let mut case = CaseOutcome::default();
            case.step.judgement.verdict = scorer.reason_to_skip(&outcome.cases).map_or(*verdict, |_| Skipped);
            outcome.cases.push(case);
        }
        scorer.conclude(&mut outcome).unwrap();
        outcome
    }

    fn summary(outcome: &Outcome) -> (Verdict, f64, Option<f64>) {
        (outcome.verdict(), outcome.score.unwrap().earned, outcome.score.unwrap().max)
    }

    #[test]
    fn each_rule_combines_scores_with_and_without_points_of_its_own() {
        use ScoreRule::*;
        let cases = [("a", 1.0, Ok), ("a", 3.0, Ok), ("a", 4.0, WrongAnswer)];
        for (score, points, of_all, of_the_passed) in [
            (Sum, None, (4.0, 8.0), (4.0, 4.0)),
            (Sum, Some(10.0), (5.0, 10.0), (10.0, 10.0)),
            (All, None, (0.0, 8.0), (4.0, 4.0)),
            (All, Some(10.0), (0.0, 10.0), (10.0, 10.0)),
            (Min, None, (0.0, 1.0), (1.0, 1.0)),
            (Min, Some(10.0), (0.0, 10.0), (10.0, 10.0)),
            (Max, None, (3.0, 4.0), (3.0, 3.0)),
            (Average, None, (1.333333333, 2.666666667), (2.0, 2.0)),
        ] {
            let graded = |cases| {
                grade(Scoring::default(), vec![group("a", Scoring { score, points, ..Scoring::default() })], cases)
            };
            assert_eq!(summary(&graded(&cases)), (WrongAnswer, of_all.0, Some(of_all.1)), "{score:?}");
            assert_eq!(summary(&graded(&cases[..2])), (Ok, of_the_passed.0, Some(of_the_passed.1)), "{score:?}");
        }
    }

    #[test]
    fn a_failure_in_an_ignored_group_is_the_verdict_only_if_it_keeps_others_from_running() {
        let sample = Group { ignored: true, ..group("sample", Scoring::default()) };
        let cases = [("sample", 1.0, TimeLimit), ("secret", 5.0, Ok)];
        let graded = |requires: Vec<String>| {
            grade(
                Scoring::default(),
                vec![sample.clone(), Group { requires, ..group("secret", Scoring::default()) }],
                &cases,
            )
        };
        assert_eq!(summary(&graded(Vec::new())), (Ok, 5.0, Some(5.0)));
        assert_eq!(summary(&graded(vec!["sample".into()])), (TimeLimit, 0.0, Some(5.0)));
    }

    #[test]
    fn a_group_stops_at_a_part_that_failed_and_not_at_a_case_that_the_part_forgives() {
        let stops = Scoring { stop_on_failure: true, verdict: VerdictRule::WorstError, ..Scoring::default() };
        let forgives = Scoring { accept_if_any: true, ..Scoring::default() };
        let inner =
            Group { parent: Some("b".into()), ..group("c", Scoring { stop_on_failure: false, ..stops.clone() }) };
        let cases = [
            ("a", 1.0, WrongAnswer),
            ("a", 1.0, Ok),
            ("c", 1.0, WrongAnswer),
            ("c", 1.0, RuntimeError),
            ("b", 1.0, Ok),
            ("", 1.0, Ok),
        ];
        let outcome = grade(stops.clone(), vec![group("a", forgives), group("b", stops), inner], &cases);
        let verdicts: Vec<_> = outcome.cases.iter().map(CaseOutcome::verdict).collect();
        assert_eq!(verdicts, [WrongAnswer, Ok, WrongAnswer, RuntimeError, Skipped, Skipped]);
        assert_eq!(summary(&outcome), (RuntimeError, 1.0, Some(6.0)));
    }

    #[test]
    fn thirds_add_up() {
        let outcome = grade(Scoring::default(), Vec::new(), &[("", 100.0 / 3.0, Ok); 3]);
        assert_eq!(summary(&outcome), (Ok, 100.0, Some(100.0)));
    }
}
