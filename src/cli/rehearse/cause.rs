//! What can hold an exam up, and the setting that moves each.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    WarmPool,
    EnvironmentRunners,
    ServerRunners,
    WaitingClaims,
    OpenFiles,
    Memory,
    Cluster,
    TokenRunners,
    TokenRate,
    TokenQueuedRuns,
    QueueLength,
    QueueStopped,
    Workers,
    GradingPlaces,
    EndlessSubmissions,
    Cpu,
    LeaseTime,
    Program,
    Requests,
    Unreachable,
    RehearsingMachine,
    Unexplained,
}

/// Words by which the server, or an engine through it, names a limit. The first that a message holds decides.
const LIMITS: &[(&str, Cause)] = &[
    ("its maxRunners)", Cause::TokenRunners),
    ("at its maxRunners", Cause::EnvironmentRunners),
    ("requestsPerSecond", Cause::TokenRate),
    ("maxQueuedRuns", Cause::TokenQueuedRuns),
    ("TIDEPOOL_RUNS_QUEUE_", Cause::QueueLength),
    ("TIDEPOOL_POOL_MAX_RUNNERS", Cause::ServerRunners),
    ("TIDEPOOL_POOL_WAITING_CLAIMS", Cause::WaitingClaims),
    ("LimitNOFILE", Cause::OpenFiles),
    ("no memory for another runner", Cause::Memory),
    ("is at capacity", Cause::Cluster),
    ("exceeded quota", Cause::Cluster),
    ("nodes are available", Cause::Cluster),
    ("is pending: Resources", Cause::Cluster),
    ("is pending: Priority", Cause::Cluster),
    ("is pending: QOS", Cause::Cluster),
    ("is pending: Assoc", Cause::Cluster),
];

/// How a cause is put to the user.
pub struct Remedy {
    pub name: &'static str,
    pub setting: Option<&'static str>,
    pub advice: String,
}

impl Cause {
    /// The limit that a message of the server's names.
    pub fn named_in(message: &str) -> Option<Self> {
        LIMITS.iter().find(|(words, _)| message.contains(words)).map(|(_, cause)| *cause)
    }

    pub fn remedy(self, learners: u32) -> Remedy {
        let room =
            format!("Leave room for {learners} leases, the warm pool, and twice the runs that are graded at once.");
        let token = "Create the token again with a higher cap";
        let (name, setting, advice) = match self {
            Self::WarmPool => (
                "the warm pool",
                Some("prewarmingPoolSize"),
                format!(
                    "Runners were wanted faster than they boot. Keep {learners} warm when the exam starts, with that \
                     field of the environment or a warmUp window."
                ),
            ),
            Self::EnvironmentRunners => ("the environment's limit on runners", Some("maxRunners"), room),
            Self::ServerRunners => ("the server's limit on runners", Some("TIDEPOOL_POOL_MAX_RUNNERS"), room),
            Self::WaitingClaims => (
                "the limit on claims that wait",
                Some("TIDEPOOL_POOL_WAITING_CLAIMS"),
                format!("Let {learners} claims wait, or keep that many runners warm."),
            ),
            Self::OpenFiles => (
                "the server's open files",
                Some("LimitNOFILE"),
                "Raise it, or `ulimit -Hn`, for the server. `tidepool doctor` tells how many learners then fit.".into(),
            ),
            Self::Memory => (
                "the memory for runners",
                Some("TIDEPOOL_LOCAL_MEMORY"),
                "Raise it if the machine has more. Otherwise lower the environment's memoryLimit, or add memory."
                    .into(),
            ),
            Self::Cluster => (
                "the cluster's room",
                Some("cpuLimit, memoryLimit"),
                "Each runner reserves these. Lower them in the environment, or add nodes or quota.".into(),
            ),
            Self::TokenRunners => {
                ("the token's cap on leases", Some("maxRunners"), format!("{token}: at least {learners}."))
            }
            Self::TokenRate => (
                "the token's cap on requests",
                Some("requestsPerSecond"),
                format!("{token}. A click takes two requests, and {learners} learners can click in the same second."),
            ),
            Self::TokenQueuedRuns => {
                ("the token's cap on graded runs", Some("maxQueuedRuns"), format!("{token}: at least {learners}."))
            }
            Self::QueueLength => (
                "the queue's room",
                Some("TIDEPOOL_RUNS_QUEUE_LENGTH, TIDEPOOL_RUNS_QUEUE_SIZE"),
                format!("Raise the one that the server names, so that {learners} runs fit."),
            ),
            Self::QueueStopped => {
                ("a queue that starts nothing", None, "Enable the queue, or remove what has stalled it.".into())
            }
            Self::Workers => (
                "the lack of a worker",
                Some("TIDEPOOL_RUNS_SERVER_GRADES"),
                "Have a worker ready for the environment before the exam starts, or let the server grade too.".into(),
            ),
            Self::GradingPlaces => (
                "the runs that are graded at once",
                Some("TIDEPOOL_RUNS_AT_ONCE"),
                "Raise it while the server has idle cores. Past that, add cores or workers.".into(),
            ),
            Self::EndlessSubmissions => (
                "submissions that run to their time limit",
                Some("timeLimit"),
                "Give cases a lower limit (--time-limit here) or stopOnFailure, or raise TIDEPOOL_RUNS_AT_ONCE.".into(),
            ),
            Self::Cpu => (
                "the runners' CPU",
                None,
                "No setting makes more of it: add cores or nodes. A lower time limit shortens what loops cost, and on \
                 the local backend TIDEPOOL_LOCAL_GRADING_PERCENT divides the cores between Runs and grading."
                    .into(),
            ),
            Self::LeaseTime => (
                "the longest lease",
                Some("maxLeaseTime"),
                "Set that field of the environment to more than the exam lasts.".into(),
            ),
            Self::Program => (
                "the program itself",
                None,
                "Its own time is most of the goal. Raise the goal, or use a faster machine or toolchain.".into(),
            ),
            Self::Requests => (
                "the server or the way to it",
                None,
                "The time went outside the programs, the pool and the queue. If the metric \
                 tidepool_http_request_duration_seconds is low, look at the network and proxies; otherwise at \
                 tidepool_backend_call_seconds and the server's cores."
                    .into(),
            ),
            Self::Unreachable => (
                "a server that was out of reach",
                None,
                "See its log for a restart, and a proxy's for a limit on connections.".into(),
            ),
            Self::RehearsingMachine => (
                "the machine that rehearses",
                None,
                "This says little about the server. Rehearse from a machine with idle cores and more open files."
                    .into(),
            ),
            Self::Unexplained => {
                ("errors that name no limit", None, "The server's log and its events tell more.".into())
            }
        };
        Remedy { name, setting, advice }
    }
}
