//! A command while it runs: enforcing its limits, and working out how it ended.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    time::{Duration, Instant},
};

use rustix::{event::PollFlags, io::Errno};

use super::{
    clock::ExtraTime,
    extras::{Extras, StderrLimits},
    file_guard::FileGuard,
    prepared::{Prepared, missing_program},
    stderr::StderrCutter,
};
use crate::{
    agent::{
        cgroup::Reservation,
        input::InputWriter,
        output::OutputSender,
        poll::{PollSet, Ready},
        process::{self, Meter, Report, Sampling},
        runner::Runner,
        state::State,
        sys::{self, Pid},
    },
    wire::{self, Command, Exit, ExitReason, Finding, Frame, Stream, ToServer},
};

/// A process that is stuck in the kernel holds up the exit message no longer than this.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// The time for a child that has closed its streams to exit, before it counts as left behind.
const EXIT_TIMEOUT: Duration = Duration::from_millis(30);
/// The least growth of the busy time that is reported.
const BUSY_STEP: Duration = Duration::from_millis(20);
/// A shell's exit code for a command that it cannot find.
const NOT_FOUND: u8 = 127;

/// How an execution ended.
pub struct Outcome {
    pub exit: Exit,
    pub findings: Vec<Finding>,
}

impl Outcome {
    pub fn not_started(error: &io::Error) -> Self {
        // A fork fails with EAGAIN when there is no process id for it.
        let finding = (error.kind() == io::ErrorKind::WouldBlock).then_some(Finding::NoProcessIds);
        Self { exit: Exit::not_started(error.to_string()), findings: finding.into_iter().collect() }
    }
}

/// A started command.
pub struct Running {
    /// `None` if stdin is a file.
    pub input: Option<InputWriter>,
    command: Command,
    extras: Extras,
    supervisor: Pid,
    reports: OwnedFd,
    stderr: Option<StderrCutter>,
    /// Takes stdout once the server has had all that it keeps.
    stdout_sink: Option<StderrCutter>,
    meter: Meter,
    pub extra_time: ExtraTime,
    reported_busy_time: Duration,
    file_guard: Option<FileGuard>,
    phase: Phase,
    started: Instant,
    oom_kills_before: Option<u64>,
    /// One bit for each signal that the server sent.
    signals_sent: u128,
    /// The command's status and its wall time.
    ended: Option<(ExitStatus, Duration)>,
    left_behind: u32,
    /// The CPU time at the command's exit, if all that ran later was a daemon.
    cpu_time_without_daemons: Option<Duration>,
    reservation: Option<Reservation>,
}

enum Phase {
    /// The command itself has not ended.
    Command,
    /// The command has ended, and its children may still write. The figures are those at its exit.
    Children { until: Instant, cpu_time: Duration, cpu_wait: Duration, stdout_bytes: u64 },
    /// The tree is being killed. A `reason` replaces the one that the command's status would give.
    Killing { since: Instant, reason: Option<ExitReason> },
}

impl Running {
    /// Lets the prepared command run, and adds its streams to `output`.
    pub fn start(prepared: Prepared, output: &mut OutputSender, runner: &Runner) -> io::Result<Self> {
        let Prepared { command, extras, streams, supervisor, reservation, file_guard, .. } = prepared;
        runner.ensure_workspace().map_err(|error| io::Error::other(format!("cannot make the workspace: {error}")))?;
        let (started, oom_kills_before) = (Instant::now(), runner.oom_kills());
        // A supervisor that no longer listens has reported why.
        let _ = rustix::io::write(supervisor.gate, &[1]);

        output.add_source(Stream::Stdout, streams.stdout);
        let stderr = match extras.stderr_limits {
            Some(limits) => Some(StderrCutter::new(streams.stderr, limits)),
            None => {
                output.add_source(Stream::Stderr, streams.stderr);
                None
            }
        };
        let sampling = if extras.memory_limit.is_some() {
            Sampling::Limited
        } else if command.graded || command.cpu_time_limit.is_some() {
            Sampling::Frequent
        } else {
            Sampling::Rare
        };
        Ok(Self {
            input: streams.stdin.map(|stdin| InputWriter::new(stdin, command.terminal.is_some())),
            extra_time: ExtraTime::new(&extras, started),
            reported_busy_time: Duration::ZERO,
            file_guard,
            stdout_sink: None,
            command,
            extras,
            supervisor: supervisor.pid,
            reports: supervisor.reports,
            stderr,
            meter: Meter::new(sampling),
            phase: Phase::Command,
            started,
            oom_kills_before,
            signals_sent: 0,
            ended: None,
            left_behind: 0,
            cpu_time_without_daemons: None,
            reservation,
        })
    }

    /// Signals the foreground process group.
    pub fn signal(&mut self, signal: i32, state: &State) {
        if (1..=libc::SIGRTMAX()).contains(&signal) {
            self.signals_sent |= 1 << signal;
            state.children.forward_signal(self.supervisor, signal);
        }
    }

    /// Begins to kill the tree. The first call's reason stands.
    pub fn kill_tree(&mut self, reason: Option<ExitReason>, state: &mut State) {
        if !matches!(self.phase, Phase::Killing { .. }) {
            self.phase = Phase::Killing { since: Instant::now(), reason };
            state.children.kill_tree(self.supervisor);
        }
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>, output: &OutputSender) {
        polled.add(&self.reports, PollFlags::IN);
        if let Some(input) = &self.input {
            input.watch(polled);
        }
        for cutter in self.stderr.iter().chain(&self.stdout_sink) {
            cutter.watch(polled, output);
        }
        polled.wake_at(self.next_check());
    }

    /// Takes the supervisor's reports and checks the limits. Returns the outcome once there is one.
    pub fn advance(&mut self, ready: &Ready, output: &mut OutputSender, state: &mut State) -> Option<Outcome> {
        if let Some(stderr) = &mut self.stderr {
            stderr.advance(ready, output);
            if stderr.is_flooded() {
                self.kill_tree(Some(ExitReason::Killed), state);
            }
        }
        if let Some(sink) = &mut self.stdout_sink {
            sink.advance(ready, output);
        }
        let reported = if ready.has(&self.reports) { self.take_reports(output, state) } else { None };
        let mut outcome = reported.or_else(|| self.check_limits(output, state))?;
        outcome.findings.extend(self.stderr.take().and_then(|stderr| stderr.finish(output)));
        output.seal();
        if let Some(notice) = self.signal_notice(&outcome.exit) {
            output.queue_stderr(notice.as_bytes());
        }
        Some(outcome)
    }

    /// Acts on the output that has just been sent.
    pub fn note_output(&mut self, output: &mut OutputSender) {
        self.extra_time.note_output(output.stdout_sent());
        if self.extras.kept_stdout.is_some_and(|keep| output.stdout_sent() > keep)
            && let Some(stdout) = output.take_source(Stream::Stdout)
        {
            self.stdout_sink = Some(StderrCutter::new(stdout, StderrLimits { keep: 0, max: u64::MAX }));
        }
    }

    pub fn report_busy_time(&mut self, channel: u32, out: &mut Vec<u8>) {
        let busy_time = self.meter.cpu_time + self.meter.cpu_wait();
        if self.extras.reports_busy_time && busy_time >= self.reported_busy_time + BUSY_STEP {
            self.reported_busy_time = busy_time;
            wire::put_message(out, channel, &ToServer::Busy(busy_time));
        }
    }

    /// The time limit, with the time that is not the command's own.
    fn time_limit(&self) -> Option<Duration> {
        Some(self.command.time_limit?.saturating_add(self.extra_time.total(self.meter.cpu_wait(), self.meter.cpu_time)))
    }

    fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(self.time_limit()?)
    }

    fn next_check(&self) -> Instant {
        let next_sample = self.meter.next_sample();
        match self.phase {
            Phase::Command => self.deadline().map_or(next_sample, |deadline| deadline.min(next_sample)),
            Phase::Children { until, .. } => until.min(next_sample),
            Phase::Killing { since, .. } => since + KILL_TIMEOUT,
        }
    }

    fn check_limits(&mut self, output: &OutputSender, state: &mut State) -> Option<Outcome> {
        let now = Instant::now();
        if let Phase::Children { until, .. } = &mut self.phase
            && !output.has_sources()
            && self.stderr.as_ref().is_none_or(StderrCutter::is_closed)
        {
            *until = (*until).min(now + EXIT_TIMEOUT);
        }
        if now < self.next_check() {
            return None;
        }
        // The wait since the last sample may move the end.
        let is_due = self.meter.next_sample() <= now;
        if !matches!(self.phase, Phase::Killing { .. }) && (is_due || self.extra_time.applies()) {
            self.meter.sample(self.supervisor, &state.runner.learner);
        }
        let deadline = self.deadline();
        if let Phase::Children { until, cpu_wait, .. } = &mut self.phase
            && self.extra_time.applies()
            && output.has_sources()
        {
            let later = *until + (self.meter.cpu_wait() - std::mem::replace(cpu_wait, self.meter.cpu_wait()));
            *until = deadline.map_or(later, |deadline| deadline.min(later));
        }
        match self.phase {
            Phase::Killing { .. } => return Some(self.outcome(&state.runner)),
            Phase::Children { until, cpu_time, stdout_bytes, .. } if until <= now => {
                self.left_behind = process::count_running(self.supervisor);
                // A child that printed is part of the program, and must not get its time for free.
                if self.left_behind > 0 && output.stdout_bytes() == stdout_bytes {
                    self.cpu_time_without_daemons = Some(cpu_time);
                }
                self.kill_tree(None, state);
            }
            Phase::Command if deadline.is_some_and(|deadline| deadline <= now) => {
                self.kill_tree(Some(ExitReason::TimeLimit), state);
            }
            Phase::Command | Phase::Children { .. } => {
                if self.over_memory_limit() || self.command.graded && self.oom_killed(&state.runner) {
                    self.kill_tree(None, state);
                } else if self.over_cpu_time() && matches!(self.phase, Phase::Command) {
                    self.kill_tree(Some(ExitReason::CpuTimeLimit), state);
                }
            }
        }
        None
    }

    fn cpu_time(&self) -> Duration {
        self.cpu_time_without_daemons.unwrap_or(self.meter.cpu_time)
    }

    fn over_cpu_time(&self) -> bool {
        self.command.cpu_time_limit.is_some_and(|limit| self.cpu_time() > limit)
    }

    fn over_memory_limit(&self) -> bool {
        self.extras.memory_limit.is_some_and(|limit| self.meter.memory_kb > limit / 1024)
    }

    fn oom_killed(&self, runner: &Runner) -> bool {
        self.oom_kills_before.is_some_and(|before| runner.oom_kills() > Some(before))
    }

    fn take_reports(&mut self, output: &OutputSender, state: &mut State) -> Option<Outcome> {
        // A supervisor writes a few small reports in its life, each in one piece.
        let mut buffer = [0; 512];
        let mut reports = match rustix::io::read(&self.reports, &mut buffer) {
            Ok(length @ 1..) => &buffer[..length],
            Err(Errno::AGAIN | Errno::INTR) => return None,
            // The supervisor was killed, so its tree is about to be.
            Ok(0) | Err(_) => return Some(self.outcome(&state.runner)),
        };
        while let Ok(Some((Frame::Message(_, report), length))) = wire::decode(reports, reports.len()) {
            reports = &reports[length..];
            match report {
                Report::RunnerFull => state.children.kill_background_trees(),
                Report::Failed(code) => {
                    state.children.command_ended(self.supervisor, true);
                    let cause = io::Error::from_raw_os_error(code);
                    let error = io::Error::new(cause.kind(), format!("cannot start the shell: {cause}"));
                    return Some(Outcome::not_started(&error));
                }
                Report::Ended { status, wall_time, usage, tree_is_empty } => {
                    self.ended = Some((ExitStatus::from_raw(status), wall_time));
                    self.meter.include_reaped(usage);
                    if tree_is_empty || !self.command.graded && matches!(self.phase, Phase::Command) {
                        state.children.command_ended(self.supervisor, tree_is_empty);
                        return Some(self.outcome(&state.runner));
                    }
                    self.await_children(output, state);
                }
            }
        }
        None
    }

    /// Gives the children of a command that has ended their time, which never passes the time limit.
    fn await_children(&mut self, output: &OutputSender, state: &mut State) {
        if !matches!(self.phase, Phase::Command) {
            return;
        }
        let timeout = self.extras.children_timeout;
        let Some(until) = Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero()) else {
            return self.kill_tree(None, state);
        };
        self.meter.sample(self.supervisor, &state.runner.learner);
        self.phase = Phase::Children {
            until: self.deadline().map_or(until, |deadline| deadline.min(until)),
            cpu_time: self.meter.cpu_time,
            cpu_wait: self.meter.cpu_wait(),
            stdout_bytes: output.stdout_bytes(),
        };
    }

    fn outcome(&self, runner: &Runner) -> Outcome {
        let mut exit = self.exit(runner);
        let mut findings = vec![Finding::CpuWait(self.meter.cpu_wait())];
        if self.extra_time.applies() {
            findings.push(Finding::ExtraTime(self.extra_time.total(self.meter.cpu_wait(), self.meter.cpu_time)));
        }
        if self.file_guard.as_ref().is_some_and(FileGuard::saw_a_change) {
            findings.push(Finding::Tampered);
        }
        if !self.extras.measured_files.is_empty() {
            let size = |path| fs::symlink_metadata(runner.workspace.join(path)).ok().filter(fs::Metadata::is_file);
            let sizes = self.extras.measured_files.iter().map(|path| size(path).map(|file| file.len()));
            findings.push(Finding::FileSizes(sizes.collect()));
        }
        if self.left_behind > 0 {
            findings.push(Finding::LeftBehind(self.left_behind));
        }
        let had_room =
            || !self.over_memory_limit() && self.reservation.as_ref().is_some_and(Reservation::was_never_reached);
        if exit.oom_killed && had_room() {
            findings.push(Finding::MachineOutOfMemory);
        } else if let Some(limit) = self.extras.memory_limit.filter(|_| exit.oom_killed || self.over_memory_limit()) {
            // Where the kernel struck first, its own count had reached the limit.
            exit.memory_kb = exit.memory_kb.max(limit / 1024);
            findings.push(Finding::MemoryLimit);
        } else if self.extras.findings && exit.code != 0 && exit.reason != ExitReason::Killed {
            if !sys::can_start_processes(self.extras.probed_processes) {
                findings.push(Finding::NoProcessIds);
            } else if exit.code == NOT_FOUND {
                findings.extend(missing_program(&self.command, runner).map(Finding::MissingProgram));
            }
        }
        Outcome { exit, findings }
    }

    fn exit(&self, runner: &Runner) -> Exit {
        let (status, wall_time) =
            self.ended.unwrap_or_else(|| (ExitStatus::from_raw(libc::SIGKILL), self.started.elapsed()));
        let signal = status.signal();
        let over_time = self.command.graded && self.time_limit().is_some_and(|limit| wall_time > limit);
        // The reason must not depend on whether a check happened to fall between the limit and the exit.
        let reason = match &self.phase {
            Phase::Killing { reason: Some(reason), .. } => reason.clone(),
            _ if self.over_cpu_time() => ExitReason::CpuTimeLimit,
            _ if over_time => ExitReason::TimeLimit,
            _ if signal.is_some() => ExitReason::Signalled,
            _ => ExitReason::Exited,
        };
        Exit {
            reason,
            code: signal.map(|signal| 128 + signal).or(status.code()).unwrap_or(255) as u8,
            signal,
            wall_time,
            cpu_time: self.cpu_time(),
            memory_kb: self.meter.memory_kb,
            oom_killed: self.oom_killed(runner),
        }
    }

    /// The line that a shell prints for a fatal signal. Bash replaces itself with a simple command, so no
    /// shell is left to print it.
    fn signal_notice(&self, exit: &Exit) -> Option<String> {
        let signal = exit.signal.filter(|_| exit.reason == ExitReason::Signalled && !self.command.graded)?;
        let silent = matches!(signal, libc::SIGINT | libc::SIGPIPE) || self.signals_sent & 1 << signal != 0;
        (!silent).then(|| sys::describe_signal(signal) + "\n")
    }
}
