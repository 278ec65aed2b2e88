//! `tidepool serve`: starts the parts in order, and stops them in order.

mod demo;
mod systemd;

use std::{
    future::pending,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures_util::FutureExt;

use super::signals::Signals;
use crate::{
    api::{self, Listeners, State},
    auth::Tokens,
    backend,
    config::{DataDir, ServerSettings, Settings, write_atomically},
    events::Events,
    languages::Catalogue,
    pool::Pool,
    runs::Runs,
    store::{Stores, backup},
};

/// Runs the server until a signal stops it.
pub async fn run(settings: Settings, demo: bool) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let catalogue = Catalogue::load(settings.runs.languages_file.as_deref())?;
    crate::heap::map_large_buffers();
    tokio::spawn(return_freed_memory());
    let inherited = if settings.server.socket_activation { systemd::listeners()? } else { Vec::new() };
    let listeners = Listeners::bind(&settings, inherited)?;
    let (address, sockets) = (listeners.address()?, listeners.sockets_address()?);
    let data = DataDir::open(settings.server.data_dir.as_deref())?;
    let open = async {
        let stores = Stores::open(&settings, &data).await?;
        backup::require_no_unfinished_restore(&stores).await?;
        stores.guard_against_stale_tokens()?;
        stores.unused_runs().inspect(|warning| tracing::warn!("{warning}"));
        let tokens = Tokens::open(&settings, &stores).await?;
        let (parts, followed) = (backend::open(&settings, &data).await?, tokens.clone());
        let backend = backend::share(parts, &settings, &stores, Arc::new(move || followed.catch_up()));
        anyhow::Ok((stores, tokens, backend))
    };
    let (stores, tokens, backend) = tokio::select! {
        opened = open => opened?,
        () = signals.next() => return Ok(()),
    };

    let events = Events::new(settings.limits.event_history.as_usize());
    let pool = Pool::start(backend, &settings, &data, events.clone(), catalogue.probes());
    let started = async {
        let runs =
            Runs::start(pool.clone(), catalogue, &settings, &stores, events.clone(), api::JUDGE0_CALLBACK).await?;
        let state = State::new(settings.clone(), &stores, pool.clone(), runs.clone(), events, tokens.clone()).await;
        match state.and_then(|state| Ok(listeners.serve(state, systemd::watchdog())?)) {
            Ok(serving) => Ok((runs, serving)),
            Err(error) => {
                runs.shutdown().await;
                Err(error.context("cannot serve"))
            }
        }
    };
    let (runs, mut serving) = match started.await {
        Ok(started) => started,
        Err(error) => {
            // The pool may hold the engine's lock by now, and be making runners.
            pool.shutdown().await;
            tracing::info!("stopped");
            return Err(error);
        }
    };

    let url = local_url(&settings.server, address);
    let url_file = data.path().join("url");
    let write_url = || {
        write_atomically(&url_file, format!("{url}\n").as_bytes())
            .with_context(|| format!("cannot write {}", url_file.display()))
    };
    let lifetime = async {
        // A standby leaves the file to the active server, until it takes over.
        let standby = !data.try_lock()?;
        if !standby {
            write_url()?;
        }
        tracing::info!(%address, sockets = sockets.map(tracing::field::display), backend = pool.capabilities().name, "listening");
        systemd::ready();
        if standby {
            data.lock().await?;
            write_url()?;
        }
        if demo {
            demo::prepare(&pool, &settings, &tokens, &url).await?;
        }
        pending().await
    };
    let outcome = tokio::select! {
        outcome = lifetime => outcome,
        failure = serving.failure() => Err(failure.context("cannot serve")),
        () = signals.next() => Ok(()),
    };

    let grace = settings.server.shutdown_grace;
    tracing::info!(?grace, "stopping: executions may finish, unless a second signal comes");
    systemd::stopping();
    let grace_over = async { drop(tokio::time::timeout(grace, signals.next()).await) };
    let runs_stopped = runs.shutdown().shared();
    tokio::join!(runs_stopped.clone(), serving.drain(runs_stopped, grace_over));
    pool.stop_claims();
    serving.stop().await;
    pool.shutdown().await;
    if std::fs::read_to_string(&url_file).is_ok_and(|text| text.trim() == url) {
        let _ = std::fs::remove_file(&url_file);
    }
    tracing::info!("stopped");
    outcome
}

/// Returns freed heap memory to the kernel now and then.
pub async fn return_freed_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(10)).await;
        let _ = tokio::task::spawn_blocking(crate::heap::trim).await;
    }
}

/// Returns the URL at which a program on this machine reaches the server.
fn local_url(settings: &ServerSettings, mut address: SocketAddr) -> String {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    match (&settings.tls_cert, &settings.public_url) {
        (None, _) => format!("http://{address}"),
        // A certificate seldom names an address.
        (Some(_), Some(public)) => public.as_str().trim_end_matches('/').into(),
        (Some(_), None) => format!("https://{address}"),
    }
}
