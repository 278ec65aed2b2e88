//! Piston's routes, under the paths of both a server of one's own and the public service.

use std::collections::BTreeSet;

use actix_web::{
    HttpResponse, ResponseError,
    http::StatusCode,
    web::{self, ServiceConfig},
};
use serde_json::{Value, json};

use super::{
    request::{Excess, Translated, required_text, translate},
    result::Executed,
    runtimes::{self, Runtime, package},
    socket,
};
use crate::{
    api::{
        ApiError, Body, State,
        body::Buffered,
        dialects::{
            access::Client,
            input::{MAX_QUOTED, parse_json},
            submit::{self, AwaitedRun},
        },
    },
    model::run::Dialect,
    runs::offload_if_large,
};

type Answer = Result<HttpResponse, ApiError>;

pub fn configure(config: &mut ServiceConfig) {
    for (prefix, excess) in [("/api/v2", Excess::Refused), ("/api/v2/piston", Excess::Lowered)] {
        let execute = move |client, state, body| execute(client, state, body, excess);
        config.route(&format!("{prefix}/execute"), web::post().to(execute));
        config.route(&format!("{prefix}/runtimes"), web::get().to(list_runtimes));
    }
    config.route("/api/v2/connect", web::get().to(socket::connect));
    config.service(web::resource("/api/v2/packages").get(list_packages).post(install).delete(uninstall));
    config.service(web::resource(["", "/"]).get(async || web::Json(json!({"message": "Piston v3.1.1"}))));
}

/// Reads a body as JSON, whatever its content type. The inner error is the answer for one that is broken or too large.
async fn read(body: Body, state: &State) -> Result<Result<(Value, Buffered), HttpResponse>, ApiError> {
    let broken = |problem: String| HttpResponse::BadRequest().json(json!({"stack": problem, "message": problem}));
    let body = match body.read(state.runs.request_limit()).await {
        Err(error) if error.status_code() == StatusCode::PAYLOAD_TOO_LARGE => {
            return Ok(Err(broken(error.to_string())));
        }
        body => body?,
    };
    let bytes = body.bytes.clone();
    let request = offload_if_large(bytes.len(), move || parse_json(&bytes)).await;
    Ok(request.map(|request| (request, body)).map_err(broken))
}

async fn execute(client: Client, state: web::Data<State>, body: Body, excess: Excess) -> Answer {
    let (request, body) = match read(body, &state).await? {
        Ok(read) => read,
        Err(answer) => return Ok(answer),
    };
    let submitter = client.submitter();
    let (languages, shared) = (state.runs.installed_languages(&submitter).await?, state.clone());
    let prepare = move || {
        let Translated { installed, language, version, hides_compile, job } =
            translate(&request, &languages, &shared.settings, excess)?;
        let shown = submit::describe(&job, job.files.len());
        let submission = submit::submission(Dialect::Piston, &installed, json!({"language": language}), job, &shown);
        Ok::<_, ApiError>((submission, language, version, hides_compile))
    };
    let (submission, language, version, hides_compile) = offload_if_large(body.bytes.len(), prepare).await?;
    let run = AwaitedRun::submit(&state.runs, &submitter, submission).await?;
    // The body's share of the memory for uploads is freed before the wait.
    drop(body);
    let render = move |outcome: &_| Executed::of(outcome, language.clone(), version.clone(), hides_compile);
    let answer = run.answer(&state, state.runs.wait_timeout(), render).await?;
    answer.ok_or_else(|| ApiError::unavailable("the job did not start in time"))
}

async fn list_runtimes(client: Client, state: web::Data<State>) -> Answer {
    let languages = state.runs.installed_languages(&client.submitter()).await?;
    let show = |Runtime { mapping, version, .. }| {
        let mut shown =
            json!({"language": mapping.language, "version": version.to_string(), "aliases": mapping.aliases});
        if let Some(package) = &mapping.package {
            shown["runtime"] = package.as_str().into();
        }
        shown
    };
    Ok(HttpResponse::Ok().json(runtimes::runtimes(&languages).into_iter().map(show).collect::<Vec<_>>()))
}

/// Lists the installed packages, and then the usual versions of those that no environment serves.
async fn list_packages(client: Client, state: web::Data<State>) -> Answer {
    let languages = state.runs.installed_languages(&client.submitter()).await?;
    let served = runtimes::runtimes(&languages);
    let mut packages: BTreeSet<_> =
        served.iter().map(|runtime| (package(runtime.mapping), runtime.version.to_string(), true)).collect();
    for mapping in state.runs.catalogue().languages().flat_map(|language| language.piston.iter().flatten()) {
        if served.iter().all(|runtime| package(runtime.mapping) != package(mapping)) {
            packages.extend(mapping.versions.iter().map(|version| (package(mapping), version.clone(), false)));
        }
    }
    let show =
        |(name, version, installed)| json!({"language": name, "language_version": version, "installed": installed});
    Ok(HttpResponse::Ok().json(packages.into_iter().map(show).collect::<Vec<_>>()))
}

/// A package that a request names.
struct Package {
    name: String,
    version: String,
    is_installed: bool,
}

async fn find_package(client: &Client, state: &State, request: &Value) -> Result<Package, ApiError> {
    let (name, range) = (required_text(request, "language")?, required_text(request, "version")?);
    let languages = state.runs.installed_languages(&client.submitter()).await?;
    let named = runtimes::runtimes(&languages).into_iter().filter(|runtime| package(runtime.mapping) == name);
    if let Some(runtime) = runtimes::choose(named, range) {
        return Ok(Package { name: name.into(), version: runtime.version.to_string(), is_installed: true });
    }
    let known = state.runs.catalogue().languages().flat_map(|language| language.piston.iter().flatten());
    let version = runtimes::parse_range(range).and_then(|range| {
        known.filter(|mapping| package(mapping) == name).find_map(|mapping| runtimes::usual_version(mapping, &range))
    });
    let unknown = format!("Requested package {name:.MAX_QUOTED$}-{range:.MAX_QUOTED$} does not exist");
    let version = version.ok_or_else(|| ApiError::not_found(unknown))?;
    Ok(Package { name: name.into(), version: version.to_string(), is_installed: false })
}

/// Installs nothing, and answers 200 for what is served, so that a deployment's script passes.
async fn install(client: Client, state: web::Data<State>, body: Body) -> Answer {
    let request = match read(body, &state).await? {
        Ok((request, _)) => request,
        Err(answer) => return Ok(answer),
    };
    let Package { name, version, is_installed } = find_package(&client, &state, &request).await?;
    if !is_installed {
        let cure = "put it into an environment's image, and into its languages";
        return Err(package_failed(format!("{name}-{version} cannot be installed through this API: {cure}")));
    }
    Ok(HttpResponse::Ok().json(json!({"language": name, "version": version})))
}

async fn uninstall(client: Client, state: web::Data<State>, body: Body) -> Answer {
    let request = match read(body, &state).await? {
        Ok((request, _)) => request,
        Err(answer) => return Ok(answer),
    };
    let Package { name, version, is_installed } = find_package(&client, &state, &request).await?;
    let problem = match is_installed {
        true => "cannot be removed through this API: take it out of its environment's languages",
        false => "is not installed",
    };
    Err(package_failed(format!("{name}-{version} {problem}")))
}

/// Piston answers 500 whenever a package does not change.
fn package_failed(message: String) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
}
