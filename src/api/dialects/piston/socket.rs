//! Piston's WebSocket: one job, with live input, output and signals.

use std::{pin::pin, time::Duration};

use actix_web::{HttpRequest, HttpResponse, rt, web};
use actix_ws::{CloseCode, CloseReason};
use encoding_rs::{Decoder, UTF_8};
use futures_util::{FutureExt, future::Fuse};
use serde_json::{Value, json};
use tokio::time::{Instant, interval_at, timeout_at};

use super::{
    request::{Excess, Translated, translate},
    result::Ending,
};
use crate::{
    api::{
        ApiError, State,
        dialects::{
            access::Client,
            crash::Crash,
            input::{parse_json, scalar},
        },
        socket::{Connection, Incoming},
    },
    budget::Reservation,
    link::{signal_name, signal_number},
    runs::{LiveOutput, LiveStep, RunError, outcome::Judgement},
};

/// How long a client may take to begin its first message.
const INIT_TIMEOUT: Duration = Duration::from_secs(2);
/// Past this many bytes of input that the program has not taken, the client's messages wait in the kernel.
const MAX_WAITING_INPUT: usize = 64 << 10;

/// Why a socket ends.
enum End {
    /// With one of Piston's close codes, and its reason.
    Close(u16, &'static str),
    /// With an `error` message.
    Error(String),
    /// The client broke the WebSocket protocol, or passed a limit.
    Refused(CloseReason),
    /// The client has closed, or is gone.
    Left,
}

const ALREADY_INITIALIZED: End = End::Close(4000, "Already Initialized");
const INITIALIZATION_TIMEOUT: End = End::Close(4001, "Initialization Timeout");
const NOT_INITIALIZED: End = End::Close(4003, "Not yet initialized");
const ONLY_STDIN: End = End::Close(4004, "Can only write to stdin");
const INVALID_SIGNAL: End = End::Close(4005, "Invalid signal");
const JOB_COMPLETED: End = End::Close(4999, "Job Completed");

impl From<ApiError> for End {
    fn from(error: ApiError) -> Self {
        Self::Error(error.to_string())
    }
}

impl From<RunError> for End {
    fn from(error: RunError) -> Self {
        ApiError::from(error).into()
    }
}

pub async fn connect(
    client: Client,
    state: web::Data<State>,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, ApiError> {
    if state.stopping.is_cancelled() {
        return Err(ApiError::unavailable("the server is stopping"));
    }
    let (response, connection) = Connection::accept(&request, payload, "", state.settings.limits.message_size).await?;
    let socket = Socket { connection, client, state, message: Vec::new(), reservation: None, input: Vec::new() };
    rt::spawn(socket.serve());
    Ok(response)
}

struct Socket {
    connection: Connection,
    client: Client,
    state: web::Data<State>,
    /// The part of a message that has arrived.
    message: Vec<u8>,
    /// Taken for the first large message, and kept for later ones.
    reservation: Option<Reservation>,
    /// Input that has not been passed on. It waits for the run stage.
    input: Vec<u8>,
}

impl Socket {
    async fn serve(mut self) {
        let closing = self.state.closing.clone();
        let end = match closing.run_until_cancelled(self.run_job()).await {
            Some(Ok(())) => JOB_COMPLETED,
            Some(Err(end)) => end,
            None => End::Error("the server is stopping".into()),
        };
        let reason = match end {
            End::Close(code, reason) => (CloseCode::Other(code), reason).into(),
            End::Error(message) => {
                self.send(json!({"type": "error", "message": message})).await;
                (CloseCode::Other(4002), "Notified Error").into()
            }
            End::Refused(reason) => reason,
            End::Left => return self.connection.close(CloseCode::Normal.into()).await,
        };
        self.connection.close_and_linger(reason).await;
    }

    async fn run_job(&mut self) -> Result<(), End> {
        let (request, state) = (self.init().await?, self.state.clone());
        let languages = state.runs.installed_languages(&self.client.submitter()).await?;
        let Translated { installed, language, version, hides_compile, job } =
            translate(&request, &languages, &state.settings, Excess::Refused)?;
        drop(request);

        let (owner, max_runners) = (self.client.name.clone(), self.client.caps.max_runners);
        let mut starting = pin!(state.runs.start_live(&owner, max_runners, &installed.environment, &job));
        let live = loop {
            tokio::select! {
                live = &mut starting => break live?,
                message = self.receive() => self.handle(message?).map(drop)?,
            }
        };
        self.send(json!({"type": "runtime", "language": language, "version": version})).await;

        if let Some(compile) = &job.compile {
            let stage = if hides_compile { "run" } else { "compile" };
            self.send(json!({"type": "stage", "stage": stage})).await;
            let step = live.start(compile, compile.memory_limit, &job.variables).await?;
            step.control().end_input();
            let ending = self.relay(step, false).await?;
            let has_failed = ending.code != Some(0);
            if has_failed || !hides_compile {
                self.send_exit(stage, ending).await;
            }
            if has_failed {
                return Ok(());
            }
        }
        if job.compile.is_none() || !hides_compile {
            self.send(json!({"type": "stage", "stage": "run"})).await;
        }
        let ending = self.relay(live.start(&job.run, job.memory_limit, &job.variables).await?, true).await?;
        self.send_exit("run", ending).await;
        Ok(())
    }

    /// Waits for the message `init`. One that has begun to arrive gets the time of a request.
    async fn init(&mut self) -> Result<Value, End> {
        let opened = Instant::now();
        loop {
            let allowed = if self.message.is_empty() { INIT_TIMEOUT } else { self.state.settings.limits.request_time };
            let Some(message) =
                timeout_at(opened + allowed, self.receive()).await.map_err(|_| INITIALIZATION_TIMEOUT)??
            else {
                continue;
            };
            match message["type"].as_str() {
                Some("init") => return Ok(message),
                Some("data" | "signal") => return Err(NOT_INITIALIZED),
                _ => {}
            }
        }
    }

    /// Passes a step's output on until it ends, and meanwhile gives it signals and, with `takes_input`, input.
    async fn relay(&mut self, mut step: LiveStep, takes_input: bool) -> Result<Ending, End> {
        let control = step.control();
        let (mut stdout, mut stderr) =
            (UTF_8.new_decoder_without_bom_handling(), UTF_8.new_decoder_without_bom_handling());
        let mut writing = pin!(Fuse::terminated());
        let mut is_writing = false;
        let mut last_signal = None;
        let ping_interval = self.state.settings.server.ping_interval;
        let mut pings = interval_at(Instant::now() + ping_interval, ping_interval);
        let judgement = loop {
            if takes_input && !is_writing && !self.input.is_empty() {
                writing.set(control.input(std::mem::take(&mut self.input).into()).fuse());
                is_writing = true;
            }
            let has_room = self.connection.room() > 0;
            tokio::select! {
                () = &mut writing => is_writing = false,
                _ = pings.tick() => self.connection.ping().await,
                message = self.receive() => if let Some(signal) = self.handle(message?)? {
                    control.signal(signal);
                    last_signal = signal_name(signal);
                },
                output = step.next(), if has_room => match output? {
                    LiveOutput::Stdout(bytes) => self.send_data("stdout", decode(&mut stdout, &bytes, false)).await,
                    LiveOutput::Stderr(bytes) => self.send_data("stderr", decode(&mut stderr, &bytes, false)).await,
                    LiveOutput::End(judgement) => break judgement,
                },
            }
        };
        self.send_data("stdout", decode(&mut stdout, &[], true)).await;
        self.send_data("stderr", decode(&mut stderr, &[], true)).await;
        Ok(self.conclude(judgement, last_signal).await)
    }

    /// A signal that the client sent is reported as such. Any other is a crash.
    async fn conclude(&mut self, judgement: Judgement, last_signal: Option<&str>) -> Ending {
        let mut ending = Ending::of(&judgement);
        if last_signal.is_some() && judgement.signal.as_deref() == last_signal {
            (ending.code, ending.signal) = (None, judgement.signal);
        } else if let Some(crash) = Crash::of(&judgement) {
            self.send_data("stderr", crash.remark).await;
        }
        ending
    }

    /// Acts on a message after `init`, and gives the signal that it asks for.
    fn handle(&mut self, message: Option<Value>) -> Result<Option<i32>, End> {
        let Some(message) = message else { return Ok(None) };
        match message["type"].as_str() {
            Some("init") => return Err(ALREADY_INITIALIZED),
            Some("data") if message["stream"] != "stdin" => return Err(ONLY_STDIN),
            Some("data") => self.input.extend(scalar(&message["data"]).unwrap_or_default().into_bytes()),
            Some("signal") => {
                return message["signal"].as_str().and_then(signal_number).map(Some).ok_or(INVALID_SIGNAL);
            }
            _ => {}
        }
        Ok(None)
    }

    /// Waits for something to happen on the connection, and gives the message if that has completed one. Cancel-safe.
    async fn receive(&mut self) -> Result<Option<Value>, End> {
        let budget = &self.state.body_budget;
        if self.reservation.is_none() && budget.is_large(self.message.len()) {
            let limit = self.state.settings.limits.message_size;
            self.reservation = budget.reserve_if_large(&self.client.name, limit.as_usize()).await?;
        }
        match self.connection.next(self.input.len() < MAX_WAITING_INPUT).await {
            Incoming::Data(fragment) => {
                self.message.extend_from_slice(&fragment.bytes);
                let message = fragment.is_last.then(|| parse_json(&std::mem::take(&mut self.message)));
                message.transpose().map_err(End::Error)
            }
            Incoming::Progress => Ok(None),
            Incoming::Refused(reason) => Err(End::Refused(reason)),
            Incoming::Closed | Incoming::Dropped => Err(End::Left),
        }
    }

    async fn send(&mut self, message: Value) {
        self.connection.text(message.to_string()).await;
    }

    async fn send_data(&mut self, stream: &str, data: String) {
        if !data.is_empty() {
            self.send(json!({"type": "data", "stream": stream, "data": data})).await;
        }
    }

    async fn send_exit(&mut self, stage: &str, Ending { code, signal, .. }: Ending) {
        self.send(json!({"type": "exit", "stage": stage, "code": code, "signal": signal})).await;
    }
}

/// The text of a stream's next bytes. The start of a character waits in `decoder` for its rest.
fn decode(decoder: &mut Decoder, bytes: &[u8], is_last: bool) -> String {
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
    let _ = decoder.decode_to_string(bytes, &mut text, is_last);
    text
}
