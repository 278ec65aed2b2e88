//! Routes that prepare, list, attach to and stop executions. `socket` runs them.

use std::{collections::BTreeMap, time::Duration};

use actix_web::{HttpRequest, HttpResponse, delete, get, post, rt};
use serde::{Deserialize, Serialize};
use utoipa::{
    IntoParams, ToSchema,
    openapi::{Object, ObjectBuilder, Type, schema::SchemaType},
};
use utoipa_actix_web::service_config::ServiceConfig;
use uuid::Uuid;

use super::{
    ApiError, Body, Query,
    finished::{self, FinishedExecution},
    runners::{Inspection, RunnerPath, Target},
    socket::{self, Mode},
};
use crate::{
    executions::{Collector, ExecutionError, ExecutionOptions, ExecutionView},
    link::{Command, TerminalSize},
    model::InvalidField,
    pool::AccessKind,
};

/// The longest argument or variable that Linux accepts.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
const MAX_TIME_LIMIT_SECONDS: f64 = 366.0 * 24.0 * 3600.0;

pub fn configure(config: &mut ServiceConfig) {
    config.service(execute).service(stop_execution).service(list_executions).service(attach);
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ExecutionRequest {
    /// Run by `bash -c` in the workspace.
    #[schema(max_length = 131071, pattern = "^[^\\x00]*$", example = "echo hi")]
    command: String,
    /// Seconds of wall time. 0 or absent means none.
    #[schema(minimum = 0, maximum = 31622400)]
    time_limit: Option<f64>,
    /// Run as root, not as the learner.
    privileged_execution: Option<bool>,
    #[schema(schema_with = variables)]
    environment: Option<BTreeMap<String, String>>,
    /// False gives plain pipes in place of a terminal. It is true unless given, but false with `wait`.
    tty: Option<bool>,
    #[schema(minimum = 1, maximum = 65535, default = 80)]
    cols: Option<u16>,
    #[schema(minimum = 1, maximum = 65535, default = 24)]
    rows: Option<u16>,
    /// Stderr goes where stdout does, in the order written.
    merge_output: Option<bool>,
    /// The program outlives its sockets, until it ends, its time limit or its lease.
    detach: Option<bool>,
    /// With `wait`: the whole input.
    stdin: Option<String>,
}

fn variables() -> Object {
    let text = |pattern: &str| ObjectBuilder::new().schema_type(Type::String).pattern(Some(pattern));
    ObjectBuilder::new()
        .schema_type(SchemaType::from_iter([Type::Object, Type::Null]))
        .description(Some("Further variables."))
        .property_names(Some(text(r"^[^=\x00]+$").build()))
        .additional_properties(Some(text(r"^[^\x00]*$")))
        .build()
}

/// A request that has been checked.
struct Order {
    command: Command,
    options: ExecutionOptions,
    /// Present with `wait`.
    stdin: Option<String>,
}

impl ExecutionRequest {
    fn check(mut self, wait: bool) -> Result<Order, ApiError> {
        let options =
            ExecutionOptions { merge_output: self.merge_output == Some(true), detach: self.detach == Some(true) };
        if wait && options.detach {
            return Err(ApiError::invalid("detach", "cannot go with ?wait=true"));
        }
        if !wait && self.stdin.is_some() {
            return Err(ApiError::invalid("stdin", "needs ?wait=true; otherwise send the input over the socket"));
        }
        let stdin = wait.then(|| self.stdin.take().unwrap_or_default());
        self.tty.get_or_insert(!wait);
        Ok(Order { command: self.into_command()?, options, stdin })
    }

    fn into_command(self) -> Result<Command, ApiError> {
        check_text("command", &self.command, 0)?;
        InvalidField::check_range("timeLimit", self.time_limit, 0.0..=MAX_TIME_LIMIT_SECONDS)?;
        InvalidField::check_range("cols", self.cols, 1..=u16::MAX)?;
        InvalidField::check_range("rows", self.rows, 1..=u16::MAX)?;
        let env: Vec<_> = self.environment.into_iter().flatten().collect();
        for (name, value) in &env {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(ApiError::invalid("environment", "a name must not be empty, or contain = or a NUL"));
            }
            check_text(format_args!("environment.{name:.100}"), value, name.len() + 1)?;
        }
        let size = TerminalSize { cols: self.cols.unwrap_or(80), rows: self.rows.unwrap_or(24) };
        Ok(Command {
            // A browser's form sends Windows line ends, and the shell would read the CR as part of a word.
            line: self.command.replace("\r\n", "\n"),
            env,
            privileged: self.privileged_execution.unwrap_or(false),
            terminal: self.tty.unwrap_or(true).then_some(size),
            time_limit: self.time_limit.filter(|seconds| *seconds > 0.0).map(Duration::from_secs_f64),
            ..Command::default()
        })
    }
}

/// Checks that `text` can be an argument or a variable. `prefix` counts the bytes that precede it there.
fn check_text(field: impl std::fmt::Display, text: &str, prefix: usize) -> Result<(), ApiError> {
    if text.contains('\0') {
        return Err(ApiError::invalid(field, "must not contain a NUL"));
    }
    if prefix + text.len() > MAX_ARGUMENT_BYTES {
        return Err(ApiError::invalid(
            field,
            format!("is longer than the {MAX_ARGUMENT_BYTES} bytes that Linux takes"),
        ));
    }
    Ok(())
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct PreparedExecution {
    /// Works once, within five minutes, and needs no token.
    websocket_url: String,
    /// Names the execution in events and for stopping it. It does not open the socket.
    #[schema(value_type = String, format = "uuid")]
    execution_id: Uuid,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum ExecutionAnswer {
    Prepared(PreparedExecution),
    #[expect(dead_code, reason = "it describes what `finished::respond` sends")]
    Finished(FinishedExecution),
}

/// Prepare an execution
///
/// The command starts when the socket at `websocketUrl` opens. With `wait` it starts at once, and the answer has its
/// output and its end.
#[utoipa::path(tag = "Executions",
    params(RunnerPath, ("wait" = Option<bool>, Query, description = "Run it without a socket. Hanging up kills it"), Inspection),
    request_body = ExecutionRequest,
    responses(
        (status = 200, description = "Where to connect or, with `wait`, what came of it", body = ExecutionAnswer),
        (status = 409, description = "With `mergeOutput` or `detach`: the runner's agent is of an earlier release"),
    ),
)]
#[post("/runners/{id}/execute")]
async fn execute(target: Target, request: HttpRequest, query: Query, body: Body) -> Result<HttpResponse, ApiError> {
    let limits = &target.state.settings.limits;
    let body = body.read(limits.body_size).await?;
    let parsed = body.parse::<ExecutionRequest>().await.and_then(|parsed| parsed.check(query.flag("wait", false)?));
    let Order { command, options, stdin } = target.unless_gone(parsed).await?;
    target.caller.require_privilege(command.privileged)?;
    let collecting = match stdin {
        Some(stdin) => {
            let (budget, token) = (target.state.wait_budget.clone(), target.caller.name.clone());
            let made = Collector::new(stdin.into(), command.time_limit, budget, token).await;
            Some(made.map_err(|cause| ApiError::too_many(cause, Duration::from_secs(5)))?)
        }
        None => None,
    };
    let runner = target.enter(AccessKind::Execution).await?;
    let (runner_id, executions) = (target.path.id()?, &target.state.executions);
    let prepared = executions.prepare_with(runner, &target.caller.name, command, options).await?;
    let Some((collector, collected)) = collecting else {
        let websocket_url = socket::url(&request, runner_id, prepared.ticket);
        let answer = PreparedExecution { websocket_url, execution_id: prepared.id };
        return Ok(HttpResponse::Ok().json(ExecutionAnswer::Prepared(answer)));
    };
    drop(body);
    rt::spawn(executions.start(runner_id, prepared.ticket).await?.session.serve(collector));
    Ok(finished::respond(collected.await.map_err(|_| ExecutionError::Stopping)?))
}

/// The execution's id in a request's path.
#[derive(IntoParams)]
#[into_params(parameter_in = Path, rename_all = "camelCase")]
struct ExecutionPath {
    /// As `execute` gave it.
    #[param(value_type = String)]
    execution_id: Uuid,
}

impl ExecutionPath {
    fn of(request: &HttpRequest) -> Result<Self, ExecutionError> {
        let id = request.match_info().query("executionId").parse();
        Ok(Self { execution_id: id.map_err(|_| ExecutionError::UnknownExecution)? })
    }
}

/// Stop an execution
///
/// Kills its process tree, or withdraws its ticket if it has not started.
#[utoipa::path(tag = "Executions", params(RunnerPath, ExecutionPath, Inspection), responses(
    (status = 204, description = "It is being stopped"),
    (status = 404, description = "The runner has no such execution, or no longer"),
))]
#[delete("/runners/{id}/executions/{executionId}")]
async fn stop_execution(target: Target, request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let runner = target.enter(AccessKind::Files).await?;
    target.state.executions.stop(&runner, ExecutionPath::of(&request)?.execution_id).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Serialize, ToSchema)]
struct ExecutionList {
    executions: Vec<ExecutionView>,
}

/// List executions
///
/// Those that run, oldest first. Asking does not count as activity.
#[utoipa::path(tag = "Executions", params(RunnerPath, Inspection), responses(
    (status = 200, description = "The executions", body = ExecutionList),
    (status = 409, description = "The runner's agent is of an earlier release"),
))]
#[get("/runners/{id}/executions")]
async fn list_executions(target: Target) -> Result<HttpResponse, ApiError> {
    let runner = target.enter(AccessKind::Passive).await?;
    Ok(HttpResponse::Ok().json(ExecutionList { executions: target.state.executions.list(&runner).await? }))
}

#[derive(Deserialize, ToSchema)]
struct AttachRequest {
    mode: Mode,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    /// For `tidepool.v1`. It needs no token, and each connection within five minutes is one more viewer.
    websocket_url: String,
}

/// Attach to an execution
///
/// The socket replays the last 256 KiB of output, and then follows. It evicts nobody, and closing it kills nothing.
#[utoipa::path(tag = "Executions", params(RunnerPath, ExecutionPath, Inspection), request_body = AttachRequest, responses(
    (status = 200, description = "Where to connect", body = Attachment),
    (status = 404, description = "The runner has no such execution, or no longer"),
    (status = 409, description = "The runner's agent is of an earlier release"),
))]
#[post("/runners/{id}/executions/{executionId}/attach")]
async fn attach(target: Target, request: HttpRequest, body: Body) -> Result<HttpResponse, ApiError> {
    let AttachRequest { mode } = target.unless_gone(body.json().await).await?;
    let may_write = matches!(mode, Mode::Write);
    let runner = target.enter(if may_write { AccessKind::Files } else { AccessKind::Passive }).await?;
    let id = ExecutionPath::of(&request)?.execution_id;
    let ticket = target.state.executions.attachment(&runner, id, may_write).await?;
    Ok(HttpResponse::Ok().json(Attachment { websocket_url: socket::url(&request, runner.id(), ticket) }))
}
