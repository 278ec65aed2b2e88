//! One WebSocket connection, with a bound in bytes on what waits in each direction.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use actix_web::{
    FromRequest, HttpRequest, HttpResponse,
    body::{BodySize, BoxBody, MessageBody},
    dev::Payload,
    error::PayloadError,
    http::header,
    web,
};
use actix_ws::{CloseCode, CloseReason, Item, Message, MessageStream, ProtocolError};
use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use tokio::{sync::Notify, task::coop::unconstrained, time::timeout};

use super::{
    batch::BatchSize,
    splitter::{FrameSplitter, MAX_FRAGMENT_BYTES},
};
use crate::{api::ApiError, config::Limit};

/// The messages that may wait in actix-ws's queue. That queue has 32 places. Some are kept for pings and
/// the last messages, so sending never waits.
const MAX_QUEUED_OUTPUT: usize = 20;
const MAX_QUEUED_PINGS: usize = 24;
/// How long a client that was refused gets to read why.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

/// The state of the send queue, which a connection shares with the body of its response.
#[derive(Default)]
struct Outbox {
    batch_size: Cell<BatchSize>,
    /// When the queue filled up, if it is full.
    full_since: Cell<Option<Instant>>,
    bytes: Cell<usize>,
    messages: Cell<usize>,
    /// The HTTP connection has ended.
    gone: Cell<bool>,
    /// There is room again, or it is gone.
    changed: Notify,
    /// The `Connection` was dropped.
    released: Cell<bool>,
    body_waker: Cell<Option<Waker>>,
}

impl Outbox {
    fn has_room(&self) -> bool {
        self.bytes.get() < self.batch_size.get().bytes() && self.messages.get() < MAX_QUEUED_OUTPUT
    }

    /// Records that actix-web has taken everything that was queued.
    fn emptied(&self) {
        let mut waited = Duration::ZERO;
        if let Some(full_since) = self.full_since.take() {
            waited = full_since.elapsed();
            self.changed.notify_one();
        }
        self.batch_size.set(self.batch_size.get().after(self.bytes.take(), waited));
        self.messages.set(0);
    }
}

/// A part of a client's message, or all of it. Messages are not assembled, so that none must fit in memory.
pub struct Fragment {
    pub is_text: bool,
    /// The bytes of the message that came before.
    pub offset: usize,
    pub bytes: Bytes,
    pub is_last: bool,
}

/// What is known of the message that is arriving.
#[derive(Default)]
struct PartialMessage {
    is_text: bool,
    length: usize,
    /// In a text message, the start of a character whose rest has not arrived.
    unfinished_character: Vec<u8>,
}

impl PartialMessage {
    /// Whether the text is still UTF-8 with these further bytes.
    fn continues_utf8(&mut self, bytes: &[u8], is_last: bool) -> bool {
        let text = [&self.unfinished_character, bytes].concat();
        let valid = match str::from_utf8(&text) {
            Ok(_) => text.len(),
            Err(error) if error.error_len().is_none() && !is_last => error.valid_up_to(),
            Err(_) => return false,
        };
        self.unfinished_character = text[valid..].to_vec();
        true
    }
}

/// What happened on a connection.
pub enum Incoming {
    Data(Fragment),
    /// The client sent a close frame.
    Closed,
    /// The connection ended without one.
    Dropped,
    /// The client broke the protocol or passed a limit.
    Refused(CloseReason),
    /// There is room to send again, or a ping or pong arrived.
    Progress,
}

/// The server's end of a WebSocket.
pub struct Connection {
    sender: actix_ws::Session,
    messages: MessageStream,
    outbox: Rc<Outbox>,
    limit: Limit,
    has_subprotocol: bool,
    message: PartialMessage,
    closing: bool,
}

impl Connection {
    /// Checks the handshake, and agrees to `subprotocol` if the client offers it. `limit` bounds a message.
    pub async fn accept(
        request: &HttpRequest,
        payload: web::Payload,
        subprotocol: &str,
        limit: Limit,
    ) -> Result<(HttpResponse, Self), ApiError> {
        let mut splitter = FrameSplitter::new(limit.max);
        let mut split: Payload =
            Payload::Stream { payload: Box::pin(payload.map_ok(move |bytes| splitter.process(&bytes))) };
        let payload = web::Payload::from_request(request, &mut split)
            .await
            .map_err(|error| ApiError::internal(error.to_string()))?;
        let (response, sender, messages) = actix_ws::handle_with_protocols(request, payload, &[subprotocol])
            .map_err(|error| ApiError::bad_request(format!("this route is a WebSocket: {error}")))?;
        let outbox = Rc::<Outbox>::default();
        let connection = Self {
            sender,
            messages: messages.max_frame_size(limit.as_usize().min(MAX_FRAGMENT_BYTES)),
            outbox: outbox.clone(),
            limit,
            has_subprotocol: response.headers().contains_key(header::SEC_WEBSOCKET_PROTOCOL),
            message: PartialMessage::default(),
            closing: false,
        };
        Ok((response.map_body(|_, frames| BoxBody::new(Frames { frames, ended: false, outbox })), connection))
    }

    pub fn has_subprotocol(&self) -> bool {
        self.has_subprotocol
    }

    /// Returns how many bytes of output the next message may hold, or 0 if none may be sent now.
    pub fn room(&self) -> usize {
        if self.closing || !self.outbox.has_room() { 0 } else { self.outbox.batch_size.get().bytes() }
    }

    /// Whether our close frame is on its way.
    pub fn is_closing(&self) -> bool {
        self.closing
    }

    pub async fn text(&mut self, text: String) {
        self.send(text.len(), Message::Text(text.into())).await;
    }

    pub async fn binary(&mut self, bytes: Vec<u8>) {
        self.send(bytes.len(), Message::Binary(bytes.into())).await;
    }

    pub async fn ping(&mut self) {
        self.send_unless_congested(Message::Ping(Bytes::new())).await;
    }

    /// Sends a close frame. The connection stays open until it is dropped, so that the client can answer.
    pub async fn close(&mut self, reason: CloseReason) {
        self.send(0, Message::Close(Some(reason))).await;
        self.closing = true;
    }

    /// Closes, and reads on for a moment: a socket that ends with unread bytes is reset, and the
    /// client may then never see the reason.
    pub async fn close_and_linger(mut self, reason: CloseReason) {
        self.close(reason).await;
        let answered = async { while !matches!(self.next(true).await, Incoming::Closed | Incoming::Dropped) {} };
        let _ = timeout(LINGER_TIMEOUT, answered).await;
    }

    async fn send_unless_congested(&mut self, message: Message) {
        if self.outbox.messages.get() < MAX_QUEUED_PINGS {
            self.send(0, message).await;
        }
    }

    /// Queues a message. A failure shows in `next`.
    async fn send(&mut self, size: usize, message: Message) {
        if !self.closing {
            self.outbox.bytes.update(|bytes| bytes + size);
            self.outbox.messages.update(|messages| messages + 1);
            if !self.outbox.has_room() && self.outbox.full_since.get().is_none() {
                self.outbox.full_since.set(Some(Instant::now()));
            }
            let _ = unconstrained(self.sender.feed(message)).await;
        }
    }

    /// Waits for the next event. Unless `read` is set, the client's messages stay in the kernel. Cancel-safe.
    pub async fn next(&mut self, read: bool) -> Incoming {
        loop {
            let message = tokio::select! {
                biased;
                message = self.messages.recv(), if read || self.outbox.gone.get() => message,
                () = self.outbox.changed.notified() => return Incoming::Progress,
            };
            return match message {
                None => Incoming::Dropped,
                Some(Ok(Message::Text(text))) => self.begin_message(true, text.into_bytes(), true),
                Some(Ok(Message::Binary(bytes))) => self.begin_message(false, bytes, true),
                Some(Ok(Message::Continuation(fragment))) => match fragment {
                    Item::FirstText(bytes) => self.begin_message(true, bytes, false),
                    Item::FirstBinary(bytes) => self.begin_message(false, bytes, false),
                    Item::Continue(bytes) => self.continue_message(bytes, false),
                    Item::Last(bytes) => self.continue_message(bytes, true),
                },
                Some(Ok(Message::Ping(bytes))) => {
                    self.send_unless_congested(Message::Pong(bytes)).await;
                    Incoming::Progress
                }
                Some(Ok(Message::Pong(_) | Message::Nop)) => Incoming::Progress,
                Some(Ok(Message::Close(_))) => Incoming::Closed,
                // The end of the connection is reported before the frames that came with it.
                Some(Err(ProtocolError::Io(error))) if error.get_ref().is_some_and(|e| e.is::<PayloadError>()) => {
                    continue;
                }
                // The parser stays at a bad frame, also at one whose length overflows, so reading on would spin.
                Some(Err(_)) if self.closing => Incoming::Dropped,
                Some(Err(ProtocolError::Overflow)) => self.too_large(),
                Some(Err(error)) => Incoming::Refused((CloseCode::Protocol, error.to_string()).into()),
            };
        }
    }

    fn begin_message(&mut self, is_text: bool, bytes: Bytes, is_last: bool) -> Incoming {
        self.message = PartialMessage { is_text, ..PartialMessage::default() };
        self.continue_message(bytes, is_last)
    }

    fn continue_message(&mut self, bytes: Bytes, is_last: bool) -> Incoming {
        let PartialMessage { is_text, length: offset, .. } = self.message;
        self.message.length += bytes.len();
        if self.message.length > self.limit.as_usize() {
            return self.too_large();
        }
        if is_text && !self.message.continues_utf8(&bytes, is_last) {
            return Incoming::Refused((CloseCode::Protocol, "a text message must be UTF-8").into());
        }
        Incoming::Data(Fragment { is_text, offset, bytes, is_last })
    }

    fn too_large(&self) -> Incoming {
        Incoming::Refused(
            (CloseCode::Size, format!("a message has more bytes than the limit of {}", self.limit)).into(),
        )
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.outbox.released.set(true);
        if let Some(waker) = self.outbox.body_waker.take() {
            waker.wake();
        }
    }
}

/// The response's body. actix-web asks it for more only as the client takes what was sent.
struct Frames {
    frames: BoxBody,
    ended: bool,
    outbox: Rc<Outbox>,
}

impl MessageBody for Frames {
    type Error = Box<dyn std::error::Error>;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        if !self.ended {
            // Without tokio's cooperative budget, one poll takes everything that is queued.
            let frames = unconstrained(poll_fn(|cx| Pin::new(&mut self.frames).poll_next(cx)));
            let frames = ready!(pin!(frames).poll(cx));
            self.outbox.emptied();
            match frames {
                None => self.ended = true,
                frames => return Poll::Ready(frames),
            }
        }
        if self.outbox.released.get() {
            return Poll::Ready(None);
        }
        self.outbox.body_waker.set(Some(cx.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Frames {
    fn drop(&mut self) {
        self.outbox.gone.set(true);
        self.outbox.changed.notify_one();
    }
}
