//! The listening sockets, and the HTTP servers on them.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix_web::{App, HttpServer, dev::ServerHandle, middleware::from_fn, web};
use anyhow::{Context, ensure};
use rustix::net::sockopt;
use tokio::{task::JoinSet, time::timeout};
use utoipa_actix_web::service_config::ServiceConfig;

use super::{
    State, fallback::no_route, linger::linger, observe::observe, openapi, origin::OriginPolicy, routes, stall,
    surface::Surface, tls,
};
use crate::{
    config::{Settings, variable},
    model::run::Dialect,
};

/// Longer than proxies and CodeOcean keep an idle connection, so that it is they who close it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// A whole exam connects in the same second. The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 8192;
/// The bytes that the kernel may hold for a client without having sent them. By default that grows to
/// megabytes, and an execution's last message would wait behind them. Bytes in flight are not limited.
const MAX_UNSENT_BYTES: u32 = 16 << 10;
const MAX_UNSENT_PREVIEW_BYTES: u32 = 256 << 10;
/// How long requests that are under way may go on after the last execution.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// The listening sockets, bound and not served yet.
pub struct Listeners {
    api: TcpListener,
    sockets: Option<TcpListener>,
    previews: Option<TcpListener>,
    dialects: Vec<(TcpListener, Dialect)>,
    tls: Option<rustls::ServerConfig>,
}

impl Listeners {
    /// Binds the listeners. `inherited` are sockets that take the place of `listen` and then of `sockets.listen`.
    pub fn bind(settings: &Settings, inherited: Vec<TcpListener>) -> anyhow::Result<Self> {
        let server = &settings.server;
        let bind = |address: SocketAddr, setting: &str| {
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address} ({setting})"))
        };
        let may_serve = |address: SocketAddr| {
            ensure!(
                !server.no_auth || server.allow_open || address.ip().to_canonical().is_loopback(),
                "refusing to serve {address} without tokens, since it is not loopback: set TIDEPOOL_TOKEN, \
                 or TIDEPOOL_ALLOW_OPEN=true to let everyone who reaches it run code"
            );
            Ok(address)
        };
        let mut inherited = inherited.into_iter();
        let api = match inherited.next() {
            Some(listener) => may_serve(listener.local_addr()?).map(|_| listener)?,
            None => bind(may_serve(server.listen)?, "TIDEPOOL_LISTEN")?,
        };
        let sockets = match inherited.next() {
            None => server.sockets_listen.map(|address| bind(address, "TIDEPOOL_SOCKETS_LISTEN")).transpose()?,
            listener => listener,
        };
        let mut dialects = Vec::new();
        for dialect in [Dialect::Jobe, Dialect::Judge0, Dialect::Piston] {
            let access = settings.access_to(dialect);
            let [listen, guest] = ["listen", "guest"].map(|key| variable(&format!("{}.{key}", dialect.as_str())));
            match access.listen {
                Some(address) => dialects.push((bind(may_serve(address)?, &listen)?, dialect)),
                None => ensure!(access.guest.is_none(), "{guest} needs {listen}: guests reach only that listener"),
            }
        }
        let previews = settings.preview.listen.map(|address| bind(address, "TIDEPOOL_PREVIEW_LISTEN")).transpose()?;
        for listener in
            sockets.iter().chain([&api]).chain(&previews).chain(dialects.iter().map(|(listener, _)| listener))
        {
            tune(listener, settings.limits.stall_time).context("cannot set up the listening socket")?;
        }
        if let Some(listener) = &previews {
            // No last message waits behind a preview's download, and the small bound would slow that down.
            socket2::SockRef::from(listener).set_tcp_notsent_lowat(MAX_UNSENT_PREVIEW_BYTES)?;
        }
        Ok(Self { api, sockets, previews, dialects, tls: tls::configure(server)? })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.api.local_addr()
    }

    pub fn sockets_address(&self) -> io::Result<Option<SocketAddr>> {
        self.sockets.as_ref().map(TcpListener::local_addr).transpose()
    }

    /// Starts serving. `on_worker` is called on each thread that serves requests, within its runtime.
    pub fn serve(self, state: State, on_worker: Arc<dyn Fn() + Send + Sync>) -> io::Result<Serving> {
        let sockets_port = self.sockets_address()?.map(|address| address.port());
        let mut serving = Serving { state: web::Data::new(state), handles: Vec::new(), servers: JoinSet::new() };
        // The sockets get a server of their own, so that a crowd of browsers cannot use up the API's connections.
        let sockets = self.sockets.map(|listener| (listener, Surface::Sockets));
        for (listener, surface) in [(self.api, Surface::Api { sockets_port })].into_iter().chain(sockets) {
            serving.start(listener, surface, self.tls.clone(), on_worker.clone())?;
        }
        for (listener, dialect) in self.dialects {
            tracing::info!(api = dialect.as_str(), address = %listener.local_addr()?, "serving a foreign API");
            serving.start(listener, Surface::Dialect(dialect), self.tls.clone(), on_worker.clone())?;
        }
        if let Some(listener) = self.previews {
            serving.state.previews.set_listening_port(listener.local_addr()?.port());
            serving.start(listener, Surface::Previews, self.tls, on_worker)?;
        }
        Ok(serving)
    }
}

/// Sets the options that accepted sockets inherit. With them the kernel ends a connection whose peer has vanished or
/// takes nothing, whatever the request on it is waiting for.
fn tune(listener: &TcpListener, stall_time: Duration) -> io::Result<()> {
    rustix::net::listen(listener, BACKLOG)?;
    sockopt::set_tcp_user_timeout(listener, u32::try_from(stall_time.as_millis()).unwrap_or(u32::MAX))?;
    sockopt::set_socket_keepalive(listener, true)?;
    sockopt::set_tcp_keepidle(listener, Duration::from_secs(60))?;
    socket2::SockRef::from(listener).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    listener.set_nonblocking(true)
}

/// The running HTTP servers.
pub struct Serving {
    state: web::Data<State>,
    handles: Vec<ServerHandle>,
    servers: JoinSet<io::Result<()>>,
}

impl Serving {
    fn start(
        &mut self,
        listener: TcpListener,
        surface: Surface,
        tls: Option<rustls::ServerConfig>,
        on_worker: Arc<dyn Fn() + Send + Sync>,
    ) -> io::Result<()> {
        let state = self.state.clone();
        let application = move || {
            on_worker();
            tokio::spawn(stall::watch(state.settings.limits.request_time, KEEP_ALIVE));
            App::new()
                .app_data(state.tokens.clone())
                .app_data(state.body_budget.clone())
                .app_data(state.runs.clone())
                .app_data(state.clone())
                .app_data(web::Data::new(OriginPolicy::new(&state.settings.server)))
                .app_data(web::Data::new(surface))
                .configure(|config| {
                    if matches!(surface, Surface::Api { .. }) {
                        config.service(openapi::get_openapi);
                    }
                    routes::configure(&mut ServiceConfig::new(config), surface);
                })
                .default_service(web::to(no_route))
                .wrap(from_fn(linger))
                .wrap(from_fn(observe))
                .wrap(from_fn(stall::record_waker))
        };
        let limits = &self.state.settings.limits;
        let connections = limits.connections.as_usize();
        // Workers only move bytes, and the machine's cores are for the sandboxes.
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(8).min(connections);
        let server = HttpServer::new(application)
            .on_connect(stall::on_connect)
            .workers(workers)
            .max_connections(connections.div_ceil(workers))
            .tcp_nodelay(true)
            // Drops the handler of a client that hangs up, and with it a waiting claim.
            .h1_allow_half_closed(false)
            .keep_alive(KEEP_ALIVE)
            .client_request_timeout(limits.request_time)
            .tls_handshake_timeout(limits.request_time)
            // `linger.rs` does the lingering, and says why.
            .client_disconnect_timeout(Duration::ZERO)
            // `drain` and `stop` decide how long open connections may go on.
            .shutdown_timeout(u64::from(u32::MAX))
            .disable_signals();
        let server = match tls {
            Some(config) => server.listen_rustls_0_23(listener, config)?.run(),
            None => server.listen(listener)?.run(),
        };
        self.handles.push(server.handle());
        self.servers.spawn(server);
        Ok(())
    }

    /// Resolves only if a server ends without being told to.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.servers.join_next().await {
            Some(Ok(Err(error))) => error.into(),
            Some(Err(panic)) => panic.into(),
            Some(Ok(Ok(()))) | None => anyhow::anyhow!("a listener stopped"),
        }
    }

    /// Begins the shutdown: waits until `other_work` and all executions have ended or `deadline` resolves,
    /// closes the listeners, and ends the sessions that are left. Clients that resume by themselves are not waited for.
    ///
    /// With socket activation the listeners close first, because systemd then keeps new connections for the
    /// next server. Otherwise new connections would be refused, so they are served for as long as possible.
    pub async fn drain(&mut self, other_work: impl Future<Output = ()>, deadline: impl Future<Output = ()>) {
        let state = self.state.clone();
        state.stopping.cancel();
        let finished = async {
            if state.settings.server.socket_activation {
                // The next server does not know this one's tickets.
                state.executions.fresh_tickets_used().await;
                self.close_listeners();
            }
            other_work.await;
            state.executions.idle().await;
        };
        tokio::select! {
            () = finished => {}
            () = deadline => {}
        }
        self.close_listeners();
        state.executions.shut_down().await;
    }

    /// Stops accepting connections, and closes each open one once it has no request or socket under way.
    fn close_listeners(&mut self) {
        for handle in self.handles.drain(..) {
            // The call itself gives the order. `stop` awaits the server's end.
            drop(handle.stop(true));
        }
    }

    /// Ends the shutdown: ends the event streams, and gives the remaining requests a moment to finish.
    pub async fn stop(mut self) {
        self.state.closing.cancel();
        let stopped = async { while self.servers.join_next().await.is_some() {} };
        let _ = timeout(LAST_REQUEST_TIMEOUT, stopped).await;
    }
}
