//! The commands that the backend runs on the login node.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{Path, PathBuf},
};

use anyhow::ensure;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::{
    BackendError, Result, job,
    login::{Login, with_timeout},
    queue::{self, Row},
    sbatch::{check_options, refusal},
    shell::Shell,
};
use crate::{
    backend::{binds, bootstrap::AGENT},
    config::{Settings, SlurmSettings},
    model::{EnvironmentSpec, RunnerId},
    sandbox::{
        Bind,
        allocation::{FACTS, READY},
    },
    shell::{quote, quote_all},
};

/// The cluster, as the account on its login node sees it.
pub struct Cluster {
    pub login: Login,
    pub settings: SlurmSettings,
    mount_sources: Vec<String>,
    /// The name of all our jobs and no others. A job's comment is its runner's id.
    name: String,
    paths: OnceCell<SharedPaths>,
}

/// The paths that this server uses in the shared directory.
struct SharedPaths {
    agent: String,
    images: PathBuf,
    /// This server's own directory, which holds each runner's log and socket.
    runners: String,
}

impl SharedPaths {
    fn files(&self, id: &str) -> [String; 2] {
        ["log", "socket"].map(|ending| format!("{}/{id}.{ending}", self.runners))
    }
}

fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

fn agent_name() -> String {
    format!("agent-{}", short_hash(AGENT))
}

fn unusable(cause: String) -> BackendError {
    BackendError::Rejected(format!("cannot use TIDEPOOL_SLURM_DIRECTORY: {cause}"))
}

impl Cluster {
    pub fn new(all: &Settings, server_id: &str, sockets: PathBuf) -> anyhow::Result<Self> {
        let settings = &all.slurm;
        let plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        ensure!(settings.job_name.chars().all(plain), "TIDEPOOL_SLURM_JOB_NAME takes only letters, digits, _ and -");
        check_options(&settings.sbatch_options)?;
        ensure!(!settings.directory.is_empty(), "TIDEPOOL_SLURM_DIRECTORY must not be empty");
        ensure!(settings.poll_interval.as_millis() >= 100, "TIDEPOOL_SLURM_POLL_INTERVAL must be at least 100ms");
        ensure!(
            settings.images.iter().all(|path| path.is_absolute()),
            "TIDEPOOL_SLURM_IMAGES must be an absolute path"
        );
        let may_show =
            |path: &PathBuf| path.is_absolute() && !["/proc", "/dev"].iter().any(|own| path.starts_with(own));
        ensure!(
            settings.host_paths.iter().all(may_show),
            "TIDEPOOL_SLURM_HOST_PATHS takes absolute paths outside /proc and /dev"
        );
        Ok(Self {
            login: Login::new(settings, sockets)?,
            settings: settings.clone(),
            mount_sources: all.pool.mount_sources.clone(),
            name: format!("{}-{server_id:.8}", settings.job_name),
            paths: OnceCell::new(),
        })
    }

    /// Makes the shared directory and puts the agent there. If both exist it writes nothing, so leases
    /// are reached even while the account is over its quota. Returns the directory's real path.
    async fn install(&self) -> Result<String> {
        let (directory, name, agent) = (quote(&self.settings.directory), quote(&self.name), agent_name());
        let script = format!(
            "mkdir -p -- {directory} && cd -- {directory} && mkdir -p -- {name} && \
             if [ -f {agent} ]; then cat >/dev/null; else \
             cat >part.$$ && [ $(wc -c <part.$$) -eq {} ] && chmod 700 part.$$ && mv part.$$ {agent}; fi && pwd -P
             status=$?; rm -f part.$$; exit $status",
            AGENT.len()
        );
        let printed = self.login.try_run(&script, AGENT).await?.map_err(unusable)?;
        Ok(printed.trim_end_matches('\n').into())
    }

    /// The paths in the shared directory. The first call that reaches the cluster installs the agent.
    async fn paths(&self) -> Result<&SharedPaths> {
        let prepare = async || {
            let directory = &self.install().await?;
            if directory.contains(['%', '\\']) {
                return Err(unusable("Slurm reads % and \\ in a log's path as a pattern".into()));
            } else if self.settings.host_paths.iter().any(|shown| Path::new(directory).starts_with(shown)) {
                return Err(unusable("TIDEPOOL_SLURM_HOST_PATHS would show it to learners".into()));
            }
            Ok(SharedPaths {
                agent: format!("{directory}/{}", agent_name()),
                images: self.settings.images.clone().unwrap_or_else(|| Path::new(directory).join("images")),
                runners: format!("{directory}/{}", self.name),
            })
        };
        self.paths.get_or_try_init(prepare).await
    }

    /// Refuses what this backend cannot provide, as far as that is known without the cluster.
    pub fn check(&self, spec: &EnvironmentSpec) -> std::result::Result<(), String> {
        job::resources(spec, &self.settings)?;
        self.mounts(spec).map(drop)
    }

    fn mounts(&self, spec: &EnvironmentSpec) -> std::result::Result<Vec<Bind>, String> {
        binds::for_mounts(spec.mounts(), &self.mount_sources, |path| Ok(path.into()))
    }

    /// Checks that each mount's source exists, and that no link leads it out of the allowed directories.
    async fn check_mounts(&self, spec: &EnvironmentSpec) -> Result<()> {
        if spec.mounts().is_empty() {
            return Ok(());
        }
        let mut real_paths = HashMap::new();
        for path in spec.mounts().iter().map(|mount| &mount.source).chain(&self.mount_sources) {
            if let Ok(real) = self.login.try_run(&format!("realpath -e -- {}", quote(path)), &[]).await? {
                real_paths.insert(Path::new(path), PathBuf::from(real.trim_end_matches('\n')));
            }
        }
        let resolve = |path: &Path| real_paths.get(path).cloned().ok_or(io::ErrorKind::NotFound.into());
        let mounts = binds::for_mounts(spec.mounts(), &self.mount_sources, resolve).map_err(BackendError::Rejected)?;
        let runners = Path::new(&self.paths().await?.runners);
        match mounts.iter().position(|bind| runners.starts_with(&bind.source) || bind.source.starts_with(runners)) {
            Some(index) => Err(BackendError::Rejected(format!(
                "mounts[{index}].source: it would show TIDEPOOL_SLURM_DIRECTORY to learners"
            ))),
            None => Ok(()),
        }
    }

    /// The image's digest. A directory has none, so each update of its environment renews the runners.
    pub async fn resolve(&self, spec: &EnvironmentSpec) -> Result<Option<String>> {
        self.check(spec).map_err(BackendError::Rejected)?;
        self.check_mounts(spec).await?;
        let Some(path) = job::image_path(&spec.image, &self.paths().await?.images).map_err(BackendError::Rejected)?
        else {
            return Ok(Some(format!("host:{}", short_hash(serde_json::json!(self.settings.host_paths).to_string()))));
        };
        let found = self.login.try_run(&format!("test -d {}", quote(path.to_string_lossy())), &[]).await?;
        let missing = format!("the image {} is not on the cluster: {} is no directory", spec.image, path.display());
        found.map(|_| None).map_err(|_| BackendError::Rejected(missing))
    }

    /// Submits a runner's job, and returns its id. After `Unreachable` a job may exist, or still come to.
    pub async fn submit(&self, id: &RunnerId, spec: &EnvironmentSpec) -> Result<u32> {
        let paths = self.paths().await?;
        let [log, socket] = paths.files(id.as_str());
        let image = job::image_path(&spec.image, &paths.images).map_err(BackendError::Rejected)?;
        let mut order =
            job::order(spec, &self.settings, image, Path::new(&paths.runners).join("scratch"), socket.into());
        order.job.spec.binds.extend(self.mounts(spec).map_err(BackendError::Rejected)?);
        let order = order.encode().map_err(|error| BackendError::Rejected(error.to_string()))?;
        let mount_check = job::mount_check(spec.mounts(), &self.mount_sources, &paths.runners);
        // Later options win, so the operator's cannot change what tells our jobs from others.
        let mut options = self.settings.sbatch_options.clone();
        options.extend(job::resources(spec, &self.settings).map_err(BackendError::Rejected)?);
        options.extend([
            format!("--job-name={}", self.name),
            format!("--comment={id}"),
            format!("--output={log}"),
            format!("--error={log}"),
            format!("--wrap={mount_check}exec {} sandbox allocation {order}", quote(&paths.agent)),
        ]);
        // By default a job gets the login node's limits on CPU time, address space and processes.
        let script = format!(
            "exec sbatch {} --parsable --nodes=1 --ntasks=1 --no-requeue --chdir=/ --export=ALL --propagate=NONE",
            quote_all(options)
        );
        // Clusters purge their scratch file systems.
        let check = format!("[ -f {} ] && [ -d {} ] || exec echo purged", quote(&paths.agent), quote(&paths.runners));
        let mut printed = self.login.try_run(&format!("{check}; {script}"), &[]).await?.map_err(refusal)?;
        if printed == "purged\n" {
            self.install().await?;
            printed = self.login.try_run(&script, &[]).await?.map_err(refusal)?;
        }
        let job = printed.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok());
        job.ok_or_else(|| BackendError::Unreachable(format!("sbatch gave no job id: {printed:.200}")))
    }

    /// Our jobs, and those that have ended in the last minutes.
    pub async fn jobs(&self) -> Result<Vec<Row>> {
        let options = quote_all([format!("--name={}", self.name), format!("--format={}", queue::FORMAT)]);
        let script = format!("exec squeue --noheader --all --states=all --user=\"$(id -u)\" {options}");
        queue::parse(&self.login.run(&script).await?).map_err(BackendError::Unreachable)
    }

    /// Cancels jobs. Pass only those that Slurm has just listed as ours, since an old id may have gone to another job.
    /// A filter by name would make `scancel` fetch every job of the cluster from the controller.
    pub async fn cancel(&self, jobs: &[u32]) -> Result<()> {
        if jobs.is_empty() {
            return Ok(());
        }
        // For a job that is gone, scancel may fail without a word.
        let script = format!(
            r#"said=$(scancel --quiet {} 2>&1) || [ -z "$said" ] || {{ echo "$said" >&2; exit 1; }}"#,
            quote_all(jobs.iter().map(u32::to_string))
        );
        self.login.run(&script).await.map(drop)
    }

    pub async fn remove_files(&self, runners: &[&RunnerId]) -> Result<()> {
        let paths = self.paths().await?;
        let files = quote_all(runners.iter().flat_map(|id| paths.files(id.as_str())));
        self.login.run(&format!("rm -f -- {files}")).await.map(drop)
    }

    /// The runners that have files in the shared directory.
    pub async fn runners_with_files(&self) -> Result<Vec<RunnerId>> {
        let names = self.login.run(&format!("ls -- {}", quote(&self.paths().await?.runners))).await?;
        Ok(names.lines().filter_map(|name| name.rsplit_once('.')?.0.parse().ok()).collect())
    }

    /// What the job said, if its sandbox never became ready.
    pub async fn failure(&self, id: &RunnerId) -> Option<String> {
        let [log, _] = self.paths().await.ok()?.files(id.as_str());
        let text = self.login.run(&format!("head -c 2000 {}", quote(log))).await.ok()?;
        let lines: Vec<_> = text.lines().filter(|line| !line.starts_with(FACTS)).collect();
        (!lines.is_empty() && !lines.contains(&READY)).then(|| lines.join("; "))
    }

    /// A stream to the job's agent, and the facts that the job found on its node.
    pub async fn attach(&self, id: &RunnerId, job: u32) -> Result<(Shell, BTreeMap<String, String>)> {
        let paths = self.paths().await?;
        let [log, socket] = paths.files(id.as_str());
        // Without the first two, srun would wait for the batch step's CPUs and pass only whole lines.
        let script = format!(
            "exec srun --overlap --unbuffered --jobid={job} --nodes=1 --ntasks=1 --mpi=none --export=NONE \
             --propagate=NONE --chdir=/ --quiet {}",
            quote_all([&paths.agent, "sandbox", "attach", &log, &socket])
        );
        with_timeout(async {
            let mut shell = self.login.start(&script).await?;
            let facts = shell.await_line(FACTS, "cannot start a step in the runner's job").await?;
            let facts = facts.split(' ').filter_map(|fact| fact.split_once('='));
            Ok((shell, facts.map(|(name, value)| (name.into(), value.into())).collect()))
        })
        .await
    }
}
