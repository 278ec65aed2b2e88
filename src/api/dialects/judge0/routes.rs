//! Judge0's routes of submissions.

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    http::StatusCode,
    web::{self, ServiceConfig},
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    information,
    queueing::queue,
    reading::{Shown, answer, not_utf8, show, show_all},
    result::{NotUtf8, Status, View},
    statistics,
    submission::Problems,
};
use crate::{
    api::{
        ApiError, Body, Query, State,
        body::Buffered,
        dialects::{
            access::{Client, header_or_parameter},
            input::{MAX_QUOTED, MAX_VALUES, parse_json},
        },
    },
    model::run::Dialect,
    runs::{RunError, offload_if_large},
};

const DEFAULT_PAGE_SIZE: u32 = 20;
const MAX_PAGE_SIZE: u32 = 1000;

type Answer = Result<HttpResponse, ApiError>;

pub fn configure(config: &mut ServiceConfig) {
    config.service(web::resource("/submissions").post(create).get(list));
    config.service(web::resource("/submissions/batch").post(create_batch).get(read_batch));
    config.service(web::resource("/submissions/{token}").get(read).delete(delete));
    config.route("/authenticate", web::post().to(async |_: Client| HttpResponse::Ok().finish()));
    config.route("/authorize", web::post().to(authorize));
    config.route("/statistics", web::get().to(statistics::get));
    information::configure(config);
}

async fn authorize(client: Client, state: web::Data<State>, request: HttpRequest) -> Answer {
    require_user(&client, &state, &request).map(|()| HttpResponse::Ok().finish())
}

/// Checks that `X-Auth-User` holds the caller's own token or an admin's. Guests know neither, so that one of them
/// cannot list the submissions of the others.
fn require_user(client: &Client, state: &State, request: &HttpRequest) -> Result<(), ApiError> {
    let user = header_or_parameter(request, "X-Auth-User").and_then(|key| state.tokens.authenticate(&key).ok());
    let is_open = state.tokens.anonymous().is_some() && client.is_admin();
    if is_open || user.is_some_and(|user| user.is_admin() || user.name == client.name) {
        return Ok(());
    }
    Err(ApiError::forbidden("X-Auth-User must hold the same token, or an admin's"))
}

fn is_on(query: &Query, flag: &str) -> bool {
    query.text(flag) == Some("true")
}

fn view(query: &Query) -> Result<View, ApiError> {
    View::parse(query.text("fields"), is_on(query, "base64_encoded")).map_err(ApiError::bad_request)
}

/// Reads a body as JSON or as a form. Many clients label JSON as a form, so the first character decides.
async fn read_body(request: &HttpRequest, body: Body, state: &State) -> Result<(Value, Buffered), ApiError> {
    let limit = state.runs.request_limit();
    // Unpacked and repeated, its submissions may grow to the limit.
    let body = body.read_reserving(limit, limit.as_usize()).await?;
    let (bytes, is_labelled_json) = (body.bytes.clone(), request.content_type().contains("json"));
    let parse = move || {
        let start = crate::text::strip_bom(&bytes).trim_ascii_start();
        if start.starts_with(b"{") || is_labelled_json && !start.is_empty() {
            return parse_json(&bytes).map_err(ApiError::bad_request);
        }
        let pairs = url::form_urlencoded::parse(&bytes).take(MAX_VALUES);
        Ok(pairs.map(|(name, value)| (name.into_owned(), Value::from(value))).collect())
    };
    Ok((offload_if_large(body.bytes.len(), parse).await?, body))
}

async fn create(client: Client, state: web::Data<State>, request: HttpRequest, query: Query, body: Body) -> Answer {
    let (item, body) = read_body(&request, body, &state).await?;
    let view = is_on(&query, "wait").then(|| view(&query)).transpose()?;
    let token = match queue(&client, &state, is_on(&query, "base64_encoded"), vec![item], body).await?.remove(0) {
        Ok(token) => token,
        Err(problems) => return Ok(HttpResponse::UnprocessableEntity().json(problems)),
    };
    let Some(view) = view else { return Ok(HttpResponse::Created().json(json!({"token": token}))) };
    let answered = match show(&client, &state, token, &view, true).await.map(|shown| shown.json) {
        Ok(Ok(json)) => answer(&client, &state, StatusCode::CREATED, json).await,
        Ok(Err(NotUtf8)) => {
            Ok(HttpResponse::Created().json(json!({"token": token, "error": not_utf8("this submission")})))
        }
        Err(RunError::UnknownRun) => return Err(RunError::UnknownRun.into()),
        Err(error) => Err(ApiError::from(error)),
    };
    // The run exists. After an error, the client could not ask for it, and would submit it again.
    Ok(answered.unwrap_or_else(|error| {
        tracing::warn!(run = %token, %error, "an accepted run cannot be shown, so its client gets only the token");
        HttpResponse::Created().json(view.show_accepted(token))
    }))
}

async fn create_batch(
    client: Client,
    state: web::Data<State>,
    request: HttpRequest,
    query: Query,
    body: Body,
) -> Answer {
    let (mut batch, body) = read_body(&request, body, &state).await?;
    let items = batch.get_mut("submissions").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
    check_batch_size(items.len(), &state)?;
    let results = queue(&client, &state, is_on(&query, "base64_encoded"), items, body).await?;
    let mut answer =
        if results.iter().any(Result::is_ok) { HttpResponse::Created() } else { HttpResponse::UnprocessableEntity() };
    let entry = |result: Result<Uuid, Problems>| {
        result.map_or_else(|problems| json!(problems), |token| json!({"token": token}))
    };
    Ok(answer.json(results.into_iter().map(entry).collect::<Vec<_>>()))
}

fn check_batch_size(size: usize, state: &State) -> Result<(), ApiError> {
    let max = state.settings.judge0.max_submission_batch_size;
    match size {
        0 => Err(ApiError::bad_request("there should be at least one submission in a batch")),
        _ if size <= max => Ok(()),
        _ => Err(ApiError::bad_request(format!(
            "number of submissions in a batch should be less than or equal to {max}"
        ))),
    }
}

fn parse_token(text: &str) -> Result<Uuid, RunError> {
    Uuid::try_parse(text.trim()).map_err(|_| RunError::UnknownRun)
}

async fn read(client: Client, state: web::Data<State>, token: web::Path<String>, query: Query) -> Answer {
    let shown = show(&client, &state, parse_token(&token)?, &view(&query)?, false).await?;
    let json = shown.json.map_err(|NotUtf8| ApiError::bad_request(not_utf8("this submission")))?;
    answer(&client, &state, StatusCode::OK, json).await
}

async fn read_batch(client: Client, state: web::Data<State>, request: HttpRequest, query: Query) -> Answer {
    let listed = header_or_parameter(&request, "tokens").unwrap_or_default();
    let tokens: Vec<_> =
        String::from_utf8_lossy(&listed).split_terminator(',').map(|text| parse_token(text).ok()).collect();
    check_batch_size(tokens.len(), &state)?;
    let json = show_all(&client, &state, &tokens, &view(&query)?, None).await?;
    answer(&client, &state, StatusCode::OK, json).await
}

async fn list(client: Client, state: web::Data<State>, request: HttpRequest, query: Query) -> Answer {
    require_user(&client, &state, &request)?;
    let positive = |name, default| {
        let Some(text) = query.text(name) else { return Ok(default) };
        let invalid = || ApiError::bad_request(format!("invalid {name}: {text:.MAX_QUOTED$}"));
        text.parse::<u32>().ok().filter(|number| *number > 0).ok_or_else(invalid)
    };
    let page = u64::from(positive("page", 1)?);
    let per_page = positive("per_page", DEFAULT_PAGE_SIZE)?.min(MAX_PAGE_SIZE);
    let view = view(&query)?;
    let skipped = (page - 1) * u64::from(per_page);
    let (tokens, total) = state.runs.dialect_page(Dialect::Judge0, &client.name, skipped, per_page).await?;
    let pages = total.div_ceil(per_page.into());
    let meta = json!({
        "current_page": page,
        "next_page": (page < pages).then_some(page + 1),
        "prev_page": (page > 1).then_some(page - 1),
        "total_pages": pages,
        "total_count": total,
    });
    let tokens: Vec<_> = tokens.into_iter().map(Some).collect();
    let json = show_all(&client, &state, &tokens, &view, Some(meta)).await?;
    answer(&client, &state, StatusCode::OK, json).await
}

async fn delete(
    client: Client,
    state: web::Data<State>,
    request: HttpRequest,
    token: web::Path<String>,
    query: Query,
) -> Answer {
    require_user(&client, &state, &request)?;
    if !state.settings.judge0.enable_submission_delete {
        return Err(ApiError::bad_request("delete not allowed"));
    }
    let (token, mut view) = (parse_token(&token)?, view(&query)?);
    view.is_base64 = true;
    let Shown { run, json } = show(&client, &state, token, &view, false).await?;
    if !run.status.has_ended() {
        let status = Status::of(run.status, run.verdict);
        let status = format!("{} ({})", status.0, status.description());
        return Err(ApiError::bad_request(format!("submission cannot be deleted because its status is {status}")));
    }
    state.runs.delete(token, Some(&client.name), true).await?;
    answer(&client, &state, StatusCode::OK, json.unwrap_or_default()).await
}
