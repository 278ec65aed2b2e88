//! Reads a token's own submissions back. Another token's are unknown, even to an admin.

use actix_web::{HttpResponse, http::StatusCode};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::result::{NotUtf8, View, stored_fields};
use crate::{
    api::{
        ApiError, State,
        dialects::{access::Client, submit::json_answer},
    },
    model::run::{Dialect, RunSummary},
    runs::{RunError, offload_if_large},
};

/// A submission's run, and its JSON in a view.
pub struct Shown {
    pub run: RunSummary,
    pub json: Result<Vec<u8>, NotUtf8>,
}

pub fn not_utf8(what: &str) -> String {
    format!("some attributes for {what} cannot be converted to UTF-8, use base64_encoded=true query parameter")
}

/// With `wait`, the submission has ended, unless that took too long.
pub async fn show(client: &Client, state: &State, token: Uuid, view: &View, wait: bool) -> Result<Shown, RunError> {
    let scope = Some(client.name.as_str());
    let (run, outcome) = state.runs.read(token, scope, wait.then(|| state.runs.wait_timeout())).await?;
    if run.dialect != Some(Dialect::Judge0) {
        return Err(RunError::UnknownRun);
    }
    let request = match view.needs_request() {
        false => None,
        true => match state.runs.request(token, scope).await {
            Err(RunError::RequestDropped) => None,
            found => Some(found?.1),
        },
    };
    let bytes = request.as_ref().map_or(0, Vec::len) + outcome.as_ref().map_or(0, |outcome| outcome.size());
    let view = view.clone();
    let render = move || {
        let fields = request.map_or(Some(Map::new()), |request| stored_fields(&request));
        let shown = view.show(&run, outcome.as_ref(), &fields.ok_or(RunError::Unreadable("request"))?);
        Ok(Shown { run, json: shown.map(|shown| shown.to_string().into()) })
    };
    offload_if_large(bytes, render).await
}

/// The JSON of an object with `submissions`, which has null for each unknown token, and with `meta` if there is one.
pub async fn show_all(
    client: &Client,
    state: &State,
    tokens: &[Option<Uuid>],
    view: &View,
    meta: Option<Value>,
) -> Result<Vec<u8>, ApiError> {
    let limit = state.settings.runs.result_size;
    let (mut json, mut reservation) = (br#"{"submissions":["#.to_vec(), None);
    for (index, token) in tokens.iter().enumerate() {
        if json.len() > limit.as_usize() {
            let cure = "ask for fewer, or for fewer fields";
            return Err(ApiError::bad_request(format!(
                "the submissions have more bytes than the limit of {limit}: {cure}"
            )));
        }
        if reservation.is_none() && state.body_budget.is_large(json.len()) {
            reservation = state.body_budget.reserve_if_large(&client.name, limit.as_usize()).await?;
        }
        let found = match token {
            Some(token) => show(client, state, *token, view, false).await,
            None => Err(RunError::UnknownRun),
        };
        json.extend((index > 0).then_some(b','));
        json.extend(match found {
            Err(RunError::UnknownRun) => "null".into(),
            found => found?.json.map_err(|NotUtf8| ApiError::bad_request(not_utf8("one or more submissions")))?,
        });
    }
    json.extend(meta.map_or_else(|| "]}".into(), |meta| format!(r#"],"meta":{meta}}}"#)).into_bytes());
    Ok(json)
}

/// Answers from the spool, so that a client that reads slowly costs no memory.
pub async fn answer(
    client: &Client,
    state: &State,
    status: StatusCode,
    json: Vec<u8>,
) -> Result<HttpResponse, ApiError> {
    let spool = state.runs.spool();
    let room = spool.reserve(&client.name, json.len()).await.map_err(RunError::from)?;
    Ok(json_answer(status, spool.keep(room, json).await))
}
