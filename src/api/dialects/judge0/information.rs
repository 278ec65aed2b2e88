//! Judge0's routes that describe the server: its languages, statuses, settings and machine.

use actix_web::{
    HttpResponse,
    http::header::ContentType,
    web::{self, Json, ServiceConfig},
};
use serde_json::{Value, json};

use super::{
    languages::{self, ARCHIVED, Mapped},
    limits::{Bounds, MAX_EXTRACTED_KB},
    result::{STATUSES, Status},
};
use crate::{
    api::{ApiError, State, dialects::access::Client},
    languages::{SourceFile, expand_mapped},
};

/// The version whose interface is served. The official SDK picks its table of language ids by it.
const VERSION: &str = "1.13.1";
const SERVER: &str = concat!("Tidepool ", env!("CARGO_PKG_VERSION"));

type Answer = Result<Json<Value>, ApiError>;

pub fn configure(config: &mut ServiceConfig) {
    config.route("/languages", web::get().to(list_languages));
    config.route("/languages/all", web::get().to(list_all_languages));
    config.route("/languages/{id}", web::get().to(get_language));
    config.route("/statuses", web::get().to(statuses));
    config.route("/about", web::get().to(about));
    config.route("/config_info", web::get().to(config_info));
    config.route("/system_info", web::get().to(system_info));
    config.route("/workers", web::get().to(workers));
    let texts = [("/version", VERSION), ("/isolate", SERVER), ("/license", include_str!("../../../../LICENSE"))];
    for (path, text) in texts.into_iter().chain([("", ""), ("/", "")]) {
        let answer =
            move |_: Client| async move { HttpResponse::Ok().content_type(ContentType::plaintext()).body(text) };
        config.route(path, web::get().to(answer));
    }
}

async fn list_languages(client: Client, state: web::Data<State>) -> Answer {
    let installed = state.runs.installed_languages(&client.submitter()).await?;
    let mut listed: Vec<_> = languages::list(&installed).iter().map(|mapped| (mapped.name(), mapped.id)).collect();
    listed.sort();
    Ok(Json(listed.into_iter().map(|(name, id)| json!({"id": id, "name": name})).collect()))
}

async fn list_all_languages(client: Client, state: web::Data<State>) -> Answer {
    let installed = state.runs.installed_languages(&client.submitter()).await?;
    let served = languages::list(&installed);
    let archived = ARCHIVED.filter(|id| served.iter().all(|mapped| mapped.id != *id));
    let mut listed: Vec<_> = archived.map(|id| (archived_name(id), id, true)).collect();
    listed.extend(served.iter().map(|mapped| (mapped.name(), mapped.id, false)));
    listed.sort();
    Ok(Json(
        listed
            .into_iter()
            .map(|(name, id, archived)| json!({"id": id, "name": name, "is_archived": archived}))
            .collect(),
    ))
}

fn archived_name(id: u32) -> String {
    format!("Archived ({id})")
}

async fn get_language(client: Client, state: web::Data<State>, id: web::Path<String>) -> Answer {
    let unknown = || ApiError::not_found("there is no such language");
    let id = id.parse().map_err(|_| unknown())?;
    let installed = state.runs.installed_languages(&client.submitter()).await?;
    let mut shown = json!({"id": id, "is_archived": false, "source_file": null, "compile_cmd": null, "run_cmd": null});
    let Some(mapped @ Mapped { mapping, .. }) = languages::find(&installed, id, false) else {
        (shown["name"], shown["is_archived"]) = (archived_name(id).into(), true.into());
        return if ARCHIVED.contains(&id) { Ok(Json(shown)) } else { Err(unknown()) };
    };
    shown["name"] = mapped.name().into();
    if !mapping.multi_file {
        let commands = &mapping.commands;
        let source = [SourceFile { path: &commands.source_name, content: b"" }];
        let expand = |template| expand_mapped(template, &source, &[("options", "%s")]);
        shown["source_file"] = commands.source_name.as_str().into();
        shown["compile_cmd"] = commands.compile.as_deref().map(expand).into();
        shown["run_cmd"] = expand(&commands.command).into();
    }
    Ok(Json(shown))
}

async fn statuses(_: Client) -> Json<Value> {
    Json((1..=STATUSES.len()).map(|id| Status(id).json()).collect())
}

async fn about(_: Client) -> Json<Value> {
    Json(json!({"version": VERSION, "homepage": "", "source_code": "", "maintainer": SERVER}))
}

/// The official SDK fails if any of these keys is missing.
async fn config_info(client: Client, state: web::Data<State>) -> Answer {
    let (settings, installed) = (&state.settings, state.runs.installed_languages(&client.submitter()).await?);
    let mut config = json!({
        "maintenance_mode": false,
        "use_docs_as_homepage": false,
        "enable_wait_result": true,
        "enable_compiler_options": true,
        "allowed_languages_for_compile_options": [],
        "enable_command_line_arguments": true,
        "enable_submission_delete": settings.judge0.enable_submission_delete,
        "enable_callbacks": !settings.runs.webhook_hosts.is_empty(),
        "callbacks_max_tries": settings.runs.webhook_attempts,
        "callbacks_timeout": settings.runs.webhook_timeout.as_secs_f64(),
        "enable_additional_files": true,
        "max_extract_size": MAX_EXTRACTED_KB,
        "max_queue_size": client.caps.max_queued_runs.map_or(settings.runs.queue_length.max, u64::from),
        "enable_batched_submissions": true,
        "max_submission_batch_size": settings.judge0.max_submission_batch_size,
        "submission_cache_duration": 0.0,
        "redirect_stderr_to_stdout": false,
        "enable_network": false,
        "allow_enable_network": installed.iter().any(|language| language.environment.spec.network_access),
        "enable_per_process_and_thread_time_limit": false,
        "allow_enable_per_process_and_thread_time_limit": true,
        "enable_per_process_and_thread_memory_limit": false,
        "allow_enable_per_process_and_thread_memory_limit": true,
    });
    for bound in Bounds::of(settings).all() {
        let number = |value: f64| if bound.is_time { json!(value) } else { json!(value as u64) };
        config[bound.name] = number(bound.default);
        config[format!("max_{}", bound.name)] = number(bound.max);
    }
    Ok(Json(config))
}

/// Describes the server's machine, which on an engine is not that of the runners.
async fn system_info(_: Client) -> Json<Value> {
    let memory = rustix::system::sysinfo();
    let size = |units| format!("{:.1}Gi", units as f64 * f64::from(memory.mem_unit) / f64::from(1 << 30));
    Json(json!({
        "Architecture": std::env::consts::ARCH,
        "Byte Order": if cfg!(target_endian = "little") { "Little Endian" } else { "Big Endian" },
        "CPU(s)": std::thread::available_parallelism().map_or(1, usize::from).to_string(),
        "Mem": size(memory.totalram),
        "Swap": size(memory.totalswap),
    }))
}

async fn workers(_: Client, state: web::Data<State>) -> Answer {
    let queue = state.runs.queue().await?;
    let (available, working) = (queue.runs_at_once as u64, queue.counts.running);
    let unused = available.saturating_sub(working);
    Ok(Json(json!([{
        "queue": VERSION,
        "size": queue.counts.ready + queue.counts.blocked + queue.counts.delayed,
        "available": available,
        "working": working,
        "idle": if queue.enabled { unused } else { 0 },
        "paused": if queue.enabled { 0 } else { unused },
        "failed": queue.counts.failed,
    }])))
}
