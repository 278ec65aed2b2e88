//! What goes into the store of runs, and what comes out.

use bytes::Bytes;
use url::Url;
use uuid::Uuid;

use crate::model::{
    EnvironmentId,
    run::{Millis, RunStatus, Seq, Verdict},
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
    /// The body that asked for the run. It is kept to be shown and retried, and its length is the run's size.
    pub request: Bytes,
    /// The encoded job, which is kept until the run ends.
    pub job: Bytes,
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
    pub priority: u8,
    pub key: Option<String>,
    pub size: u64,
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
    pub before: Option<Seq>,
    pub limit: u32,
}

/// A webhook that has not been delivered or given up.
#[derive(Clone, Debug)]
pub struct PendingWebhook {
    pub seq: Seq,
    /// The run's id.
    pub id: Uuid,
    /// The receiver: the scheme, host and port of `url`.
    pub origin: String,
    pub url: String,
    pub attempts: u32,
    pub due: Millis,
}
