//! `tidepool problems results`: the latest result of each submission, as a table or as CSV.

use serde_json::Value;

use crate::{
    cli::{
        client::Client,
        output,
        runs::{self, problem_path},
    },
    runs::{
        Verdict,
        results::{Row, csv, latest},
    },
};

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
        output::bytes(&csv(&rows));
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
