//! Makes the files that languages prepare, one language at a time, in a sandbox that no learner's code has entered.

use std::{
    fs::{File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use tokio::{net::UnixStream, sync::mpsc, task::spawn_blocking};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{fleet::Fleet, prepared::Order, setup, setup_sandbox::SetupSandbox};
use crate::{
    config::Limit,
    disk::has_room_for_buffer,
    link::{Command, Link, LinkOptions, Upload},
    model::PREPARED_VARIABLE,
};

/// Carries out the preparations that are due, for as long as it is polled.
pub async fn serve(fleet: Arc<Fleet>) {
    loop {
        let (order, started) = (fleet.prepared.next().await, Instant::now());
        let outcome = prepare(&fleet, &order).await;
        let (environment, language) = (order.environment.spec.id, &order.language);
        match &outcome {
            Ok(()) => {
                tracing::info!(%environment, language, seconds = started.elapsed().as_secs(), "prepared a language")
            }
            Err(error) => {
                let cause = format!("{error:#}");
                tracing::warn!(%environment, language, cause, "cannot prepare a language, so it compiles without");
            }
        }
        let fleet = fleet.clone();
        _ = spawn_blocking(move || fleet.prepared.conclude(&order, outcome.is_err())).await;
    }
}

async fn prepare(fleet: &Arc<Fleet>, order: &Order) -> anyhow::Result<()> {
    let (starting, environment) = (fleet.clone(), order.environment.clone());
    let sandbox = spawn_blocking(move || starting.start_for_preparation(&environment)).await??;
    let outcome = prepare_in(&sandbox, fleet, order).await;
    // Dropping it waits for its processes to end.
    spawn_blocking(move || drop(sandbox)).await?;
    outcome
}

async fn prepare_in(sandbox: &SetupSandbox, fleet: &Arc<Fleet>, order: &Order) -> anyhow::Result<()> {
    let link = Link::open(UnixStream::connect(sandbox.socket()).await?, LinkOptions::default()).await?;
    // The files are made at the path where they will be used, since some tools record it.
    let directory =
        Upload { path: format!("{}/", order.directory), mode: Some(0o755), for_learner: true, ..Upload::default() };
    link.update_files(Vec::new(), vec![directory]).await?;

    let mut env = Vec::from_iter(order.environment.spec.variables.clone().unwrap_or_default());
    env.push((PREPARED_VARIABLE.into(), order.directory.clone()));
    let time_limit = Some(fleet.settings.setup_timeout);
    let (exit, output) =
        setup::run(&link, Command { line: order.command.clone(), env, time_limit, ..Command::default() }).await;
    if let Some(problem) = setup::problem(exit, sandbox, fleet) {
        bail!("its command {problem}. Its output ends with: {output}");
    }

    let mut archive = link.pack(&order.directory, false).await?;
    let (chunks, mut received) = mpsc::channel::<Bytes>(8);
    let received = futures_util::stream::poll_fn(move |context| received.poll_recv(context));
    let tar = SyncIoBridge::new(StreamReader::new(received.map(io::Result::Ok)));
    let (storing, staged) = (fleet.clone(), order.clone());
    let stored = spawn_blocking(move || {
        let (staging, room) = storing.prepared.stage(&staged)?;
        unpack(tar, &staging, room, storing.prepared.max_size)
    });
    // A send fails once the other side has stopped, and that side then has the cause.
    let sent = archive.chunks().try_for_each(async |chunk| chunks.send(chunk).await.or(Ok(()))).await;
    drop(chunks);
    let stored = stored.await?;
    sent.map_err(|error| anyhow!(error)).and(stored).context("its files cannot be stored")?;
    Ok(fleet.prepared.publish(order)?)
}

/// Writes a tar's files into the empty directory `target`, readable by all and safe from a power cut. `room` is what is
/// left of `max_size`.
fn unpack(tar: impl Read, target: &Path, mut room: u64, max_size: Limit) -> anyhow::Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let (size, name, kind) = (entry.size(), entry.path()?.into_owned(), entry.header().entry_type());
        // Without links, no later path can lead out of the directory.
        ensure!(kind.is_file() || kind.is_dir(), "{} is a link", name.display());
        room = room.checked_sub(size).with_context(|| format!("all prepared files may have {max_size} bytes"))?;
        ensure!(has_room_for_buffer(target, size as usize), "the disk is nearly full");
        let is_executable = kind.is_dir() || entry.header().mode()? & 0o100 != 0;
        ensure!(entry.unpack_in(target)?, "{} leaves the directory", name.display());
        let written = File::open(target.join(name))?;
        written.set_permissions(Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
        written.sync_all()?;
    }
    Ok(())
}
