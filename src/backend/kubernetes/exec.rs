//! A process in a pod, as a byte stream.
//!
//! Each WebSocket message starts with its channel's number. kube's own reader would copy the bytes
//! through pipes and a task, and could not tell why a process did not start.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use http::Method;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        protocol::{Role, WebSocketConfig},
    },
};

use super::{
    client::{self, Api, Priority},
    error::ApiError,
    objects::CONTAINER,
};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STATUS: u8 = 3;
const MAX_WRITE_BYTES: usize = 128 << 10;

trait Socket:
    Stream<Item = tungstenite::Result<Message>> + Sink<Message, Error = tungstenite::Error> + Send + Unpin
{
}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for WebSocketStream<T> {}

/// Reads the process's stdout and writes its stdin. Writes are buffered until a flush.
pub struct Exec {
    socket: Box<dyn Socket>,
    unread: Bytes,
    ended: bool,
}

impl Exec {
    pub async fn open(api: &Api, pod: &str, command: &[impl AsRef<str>]) -> Result<Self, ApiError> {
        let mut query = vec![("container", CONTAINER), ("stdin", "true"), ("stdout", "true")];
        query.extend(command.iter().map(|word| ("command", word.as_ref())));
        let path = api.path(&format!("pods/{pod}/exec?{}", client::encode(&query)));
        let request = client::request(Method::GET, &path, None)?;
        let connection =
            api.send_raw(Priority::Normal, request, |client, request| Box::pin(client.connect(request))).await?;
        // Nothing has been read yet. The default buffer of 128 KiB is too much for thousands of idle runners.
        let config = WebSocketConfig::default().read_buffer_size(16 << 10).max_message_size(Some(4 << 20));
        let socket =
            WebSocketStream::from_raw_socket(connection.into_stream().into_inner(), Role::Client, Some(config));
        Ok(Self { socket: Box::new(socket.await), unread: Bytes::new(), ended: false })
    }
}

/// Reads the session's final status. It is an error unless the process ran, whatever its exit code.
fn outcome(status: &[u8]) -> io::Result<()> {
    let status: serde_json::Value = serde_json::from_slice(status)?;
    if status["status"] == "Success" || status["reason"] == "NonZeroExitCode" {
        Ok(())
    } else {
        Err(io::Error::other(status["message"].as_str().unwrap_or("the exec failed").to_owned()))
    }
}

impl AsyncRead for Exec {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() && !self.ended {
            match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(io::Error::other)? {
                None | Some(Message::Close(_)) => self.ended = true,
                Some(Message::Binary(message)) => match &message[..] {
                    [STDOUT, ..] => self.unread = message.slice(1..),
                    [STATUS, status @ ..] if !status.is_empty() => {
                        self.ended = true;
                        outcome(status)?;
                    }
                    _ => {}
                },
                Some(_) => {}
            }
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Exec {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let bytes = &bytes[..bytes.len().min(MAX_WRITE_BYTES)];
        self.socket.start_send_unpin(Message::binary([&[STDIN], bytes].concat())).map_err(io::Error::other)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}
