//! The task that writes the server's changes to the workers' tables, and reads their reports and heartbeats.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, sleep_until},
};

use super::messages::Report;
use crate::{
    runs::{offload::offload_if_large, queue::attempt::Ungraded, stored},
    store::{
        runs::StoreError,
        workers::{Changes, FencingToken, ServerEnd, Survey},
    },
};

/// The longest time between two surveys, each of which also looks for reports.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest, however often workers change.
const MIN_SURVEY_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// No further report is read while those that are not stored yet have this many bytes.
const MAX_REPORT_BYTES: usize = 16 << 20;

/// The changes that have not been written yet.
#[derive(Default)]
pub struct Outbox {
    changes: Mutex<Changes>,
    filled: Notify,
}

impl Outbox {
    pub fn add(&self, change: impl FnOnce(&mut Changes)) {
        change(&mut self.changes.lock());
        self.filled.notify_one();
    }
}

/// What the exchange has read.
pub enum News {
    /// Each is told once. Its delivery stays stored until the outbox removes it.
    Reports(Vec<(FencingToken, Report)>),
    Survey {
        survey: Survey,
        /// The time since the last one, or `None` if a call has failed meanwhile.
        since_last: Option<Duration>,
        /// Deliveries that were written and are gone, as after a fail-over to a replica that lagged.
        vanished: Vec<FencingToken>,
    },
}

struct Exchange {
    store: ServerEnd,
    outbox: Arc<Outbox>,
    news: mpsc::UnboundedSender<News>,
    /// Changes whose write has failed. They go before those of the outbox.
    unwritten: Option<Changes>,
    written: HashSet<FencingToken>,
    /// The size of each report that has been told and not removed.
    told: HashMap<FencingToken, usize>,
    may_have_reports: bool,
    last_survey: Option<Instant>,
    next_survey: Instant,
}

/// Serves `outbox` and `news` for ever. `adopted` are the deliveries that are stored already.
pub async fn run(
    store: ServerEnd,
    outbox: Arc<Outbox>,
    news: mpsc::UnboundedSender<News>,
    adopted: HashSet<FencingToken>,
) {
    let (reported, changed) = (Notify::new(), Notify::new());
    let mut exchange = Exchange {
        store: store.clone(),
        outbox: outbox.clone(),
        news,
        unwritten: None,
        written: adopted,
        told: HashMap::new(),
        may_have_reports: true,
        last_survey: None,
        next_survey: Instant::now(),
    };
    let exchanging = async {
        let mut failure = None;
        loop {
            if let Err(error) = exchange.round().await {
                if failure.replace(error.clone()).is_none() {
                    tracing::warn!(%error, "workers cannot be reached; they keep their runs meanwhile");
                }
                exchange.last_survey = None;
                sleep(RETRY_DELAY).await;
                continue;
            }
            failure = None;
            tokio::select! {
                () = outbox.filled.notified() => {}
                () = reported.notified() => exchange.may_have_reports = true,
                () = changed.notified() => exchange.survey_soon(),
                () = sleep_until(exchange.next_survey) => {}
            }
        }
    };
    let listening = async {
        loop {
            if let Ok(mut listener) = store.listen().await {
                changed.notify_one();
                while let Some(notification) = listener.next().await {
                    if ServerEnd::is_new_status(&notification) { &changed } else { &reported }.notify_one();
                }
            }
            sleep(SURVEY_INTERVAL).await;
        }
    };
    tokio::join!(exchanging, listening);
}

impl Exchange {
    async fn round(&mut self) -> Result<(), StoreError> {
        self.write().await?;
        let is_survey_due = self.next_survey <= Instant::now();
        if self.may_have_reports || is_survey_due {
            self.read_reports().await?;
        }
        if is_survey_due {
            self.survey().await?;
        }
        Ok(())
    }

    async fn write(&mut self) -> Result<(), StoreError> {
        let changes = self.unwritten.take().unwrap_or_else(|| std::mem::take(&mut *self.outbox.changes.lock()));
        if let Err(error) = self.store.write(&changes).await {
            self.unwritten = Some(changes);
            self.outbox.filled.notify_one();
            return Err(error);
        }
        self.written.extend(changes.assigned.iter().map(|delivery| delivery.token));
        for token in &changes.removed {
            self.written.remove(token);
            self.told.remove(token);
        }
        Ok(())
    }

    async fn read_reports(&mut self) -> Result<(), StoreError> {
        let room = MAX_REPORT_BYTES.saturating_sub(self.told.values().sum());
        self.may_have_reports = true;
        if room == 0 {
            return Ok(());
        }
        let found = self.store.reports(self.told.keys().copied().collect(), room).await?;
        let bytes = found.iter().map(|(_, report)| report.len()).sum();
        self.may_have_reports = bytes >= room;
        if !found.is_empty() {
            self.told.extend(found.iter().map(|(token, report)| (*token, report.len())));
            let decode = |(token, report): (_, Vec<u8>)| {
                let unreadable = |error| Ungraded::Fault(format!("its worker's report cannot be read: {error}")).into();
                (token, stored::decode(&report).unwrap_or_else(unreadable))
            };
            let reports = offload_if_large(bytes, move || found.into_iter().map(decode).collect()).await;
            let _ = self.news.send(News::Reports(reports));
        }
        Ok(())
    }

    async fn survey(&mut self) -> Result<(), StoreError> {
        let survey = self.store.survey().await?;
        let now = Instant::now();
        self.next_survey = now + SURVEY_INTERVAL;
        let since_last = self.last_survey.replace(now).map(|last| now - last);
        let vanished = self.written.iter().filter(|token| !survey.deliveries.contains_key(token)).copied().collect();
        // A write that timed out may be carried out long after the delivery has ended.
        let stray: Vec<_> = survey.deliveries.keys().filter(|token| !self.written.contains(token)).copied().collect();
        if !stray.is_empty() {
            self.outbox.add(|changes| changes.removed.extend(stray));
        }
        let _ = self.news.send(News::Survey { survey, since_last, vanished });
        Ok(())
    }

    fn survey_soon(&mut self) {
        self.next_survey = self.last_survey.map_or(self.next_survey, |last| last + MIN_SURVEY_INTERVAL);
    }
}
