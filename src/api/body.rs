//! Reads request bodies within bounds on their size, their pace and the memory of all together.

use std::{
    future::{Ready, ready},
    time::Duration,
};

use actix_web::{
    FromRequest, HttpMessage, HttpRequest,
    dev::Payload,
    http::{StatusCode, header},
    web,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::{ApiError, Caller, app_data::app_data};
use crate::{
    budget::{Exhausted, Reservation, SharedBudget},
    config::{Limit, LimitSettings, variable},
};

/// A body up to this size never waits for memory, and is parsed on the thread that read it.
const MAX_SMALL_BYTES: usize = 256 << 10;
/// The slowest pace at which a body may arrive, so that a trickle cannot hold memory for ever.
const MIN_BYTES_PER_SECOND: f64 = 16384.0;
/// What a body that is passed on as it arrives counts as, with its buffers and its thread.
const STREAM_BYTES: usize = 4 << 20;
/// The length at which a parser's message is cut. It quotes what it found, which may be the whole body.
const MAX_PROBLEM_CHARS: usize = 300;

/// The memory that all large bodies share.
pub struct BodyBudget {
    limits: LimitSettings,
    memory: SharedBudget,
}

impl BodyBudget {
    pub fn new(limits: &LimitSettings) -> Self {
        Self { limits: limits.clone(), memory: SharedBudget::new(limits.upload_memory.max) }
    }

    pub fn is_large(&self, bytes: usize) -> bool {
        bytes > MAX_SMALL_BYTES
    }

    /// Reserves memory for a caller that holds none of it yet.
    pub async fn reserve_if_large(&self, token: &str, bytes: usize) -> Result<Option<Reservation>, ApiError> {
        if self.is_large(bytes) { self.reserve(token, bytes).await.map(Some) } else { Ok(None) }
    }

    /// Reserves the `bytes` that a request takes beside a body from `Body::read_reserving`. A large body has them
    /// already: requests that held one part while they waited for another could block each other.
    pub async fn reserve_beside(
        &self,
        token: &str,
        body: &Buffered,
        bytes: usize,
    ) -> Result<Option<Reservation>, ApiError> {
        if body.reservation.is_some() { Ok(None) } else { self.reserve_if_large(token, bytes).await }
    }

    async fn reserve(&self, token: &str, bytes: usize) -> Result<Reservation, ApiError> {
        self.memory.reserve(token, bytes as u64, self.limits.request_time).await.map_err(|exhausted| {
            let cause = match exhausted {
                Exhausted::Share => "this token's other uploads fill its half of",
                Exhausted::Whole => "other uploads fill",
            };
            ApiError::too_many(format!("{cause} the limit of {}", self.limits.upload_memory), Duration::from_secs(5))
        })
    }
}

/// A request's body, not read yet. It is JSON whatever its content type says.
pub struct Body {
    payload: Payload,
    length: Option<usize>,
    budget: web::Data<BodyBudget>,
    request: HttpRequest,
}

impl FromRequest for Body {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let length = request.headers().get(header::CONTENT_LENGTH).and_then(|text| text.to_str().ok()?.parse().ok());
        ready(Ok(Self {
            payload: payload.take(),
            length,
            budget: app_data::<BodyBudget>(request).clone(),
            request: request.clone(),
        }))
    }
}

impl Body {
    /// Reads and parses a body within `limits.body_size`.
    pub async fn json<T: DeserializeOwned + Send + 'static>(self) -> Result<T, ApiError> {
        let limit = self.budget.limits.body_size;
        self.read(limit).await?.parse().await
    }

    /// Gives the body as it arrives, within the same bounds on its pace and on memory. The caller bounds its size.
    pub async fn stream(self) -> Result<impl Stream<Item = Result<Bytes, ApiError>>, ApiError> {
        let reservation = self.budget.reserve(&Caller::authenticate(&self.request)?.name, STREAM_BYTES).await?;
        let request_time = self.budget.limits.request_time;
        // Only the time spent waiting for the client counts against it.
        Ok(stream::try_unfold(
            (self.payload, request_time, reservation),
            move |(mut payload, allowed, reservation)| async move {
                let deadline = Instant::now() + allowed;
                let Some(chunk) = next_chunk(&mut payload, deadline, request_time).await? else { return Ok(None) };
                let allowed = (deadline.saturating_duration_since(Instant::now()) + earned(&chunk)).min(request_time);
                Ok(Some((chunk, (payload, allowed, reservation))))
            },
        ))
    }

    /// Like `stream`, for a body of at most `limit` bytes.
    pub async fn stream_within(self, limit: Limit) -> Result<impl Stream<Item = Result<Bytes, ApiError>>, ApiError> {
        self.check_length(limit)?;
        let mut room = limit.max;
        Ok(self.stream().await?.map(move |chunk| {
            let chunk = chunk?;
            room = room.checked_sub(chunk.len() as u64).ok_or_else(|| too_large(limit))?;
            Ok(chunk)
        }))
    }

    fn check_length(&self, limit: Limit) -> Result<(), ApiError> {
        if self.length.is_some_and(|length| length > limit.as_usize()) { Err(too_large(limit)) } else { Ok(()) }
    }

    /// Reads the whole body, which is text and must not be UTF-16. A large one first waits for its memory.
    pub async fn read(self, limit: Limit) -> Result<Buffered, ApiError> {
        let length = self.length.unwrap_or(limit.as_usize());
        self.read_reserving(limit, length).await
    }

    /// Like `read`, but a large body reserves `memory`: the most that it and what it brings in can take together.
    pub async fn read_reserving(mut self, limit: Limit, memory: usize) -> Result<Buffered, ApiError> {
        self.check_length(limit)?;
        let request_time = self.budget.limits.request_time;
        let (mut bytes, mut reservation) = (Vec::new(), None);
        let mut deadline = Instant::now() + request_time;
        while let Some(chunk) = next_chunk(&mut self.payload, deadline, request_time).await? {
            let size = bytes.len() + chunk.len();
            if size > limit.as_usize() {
                return Err(too_large(limit));
            }
            if size > MAX_SMALL_BYTES && reservation.is_none() {
                let admitted = self.request.extensions().get::<Caller>().cloned();
                let caller = admitted.map_or_else(|| Caller::authenticate(&self.request), Ok)?;
                reservation = Some(self.budget.reserve(&caller.name, memory).await?);
                bytes.reserve_exact(self.length.unwrap_or_default().saturating_sub(bytes.len()));
                deadline = Instant::now() + request_time;
            }
            bytes.extend_from_slice(&chunk);
            deadline = (deadline + earned(&chunk)).min(Instant::now() + request_time);
        }
        // Windows PowerShell 5 saves files so, and the parsers' own errors would not tell the cause.
        if crate::text::marked_utf16(&bytes).is_some() || matches!(bytes.as_slice(), [b'{', 0, ..] | [0, b'{', ..]) {
            return Err(ApiError::bad_request("the body is UTF-16; save it as UTF-8"));
        }
        Ok(Buffered { bytes: bytes.into(), reservation })
    }
}

async fn next_chunk(
    payload: &mut Payload,
    deadline: Instant,
    request_time: Duration,
) -> Result<Option<Bytes>, ApiError> {
    let chunk = timeout_at(deadline, payload.next()).await.map_err(|_| too_slow(request_time))?;
    chunk.transpose().map_err(|error| ApiError::bad_request(format!("the body is incomplete: {error}")))
}

/// The time that a chunk adds to its body's deadline.
fn earned(chunk: &Bytes) -> Duration {
    Duration::from_secs_f64(chunk.len() as f64 / MIN_BYTES_PER_SECOND)
}

fn too_large(limit: Limit) -> ApiError {
    ApiError::too_large("the body has more bytes", limit)
}

fn too_slow(request_time: Duration) -> ApiError {
    let setting = variable("limits.request_time");
    ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("the body stalled for {request_time:?} ({setting})"))
}

/// A whole body. Keep it for as long as what was parsed from it: it holds a share of the memory limit.
pub struct Buffered {
    pub bytes: Bytes,
    reservation: Option<Reservation>,
}

impl Buffered {
    /// Parses the body as JSON. An error names the field at fault.
    pub async fn parse<T: DeserializeOwned + Send + 'static>(&self) -> Result<T, ApiError> {
        if self.bytes.len() <= MAX_SMALL_BYTES {
            return parse(&self.bytes);
        }
        let bytes = self.bytes.clone();
        web::block(move || parse(&bytes)).await?
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let bytes = crate::text::strip_bom(bytes);
    // serde would fill a struct from an array, too.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(ApiError::bad_request("the body must be a JSON object"));
    }
    // Tracking the path allocates for every key, so only a body that failed is read that way.
    serde_json::from_slice(bytes).map_err(|error| {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes));
        let path = tracked.err().filter(|error| error.path().iter().len() > 0).map(|error| error.path().to_string());
        explain(path, &error)
    })
}

/// Turns serde's error at the field `path` into a message for the caller.
fn explain(path: Option<String>, error: &serde_json::Error) -> ApiError {
    let shorten = |text: &str| text.chars().take(MAX_PROBLEM_CHARS).collect::<String>();
    let text = error.to_string();
    let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
    let missing = problem.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`'));
    match (path.map(|path| shorten(&path)), missing) {
        (None, Some(field)) => ApiError::invalid(field, "is required"),
        (Some(path), Some(field)) => ApiError::invalid(format!("{path}.{field}"), "is required"),
        (Some(path), None) if error.is_data() => ApiError::invalid(path, shorten(&in_plain_words(problem))),
        (None, None) if error.is_data() => ApiError::bad_request(shorten(problem)),
        (Some(path), None) if path != "?" => ApiError::invalid(path, format!("is not valid JSON: {text}")),
        (_, None) => ApiError::bad_request(format!("the body is not valid JSON: {text}")),
    }
}

/// Replaces the Rust type that serde says it expected.
fn in_plain_words(problem: &str) -> String {
    let Some((found, expected)) = problem.rsplit_once(", expected ") else { return problem.into() };
    let expected = match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number from 0 up",
        "f64" => "a number",
        "a sequence" => "an array",
        other if other == "a map" || other.starts_with("struct ") => "an object",
        other => other,
    };
    format!("{found}, expected {expected}")
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Deserialize)]
    struct Outer {
        items: Vec<Inner>,
    }

    #[derive(Debug, Deserialize)]
    struct Inner {
        size: u16,
    }

    crate::fuzz::target!(fuzzed_bodies_are_read_or_refused_in_few_words);
    fn fuzzed_bodies_are_read_or_refused_in_few_words() -> crate::fuzz::Target {
        crate::fuzz::bytes(3000, &[r#"{"items":[{"size":7},{"size":8,"é":[null,"a"]}]}"#], |body| {
            parse::<Outer>(body).inspect_err(|error| assert!(error.to_string().chars().count() < 700)).is_ok()
        })
    }

    #[test]
    fn an_error_names_the_field() {
        for (body, start) in [
            ("", "the body must be a JSON object"),
            ("[[]]", "the body must be a JSON object"),
            ("{", "the body is not valid JSON"),
            (r#"{"items":[]} x"#, "the body is not valid JSON"),
            ("{}", "items: is required"),
            (r#"{"items":[{}]}"#, "items[0].size: is required"),
            (r#"{"items":[{"size":-1}]}"#, "items[0].size: invalid value: integer `-1`, expected a whole number"),
            (r#"{"items":[{"size":1e999}]}"#, "items[0].size: "),
        ] {
            let message = parse::<Outer>(body.as_bytes()).unwrap_err().to_string();
            assert!(message.starts_with(start), "{body}: {message}");
        }
    }

    #[test]
    fn a_byte_order_mark_is_skipped() {
        assert_eq!(parse::<Outer>("\u{feff}{\"items\":[{\"size\":7}]}\r\n".as_bytes()).unwrap().items[0].size, 7);
    }

    #[test]
    fn an_error_does_not_repeat_a_long_value() {
        let body = format!(r#"{{"items":"{}"}}"#, "x".repeat(100_000));
        assert!(parse::<Outer>(body.as_bytes()).unwrap_err().to_string().len() < 400);
    }
}
