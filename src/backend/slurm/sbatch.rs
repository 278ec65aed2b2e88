//! What an operator may add to `sbatch`, and what its refusals mean.

use anyhow::ensure;

use super::BackendError;

/// With these options, `sbatch` does not answer at once with one job that our listing shows.
const FORBIDDEN: [&str; 5] = ["clusters", "cluster", "array", "wait", "test-only"];

pub fn check_options(options: &[String]) -> anyhow::Result<()> {
    for option in options {
        let name = option.strip_prefix("--").and_then(|rest| rest.split('=').next()).unwrap_or_default();
        ensure!(
            !name.is_empty() && !name.contains(' '),
            "TIDEPOOL_SLURM_SBATCH_OPTIONS takes --name or --name=value, not {option}; \
             if a value has a comma, give the list as a JSON array"
        );
        ensure!(!FORBIDDEN.contains(&name), "TIDEPOOL_SLURM_SBATCH_OPTIONS cannot take --{name}");
    }
    Ok(())
}

/// Turns the stderr of `sbatch` into a typed error. It exits with 1 whatever went wrong, so only the text tells.
pub fn refusal(stderr: String) -> BackendError {
    const FULL: [&str; 6] =
        ["maxsubmit", "grpsubmit", "maxjobcount", "temporarily unavailable", "queue full", "inactive or drain"];
    const TRANSIENT: [&str; 14] = [
        "unable to contact",
        "timed out",
        "connection",
        "zero bytes",
        "send failure",
        "receive failure",
        "unexpected message",
        "standby",
        "shutting down",
        "munge",
        "authentication",
        "rate limit",
        "i/o error",
        "try again",
    ];
    let lower = stderr.to_lowercase();
    if FULL.iter().any(|words| lower.contains(words)) {
        BackendError::AtCapacity(stderr)
    } else if TRANSIENT.iter().any(|words| lower.contains(words)) {
        BackendError::Unreachable(stderr)
    } else {
        BackendError::Rejected(stderr)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_request_is_final() {
        let class = |words| refusal(format!("sbatch: error: Batch job submission failed: {words}"));
        for words in [
            "QOSMaxSubmitJobPerUserLimit",
            "MaxJobCount limit reached",
            "Required partition not available (inactive or drain)",
        ] {
            assert!(matches!(class(words), BackendError::AtCapacity(_)), "{words}");
        }
        for words in [
            "Unable to contact slurm controller (connect failure)",
            "Rate limit exceeded, please retry later",
            "Protocol authentication error",
            "Message receive failure",
            "I/O error writing script/environment to file",
        ] {
            assert!(matches!(class(words), BackendError::Unreachable(_)), "{words}");
        }
        for words in ["Invalid qos specification", "Requested node configuration is not available"] {
            assert!(matches!(class(words), BackendError::Rejected(_)), "{words}");
        }
    }

    #[test]
    fn an_option_that_would_hide_a_job_or_is_none_is_refused() {
        let check = |option: &str| check_options(&[option.into()]);
        for option in ["--account=course", "--exclusive", "--wait-all-nodes=1", "--exclude=n1,n2"] {
            check(option).unwrap();
        }
        for option in ["--clusters=other", "-Mother", "--array=1-2", "--wait", "--account course", "n2", "--"] {
            assert!(check(option).is_err(), "{option}");
        }
    }
}
