//! The stream of server-sent events.

use std::convert::Infallible;

use actix_web::{HttpRequest, HttpResponse, get, http::header, web};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{ApiError, Caller, State};
use crate::events::{Received, Subscription};

/// Follow what happens
///
/// Server-sent events of the types `runner`, `execution`, `run`, `eviction`, `environment` and `workspace`. A client
/// hears its own. One of the type `missed` stands for events that the history no longer holds.
#[utoipa::path(tag = "Events",
    params(("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "Resume after this event")),
    responses((status = 200, description = "An endless stream", body = String, content_type = "text/event-stream")),
)]
#[get("/events")]
pub async fn stream_events(
    caller: Caller,
    request: HttpRequest,
    state: web::Data<State>,
) -> Result<HttpResponse, ApiError> {
    let last_seen = request.headers().get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
        let id = id.to_str().ok().and_then(|id| id.parse().ok());
        id.ok_or_else(|| ApiError::invalid("Last-Event-ID", "must be the id of an event"))
    });
    let source = EventStream { subscription: state.events.subscribe(last_seen.transpose()?), caller, state };
    let events = stream::unfold(source, async |mut source| Some((source.next().await?, source)));
    // An opening comment gets the response's head through proxies that wait for a first byte.
    let text = stream::iter([": listening\n\n".to_owned()]).chain(events);
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(text.map(|text| Ok::<_, Infallible>(Bytes::from(text)))))
}

struct EventStream {
    subscription: Subscription,
    caller: Caller,
    state: web::Data<State>,
}

impl EventStream {
    /// Returns the next event or ping as text, or `None` when the stream must end.
    async fn next(&mut self) -> Option<String> {
        let Self { subscription, caller, state } = self;
        let next_visible = async {
            loop {
                match subscription.next().await? {
                    Received::Event(event) if caller.is_in(&event.audience) => {
                        return Some(format!("id: {}\nevent: {}\ndata: {}\n\n", event.id, event.kind, event.json));
                    }
                    Received::Event(_) => {}
                    Received::Missed(ids) => {
                        let data = json!({"type": "missed", "firstId": ids.start(), "lastId": ids.end()});
                        return Some(format!("id: {}\nevent: missed\ndata: {data}\n\n", ids.end()));
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = caller.revoked() => None,
            text = next_visible => text,
            () = state.closing.cancelled() => None,
            () = tokio::time::sleep(state.settings.server.ping_interval) => Some(": ping\n\n".into()),
        }
    }
}
