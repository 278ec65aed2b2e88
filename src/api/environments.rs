//! Routes of environments.

use std::collections::BTreeMap;

use actix_web::{
    HttpRequest, HttpResponse, delete, get,
    http::header::{self, ETag, EntityTag, Header, IfMatch},
    put, web,
};
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, PartialSchema, ToSchema};
use utoipa_actix_web::service_config::ServiceConfig;

use super::{Admin, ApiError, Body, Caller, Query, State, audit};
use crate::{
    config::nearest,
    model::{EnvironmentId, EnvironmentSpec, Megabytes, Megahertz, Mount, Placement, WarmUp},
    pool::{PoolError, PoolStatus, Preview, Put, UpdateView},
};

/// The most unknown fields that a dry run names.
const MAX_UNKNOWN_FIELDS: usize = 20;

pub fn configure(config: &mut ServiceConfig) {
    config
        .service(list_environments)
        .service(get_environment)
        .service(put_environment)
        .service(delete_environment)
        .service(get_environment_status)
        .service(list_environment_updates);
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
struct EnvironmentPath {
    /// The environment's id.
    #[param(value_type = u32)]
    id: EnvironmentId,
}

impl EnvironmentPath {
    fn of(request: &HttpRequest) -> Result<Self, ApiError> {
        Ok(Self { id: request.match_info().query("id").parse().map_err(|problem| ApiError::invalid("id", problem))? })
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct Reading {
    /// First adopt what changed in the backend, and forget what vanished there. For admins.
    #[param(required = false, default = false)]
    fetch: bool,
}

impl Reading {
    fn of(request: &HttpRequest, caller: &Caller) -> Result<Self, ApiError> {
        let fetch = Query::of(request).flag("fetch", false)?;
        if fetch {
            caller.require_admin("fetch")?;
            audit::begin(request, &caller.name);
            audit::describe(request, "fetch".into());
        }
        Ok(Self { fetch })
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct EnvironmentList {
    execution_environments: Vec<EnvironmentSpec>,
}

/// The environment as `caller` may see it.
fn visible_to(caller: &Caller, spec: EnvironmentSpec) -> EnvironmentSpec {
    if caller.is_admin() { spec } else { spec.without_admin_fields() }
}

/// A hash of what is answered. A client's tag thus tells nothing of the fields that only admins see.
fn entity_tag(answer: &impl Serialize) -> EntityTag {
    EntityTag::new_strong(hex::encode(&Sha256::digest(json!(answer).to_string())[..16]))
}

fn with_entity_tag(answer: &impl Serialize) -> HttpResponse {
    HttpResponse::Ok().insert_header(ETag(entity_tag(answer))).json(answer)
}

/// List environments
#[utoipa::path(tag = "Environments", params(Reading), responses(
    (status = 200, description = "All environments", body = EnvironmentList, headers(("ETag" = String))),
))]
#[get("/execution-environments")]
async fn list_environments(
    caller: Caller,
    request: HttpRequest,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let specs = state.pool.environments(Reading::of(&request, &caller)?.fetch).await?;
    let execution_environments = specs.into_iter().map(|spec| visible_to(&caller, spec)).collect();
    Ok(with_entity_tag(&EnvironmentList { execution_environments }))
}

/// Get an environment
#[utoipa::path(tag = "Environments", params(EnvironmentPath, Reading), responses(
    (status = 200, description = "The environment", body = EnvironmentSpec,
        headers(("ETag" = String, description = "For `If-Match` in an update"))),
    (status = 404, description = "There is no such environment"),
))]
#[get("/execution-environments/{id}")]
async fn get_environment(
    caller: Caller,
    request: HttpRequest,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let (id, fetch) = (EnvironmentPath::of(&request)?.id, Reading::of(&request, &caller)?.fetch);
    Ok(with_entity_tag(&visible_to(&caller, state.pool.environment(id, fetch).await?)))
}

/// Tells `null` from a field that is absent.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(field).map(Some)
}

/// Poseidon's fields, up to `exposedPorts`, take their defaults when absent or `null`. Each later
/// one keeps its value when absent, and is cleared by `null`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct EnvironmentUpdate {
    #[schema(min_length = 1, max_length = 1024, example = "host")]
    image: String,
    #[schema(maximum = 100000, default = 0)]
    prewarming_pool_size: Option<u32>,
    /// A share of CPU time in MHz, never a cap.
    #[schema(minimum = 1, maximum = 1000000, default = 20)]
    cpu_limit: Option<u32>,
    /// A hard cap in MB.
    #[schema(minimum = 4, maximum = 4194304, default = 256)]
    memory_limit: Option<u32>,
    #[schema(default = false)]
    network_access: Option<bool>,
    /// With `networkAccess`, at most 64 ports, none of them 0. Without it they are ignored.
    #[schema(max_items = 1024)]
    exposed_ports: Option<Vec<Port>>,
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<String>, min_length = 1, max_length = 200)]
    name: Option<Option<String>>,
    /// The pool grows with demand up to this size, and shrinks when quiet.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<u32>, maximum = 100000)]
    max_pool_size: Option<Option<u32>>,
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Vec<WarmUp>>, max_items = 100)]
    warm_up: Option<Option<Vec<WarmUp>>>,
    /// The most runners at once, leased ones included.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 100000)]
    max_runners: Option<Option<u32>>,
    /// Seconds that a claim waits for a runner.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 86400)]
    claim_timeout: Option<Option<u32>>,
    /// Seconds after which a lease ends, however active it is.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 31622400)]
    max_lease_time: Option<Option<u32>>,
    /// Processes and threads in a runner.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<u32>, minimum = 8, maximum = 1048576)]
    pids_limit: Option<Option<u32>>,
    /// MB that a runner may write.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 4194304)]
    disk_limit: Option<Option<Megabytes>>,
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Placement>)]
    placement: Option<Option<Placement>>,
    /// The ids of the languages that it serves. `["*"]` means all that its image has.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Vec<String>>, max_items = 200)]
    languages: Option<Option<Vec<String>>>,
    /// Variables for every command: at most 256, with 32 KiB in all.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    variables: Option<Option<BTreeMap<String, String>>>,
    /// Read-only data for every runner.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Vec<Mount>>, max_items = 32)]
    mounts: Option<Option<Vec<Mount>>>,
    /// A command that runs as root with the network, when it or the image has changed. What it writes
    /// becomes part of every runner. Local backend only.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<String>, min_length = 1, max_length = 16384)]
    setup: Option<Option<String>>,
    /// Whether workers may grade its runs, in sandboxes on their own machines, without the engine's isolation and
    /// placement. By default they may on the local backend, and not on an engine.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<bool>)]
    workers: Option<Option<bool>>,
}

#[derive(Deserialize, ToSchema)]
#[schema(minimum = 0, maximum = 65535)]
struct Port(u16);

impl EnvironmentUpdate {
    fn apply(self, id: EnvironmentId, old: EnvironmentSpec) -> EnvironmentSpec {
        EnvironmentSpec {
            id,
            image: self.image,
            prewarming_pool_size: self.prewarming_pool_size.unwrap_or(0),
            cpu_limit: Megahertz(self.cpu_limit.unwrap_or(20)),
            memory_limit: Megabytes(self.memory_limit.unwrap_or(256)),
            network_access: self.network_access.unwrap_or(false),
            exposed_ports: self.exposed_ports.into_iter().flatten().map(|port| port.0).collect(),
            name: self.name.unwrap_or(old.name),
            max_pool_size: self.max_pool_size.unwrap_or(old.max_pool_size),
            warm_up: self.warm_up.unwrap_or(old.warm_up),
            max_runners: self.max_runners.unwrap_or(old.max_runners),
            claim_timeout: self.claim_timeout.unwrap_or(old.claim_timeout),
            max_lease_time: self.max_lease_time.unwrap_or(old.max_lease_time),
            pids_limit: self.pids_limit.unwrap_or(old.pids_limit),
            disk_limit: self.disk_limit.unwrap_or(old.disk_limit),
            placement: self.placement.unwrap_or(old.placement),
            languages: self.languages.unwrap_or(old.languages),
            variables: self.variables.unwrap_or(old.variables),
            mounts: self.mounts.unwrap_or(old.mounts),
            setup: self.setup.unwrap_or(old.setup),
            workers: self.workers.unwrap_or(old.workers),
        }
    }
}

/// Fails unless the present environment is one that the request's `If-Match` names.
fn check_condition(condition: Option<&IfMatch>, present: Option<&EnvironmentSpec>) -> Result<(), PoolError> {
    let problem = match (condition, present) {
        (None, _) | (Some(IfMatch::Any), Some(_)) => return Ok(()),
        (Some(_), None) => "there is no such environment",
        (Some(IfMatch::Items(tags)), Some(present)) => {
            let present = entity_tag(present);
            if tags.iter().any(|tag| tag.strong_eq(&present)) {
                return Ok(());
            }
            "it is not the environment's present ETag; read the environment again, and send that tag with its quotes"
        }
    };
    Err(PoolError::Changed(format!("If-Match: {problem}")))
}

fn condition_of(request: &HttpRequest) -> Result<Option<IfMatch>, ApiError> {
    if !request.headers().contains_key(header::IF_MATCH) {
        return Ok(None);
    }
    IfMatch::parse(request).map(Some).map_err(|_| ApiError::invalid("If-Match", "must be an ETag in quotes, or *"))
}

/// Whether the request has `If-None-Match: *`, and so must not replace an environment.
fn is_create_only(request: &HttpRequest) -> Result<bool, ApiError> {
    match request.headers().get(header::IF_NONE_MATCH) {
        Some(value) if value != "*" => Err(ApiError::invalid("If-None-Match", "must be *")),
        given => Ok(given.is_some()),
    }
}

/// The fields of an update that are ignored.
#[derive(Deserialize)]
struct IgnoredFields {
    id: Option<Value>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl IgnoredFields {
    fn warnings(&self, id: EnvironmentId) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.id.as_ref().is_some_and(|given| *given != id.0) {
            warnings.push(format!("id: it is ignored, since the path says {id}"));
        }
        let schema = json!(EnvironmentUpdate::schema());
        let known: Vec<&String> = schema["properties"].as_object().into_iter().flat_map(|known| known.keys()).collect();
        for name in self.others.keys().filter(|name| !known.contains(name)).take(MAX_UNKNOWN_FIELDS) {
            let name = format!("{name:.100}");
            let hint = match nearest(&name, &known) {
                Some((meant, 0..=2)) => format!("; did you mean {meant}?"),
                _ => String::new(),
            };
            warnings.push(format!("{name}: this field is unknown, and is ignored{hint}"));
        }
        warnings
    }
}

/// Create or replace an environment
///
/// The update is tried out in a trial runner first, so a bad image gives 400 and leaves the old
/// environment serving. It finishes even if the caller hangs up.
#[utoipa::path(tag = "Environments", request_body = EnvironmentUpdate,
    params(
        EnvironmentPath,
        ("keepLeases" = Option<bool>, Query, description = "Let leases run to their end instead of draining them"),
        ("dryRun" = Option<bool>, Query, description = "Change nothing, and say what would happen"),
        ("If-Match" = Option<String>, Header, description = "Update only if the environment still has this `ETag`"),
        ("If-None-Match" = Option<String>, Header, pattern = r"^\*$", description = "With `*`, only create: never replace"),
    ),
    responses(
        (status = 200, description = "With `dryRun`: what the update would do", body = Preview),
        (status = 201, description = "Created"),
        (status = 204, description = "Replaced"),
        (status = 412, description = "The environment does not have the `ETag` in `If-Match`, or exists despite `If-None-Match`"),
    ),
)]
#[put("/execution-environments/{id}")]
async fn put_environment(
    _: Admin,
    request: HttpRequest,
    query: Query,
    body: Body,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let (id, keep_leases) = (EnvironmentPath::of(&request)?.id, query.flag("keepLeases", false)?);
    let (dry_run, condition) = (query.flag("dryRun", false)?, condition_of(&request)?);
    let create_only = is_create_only(&request)?;
    let body = body.read(state.settings.limits.body_size).await?;
    let update: EnvironmentUpdate = body.parse().await?;
    audit::describe(&request, format!("{}image {:.200}", if dry_run { "dry run, " } else { "" }, update.image));
    let edit = move |present: Option<&EnvironmentSpec>| {
        check_condition(condition.as_ref(), present)?;
        if create_only && present.is_some() {
            return Err(PoolError::Changed("If-None-Match: there is an environment with this id already".into()));
        }
        Ok(update.apply(id, present.cloned().unwrap_or_default()))
    };
    if dry_run {
        let mut preview = state.pool.preview_environment(id, keep_leases, edit).await?;
        preview.warnings.extend(body.parse::<IgnoredFields>().await?.warnings(id));
        return Ok(HttpResponse::Ok().json(preview));
    }
    drop(body);
    Ok(match state.pool.put_environment(id, keep_leases, edit).await? {
        Put::Created => HttpResponse::Created().finish(),
        Put::Replaced => HttpResponse::NoContent().finish(),
    })
}

/// Delete an environment
#[utoipa::path(tag = "Environments", params(EnvironmentPath), responses(
    (status = 204, description = "It and all its runners, leased and held ones too, are gone"),
    (status = 404, description = "There is no such environment"),
))]
#[delete("/execution-environments/{id}")]
async fn delete_environment(_: Admin, request: HttpRequest, state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    state.pool.delete_environment(EnvironmentPath::of(&request)?.id).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// See how an environment's pool is doing
#[utoipa::path(tag = "Environments", params(EnvironmentPath), responses(
    (status = 200, description = "Its pinned digest, its runners, and why it is not full", body = PoolStatus),
    (status = 404, description = "There is no such environment"),
))]
#[get("/execution-environments/{id}/status")]
async fn get_environment_status(
    _: Caller,
    request: HttpRequest,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    Ok(HttpResponse::Ok().json(state.pool.status(EnvironmentPath::of(&request)?.id).await?))
}

#[derive(Serialize, ToSchema)]
#[schema(as = EnvironmentUpdateList)]
struct UpdateList {
    updates: Vec<UpdateView>,
}

/// See how updates of environments are going
///
/// Those under way, and each environment's last one since this server started, whether or not its caller waited.
#[utoipa::path(tag = "Environments", responses((status = 200, description = "Oldest first", body = UpdateList)))]
#[get("/environment-updates")]
async fn list_environment_updates(_: Admin, state: web::Data<State>) -> HttpResponse {
    HttpResponse::Ok().json(UpdateList { updates: state.pool.updates() })
}
