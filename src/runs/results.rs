//! A problem's results: the latest run of each submission, as JSON or as CSV.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{error::RunError, offload::offload_if_large, service::Runs, submitter::Submitter};
use crate::{
    model::run::{RunSummary, Verdict},
    spool::Spooled,
    store::runs::Filter,
};

/// The most digits that a spreadsheet keeps of a number.
const MAX_DIGITS: usize = 15;
const PAGE_SIZE: u32 = 500;
/// The bound on the results that the server holds in memory for one answer.
const MAX_BYTES: usize = 64 << 20;
/// About what a run takes of that without its metadata, and what an empty cell takes.
const RUN_BYTES: usize = 512;
const CELL_BYTES: usize = 3;

/// A problem's submissions, in the order of their arrival.
#[derive(Serialize, ToSchema)]
pub struct ProblemResults {
    results: Vec<Row>,
}

/// A submission's latest run.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ProblemResult)]
pub struct Row {
    /// When the submission first arrived. A regraded run was queued later.
    #[schema(value_type = String, format = DateTime)]
    pub submitted_at: Timestamp,
    #[serde(flatten)]
    pub run: RunSummary,
}

/// The forms in which results are given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
}

impl Runs {
    /// The results of a problem's runs that `submitter` may read. They outlast the problem.
    pub async fn show_results(&self, submitter: &Submitter, id: &str, format: Format) -> Result<Spooled, RunError> {
        let problems = self.problems().await?;
        let _one_at_a_time = problems.turn(format!("results for {}", submitter.name)).await;
        let too_large = || {
            let advice = "`tidepool problems results` reads them page by page";
            RunError::Conflict(format!("the results have more than {MAX_BYTES} bytes: {advice}"))
        };
        let owner = (!submitter.is_admin).then(|| submitter.name.clone());
        let mut filter = Filter { owner, problem: Some(id.into()), limit: PAGE_SIZE, ..Filter::default() };
        let (mut runs, mut bytes) = (Vec::new(), 0);
        loop {
            let page = self.list(filter.clone()).await?;
            let metadata_bytes = |run: &RunSummary| serde_json::to_vec(&run.metadata).map_or(0, |json| json.len());
            bytes += page.runs.iter().map(|run| RUN_BYTES + metadata_bytes(run)).sum::<usize>();
            if bytes > MAX_BYTES {
                return Err(too_large());
            }
            runs.extend(page.runs);
            filter.before = page.next_cursor.and_then(|cursor| cursor.parse().ok());
            if filter.before.is_none() {
                break;
            }
        }
        if runs.is_empty() {
            // This tells a misspelt id from a problem without submissions.
            problems.get(&submitter.requester(), id).await?;
        }
        let room = self.spool().reserve(&submitter.name, bytes).await?;
        let body = offload_if_large(bytes, move || {
            let results = latest(runs);
            match format {
                Format::Json => Some(serde_json::to_vec(&ProblemResults { results }).expect("results are valid JSON")),
                Format::Csv if results.len() * metadata_names(&results).len() * CELL_BYTES > MAX_BYTES => None,
                Format::Csv => Some(csv(&results)),
            }
        });
        Ok(self.spool().keep(room, body.await.ok_or_else(too_large)?).await)
    }
}

/// Keeps the runs that nothing has replaced, in the order in which their submissions arrived. `runs` has the newest first.
pub fn latest(runs: Vec<RunSummary>) -> Vec<Row> {
    let (mut rows, mut first_arrivals) = (Vec::new(), HashMap::new());
    for run in runs.into_iter().rev() {
        let submitted_at = first_arrivals.remove(&run.id).unwrap_or(run.queued_at);
        match &run.retried_as {
            Some(next) => _ = first_arrivals.insert(next.clone(), submitted_at),
            None => rows.push(Row { submitted_at, run }),
        }
    }
    rows.sort_by_key(|row| row.submitted_at);
    rows
}

fn metadata_names(rows: &[Row]) -> BTreeSet<&String> {
    rows.iter().flat_map(|row| &row.run.metadata).flat_map(|metadata| metadata.keys()).collect()
}

/// Writes a spreadsheet. Its byte-order mark tells Excel that it is UTF-8.
pub fn csv(rows: &[Row]) -> Vec<u8> {
    const WRITTEN: &str = "rows of one length can be written to memory";
    let names = metadata_names(rows);
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer("\u{feff}".as_bytes().to_vec());
    let fixed =
        ["run", "key", "owner", "submittedAt", "status", "verdict", "score", "maxScore", "version"].map(str::to_owned);
    writer.write_record(fixed.into_iter().chain(names.iter().map(|name| format!("metadata.{name}")))).expect(WRITTEN);
    for Row { submitted_at, run } in rows {
        let number = |score: Option<f64>| score.map(|score| score.to_string()).unwrap_or_default();
        let fixed = [
            run.id.clone(),
            as_text(run.key.as_deref().unwrap_or_default()),
            as_text(&run.owner),
            format!("{submitted_at:.0}"),
            run.status.as_str().into(),
            run.verdict.map(Verdict::as_str).unwrap_or_default().into(),
            number(run.score),
            number(run.max_score),
            run.problem_version.clone().unwrap_or_default(),
        ];
        let value = |name: &&String| match run.metadata.as_ref().and_then(|metadata| metadata.get(*name)) {
            None | Some(Value::Null) => String::new(),
            Some(Value::Number(number)) => number.to_string(),
            Some(Value::String(text)) => as_text(text),
            Some(other) => as_text(&other.to_string()),
        };
        writer.write_record(fixed.into_iter().chain(names.iter().map(value))).expect(WRITTEN);
    }
    writer.into_inner().expect(WRITTEN)
}

/// Puts an apostrophe before a text that a spreadsheet would run as a formula, or change by reading it as a number.
fn as_text(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r', '\n']);
    let is_digits = text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_digit());
    let loses_digits = is_digits && (text.starts_with('0') || text.len() > MAX_DIGITS);
    if is_formula || loses_digits { format!("'{text}") } else { text.into() }
}
