//! The flags of a rehearsal, and the checked plan that is made from them.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::programs::Exercise;
use crate::{
    cli::client::Client,
    config::{self, SettingError},
    languages::Catalogue,
    model::EnvironmentId,
    runs::{LanguageList, ServedLanguage},
};

/// The most clicks that a plan may expect. Each is remembered, in about 100 bytes.
const MAX_CLICKS: f64 = 2e6;
const MAX_DURATION: Duration = Duration::from_secs(6 * 3600);
const MIN_THINK_TIME: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Rehearse {
    /// How many learners sit the exam
    #[arg(short = 'n', long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    learners: u32,
    /// The language in which they write
    #[arg(short, long, default_value = "python")]
    language: String,
    /// The environment [default: the first that serves the language]
    #[arg(short, long, value_name = "ID")]
    env: Option<EnvironmentId>,
    /// How long the exam lasts
    #[arg(short, long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    duration: Duration,
    /// The time over which the learners arrive [default: a quarter of the exam, at most 30s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    arrival: Option<Duration>,
    /// A learner's average time between an answer and the next click
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration)]
    think: Duration,
    /// The share of clicks that submit for grading; the others are Runs. With 100 nobody takes a lease
    #[arg(long, value_name = "PERCENT", default_value = "20", value_parser = percent)]
    graded: u32,
    /// The share of learners whose programs spin, flood, hog memory or fork
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    misbehave: u32,
    /// Every honest learner submits once more, at the moment when the exam ends
    #[arg(long)]
    hand_in: bool,
    /// The time limit of a Run, and of each case
    #[arg(short, long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    time_limit: Duration,
    /// A correct solution to use instead of the built-in program
    #[arg(long, value_name = "FILE")]
    source: Option<PathBuf>,
    /// Its cases, as for `runs submit`. A Run reads the first one's input
    #[arg(long, value_name = "FOLDER", requires = "source")]
    cases: Option<PathBuf>,
    /// The goal for 95% of claims
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    max_claim: Duration,
    /// The goal for 95% of Runs [default: 2s more than one takes alone]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_run: Option<Duration>,
    /// The goal for 95% of verdicts [default: 10s more than one takes alone]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_verdict: Option<Duration>,
    /// Picks the learners' think times
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Also write a report with plots to this file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

fn duration(text: &str) -> Result<Duration, String> {
    match <Duration as config::Value>::parse(text, "")? {
        time if time <= MAX_DURATION => Ok(time),
        _ => Err("must be at most 6h".into()),
    }
}

fn percent(text: &str) -> Result<u32, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|number| *number <= 100).ok_or("must be a whole percentage from 0 to 100")
}

/// The fields of an environment that a rehearsal needs.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Environment {
    pub id: EnvironmentId,
    pub memory_limit: u64,
    pub max_lease_time: Option<u32>,
}

/// What is played, and against what.
pub struct Plan {
    /// Marks this rehearsal's leases and runs, in their `metadata`.
    pub id: Uuid,
    pub server: String,
    pub is_admin: bool,
    pub environment: Environment,
    pub language: ServedLanguage,
    pub exercise: Exercise,
    pub learners: u32,
    /// How many of the learners misbehave.
    pub misbehaving: u32,
    pub graded_percent: u32,
    pub hand_in: bool,
    pub duration: Duration,
    pub arrival: Duration,
    pub think: Duration,
    pub time_limit: Duration,
    pub max_claim: Duration,
    pub max_run: Option<Duration>,
    pub max_verdict: Option<Duration>,
    pub seed: u64,
}

impl Plan {
    /// Checks the flags, and asks the server for the language and the environment.
    pub async fn new(flags: &Rehearse, client: &Client) -> anyhow::Result<Self> {
        let arrival = flags.arrival.unwrap_or((flags.duration / 4).min(Duration::from_secs(30)));
        check(flags, arrival).map_err(|problem| SettingError(problem.into()))?;
        let identity: Value = client.get("/whoami").await?;
        let language = find_language(client, &flags.language, flags.env).await?;
        let environment = client.get(&format!("/execution-environments/{}", language.execution_environment_id)).await?;
        let exercise = match &flags.source {
            Some(source) => Exercise::read(source, flags.cases.as_deref())?,
            None => Exercise::built_in(&language.id)
                .with_context(|| format!("there is no built-in program in {}; give one with --source", language.id))?,
        };
        Ok(Self {
            id: Uuid::new_v4(),
            server: client.request(Method::GET, "/").build()?.url().origin().ascii_serialization(),
            is_admin: identity["role"] == "admin",
            environment,
            language,
            exercise,
            learners: flags.learners,
            misbehaving: ((flags.learners * flags.misbehave + 50) / 100).min(flags.learners - 1),
            graded_percent: flags.graded,
            hand_in: flags.hand_in,
            duration: flags.duration,
            arrival,
            think: flags.think,
            time_limit: flags.time_limit,
            max_claim: flags.max_claim,
            max_run: flags.max_run,
            max_verdict: flags.max_verdict,
            seed: flags.seed,
        })
    }

    pub fn takes_leases(&self) -> bool {
        self.graded_percent < 100
    }

    pub fn submits(&self) -> bool {
        self.graded_percent > 0 || self.hand_in
    }

    /// How long a learner waits for an answer: three times the longest goal, and a minute past the time limit.
    pub fn answer_timeout(&self) -> Duration {
        let longest = self.max_claim.max(self.max_run.max(self.max_verdict).unwrap_or_default());
        (longest * 3).max(self.time_limit + Duration::from_secs(60))
    }
}

fn check(flags: &Rehearse, arrival: Duration) -> Result<(), &'static str> {
    if flags.think < MIN_THINK_TIME {
        Err("--think must be at least 50ms")
    } else if flags.time_limit < Duration::from_millis(100) {
        Err("--time-limit must be at least 100ms")
    } else if flags.duration < arrival + flags.think {
        Err("--duration must be at least --arrival plus --think, so that every learner gets to click")
    } else if f64::from(flags.learners) * flags.duration.div_duration_f64(flags.think) > MAX_CLICKS {
        Err("that would be more than 2 million clicks; lower --learners or --duration, or raise --think")
    } else if flags.misbehave == 100 {
        Err("--misbehave must be under 100, since only the honest learners are measured")
    } else {
        Ok(())
    }
}

/// Finds the language by its id or an alias, in `environment` or else in the first that serves it.
async fn find_language(
    client: &Client,
    name: &str,
    environment: Option<EnvironmentId>,
) -> anyhow::Result<ServedLanguage> {
    let mut served = client.get::<LanguageList>("/languages").await?.languages;
    served.retain(|language| environment.is_none_or(|id| id == language.execution_environment_id));
    let by_alias = Catalogue::load(None)?.find(name).map(|language| language.id.clone());
    let position = |id: &str| served.iter().position(|language| language.id.eq_ignore_ascii_case(id));
    if let Some(index) = position(name).or_else(|| position(by_alias.as_deref()?)) {
        return Ok(served.swap_remove(index));
    }
    let place = environment.map_or("this token's environments".into(), |id| format!("environment {id}"));
    bail!(
        "{name} is not served by {place}; `tidepool languages` lists what is, and an environment's `languages` sets it"
    )
}
