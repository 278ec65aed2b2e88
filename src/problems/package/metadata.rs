//! Reads `problem.yaml`.

use serde_json::Value;

use super::{
    archive::Archive,
    constants::Constants,
    listing::TIME_LIMIT_FILE,
    yaml::{Keys, scalar},
};
use crate::model::{InvalidField, Megabytes};

pub(super) const FILE: &str = "problem.yaml";
const DOMJUDGE_FILE: &str = "domjudge-problem.ini";
const MAX_NAME_CHARS: usize = 200;
const MAX_PASSES: f64 = 100.0;
/// The keys that credit and describe a problem.
const DESCRIPTIVE: [&str; 10] = [
    "uuid",
    "version",
    "author",
    "credits",
    "source",
    "source_url",
    "license",
    "rights_owner",
    "embargo_until",
    "keywords",
];

type Checked<T> = Result<T, InvalidField>;

/// What `problem.yaml` says about judging. Drafts mix the keys of both versions, so both are read.
#[derive(Debug, Default)]
pub(super) struct Metadata {
    pub is_legacy: bool,
    pub name: Option<String>,
    pub is_scoring: bool,
    pub is_interactive: bool,
    pub is_multi_pass: bool,
    /// `validation` says `custom`.
    pub has_custom_validation: bool,
    /// `validation` says `score`.
    pub has_validator_scores: bool,
    pub validator_flags: Vec<String>,
    /// The format's codes; `None` for all.
    pub languages: Option<Vec<String>>,
    pub allow_file_writing: Option<bool>,
    pub constants: Constants,
    pub limits: Limits,
    pub timing: Timing,
}

/// The limits that a package gives. Times are in seconds.
#[derive(Debug, Default)]
pub(super) struct Limits {
    /// With the file and key that give it.
    pub time: Option<(&'static str, f64)>,
    pub memory: Option<Megabytes>,
    pub output_bytes: Option<u64>,
    pub code_bytes: Option<u64>,
    pub compilation_time: Option<f64>,
    pub compilation_memory: Option<Megabytes>,
    pub validation_time: Option<f64>,
    pub validation_memory: Option<Megabytes>,
    pub has_validation_output: bool,
    pub passes: Option<u32>,
}

/// How a time limit follows from the times of a package's solutions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// The limit is at least this many times the time of the slowest solution that may not time out.
    pub multiplier: f64,
    /// The limit is a multiple of this many seconds.
    pub resolution: f64,
    /// A solution that must time out does so at this many times the limit, too.
    pub margin: f64,
}

impl Timing {
    /// The time limit for a package whose slowest good solution takes `seconds`.
    pub fn limit_for(&self, seconds: f64) -> f64 {
        // Without the slack, 0.6 s times 5 would be rounded up to 4 s.
        let steps = (seconds * self.multiplier / self.resolution - 1e-9).ceil().max(1.0);
        (steps * self.resolution * 1000.0).round().max(1.0) / 1000.0
    }
}

impl Metadata {
    /// A package without the file has all the defaults.
    pub fn read(archive: &mut Archive) -> Checked<Self> {
        let mut keys = Keys::parse(FILE, &archive.text(FILE)?.unwrap_or_default())?;
        let versions = [
            ("legacy", true),
            ("legacy-icpc", true),
            ("2025-09", false),
            ("2025-09-draft", false),
            ("2023-07", false),
            ("2023-07-draft", false),
        ];
        let mut metadata = Self {
            is_legacy: keys.choice("problem_format_version", &versions)?.unwrap_or(true),
            name: keys.take("name").and_then(|name| title(&name)),
            validator_flags: keys.words("validator_flags")?.unwrap_or_default(),
            languages: keys.keywords("languages")?.filter(|codes| *codes != ["all"]),
            allow_file_writing: keys.flag("allow_file_writing")?,
            constants: Constants::read(keys.nested("constants")?)?,
            ..Self::default()
        };
        metadata.read_kind(&mut keys)?;
        metadata.read_limits(keys.nested("limits")?)?;
        for key in ["grading", "scoring"] {
            let mut grading = keys.nested(key)?;
            if grading.choice("objective", &[("max", false), ("min", true)])? == Some(true) {
                return Err(grading.invalid("objective", "min is not supported: a higher score is the better one"));
            }
            grading.skip(&["show_test_data_groups"]);
            grading.finish()?;
        }
        keys.skip(&DESCRIPTIVE);
        keys.finish()?;
        if metadata.limits.time.is_none() {
            metadata.limits.time = kept_time_limit(archive)?;
        }
        Ok(metadata)
    }

    fn read_kind(&mut self, keys: &mut Keys) -> Checked<()> {
        let kinds = keys.keywords("type")?.unwrap_or_default();
        for kind in &kinds {
            match kind.as_str() {
                "pass-fail" if kinds.contains(&"scoring".into()) => {
                    return Err(keys.invalid("type", "cannot be both pass-fail and scoring"));
                }
                "pass-fail" => {}
                "scoring" => self.is_scoring = true,
                "interactive" => self.is_interactive = true,
                "multi-pass" => self.is_multi_pass = true,
                other => return Err(keys.invalid("type", format!("{other:.64} is not supported"))),
            }
        }
        for word in keys.keywords("validation")?.unwrap_or_default() {
            match word.as_str() {
                "default" => {}
                "custom" => self.has_custom_validation = true,
                "interactive" => self.is_interactive = true,
                "multi-pass" => self.is_multi_pass = true,
                "score" if self.is_scoring => self.has_validator_scores = true,
                "score" => return Err(keys.invalid("validation", "score needs the type scoring")),
                other => return Err(keys.invalid("validation", format!("{other:.64} is not supported"))),
            }
        }
        Ok(())
    }

    fn read_limits(&mut self, mut keys: Keys) -> Checked<()> {
        let mut multipliers = keys.nested("time_multipliers")?;
        let (usual_multiplier, usual_margin) = if self.is_legacy { (5.0, 2.0) } else { (2.0, 1.5) };
        self.timing = Timing {
            multiplier: multipliers
                .positive("ac_to_time_limit")?
                .or(keys.positive("time_multiplier")?)
                .unwrap_or(usual_multiplier),
            margin: multipliers
                .positive("time_limit_to_tle")?
                .or(keys.positive("time_safety_margin")?)
                .unwrap_or(usual_margin),
            resolution: keys.positive("time_resolution")?.unwrap_or(1.0),
        };
        multipliers.finish()?;
        let passes = keys.number("validation_passes")?;
        if passes.is_some_and(|passes| !self.is_multi_pass || !(2.0..=MAX_PASSES).contains(&passes)) {
            return Err(keys.invalid(
                "validation_passes",
                format!("needs the type multi-pass, and must be from 2 to {MAX_PASSES}"),
            ));
        }
        self.limits = Limits {
            time: keys.positive("time_limit")?.map(|seconds| ("problem.yaml: limits.time_limit", seconds)),
            memory: megabytes(&mut keys, "memory")?,
            output_bytes: keys.positive("output")?.map(|mebibytes| (mebibytes * 1_048_576.0).ceil() as u64),
            code_bytes: keys.positive("code")?.map(|kibibytes| (kibibytes * 1024.0).ceil() as u64),
            compilation_time: keys.positive("compilation_time")?,
            compilation_memory: megabytes(&mut keys, "compilation_memory")?,
            validation_time: keys.positive("validation_time")?,
            validation_memory: megabytes(&mut keys, "validation_memory")?,
            has_validation_output: keys.positive("validation_output")?.is_some(),
            passes: passes.map(|passes| passes as u32),
        };
        keys.finish()
    }
}

fn megabytes(keys: &mut Keys, key: &str) -> Checked<Option<Megabytes>> {
    match keys.number(key)? {
        Some(amount) if amount < 4.0 => Err(keys.invalid(key, "must be at least 4 MiB")),
        amount => Ok(amount.map(|amount| Megabytes(amount.ceil() as u32))),
    }
}

/// The name, or of several the English one.
fn title(name: &Value) -> Option<String> {
    let one = name.as_object().and_then(|names| names.get("en").or_else(|| names.values().next())).unwrap_or(name);
    scalar(one).map(|text| text.chars().take(MAX_NAME_CHARS).collect())
}

/// The time limit that a tool has kept beside `problem.yaml`.
fn kept_time_limit(archive: &mut Archive) -> Checked<Option<(&'static str, f64)>> {
    let of_domjudge = archive.text(DOMJUDGE_FILE)?.and_then(|text| {
        let mut settings = text.lines().filter_map(|line| line.split_once('='));
        let (_, value) = settings.find(|(key, _)| key.trim().eq_ignore_ascii_case("timelimit"))?;
        Some((DOMJUDGE_FILE, value.trim().trim_matches(['\'', '"']).to_owned()))
    });
    let Some((file, text)) = archive.text(TIME_LIMIT_FILE)?.map(|text| (TIME_LIMIT_FILE, text)).or(of_domjudge) else {
        return Ok(None);
    };
    let seconds =
        text.trim().parse().map_err(|_| InvalidField::new(file, "must give a number of seconds such as 2.5"))?;
    Ok(Some((file, seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_limit_is_rounded_up_to_the_resolution() {
        let limit = |multiplier, resolution, seconds| Timing { multiplier, resolution, margin: 2.0 }.limit_for(seconds);
        assert_eq!([0.0, 0.2, 0.201, 0.6].map(|seconds| limit(5.0, 1.0, seconds)), [1.0, 1.0, 2.0, 3.0]);
        assert_eq!([0.01, 0.15, 0.16].map(|seconds| limit(2.0, 0.1, seconds)), [0.1, 0.3, 0.4]);
    }
}
