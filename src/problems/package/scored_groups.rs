//! Groups and scores as `test_group.yaml` gives them: `sample`, and `secret` with cases or with one level of groups.

use std::collections::BTreeMap;

use super::{
    cases::{CaseEntries, NEW_SETTINGS, SAMPLE, SECRET},
    metadata::Metadata,
    yaml::Keys,
};
use crate::{
    model::InvalidField,
    runs::job::{CheckerScore, Group, Job, ScoreRule, Scoring, Worth},
};

/// The keys that only this kind of groups has. Drafts of the format gather two of them under `scoring`.
pub(super) const KEYS: [&str; 4] = ["max_score", "score_aggregation", "require_pass", "scoring"];
const SECRET_SCORE: f64 = 100.0;
const AGGREGATIONS: [(&str, ScoreRule); 3] =
    [("pass-fail", ScoreRule::All), ("sum", ScoreRule::Sum), ("min", ScoreRule::Min)];

type Checked<T> = Result<T, InvalidField>;

/// How `secret` or one of its groups is scored.
struct Rules {
    /// `None` for no bound.
    max_score: Option<f64>,
    aggregation: ScoreRule,
    requires: Vec<String>,
}

/// Gives `job` its groups, and its cases their points. `cases` are those of the job, in the same order.
pub(super) fn apply(
    job: &mut Job,
    cases: &[CaseEntries],
    mut settings: BTreeMap<String, Keys>,
    metadata: &Metadata,
) -> Checked<()> {
    let has_groups = check_layout(cases, &settings)?;
    for (case, entries) in job.cases.iter_mut().zip(cases) {
        let depth = usize::from(has_groups && entries.folders().next() == Some(SECRET));
        case.group = entries.folders().nth(depth).map(str::to_owned);
        case.worth.checker_score = CheckerScore::Forbidden;
    }
    let mut names: Vec<String> = job.cases.iter().filter_map(|case| case.group.clone()).collect();
    names.dedup();
    if has_groups {
        names.insert(usize::from(names[0] == SAMPLE), SECRET.into());
    }
    let mut all_rules = BTreeMap::new();
    for name in names {
        let parent = name.contains('/').then(|| SECRET.to_owned());
        let mut group = Group { name, parent, ..Group::default() };
        if metadata.is_scoring && group.name == SAMPLE {
            set_worth(job, SAMPLE, |_| Worth {
                points: Some(0.0),
                rejected: 0.0,
                checker_score: CheckerScore::Ignored,
            });
        } else if metadata.is_scoring {
            let file = format!("data/{}/{NEW_SETTINGS}", group.name);
            let mut keys = settings.remove(&group.name).map_or_else(|| Keys::parse(&file, ""), Ok)?;
            let rules = Rules::take(&mut keys, group.name == SECRET)?;
            rules.check(&keys, &group.name, &all_rules, has_groups, job)?;
            keys.finish()?;
            rules.score(job, &mut group);
            all_rules.insert(group.name.clone(), rules);
        }
        job.groups.push(group);
    }
    for keys in settings.into_values() {
        if let Some(key) = KEYS.iter().find(|key| keys.has(key)) {
            return Err(keys.invalid(key, "is only for secret and its groups, in a problem of the type scoring"));
        }
        keys.finish()?;
    }
    check_total(&all_rules)
}

/// Tells whether `secret` is divided into groups.
fn check_layout(cases: &[CaseEntries], settings: &BTreeMap<String, Keys>) -> Checked<bool> {
    let is_group = |folder: &str| folder.strip_prefix("secret/").is_some_and(|rest| !rest.contains('/'));
    if let Some(folder) = settings.keys().find(|folder| folder.contains('/') && !is_group(folder)) {
        return Err(InvalidField::new(
            format!("data/{folder}"),
            "has settings, but only a folder directly in data/secret can be a group",
        ));
    }
    let has_groups = settings.keys().any(|folder| is_group(folder));
    let is_outside = |case: &&CaseEntries| {
        case.folders().next() == Some(SECRET)
            && case.folders().nth(1).is_none_or(|folder| !settings.contains_key(folder))
    };
    match cases.iter().find(is_outside) {
        Some(case) if has_groups => Err(InvalidField::new(
            &case.input,
            format!("is in no folder with a {NEW_SETTINGS}, though data/secret has groups"),
        )),
        _ => Ok(has_groups),
    }
}

/// Refuses groups that together could earn more than `secret` may.
fn check_total(all_rules: &BTreeMap<String, Rules>) -> Checked<()> {
    let Some(Rules { max_score: Some(max), aggregation: ScoreRule::Sum, .. }) = all_rules.get(SECRET) else {
        return Ok(());
    };
    let total: f64 =
        all_rules.iter().filter(|(name, _)| *name != SECRET).filter_map(|(_, rules)| rules.max_score).sum();
    if total > max + 1e-6 {
        return Err(InvalidField::new(
            "data/secret",
            format!("has a max_score of {max}, and its groups add up to {total}"),
        ));
    }
    Ok(())
}

/// Gives each case of a group the worth that follows from their number.
fn set_worth(job: &mut Job, group: &str, worth: impl Fn(f64) -> Worth) {
    let mut own: Vec<_> = job.cases.iter_mut().filter(|case| case.group.as_deref() == Some(group)).collect();
    let worth = worth(own.len() as f64);
    own.iter_mut().for_each(|case| case.worth = worth);
}

impl Rules {
    fn take(keys: &mut Keys, is_secret: bool) -> Checked<Self> {
        let mut draft = keys.nested("scoring")?;
        let max_score =
            match keys.text("max_score")?.or(draft.text("score")?) {
                None => is_secret.then_some(SECRET_SCORE),
                Some(text) if text.eq_ignore_ascii_case("unbounded") => None,
                Some(text) => {
                    let score = text.parse().ok().filter(|score| (0.0..=1e9).contains(score));
                    Some(score.ok_or_else(|| {
                        keys.invalid("max_score", "must be unbounded, or a number from 0 to 1000000000")
                    })?)
                }
            };
        let aggregation =
            keys.choice("score_aggregation", &AGGREGATIONS)?.or(draft.choice("aggregation", &AGGREGATIONS)?);
        draft.finish()?;
        let usual = if is_secret { ScoreRule::Sum } else { ScoreRule::All };
        Ok(Self {
            max_score,
            aggregation: aggregation.unwrap_or(usual),
            requires: keys.words("require_pass")?.unwrap_or_default(),
        })
    }

    /// Checks the rules of the group `name` against those of the `earlier` ones.
    fn check(
        &self,
        keys: &Keys,
        name: &str,
        earlier: &BTreeMap<String, Self>,
        has_groups: bool,
        job: &Job,
    ) -> Checked<()> {
        let secret = earlier.get(SECRET);
        if self.max_score.is_none() {
            if self.aggregation == ScoreRule::All || secret.is_some_and(|secret| secret.max_score.is_some()) {
                return Err(keys.invalid(
                    "max_score",
                    "needs a number, unless secret is unbounded and the group is not pass-fail",
                ));
            }
            let has_cases = name != SECRET || !has_groups;
            if has_cases && job.checkers.is_empty() && job.interactor.is_none() {
                return Err(
                    keys.invalid("max_score", "is unbounded, which needs an output validator to give the scores")
                );
            }
        }
        if secret.is_some_and(|secret| secret.aggregation == ScoreRule::All) && self.aggregation != ScoreRule::All {
            return Err(keys.invalid("score_aggregation", "must be pass-fail, since that of secret is"));
        }
        let is_earlier = |required: &str| required == SAMPLE || required != SECRET && earlier.contains_key(required);
        match self.requires.iter().find(|required| !is_earlier(required)) {
            Some(required) => Err(keys
                .invalid("require_pass", format!("has {required:.255}, which is neither sample nor an earlier group"))),
            None => Ok(()),
        }
    }

    fn score(&self, job: &mut Job, group: &mut Group) {
        // A package may have no samples, and then there is nothing to pass.
        let exists = |name: &&String| job.groups.iter().any(|group| group.name == **name);
        group.requires = self.requires.iter().filter(exists).cloned().collect();
        let points = self.max_score.filter(|_| self.aggregation == ScoreRule::All);
        group.scoring = Scoring { score: self.aggregation, points, ..Scoring::default() };
        set_worth(job, &group.name, |count| {
            let (points, checker_score) = match (self.aggregation, self.max_score) {
                (ScoreRule::All, _) => (None, CheckerScore::Forbidden),
                (_, None) => (None, CheckerScore::Required),
                (ScoreRule::Sum, Some(max)) => (Some(max / count), CheckerScore::UpToPoints),
                (_, max) => (max, CheckerScore::UpToPoints),
            };
            Worth { points, rejected: 0.0, checker_score }
        });
    }
}
