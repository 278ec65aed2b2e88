//! Jobe's routes: its languages, its runs and its cache of files.

use std::{collections::BTreeMap, io};

use actix_web::{
    HttpResponse,
    web::{self, ServiceConfig},
};
use serde_json::json;

use super::{
    request::{Translated, mappings, translate},
    result::RunResult,
};
use crate::{
    api::{
        ApiError, Body, State,
        body::Buffered,
        dialects::{
            access::Client,
            input::{MAX_QUOTED, decode_base64, parse_json},
            submit::{self, AwaitedRun},
        },
    },
    budget::Reservation,
    model::run::Dialect,
    runs::{RunError, job::File, offload_if_large},
    store::file_cache::FileId,
};

type Answer = Result<HttpResponse, ApiError>;

pub fn configure(config: &mut ServiceConfig) {
    config.route("/index.php/restapi/runs", web::post().to(run));
    config.route("/index.php/restapi/languages", web::get().to(languages));
    config.service(web::resource("/index.php/restapi/files/{id}").put(put_file).head(check_file));
}

async fn languages(client: Client, state: web::Data<State>) -> Answer {
    let installed = state.runs.installed_languages(&client.submitter()).await?;
    let mut versions = BTreeMap::new();
    for (installed, mapping) in mappings(&installed) {
        versions.entry(&mapping.id).or_insert(&installed.version);
    }
    Ok(HttpResponse::Ok().json(Vec::from_iter(versions)))
}

async fn run(client: Client, state: web::Data<State>, body: Body) -> Answer {
    let limit = state.runs.request_limit();
    // The body and its cached files may each reach the limit.
    let body = body.read_reserving(limit, limit.as_usize().saturating_mul(2)).await?;
    let submitter = client.submitter();
    let languages = state.runs.installed_languages(&submitter).await?;
    let (bytes, shared) = (body.bytes.clone(), state.clone());
    let translated = offload_if_large(bytes.len(), move || translate(&bytes, &languages, &shared.settings)).await?;
    let Translated { installed, language_id, mut job, file_list, asks_for_overload } = translated;
    let (request, source_name) = (submit::describe(&job, 1), job.files[0].path.clone());

    let (cached, reservation) = load_files(&state, &client.name, &body, file_list).await?;
    // A later file replaces an earlier one of its name, also the source.
    let files: BTreeMap<_, _> = job.files.into_iter().chain(cached).map(|file| (file.path.clone(), file)).collect();
    job.files = files.into_values().collect();
    if asks_for_overload {
        return Ok(HttpResponse::Ok().json(RunResult::overload()));
    }

    let submission = submit::submission(Dialect::Jobe, &installed, json!({"language": language_id}), job, &request);
    let queued = AwaitedRun::submit(&state.runs, &submitter, submission).await;
    // Their share of the memory for uploads is freed before the wait.
    drop((body, request, reservation));
    let render = move |outcome: &_| RunResult::of(outcome, &language_id, &source_name);
    let answer = match queued {
        Err(RunError::QueueFull(_)) => None,
        queued => queued?.answer(&state, state.settings.jobe.queue_time, render).await?,
    };
    Ok(answer.unwrap_or_else(|| HttpResponse::Ok().json(RunResult::overload())))
}

/// Reads the cached files of a run. They count as a part of its request, for its limit and for the server's memory.
async fn load_files(
    state: &web::Data<State>,
    owner: &str,
    body: &Buffered,
    list: Vec<(FileId, String)>,
) -> Result<(Vec<File>, Option<Reservation>), ApiError> {
    if list.is_empty() {
        return Ok((Vec::new(), None));
    }
    let missing = || ApiError::not_found("One or more of the specified files is missing/unavailable");
    let (cache, name, listed) = (state.file_cache.clone(), owner.to_owned(), list.clone());
    let sizes = web::block(move || listed.iter().map(|(id, _)| cache.size(&name, id)).sum::<io::Result<Option<u64>>>());
    let bytes = sizes.await?.map_err(cache_failed)?.ok_or_else(missing)?;
    let limit = state.runs.request_limit();
    if bytes > limit.max {
        return Err(ApiError::bad_request(format!("the files in file_list have more bytes than the limit of {limit}")));
    }
    let reservation = state.body_budget.reserve_beside(owner, body, bytes as usize).await?;

    let (cache, name) = (state.file_cache.clone(), owner.to_owned());
    let files = web::block(move || {
        let mut left = limit.as_usize();
        let read = |(id, path)| {
            let content = cache.read(&name, &id).map_err(cache_failed)?.ok_or_else(missing)?;
            // A file may have been replaced by a larger one since it was measured.
            left = left.checked_sub(content.len()).ok_or_else(missing)?;
            Ok(File::new(path, content))
        };
        list.into_iter().map(read).collect::<Result<Vec<_>, ApiError>>()
    });
    Ok((files.await??, reservation))
}

async fn put_file(client: Client, state: web::Data<State>, id: web::Path<String>, body: Body) -> Answer {
    let body = body.read(state.runs.request_limit()).await?;
    let Some(file_id) = FileId::parse(&id) else {
        let problem = format!("must be 1 to {} letters and digits", FileId::MAX_BYTES);
        return Err(ApiError::bad_request(format!("put: the file id {:.MAX_QUOTED$} {problem}", id.as_str())));
    };
    let (bytes, owner) = (body.bytes.clone(), client.name.clone());
    let store = move || {
        let request = parse_json(&bytes).unwrap_or_default();
        let missing = || ApiError::bad_request("put: missing file_contents parameter");
        let content = decode_base64(request["file_contents"].as_str().ok_or_else(missing)?)
            .ok_or_else(|| ApiError::bad_request(format!("put: contents of file {id} are not valid base-64")))?;
        let limit = state.settings.jobe.cache_size;
        if content.len() > limit.as_usize() {
            return Err(ApiError::too_large("put: the file has more bytes", limit));
        }
        state.file_cache.put(&owner, &file_id, &content).map_err(cache_failed)
    };
    web::block(store).await??;
    Ok(HttpResponse::NoContent().finish())
}

async fn check_file(client: Client, state: web::Data<State>, id: web::Path<String>) -> Answer {
    let unknown = || ApiError::not_found("Not Found");
    let (id, owner) = (FileId::parse(&id).ok_or_else(unknown)?, client.name.clone());
    web::block(move || state.file_cache.size(&owner, &id)).await?.map_err(cache_failed)?.ok_or_else(unknown)?;
    Ok(HttpResponse::NoContent().finish())
}

fn cache_failed(error: io::Error) -> ApiError {
    ApiError::internal(format!("the cache of files failed: {error}"))
}
