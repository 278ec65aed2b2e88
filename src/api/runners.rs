//! Routes of runners, and how the routes below a runner reach it.

use std::future::{Ready, ready};

use actix_web::{FromRequest, HttpRequest, HttpResponse, delete, dev::Payload, get, post, put, web};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_actix_web::service_config::ServiceConfig;

use super::{Admin, ApiError, Body, Caller, Query, State, app_data::app_data, audit};
use crate::{
    model::{
        ActivityRule, EnvironmentId, IdleBehavior, LeaseMetadata, LeaseOptions, MappedPort, Purpose, RunnerId,
        WorkspaceName,
    },
    pool::{Access, AccessKind, Claim, PoolError, RunnerGuard, RunnerView},
    workspaces::WorkspaceView,
};

pub fn configure(config: &mut ServiceConfig) {
    config
        .service(claim_runner)
        .service(delete_runner)
        .service(list_runners)
        .service(get_runner)
        .service(set_idle_behavior);
}

/// The runner's id in a request's path.
#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub struct RunnerPath {
    /// The runner's id.
    #[param(value_type = String)]
    id: Option<RunnerId>,
}

impl RunnerPath {
    pub fn of(request: &HttpRequest) -> Self {
        Self { id: request.match_info().query("id").parse().ok() }
    }

    /// Returns the id. A malformed one counts as a runner that is gone, so that the client claims a new one.
    pub fn id(&self) -> Result<&RunnerId, PoolError> {
        self.id.as_ref().ok_or(PoolError::RunnerGone)
    }
}

/// The query parameter `inspect`.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Inspection {
    /// Also reach a held runner that has no lease. For admins.
    #[param(required = false, default = false)]
    inspect: bool,
}

/// The runner that a path names, and the caller's right to it.
pub struct Target {
    pub caller: Caller,
    pub path: RunnerPath,
    pub state: web::Data<State>,
    inspect: bool,
    request: HttpRequest,
}

impl Target {
    fn of(request: &HttpRequest) -> Result<Self, ApiError> {
        let caller = Caller::extract(request).into_inner()?;
        let Inspection { inspect } = Inspection { inspect: Query::of(request).flag("inspect", false)? };
        if inspect {
            caller.require_admin("inspect")?;
            audit::begin(request, &caller.name);
        }
        let state = app_data::<State>(request).clone();
        Ok(Self { caller, path: RunnerPath::of(request), state, inspect, request: request.clone() })
    }

    /// Tries `action` as the lease's owner first, and only then as an admin, which is logged. So a platform
    /// that uses an admin's token causes no extra look-up or log line for its own leases.
    async fn act<T>(&self, action: impl AsyncFn(&RunnerId, Access) -> Result<T, PoolError>) -> Result<T, PoolError> {
        let id = self.path.id()?;
        let access = if self.inspect { Access::Inspect } else { Access::Owner(self.caller.name.clone()) };
        match action(id, access).await {
            Err(PoolError::RunnerGone) if self.caller.is_admin() && !self.inspect => {}
            outcome => return outcome,
        }
        if let Some(owner) = self.state.pool.runner(id).await?.owner.filter(|owner| *owner != self.caller.name) {
            audit::begin(&self.request, &self.caller.name);
            audit::describe(&self.request, format!("lease of {owner}"));
        }
        action(id, Access::Admin).await
    }

    /// Checks the right to the runner, and keeps it in use for as long as the guard lives.
    pub async fn enter(&self, kind: AccessKind) -> Result<RunnerGuard, PoolError> {
        self.act(async |id, access| self.state.pool.enter(id, access, kind).await).await
    }

    /// Passes on `parsed`, unless it is an error and the runner is gone: 410 comes before 400.
    pub async fn unless_gone<T>(&self, parsed: Result<T, ApiError>) -> Result<T, ApiError> {
        if parsed.is_err() {
            self.enter(AccessKind::Files).await?;
        }
        parsed
    }
}

impl FromRequest for Target {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::of(request))
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ClaimRequest {
    execution_environment_id: EnvironmentId,
    /// Seconds without an execution's start or a file operation after which the runner is
    /// destroyed. 0 or absent means never.
    inactivity_timeout: Option<u32>,
    /// With `input`, typing and preview requests reset `inactivityTimeout` too. Output never does.
    activity: Option<ActivityRule>,
    /// The lease starts with this workspace's files, and they are kept when it ends. A new name starts empty.
    workspace: Option<WorkspaceName>,
    /// Any object of up to 2 KiB as JSON. Admins see it and search it in the list of runners.
    #[schema(value_type = Option<Object>)]
    metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ClaimedRunner {
    runner_id: RunnerId,
    mapped_ports: Vec<MappedPort>,
    /// The copy that the lease starts with, if the claim named a workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    workspace: Option<WorkspaceView>,
}

/// Lease a runner
///
/// On an empty pool the claim waits for a runner, and then fails with 500 `NOMAD_OVERLOAD`.
#[utoipa::path(tag = "Runners", request_body = ClaimRequest, responses(
    (status = 200, description = "The lease is recorded", body = ClaimedRunner),
    (status = 404, description = "There is no such environment"),
    (status = 409, description = "The workspace is in use by the lease of `runnerId`"),
    (status = 413, description = "The body passes a limit, or the workspace does not fit into this environment's runners"),
))]
#[post("/runners")]
async fn claim_runner(caller: Caller, body: Body, state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    let request: ClaimRequest = body.json().await?;
    caller.require_environment(request.execution_environment_id)?;
    let claim = Claim {
        environment: request.execution_environment_id,
        owner: caller.name.clone(),
        timeout: request.inactivity_timeout.unwrap_or(0),
        purpose: Purpose::Interactive,
        max_owned: caller.caps.max_runners,
        options: LeaseOptions {
            metadata: request.metadata.map(LeaseMetadata::new).transpose()?,
            activity: request.activity,
            workspace: None,
        },
    };
    let (claimed, workspace) = match request.workspace {
        Some(name) => state.workspaces.claim(claim, name).await.map(|(claimed, view)| (claimed, Some(view)))?,
        None => (state.pool.claim(claim).await?, None),
    };
    Ok(HttpResponse::Ok().json(ClaimedRunner { runner_id: claimed.id, mapped_ports: claimed.mapped_ports, workspace }))
}

/// End a lease
///
/// The runner is destroyed unless it is held. With `inspect` an admin destroys any runner. A workspace
/// is saved before the answer.
#[utoipa::path(tag = "Runners", params(RunnerPath, Inspection), responses(
    (status = 204, description = "The lease has ended"),
))]
#[delete("/runners/{id}")]
async fn delete_runner(target: Target) -> Result<HttpResponse, ApiError> {
    target.act(async |id, access| target.state.pool.release(id, access).await).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Serialize, ToSchema)]
struct RunnerList {
    runners: Vec<RunnerView>,
}

/// List runners
#[utoipa::path(tag = "Runners",
    params(("search" = Option<String>, Query, description = "Part of an id, a workspace's name or a value in `metadata`, in any letter case")),
    responses((status = 200, description = "Runners in every state", body = RunnerList)),
)]
#[get("/runners")]
async fn list_runners(_: Admin, query: Query, state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    let mut runners = state.pool.runners().await?;
    if let Some(text) = query.text("search") {
        runners.retain(|runner| runner.matches(text));
    }
    Ok(HttpResponse::Ok().json(RunnerList { runners }))
}

/// Get a runner
#[utoipa::path(tag = "Runners", params(RunnerPath), responses(
    (status = 200, description = "The runner", body = RunnerView),
))]
#[get("/runners/{id}")]
async fn get_runner(_: Admin, request: HttpRequest, state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    Ok(HttpResponse::Ok().json(state.pool.runner(RunnerPath::of(&request).id()?).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct IdleBehaviorUpdate {
    idle_behavior: IdleBehavior,
}

/// Hold, drain or resume a runner
#[utoipa::path(tag = "Runners", request_body = IdleBehaviorUpdate,
    params(
        RunnerPath,
        ("keepRunner" = Option<bool>, Query, description = "With `run`: refuse if the runner would then be destroyed, or its lease drained"),
    ),
    responses(
        (status = 204, description = "The choice is stored with the runner"),
        (status = 412, description = "With `keepRunner`: the runner would not be kept, and nothing has changed"),
    ),
)]
#[put("/runners/{id}/idle-behavior")]
async fn set_idle_behavior(
    _: Admin,
    request: HttpRequest,
    query: Query,
    body: Body,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let IdleBehaviorUpdate { idle_behavior } = body.json().await?;
    audit::describe(&request, format!("{idle_behavior:?}").to_lowercase());
    let path = RunnerPath::of(&request);
    if query.flag("keepRunner", false)? && idle_behavior == IdleBehavior::Run {
        state.pool.resume_if_kept(path.id()?).await?;
    } else {
        state.pool.set_idle_behavior(path.id()?, idle_behavior).await?;
    }
    Ok(HttpResponse::NoContent().finish())
}
