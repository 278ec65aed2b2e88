//! One execution as the agent sees it: its streams, its limits and how it ended.

use std::{
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    rc::Rc,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::{
    outbox::Outbox,
    process::{self, Handle, Meter, Plumbing, Report},
    session::State,
    streams::{Inlet, Outlet, Ready, Watch},
    sys::{self, Pid},
};
use crate::wire::{self, Command, Exit, ExitReason, Frame, Stream, TerminalSize, ToServer};

/// A process that is stuck in the kernel holds up the exit message no longer than this.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Execution {
    channel: u32,
    pub outlet: Outlet,
    /// `None` once the exit has been sent.
    running: Option<Running>,
    terminal: Option<Rc<OwnedFd>>,
}

struct Running {
    keeper: Pid,
    reports: OwnedFd,
    inlet: Inlet,
    meter: Meter,
    started: Instant,
    time_limit: Option<Duration>,
    cpu_time_limit: Option<Duration>,
    graded: bool,
    oom_kills_before: Option<u64>,
    /// When the tree was doomed.
    doomed: Option<Instant>,
    /// Why we ended the command, if we did.
    verdict: Option<ExitReason>,
    /// One bit for each signal that the server sent.
    signals_sent: u128,
    /// The command's status and its wall time.
    ended: Option<(ExitStatus, Duration)>,
}

/// An execution that lacks only the word to start. Dropping it runs nothing.
pub struct Poised {
    command: Command,
    plumbing: Plumbing,
    keeper: Handle,
}

impl Poised {
    pub fn new(command: Command, state: &mut State) -> io::Result<Self> {
        let (plumbing, theirs) = Plumbing::new(command.terminal, state.runner.account(command.privileged))?;
        let keeper = process::start_keeper(&command, &theirs, &state.runner, &mut state.children)?;
        Ok(Self { command, plumbing, keeper })
    }

    /// A keeper that has failed or been killed meanwhile has reported that, or closed its pipe.
    pub fn can_run(&self, command: &Command) -> bool {
        let mut reports = [PollFd::new(&self.keeper.reports, PollFlags::IN)];
        self.command == *command && poll(&mut reports, Some(&Timespec::default())) == Ok(0)
    }

    pub fn start(self, channel: u32, state: &State) -> io::Result<Execution> {
        let Self {
            command,
            plumbing: Plumbing { stdin, stdout, stderr },
            keeper: Handle { pid: keeper, reports, gate },
        } = self;
        state
            .runner
            .ensure_workspace()
            .map_err(|error| io::Error::other(format!("cannot make the workspace: {error}")))?;
        let (started, oom_kills_before) = (Instant::now(), state.runner.oom_kills());
        // A keeper that no longer listens has reported why.
        let _ = rustix::io::write(gate, &[1]);
        let terminal = command.terminal.map(|_| stdin.clone());
        let running = Running {
            keeper,
            reports,
            inlet: Inlet::new(stdin, terminal.is_some()),
            meter: Meter::new(command.graded || command.cpu_time_limit.is_some()),
            started,
            time_limit: command.time_limit,
            cpu_time_limit: command.cpu_time_limit,
            graded: command.graded,
            oom_kills_before,
            doomed: None,
            verdict: None,
            signals_sent: 0,
            ended: None,
        };
        let outlet = Outlet::new(channel, [(Stream::Stdout, stdout), (Stream::Stderr, stderr)]);
        Ok(Execution { channel, outlet, running: Some(running), terminal })
    }
}

impl Execution {
    pub fn input(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.running.as_mut().map_or(Ok(()), |running| running.inlet.push(bytes))
    }

    pub fn end_input(&mut self) {
        if let Some(running) = &mut self.running {
            running.inlet.end();
        }
    }

    pub fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = &self.terminal {
            // It fails only for a terminal that has hung up.
            let _ = process::resize(terminal, size);
        }
    }

    pub fn signal(&mut self, signal: i32, state: &State) {
        if let Some(running) = self.running.as_mut().filter(|_| (1..=libc::SIGRTMAX()).contains(&signal)) {
            running.signals_sent |= 1 << signal;
            state.children.forward_signal(running.keeper, signal);
        }
    }

    pub fn kill(&mut self, state: &mut State) {
        if let Some(running) = &mut self.running {
            running.stop(Some(ExitReason::Killed), state);
        }
    }

    pub fn cancel(&mut self, state: &mut State) {
        self.kill(state);
        self.outlet.discard();
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>, may_send: bool) {
        if may_send {
            self.outlet.watch(watch);
        }
        match &self.running {
            Some(running) => {
                watch.add(&running.reports, PollFlags::IN);
                running.inlet.watch(watch);
                watch.wake_at(running.next_check());
            }
            None if may_send && self.outlet.is_spent() => watch.wake_at(Instant::now()),
            None => {}
        }
    }

    /// Does all that needs no credit: input, limits and the exit.
    pub fn advance(&mut self, ready: &Ready, state: &mut State, out: &mut Vec<u8>) {
        let Some(running) = &mut self.running else { return };
        running.inlet.feed(self.channel, out);
        let reported = if ready.has(&running.reports) { running.take_reports(state) } else { None };
        if let Some(exit) = reported.or_else(|| running.check_limits(state)) {
            self.outlet.seal(running.notice(&exit));
            wire::put_message(out, self.channel, &ToServer::Exited(exit));
            self.running = None;
        }
    }

    /// Whether the execution has ended and all its output is sent.
    pub fn send_output(&mut self, ready: &Ready, out: &mut Outbox) -> bool {
        self.outlet.send(ready, out) && self.running.is_none()
    }
}

impl Running {
    fn stop(&mut self, verdict: Option<ExitReason>, state: &mut State) {
        if self.doomed.is_none() {
            self.doomed = Some(Instant::now());
            self.verdict = verdict;
            state.children.doom(self.keeper);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(self.time_limit?)
    }

    fn next_check(&self) -> Instant {
        match self.doomed {
            Some(since) => since + KILL_TIMEOUT,
            None => self.deadline().map_or(self.meter.due, |deadline| deadline.min(self.meter.due)),
        }
    }

    fn check_limits(&mut self, state: &mut State) -> Option<Exit> {
        let now = Instant::now();
        if now < self.next_check() {
            return None;
        } else if self.doomed.is_some() {
            return Some(self.exit(state));
        }
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.stop(Some(ExitReason::TimeLimit), state);
        } else if self.graded && self.oom_killed(state) {
            self.stop(None, state);
        } else {
            self.meter.sample(self.keeper, &state.runner.learner);
            if self.over_cpu_time() {
                self.stop(Some(ExitReason::CpuTimeLimit), state);
            }
        }
        None
    }

    fn over_cpu_time(&self) -> bool {
        self.cpu_time_limit.is_some_and(|limit| self.meter.cpu_time > limit)
    }

    fn oom_killed(&self, state: &State) -> bool {
        self.oom_kills_before.is_some_and(|before| state.runner.oom_kills() > Some(before))
    }

    fn take_reports(&mut self, state: &mut State) -> Option<Exit> {
        // A keeper writes a few small reports in its life, each in one piece.
        let mut buffer = [0; 512];
        let mut reports = match rustix::io::read(&self.reports, &mut buffer) {
            Ok(length @ 1..) => &buffer[..length],
            Err(Errno::AGAIN | Errno::INTR) => return None,
            // The keeper was killed, so its tree is about to be.
            Ok(0) | Err(_) => return Some(self.exit(state)),
        };
        while let Ok(Some((Frame::Message(_, report), length))) = wire::decode(reports, reports.len()) {
            reports = &reports[length..];
            match report {
                Report::Crowded => state.children.doom_leftovers(),
                Report::Failed(code) => {
                    state.children.release(self.keeper, true);
                    return Some(Exit::not_started(format!(
                        "cannot start the shell: {}",
                        Errno::from_raw_os_error(code)
                    )));
                }
                Report::Ended { status, wall_time, cpu_time, memory_kb, alone } => {
                    self.ended = Some((ExitStatus::from_raw(status), wall_time));
                    self.meter.include(cpu_time, memory_kb);
                    if !alone && (self.graded || self.doomed.is_some()) {
                        self.stop(None, state);
                        continue;
                    }
                    state.children.release(self.keeper, alone);
                    return Some(self.exit(state));
                }
            }
        }
        None
    }

    fn exit(&self, state: &State) -> Exit {
        let (status, wall_time) =
            self.ended.unwrap_or_else(|| (ExitStatus::from_raw(libc::SIGKILL), self.started.elapsed()));
        let signal = status.signal();
        // A verdict must not depend on whether a check happened to fall between the limit and the exit.
        let reason = match &self.verdict {
            Some(verdict) => verdict.clone(),
            None if self.over_cpu_time() => ExitReason::CpuTimeLimit,
            None if self.graded && self.time_limit.is_some_and(|limit| wall_time > limit) => ExitReason::TimeLimit,
            None if signal.is_some() => ExitReason::Signalled,
            None => ExitReason::Exited,
        };
        Exit {
            reason,
            code: signal.map(|signal| 128 + signal).or(status.code()).unwrap_or(255) as u8,
            signal,
            wall_time,
            cpu_time: self.meter.cpu_time,
            memory_kb: self.meter.memory_kb,
            oom_killed: self.oom_killed(state),
        }
    }

    /// What a shell would print: bash replaces itself with a simple command, so none is left to.
    fn notice(&self, exit: &Exit) -> Option<String> {
        let signal = exit.signal.filter(|_| exit.reason == ExitReason::Signalled && !self.graded)?;
        let silent = matches!(signal, libc::SIGINT | libc::SIGPIPE) || self.signals_sent & 1 << signal != 0;
        (!silent).then(|| sys::describe_signal(signal) + "\n")
    }
}
