//! What clients read of problems.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{error::ProblemError, service::Problems, stored::Requester};
use crate::{
    model::{Environment, EnvironmentId, Megabytes},
    runs::job::{Data, Job},
    store::problems::ProblemRecord,
};

/// The problems that a token may submit to, in the order of their ids.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ProblemList {
    pub problems: Vec<ProblemSummary>,
}

/// A problem without its content.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProblemSummary {
    pub id: String,
    /// The SHA-256 of all that decides its grades.
    pub version: String,
    /// A package's title.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The name of the token that made it.
    pub owner: String,
    /// For the owner and admins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_with: Option<Vec<String>>,
    pub case_count: usize,
    /// The size of its data.
    pub bytes: u64,
    /// When this version was stored.
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

/// A problem, with what a submission must know. Times are in seconds.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProblemDetails {
    #[serde(flatten)]
    pub summary: ProblemSummary,
    /// `null` if the submission's language chooses it.
    pub execution_environment_id: Option<EnvironmentId>,
    /// The languages that it takes; any if the list is empty.
    pub languages: Vec<String>,
    /// It has a command of its own, so a submission needs no language.
    pub has_command: bool,
    /// Patterns for the files that a submission may bring; `null` for any.
    pub accept: Option<Vec<String>>,
    pub judged_by: JudgedBy,
    pub time_limit: f64,
    pub cpu_time_limit: Option<f64>,
    /// The package gives no time limit, and none has been set since.
    pub has_default_time_limit: bool,
    /// `null` if the environment decides.
    pub memory_limit: Option<Megabytes>,
    /// The values that do not apply as they are written.
    pub warnings: Vec<String>,
    /// For the owner and admins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cases: Option<Vec<ProblemCase>>,
}

/// What decides a case's verdict.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JudgedBy {
    Comparison,
    Checker,
    Interactor,
    Report,
}

/// A case without its data.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProblemCase {
    pub name: String,
    pub group: Option<String>,
    pub hidden: bool,
    pub stdin_bytes: u64,
    pub expected_output_bytes: Option<u64>,
}

/// One of the two texts of a case.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum CasePart {
    Stdin,
    ExpectedOutput,
}

impl Problems {
    pub async fn list(&self, requester: &Requester) -> Result<ProblemList, ProblemError> {
        let records = self.records().await?.lock();
        let readable = records.current.iter().filter_map(|(id, record)| Some((id, record.as_ref().ok()?)));
        let usable = readable.filter(|(_, record)| requester.may_use(record));
        Ok(ProblemList { problems: usable.map(|(id, record)| summary(id, record, requester)).collect() })
    }

    /// Describes a problem. `environments` are those of the requester.
    pub async fn details(
        &self,
        requester: &Requester,
        id: &str,
        environments: &[Arc<Environment>],
    ) -> Result<ProblemDetails, ProblemError> {
        let problem = self.get(requester, id).await?;
        let (definition, task) = (&problem.definition, &problem.definition.task);
        let cases = task.job.cases.iter().map(|case| ProblemCase {
            name: case.name.clone(),
            group: case.group.clone(),
            hidden: case.hidden,
            stdin_bytes: case.stdin.len(),
            expected_output_bytes: case.expected.as_ref().map(Data::len),
        });
        Ok(ProblemDetails {
            summary: summary(id, &problem.record, requester),
            execution_environment_id: task.environment,
            languages: task.languages.clone(),
            has_command: !task.job.run.command.is_empty(),
            accept: task.accept.clone(),
            judged_by: JudgedBy::of(&task.job),
            time_limit: task.job.run.time_limit.as_secs_f64(),
            cpu_time_limit: task.job.run.cpu_time_limit.map(|limit| limit.as_secs_f64()),
            has_default_time_limit: definition.has_default_time_limit,
            memory_limit: task.job.memory_limit,
            warnings: definition.warnings(environments),
            cases: requester.owns(&problem.record).then(|| cases.collect()),
        })
    }

    /// Gives the size and the bytes of one part of a case. `number` counts from 1.
    pub async fn case_data(
        &self,
        requester: &Requester,
        id: &str,
        number: usize,
        part: CasePart,
    ) -> Result<(u64, BoxStream<'static, io::Result<Bytes>>), ProblemError> {
        let problem = self.get(requester, id).await?;
        problem.require_owner(requester)?;
        let case = number.checked_sub(1).and_then(|index| problem.definition.task.job.cases.get(index));
        let data = case.and_then(|case| match part {
            CasePart::Stdin => Some(&case.stdin),
            CasePart::ExpectedOutput => case.expected.as_ref(),
        });
        self.stream(data.ok_or(ProblemError::UnknownCase)?).await
    }

    /// Gives the size and the bytes of a problem's data.
    pub async fn stream(&self, data: &Data) -> Result<(u64, BoxStream<'static, io::Result<Bytes>>), ProblemError> {
        match data {
            Data::Inline(bytes) => Ok((bytes.len() as u64, futures_util::stream::iter([Ok(bytes.clone())]).boxed())),
            Data::Blob(blob) => Ok((blob.size, self.0.blobs.stream(blob).await?)),
        }
    }
}

fn summary(id: &str, record: &ProblemRecord, requester: &Requester) -> ProblemSummary {
    ProblemSummary {
        id: id.into(),
        version: record.definition.id.to_string(),
        name: record.name.clone(),
        owner: record.owner.clone(),
        shared_with: requester.owns(record).then(|| record.shared_with.clone()),
        case_count: record.case_count,
        bytes: record.bytes,
        updated_at: record.updated_at,
    }
}

impl JudgedBy {
    pub fn of(job: &Job) -> Self {
        if job.interactor.is_some() {
            Self::Interactor
        } else if !job.checkers.is_empty() {
            Self::Checker
        } else if job.report.is_some() {
            Self::Report
        } else {
            Self::Comparison
        }
    }
}
