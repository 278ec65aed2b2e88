//! The route that verifies a package.

use std::{convert::Infallible, rc::Rc, time::Duration};

use actix_web::{HttpRequest, HttpResponse, http::header, post, web};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Admin, ApiError, Body, Caller, Query, State, problems::package_options, runs::submitter};
use crate::runs::{
    Runs,
    verification::{PackageTrial, Verification},
};

/// Lines this often keep proxies from giving the response up, and show when the client has gone.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// One line of a verification's response. The last has `verification` or `error`.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct VerificationLine {
    /// The runs that have been graded so far. A solution may need several.
    ended_runs: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    verification: Option<Verification>,
    /// Why the solutions could not be graded.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl VerificationLine {
    fn new(trial: &PackageTrial, end: Option<anyhow::Result<Verification>>) -> Self {
        let (verification, error) = match end.transpose() {
            Ok(verification) => (verification, None),
            Err(error) => (None, Some(format!("{error:#}"))),
        };
        Self { ended_runs: trial.ended_runs(), verification, error }
    }

    fn to_bytes(&self) -> Bytes {
        (serde_json::to_string(self).expect("a line is valid JSON") + "\n").into()
    }
}

/// Grade a package's own solutions, and compare their verdicts with their folders'
///
/// The package is stored only for that. Hanging up ends the verification.
#[utoipa::path(
    tag = "Problems",
    request_body(description = "A package in the ICPC format", content = String, content_type = "application/zip"),
    params(
        ("accept" = Option<Vec<String>>, Query, description = "Patterns of a submission's files"),
        ("executionEnvironmentId" = Option<u32>, Query, description = "Where it is graded"),
        ("cpuTimeLimit" = Option<f64>, Query, description = "Seconds, in place of its time limit"),
        ("normalize" = Option<bool>, Query, description = "With false, text keeps its exact bytes"),
    ),
    responses(
        (status = 200, description = "A line of JSON every second, until the last", body = VerificationLine, content_type = "application/x-ndjson"),
        (status = 409, description = "The token has stored as much as it may"),
    ),
)]
#[post("/verifications")]
pub(super) async fn verify_package(
    runs: web::Data<Runs>,
    state: web::Data<State>,
    _: Admin,
    http: HttpRequest,
    query: Query,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let (caller, options) = (Caller::authenticate(&http)?, package_options(&query)?);
    let zip = body.stream_within(runs.problems().await?.package_limit()).await?;
    let (trial, zip) = PackageTrial::store(&runs, submitter(&caller), zip, options).await?;
    let (trial, closing) = (Rc::new(trial), state.closing.clone());
    let verifying = trial.clone();
    let verify = async move {
        let verified = closing.run_until_cancelled(verifying.verify(zip)).await;
        verified.unwrap_or_else(|| Err(anyhow::anyhow!("the server is stopping")))
    };
    let lines = stream::unfold(Some((trial, verify.boxed_local())), async |unfinished| {
        let (trial, mut verify) = unfinished?;
        let end = tokio::time::timeout(PROGRESS_INTERVAL, &mut verify).await.ok();
        let goes_on = end.is_none();
        Some((VerificationLine::new(&trial, end).to_bytes(), goes_on.then_some((trial, verify))))
    });
    Ok(HttpResponse::Ok()
        .content_type("application/x-ndjson")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(lines.map(Ok::<_, Infallible>)))
}
