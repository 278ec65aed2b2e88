//! Joins this process's standard streams to an execution, over `tidepool.v1`.

use std::{collections::VecDeque, io, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures_util::{SinkExt, StreamExt};
use rustix::termios::{self, OptionalActions, Termios};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, Stdin},
    net::TcpStream,
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep, timeout},
};
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream,
    tungstenite::{self, Message, client::IntoClientRequest, protocol::frame::coding::CloseCode},
};

use super::client::named_authorities;

/// A client's WebSocket.
pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// The input that may be sent before the server has confirmed it.
const INPUT_WINDOW: usize = 512 << 10;
/// The output that is written between two acknowledgements.
const ACK_EVERY: u64 = 128 << 10;
/// How long the server keeps an execution whose connection dropped, unless it names another time.
const RESUME_TIME: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// What this client asks for on every connection.
const WISHES: &str = "stdinAcks=true&resumes=true";
/// Ctrl-], with which a guest leaves.
const LEAVE_KEY: u8 = 0x1d;
/// How long a connection may be silent before it counts as lost. The server pings more often.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the terminal's columns and rows.
pub fn terminal_size() -> (u16, u16) {
    let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    size.map_or((80, 24), |size| (size.ws_col, size.ws_row))
}

/// The terminal's raw mode, which passes keys through unchanged. Dropping it restores the earlier mode.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        // Standard error is no terminal in the runner, so its lines still need their carriage returns.
        raw.output_modes = before.output_modes;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}

/// Opens an execution's socket with the subprotocol `tidepool.v1`.
pub async fn open(url: &str) -> Result<Socket, tungstenite::Error> {
    let mut request = url.into_client_request()?;
    request.headers_mut().insert("Sec-WebSocket-Protocol", http::HeaderValue::from_static("tidepool.v1"));
    let tls = url.starts_with("wss:").then(tls_connector);
    Ok(tokio_tungstenite::connect_async_tls_with_config(request, None, true, tls).await?.0)
}

/// Trusts the same authorities as the REST client.
fn tls_connector() -> Connector {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(named_authorities());
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().expect("the provider has the default versions");
    Connector::Rustls(Arc::new(config.with_root_certificates(roots).with_no_client_auth()))
}

/// How this process stands to the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It started the program, and its input is the program's.
    Owner,
    /// It has attached, and may type. The end of its input is not the program's.
    Guest,
    Watcher,
}

struct Session {
    role: Role,
    tty: bool,
    stdin: Stdin,
    input_ended: bool,
    /// Input that the server has not confirmed, and the offset at which it starts.
    unconfirmed: VecDeque<u8>,
    confirmed: u64,
    /// Bytes of output written, and acknowledged.
    offset: u64,
    acknowledged: u64,
    resume_url: Option<String>,
    resume_time: Duration,
    resized: Signal,
    interrupt: Interrupt,
}

/// The program gets the first Ctrl-C; the second ends it.
struct Interrupt {
    signal: Signal,
    seen: bool,
}

impl Interrupt {
    /// Waits for a Ctrl-C, and returns whether it is the first.
    async fn next(&mut self) -> bool {
        self.signal.recv().await;
        !std::mem::replace(&mut self.seen, true)
    }
}

/// Starts the detached execution at `url`, and leaves it.
pub async fn start_detached(url: &str) -> anyhow::Result<()> {
    let mut socket = open(url).await.context("cannot open the execution's socket")?;
    drop(timeout(Duration::from_secs(1), socket.close(None)).await);
    Ok(())
}

/// Opens the socket at `url`, joins it to the standard streams, and returns the exit message.
pub async fn attach(url: &str, tty: bool, role: Role) -> anyhow::Result<Value> {
    let mut socket = open(&format!("{url}&{WISHES}")).await.context("cannot open the execution's socket")?;
    let mut session = Session {
        role,
        tty: tty && role != Role::Watcher,
        stdin: tokio::io::stdin(),
        input_ended: role == Role::Watcher,
        unconfirmed: VecDeque::new(),
        confirmed: 0,
        offset: 0,
        acknowledged: 0,
        resume_url: None,
        resume_time: RESUME_TIME,
        resized: signal(SignalKind::window_change())?,
        interrupt: Interrupt { signal: signal(SignalKind::interrupt())?, seen: role == Role::Watcher },
    };
    let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let ending = tokio::select! {
        ending = session.serve(&mut socket) => ending,
        _ = terminate.recv() => Ok(killed_by(libc::SIGTERM)),
        _ = hangup.recv() => Ok(killed_by(libc::SIGHUP)),
    };
    // A close frame kills what still runs, if this process owns it.
    drop(timeout(Duration::from_secs(1), socket.close(None)).await);
    ending
}

fn sigint_message() -> Message {
    text(json!({"type": "signal", "signal": "SIGINT"}))
}

fn size_message() -> Message {
    let (cols, rows) = terminal_size();
    text(json!({"type": "resize", "cols": cols, "rows": rows}))
}

fn text(message: Value) -> Message {
    Message::text(message.to_string())
}

fn input(bytes: impl IntoIterator<Item = u8>) -> Message {
    Message::binary([0].into_iter().chain(bytes).collect::<Vec<_>>())
}

/// Returns the exit message for a command that this signal ended.
fn killed_by(number: i32) -> Value {
    json!({"reason": "signalled", "exitCode": 128 + number})
}

/// Whether another try would get the same status. A timeout or a rate limit passes.
fn is_final_refusal(status: u16) -> bool {
    (400..500).contains(&status) && ![408, 429].contains(&status)
}

/// Reconnects to continue at `offset`, for as long as the server keeps the execution.
async fn resume(url: &str, offset: u64, time: Duration) -> Option<Socket> {
    let url = format!("{url}&offset={offset}&{WISHES}");
    let deadline = Instant::now() + time;
    while Instant::now() < deadline {
        match timeout(CONNECT_TIMEOUT, open(&url)).await {
            Ok(Ok(socket)) => return Some(socket),
            Ok(Err(tungstenite::Error::Http(answer))) if is_final_refusal(answer.status().as_u16()) => break,
            _ => sleep(Duration::from_millis(250)).await,
        }
    }
    None
}

impl Session {
    /// Serves the execution until it ends, over as many connections as that takes.
    async fn serve(&mut self, socket: &mut Socket) -> anyhow::Result<Value> {
        loop {
            // Between connections the terminal is as it was, so that Ctrl-C is a signal.
            let raw = self.tty.then(RawMode::enter).transpose()?;
            let error = match self.serve_connection(socket).await {
                Err(error) if error.is::<tungstenite::Error>() => error,
                ending => return ending,
            };
            drop(raw);
            let resumed = tokio::select! {
                resumed = async { resume(self.resume_url.as_ref()?, self.offset, self.resume_time).await } => resumed,
                // Without a connection, Ctrl-C cannot reach the program, so it ends this process.
                _ = self.interrupt.next() => return Ok(killed_by(libc::SIGINT)),
            };
            *socket = resumed.ok_or(error).context("the connection was lost")?;
        }
    }

    /// Moves input and output until the execution or the connection ends.
    async fn serve_connection(&mut self, socket: &mut Socket) -> anyhow::Result<Value> {
        let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
        let mut buffer = vec![0; 64 << 10];
        let mut started = false;
        loop {
            let wants_input = started && !self.input_ended && self.unconfirmed.len() < INPUT_WINDOW;
            let message = tokio::select! {
                message = timeout(SILENCE_TIMEOUT, socket.next()) => message.ok().flatten().ok_or(tungstenite::Error::ConnectionClosed)??,
                read = self.stdin.read(&mut buffer), if wants_input => {
                    let bytes = &buffer[..read.context("cannot read standard input")?];
                    if self.role == Role::Guest && self.tty && bytes.contains(&LEAVE_KEY) {
                        return Ok(json!({"reason": "exited", "exitCode": 0}));
                    }
                    self.unconfirmed.extend(bytes);
                    self.input_ended = bytes.is_empty();
                    if !self.input_ended {
                        socket.send(input(bytes.iter().copied())).await?;
                    } else if self.role == Role::Owner {
                        socket.send(text(json!({"type": "eof"}))).await?;
                    }
                    continue;
                }
                _ = self.resized.recv() => {
                    socket.send(size_message()).await?;
                    continue;
                }
                first = self.interrupt.next() => {
                    if !first {
                        return Ok(killed_by(libc::SIGINT));
                    }
                    socket.send(sigint_message()).await?;
                    continue;
                }
            };
            match message {
                Message::Binary(bytes) => {
                    let Some((stream, bytes)) = bytes.split_first() else { continue };
                    let mut writing = pin!(async {
                        if *stream == 2 { write(&mut stderr, bytes).await } else { write(&mut stdout, bytes).await }
                    });
                    // Ctrl-C is handled during the write, since the reader of our output may have stopped.
                    let written = loop {
                        tokio::select! {
                            written = &mut writing => break written,
                            first = self.interrupt.next() => match first {
                                // Leaving now would lose count of the bytes written.
                                true => drop(socket.send(sigint_message()).await),
                                false => return Ok(killed_by(libc::SIGINT)),
                            },
                        }
                    };
                    match written {
                        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(killed_by(libc::SIGPIPE)),
                        written => written.context("cannot write the output")?,
                    }
                    self.offset += bytes.len() as u64;
                    if self.offset - self.acknowledged >= ACK_EVERY {
                        self.acknowledged = self.offset;
                        // If the socket has closed, the rest of the output may still wait to be read.
                        drop(socket.send(text(json!({"type": "ack", "offset": self.offset}))).await);
                    }
                }
                Message::Text(message) => {
                    let message: Value = serde_json::from_str(&message)?;
                    if let Some(offset) = message["stdinOffset"].as_u64() {
                        let arrived = offset.saturating_sub(self.confirmed).min(self.unconfirmed.len() as u64);
                        self.unconfirmed.drain(..arrived as usize);
                        self.confirmed += arrived;
                    }
                    // An attached viewer's `start` has this, and so has a watcher's `skip`.
                    if let Some(offset) = message["offset"].as_u64() {
                        self.offset = offset;
                        self.acknowledged = offset;
                    }
                    match message["type"].as_str() {
                        Some("exit") => return Ok(message),
                        Some("start") => {
                            started = true;
                            self.resume_url = message["resumeUrl"].as_str().map(str::to_owned);
                            self.resume_time = message["resumeTime"].as_u64().map_or(RESUME_TIME, Duration::from_secs);
                            if self.tty {
                                socket.send(size_message()).await?;
                            }
                            if !self.unconfirmed.is_empty() {
                                socket.send(input(self.unconfirmed.iter().copied())).await?;
                            }
                            if self.input_ended && self.role == Role::Owner {
                                socket.send(text(json!({"type": "eof"}))).await?;
                            }
                        }
                        _ => {}
                    }
                }
                Message::Close(Some(frame)) if frame.code == CloseCode::Restart => {
                    return Err(tungstenite::Error::ConnectionClosed.into());
                }
                Message::Close(frame) => {
                    bail!("the server closed the socket: {}", frame.map(|frame| frame.reason).unwrap_or_default())
                }
                _ => {}
            }
        }
    }
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resuming_outlasts_a_rate_limit() {
        assert_eq!([404, 410, 408, 429, 503].map(is_final_refusal), [true, true, false, false, false]);
    }
}
