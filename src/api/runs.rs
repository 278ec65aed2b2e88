//! The routes of graded runs and their queue.

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder, ResponseError,
    body::SizedStream,
    delete, get,
    http::{
        StatusCode,
        header::{self, ContentType},
    },
    post, put, web,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;
use uuid::Uuid;

use super::{Admin, ApiError, Body, Caller, Query, body::Buffered, spooled};
use crate::{
    model::{EnvironmentId, InvalidField},
    runs::{
        Accepted, Filter, JsonView, OutputStream, Queue, RequestSize, RetriedRuns, Run, RunError, RunPage, RunRequest,
        RunSetup, RunStatus, Runs, Scope, SetupPart, ShownRun, StreamView, Submission, Submitter, Verdict, WorkerList,
    },
};

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 1000;
/// In a body larger than this, lists are counted before they are parsed.
const COUNT_FIRST: usize = 64 << 10;

type Answer = Result<HttpResponse, ApiError>;

pub fn configure(config: &mut ServiceConfig) {
    config.service(submit_run).service(list_runs).service(get_run).service(delete_run);
    config.service(get_case_stdout).service(get_case_stderr).service(get_run_setup).service(get_case_part);
    config.service(get_run_request).service(retry_run);
    config.service(list_workers);
    config.service(get_queue).service(put_queue).service(flush_queue).service(retry_failed_runs);
}

/// A run that is on disk.
#[derive(Serialize, ToSchema)]
struct AcceptedRun {
    id: String,
    /// `queued`, unless this is an earlier run with the same `Idempotency-Key`.
    status: RunStatus,
}

#[derive(Deserialize, ToSchema)]
struct QueueSwitch {
    /// While it is false, runs are accepted and none starts.
    enabled: bool,
}

fn scope(caller: &Caller) -> Scope<'_> {
    (!caller.is_admin()).then_some(&caller.name)
}

fn run_id(text: &str) -> Result<Uuid, RunError> {
    Uuid::try_parse(text).map_err(|_| RunError::UnknownRun)
}

pub(super) fn submitter(caller: &Caller) -> Submitter {
    Submitter {
        name: caller.name.clone(),
        is_admin: caller.is_admin(),
        max_priority: caller.caps.max_priority,
        max_queued_runs: caller.caps.max_queued_runs,
        environments: caller.caps.environments.clone(),
    }
}

pub(super) async fn read_request(runs: &Runs, body: &Buffered) -> Result<RunRequest, ApiError> {
    if body.bytes.len() > COUNT_FIRST {
        runs.check_size(&body.parse::<RequestSize>().await?)?;
    }
    body.parse().await
}

fn accepted(Accepted { id, status }: Accepted) -> HttpResponse {
    let location = (header::LOCATION, format!("/api/v1/runs/{id}"));
    HttpResponse::Accepted().insert_header(location).json(AcceptedRun { id: id.to_string(), status })
}

async fn show(runs: &Runs, id: Uuid, scope: Scope<'_>, wait: bool, reveal: bool) -> Answer {
    let view = JsonView { reveal };
    let ShownRun { status, body } = runs.show(id, scope, wait.then(|| runs.wait_timeout()), view).await?;
    let code = if wait && !status.has_ended() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok(HttpResponse::build(code).content_type(ContentType::json()).body(spooled::body(body)))
}

/// Reads `?reveal`, and checks that the caller may see the run's hidden cases.
async fn reveal(runs: &Runs, caller: &Caller, id: Uuid, query: &Query) -> Result<bool, ApiError> {
    let reveal = query.flag("reveal", false)?;
    if reveal && !is_teacher(runs, caller, id).await? {
        return Err(ApiError::forbidden(
            "reveal: only the owner of the run's problem, and admins, may see hidden cases",
        ));
    }
    Ok(reveal)
}

async fn is_teacher(runs: &Runs, caller: &Caller, id: Uuid) -> Result<bool, RunError> {
    Ok(caller.is_admin() || runs.summary(id, scope(caller)).await?.teacher() == caller.name)
}

/// Parses the id of a run whose cases' data the caller asks for, and checks that it may read that.
async fn teachers_run(runs: &Runs, caller: &Caller, id: &str) -> Result<Uuid, ApiError> {
    let id = run_id(id)?;
    if !is_teacher(runs, caller, id).await? {
        return Err(ApiError::forbidden("only the owner of the run's problem, and admins, may read its cases"));
    }
    Ok(id)
}

/// Starts a response with a user's bytes, which no browser may take for a page.
pub(super) fn raw_response() -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response.content_type(ContentType::octet_stream()).insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    response
}

async fn show_stream(
    runs: &Runs,
    caller: &Caller,
    (id, case): &(String, String),
    stream: OutputStream,
    query: &Query,
) -> Answer {
    let id = run_id(id)?;
    let view = StreamView {
        case: case.parse().map_err(|_| RunError::UnknownCase)?,
        stream,
        reveal: reveal(runs, caller, id, query).await?,
    };
    let shown = runs.show(id, scope(caller), None, view).await?;
    Ok(raw_response().body(spooled::body(shown.body)))
}

/// Grade a submission in a fresh runner
#[utoipa::path(
    tag = "Runs",
    request_body = RunRequest,
    params(
        ("wait" = Option<bool>, Query, description = "Answer when the run has ended"),
        ("reveal" = Option<bool>, Query, description = "With `wait`: show hidden cases, if the caller may see them"),
        ("Idempotency-Key" = Option<String>, Header, description = "A repeat returns the token's first run with it"),
    ),
    responses(
        (status = 200, description = "With `wait`: the run has ended", body = Run),
        (status = 202, description = "The run is on disk; with `wait`, it did not end in time or cannot be read now", body = AcceptedRun),
        (status = 404, description = "There is no such environment or problem"),
        (status = 409, description = "The `Idempotency-Key` came with another body before"),
    ),
)]
#[post("/runs")]
async fn submit_run(runs: web::Data<Runs>, caller: Caller, query: Query, http: HttpRequest, body: Body) -> Answer {
    let body = body.read(runs.request_limit()).await?;
    let wait = query.flag("wait", false)?;
    query.flag("reveal", false)?;
    let key = http.headers().get("idempotency-key").map(|key| str::from_utf8(key.as_bytes())).transpose();
    let idempotency_key = key.map_err(|_| ApiError::invalid("Idempotency-Key", "must be UTF-8"))?.map(str::to_owned);
    let submission =
        Submission { request: read_request(&runs, &body).await?, body: body.bytes.clone(), idempotency_key };
    let run = runs.submit(&submitter(&caller), submission).await?;
    // The body's share of the memory for uploads is freed before the wait.
    drop(body);
    if !wait {
        return Ok(accepted(run));
    }
    // The run has been accepted, so a caller who may not reveal it still gets its result.
    let reveals = reveal(&runs, &caller, run.id, &query).await.unwrap_or(false);
    match show(&runs, run.id, None, true, reveals).await {
        // The run exists. After an error, the client could not ask for it, and would submit it again.
        Err(error) if error.status_code() != StatusCode::NOT_FOUND => {
            tracing::warn!(run = %run.id, %error, "an accepted run cannot be shown, so its client gets only the id");
            Ok(accepted(run))
        }
        answer => answer,
    }
}

/// List runs, the newest first
#[utoipa::path(
    tag = "Runs",
    params(
        ("status" = Option<RunStatus>, Query, description = "`failed` leaves out those that were retried"),
        ("key" = Option<String>, Query),
        ("verdict" = Option<Verdict>, Query),
        ("problem" = Option<String>, Query, description = "Its owner sees the runs of every token"),
        ("executionEnvironmentId" = Option<u32>, Query),
        ("search" = Option<String>, Query, description = "A part of the key or of a value in `metadata`, or 6 or more characters of the id"),
        ("latest" = Option<bool>, Query, description = "Leave out the runs that were retried or regraded"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "100 by default"),
        ("cursor" = Option<String>, Query, description = "`nextCursor` of the page before"),
    ),
    responses((status = 200, description = "A client sees its own runs", body = RunPage)),
)]
#[get("/runs")]
async fn list_runs(runs: web::Data<Runs>, caller: Caller, query: Query) -> Answer {
    let limit = query.parse("limit")?.unwrap_or(DEFAULT_PAGE_SIZE);
    InvalidField::check_range("limit", limit, 1..=MAX_PAGE_SIZE)?;
    let (owner, key) = (scope(&caller).map(str::to_owned), query.text("key").map(str::to_owned));
    let filter = Filter {
        owner,
        key,
        status: query.parse("status")?,
        verdict: query.parse("verdict")?,
        problem: query.parse("problem")?,
        environment: query.parse("executionEnvironmentId")?,
        search: query.parse("search")?,
        not_retried: query.flag("latest", false)?,
        before: query.parse("cursor")?,
        limit,
        ..Filter::default()
    };
    let page = runs.show_list(&caller.name, filter).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(spooled::body(page)))
}

/// Read a run, with its result once it is done
#[utoipa::path(
    tag = "Runs",
    params(
        ("wait" = Option<bool>, Query, description = "Answer when the run has ended"),
        ("reveal" = Option<bool>, Query, description = "Show hidden cases, to the problem's owner or an admin"),
    ),
    responses(
        (status = 200, description = "The run", body = Run),
        (status = 202, description = "With `wait`: it did not end in time", body = Run),
        (status = 404, description = "There is no such run, or it is another client's"),
    ),
)]
#[get("/runs/{id}")]
async fn get_run(runs: web::Data<Runs>, caller: Caller, id: web::Path<String>, query: Query) -> Answer {
    let id = run_id(&id)?;
    show(&runs, id, scope(&caller), query.flag("wait", false)?, reveal(&runs, &caller, id, &query).await?).await
}

/// Read the exact bytes of a case's stdout
#[utoipa::path(
    tag = "Runs",
    params(
        ("id" = String, Path),
        ("n" = u32, Path, minimum = 1, description = "The case's position"),
        ("reveal" = Option<bool>, Query, description = "Read a hidden case, as the problem's owner or an admin"),
    ),
    responses(
        (status = 200, description = "As much as the result has kept", body = String, content_type = "application/octet-stream"),
        (status = 403, description = "The case is hidden"),
        (status = 404, description = "There is no such run or case, or the run is not done"),
    ),
)]
#[get("/runs/{id}/cases/{n}/stdout")]
async fn get_case_stdout(
    runs: web::Data<Runs>,
    caller: Caller,
    path: web::Path<(String, String)>,
    query: Query,
) -> Answer {
    show_stream(&runs, &caller, &path, OutputStream::Stdout, &query).await
}

/// Read the exact bytes of a case's stderr
#[utoipa::path(
    tag = "Runs",
    params(
        ("id" = String, Path),
        ("n" = u32, Path, minimum = 1, description = "The case's position"),
        ("reveal" = Option<bool>, Query, description = "Read a hidden case, as the problem's owner or an admin"),
    ),
    responses(
        (status = 200, description = "As much as the result has kept", body = String, content_type = "application/octet-stream"),
        (status = 403, description = "The case is hidden"),
        (status = 404, description = "There is no such run or case, or the run is not done"),
    ),
)]
#[get("/runs/{id}/cases/{n}/stderr")]
async fn get_case_stderr(
    runs: web::Data<Runs>,
    caller: Caller,
    path: web::Path<(String, String)>,
    query: Query,
) -> Answer {
    show_stream(&runs, &caller, &path, OutputStream::Stderr, &query).await
}

/// Read each case's command, files and limits
///
/// For the owner of the run's problem (without one, of the run) and admins.
#[utoipa::path(
    tag = "Runs",
    responses(
        (status = 200, description = "With what the language and the problem supply", body = RunSetup),
        (status = 404, description = "There is no such run, or it is another client's"),
        (status = 409, description = "The run came through a foreign API"),
        (status = 410, description = "The request has been dropped, or the problem has changed since"),
    ),
)]
#[get("/runs/{id}/cases")]
async fn get_run_setup(runs: web::Data<Runs>, caller: Caller, id: web::Path<String>) -> Answer {
    let body = runs.show_setup(teachers_run(&runs, &caller, &id).await?).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(spooled::body(body)))
}

/// Read a case's input, its expected output or one of its files
///
/// For the owner of the run's problem (without one, of the run) and admins.
#[utoipa::path(
    tag = "Runs",
    params(
        ("id" = String, Path),
        ("n" = u32, Path, minimum = 1, description = "The case's position"),
        ("part" = String, Path, example = "stdin", description = "`stdin`, `expectedOutput` or `file`"),
        ("path" = Option<String>, Query, description = "For `file`: one of the case's, or of the run's"),
    ),
    responses(
        (status = 200, description = "The bytes as they were graded", body = String, content_type = "application/octet-stream"),
        (status = 404, description = "There is no such run, case or part"),
        (status = 409, description = "The run came through a foreign API"),
        (status = 410, description = "The request has been dropped, or the problem has changed since"),
    ),
)]
#[get("/runs/{id}/cases/{n}/{part}")]
async fn get_case_part(
    runs: web::Data<Runs>,
    caller: Caller,
    path: web::Path<(String, String, String)>,
    query: Query,
) -> Answer {
    let (id, number, part) = path.into_inner();
    let id = teachers_run(&runs, &caller, &id).await?;
    let part = match &*part {
        "stdin" => SetupPart::Stdin,
        "expectedOutput" => SetupPart::ExpectedOutput,
        "file" => SetupPart::File(query.parse("path")?.ok_or_else(|| ApiError::invalid("path", "is required"))?),
        _ => return Err(RunError::UnknownPart.into()),
    };
    let (size, chunks) = runs.setup_data(id, number.parse().map_err(|_| RunError::UnknownPart)?, part).await?;
    Ok(raw_response().body(SizedStream::new(size, chunks)))
}

/// Read what was submitted
#[utoipa::path(
    tag = "Runs",
    responses(
        (status = 200, description = "The body as it was sent", body = RunRequest),
        (status = 404, description = "There is no such run, or it is another client's"),
        (status = 410, description = "The request was large, and has been dropped to make room"),
    ),
)]
#[get("/runs/{id}/request")]
async fn get_run_request(runs: web::Data<Runs>, caller: Caller, id: web::Path<String>) -> Answer {
    let body = runs.show_request(run_id(&id)?, scope(&caller)).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(spooled::body(body)))
}

/// Cancel a run that is queued or running, or erase one that has ended
#[utoipa::path(
    tag = "Runs",
    params(("erase" = Option<bool>, Query, description = "With false, a run that has ended is left as it is")),
    responses(
        (status = 204, description = "Cancelled or erased"),
        (status = 404, description = "There is no such run, or it is another client's"),
    ),
)]
#[delete("/runs/{id}")]
async fn delete_run(
    runs: web::Data<Runs>,
    caller: Caller,
    id: web::Path<String>,
    query: Query,
    http: HttpRequest,
) -> Answer {
    audit(&caller, &http);
    runs.delete(run_id(&id)?, scope(&caller), query.flag("erase", true)?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Queue the same request as a new run
#[utoipa::path(
    tag = "Runs",
    responses(
        (status = 202, description = "The new run, which belongs to the same token", body = AcceptedRun),
        (status = 404, description = "There is no such run, or its environment is gone"),
        (status = 409, description = "The run has not ended, or it has a problem and has been retried already"),
        (status = 410, description = "The request was large, and has been dropped to make room"),
    ),
)]
#[post("/runs/{id}/retry")]
async fn retry_run(runs: web::Data<Runs>, caller: Caller, id: web::Path<String>, http: HttpRequest) -> Answer {
    audit(&caller, &http);
    Ok(accepted(runs.retry(&submitter(&caller), run_id(&id)?, scope(&caller)).await?))
}

/// Logs an admin's request, since it may change another token's run or problem.
pub(super) fn audit(caller: &Caller, http: &HttpRequest) {
    if caller.is_admin() {
        super::audit::begin(http, &caller.name);
    }
}

/// Count the runs in the queue
#[utoipa::path(tag = "Runs", responses((status = 200, description = "In all and by environment", body = Queue)))]
#[get("/queue")]
async fn get_queue(runs: web::Data<Runs>, _: Admin) -> Answer {
    Ok(HttpResponse::Ok().json(runs.queue().await?))
}

/// List the workers
#[utoipa::path(tag = "Runs", responses((status = 200, description = "There are none without PostgreSQL", body = WorkerList)))]
#[get("/workers")]
async fn list_workers(runs: web::Data<Runs>, _: Admin) -> Answer {
    Ok(HttpResponse::Ok().json(runs.workers().await?))
}

/// Pause or resume the queue
#[utoipa::path(tag = "Runs", request_body = QueueSwitch, responses((status = 204, description = "Stored")))]
#[put("/queue")]
async fn put_queue(runs: web::Data<Runs>, _: Admin, body: Body) -> Answer {
    runs.set_enabled(body.json::<QueueSwitch>().await?.enabled).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Cancel every run that waits
#[utoipa::path(tag = "Runs", responses((status = 204, description = "Runs that are running go on")))]
#[delete("/queue")]
async fn flush_queue(runs: web::Data<Runs>, _: Admin) -> Answer {
    runs.flush().await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Queue every failed run again
#[utoipa::path(
    tag = "Runs",
    params(("executionEnvironmentId" = Option<EnvironmentId>, Query, description = "Only this environment's")),
    responses((status = 200, description = "How many were queued, and why others were not", body = RetriedRuns)),
)]
#[post("/queue/retry")]
async fn retry_failed_runs(runs: web::Data<Runs>, _: Admin, http: HttpRequest, query: Query) -> Answer {
    let caller = Caller::authenticate(&http)?;
    let environment = query.parse("executionEnvironmentId")?;
    Ok(HttpResponse::Ok().json(runs.retry_failed(submitter(&caller), environment).await?))
}
