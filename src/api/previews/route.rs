//! The route that gives out a preview's URL.

use actix_web::{HttpResponse, post};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{address::Address, upstream::check_runner};
use crate::{
    api::{
        ApiError, Body,
        runners::{RunnerPath, Target},
    },
    model::InvalidField,
    pool::{AccessKind, PoolError},
};

#[derive(Deserialize, ToSchema)]
struct PreviewRequest {
    /// On the runner's loopback. Nothing needs to listen there yet.
    #[schema(minimum = 1, maximum = 65535, example = 5000)]
    port: u16,
}

#[derive(Serialize, ToSchema)]
#[schema(as = WebPreview)]
struct Preview {
    /// Whoever has it reaches the port, until the lease ends. It is the same each time.
    url: String,
}

/// Get a preview's URL
///
/// The URL carries a browser's HTTP and WebSockets to a port in the runner, with or without `networkAccess`.
#[utoipa::path(tag = "Previews", params(RunnerPath), request_body = PreviewRequest, responses(
    (status = 200, description = "Where a browser finds the port", body = Preview),
    (status = 409, description = "The server has no listener for previews, or this runner can have none"),
))]
#[post("/runners/{id}/previews")]
pub async fn create_preview(target: Target, body: Body) -> Result<HttpResponse, ApiError> {
    let parsed = body.json().await.and_then(|PreviewRequest { port }| {
        InvalidField::check_range("port", port, 1..=u16::MAX)?;
        Ok(port)
    });
    let port = target.unless_gone(parsed).await?;
    let runner = target.enter(AccessKind::Files).await?;
    runner.lease().ok_or(PoolError::RunnerGone)?;
    let state = &target.state;
    let listening_port = state
        .previews
        .listening_port()
        .ok_or_else(|| ApiError::conflict("this server serves no previews: set TIDEPOOL_PREVIEW_LISTEN"))?;
    check_runner(&runner)?;
    runner.link().await?.require_ports()?;
    let url = Address { runner: runner.id().clone(), port }.url(&state.signing_key, &state.settings, listening_port);
    Ok(HttpResponse::Ok().json(Preview { url }))
}
