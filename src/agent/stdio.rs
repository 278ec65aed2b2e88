//! The agent as an engine's exec starts it: one link, on stdin and stdout.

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

use super::{cgroup::find_oom_counter, connection::Connection, options::Options, serve::Agent, sys};

/// Variables that an engine adds, which learners must not see.
const ENGINE_PREFIXES: [&str; 5] = ["NOMAD_", "KUBERNETES_", "SLURM_", "VAULT_TOKEN", "CONSUL_TOKEN"];
/// Variables that the bootstrap shell adds.
const SHELL_VARIABLES: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];

/// `serve [LOCK]`, the default, serves the link. `check [SIZE]` succeeds if this file runs and is whole.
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
    let _lock = lock.and_then(|path| stop_previous_agent(path).ok());
    let is_from_image = |name: &OsString| {
        !ENGINE_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
            && !SHELL_VARIABLES.iter().any(|variable| name == variable)
    };
    let agent = Agent::new(Options {
        env: env::vars_os().filter(|(name, _)| is_from_image(name)).collect(),
        working_dir: env::current_dir().ok(),
        orphan_timeout: None,
        oom_counter: find_oom_counter().and_then(|path| File::open(path).ok()).map(Into::into),
        memory_files: Default::default(),
        message_queues: None,
        single_uid: !process::geteuid().is_root(),
        in_sandbox: false,
    })?;
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    agent.serve_one(Connection::new(input, output)?)
}

/// Ends the agent that holds the lock, and takes it. Some engines leave an exec running when its socket
/// closes, and executions must not outlive their link.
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
