//! Watches the server's pool and queue, and shows the exam's progress.

use std::{
    io::{IsTerminal, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{
    cause::Cause,
    plan::Plan,
    recording::{QueueSample, Recording, Sample, Step},
};
use crate::cli::client::Client;

const SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the pool may take to replace the runners that the lone learner has used.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The time between two lines of progress, where there is no terminal for a bar.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Monitor {
    client: Client,
    plan: Arc<Plan>,
}

impl Monitor {
    pub fn new(client: Client, plan: Arc<Plan>) -> Self {
        Self { client, plan }
    }

    pub async fn sample(&self) -> Sample {
        let status = format!("/execution-environments/{}/status", self.plan.environment.id);
        let (pool, queue) = tokio::join!(self.get(&status), self.queue());
        Sample { pool, queue, ..Sample::default() }
    }

    /// Waits while the pool is refilling, and returns its state then.
    pub async fn settled(&self) -> Sample {
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        loop {
            let sample = self.sample().await;
            let reason = sample.pool.as_ref().and_then(|pool| pool.reason.as_deref());
            if reason.is_none_or(|reason| Cause::named_in(reason).is_some()) || Instant::now() > deadline {
                return sample;
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Fails if the queue is known to start no run.
    pub async fn check_queue(&self) -> anyhow::Result<()> {
        let Some(queue) = self.queue().await else { return Ok(()) };
        if let Some(cause) = queue.stalled {
            bail!("the queue of graded runs is stalled: {cause}");
        }
        ensure!(queue.enabled, "the queue of graded runs is paused; enable it, or rehearse with --graded 0");
        Ok(())
    }

    /// Why no worker can grade the exam's runs, if they wait for one.
    pub async fn no_worker(&self) -> Option<String> {
        self.queue().await?.no_worker
    }

    async fn queue(&self) -> Option<QueueSample> {
        if !(self.plan.is_admin && self.plan.submits()) {
            return None;
        }
        let queue: Value = self.get("/queue").await?;
        let own = &queue["environments"][self.plan.environment.id.to_string()];
        let no_worker = own["reason"].as_str().filter(|_| own["waitsFor"] == "worker").map(str::to_owned);
        Some(QueueSample { no_worker, ..QueueSample::deserialize(&queue).ok()? })
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        timeout(SAMPLE_TIMEOUT, self.client.get(path)).await.ok()?.ok()
    }
}

/// A bar on a terminal, and otherwise a line now and then. Both go to standard error.
pub struct Progress {
    bar: ProgressBar,
    duration: Duration,
    next_line: Duration,
    /// How many of the recording's actions have been counted.
    counted: usize,
    done: [u64; Step::ALL.len()],
    errors: u64,
}

impl Progress {
    /// Prints the rehearsal's `id` first, by which its runs can be found if this process is killed.
    pub fn new(duration: Duration, id: Uuid) -> Self {
        drop(writeln!(std::io::stderr(), "rehearsal {id}"));
        let style = ProgressStyle::with_template("{bar:16} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(duration.as_millis() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, duration, next_line: Duration::ZERO, counted: 0, done: [0; _], errors: 0 }
    }

    /// Counts the new actions, and returns the totals as text.
    pub fn status(&mut self, recording: &Recording) -> String {
        for action in &recording.actions[self.counted..] {
            match action.result {
                Ok(_) => self.done[action.step as usize] += 1,
                Err(_) => self.errors += 1,
            }
        }
        self.counted = recording.actions.len();
        let done = Step::ALL.map(|step| format!("{} {}", self.done[step as usize], step.plural()));
        format!("{}, {} errors", done.join(", "), self.errors)
    }

    pub fn show(&mut self, elapsed: Duration, status: String) {
        let time = if elapsed < self.duration {
            format!("{} of {} s", elapsed.as_secs(), self.duration.as_secs())
        } else {
            "waiting for the last answers".into()
        };
        if std::io::stderr().is_terminal() {
            self.bar.set_position(elapsed.as_millis() as u64);
            self.bar.set_message(format!("{time}: {status}"));
        } else if elapsed >= self.next_line {
            self.next_line = elapsed + LINE_INTERVAL;
            // A reader that has gone must not end the rehearsal before it has cleaned up.
            drop(writeln!(std::io::stderr(), "{time}: {status}"));
        }
    }
}
