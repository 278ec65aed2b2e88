//! Routes of a token's kept workspaces.

use actix_web::{HttpRequest, HttpResponse, body::SizedStream, delete, get, http::header, web};
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_actix_web::service_config::ServiceConfig;

use super::{ApiError, Caller, Query, State, archives::TAR, runs::audit};
use crate::{
    model::{InvalidField, WorkspaceName},
    workspaces::{WorkspaceOwner, WorkspaceView},
};

const MAX_PAGE: u32 = 1000;

pub fn configure(config: &mut ServiceConfig) {
    config.service(list_workspaces).service(get_workspace).service(delete_workspace).service(download_workspace);
}

/// The workspace's name in a request's path.
#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
struct WorkspacePath {
    /// As the claim gave it.
    name: WorkspaceName,
}

impl WorkspacePath {
    fn of(request: &HttpRequest) -> Result<Self, ApiError> {
        Ok(Self {
            name: request.match_info().query("name").parse().map_err(|problem| ApiError::invalid("name", problem))?,
        })
    }
}

/// The token whose workspaces a request is about.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct Owner {
    /// For admins: the name of another token, whose workspaces are meant.
    owner: Option<String>,
}

impl Owner {
    fn name(caller: &Caller, request: &HttpRequest) -> Result<String, ApiError> {
        let given = Self { owner: Query::of(request).parse("owner")? };
        match given.owner {
            Some(other) if other != caller.name && !caller.is_admin() => {
                Err(ApiError::forbidden("owner: only admins may reach another token's workspaces"))
            }
            owner => Ok(owner.unwrap_or_else(|| caller.name.clone())),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct WorkspaceList {
    workspaces: Vec<WorkspaceView>,
    /// The value of `after` for the next page, or null on the last.
    next: Option<WorkspaceName>,
    /// For admins, without `owner`: every token that has a workspace, by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    owners: Option<Vec<WorkspaceOwner>>,
}

/// List workspaces
///
/// One token's, by name.
#[utoipa::path(tag = "Workspaces",
    params(
        Owner,
        ("after" = Option<String>, Query, description = "Only names that follow this one"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "1000 unless given"),
    ),
    responses((status = 200, description = "One page", body = WorkspaceList)),
)]
#[get("/workspaces")]
async fn list_workspaces(
    caller: Caller,
    request: HttpRequest,
    query: Query,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let limit = query.parse("limit")?.unwrap_or(MAX_PAGE);
    InvalidField::check_range("limit", limit, 1..=MAX_PAGE)?;
    let mut workspaces = state
        .workspaces
        .list(&Owner::name(&caller, &request)?, query.text("after").unwrap_or_default(), limit + 1)
        .await?;
    let has_more = workspaces.len() > limit as usize;
    workspaces.truncate(limit as usize);
    let next = workspaces.last().filter(|_| has_more).map(|last| last.name.clone());
    let lists_owners = caller.is_admin() && query.text("owner").is_none();
    let owners = if lists_owners { Some(state.workspaces.owners().await?) } else { None };
    Ok(HttpResponse::Ok().json(WorkspaceList { workspaces, next, owners }))
}

/// Get a workspace
#[utoipa::path(tag = "Workspaces", params(WorkspacePath, Owner), responses(
    (status = 200, description = "The workspace", body = WorkspaceView),
    (status = 404, description = "This token has no such workspace"),
))]
#[get("/workspaces/{name}")]
async fn get_workspace(
    caller: Caller,
    request: HttpRequest,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    Ok(HttpResponse::Ok()
        .json(state.workspaces.get(&Owner::name(&caller, &request)?, &WorkspacePath::of(&request)?.name).await?))
}

/// Delete a workspace
#[utoipa::path(tag = "Workspaces", params(WorkspacePath, Owner), responses(
    (status = 204, description = "It is gone"),
    (status = 404, description = "This token has no such workspace"),
    (status = 409, description = "The lease of `runnerId` has it"),
))]
#[delete("/workspaces/{name}")]
async fn delete_workspace(
    caller: Caller,
    request: HttpRequest,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    audit(&caller, &request);
    state.workspaces.delete(&Owner::name(&caller, &request)?, &WorkspacePath::of(&request)?.name).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Download a workspace
///
/// The kept copy. During a lease that is the one of the latest save.
#[utoipa::path(tag = "Workspaces", params(WorkspacePath, Owner), responses(
    (status = 200, description = "The tar", content_type = "application/x-tar"),
    (status = 404, description = "This token has no such workspace"),
))]
#[get("/workspaces/{name}/archive")]
async fn download_workspace(
    caller: Caller,
    request: HttpRequest,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let WorkspacePath { name } = WorkspacePath::of(&request)?;
    let archive = state.workspaces.archive(&Owner::name(&caller, &request)?, &name).await?;
    audit(&caller, &request);
    Ok(HttpResponse::Ok()
        .content_type(TAR)
        .insert_header(header::ContentDisposition::attachment(format!("{name}.tar")))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .body(SizedStream::new(archive.size, archive.tar)))
}
