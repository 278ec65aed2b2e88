//! `tidepool backup` and `tidepool restore`. They take the server's settings, and reach its stores directly.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{options::ServerOptions, output, transfer::replaceable};
use crate::{
    backend::{self, Parts},
    config::{BackendKind, DataDir, Settings},
    model::Environment,
    store::{
        Stores,
        backup::{self, EngineEnvironments, Summary},
    },
};

/// The name for standard output or input.
const STREAM: &str = "-";

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write, or - for standard output
    file: PathBuf,
    #[command(flatten)]
    options: ServerOptions,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The file to read, or - for standard input
    file: PathBuf,
    /// Only check that the file is whole, and tell what it holds
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    options: ServerOptions,
}

pub async fn backup(Backup { file, options }: Backup, json: bool) -> anyhow::Result<()> {
    let (settings, is_stream) = (settings_of(options)?, file == Path::new(STREAM));
    ensure!(!is_stream || !io::stdout().is_terminal(), "a backup is not text: name a file, or send it into a pipe");
    let directory = DataDir::locate(settings.server.data_dir.as_deref())?;
    // A mistyped path must not give a backup of nothing.
    let is_known = settings.database.url.is_some() || directory.join("server-id").exists();
    ensure!(is_known, "no server has used {}: set TIDEPOOL_DATA_DIR or TIDEPOOL_DATABASE_URL", directory.display());
    let stores = Stores::open(&settings, &DataDir::open(Some(&directory))?).await?;
    backup::require_no_unfinished_restore(&stores).await?;
    let (mut in_engine, mut warnings) = (None, Vec::new());
    if let Some(engine) = engine(&settings, &stores).await? {
        let stored = engine.environments.load().await.context("cannot read the engine's environments")?;
        warnings
            .extend(stored.damaged.iter().map(|damaged| format!("left out, since it is damaged: {}", damaged.problem)));
        in_engine = Some(stored.readable);
    }

    let (place, spinner) = (stores.describe(), output::spinner("copying"));
    let made = spawn_blocking(move || {
        if is_stream {
            return backup::make(&settings, &stores, in_engine, io::BufWriter::new(io::stdout()));
        }
        replace(&file, |new| backup::make(&settings, &stores, in_engine, new))
            .with_context(|| format!("cannot make the backup {}", file.display()))
    });
    let mut summary = made.await??;
    drop(spinner);
    summary.warnings.extend(warnings);
    report(&summary, &format!("copied from {place}"), json, is_stream);
    Ok(())
}

pub async fn restore(Restore { file, check, options }: Restore, json: bool) -> anyhow::Result<()> {
    let (settings, spinner) = (settings_of(options)?, output::spinner("checking"));
    let verified = spawn_blocking(move || {
        let verified = open(&file).map_err(Into::into).and_then(backup::Backup::verify);
        verified.with_context(|| format!("cannot use the backup {}", file.display()))
    });
    let backup = verified.await??;
    if check {
        drop(spinner);
        report(&backup.summary, &format!("in a whole backup of {:.0}", backup.summary.time), json, false);
        return Ok(());
    }

    let stores = Stores::open(&settings, &DataDir::open(settings.server.data_dir.as_deref())?).await?;
    let engine = match engine(&settings, &stores).await? {
        Some(engine) => Some(store_missing(engine, &backup.environments).await?),
        None => None,
    };
    let place = stores.describe();
    spinner.set_message("restoring");
    let restored = spawn_blocking(move || {
        let engine = engine.as_ref().map(|store| store as EngineEnvironments);
        backup.restore(&settings, &stores, engine).map(|()| backup.summary)
    });
    let summary = restored.await?.with_context(|| format!("cannot restore into {place}"))?;
    drop(spinner);
    report(&summary, &format!("restored into {place}"), json, false);
    Ok(())
}

fn settings_of(options: ServerOptions) -> anyhow::Result<Settings> {
    let (settings, warnings) = options.settings()?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(settings)
}

/// The backend, if it keeps the environments itself.
async fn engine(settings: &Settings, stores: &Stores) -> anyhow::Result<Option<Parts>> {
    match settings.server.backend {
        BackendKind::Nomad | BackendKind::Kubernetes => Ok(Some(backend::open(settings, stores.data()).await?)),
        BackendKind::Local | BackendKind::Slurm => Ok(None),
    }
}

/// Checks that the engine can have those of `wanted` that it lacks, and returns what stores such a one. That blocks.
async fn store_missing(
    engine: Parts,
    wanted: &[Environment],
) -> anyhow::Result<impl Fn(&Environment) -> anyhow::Result<()> + use<>> {
    let present = engine.environments.load().await.context("cannot read the engine's environments")?.readable;
    let is_missing = move |environment: &Environment| present.iter().all(|other| other.spec.id != environment.spec.id);
    for spec in wanted.iter().filter(|environment| is_missing(environment)).map(|environment| &environment.spec) {
        let refusal = |cause| anyhow!("environment {} does not fit this backend: {cause}", spec.id);
        engine.backend.check(spec).map_err(refusal)?;
    }
    Ok(move |environment: &Environment| {
        if is_missing(environment) {
            Handle::current().block_on(engine.environments.store(environment))?;
        }
        Ok(())
    })
}

/// Lets `write` fill a new file that only this user can read, which then takes the place of `path` in one step.
fn replace<T>(path: &Path, write: impl FnOnce(&File) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let path = replaceable(path)?;
    if path.metadata().is_ok_and(|found| found.len() > 0) {
        let mut start = Vec::new();
        File::open(&path)?.take(64).read_to_end(&mut start)?;
        ensure!(backup::is_backup(&start), "that file exists, and is not an earlier backup");
    }
    let directory = path.parent().context("it is not a file's name")?;
    let new = tempfile::Builder::new().prefix(".tidepool-backup-").tempfile_in(directory)?;
    let written = write(new.as_file())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    File::open(directory)?.sync_all()?;
    Ok(written)
}

/// Opens a backup so that it can be read twice. A stream is copied into a temporary file for that.
fn open(path: &Path) -> io::Result<File> {
    let mut stream: Box<dyn Read> = match path {
        _ if path == Path::new(STREAM) => Box::new(io::stdin()),
        _ if path.metadata()?.is_file() => return File::open(path),
        _ => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut stream, &mut copy)?;
    copy.rewind().map(|()| copy)
}

fn report(summary: &Summary, outcome: &str, json: bool, stdout_is_taken: bool) {
    summary.warnings.iter().for_each(|warning| eprintln!("warning: {}", output::printable(warning)));
    if stdout_is_taken {
        eprintln!("{summary} {outcome}");
    } else if json {
        output::json(summary);
    } else {
        output::line(format!("{summary} {outcome}"));
    }
}
