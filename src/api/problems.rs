//! The routes of stored problems.

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    body::SizedStream,
    delete, get,
    http::header::{self, ContentType},
    patch, post, put, web,
};
use serde::Serialize;
use utoipa_actix_web::service_config::ServiceConfig;

use super::{
    ApiError, Body, Caller, Query,
    runs::{audit, raw_response, read_request, submitter},
    spooled,
};
use crate::{
    problems::{CasePart, Changes, PackageOptions, ProblemDetails, ProblemError, ProblemList, ProblemSummary},
    runs::{
        RetriedRuns, RunError, RunRequest, Runs,
        results::{Format, ProblemResults},
    },
};

/// The second is what Windows calls a zip.
const ZIP_TYPES: [&str; 2] = ["application/zip", "application/x-zip-compressed"];
/// The parameters that give a package what JSON has as fields.
const PACKAGE_PARAMETERS: [&str; 5] = ["sharedWith", "accept", "executionEnvironmentId", "cpuTimeLimit", "normalize"];

type Answer = Result<HttpResponse, ApiError>;

pub fn configure(config: &mut ServiceConfig) {
    config.service(list_problems).service(put_problem).service(get_problem).service(change_problem);
    config.service(delete_problem).service(regrade_problem).service(get_problem_case).service(get_results);
}

/// Sends JSON that may be large.
async fn json(runs: &Runs, caller: &Caller, value: &impl Serialize) -> Answer {
    let body = serde_json::to_vec(value).expect("a problem is valid JSON");
    let room = runs.spool().reserve(&caller.name, body.len()).await.map_err(RunError::from)?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(spooled::body(runs.spool().keep(room, body).await)))
}

pub(super) fn package_options(query: &Query) -> Result<PackageOptions, ApiError> {
    Ok(PackageOptions {
        shared_with: query.all("sharedWith"),
        accept: query.all("accept"),
        environment: query.parse("executionEnvironmentId")?,
        cpu_time_limit: query.parse("cpuTimeLimit")?,
        normalize: query.flag("normalize", true)?,
    })
}

/// List the problems that this token may submit to
#[utoipa::path(tag = "Problems", responses((status = 200, description = "Its own, and those shared with it", body = ProblemList)))]
#[get("/problems")]
async fn list_problems(runs: web::Data<Runs>, caller: Caller) -> Answer {
    json(&runs, &caller, &runs.problems().await?.list(&submitter(&caller).requester()).await?).await
}

/// Store a problem, or a new version of it
#[utoipa::path(
    tag = "Problems",
    request_body(
        description = "A run's fields without a submission, or a package in the ICPC format",
        content(
            (RunRequest = "application/json", example = json!({
                "cpuTimeLimit": 1,
                "cases": [{"stdin": "1 2\n", "expectedOutput": "3\n", "hidden": true}],
            })),
            (String = "application/zip")),
    ),
    params(
        ("sharedWith" = Option<Vec<String>>, Query, description = "For a package: tokens that may submit to it"),
        ("accept" = Option<Vec<String>>, Query, description = "For a package: patterns of a submission's files"),
        ("executionEnvironmentId" = Option<u32>, Query, description = "For a package: where it is graded"),
        ("cpuTimeLimit" = Option<f64>, Query, description = "For a package: seconds, in place of its time limit"),
        ("normalize" = Option<bool>, Query, description = "For a package: with false, text keeps its exact bytes"),
    ),
    responses(
        (status = 201, description = "The problem is new", body = ProblemSummary),
        (status = 204, description = "This is now its newest version"),
        (status = 409, description = "The token has stored as much as it may"),
    ),
)]
#[put("/problems/{id}")]
async fn put_problem(
    runs: web::Data<Runs>,
    caller: Caller,
    id: web::Path<String>,
    query: Query,
    http: HttpRequest,
    body: Body,
) -> Answer {
    audit(&caller, &http);
    let (problems, submitter) = (runs.problems().await?, submitter(&caller));
    let (requester, environments) = (submitter.requester(), runs.environments_of(&submitter).await?);
    let is_new = if ZIP_TYPES.iter().any(|zip| zip.eq_ignore_ascii_case(http.content_type())) {
        let options = package_options(&query)?;
        let zip = body.stream_within(problems.package_limit()).await?;
        problems.put_package(&requester, &id, zip, options, &environments).await?.is_new
    } else {
        if let Some(name) = PACKAGE_PARAMETERS.into_iter().find(|name| query.text(name).is_some()) {
            return Err(ApiError::invalid(name, "is a parameter for application/zip; with JSON it is a field"));
        }
        let body = body.read(runs.request_limit()).await?;
        if body.bytes.starts_with(b"PK") {
            return Err(ApiError::invalid("Content-Type", "must be application/zip for a package"));
        }
        problems.put_json(&requester, &id, read_request(&runs, &body).await?, &environments).await?
    };
    if !is_new {
        return Ok(HttpResponse::NoContent().finish());
    }
    let created = problems.details(&requester, &id, &environments).await?.summary;
    Ok(HttpResponse::Created().insert_header((header::LOCATION, format!("/api/v1/problems/{id}"))).json(created))
}

/// Read a problem's limits, warnings and cases
#[utoipa::path(
    tag = "Problems",
    responses(
        (status = 200, description = "A token that it is shared with sees no cases", body = ProblemDetails),
        (status = 404, description = "There is no such problem, or it is not shared with this token"),
    ),
)]
#[get("/problems/{id}")]
async fn get_problem(runs: web::Data<Runs>, caller: Caller, id: web::Path<String>) -> Answer {
    let (problems, submitter) = (runs.problems().await?, submitter(&caller));
    let environments = runs.environments_of(&submitter).await?;
    json(&runs, &caller, &problems.details(&submitter.requester(), &id, &environments).await?).await
}

/// Read a case's input or answer
#[utoipa::path(
    tag = "Problems",
    params(
        ("id" = String, Path),
        ("n" = u32, Path, description = "The case's position, counted from 1"),
        ("part" = inline(CasePart), Path),
    ),
    responses(
        (status = 200, description = "The exact bytes", body = String, content_type = "application/octet-stream"),
        (status = 404, description = "There is no such problem or case"),
    ),
)]
#[get("/problems/{id}/cases/{n}/{part}")]
async fn get_problem_case(runs: web::Data<Runs>, caller: Caller, path: web::Path<(String, String, String)>) -> Answer {
    let (id, number, part) = path.into_inner();
    let number = number.parse().map_err(|_| ProblemError::UnknownCase)?;
    let part: CasePart = serde_json::from_value(part.into()).map_err(|_| ProblemError::UnknownCase)?;
    let (size, chunks) = runs.problems().await?.case_data(&submitter(&caller).requester(), &id, number, part).await?;
    Ok(raw_response().body(SizedStream::new(size, chunks)))
}

/// Change a problem's sharing or limits, without sending its data again
#[utoipa::path(
    tag = "Problems",
    request_body = Changes,
    responses(
        (status = 204, description = "Stored; new limits make a new version"),
        (status = 404, description = "There is no such problem, or it is not shared with this token"),
        (status = 409, description = "The token has stored as much as it may"),
    ),
)]
#[patch("/problems/{id}")]
async fn change_problem(
    runs: web::Data<Runs>,
    caller: Caller,
    id: web::Path<String>,
    http: HttpRequest,
    body: Body,
) -> Answer {
    audit(&caller, &http);
    runs.problems().await?.change(&submitter(&caller).requester(), &id, body.json().await?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Delete a problem
#[utoipa::path(
    tag = "Problems",
    responses(
        (status = 204, description = "Its results stay, and its unfinished runs are still graded"),
        (status = 404, description = "There is no such problem, or it is not shared with this token"),
    ),
)]
#[delete("/problems/{id}")]
async fn delete_problem(runs: web::Data<Runs>, caller: Caller, id: web::Path<String>, http: HttpRequest) -> Answer {
    audit(&caller, &http);
    runs.problems().await?.delete(&submitter(&caller).requester(), &id).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Grade each submission again, against the newest version
#[utoipa::path(
    tag = "Problems",
    params(("outdated" = Option<bool>, Query, description = "Leave out those that the newest version has graded")),
    responses(
        (status = 202, description = "The new runs are on disk", body = RetriedRuns),
        (status = 404, description = "There is no such problem, or it is not shared with this token"),
    ),
)]
#[post("/problems/{id}/regrade")]
async fn regrade_problem(
    runs: web::Data<Runs>,
    caller: Caller,
    id: web::Path<String>,
    query: Query,
    http: HttpRequest,
) -> Answer {
    audit(&caller, &http);
    Ok(HttpResponse::Accepted().json(runs.regrade(&submitter(&caller), &id, query.flag("outdated", false)?).await?))
}

/// Read the latest result of each submission
///
/// The problem's owner and admins get those of every token, and another token its own.
#[utoipa::path(
    tag = "Problems",
    params(("format" = Option<String>, Query, description = "`json` (the default), or `csv` for a spreadsheet")),
    responses(
        (status = 200, description = "In the order of arrival", content((ProblemResults = "application/json"), (String = "text/csv"))),
        (status = 404, description = "The token has no such problem, and no runs of it"),
        (status = 409, description = "The results have more than 64 MiB"),
    ),
)]
#[get("/problems/{id}/results")]
async fn get_results(runs: web::Data<Runs>, caller: Caller, id: web::Path<String>, query: Query) -> Answer {
    let (format, media_type) = match query.text("format").map(str::to_ascii_lowercase).as_deref() {
        None | Some("json") => (Format::Json, "application/json"),
        Some("csv") => (Format::Csv, "text/csv; charset=utf-8"),
        Some(_) => return Err(ApiError::invalid("format", "must be json or csv")),
    };
    let body = runs.show_results(&submitter(&caller), &id, format).await?;
    Ok(raw_response().content_type(media_type).body(spooled::body(body)))
}
