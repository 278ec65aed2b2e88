//! The runners of this server, kept in step with Slurm's queue by one shared listing.
//!
//! A runner is in the table, and on disk, before its job is submitted. So a job of our name that the
//! table does not claim is wanted by nobody, however it came about, and each listing cancels those.

use std::{collections::HashMap, fs, mem, path::PathBuf, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    BackendError, Hint, Result, RunnerInfo, blocking,
    cluster::Cluster,
    queue::Row,
    runner::{Runner, Seen, Stored},
    shell::Shell,
};
use crate::{
    backend::Phase,
    model::{Ending, Environment, Record, RunnerId},
    store::runner_file::{Layout, RunnerFile},
};

/// While nothing is about to start, listings are this many poll intervals apart.
const QUIET: u32 = 10;

/// All runners of this server, and the listing of Slurm's queue that they share.
pub struct Fleet {
    pub cluster: Cluster,
    directory: PathBuf,
    table: Mutex<Table>,
    /// When the last listing began, and how it went. Held during a listing.
    listing: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
    /// Notified when there are hints, or the next listing may be due sooner.
    changed: Notify,
}

#[derive(Default)]
struct Table {
    runners: HashMap<RunnerId, Arc<Runner>>,
    hints: Vec<Hint>,
    /// Whether the cluster is known to have no files of runners that are gone.
    cleaned_up: bool,
}

impl Fleet {
    pub fn new(cluster: Cluster, directory: PathBuf) -> Self {
        let (table, listing, changed) = Default::default();
        Self { cluster, directory, table, listing, changed }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    fn all(&self) -> Vec<Arc<Runner>> {
        self.table().runners.values().cloned().collect()
    }

    pub fn get(&self, id: &RunnerId) -> Result<Arc<Runner>> {
        self.table().runners.get(id).cloned().ok_or(BackendError::Gone)
    }

    pub fn list(&self) -> Vec<RunnerInfo> {
        self.all().iter().map(|runner| runner.info()).collect()
    }

    fn hint(&self, hint: Hint) {
        self.table().hints.push(hint);
        self.changed.notify_one();
    }

    /// Takes over the runners of the server before. Blocks.
    pub fn recover(&self) -> anyhow::Result<()> {
        self.cluster.login.ssh.iter().for_each(|ssh| ssh.clear());
        fs::create_dir_all(&self.directory)?;
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if let Ok(id) = entry.file_name().to_string_lossy().parse::<RunnerId>() {
                match Runner::load(id.clone(), entry.path())? {
                    Some(runner) => drop(self.table().runners.insert(id, Arc::new(runner))),
                    None => drop(fs::remove_file(entry.path())),
                }
            }
        }
        Ok(())
    }

    /// Brings the table up to a listing that began at `since` or later. All callers share listings,
    /// and those are at least a poll interval apart.
    pub async fn refresh(&self, since: Instant) -> Result<()> {
        let mut last = self.listing.lock().await;
        match &*last {
            Some((began, outcome)) if *began >= since => return outcome.clone(),
            Some((began, _)) => sleep_until(*began + self.cluster.settings.poll_interval).await,
            None => {}
        }
        let began = Instant::now();
        let outcome = self.take_listing(began).await;
        *last = Some((began, outcome.clone()));
        outcome
    }

    /// Lists only if the last listing began longer ago than `age`.
    async fn refresh_within(&self, age: Duration) -> Result<()> {
        let now = Instant::now();
        self.refresh(now.checked_sub(age).unwrap_or(now)).await
    }

    async fn take_listing(&self, began: Instant) -> Result<()> {
        let mut rows = self.cluster.jobs().await?;
        // If a submission was doubled, the job that lives comes last, and is the runner's.
        rows.sort_by_key(Row::is_live);
        let by_runner: HashMap<_, _> = rows.iter().map(|row| (row.comment.as_str(), row)).collect();
        let by_job: HashMap<_, _> = rows.iter().map(|row| (row.job, row)).collect();
        for runner in self.all() {
            let job = runner.state().seen.job;
            let row = job.map_or_else(|| by_runner.get(runner.id.as_str()), |job| by_job.get(&job));
            self.update(&runner, row.copied(), began).await;
        }
        if let Err(error) = self.remove_unwanted(&rows).await {
            tracing::warn!(%error, "cannot remove the jobs or files of runners that are gone");
        }
        Ok(())
    }

    async fn update(&self, runner: &Runner, row: Option<&Row>, began: Instant) {
        let (before, linked) = {
            let mut state = runner.state();
            if state.submitted.is_none_or(|submitted| submitted > began) {
                return;
            }
            state.live_job = row.filter(|row| row.is_live()).map(|row| row.job);
            if matches!(state.seen.phase, Phase::Ended(_)) {
                return;
            }
            (state.seen.clone(), runner.file.details().facts.is_some())
        };
        let settings = &self.cluster.settings;
        let margin = settings.renew_before.min(settings.time_limit / 2);
        let mut seen = match row {
            Some(row) => Seen {
                job: Some(row.job),
                phase: row.phase(linked || before.phase == Phase::Running),
                node: row.node.clone(),
                partition: Some(row.partition.clone()),
                retiring: row.state == "RUNNING" && row.time_left.is_some_and(|left| left <= margin),
            },
            None => Seen { phase: Phase::Ended(Ending::Lost("Slurm does not have its job".into())), ..before.clone() },
        };
        if !linked
            && matches!(seen.phase, Phase::Ended(Ending::Lost(_)))
            && let Some(cause) = self.cluster.failure(&runner.id).await
        {
            seen.phase = Phase::Ended(Ending::CannotStart(cause));
        }
        if seen != before {
            runner.state().seen = seen.clone();
            self.hint(match seen.phase {
                Phase::Ended(ending) => Hint::Ended(runner.id.clone(), ending),
                _ => Hint::Changed(runner.id.clone()),
            });
        }
    }

    async fn remove_unwanted(&self, rows: &[Row]) -> Result<()> {
        let is_claimed = |row: &Row| {
            let runner = row.comment.parse().ok().and_then(|id| self.get(&id).ok());
            runner.is_some_and(|runner| runner.state().seen.job.is_none_or(|job| job == row.job))
        };
        let unwanted: Vec<_> = rows.iter().filter(|row| row.is_live() && !is_claimed(row)).map(|row| row.job).collect();
        let cleaned_up = mem::replace(&mut self.table().cleaned_up, true);
        if unwanted.is_empty() && cleaned_up {
            return Ok(());
        }
        if !unwanted.is_empty() {
            tracing::info!(jobs = ?unwanted, "cancelling jobs that belong to no runner");
        }
        let removed = async {
            self.cluster.cancel(&unwanted).await?;
            let with_files = self.cluster.runners_with_files().await?;
            self.cluster.remove_files(&with_files.iter().filter(|id| self.get(id).is_err()).collect::<Vec<_>>()).await
        };
        removed.await.inspect_err(|_| self.table().cleaned_up = false)
    }

    /// The time between listings: short while a job has just been submitted, and longer as it waits.
    fn listing_interval(&self) -> Duration {
        let waiting_since = |runner: &Arc<Runner>| {
            let state = runner.state();
            state.submitted.filter(|_| state.seen.is_waiting())
        };
        let (newest, least) = (self.all().iter().filter_map(waiting_since).max(), self.cluster.settings.poll_interval);
        newest.map_or(Duration::MAX, |since| since.elapsed() / QUIET).clamp(least, least * QUIET)
    }

    /// Lists at the pace of `listing_interval` until something has changed.
    pub async fn next_hints(&self) -> Result<Vec<Hint>> {
        loop {
            let hints = mem::take(&mut self.table().hints);
            if !hints.is_empty() {
                return Ok(hints);
            }
            let last = self.listing.lock().await.as_ref().map_or_else(Instant::now, |(began, _)| *began);
            if timeout_at(last + self.listing_interval(), self.changed.notified()).await.is_err() {
                self.refresh(last + Duration::from_nanos(1)).await?;
            }
        }
    }

    pub async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        let runner = self.get(id)?;
        // The pool polls each runner that waits, which must not quicken the listings.
        let waits = runner.state().seen.is_waiting();
        self.refresh_within(if waits { self.listing_interval() } else { self.cluster.settings.poll_interval }).await?;
        Ok(runner.info())
    }

    pub async fn create(&self, id: RunnerId, environment: &Environment, record: Record) -> Result<RunnerInfo> {
        let stored = Stored { created_at: Timestamp::now(), digest: environment.pin.digest.clone(), facts: None };
        let file = RunnerFile::new(self.directory.join(id.as_str()), Layout::Synced, record, stored);
        let runner = Arc::new(Runner::new(id.clone(), file));
        self.table().runners.insert(id.clone(), runner.clone());
        let submitted = async {
            let saved = runner.clone();
            blocking(move || Ok(saved.file.save()?)).await?;
            self.cluster.submit(&id, &environment.spec).await
        };
        // If the outcome is unknown, the runner is given up, and a listing cancels any job of its.
        let job = match submitted.await {
            Ok(job) => job,
            Err(error) => return self.forget(runner).await.and(Err(error)),
        };
        {
            let mut state = runner.state();
            (state.submitted, state.live_job) = (Some(Instant::now()), Some(job));
            (state.seen.job, state.seen.phase) = (Some(job), Phase::Queued(format!("Slurm job {job} is pending")));
        }
        self.changed.notify_one();
        if self.get(&id).is_err() {
            self.table().cleaned_up = false;
            self.cluster.cancel(&[job]).await?;
            return Err(BackendError::Gone);
        }
        Ok(runner.info())
    }

    pub async fn connect(&self, id: &RunnerId) -> Result<Shell> {
        let runner = self.get(id)?;
        let Seen { job, phase, .. } = runner.state().seen.clone();
        let attached = match job.filter(|_| phase == Phase::Running) {
            Some(job) => self.cluster.attach(id, job).await,
            None => Err(BackendError::Unreachable("the runner's job is not running".into())),
        };
        let (shell, facts) = match attached {
            Ok(attached) => attached,
            Err(error) => {
                // Most likely the job has ended, and then a hint tells why.
                let _ = self.refresh(Instant::now()).await;
                return Err(error);
            }
        };
        if runner.file.details().facts.is_none() {
            blocking(move || Ok(runner.file.update_details(|stored| stored.facts = Some(facts))?)).await?;
            self.hint(Hint::Changed(id.clone()));
        }
        Ok(shell)
    }

    pub async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        let Ok(runner) = self.get(id) else { return Ok(()) };
        // The file goes first. If this server dies, the next one cannot lease a job whose cancellation is on its way.
        let (sealed, expected) = (runner.clone(), expected.clone());
        blocking(move || Ok(sealed.file.seal(&expected).and_then(|()| sealed.file.remove())?)).await?;
        self.refresh_within(self.cluster.settings.poll_interval * QUIET).await?;
        let job = runner.state().live_job;
        self.cluster.cancel(job.as_slice()).await?;
        // Files that stay must not keep the runner: a later listing removes them.
        let cleaned_up = self.cluster.remove_files(&[id]).await.is_ok();
        self.forget(runner).await?;
        self.table().cleaned_up &= cleaned_up;
        Ok(())
    }

    async fn forget(&self, runner: Arc<Runner>) -> Result<()> {
        let removed = runner.clone();
        blocking(move || Ok(removed.file.remove()?)).await?;
        self.table().runners.remove(&runner.id);
        Ok(())
    }
}
