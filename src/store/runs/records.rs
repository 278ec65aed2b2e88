//! What goes into the store of runs, and what comes out.

use bytes::Bytes;
use url::Url;
use uuid::Uuid;

use crate::model::{
    EnvironmentId,
    problem::ProblemRef,
    run::{Dialect, Millis, RunStatus, Seq, Verdict},
};

/// The trace in which a run was submitted, as its two headers.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub parent: Option<String>,
    pub state: Option<String>,
}

/// An `Idempotency-Key`, and the hash of the request that came with it.
#[derive(Clone, Debug)]
pub struct Idempotency {
    pub key: String,
    pub fingerprint: [u8; 32],
}

/// A run that has been admitted.
#[derive(Default)]
pub struct NewRun {
    pub id: Uuid,
    /// The name of the token that it belongs to.
    pub owner: String,
    pub environment: EnvironmentId,
    /// Tells that environment from a later one with the same id.
    pub environment_uid: Option<Uuid>,
    pub dialect: Option<Dialect>,
    pub problem: Option<ProblemRef>,
    pub priority: u8,
    pub key: Option<String>,
    pub idempotency: Option<Idempotency>,
    /// A JSON object.
    pub metadata: Option<String>,
    pub callback: Option<Url>,
    pub queued_at: Millis,
    /// The run starts no earlier.
    pub due: Millis,
    pub retry_of: Option<Uuid>,
    pub trace: Trace,
    /// The body that asked for the run. It is kept to be shown and retried.
    pub request: Bytes,
    /// The encoded job, which is kept until the run ends.
    pub job: Bytes,
}

impl NewRun {
    /// The bytes that count against the queue's size. The job of a problem or a foreign API holds more than its request.
    pub fn size(&self) -> u64 {
        let job_counts = self.dialect.is_some() || self.problem.is_some();
        (self.request.len() + if job_counts { self.job.len() } else { 0 }) as u64
    }
}

/// The run that first used an `Idempotency-Key`.
pub struct EarlierRun {
    pub id: Uuid,
    pub same_request: bool,
}

/// The queue as the last server left it.
pub struct Backlog {
    pub last_seq: Seq,
    pub enabled: bool,
    pub runs: Vec<UnfinishedRun>,
}

/// What the queue needs to know of a stored run that has not ended.
pub struct UnfinishedRun {
    pub seq: Seq,
    pub id: Uuid,
    pub owner: String,
    pub environment: EnvironmentId,
    pub environment_uid: Option<Uuid>,
    pub priority: u8,
    pub key: Option<String>,
    pub size: u64,
    pub progress_bytes: u64,
    pub due: Millis,
    pub attempts: u32,
}

/// What an unfinished run has to do.
#[derive(Debug, PartialEq, Eq)]
pub enum StoredJob {
    Encoded(Vec<u8>),
    /// The run was queued in format 1, which stored only the native request.
    Request(Vec<u8>),
}

/// How a run ended.
#[derive(Clone, Debug)]
pub struct End {
    pub seq: Seq,
    pub status: RunStatus,
    pub verdict: Option<Verdict>,
    pub score: Option<f64>,
    pub max_score: Option<f64>,
    pub error: Option<String>,
    pub attempts: u32,
    pub started_at: Option<Millis>,
    pub finished_at: Millis,
    /// The encoded outcome of a run that is `done`.
    pub outcome: Option<Bytes>,
}

/// Which runs to list. A field that is `None` matches every run.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub owner: Option<String>,
    pub status: Option<RunStatus>,
    pub key: Option<String>,
    pub verdict: Option<Verdict>,
    pub problem: Option<String>,
    pub environment: Option<EnvironmentId>,
    pub dialect: Option<Dialect>,
    /// A part of the run's id, of its key or of a value in its metadata, in any letter case.
    pub search: Option<String>,
    /// Leaves out the runs that have been retried.
    pub not_retried: bool,
    pub before: Option<Seq>,
    pub limit: u32,
}

/// A webhook that has not been delivered or given up.
#[derive(Clone, Debug)]
pub struct PendingWebhook {
    pub seq: Seq,
    /// The run's id.
    pub id: Uuid,
    pub owner: String,
    /// The receiver: the scheme, host and port of `url`.
    pub origin: String,
    pub url: String,
    pub attempts: u32,
    pub due: Millis,
}

/// What one token's ended runs take up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub owner: String,
    pub bytes: u64,
    /// The part of `bytes` that is in trimmed runs.
    pub trimmed_bytes: u64,
}

/// A run that may be trimmed or erased.
#[derive(Clone, Debug)]
pub struct EndedRun {
    pub seq: Seq,
    pub id: Uuid,
    pub size: u64,
    pub webhook_pending: bool,
}

/// The runs that came on one day, and are alike in their state and their metadata.
pub struct Tally {
    /// In days since 1970.
    pub day: i64,
    pub status: RunStatus,
    pub verdict: Option<Verdict>,
    pub metadata: String,
    pub count: u64,
    pub bytes: u64,
}
