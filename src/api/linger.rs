//! Reads what is left of a refused request's body. A connection that closes in mid-upload is reset,
//! and the client then sees no status.
//!
//! actix-web can linger by itself, but would then also keep every closed WebSocket waiting.

use std::{
    cell::RefCell,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use actix_web::{
    Error, HttpMessage,
    body::{BodySize, BoxBody, MessageBody},
    dev::{Payload, ServiceRequest, ServiceResponse},
    middleware::Next,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use tokio::time::timeout;

const LINGER_TIMEOUT: Duration = Duration::from_secs(10);

/// Middleware that keeps reading the body of a request that was refused.
pub async fn linger(mut request: ServiceRequest, next: Next<BoxBody>) -> Result<ServiceResponse, Error> {
    if request.method().is_safe() {
        return next.call(request).await;
    }
    let payload = Rc::new(RefCell::new(request.take_payload().fuse()));
    let reader = || {
        let payload = payload.clone();
        stream::poll_fn(move |cx| payload.borrow_mut().poll_next_unpin(cx))
    };
    request.set_payload(Payload::Stream { payload: Box::pin(reader()) });
    let response = next.call(request).await?;
    if response.status().is_success() || payload.borrow().is_done() {
        return Ok(response);
    }
    let rest = timeout(LINGER_TIMEOUT, reader().count()).map(drop).boxed_local();
    Ok(response
        .map_body(|_, response| BoxBody::new(Lingering { size: response.size(), response: Some(response), rest })))
}

/// A response body that is sent at once, and ends only when the request's body has.
struct Lingering {
    size: BodySize,
    response: Option<BoxBody>,
    rest: LocalBoxFuture<'static, ()>,
}

impl MessageBody for Lingering {
    type Error = Box<dyn std::error::Error>;

    fn size(&self) -> BodySize {
        self.size
    }

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        if let Some(response) = &mut self.response {
            match ready!(Pin::new(response).poll_next(cx)) {
                None => self.response = None,
                bytes => return Poll::Ready(bytes),
            }
        }
        self.rest.poll_unpin(cx).map(|()| None)
    }
}
