//! `tidepool rehearse`: plays an exam against a server, and says whether it would hold.

mod actions;
mod cause;
mod diagnosis;
mod exam;
mod html;
mod monitor;
mod plan;
mod plot;
mod programs;
mod recording;
mod report;
mod resources;
mod text;

use std::{fs, path::Path, process::ExitCode, sync::Arc};

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use self::plan::Rehearse;
use self::{
    exam::Exam,
    plan::Plan,
    recording::Recording,
    report::{Outcome, Report},
    resources::Resources,
};
use super::{client::Client, output};

/// The exit code for an exam that would not hold.
const WOULD_NOT_HOLD: u8 = 4;

pub async fn run(flags: Rehearse, json: bool) -> anyhow::Result<ExitCode> {
    // Each learner takes up to two connections.
    crate::backend::raise_descriptor_limit();
    let client = Client::connect()?;
    let plan = Arc::new(Plan::new(&flags, &client).await?);
    let resources = Arc::new(Resources::new(client.clone(), plan.clone()));
    let mut signals = Signals::listen()?;

    let played = play(&client, &plan, &resources, flags.html.as_deref(), &mut signals).await;
    let spinner = output::spinner("cleaning up; Ctrl-C leaves at once");
    let cleaned = tokio::select! {
        cleaned = resources.remove_all() => cleaned,
        _ = signals.next() => Err(anyhow::anyhow!("it was interrupted")),
    };
    drop(spinner);
    let cleaned = cleaned.with_context(|| resources.leftovers()).inspect_err(output::error).is_ok();

    let (recording, interrupted) = played?;
    let Some(recording) = recording else { return Ok(interrupted.unwrap_or(ExitCode::FAILURE)) };
    let report = Report::new(&plan, &recording, interrupted.is_some(), cleaned);
    if json {
        output::json(&report);
    } else {
        text::print(&report);
    }
    if let Some(path) = &flags.html {
        fs::write(path, html::page(&report)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(match report.outcome {
        Outcome::Interrupted => interrupted.unwrap_or(ExitCode::FAILURE),
        Outcome::Fails => WOULD_NOT_HOLD.into(),
        Outcome::Holds if cleaned => ExitCode::SUCCESS,
        Outcome::Holds => ExitCode::FAILURE,
    })
}

/// Plays the exam. Returns its recording if it began, and the exit code for a signal that cut it short.
async fn play(
    client: &Client,
    plan: &Arc<Plan>,
    resources: &Arc<Resources>,
    html: Option<&Path>,
    signals: &mut Signals,
) -> anyhow::Result<(Option<Recording>, Option<ExitCode>)> {
    let exam = tokio::select! {
        exam = Exam::prepare(client.clone(), plan.clone(), resources.clone()) => Arc::new(exam?),
        code = signals.next() => return Ok((None, Some(code))),
    };
    if let Some(path) = html {
        // A path that cannot be written fails now, and not after an hour's exam.
        let file = fs::OpenOptions::new().create(true).append(true).open(path);
        file.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let interrupted = tokio::select! {
        () = exam.play() => None,
        code = signals.next() => Some(code),
    };
    Ok((Some(exam.recording()), interrupted))
}

/// The signals that end a rehearsal early.
struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Waits for a signal, and returns the exit code that a shell would give for it.
    async fn next(&mut self) -> ExitCode {
        let number = tokio::select! {
            _ = self.interrupt.recv() => libc::SIGINT,
            _ = self.terminate.recv() => libc::SIGTERM,
            _ = self.hangup.recv() => libc::SIGHUP,
        };
        ExitCode::from(128 + number as u8)
    }
}
