//! `tidepool problems results`: the latest result of each submission, as a table or as CSV.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    cli::{
        client::Client,
        output,
        runs::{self, problem_path},
    },
    runs::{RunSummary, Verdict},
};

/// The most digits that a spreadsheet keeps of a number.
const MAX_DIGITS: usize = 15;

/// A submission's latest run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    /// When the submission first arrived. A regraded run was queued later.
    submitted_at: Timestamp,
    #[serde(flatten)]
    run: RunSummary,
}

pub async fn run(client: &Client, id: &str, as_csv: bool, as_json: bool) -> anyhow::Result<()> {
    let path = problem_path(id)?;
    let rows = latest(runs::list(client, &[("problem", Some(id))], usize::MAX).await?);
    if rows.is_empty() {
        // This tells a misspelt id from a problem without submissions.
        client.get::<Value>(&path).await?;
    }
    let ungraded = rows.iter().filter(|row| row.run.verdict.is_none()).count();
    if ungraded > 0 {
        eprintln!(
            "warning: {ungraded} of {} submissions have no grade, because they wait, failed or were cancelled",
            rows.len()
        );
    }
    if as_csv {
        output::line(String::from_utf8(csv(&rows)?)?.trim_end_matches('\n'));
    } else if as_json {
        output::json(&rows);
    } else {
        output::table(
            &["RUN", "KEY", "SUBMITTED", "RESULT", "SCORE", "VERSION", "METADATA"],
            rows.iter().map(table_row),
        );
    }
    Ok(())
}

/// Keeps the runs that nothing has replaced, in the order in which their submissions arrived. `runs` has the newest first.
fn latest(runs: Vec<RunSummary>) -> Vec<Row> {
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

fn table_row(Row { submitted_at, run }: &Row) -> Vec<String> {
    vec![
        run.id.clone(),
        run.key.clone().unwrap_or_default(),
        format!("{submitted_at:.0}"),
        run.verdict.map_or(run.status.as_str(), Verdict::as_str).into(),
        output::score(run.score, run.max_score),
        format!("{:.12}", run.problem_version.as_deref().unwrap_or_default()),
        run.metadata.clone().map(|metadata| format!("{:.60}", Value::Object(metadata).to_string())).unwrap_or_default(),
    ]
}

/// The byte-order mark tells Excel that the file is UTF-8.
fn csv(rows: &[Row]) -> anyhow::Result<Vec<u8>> {
    let names: BTreeSet<&String> =
        rows.iter().flat_map(|row| &row.run.metadata).flat_map(|metadata| metadata.keys()).collect();
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer("\u{feff}".as_bytes().to_vec());
    let fixed =
        ["run", "key", "owner", "submittedAt", "status", "verdict", "score", "maxScore", "version"].map(str::to_owned);
    writer.write_record(fixed.into_iter().chain(names.iter().map(|name| format!("metadata.{name}"))))?;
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
            Some(other) => as_text(&output::cell(other)),
        };
        writer.write_record(fixed.into_iter().chain(names.iter().map(value)))?;
    }
    Ok(writer.into_inner()?)
}

/// Puts an apostrophe before a text that a spreadsheet would run as a formula, or change by reading it as a number.
fn as_text(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r', '\n']);
    let is_digits = text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_digit());
    let loses_digits = is_digits && (text.starts_with('0') || text.len() > MAX_DIGITS);
    if is_formula || loses_digits { format!("'{text}") } else { text.into() }
}
