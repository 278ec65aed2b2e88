//! Brings the database to the present format.

use anyhow::{Context, anyhow, ensure};
use tokio_postgres::Client;

use super::connections::cause_of;

/// The scripts that lead to each format, starting from an empty schema.
const FORMATS: &[&[&str]] = &[&[include_str!("format_1.sql"), include_str!("../workers/format_1.sql")]];

/// Runs the missing scripts in one transaction. Processes that start together take turns, and the later ones find
/// nothing to do.
pub(super) async fn migrate(client: &Client) -> anyhow::Result<()> {
    let failed = |error| anyhow!(cause_of(error));
    let place = client.query_one("SELECT current_schema(), current_setting('server_encoding')", &[]).await;
    let place = place.map_err(failed)?;
    place
        .get::<_, Option<&str>>(0)
        .context("its search_path names no schema that exists and that this user may use")?;
    let encoding: &str = place.get(1);
    ensure!(["UTF8", "SQL_ASCII"].contains(&encoding), "its encoding is {encoding}, and must be UTF8");

    let turn = "BEGIN; SET LOCAL statement_timeout = 0;
                SELECT pg_advisory_xact_lock(hashtext('tidepool'), hashtext(current_schema()))";
    client.batch_execute(turn).await.map_err(failed)?;
    let (found, present) = (format_of(client).await.map_err(failed)?, FORMATS.len());
    let missing = FORMATS.get(found..);
    let missing = missing
        .with_context(|| format!("it has format {found}, and this release of Tidepool reads format {present}"))?;
    if !missing.is_empty() {
        let scripts = format!("{} UPDATE tidepool SET format = {present}", missing.concat().concat());
        client.batch_execute(&scripts).await.map_err(failed).context("its tables cannot be made")?;
    }
    client.batch_execute("COMMIT").await.map_err(failed)
}

async fn format_of(client: &Client) -> Result<usize, tokio_postgres::Error> {
    let table = "SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'tidepool'";
    if client.query_opt(table, &[]).await?.is_none() {
        return Ok(0);
    }
    Ok(client.query_one("SELECT format FROM tidepool", &[]).await?.get::<_, i64>(0) as usize)
}
