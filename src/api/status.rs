//! Routes that tell how the server is doing.

use std::{collections::BTreeMap, time::Duration};

use actix_web::{HttpResponse, get, web};
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::{ApiError, Caller, ErrorCode, State};
use crate::{model::EnvironmentId, telemetry};

pub fn configure(config: &mut ServiceConfig) {
    config.service(health).service(ready).service(version).service(statistics);
}

/// Check that the server lives
///
/// A backend's outage shows on `/ready` and not here.
#[utoipa::path(tag = "Status", security(()), responses(
    (status = 204, description = "The server lives"),
    (status = 503, description = "A pool's idle share is under `TIDEPOOL_POOL_ALERT_THRESHOLD`"),
))]
#[get("/health")]
async fn health(state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    let threshold = state.settings.server.pool_alert_threshold;
    // The pool does not answer while it recovers, and the server is healthy all the same.
    if threshold > 0.0
        && let Ok(Ok(pools)) = timeout(Duration::from_secs(1), state.pool.statistics()).await
    {
        let low =
            pools.iter().filter(|pool| f64::from(pool.available) < threshold * f64::from(pool.prewarming_pool_size));
        let ids: Vec<String> = low.map(|pool| pool.id.to_string()).collect();
        if !ids.is_empty() {
            let message = format!("the prewarming pool is depleting: environments {}", ids.join(", "));
            return Err(ApiError::unavailable(message).with_code(ErrorCode::PrewarmingPoolDepleting));
        }
    }
    Ok(HttpResponse::NoContent().finish())
}

/// Check that the server can lease runners and grade runs
#[utoipa::path(tag = "Status", security(()), responses(
    (status = 204, description = "It is active, and its backend and its queue are healthy"),
    (status = 503, description = "It is starting, stopping or the standby, its backend is unreachable or unhealthy, or it cannot grade or keep runs"),
))]
#[get("/ready")]
async fn ready(state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    if state.stopping.is_cancelled() {
        return Err(ApiError::unavailable("the server is stopping"));
    }
    state.pool.ready().map_err(ApiError::unavailable)?;
    state.runs.ready().await.map_err(ApiError::unavailable)?;
    Ok(HttpResponse::NoContent().finish())
}

/// Get the server's version
#[utoipa::path(tag = "Status", security(()), responses(
    (status = 200, description = "The version", body = String, content_type = "application/json"),
))]
#[get("/version")]
async fn version() -> HttpResponse {
    HttpResponse::Ok().json(env!("CARGO_PKG_VERSION"))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct PoolStatistics {
    id: EnvironmentId,
    prewarming_pool_size: u32,
    idle_runners: u32,
    used_runners: u32,
}

/// Count each environment's runners
#[utoipa::path(tag = "Status", responses(
    (status = 200, description = "Keyed by the environment's id", body = BTreeMap<String, PoolStatistics>),
))]
#[get("/statistics/execution-environments")]
async fn statistics(_: Caller, state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    let pools = state.pool.statistics().await?.into_iter().map(|pool| {
        let (id, prewarming_pool_size) = (pool.id, pool.prewarming_pool_size);
        (
            id,
            PoolStatistics {
                id,
                prewarming_pool_size,
                idle_runners: pool.available,
                used_runners: pool.runners.leased,
            },
        )
    });
    Ok(HttpResponse::Ok().json(pools.collect::<BTreeMap<_, _>>()))
}

/// Get the metrics
#[utoipa::path(tag = "Status", responses(
    (status = 200, description = "Prometheus's text format", body = String, content_type = "text/plain"),
))]
#[get("/metrics")]
pub async fn metrics(_: Caller) -> Result<HttpResponse, ApiError> {
    render_metrics().await
}

pub async fn render_metrics() -> Result<HttpResponse, ApiError> {
    let text = web::block(telemetry::render_metrics).await?;
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}
