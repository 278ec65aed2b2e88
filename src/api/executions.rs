//! Routes that prepare and stop executions. `socket` runs them.

use std::{collections::BTreeMap, time::Duration};

use actix_web::{HttpRequest, HttpResponse, delete, post};
use serde::{Deserialize, Serialize};
use utoipa::{
    ToSchema,
    openapi::{Object, ObjectBuilder, Type, schema::SchemaType},
};
use utoipa_actix_web::service_config::ServiceConfig;
use uuid::Uuid;

use super::{
    ApiError, Body,
    runners::{Inspection, RunnerPath, Target},
    socket,
};
use crate::{
    executions::ExecutionError,
    link::{Command, TerminalSize},
    model::InvalidField,
    pool::AccessKind,
};

/// The longest argument or variable that Linux accepts.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
const MAX_TIME_LIMIT_SECONDS: f64 = 366.0 * 24.0 * 3600.0;

pub fn configure(config: &mut ServiceConfig) {
    config.service(execute).service(stop_execution);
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
    /// False gives plain pipes in place of a terminal.
    #[schema(default = true)]
    tty: Option<bool>,
    #[schema(minimum = 1, maximum = 65535, default = 80)]
    cols: Option<u16>,
    #[schema(minimum = 1, maximum = 65535, default = 24)]
    rows: Option<u16>,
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

impl ExecutionRequest {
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

/// Prepare an execution
///
/// The command starts when the socket at `websocketUrl` opens.
#[utoipa::path(tag = "Executions", params(RunnerPath, Inspection), request_body = ExecutionRequest, responses(
    (status = 200, description = "Where to connect", body = PreparedExecution),
))]
#[post("/runners/{id}/execute")]
async fn execute(target: Target, request: HttpRequest, body: Body) -> Result<HttpResponse, ApiError> {
    let body = body.read(target.state.settings.limits.body_size).await?;
    let command = target.unless_gone(body.parse().await.and_then(ExecutionRequest::into_command)).await?;
    target.caller.require_privilege(command.privileged)?;
    let runner = target.enter(AccessKind::Execution).await?;
    let runner_id = target.path.id()?;
    let prepared = target.state.executions.prepare(runner_id, runner, &target.caller.name, command)?;
    let websocket_url = socket::url(&request, runner_id, prepared.ticket);
    Ok(HttpResponse::Ok().json(PreparedExecution { websocket_url, execution_id: prepared.id }))
}

/// Stop an execution
///
/// Kills its process tree, or withdraws its ticket if it has not started.
#[utoipa::path(tag = "Executions",
    params(RunnerPath, ("executionId" = String, Path, description = "As `execute` gave it"), Inspection),
    responses(
        (status = 204, description = "It is being stopped"),
        (status = 404, description = "The runner has no such execution, or no longer"),
    ),
)]
#[delete("/runners/{id}/executions/{executionId}")]
async fn stop_execution(target: Target, request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let _runner = target.enter(AccessKind::Files).await?;
    let id = request.match_info().query("executionId").parse().map_err(|_| ExecutionError::UnknownExecution)?;
    target.state.executions.stop(target.path.id()?, id)?;
    Ok(HttpResponse::NoContent().finish())
}
