//! The route that lists languages.

use actix_web::{HttpResponse, get, web};
use utoipa_actix_web::service_config::ServiceConfig;

use super::{ApiError, Caller, runs::submitter};
use crate::runs::{LanguageList, Runs};

pub fn configure(config: &mut ServiceConfig) {
    config.service(list_languages);
}

/// List the languages that this token can run
#[utoipa::path(tag = "Runs", responses((status = 200, description = "With their versions", body = LanguageList)))]
#[get("/languages")]
async fn list_languages(runs: web::Data<Runs>, caller: Caller) -> Result<HttpResponse, ApiError> {
    Ok(HttpResponse::Ok().json(runs.languages(&submitter(&caller)).await?))
}
