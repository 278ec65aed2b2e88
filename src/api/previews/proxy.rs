//! Carries a browser's request to a port in a runner, and the response back.

use std::{io, sync::Arc};

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder,
    body::{self, SizedStream},
    http::{Method, StatusCode, Version, header},
    rt, web,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncWriteExt, sync::mpsc};
use tokio_util::io::ReaderStream;

use super::{
    address::{Address, scheme},
    headers,
    page::PreviewError,
    upstream::{RequestBody, RunnerUpstreams, Upstream},
};
use crate::api::State;

/// The first byte of a WebSocket's pong, which a browser sends with no learner at it.
const PONG: u8 = 0x8a;
const TUNNEL_READ_BYTES: usize = 64 << 10;

/// Answers every request on the previews' listener.
pub async fn forward(
    request: HttpRequest,
    payload: web::Payload,
    state: web::Data<State>,
) -> Result<HttpResponse, PreviewError> {
    // HTTP/2 has no header `Host`.
    let given = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let host = given.or(request.uri().authority().map(|authority| authority.as_str())).ok_or(PreviewError::Unknown)?;
    let address = Address::of_host(host, state.settings.preview.domain.as_str(), &state.signing_key);
    let Address { runner, port } = address.ok_or(PreviewError::Unknown)?;
    let runner = state.previews.runner(&runner).await?;
    let with_body = |body| {
        let head = headers::to_program(&request, host, scheme(&state.settings));
        head.body(body).map_err(|_| PreviewError::BadRequest)
    };

    // The program may be closing an idle connection right now, so one is used only for what can be sent again.
    let (is_websocket, has_body) = (headers::wants_websocket(&request), has_body(&request));
    let is_repeatable = request.method().is_safe() && !has_body && !is_websocket;
    if let Some(mut upstream) = is_repeatable.then(|| runner.take_idle(port)).flatten()
        && let Ok(response) = upstream.sender.send_request(with_body(no_body())?).await
    {
        runner.guard.note_input();
        return respond(&request, response, runner, upstream, port);
    }

    let mut upstream = state.previews.connect(&runner, port).await?;
    // A page that only waits for the program loads again by itself, and that must not keep the lease.
    runner.guard.note_input();
    let (body, tunnel) = match (is_websocket, has_body) {
        (true, _) => (no_body(), Some(payload)),
        (false, true) => (streamed(payload), None),
        (false, false) => (no_body(), None),
    };
    let response = upstream.sender.send_request(with_body(body)?).await.map_err(|_| PreviewError::NoAnswer(port))?;
    match tunnel {
        Some(payload) if response.status() == http::StatusCode::SWITCHING_PROTOCOLS => {
            let mut head = head_of(&response, port)?;
            let upgraded = hyper::upgrade::on(response).await.map_err(|_| PreviewError::NoAnswer(port))?;
            Ok(head.upgrade("websocket").body(body::BodyStream::new(join(payload, upgraded, runner, upstream))))
        }
        _ => respond(&request, response, runner, upstream, port),
    }
}

fn has_body(request: &HttpRequest) -> bool {
    match request.headers().get(header::CONTENT_LENGTH) {
        Some(length) => length != "0",
        None if request.version() == Version::HTTP_2 => !request.method().is_safe(),
        None => request.headers().contains_key(header::TRANSFER_ENCODING),
    }
}

fn no_body() -> RequestBody {
    Empty::new().map_err(|never| match never {}).boxed_unsync()
}

/// A payload belongs to its worker's thread, so a task there passes it on.
fn streamed(mut payload: web::Payload) -> RequestBody {
    let (sender, mut chunks) = mpsc::channel(1);
    rt::spawn(async move {
        while let Some(chunk) = payload.next().await {
            let frame = chunk.map(Frame::data).map_err(|error| io::Error::other(error.to_string()));
            if sender.send(frame).await.is_err() {
                break;
            }
        }
    });
    BodyExt::boxed_unsync(StreamBody::new(stream::poll_fn(move |cx| chunks.poll_recv(cx))))
}

fn head_of(response: &http::Response<Incoming>, port: u16) -> Result<HttpResponseBuilder, PreviewError> {
    let status = StatusCode::from_u16(response.status().as_u16()).map_err(|_| PreviewError::NoAnswer(port))?;
    let mut head = HttpResponse::build(status);
    headers::to_browser(response.headers(), &mut head);
    Ok(head)
}

fn respond(
    request: &HttpRequest,
    response: http::Response<Incoming>,
    runner: Arc<RunnerUpstreams>,
    upstream: Upstream,
    port: u16,
) -> Result<HttpResponse, PreviewError> {
    if response.status().is_informational() {
        return Err(PreviewError::NoAnswer(port));
    }
    let mut head = head_of(&response, port)?;
    let announced = response.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse().ok());
    let is_bodiless = matches!(response.status().as_u16(), 204 | 304);
    let content = response.into_body();
    if content.is_end_stream() {
        runner.keep(upstream);
        return Ok(match announced.filter(|_| request.method() == Method::HEAD) {
            _ if is_bodiless => head.body(body::None::new()),
            Some(length) => head.body(SizedStream::new(length, stream::empty::<io::Result<Bytes>>())),
            None => head.finish(),
        });
    }
    let length = content.size_hint().exact();
    let chunks = stream::try_unfold((content, Some((runner, upstream))), async |(mut content, mut connection)| {
        loop {
            let frame = content.frame().await.transpose()?;
            // The connection is free before the last bytes leave, since the browser's next request follows them at once.
            if let Some((runner, upstream)) = connection.take_if(|_| frame.is_none() || content.is_end_stream()) {
                runner.keep(upstream);
            }
            match frame.map(Frame::into_data) {
                Some(Ok(bytes)) if !bytes.is_empty() => return Ok(Some((bytes, (content, connection)))),
                Some(_) => {}
                None => return Ok::<_, hyper::Error>(None),
            }
        }
    });
    Ok(match length {
        Some(length) => head.body(SizedStream::new(length, chunks)),
        None => head.body(body::BodyStream::new(chunks)),
    })
}

/// Joins a browser's WebSocket to the program's, byte for byte. Returns what the program sends. Either end closes both.
fn join(
    mut payload: web::Payload,
    upgraded: hyper::upgrade::Upgraded,
    runner: Arc<RunnerUpstreams>,
    upstream: Upstream,
) -> impl Stream<Item = io::Result<Bytes>> {
    let (reader, mut writer) = tokio::io::split(TokioIo::new(upgraded));
    let to_program = tokio_util::task::AbortOnDropHandle::new(rt::spawn(async move {
        let _upstream = upstream;
        while let Some(Ok(bytes)) = payload.next().await {
            if bytes.first() != Some(&PONG) {
                runner.guard.note_input();
            }
            if writer.write_all(&bytes).await.is_err() || writer.flush().await.is_err() {
                break;
            }
        }
    }));
    ReaderStream::with_capacity(reader, TUNNEL_READ_BYTES).take_until(to_program)
}
