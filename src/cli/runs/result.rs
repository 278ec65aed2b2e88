//! Waits for a run, and turns its result into output and an exit code.

use std::process::ExitCode;

use serde::Deserialize;
use serde_json::Value;

use super::show;
use crate::{
    cli::{client::Client, output},
    runs::{Run, RunStatus, Verdict},
};

/// The run was graded, and its verdict is not `ok`.
pub const NOT_OK: u8 = 4;

pub fn print_accepted(accepted: &Value, json: bool) {
    if json { output::json(accepted) } else { output::line(output::cell(&accepted["id"])) }
}

/// Waits until the run has ended, and returns it.
pub async fn ended(client: &Client, id: &str) -> anyhow::Result<Value> {
    let _spinner = output::spinner(format!("waiting for run {id}"));
    loop {
        let run: Value = client.get(&format!("/runs/{id}?wait=true")).await.map_err(|error| {
            // The run is not lost with the connection.
            error.context(format!("cannot wait for the run; try `tidepool runs show --wait {id}`"))
        })?;
        if RunStatus::deserialize(&run["status"])?.has_ended() {
            return Ok(run);
        }
    }
}

/// Prints a run, and returns the exit code for its verdict.
pub fn report(answer: &Value, json: bool) -> anyhow::Result<ExitCode> {
    let run = Run::deserialize(answer)?;
    if json {
        output::json(answer);
    } else {
        show::run(&run);
    }
    Ok(match run.summary.verdict {
        Some(Verdict::Ok) => ExitCode::SUCCESS,
        Some(_) => NOT_OK.into(),
        None => ExitCode::FAILURE,
    })
}
