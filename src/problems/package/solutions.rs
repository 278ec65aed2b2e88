//! Reads a package's `submissions`: solutions, with the verdicts that they must get.

use std::{fmt, ops::RangeInclusive};

use globset::{GlobBuilder, GlobMatcher};

use super::{
    archive::Archive,
    metadata::{Metadata, Timing},
    programs::{self, ProgramReader},
    yaml::Keys,
};
use crate::{
    languages::Catalogue,
    model::{InvalidField, run::Verdict},
    runs::job::File,
};

const FILE: &str = "submissions/submissions.yaml";
const EXPECTATION_KEYS: [&str; 5] = ["permitted", "required", "score", "message", "use_for_time_limit"];
const PARTIAL: &str = "partially_accepted";

type Checked<T> = Result<T, InvalidField>;

/// A package's solutions, in the order of their paths.
pub struct Solutions {
    pub list: Vec<Solution>,
    pub timing: Timing,
}

/// One file or folder in a folder of `submissions`.
pub struct Solution {
    /// From `submissions`, such as `accepted/sum.c`.
    pub path: String,
    pub files: Vec<File>,
    /// Its language's id, or the end of a sentence that says why it has none.
    pub language: Result<String, String>,
    /// The file or class that starts it, if the package names one.
    pub entry_point: Option<String>,
    /// It has none if its folder stands for no verdict.
    pub expectations: Vec<Expectation>,
}

/// The four verdicts that the format knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatVerdict {
    Ac,
    Wa,
    Tle,
    Rte,
}

/// What must hold for a solution's result, in all cases or in some.
#[derive(Clone, Debug, Default)]
pub struct Expectation {
    /// Matches the names of the cases or groups that it is about. Without it, it is about all.
    pub scope: Option<GlobMatcher>,
    /// Every case has one of these.
    pub permitted: Option<Vec<FormatVerdict>>,
    /// Some case has one of these.
    pub required: Option<Vec<FormatVerdict>>,
    pub score: Option<RangeInclusive<f64>>,
    /// It earns points, but not all.
    pub is_partial: bool,
    /// A part of the validator's message for some case.
    pub message: Option<String>,
    /// Without it, the verdicts tell.
    time_bound: Option<TimeBound>,
}

/// What a solution's time says about the time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeBound {
    Nothing,
    /// The limit is well above it.
    Lower,
    /// The limit is well below it.
    Upper,
}

impl FormatVerdict {
    const ALL: [Self; 4] = [Self::Ac, Self::Wa, Self::Tle, Self::Rte];

    /// `None` for a case that did not run.
    pub fn of(verdict: Verdict) -> Option<Self> {
        match verdict {
            Verdict::Ok => Some(Self::Ac),
            Verdict::WrongAnswer | Verdict::OutputLimit => Some(Self::Wa),
            Verdict::TimeLimit => Some(Self::Tle),
            Verdict::RuntimeError | Verdict::MemoryLimit => Some(Self::Rte),
            Verdict::CompileError | Verdict::Skipped => None,
        }
    }
}

impl fmt::Display for FormatVerdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_uppercase())
    }
}

impl Expectation {
    /// Whether it is about the case with this name.
    pub fn covers(&self, case: &str) -> bool {
        self.scope.as_ref().is_none_or(|scope| matches_or_inside(scope, case))
    }

    pub fn time_bound(&self) -> TimeBound {
        let implied = if self.required.as_deref() == Some(&[FormatVerdict::Tle]) {
            TimeBound::Upper
        } else if self.permitted.as_ref().is_some_and(|permitted| !permitted.contains(&FormatVerdict::Tle)) {
            TimeBound::Lower
        } else {
            TimeBound::Nothing
        };
        self.time_bound.unwrap_or(implied)
    }

    /// What a folder of `submissions` stands for.
    fn of_folder(folder: &str, is_legacy: bool) -> Option<Self> {
        use FormatVerdict::{Ac, Rte, Tle, Wa};
        let (permitted, required): (&[_], &[_]) = match folder {
            "accepted" => (&[Ac], &[Ac]),
            "wrong_answer" => (&[Ac, Wa], &[Wa]),
            "time_limit_exceeded" if is_legacy => (&[Ac, Wa, Tle], &[Tle]),
            "time_limit_exceeded" => (&[Ac, Tle], &[Tle]),
            "run_time_error" if is_legacy => (&FormatVerdict::ALL, &[Rte]),
            "run_time_error" => (&[Ac, Rte], &[Rte]),
            "rejected" => (&FormatVerdict::ALL, &[Wa, Tle, Rte]),
            "brute_force" => (&[Ac, Tle, Rte], &[Tle, Rte]),
            PARTIAL => (&FormatVerdict::ALL, &FormatVerdict::ALL),
            _ => return None,
        };
        Some(Self {
            permitted: Some(permitted.into()),
            required: (folder != "accepted").then(|| required.into()),
            is_partial: folder == PARTIAL,
            time_bound: (is_legacy && folder == "wrong_answer").then_some(TimeBound::Nothing),
            ..Self::default()
        })
    }

    /// Takes the keys that it has in `keys` over.
    fn with(mut self, keys: &mut Keys) -> Checked<Self> {
        self.permitted = verdicts(keys, "permitted")?.or(self.permitted);
        self.required = verdicts(keys, "required")?.or(self.required);
        self.message = keys.text("message")?;
        let bounds = [
            ("false", Some(TimeBound::Nothing)),
            ("true", None),
            ("lower", Some(TimeBound::Lower)),
            ("upper", Some(TimeBound::Upper)),
        ];
        self.time_bound = keys.choice("use_for_time_limit", &bounds)?.unwrap_or(self.time_bound);
        if let Some(words) = keys.words("score")? {
            self.score = match words.iter().map(|word| word.parse::<f64>()).collect::<Vec<_>>()[..] {
                [Ok(score)] => Some(score..=score),
                [Ok(low), Ok(high)] => Some(low..=high),
                _ => return Err(keys.invalid("score", "must be one number, or a list of two")),
            };
        }
        Ok(self)
    }
}

fn verdicts(keys: &mut Keys, key: &str) -> Checked<Option<Vec<FormatVerdict>>> {
    let Some(words) = keys.words(key)? else { return Ok(None) };
    let find =
        |word: &String| FormatVerdict::ALL.into_iter().find(|verdict| verdict.to_string().eq_ignore_ascii_case(word));
    words
        .iter()
        .map(find)
        .collect::<Option<_>>()
        .map(Some)
        .ok_or_else(|| keys.invalid(key, "must list some of AC, WA, TLE and RTE"))
}

/// One entry of `submissions.yaml`.
struct Rule {
    pattern: GlobMatcher,
    language: Option<String>,
    entry_point: Option<String>,
    expectations: Vec<Expectation>,
}

impl Solutions {
    pub fn read(archive: &mut Archive, catalogue: &Catalogue) -> Checked<Self> {
        let metadata = Metadata::read(archive)?;
        let rules = read_rules(archive, metadata.is_legacy)?;
        let (mut list, mut reader) = (Vec::new(), ProgramReader::new(&metadata.constants));
        for folder in archive.children("submissions") {
            // An entry with the folder's own name takes the place of what the folder stands for.
            let is_redefined = rules.iter().any(|rule| rule.pattern.glob().glob() == folder);
            let of_folder = Expectation::of_folder(&folder, metadata.is_legacy).filter(|_| !is_redefined);
            for name in archive.children(&format!("submissions/{folder}")) {
                let path = format!("{folder}/{name}");
                let files = reader.read(archive, &format!("submissions/{path}"))?;
                let own: Vec<&Rule> = rules.iter().filter(|rule| matches_or_inside(&rule.pattern, &path)).collect();
                let language = match own.iter().find_map(|rule| rule.language.as_ref()) {
                    Some(code) => programs::language_of_code(catalogue, code)
                        .ok_or_else(|| format!("is in {code}, which the catalogue lacks")),
                    None => programs::language_of_files(catalogue, &files),
                };
                list.push(Solution {
                    path,
                    files,
                    language: language.map(|language| language.id.clone()),
                    entry_point: own.iter().find_map(|rule| rule.entry_point.clone()),
                    expectations: of_folder
                        .iter()
                        .chain(own.iter().flat_map(|rule| &rule.expectations))
                        .cloned()
                        .collect(),
                });
            }
        }
        Ok(Self { list, timing: metadata.timing })
    }
}

fn read_rules(archive: &mut Archive, is_legacy: bool) -> Checked<Vec<Rule>> {
    let mut all = Keys::parse(FILE, &archive.text(FILE)?.unwrap_or_default())?;
    let mut rules = Vec::new();
    for pattern in all.names() {
        let mut keys = all.nested(&pattern)?;
        keys.skip(&["authors", "model_solution"]);
        let (language, entry_point) = (keys.text("language")?, keys.text("entrypoint")?);
        let of_folder = Expectation::of_folder(&pattern, is_legacy);
        let says_something = of_folder.is_some() || EXPECTATION_KEYS.iter().any(|key| keys.has(key));
        let whole = of_folder.unwrap_or_default().with(&mut keys)?;
        let mut expectations = Vec::from_iter(says_something.then_some(whole));
        for scope in keys.names() {
            let mut inner = keys.nested(&scope).map_err(|_| keys.invalid(&scope, "is unknown, or not supported"))?;
            expectations
                .push(Expectation { scope: Some(glob(&keys, &scope)?), ..Expectation::default() }.with(&mut inner)?);
            inner.finish()?;
        }
        rules.push(Rule { pattern: glob(&all, &pattern)?, language, entry_point, expectations });
    }
    Ok(rules)
}

fn glob(keys: &Keys, pattern: &str) -> Checked<GlobMatcher> {
    let glob = GlobBuilder::new(pattern.trim_end_matches('/')).literal_separator(true).build();
    Ok(glob.map_err(|error| keys.invalid(pattern, format!("is not a pattern: {}", error.kind())))?.compile_matcher())
}

/// Whether `pattern` matches `path`, or a folder that it lies in.
fn matches_or_inside(pattern: &GlobMatcher, path: &str) -> bool {
    pattern.is_match(path) || path.match_indices('/').any(|(slash, _)| pattern.is_match(&path[..slash]))
}
