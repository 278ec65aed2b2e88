//! Everything that can be done for a command before it starts.

use std::{
    ffi::{CString, OsStr},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{self, Access},
};

use super::{
    extras::Extras,
    file_guard::FileGuard,
    input_file::InputFile,
    shell_line::{ShellLine, plain_words},
};
use crate::{
    agent::{
        cgroup::Reservation,
        process::{self, Launch, Program, Streams, SupervisorHandle},
        runner::Runner,
        state::State,
    },
    wire::Command,
};

/// The stack may pass the memory limit by this much, so that endless recursion always meets the memory
/// limit first, rather than either of the two by chance.
const STACK_MARGIN: u64 = 4 << 20;
/// What a step's cgroup holds besides the program and files: the agent, pipes and other kernel memory.
const CGROUP_MARGIN: u64 = 16 << 20;
/// The kernel's memory for a file in a sandbox, apart from its content.
const INODE_COST: u64 = 4 << 10;

/// A command whose supervisor is forked and waits for the signal to start. Dropping it runs nothing.
pub struct Prepared {
    /// Declared before `reservation`, so that its memory is free before the limit falls.
    pub(super) input_file: Option<InputFile>,
    pub(super) command: Command,
    pub(super) extras: Extras,
    pub(super) streams: Streams,
    pub(super) supervisor: SupervisorHandle,
    pub(super) reservation: Option<Reservation>,
    pub(super) file_guard: Option<FileGuard>,
}

impl Prepared {
    pub fn new(command: Command, mut extras: Extras, state: &mut State) -> io::Result<Self> {
        let runner = &state.runner;
        let reservation = reserve_memory(&extras, runner);
        let (input_file, their_input) = extras.input_size.map(|size| InputFile::new(size, runner)).transpose()?.unzip();
        let (streams, mut theirs) = open_streams(&command, their_input.or(extras.passed_input.take()?), runner)?;
        if let Some(stdout) = extras.passed_output.take()? {
            theirs[1] = stdout;
        }
        if extras.merge_output {
            theirs[2] = theirs[1].try_clone()?;
        }
        let file_guard = FileGuard::new(runner, &extras.guarded_files)?;
        let directory =
            extras.directory.as_ref().map_or_else(|| runner.workspace.clone(), |path| runner.workspace.join(path));

        let line = command.line.replace("\r\n", "\n");
        let parsed = command.graded.then(|| ShellLine::parse(&line)).flatten();
        let rewritten = parsed.and_then(|parsed| parsed.with_exec(|name| is_installed(name, &command, runner)));
        let launch = Launch {
            command: &command,
            line: rewritten.as_deref().unwrap_or(&line),
            stack_limit: extras.memory_limit.map(|limit| limit.saturating_add(STACK_MARGIN)),
            program: program_without_shell(&line, &directory, &command, runner),
            directory: &directory,
            limits: &extras.limits,
        };
        let supervisor = process::start_supervisor(&launch, &theirs, runner, &mut state.children)?;
        Ok(Self { input_file, command, extras, streams, supervisor, reservation, file_guard })
    }

    /// Whether this was prepared for `command` and is still waiting. A supervisor that has failed or been
    /// killed has reported that, or closed its pipe.
    pub fn can_run(&self, command: &Command, merge_output: bool) -> bool {
        let mut reports = [PollFd::new(&self.supervisor.reports, PollFlags::IN)];
        self.command == *command
            && self.extras.merge_output == merge_output
            && poll(&mut reports, Some(&Timespec::default())) == Ok(0)
    }
}

/// The program of a graded command that can start without a shell.
fn program_without_shell(line: &str, directory: &Path, command: &Command, runner: &Runner) -> Option<Program> {
    // Bash would first run the file that `BASH_ENV` names, and prefer an exported function to a program.
    let is_for_bash = |name: &&OsStr| *name == "BASH_ENV" || name.as_bytes().starts_with(b"BASH_FUNC_");
    if !command.graded || runner.variables(command).keys().any(is_for_bash) {
        return None;
    }
    let words = plain_words(line)?;
    let name = words.first()?;
    let path = if name.contains('/') { name.into() } else { find_in_path(name, directory, command, runner)? };
    let words = words.into_iter().map(|word| CString::new(word).ok()).collect::<Option<_>>()?;
    Some(Program { path: CString::new(path.as_os_str().as_bytes()).ok()?, words })
}

fn open_streams(command: &Command, input: Option<OwnedFd>, runner: &Runner) -> io::Result<(Streams, [OwnedFd; 3])> {
    let owner = runner.account(command.privileged);
    match (command.terminal, input) {
        (Some(_), Some(_)) => Err(io::Error::other("a command on a terminal cannot have a file as its input")),
        (Some(size), None) => Streams::terminal(size, owner),
        (None, input) => Streams::pipes(input, owner),
    }
}

/// Sets the cgroup's limit to the step's, plus room for all that is not the program's own memory. A
/// sandbox's files are in memory, and the kernel would otherwise charge them to the program.
fn reserve_memory(extras: &Extras, runner: &Runner) -> Option<Reservation> {
    let limit = extras.memory_limit.filter(|_| runner.in_sandbox)?;
    let disk = fs::statvfs("/").ok()?;
    let files = disk.f_blocks.saturating_mul(disk.f_frsize);
    let inodes = disk.f_files.saturating_sub(disk.f_ffree).saturating_mul(INODE_COST);
    let page_tables = limit / 128;
    let parts = [limit, page_tables, files, inodes, extras.input_size.unwrap_or(0), CGROUP_MARGIN];
    runner.memory_limit.reserve(parts.into_iter().try_fold(0, u64::checked_add)?)
}

/// The first program of the command line that should be in the image and is not. Paths in the workspace
/// and in `/tmp` name what the run itself made.
pub fn missing_program(command: &Command, runner: &Runner) -> Option<String> {
    let line = command.line.replace("\r\n", "\n");
    let is_missing = |name: &&str| {
        let path = Path::new(name);
        if !name.contains('/') {
            // A line that sets its own PATH may find what the agent does not.
            return !line.contains("PATH=") && !is_installed(name, command, runner);
        }
        path.is_absolute() && !path.starts_with(&runner.workspace) && !path.starts_with("/tmp") && !path.exists()
    };
    let parsed = ShellLine::parse(&line)?;
    let mut names = parsed.programs().filter(|name| name.len() <= crate::wire::MAX_PATH);
    names.find(is_missing).map(str::to_owned)
}

/// Whether the command's shell would find a program of this name in its `PATH`.
fn is_installed(name: &str, command: &Command, runner: &Runner) -> bool {
    find_in_path(name, &runner.workspace, command, runner).is_some()
}

/// The first program of this name in the command's `PATH`, whose relative entries start at `directory`.
fn find_in_path(name: &str, directory: &Path, command: &Command, runner: &Runner) -> Option<PathBuf> {
    let variables = runner.variables(command);
    let search_path = variables.get(OsStr::new("PATH")).copied().unwrap_or_default();
    let is_executable = |path: &PathBuf| fs::access(path, Access::EXEC_OK).is_ok() && path.is_file();
    std::env::split_paths(search_path).map(|entry| directory.join(entry).join(name)).find(is_executable)
}
