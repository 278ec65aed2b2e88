//! The supervisor: starts one command, reaps its whole tree, and reports to the agent.
//!
//! It leads the command's session, so background processes get no hang-up when the command ends.

use std::{
    cell::Cell,
    ffi::{CStr, CString, OsStr},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::{
    fs::{self, Access, Mode, OFlags},
    io::{Errno, FdFlags, fcntl_setfd, retry_on_intr},
    pipe::{PipeFlags, pipe_with},
    process::{self, DumpableBehavior, Resource, Rlimit, Signal, WaitOptions},
    termios, thread,
};
use serde::{Deserialize, Serialize};

use super::{
    children::{Children, Role, SWEEP_INTERVAL, is_runner_full},
    orphans,
    streams::pipe_from_child,
    tree,
};
use crate::{
    agent::{
        accounts::{Account, drop_capabilities},
        runner::Runner,
        sys::{self, Pid, ReapedUsage},
    },
    wire::{self, Command},
};

/// Programs run below the agent's priority. As its equals, a few hundred busy ones would starve it on a crowded
/// machine, and with it their time limit and the link.
const NICENESS: i32 = 19;
/// How long the command's start waits for room among the runner's processes.
const RUNNER_FULL_TIMEOUT: Duration = Duration::from_secs(3);
/// Background processes with no more threads than this are not suspected of filling the runner.
const HARMLESS_TASKS: usize = 8;
/// The bounds of the time between two such checks, which grows as the processes age.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(20);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// A message from a supervisor to the agent.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The runner has no room for another process. The supervisor tries again.
    RunnerFull,
    /// The command did not start, with this error number.
    Failed(i32),
    /// Sent when the command ends and, unless the tree was empty then, again when it is.
    Ended { status: i32, wall_time: Duration, usage: ReapedUsage, tree_is_empty: bool },
}

/// What a supervisor is to start.
pub struct Launch<'a> {
    pub command: &'a Command,
    /// The line for the shell, in place of the command's own.
    pub line: &'a str,
    /// In bytes. `None` keeps the runner's.
    pub stack_limit: Option<u64>,
    /// Does the same as `line` without a shell.
    pub program: Option<Program>,
    /// The working directory.
    pub directory: &'a Path,
    pub limits: &'a [(wire::Rlimit, u64)],
}

/// A file to execute.
pub struct Program {
    pub path: CString,
    /// Its name as it was written, and its arguments.
    pub words: Vec<CString>,
}

/// The agent's ends of the pipes to a supervisor.
pub struct SupervisorHandle {
    pub pid: Pid,
    pub reports: OwnedFd,
    /// Writing a byte starts the command. If this is closed instead, the supervisor ends.
    pub gate: OwnedFd,
}

/// Forks a supervisor, which gets as far as it can without running anything, and waits at its gate.
pub fn start_supervisor(
    launch: &Launch,
    [stdin, stdout, stderr]: &[OwnedFd; 3],
    runner: &Runner,
    children: &mut Children,
) -> io::Result<SupervisorHandle> {
    let command = launch.command;
    let line = CString::new(launch.line)?;
    let join = |(name, value): (&OsStr, &OsStr)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat());
    let mut variables = runner.variables(command);
    if launch.program.is_some() {
        variables.insert(OsStr::new("PWD"), launch.directory.as_os_str());
    }
    let env = variables.into_iter().map(join).collect::<Result<Vec<_>, _>>()?;
    let (reports, their_reports) = pipe_from_child()?;
    let (their_gate, gate) = pipe_with(PipeFlags::CLOEXEC)?;
    let agent = process::getpid();
    let pid = children.fork(Role::Supervisor, || {
        let kept = sys::keep_only([stdin, stdout, stderr, &their_reports, &their_gate]);
        let Ok([stdin, stdout, stderr, reports, gate]) = kept else { return };
        let mut supervisor = Supervisor { agent, reports, stdin: Some(stdin), output: Some([stdout, stderr]) };
        match supervisor.start_shell(launch, &line, &env, runner, gate) {
            Ok((shell, started)) => {
                // A pipe's writer must notice when the program closes its input, so only a terminal is kept.
                supervisor.stdin.take_if(|_| command.terminal.is_none());
                supervisor.reap_tree(shell, started, runner.account(command.privileged));
            }
            Err(error) => supervisor.report(&Report::Failed(error.raw_os_error().unwrap_or(libc::EINVAL))),
        }
    })?;
    Ok(SupervisorHandle { pid, reports, gate })
}

struct Supervisor {
    agent: process::Pid,
    reports: OwnedFd,
    stdin: Option<OwnedFd>,
    /// Stdout and stderr. They stay open while the command runs, so that its exit wakes the agent only once.
    output: Option<[OwnedFd; 2]>,
}

impl Supervisor {
    fn report(&self, report: &Report) {
        let mut frame = Vec::new();
        wire::put_message(&mut frame, 0, report);
        // The agent stops listening once it has sent the exit.
        let _ = rustix::io::write(&self.reports, &frame);
    }

    /// Returns the shell's pid, and when it was let through the gate.
    fn start_shell(
        &self,
        launch: &Launch,
        line: &CStr,
        env: &[CString],
        runner: &Runner,
        gate: OwnedFd,
    ) -> io::Result<(Pid, Instant)> {
        let command = launch.command;
        fcntl_setfd(&self.reports, FdFlags::CLOEXEC)?;
        fcntl_setfd(&gate, FdFlags::CLOEXEC)?;
        orphans::adopt_orphans()?;
        process::set_parent_process_death_signal(Some(Signal::CHILD))?;
        process::setsid()?;
        let terminal = self.stdin.as_ref().filter(|_| command.terminal.is_some());
        if let Some(terminal) = terminal {
            process::ioctl_tiocsctty(terminal)?;
        }
        if let Some(bytes) = launch.stack_limit {
            let maximum = process::getrlimit(Resource::Stack).maximum;
            let current = Some(maximum.map_or(bytes, |maximum| maximum.min(bytes)));
            process::setrlimit(Resource::Stack, Rlimit { current, maximum })?;
        }
        let supervisor = process::getpid().as_raw_pid();
        let started = Cell::new(None);
        let prepare = || {
            process::setpgid(None, None)?;
            if let Some(terminal) = terminal {
                termios::tcsetpgrp(terminal, process::getpid())?;
            }
            raise_oom_score()?;
            // The child waits before it becomes the learner, because it still shares the supervisor's memory.
            if started.get().is_none() && retry_on_intr(|| rustix::io::read(&gate, &mut [0]))? == 0 {
                return Err(Errno::CANCELED.into());
            }
            started.set(Some(Instant::now()));
            process::setpriority_process(None, NICENESS)?;
            process::chdir(launch.directory)?;
            if !runner.single_uid {
                let account = runner.account(command.privileged);
                account.join_groups()?;
                orphans::join_group_of(supervisor)?;
                thread::set_thread_res_gid(account.gid, account.gid, account.gid)?;
                thread::set_thread_res_uid(account.uid, account.uid, account.uid)?;
                if runner.in_sandbox && !command.privileged {
                    refuse_forks_early()?;
                }
            }
            launch.limits.iter().try_for_each(|&(limit, value)| lower_limit(limit, value, runner))?;
            if runner.single_uid || !command.privileged { drop_capabilities() } else { Ok(()) }
        };
        let shell = if fs::access(c"/bin/bash", Access::EXEC_OK).is_ok() { c"/bin/bash" } else { c"/bin/sh" };
        // If the program cannot be started like this, the shell knows another way or has the right message.
        if let Some(Program { path, words }) = &launch.program {
            let words: Vec<&CStr> = words.iter().map(CString::as_c_str).collect();
            if let Ok(program) = sys::spawn(path, &words, env, &prepare) {
                return Ok((program, started.get().unwrap_or_else(Instant::now)));
            }
        }
        let mut full_since = None;
        loop {
            match sys::spawn(shell, &[shell, c"-c", c"--", line], env, &prepare) {
                Err(error) if is_runner_full(&error) => {
                    let since = full_since.get_or_insert_with(|| {
                        self.report(&Report::RunnerFull);
                        Instant::now()
                    });
                    if since.elapsed() > RUNNER_FULL_TIMEOUT {
                        return Err(error);
                    }
                    sleep(SWEEP_INTERVAL);
                }
                outcome => return outcome.map(|shell| (shell, started.get().unwrap_or_else(Instant::now))),
            }
        }
    }

    /// Reaps processes, forwards signals and reports the command's end. Returns when the tree is empty.
    fn reap_tree(&mut self, shell: Pid, started: Instant, account: &Account) {
        let own = process::getpid().as_raw_pid();
        let mut ended = None;
        let mut announced = false;
        let mut killing = false;
        let mut wake: Option<Instant> = None;
        loop {
            match sys::await_child_or_value(wake.map(|wake| wake.saturating_duration_since(Instant::now()))) {
                Some(signal) if ended.is_none() => sys::kill_group(self.foreground().unwrap_or(shell), signal),
                _ => {}
            }
            let tree_is_empty = loop {
                match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                    // No shell stands above the command to resume it after Ctrl-Z.
                    Ok(Some((pid, status))) if status.stopping_signal() == Some(libc::SIGTSTP) => {
                        sys::kill_group(sys::group_of(pid.as_raw_pid()), libc::SIGCONT);
                    }
                    Ok(Some((pid, status))) if pid.as_raw_pid() == shell && !status.stopped() => {
                        ended.get_or_insert((status.as_raw(), started.elapsed()));
                    }
                    Ok(Some(_)) => {}
                    Ok(None) => break false,
                    Err(_) => break orphans::agent_without_subreapers().is_none() || tree::descendants(own).is_empty(),
                }
            };
            if let Some((status, wall_time)) = ended.filter(|_| tree_is_empty || !announced) {
                self.report(&Report::Ended { status, wall_time, usage: sys::usage_of_reaped(), tree_is_empty });
                // From now on, the end of the output tells the agent that no child holds it.
                self.output = None;
                announced = true;
            }
            if tree_is_empty {
                return;
            }
            if let Some((_, wall_time)) = ended.filter(|_| !killing) {
                if wake.is_none_or(|wake| wake <= Instant::now()) {
                    killing = wake.is_some() && fills_the_runner(own, account);
                    let lingered = started.elapsed().saturating_sub(wall_time);
                    wake = Some(Instant::now() + (lingered / 2).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL));
                }
            } else if process::getppid() != Some(self.agent) {
                killing = true;
            }
            if killing {
                tree::kill_descendants(own, &[]);
                wake = Some(Instant::now() + SWEEP_INTERVAL);
            }
        }
    }

    fn foreground(&self) -> Option<Pid> {
        termios::tcgetpgrp(self.stdin.as_ref()?).ok().map(process::Pid::as_raw_pid)
    }
}

/// Whether the tree has used up the runner's processes.
///
/// A fork bomb's shell exits at once and leaves the bomb behind. The limit on processes cannot be
/// read in every engine, and may be the runner's or the account's, so a fork is tried as the account.
fn fills_the_runner(supervisor: Pid, account: &Account) -> bool {
    if tree::count_tasks(supervisor) <= HARMLESS_TASKS {
        return false;
    }
    let succeeds = |child: &dyn Fn()| {
        let status = sys::fork(child).map(|pid| process::waitpid(process::Pid::from_raw(pid), WaitOptions::UNTRACED));
        matches!(status, Ok(Ok(Some((_, status)))) if status.exit_status() == Some(0))
    };
    let has_room = succeeds(&|| {
        let _ = thread::set_thread_res_uid(account.uid, None, None);
        std::process::exit((!succeeds(&|| {})).into());
    });
    // Consume the probe's SIGCHLD, which would start the next probe. Children that ended meanwhile are
    // reaped after the next pause.
    sys::await_child_or_value(Some(Duration::ZERO));
    !has_room
}

/// Lowers the learner's limit on processes by the agent and the supervisor, so that it is met before the cgroup's.
///
/// The cgroup refuses a fork only after the address space has been copied. A fork bomb would so keep taking
/// the locks of the libraries that it shares with all runners, and hold up every program's start.
fn refuse_forks_early() -> io::Result<()> {
    let limit = process::getrlimit(Resource::Nproc).maximum.map(|limit| limit.saturating_sub(2).max(1));
    Ok(process::setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?)
}

/// Sets a limit of this process for good, but no higher than the runner allows.
fn lower_limit(limit: wire::Rlimit, mut value: u64, runner: &Runner) -> io::Result<()> {
    let resource = match limit {
        wire::Rlimit::AddressSpace => Resource::As,
        wire::Rlimit::FileSize => Resource::Fsize,
        wire::Rlimit::Stack => Resource::Stack,
        wire::Rlimit::OpenFiles => Resource::Nofile,
        wire::Rlimit::Processes if !runner.in_sandbox => return Ok(()),
        wire::Rlimit::Processes => {
            // With a single uid, the agent and the supervisor count too.
            value = value.saturating_add(if runner.single_uid { 2 } else { 0 });
            Resource::Nproc
        }
    };
    let value = Some(value.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
    Ok(process::setrlimit(resource, Rlimit { current: value, maximum: value })?)
}

/// Makes the kernel pick its victim among the executions, where it takes the largest process.
fn raise_oom_score() -> io::Result<()> {
    // Only a dumpable process owns its files in /proc. Its capabilities keep tracers out meanwhile.
    process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    if let Ok(score) = fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()) {
        // Where it is refused, the agent is still the smallest process.
        let _ = rustix::io::write(score, b"1000");
    }
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
