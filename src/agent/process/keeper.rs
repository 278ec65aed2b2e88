//! The keeper: starts one command, reaps its whole tree, and reports to the agent.
//!
//! It leads the command's session, so background processes get no hang-up when the command ends.

use std::{
    cell::Cell,
    collections::BTreeMap,
    ffi::{CStr, CString, OsStr},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::{
    fs::{self, Access, Mode, OFlags},
    io::{Errno, FdFlags, fcntl_setfd, retry_on_intr},
    pipe::{PipeFlags, pipe_with},
    process::{self, DumpableBehavior, Signal, WaitOptions},
    termios, thread,
};
use serde::{Deserialize, Serialize};

use super::{
    Children, Role,
    children::{SWEEP_INTERVAL, is_crowded},
    pipe_from_child, tree,
};
use crate::{
    agent::{
        accounts::{Account, drop_capabilities},
        runner::Runner,
        sys::{self, Pid},
    },
    wire::{self, Command},
};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Programs yield to the agent. As its equals, a few hundred busy ones would starve it on a crowded
/// machine, and with it their time limit and the link.
const NICENESS: i32 = 19;
/// How long the command's start waits for room among the runner's processes.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(3);
/// Background processes with no more threads than this are not suspected of filling the runner.
const HARMLESS_TASKS: usize = 8;
/// They are looked at more rarely as they age.
const PROBE_INTERVALS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(2));

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The runner has no room for another process. The keeper tries again.
    Crowded,
    /// The command did not start, with this error number.
    Failed(i32),
    /// Sent when the command ends and, unless it was `alone` then, again when the rest of the tree has.
    Ended { status: i32, wall_time: Duration, cpu_time: Duration, memory_kb: u64, alone: bool },
}

/// The agent's hold on a keeper.
pub struct Handle {
    pub pid: Pid,
    pub reports: OwnedFd,
    /// A byte starts the command. If it is closed instead, the keeper ends.
    pub gate: OwnedFd,
}

/// The keeper gets as far as it can without running anything, and waits at its gate.
pub fn start_keeper(
    command: &Command,
    [stdin, stdout, stderr]: &[OwnedFd; 3],
    runner: &Runner,
    children: &mut Children,
) -> io::Result<Handle> {
    let line = CString::new(command.line.replace("\r\n", "\n"))?;
    let env = variables(command, runner)?;
    let (reports, their_reports) = pipe_from_child()?;
    let (their_gate, gate) = pipe_with(PipeFlags::CLOEXEC)?;
    let agent = process::getpid();
    let pid = children.fork(Role::Keeper, || {
        let kept = sys::keep_only([stdin, stdout, stderr, &their_reports, &their_gate]);
        let Ok([stdin, _stdout, _stderr, reports, gate]) = kept else { return };
        // A pipe's writer must notice when the program closes its input, so only a terminal is kept.
        let mut keeper = Keeper { agent, reports, stdin: Some(stdin) };
        match keeper.launch(command, &line, &env, runner, gate) {
            Ok((shell, started)) => {
                keeper.stdin.take_if(|_| command.terminal.is_none());
                keeper.tend(shell, started, runner.account(command.privileged));
            }
            Err(error) => keeper.report(&Report::Failed(error.raw_os_error().unwrap_or(libc::EINVAL))),
        }
    })?;
    Ok(Handle { pid, reports, gate })
}

fn variables(command: &Command, runner: &Runner) -> io::Result<Vec<CString>> {
    let (account, os) = (runner.account(command.privileged), OsStr::new::<str>);
    let mut variables = BTreeMap::from([(os("PATH"), os(DEFAULT_PATH))]);
    variables.extend(runner.env.iter().map(|(name, value)| (&**name, &**value)));
    variables.extend([
        (os("HOME"), account.home.as_os_str()),
        (os("USER"), os(&account.name)),
        (os("TERM"), os("xterm")),
        (os("CODEOCEAN"), os("true")),
    ]);
    variables.extend(command.env.iter().map(|(name, value)| (os(name), os(value))));
    let join = |(name, value): (&OsStr, &OsStr)| Ok(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?);
    variables.into_iter().map(join).collect()
}

struct Keeper {
    agent: process::Pid,
    reports: OwnedFd,
    stdin: Option<OwnedFd>,
}

impl Keeper {
    fn report(&self, report: &Report) {
        let mut frame = Vec::new();
        wire::put_message(&mut frame, 0, report);
        // The agent stops listening once it has sent the exit.
        let _ = rustix::io::write(&self.reports, &frame);
    }

    fn launch(
        &self,
        command: &Command,
        line: &CStr,
        env: &[CString],
        runner: &Runner,
        gate: OwnedFd,
    ) -> io::Result<(Pid, Instant)> {
        fcntl_setfd(&self.reports, FdFlags::CLOEXEC)?;
        fcntl_setfd(&gate, FdFlags::CLOEXEC)?;
        process::set_child_subreaper(Some(process::getpid()))?;
        process::set_parent_process_death_signal(Some(Signal::CHILD))?;
        process::setsid()?;
        let terminal = self.stdin.as_ref().filter(|_| command.terminal.is_some());
        if let Some(terminal) = terminal {
            process::ioctl_tiocsctty(terminal)?;
        }
        let started = Cell::new(None);
        let prepare = || {
            process::setpgid(None, None)?;
            if let Some(terminal) = terminal {
                termios::tcsetpgrp(terminal, process::getpid())?;
            }
            volunteer_for_oom_kill()?;
            // It waits before it becomes the learner, because it still shares the keeper's memory.
            if started.get().is_none() && retry_on_intr(|| rustix::io::read(&gate, &mut [0]))? == 0 {
                return Err(Errno::CANCELED.into());
            }
            started.set(Some(Instant::now()));
            process::setpriority_process(None, NICENESS)?;
            process::chdir(&runner.workspace)?;
            if !runner.single_uid {
                let account = runner.account(command.privileged);
                account.join_groups()?;
                thread::set_thread_res_gid(account.gid, account.gid, account.gid)?;
                thread::set_thread_res_uid(account.uid, account.uid, account.uid)?;
            }
            if runner.single_uid || !command.privileged { drop_capabilities() } else { Ok(()) }
        };
        let shell = if fs::access(c"/bin/bash", Access::EXEC_OK).is_ok() { c"/bin/bash" } else { c"/bin/sh" };
        let mut crowded_since = None;
        loop {
            match sys::spawn(shell, &[shell, c"-c", c"--", line], env, &prepare) {
                Err(error) if is_crowded(&error) => {
                    let since = crowded_since.get_or_insert_with(|| {
                        self.report(&Report::Crowded);
                        Instant::now()
                    });
                    if since.elapsed() > CROWDED_TIMEOUT {
                        return Err(error);
                    }
                    sleep(SWEEP_INTERVAL);
                }
                outcome => return outcome.map(|shell| (shell, started.get().unwrap_or_else(Instant::now))),
            }
        }
    }

    /// Returns when the tree is empty.
    fn tend(&self, shell: Pid, started: Instant, account: &Account) {
        let own = process::getpid().as_raw_pid();
        let (mut ended, mut announced, mut doomed) = (None, false, false);
        let mut wake: Option<Instant> = None;
        loop {
            match sys::await_child_or_note(wake.map(|wake| wake.saturating_duration_since(Instant::now()))) {
                Some(signal) if ended.is_none() => sys::kill_group(self.foreground().unwrap_or(shell), signal),
                _ => {}
            }
            let alone = loop {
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
                    Err(_) => break true,
                }
            };
            if let Some((status, wall_time)) = ended.filter(|_| alone || !announced) {
                let (cpu_time, memory_kb) = sys::usage_of_reaped();
                self.report(&Report::Ended { status, wall_time, cpu_time, memory_kb, alone });
                announced = true;
            }
            if alone {
                return;
            }
            if let Some((_, wall_time)) = ended.filter(|_| !doomed) {
                if wake.is_none_or(|wake| wake <= Instant::now()) {
                    doomed = wake.is_some() && fills_the_runner(own, account);
                    let lingered = started.elapsed().saturating_sub(wall_time);
                    wake = Some(Instant::now() + (lingered / 2).clamp(PROBE_INTERVALS.0, PROBE_INTERVALS.1));
                }
            } else if process::getppid() != Some(self.agent) {
                doomed = true;
            }
            if doomed {
                tree::kill_descendants(own, &[]);
                wake = Some(Instant::now() + SWEEP_INTERVAL);
            }
        }
    }

    fn foreground(&self) -> Option<Pid> {
        termios::tcgetpgrp(self.stdin.as_ref()?).ok().map(process::Pid::as_raw_pid)
    }
}

/// A fork bomb's shell exits at once and leaves the bomb behind. The limit on processes cannot be
/// read in every engine, and may be the runner's or the account's, so a fork is tried as the account.
fn fills_the_runner(keeper: Pid, account: &Account) -> bool {
    if tree::count_tasks(keeper) <= HARMLESS_TASKS {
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
    // Or the probe's own signal would set off the next one. Children that ended meanwhile are
    // reaped after the next pause.
    sys::await_child_or_note(Some(Duration::ZERO));
    !has_room
}

/// Makes the kernel pick its victim among the executions, where it takes the largest process.
fn volunteer_for_oom_kill() -> io::Result<()> {
    // Only a dumpable process owns its files in /proc. Its capabilities keep tracers out meanwhile.
    process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    if let Ok(score) = fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()) {
        // Where it is refused, the agent is still the smallest process.
        let _ = rustix::io::write(score, b"1000");
    }
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
