//! The route that opens an execution's socket, to start the execution or to resume it.

use actix_web::{HttpRequest, HttpResponse, get, rt, web};
use tokio::sync::oneshot;

use super::{address::url, connection::Connection, v1, viewer::SocketViewer};
use crate::{
    api::{ApiError, Query, State, runners::RunnerPath},
    executions::{ExecutionError, SessionHandle, Ticket},
    model::{RunnerId, RunnerState},
    pool::PoolError,
};

/// Open an execution's socket
///
/// A WebSocket, whose opening starts the command. It speaks Poseidon's JSON messages, or the
/// subprotocol `tidepool.v1` if the client offers that. The ticket is its only credential.
#[utoipa::path(tag = "Executions", security(()),
    params(
        RunnerPath,
        ("executionID" = String, Query, description = "The ticket, from `websocketUrl` or `resumeUrl`"),
        ("offset" = Option<u64>, Query, description = "With `resumeUrl`: the output bytes received so far"),
        ("stdinAcks" = Option<bool>, Query, description = "With `tidepool.v1`: tell how much input the program took"),
    ),
    responses(
        (status = 101, description = "The socket is open"),
        (status = 404, description = "The ticket is unknown, used or expired"),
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
    let path = RunnerPath::of(&request);
    let runner = path.id()?;
    let Some(ticket) = query.text("executionID").and_then(|ticket| ticket.parse::<Ticket>().ok()) else {
        return Err(explain(ExecutionError::UnknownTicket, &state, runner).await);
    };
    let resumed = state.executions.session(runner, ticket);
    if resumed.is_none() && !state.executions.is_pending(runner, ticket) {
        return Err(explain(ExecutionError::UnknownTicket, &state, runner).await);
    }

    // Everything that can be refused is checked before the ticket is used up.
    let stdin_acks = query.flag("stdinAcks", false)?;
    let offset = query.parse("offset")?.unwrap_or(0);
    let (response, connection) =
        Connection::accept(&request, payload, v1::NAME, state.settings.limits.message_size).await?;
    if resumed.is_some() && !connection.has_subprotocol() {
        return Err(ApiError::bad_request("only a client that offers the subprotocol tidepool.v1 can resume"));
    }

    let served = match resumed {
        Some(session) => {
            resume(session, offset, SocketViewer::v1(connection, url(&request, runner, ticket), stdin_acks)).await
        }
        None => state.executions.start(runner, ticket).await.map(|started| {
            let viewer = if connection.has_subprotocol() {
                SocketViewer::v1(connection, url(&request, runner, started.resume_ticket), stdin_acks)
            } else {
                SocketViewer::poseidon(connection)
            };
            rt::spawn(started.session.serve(viewer));
        }),
    };
    match served {
        Ok(()) => Ok(response),
        Err(error) => Err(explain(error, &state, runner).await),
    }
}

/// Moves a session to `viewer`. A task does that, so that the session is not lost if this client hangs up too.
async fn resume(session: SessionHandle, offset: u64, viewer: SocketViewer) -> Result<(), ExecutionError> {
    let (reply, outcome) = oneshot::channel();
    rt::spawn(async move {
        match session.take_over(offset).await {
            Ok(session) => {
                let _ = reply.send(Ok(()));
                session.serve(viewer).await;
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
