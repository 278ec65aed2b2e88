//! The agent as an engine's exec starts it, with its link on stdin and stdout.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::Path,
    process::ExitCode,
    thread,
    time::Duration,
};

use rustix::{
    fs::{FlockOperation, fcntl_lock},
    process::{self, DumpableBehavior, Flock, FlockType},
};

use super::{cgroup::find_oom_counter, connection::Connection, options::Options, relay::relay, serve::Agent, sys};

/// Variables that an engine adds, which learners must not see.
const ENGINE_PREFIXES: [&str; 5] = ["NOMAD_", "KUBERNETES_", "SLURM_", "VAULT_TOKEN", "CONSUL_TOKEN"];
/// Variables that the bootstrap shell adds.
const SHELL_VARIABLES: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];

/// `serve`, the default, serves one link. `serve LOCK` hands the link to an agent that stays.
/// `check [SIZE]` succeeds if this file runs and is whole.
pub fn main(args: &[OsString]) -> ExitCode {
    let outcome = match (args.first().map_or(Some("serve"), |mode| mode.to_str()), args.get(1)) {
        (Some("serve"), lock) => serve(lock.map(Path::new)),
        (Some("check"), None) => Ok(()),
        (Some("check"), Some(size)) => check(size),
        _ => Err(io::Error::other("usage: serve [LOCK] | check [SIZE] | sandbox ...")),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tidepool-agent: {error}");
            ExitCode::FAILURE
        }
    }
}

fn check(size: &OsString) -> io::Result<()> {
    let actual = fs::metadata("/proc/self/exe")?.len().to_string();
    if *size == *actual { Ok(()) } else { Err(io::Error::other("the upload is incomplete")) }
}

fn serve(lock: Option<&Path>) -> io::Result<()> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let Some(lock) = lock else {
        let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        return in_container()?.serve_one(Connection::new(input, output)?);
    };
    relay(lock, |listener| {
        let _lock = stop_previous_agent(lock);
        // This process has no stream to report to. The exec fails, and the server connects again.
        let _ = in_container().and_then(|agent| agent.serve_execs(listener));
    })
}

fn in_container() -> io::Result<Agent> {
    let is_from_image = |name: &OsString| {
        !ENGINE_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
            && !SHELL_VARIABLES.iter().any(|variable| name == variable)
    };
    Agent::new(Options {
        env: env::vars_os().filter(|(name, _)| is_from_image(name)).collect(),
        working_dir: env::current_dir().ok(),
        orphan_timeout: None,
        oom_counter: find_oom_counter().and_then(|path| File::open(path).ok()).map(Into::into),
        memory_files: Default::default(),
        message_queues: None,
        single_uid: !process::geteuid().is_root(),
        in_sandbox: false,
    })
}

/// Ends the agent that holds the lock, and takes it. That one is stuck, or is of a release that served a single link.
fn stop_previous_agent(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    for attempt in 0..300 {
        if fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_ok() {
            break;
        }
        if let Some(holder) = process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))?.and_then(|lock| lock.pid)
        {
            sys::kill(holder.as_raw_pid(), if attempt < 200 { libc::SIGTERM } else { libc::SIGKILL });
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(file)
}
