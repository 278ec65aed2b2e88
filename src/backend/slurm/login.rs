//! Shells on the login node. A script travels on the shell's input, with every value quoted.

use std::{env, path::PathBuf, time::Duration};

use anyhow::Context;
use tokio::{process::Command, time::timeout};

use super::{
    BackendError, Result,
    shell::{SessionSlot, Shell},
    ssh::Ssh,
};
use crate::{config::SlurmSettings, shell::quote};

const TIMEOUT: Duration = Duration::from_secs(60);
/// All that a shell on this machine gets of the server's variables, since a job inherits them.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"];
/// Removes the defaults from start-up files that would hide a job, keep it from being cancelled, or
/// garble a link. Others, such as `SBATCH_ACCOUNT`, are the site's way to help, and stay.
const UNSET: &str = "unset $(env | grep -Eo '^(SQUEUE|SCANCEL|SRUN)_[A-Z0-9_]*') CDPATH SBATCH_WAIT SBATCH_ARRAY_INX \
    SBATCH_CLUSTERS SLURM_LABELIO SLURM_STDINMODE SLURM_STDOUTMODE SLURM_STDERRMODE SLURM_TIMELIMIT";

/// Fails unless `work` ends within the time that the login node gets.
pub async fn with_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || BackendError::Unreachable(format!("the login node did not answer within {} s", TIMEOUT.as_secs()));
    timeout(TIMEOUT, work).await.unwrap_or_else(|_| Err(late()))
}

/// Runs scripts on the login node.
pub struct Login {
    /// `None` if this machine is the login node.
    pub ssh: Option<Ssh>,
    preamble: String,
}

impl Login {
    pub fn new(settings: &SlurmSettings, sockets: PathBuf) -> anyhow::Result<Self> {
        let config = settings.ssh_config.as_ref().map(|path| {
            path.canonicalize().with_context(|| format!("cannot find {} (TIDEPOOL_SLURM_SSH_CONFIG)", path.display()))
        });
        let config = config.transpose()?;
        let path = settings.programs.as_ref().map(|programs| format!("PATH={}:$PATH; ", quote(programs)));
        Ok(Self {
            ssh: settings.host.clone().map(|host| Ssh::new(host, config, sockets, settings.ssh_sessions)),
            preamble: format!("{UNSET}; {}export PATH LC_ALL=C; umask 077; cd; ", path.unwrap_or_default()),
        })
    }

    /// Starts a script, whose input and output are then the caller's. It has no deadline.
    pub async fn start(&self, script: &str) -> Result<Shell> {
        let (command, slot) = match &self.ssh {
            Some(ssh) => ssh.session().await?,
            None => {
                let mut command = Command::new("/bin/sh");
                command.env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
                (command, SessionSlot::default())
            }
        };
        Shell::start(command, slot, &format!("{}{script}", self.preamble)).await
    }

    /// The output of a script, or its stderr if it ran and failed.
    pub async fn try_run(&self, script: &str, input: &[u8]) -> Result<std::result::Result<String, String>> {
        with_timeout(async { self.start(script).await?.finish(input).await }).await
    }

    /// Like `try_run`, for a script whose failure is worth another try.
    pub async fn run(&self, script: &str) -> Result<String> {
        self.try_run(script, &[]).await?.map_err(BackendError::Unreachable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::quote_all;

    #[tokio::test]
    async fn any_text_stays_one_word() {
        let login = Login::new(&SlurmSettings::default(), PathBuf::new()).unwrap();
        let mut random = fastrand::Rng::with_seed(9);
        let pieces =
            ["'", "\"", " ", "\n", "\\", "$(echo x)", "`echo x`", "$HOME", "; exit\n", "}", "-n", "*", "#", "é"];
        let mut word = || (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        let words: Vec<_> = (0..500).map(|_| word()).collect();
        let printed = login.run(&format!("printf '%s|' {}", quote_all(&words))).await.unwrap();
        assert_eq!(printed, words.join("|") + "|");
    }
}
