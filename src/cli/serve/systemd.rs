//! Socket activation, readiness and the watchdog. Without systemd, the last two do nothing.

use std::{net::TcpListener, sync::Arc};

use anyhow::{Context, ensure};
use listenfd::ListenFd;
use sd_notify::NotifyState;
use tokio::sync::{mpsc, oneshot};

/// Takes the sockets that systemd passed, in the order of the socket unit's `ListenStream` lines.
pub fn listeners() -> anyhow::Result<Vec<TcpListener>> {
    let mut passed = ListenFd::from_env();
    let count = passed.len();
    ensure!(
        (1..=2).contains(&count),
        "TIDEPOOL_SOCKET_ACTIVATION takes one or two sockets from systemd, and {count} were passed: \
         start tidepool.socket, or unset it"
    );
    let listeners = (0..count).filter_map(|index| passed.take_tcp_listener(index).transpose());
    listeners.collect::<Result<_, _>>().context("systemd must pass TCP sockets (TIDEPOOL_SOCKET_ACTIVATION)")
}

pub fn ready() {
    notify(NotifyState::Ready);
}

pub fn stopping() {
    notify(NotifyState::Stopping);
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// Returns what each HTTP worker calls as it starts. The watchdog is fed only while the main
/// runtime and every worker answer, so that a server that hangs in part is restarted too.
pub fn watchdog() -> Arc<dyn Fn() + Send + Sync> {
    let Some(period) = sd_notify::watchdog_enabled() else { return Arc::new(|| {}) };
    let (register, mut registered) = mpsc::unbounded_channel::<mpsc::Sender<oneshot::Sender<()>>>();
    tokio::spawn(async move {
        let mut workers = Vec::new();
        loop {
            workers.extend(std::iter::from_fn(|| registered.try_recv().ok()));
            workers.retain(|worker| !worker.is_closed());
            for worker in &workers {
                let (ping, pong) = oneshot::channel();
                let _ = worker.send(ping).await;
                let _ = pong.await;
            }
            notify(NotifyState::Watchdog);
            tokio::time::sleep(period / 3).await;
        }
    });
    Arc::new(move || {
        let (worker, mut pings) = mpsc::channel(1);
        let _ = register.send(worker);
        tokio::spawn(async move {
            while let Some(ping) = pings.recv().await {
                let _ = ping.send(());
            }
        });
    })
}
