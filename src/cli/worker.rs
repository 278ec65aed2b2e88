//! `tidepool worker`: starts a pool on this machine and a session with the database, and drains them.

use std::{net::TcpListener, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};

use super::{options::load_settings, serve::return_freed_memory, signals::Signals};
use crate::{
    api, backend,
    config::{BackendKind, DataDir, SettingError, Settings, variable},
    events::Events,
    languages::Catalogue,
    pool::Pool,
    runs::worker::{Control, Sandboxes, Session},
    store::Stores,
};

#[derive(clap::Args)]
pub struct Worker {
    /// The `node` in its results [default: this machine's name]
    #[arg(long)]
    name: Option<String>,
    /// Runs at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    places: Option<String>,
    /// Serve health and metrics on this address
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// It keeps images in `worker` below this [default: tidepool in the XDG data directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "TIDEPOOL_CONFIG")]
    config: Option<PathBuf>,
}

impl Worker {
    /// Loads the settings, and warnings about them. A worker may share the server's, so their backend is ignored.
    pub fn settings(self) -> Result<(Settings, Vec<String>), SettingError> {
        let flags = [
            ("worker.name", "--name", self.name),
            ("runs.at_once", "--places", self.places),
            ("worker.listen", "--listen", self.listen),
            ("data_dir", "--data-dir", self.data_dir),
        ];
        let (mut settings, warnings) = load_settings(self.config.as_deref(), flags)?;
        settings.server.backend = BackendKind::Local;
        Ok((settings, warnings))
    }
}

/// Grades until a signal has drained the worker.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    ensure!(
        settings.database.url.is_some(),
        "a worker takes its runs from the server's PostgreSQL database: set {}",
        variable("database.url")
    );
    crate::heap::map_large_buffers();
    tokio::spawn(return_freed_memory());
    let control = Control::default();
    if let Some(address) = settings.worker.listen {
        let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (--listen)"))?;
        tracing::info!(address = %listener.local_addr()?, "listening");
        tokio::spawn(api::serve_worker_status(listener, control.clone())?);
    }
    let (pool, stores) = tokio::select! {
        opened = open(&settings) => opened?,
        () = signals.next() => return Ok(()),
    };

    let places = settings.runs.at_once.unwrap_or(pool.capabilities().runs_at_once);
    let sandboxes = Arc::new(Sandboxes::new(&pool, &stores, &settings));
    let session = Session::new(&stores, &settings, places, sandboxes, control.clone())?;
    tracing::info!(name = settings.worker.name(), places, "started");
    let drain = async {
        signals.next().await;
        let grace = settings.server.shutdown_grace;
        tracing::info!(?grace, "stopping: runs may finish, unless a second signal comes");
        control.draining.cancel();
        drop(tokio::time::timeout(grace, signals.next()).await);
        control.grace_over.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = session.run() => {}
        () = drain => {}
    }
    pool.stop_claims();
    pool.shutdown().await;
    tracing::info!("stopped");
    Ok(())
}

/// Opens the stores, and a pool that has recovered.
async fn open(settings: &Settings) -> anyhow::Result<(Pool, Stores)> {
    let catalogue = Catalogue::load(settings.runs.languages_file.as_deref())?;
    // A directory of its own keeps the worker from the environments of a server on the same machine.
    let data = DataDir::open(Some(&DataDir::locate(settings.server.data_dir.as_deref())?.join("worker")))?;
    ensure!(data.try_lock()?, "another worker uses {}: give each its own --data-dir", data.path().display());
    let stores = Stores::open(settings, &data).await?;
    let pool = Pool::start(backend::open(settings, &data).await?, settings, &data, Events::new(1), catalogue.probes());
    pool.active().await;
    Ok((pool, stores))
}
