//! The route that opens an execution's socket: to start the execution, to attach to it, or to resume.

use actix_web::{FromRequest, HttpRequest, HttpResponse, ResponseError, dev::Payload, get, rt, web};
use actix_ws::CloseReason;
use tokio::sync::oneshot;

use super::{
    address::url,
    connection::Connection,
    v1::{self, Attachment},
    viewer::{Greeting, SocketViewer, Wishes},
};
use crate::{
    api::{ApiError, Query, State, runners::RunnerPath},
    executions::{ExecutionError, Grant, Ticket},
    model::{RunnerId, RunnerState},
    pool::PoolError,
};

/// A refusal's close code is this plus its HTTP status.
const REFUSAL_CODES: u16 = 4000;
/// The most that a close frame has room for.
const MAX_REASON_BYTES: usize = 123;

/// What the ticket in a socket's URL is for.
enum Purpose {
    Start(Ticket),
    Join(Grant),
}

/// Open an execution's socket
///
/// A WebSocket, whose opening starts the command. It speaks Poseidon's JSON messages, or the
/// subprotocol `tidepool.v1` if the client offers that. The ticket is its only credential.
#[utoipa::path(tag = "Executions", security(()),
    params(
        RunnerPath,
        ("executionID" = String, Query, description = "The ticket, from `websocketUrl` or `resumeUrl`"),
        ("offset" = Option<u64>, Query, description = "With `resumeUrl`: the offset of the next output byte"),
        ("retryKey" = Option<String>, Query, description = "With `tidepool.v1`: 32 random hexadecimal digits. With the same ones, a used ticket resumes its execution"),
        ("stdinAcks" = Option<bool>, Query, description = "With `tidepool.v1`: tell how much input the program took"),
        ("resumes" = Option<bool>, Query, description = "With `tidepool.v1`: the client resumes by itself, so a stopping server need not wait for it"),
        ("closeCodes" = Option<bool>, Query, description = "In place of a 4xx, which a browser hides from scripts, open the socket and close it with 4000 plus that status"),
    ),
    responses(
        (status = 101, description = "The socket is open"),
        (status = 404, description = "The ticket is unknown, used or expired"),
        (status = 429, description = "The execution has too many viewers"),
        (status = 500, description = "The runner does not answer"),
        (status = 503, description = "This server is the standby, or is stopping"),
    ),
)]
#[get("/runners/{id}/websocket")]
pub async fn connect(
    request: HttpRequest,
    query: Query,
    payload: web::Payload,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let wants_close_codes = query.flag("closeCodes", false)?;
    match open(&request, query, payload, state).await {
        Err(refusal) if wants_close_codes && refusal.status_code().is_client_error() => {
            close_with(&request, refusal).await
        }
        outcome => outcome,
    }
}

/// Completes the handshake only to tell `refusal` in a close frame.
async fn close_with(request: &HttpRequest, refusal: ApiError) -> Result<HttpResponse, ApiError> {
    let Ok(no_input) = web::Payload::from_request(request, &mut Payload::None).await else { return Err(refusal) };
    let Ok((response, sender, _)) = actix_ws::handle_with_protocols(request, no_input, &[v1::NAME]) else {
        return Err(refusal);
    };
    let mut text = refusal.to_string();
    text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
    let code = REFUSAL_CODES + refusal.status_code().as_u16();
    drop(sender.close(Some(CloseReason { code: code.into(), description: Some(text) })).await);
    Ok(response)
}

async fn open(
    request: &HttpRequest,
    query: Query,
    payload: web::Payload,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let path = RunnerPath::of(request);
    let runner = path.id()?;
    let text = query.text("executionID").unwrap_or_default();
    let retry_key = query.parse("retryKey")?;
    let purpose = match text.parse() {
        Ok(ticket) if state.executions.is_pending(runner, ticket) => Some(Purpose::Start(ticket)),
        Ok(ticket) => retry_key.and_then(|key| state.executions.retry(runner, ticket, key)).map(Purpose::Join),
        Err(_) => state.executions.verify(runner, text).map(Purpose::Join),
    };
    let Some(purpose) = purpose else { return Err(explain(ExecutionError::UnknownTicket, &state, runner).await) };

    // Everything that can be refused is checked before the ticket is used up.
    let wishes = Wishes { stdin_acks: query.flag("stdinAcks", false)?, resumes: query.flag("resumes", false)? };
    let offset = query.parse("offset")?.unwrap_or(0);
    let (response, connection) =
        Connection::accept(request, payload, v1::NAME, state.settings.limits.message_size).await?;
    let limits = &state.settings.limits;
    let greeting = Greeting {
        resume_url: url(request, runner, ""),
        resume_time: wishes.resumes.then_some(limits.resume_time.max(limits.restart_time)),
        attachment: None,
    };
    let served = match (purpose, connection.has_subprotocol()) {
        (Purpose::Start(ticket), false) => state.executions.start(runner, ticket).await.map(|started| {
            rt::spawn(started.session.serve(SocketViewer::poseidon(connection)));
        }),
        (Purpose::Start(ticket), true) => {
            state.executions.start_resumable(runner, ticket, retry_key).await.map(|started| {
                let greeting = Greeting { resume_url: greeting.resume_url + &started.resume_ticket, ..greeting };
                rt::spawn(started.session.serve(SocketViewer::v1(connection, greeting, wishes)));
            })
        }
        (Purpose::Join(grant), false) if grant.is_attachment() || state.executions.has_session(runner, &grant) => {
            return Err(ApiError::bad_request(
                "only a client that offers the subprotocol tidepool.v1 can resume or attach",
            ));
        }
        (Purpose::Join(_), false) => Err(ExecutionError::UnknownTicket),
        (Purpose::Join(grant), true) => {
            let viewer = move |resume_ticket: &str, attachment| {
                let greeting = Greeting { resume_url: greeting.resume_url + resume_ticket, attachment, ..greeting };
                SocketViewer::v1(connection, greeting, wishes)
            };
            join(state.clone(), runner.clone(), grant, offset, viewer).await
        }
    };
    match served {
        Ok(()) => Ok(response),
        Err(error) => Err(explain(error, &state, runner).await),
    }
}

/// Finds or makes a session, and serves it to the viewer that `viewer` makes for its resume ticket. A task does that,
/// so that the session is not lost if this client hangs up too.
async fn join(
    state: web::Data<State>,
    runner: RunnerId,
    grant: Grant,
    offset: u64,
    viewer: impl FnOnce(&str, Option<Attachment>) -> SocketViewer + 'static,
) -> Result<(), ExecutionError> {
    let (reply, outcome) = oneshot::channel();
    rt::spawn(async move {
        match state.executions.join(&runner, grant, offset).await {
            Ok(joined) => {
                let _ = reply.send(Ok(()));
                let mode = if joined.may_write { v1::Mode::Write } else { v1::Mode::Watch };
                let attachment = Attachment { mode, offset: joined.offset, replayed: joined.replayed };
                joined.session.serve(viewer(&joined.resume_ticket, (!joined.is_first).then_some(attachment))).await;
            }
            Err(error) => drop(reply.send(Err(error))),
        }
    });
    outcome.await.unwrap_or(Err(ExecutionError::Stopping))
}

/// Converts `error`. An unknown ticket of a runner that is gone is reported as the runner's loss, so that
/// the client claims a new one.
async fn explain(error: ExecutionError, state: &State, runner: &RunnerId) -> ApiError {
    if !matches!(error, ExecutionError::UnknownTicket) {
        return error.into();
    }
    match state.pool.runner(runner).await {
        Ok(view) if matches!(view.state, RunnerState::Leased | RunnerState::Released) => error.into(),
        Ok(_) => PoolError::RunnerGone.into(),
        Err(error) => error.into(),
    }
}
