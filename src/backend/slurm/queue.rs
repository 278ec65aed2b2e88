//! What `squeue` says of a job, and what that means for its runner.

use std::time::Duration;

use crate::{backend::Phase, model::Ending};

/// The format for `squeue`. The reason comes last, since it is free text.
pub const FORMAT: &str = "%i|%T|%N|%P|%L|%k|%r";

/// Slurm lets a job wait for ever with these, although it can never start. `PartitionNodeLimit` is not
/// one, since it also shows while nodes are down, nor `InvalidAccount`, which `sbatch` would have refused.
const NEVER_STARTS: [&str; 9] = [
    "PartitionTimeLimit",
    "PartitionConfig",
    "BadConstraints",
    "InvalidQOS",
    "AccountNotAllowed",
    "QOSNotAllowed",
    "MaxMemPerLimit",
    "ReservationDeleted",
    "DependencyNeverSatisfied",
];

/// The states of a job that has ended.
const ENDED: [&str; 12] = [
    "COMPLETING",
    "STAGE_OUT",
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "PREEMPTED",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
    "REVOKED",
];

/// One job in the output of `squeue`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub job: u32,
    pub state: String,
    pub node: Option<String>,
    pub partition: String,
    /// `None` if it has no limit.
    pub time_left: Option<Duration>,
    /// The runner's id.
    pub comment: String,
    pub reason: String,
}

/// Parses the output of `squeue`. Fails on a line that it cannot read, since a job that is left out would count as ended.
pub fn parse(output: &str) -> Result<Vec<Row>, String> {
    let row = |line: &str| {
        let [job, state, node, partition, left, comment, reason] = line.splitn(7, '|').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Row {
            job: job.trim().parse().ok()?,
            state: state.into(),
            node: (!node.is_empty()).then(|| node.into()),
            partition: partition.into(),
            time_left: duration(left),
            comment: comment.into(),
            reason: reason.trim().into(),
        })
    };
    // With SLURM_CLUSTERS set, the cluster's name may come first.
    let lines = output.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("CLUSTER: "));
    lines.map(|line| row(line).ok_or_else(|| format!("squeue printed a line of another form: {line:.200}"))).collect()
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS`. A job past its limit shows `INVALID`.
fn duration(text: &str) -> Option<Duration> {
    if text == "INVALID" {
        return Some(Duration::ZERO);
    }
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let seconds = time.splitn(3, ':').try_fold(0, |sum, part| Some(sum * 60 + u64::from(part.parse::<u32>().ok()?)))?;
    Some(Duration::from_secs(u64::from(days.parse::<u32>().ok()?) * 86_400 + seconds))
}

impl Row {
    /// Whether it holds resources, or may yet.
    pub fn is_live(&self) -> bool {
        !ENDED.contains(&&*self.state)
    }

    /// Whether the job would wait for ever. With several partitions, the reason tells only of the one that was tried last.
    fn can_never_start(&self) -> bool {
        let reason = &*self.reason;
        let too_large = reason.contains("Max") && (reason.contains("PerJob") || reason.ends_with("PerNode"));
        !self.partition.contains(',') && (NEVER_STARTS.contains(&reason) || too_large || reason.starts_with("QOSMin"))
    }

    pub fn phase(&self, has_run: bool) -> Phase {
        let Self { job, reason, .. } = self;
        let lost = |how: &str| Phase::Ended(Ending::Lost(format!("its Slurm job {job} {how}")));
        match &*self.state {
            "RUNNING" => Phase::Running,
            "PENDING" | "CONFIGURING" if has_run => lost("was requeued"),
            "REQUEUED" | "REQUEUE_HOLD" | "SPECIAL_EXIT" => lost("was requeued"),
            // Such as "launch failed requeued held", which only an admin can end.
            "PENDING" if reason.to_lowercase().contains("requeue") => lost(&format!("was requeued: {reason}")),
            "RESV_DEL_HOLD" => lost("lost its reservation"),
            "PENDING" if self.can_never_start() => {
                // A time above the partition's also shows as PartitionConfig.
                let timed = ["Time", "Wall", "PartitionConfig"].iter().any(|word| reason.contains(word));
                let advice = if timed { "; does TIDEPOOL_SLURM_TIME_LIMIT fit the partition?" } else { "" };
                Phase::Ended(Ending::CannotStart(format!("Slurm would never start its job: {reason}{advice}")))
            }
            "PENDING" => Phase::Queued(format!("Slurm job {job} is pending: {reason}")),
            "CONFIGURING" => Phase::Starting(format!("Slurm is preparing the node of job {job}")),
            "TIMEOUT" => lost("reached its time limit"),
            "COMPLETING" if reason == "TimeLimit" => lost("reached its time limit"),
            "PREEMPTED" => lost("was preempted"),
            "SUSPENDED" | "STOPPED" => lost("was suspended"),
            "NODE_FAIL" | "BOOT_FAIL" => lost("lost its node"),
            "CANCELLED" => lost("was cancelled"),
            // Also for OUT_OF_MEMORY, which Slurm shows if any of the job's programs ever was.
            _ if !self.is_live() => lost("has ended"),
            // A transient flag such as SIGNALING shows in place of the state, and new versions add more.
            _ if has_run => Phase::Running,
            state => Phase::Queued(format!("Slurm job {job} is {state}: {reason}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phase(line: &str, has_run: bool) -> Phase {
        parse(line).unwrap()[0].phase(has_run)
    }

    crate::fuzz::target!(fuzzed_listings_lose_no_line);
    fn fuzzed_listings_lose_no_line() -> crate::fuzz::Target {
        let sample = "7|RUNNING|n1|gpu|1-02:03:04|id|None\n8|PENDING||a,b|5:00|id|QOSMaxWallDurationPerJobLimit\n";
        crate::fuzz::text(3000, &[sample], |text| {
            let Ok(rows) = parse(text) else { return false };
            let of_jobs = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("CLUSTER: "));
            assert_eq!(rows.len(), of_jobs.count());
            assert!(rows.iter().all(|row| row.is_live() || matches!(row.phase(false), Phase::Ended(_))));
            true
        })
    }

    #[test]
    fn a_listing_is_read_whole_or_not_at_all() {
        let rows = parse("7|RUNNING|n1|gpu|1-02:03:04|id|None\n\n8|PENDING||a,b|UNLIMITED|id|Nodes | DOWN\n").unwrap();
        assert_eq!((rows[0].time_left, rows[0].node.as_deref()), (Some(Duration::from_secs(93_784)), Some("n1")));
        assert_eq!((rows[1].time_left, &rows[1].node, &*rows[1].reason), (None, &None, "Nodes | DOWN"));
        assert_eq!(parse("CLUSTER: other\n"), Ok(Vec::new()));
        assert!(parse("7|RUNNING|n1|gpu|5:00|id|None\n8|RUNN").is_err());
    }

    #[test]
    fn a_job_that_can_never_start_has_ended_and_any_other_waits() {
        let pending = |partition, reason| phase(&format!("7|PENDING||{partition}|5:00|id|{reason}"), false);
        for reason in [
            "PartitionTimeLimit",
            "QOSMaxWallDurationPerJobLimit",
            "AssocMaxGRESPerJob",
            "QOSMaxCpuPerNode",
            "QOSMinGRES",
        ] {
            assert!(matches!(pending("p", reason), Phase::Ended(Ending::CannotStart(_))), "{reason}");
            assert!(matches!(pending("p,q", reason), Phase::Queued(_)), "{reason}");
        }
        for reason in ["QOSMaxJobsPerUserLimit", "MaxNodePerAccount", "PartitionNodeLimit", "JobHeldAdmin"] {
            assert!(matches!(pending("p", reason), Phase::Queued(_)), "{reason}");
        }
    }

    #[test]
    fn a_requeued_job_has_ended() {
        assert!(matches!(phase("7|PENDING||p|5:00|id|BeginTime", true), Phase::Ended(Ending::Lost(_))));
        for reason in ["launch failed requeued held", "JobHoldMaxRequeue"] {
            assert!(matches!(phase(&format!("7|PENDING||p|5:00|id|{reason}"), false), Phase::Ended(_)), "{reason}");
        }
    }

    #[test]
    fn a_transient_flag_or_an_unknown_state_ends_no_runner() {
        for state in ["SIGNALING", "RESIZING", "EXPEDITING", "OF_A_LATER_VERSION"] {
            let line = format!("7|{state}|n1|p|5:00|id|None");
            assert_eq!(phase(&line, true), Phase::Running);
            assert!(matches!(phase(&line, false), Phase::Queued(_)));
        }
    }
}
