//! What an update checks in its trial runner: that a command starts, and which languages are there.

use std::{collections::BTreeMap, time::Duration};

use super::{
    agent_link::{AgentLink, Finished},
    machine::{TrialPlan, Versions},
    types::PoolError,
};
use crate::{
    link::{Command, ExitReason, LinkError},
    model::{ALL_LANGUAGES, EnvironmentSpec, LanguageProbe},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The shell's exit code for a program that it does not find.
const NOT_FOUND: u8 = 127;

/// Says why no command can start in the runner, if none can.
pub async fn try_command(link: &impl AgentLink) -> Result<Option<String>, LinkError> {
    let command = Command { line: "exit 0".into(), time_limit: Some(TIME_LIMIT), ..Command::default() };
    match link.run(command).await?.reason {
        ExitReason::NotStarted(cause) => Ok(Some(cause)),
        _ => Ok(None),
    }
}

/// Refuses a language that the catalogue lacks, and lists those that it has.
pub fn check_known(spec: &EnvironmentSpec, catalogue: &[LanguageProbe]) -> Result<(), PoolError> {
    let Some(unknown) = named(spec).find(|id| !catalogue.iter().any(|probe| probe.id == **id)) else { return Ok(()) };
    let known: Vec<&str> = catalogue.iter().map(|probe| probe.id.as_str()).collect();
    let known = known.join(", ");
    Err(PoolError::Invalid(format!(
        "languages: {unknown:?} is unknown; use {ALL_LANGUAGES} for all, or some of: {known}"
    )))
}

/// The probes of the languages that `spec` asks for.
pub fn wanted(spec: &EnvironmentSpec, catalogue: &[LanguageProbe]) -> Vec<LanguageProbe> {
    let is_wanted = |probe: &&LanguageProbe| spec.languages().iter().any(|id| id == ALL_LANGUAGES || *id == probe.id);
    catalogue.iter().filter(is_wanted).cloned().collect()
}

/// Runs the plan's probes as a learner's commands would run. They run one at a time, since the
/// runner has only its environment's memory.
pub async fn find_versions(link: &impl AgentLink, plan: &TrialPlan) -> Result<Versions, LinkError> {
    let env: Vec<_> = plan.environment.spec.variables().map(|(name, value)| (name.clone(), value.clone())).collect();
    let mut versions = Versions::new();
    for probe in &plan.probes {
        let command = Command {
            line: probe.command.clone(),
            env: env.clone(),
            time_limit: Some(TIME_LIMIT),
            ..Command::default()
        };
        let finished = link.run(command).await?;
        let version = version_of(&finished);
        if let Err(cause) = &version
            && finished.code != NOT_FOUND
        {
            tracing::info!(environment = %plan.environment.spec.id, language = probe.id, cause, "a language was not found");
        }
        versions.insert(probe.id.clone(), version);
    }
    Ok(versions)
}

fn version_of(finished: &Finished) -> Result<String, String> {
    let problem = match &finished.reason {
        ExitReason::NotStarted(cause) => format!("did not start: {cause}"),
        ExitReason::TimeLimit => format!("took more than {} s", TIME_LIMIT.as_secs()),
        _ if finished.code != 0 => format!("exited with code {}", finished.code),
        _ => match LanguageProbe::version(&finished.output) {
            Some(version) => return Ok(version),
            None => "printed no version".into(),
        },
    };
    let output = String::from_utf8_lossy(&finished.output);
    match output.lines().rfind(|line| !line.trim().is_empty()) {
        Some(line) => Err(format!("its version command {problem}, after {:?}", format!("{line:.200}"))),
        None => Err(format!("its version command {problem}")),
    }
}

/// Says which of the languages that `spec` names were not found, and why, if there are any.
pub fn missing(spec: &EnvironmentSpec, versions: &Versions) -> Option<String> {
    let is_named = |id: &String| named(spec).any(|name| name == id);
    let mut missing = Vec::new();
    for (id, version) in versions {
        if let (true, Err(cause)) = (is_named(id), version) {
            missing.push(format!("{id} ({cause})"));
        }
    }
    (!missing.is_empty()).then(|| format!("languages: the image lacks {}", missing.join(", ")))
}

/// The version of each language that was found.
pub fn found(versions: Versions) -> BTreeMap<String, String> {
    versions.into_iter().filter_map(|(id, version)| Some((id, version.ok()?))).collect()
}

fn named(spec: &EnvironmentSpec) -> impl Iterator<Item = &String> {
    spec.languages().iter().filter(|id| *id != ALL_LANGUAGES)
}
