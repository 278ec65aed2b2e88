//! Groups and scores as `testdata.yaml` gives them: every folder is a group, and inherits key by key.

use std::collections::BTreeMap;

use super::{
    cases::{CaseEntries, SAMPLE},
    metadata::Metadata,
    yaml::Keys,
};
use crate::{
    model::InvalidField,
    runs::job::{CheckerScore, Group, Job, ScoreRule, Scoring, VerdictRule, Worth},
};

const MAX_GROUPS: usize = 1000;

type Checked<T> = Result<T, InvalidField>;

/// What applies to one folder.
#[derive(Clone)]
struct Rules {
    scoring: Scoring,
    ignores_sample: bool,
    worth: Worth,
}

/// Gives `job` its groups, and its cases their points. `cases` are those of the job, in the same order.
pub(super) fn apply(
    job: &mut Job,
    cases: &[CaseEntries],
    mut settings: BTreeMap<String, Keys>,
    metadata: &Metadata,
) -> Checked<()> {
    let checker_score = match metadata {
        Metadata { has_validator_scores: true, .. } => CheckerScore::Required,
        Metadata { is_legacy: false, is_scoring: true, .. } => CheckerScore::UpToPoints,
        _ => CheckerScore::Forbidden,
    };
    let usual = Rules {
        scoring: Scoring { verdict: VerdictRule::WorstError, stop_on_failure: true, ..Scoring::default() },
        ignores_sample: false,
        worth: Worth { checker_score, ..Worth::default() },
    };
    let root = usual.with(settings.remove(""), metadata)?;
    let mut known = BTreeMap::<&str, Rules>::new();
    for (case, entries) in job.cases.iter_mut().zip(cases) {
        let mut parent = None;
        for folder in entries.folders() {
            if !known.contains_key(folder) {
                if known.len() == MAX_GROUPS {
                    return Err(InvalidField::new(
                        format!("data/{folder}"),
                        format!("makes the groups more than {MAX_GROUPS}"),
                    ));
                }
                let rules = parent.map_or(&root, |parent| &known[parent]).with(settings.remove(folder), metadata)?;
                job.groups.push(Group {
                    name: folder.into(),
                    parent: parent.map(str::to_owned),
                    ignored: folder == SAMPLE && root.ignores_sample,
                    scoring: rules.scoring.clone(),
                    ..Group::default()
                });
                known.insert(folder, rules);
            }
            parent = Some(folder);
        }
        case.worth = parent.map_or(&root, |parent| &known[parent]).worth;
        case.group = parent.map(str::to_owned);
    }
    job.scoring = root.scoring;
    Ok(())
}

impl Rules {
    /// The rules of a folder inside this one, which may have settings of its own.
    fn with(&self, keys: Option<Keys>, metadata: &Metadata) -> Checked<Self> {
        let mut rules = self.clone();
        let Some(mut keys) = keys else { return Ok(rules) };
        if keys.choice("grading", &[("default", false), ("custom", true)])? == Some(true) {
            return Err(keys.invalid("grading", "custom is not supported; grader_flags cover sums, minimums and means"));
        }
        if let Some(stops) = keys.choice("on_reject", &[("break", true), ("continue", false)])? {
            rules.scoring.stop_on_failure = stops;
        }
        if let Some(flags) = keys.keywords("grader_flags")? {
            rules
                .set_flags(&flags)
                .map_err(|flag| keys.invalid("grader_flags", format!("has the unknown flag {flag:.64}")))?;
        }
        let (accepted, rejected, range) =
            (keys.number("accept_score")?, keys.number("reject_score")?, range(&mut keys)?);
        // The format gives a pass-fail problem no score, whatever these keys say.
        if metadata.is_scoring {
            rules.worth.points = accepted.or(rules.worth.points);
            rules.worth.rejected = rejected.unwrap_or(rules.worth.rejected);
            rules.scoring.range = range.or(rules.scoring.range);
        }
        keys.finish()?;
        Ok(rules)
    }

    /// Replaces all that the grader's flags decide. The error is a flag that is unknown.
    fn set_flags<'a>(&mut self, flags: &'a [String]) -> Result<(), &'a str> {
        let scoring = &mut self.scoring;
        scoring.score = ScoreRule::Sum;
        scoring.verdict = VerdictRule::WorstError;
        scoring.accept_if_any = false;
        self.ignores_sample = false;
        for flag in flags {
            match flag.as_str() {
                "worst_error" | "no_errors" => scoring.verdict = VerdictRule::WorstError,
                "first_error" => scoring.verdict = VerdictRule::FirstError,
                "always_accept" => scoring.verdict = VerdictRule::AlwaysAccept,
                "sum" => scoring.score = ScoreRule::Sum,
                "avg" => scoring.score = ScoreRule::Average,
                "min" => scoring.score = ScoreRule::Min,
                "max" => scoring.score = ScoreRule::Max,
                "accept_if_any_accepted" => scoring.accept_if_any = true,
                "ignore_sample" => self.ignores_sample = true,
                other => return Err(other),
            }
        }
        Ok(())
    }
}

fn range(keys: &mut Keys) -> Checked<Option<(f64, f64)>> {
    let Some(words) = keys.words("range")? else { return Ok(None) };
    match words.iter().map(|word| word.parse::<f64>()).collect::<Vec<_>>()[..] {
        [Ok(low), Ok(high)] if low <= high => Ok(Some((low, high))),
        _ => Err(keys.invalid("range", "must be two numbers, the lower one first")),
    }
}
