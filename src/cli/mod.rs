//! The command line: `serve`, `worker`, `doctor`, `backup`, `restore`, and client commands that use the REST API only.

mod apply;
mod backup;
mod client;
mod doctor;
mod environments;
mod languages;
mod lease;
mod options;
mod output;
mod problems;
mod rehearse;
mod run;
mod runners;
mod runs;
mod serve;
mod session;
mod signals;
mod tokens;
mod transfer;
mod worker;
mod workspaces;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::options::ServerOptions;
use crate::{
    config::{SettingError, Settings},
    telemetry::{self, Telemetry},
};

/// A code-execution sandbox server with pools of warm runners.
///
/// Client commands read TIDEPOOL_URL and TIDEPOOL_TOKEN, or find this user's local server.
#[derive(Parser)]
#[command(name = "tidepool", version)]
struct Cli {
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the server
    Serve {
        #[command(flatten)]
        options: ServerOptions,
        /// Create environment 0 from this machine's own programs, and print what to try next
        #[arg(long)]
        demo: bool,
    },
    /// Grade a server's runs in sandboxes on this machine, through its PostgreSQL database
    Worker(worker::Worker),
    /// Run a command in a fresh runner, and exit with its code
    Run(run::Run),
    /// Open a terminal in a fresh runner, or in a held one
    Shell(run::Shell),
    /// Keep a runner for several commands: detach, attach, watch, copy folders and preview a port
    #[command(subcommand)]
    Lease(lease::Command),
    /// List, download and delete kept workspaces
    #[command(subcommand)]
    Workspaces(workspaces::Command),
    /// List and change environments
    #[command(subcommand)]
    Env(environments::Command),
    /// List, hold, drain and delete runners
    #[command(subcommand)]
    Runners(runners::Command),
    /// Grade submissions, and list, cancel and retry graded runs
    #[command(subcommand)]
    Runs(runs::Command),
    /// Store and verify problems, and export their results
    #[command(subcommand)]
    Problems(problems::Command),
    /// List the languages that this token can run
    Languages,
    /// Create, list and revoke tokens
    #[command(subcommand)]
    Token(tokens::Command),
    /// Play an exam against the server, and say whether it would hold
    Rehearse(rehearse::Rehearse),
    /// Copy all that is stored into a file, also while the server runs
    Backup(backup::Backup),
    /// Fill an empty data directory or database from a backup
    Restore(backup::Restore),
    /// Say what this host or cluster lacks, and try a real sandbox
    Doctor(doctor::Doctor),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

const BAD_USAGE: u8 = 2;
const NO_SERVER: u8 = 3;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let mut failure_code = None;
    let outcome = crate::config::load_dotenv().map_err(Into::into).and_then(|()| {
        let cli = Cli::parse();
        // These commands exit with their program's code, so all our own failures share one other code.
        let runs_program = match &cli.command {
            Command::Lease(command) => command.runs_program(),
            other => matches!(other, Command::Run(_) | Command::Shell(_)),
        };
        failure_code = runs_program.then_some(run::FAILED);
        dispatch(cli).and_then(|code| output::check_written().map(|()| code))
    });
    outcome.unwrap_or_else(|error| {
        output::error(&error);
        let usual = if error.is::<SettingError>() {
            BAD_USAGE
        } else if error.is::<client::NoServer>() {
            NO_SERVER
        } else {
            1
        };
        failure_code.unwrap_or(usual).into()
    })
}

fn dispatch(Cli { json, command }: Cli) -> anyhow::Result<ExitCode> {
    // It fails only if a provider is installed already.
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Serve { options, demo } => {
            let (settings, _telemetry) = start_logging(options.settings()?)?;
            block_on(serve::run(settings, demo)).map(done)
        }
        Command::Worker(command) => {
            let (settings, _telemetry) = start_logging(command.settings()?)?;
            block_on(worker::run(settings)).map(done)
        }
        Command::Run(command) => block_on(run::run(command)),
        Command::Shell(command) => block_on(run::shell(command)),
        Command::Lease(command) => block_on(lease::run(command, json)),
        Command::Workspaces(command) => block_on(workspaces::run(command, json)).map(done),
        Command::Env(command) => block_on(environments::run(command, json)).map(done),
        Command::Runners(command) => block_on(runners::run(command, json)).map(done),
        Command::Runs(command) => block_on(runs::run(command, json)),
        Command::Problems(command) => block_on(problems::run(command, json)),
        Command::Languages => block_on(languages::run(json)).map(done),
        Command::Token(command) => block_on(tokens::run(command, json)).map(done),
        Command::Rehearse(flags) => block_on(rehearse::run(flags, json)),
        Command::Backup(command) => block_on(backup::backup(command, json)).map(done),
        Command::Restore(command) => block_on(backup::restore(command, json)).map(done),
        Command::Doctor(command) => block_on(doctor::run(command, json)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tidepool", &mut script);
            output::line(String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Starts telemetry, which lasts until it is dropped, and logs the warnings about the settings.
fn start_logging((settings, warnings): (Settings, Vec<String>)) -> anyhow::Result<(Settings, Telemetry)> {
    let telemetry = telemetry::start(&settings.log)?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    Ok((settings, telemetry))
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // A thread that waits for a key press must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
