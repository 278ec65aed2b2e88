//! A `tidepool.v1` client that talks to `cat` without a pause, and resumes as the manual says, whatever fails.
//!
//! The engines' suites and the soak include this file too.

use std::{cell::Cell, collections::VecDeque, time::Duration};

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::support::{Api, Runner, WebSocket, connect, eventually, in_time};

/// The input that may be on its way, so that every buffer holds some when a fault strikes.
const WINDOW: u64 = 700 << 10;

/// The byte at an offset, of the input and so of the output. It repeats only after every buffer's size.
fn byte_at(offset: u64) -> u8 {
    (offset.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

pub struct Conversation {
    /// The server to resume at.
    pub api: Api,
    /// The wait after each message of input.
    pub pause: Duration,
    pub connections: u32,
    /// The URL from its path on.
    path: String,
    socket: Option<WebSocket>,
    random: fastrand::Rng,
    /// Where the messages end that the server may still ask for, after the offset at which the first begins.
    boundaries: VecDeque<u64>,
    /// The input that the server has acknowledged, and that a real client would have forgotten.
    forgotten: u64,
    /// The input that was sent on this connection, or had arrived before.
    sent: u64,
    received: u64,
}

fn path_of(url: &str) -> String {
    url[url.find("/api/v1/").expect("a socket's URL")..].into()
}

impl Conversation {
    pub async fn start(runner: &Runner) -> Self {
        let url = runner.execute(json!({"command": "cat", "tty": false})).await.url;
        Self::open(&runner.api, &url).await.expect("the socket opens")
    }

    /// `url` must start `cat` on pipes. Returns `None` if it could not be opened.
    pub async fn open(api: &Api, url: &str) -> Option<Self> {
        let mut conversation = Self {
            api: api.clone(),
            pause: Duration::ZERO,
            connections: 0,
            path: path_of(url),
            socket: None,
            random: fastrand::Rng::with_seed(1),
            boundaries: [0].into(),
            forgotten: 0,
            sent: 0,
            received: 0,
        };
        conversation.connect().await.ok().map(|()| conversation)
    }

    async fn connect(&mut self) -> Result<(), Error> {
        let url =
            format!("ws://{}{}&offset={}&stdinAcks=true&resumes=true", self.api.address(), self.path, self.received);
        let mut socket = connect(&url, Some("tidepool.v1")).await?;
        let Message::Text(start) = in_time("the start", socket.next()).await.ok_or(Error::ConnectionClosed)?? else {
            return Err(Error::ConnectionClosed);
        };
        let start: Value = serde_json::from_str(&start).unwrap();
        self.sent = start["stdinOffset"].as_u64().expect("a stdinOffset");
        assert!(self.sent >= self.forgotten, "it asks for input at {} that it acknowledged", self.sent);
        assert!(self.boundaries.contains(&self.sent), "{} is not the end of a message", self.sent);
        self.forget(self.sent);
        self.path = path_of(start["resumeUrl"].as_str().expect("a resumeUrl"));
        self.socket = Some(socket);
        self.connections += 1;
        Ok(())
    }

    fn forget(&mut self, offset: u64) {
        self.forgotten = self.forgotten.max(offset);
        while self.boundaries.get(1).is_some_and(|end| *end <= offset) {
            self.boundaries.pop_front();
        }
    }

    /// The end of all input so far.
    fn written(&self) -> u64 {
        *self.boundaries.back().unwrap()
    }

    /// Resumes if need be, sends a message if there is one and room for it, or else reads one. With `more` it makes
    /// new input. Returns the exit message once it has come, or the status with which a resume was refused for good.
    async fn step(&mut self, more: bool) -> Result<Option<Value>, u16> {
        if self.socket.is_none() {
            let resumed = eventually("the socket resumes", async || match self.connect().await {
                Err(Error::Http(answer)) if answer.status().is_client_error() => Ok(Err(answer.status().as_u16())),
                other => other.map(Ok),
            });
            resumed.await?;
        }
        if more && self.sent == self.written() && self.sent - self.received.min(self.sent) < WINDOW {
            let length = if self.random.u8(..4) == 0 { self.random.u64(1..100_000) } else { self.random.u64(1..50) };
            self.boundaries.push_back(self.sent + length);
        }
        let socket = self.socket.as_mut().unwrap();
        if let Some(end) = self.boundaries.iter().copied().find(|end| *end > self.sent) {
            let message: Vec<u8> = [0].into_iter().chain((self.sent..end).map(byte_at)).collect();
            self.sent = end;
            if socket.send(Message::binary(message)).await.is_err() {
                self.socket = None;
            }
            if !self.pause.is_zero() {
                tokio::time::sleep(self.pause).await;
            }
            return Ok(None);
        }
        if !more {
            _ = socket.send(Message::text(r#"{"type":"eof"}"#)).await;
        }
        match in_time("a message on the socket", socket.next()).await {
            Some(Ok(Message::Binary(bytes))) => {
                let is_right =
                    bytes[0] == 1 && (self.received..).zip(&bytes[1..]).all(|(at, byte)| *byte == byte_at(at));
                assert!(is_right, "wrong output after {} bytes, on connection {}", self.received, self.connections);
                self.received += bytes.len() as u64 - 1;
                _ = socket.send(Message::text(json!({"type": "ack", "offset": self.received}).to_string())).await;
            }
            Some(Ok(Message::Text(text))) => match serde_json::from_str::<Value>(&text).unwrap() {
                ack if ack["type"] == "ack" => self.forget(ack["stdinOffset"].as_u64().unwrap()),
                exit => return Ok(Some(exit)),
            },
            Some(Ok(Message::Close(frame))) => {
                assert_eq!(frame.as_ref().map(|frame| u16::from(frame.code)), Some(1012), "{frame:?}");
                self.socket = None;
            }
            Some(Ok(_)) => {}
            None | Some(Err(_)) => self.socket = None,
        }
        Ok(None)
    }

    /// Talks for as long as `goes_on` says. Fails with a description if the program ends meanwhile.
    pub async fn talk_while(&mut self, goes_on: impl Fn(&Self) -> bool) -> Result<(), String> {
        while goes_on(self) {
            match self.step(true).await {
                Ok(None) => tokio::task::yield_now().await,
                end => return Err(format!("{end:?} after {} bytes", self.received)),
            }
        }
        Ok(())
    }

    /// Talks until several windows more have come back.
    pub async fn talk(&mut self) {
        let until = self.received + 3 * WINDOW;
        self.talk_while(|conversation| conversation.received < until).await.expect("the program goes on");
    }

    /// Talks before, during and after `fault`.
    pub async fn through(&mut self, fault: impl Future<Output = ()>) {
        self.talk().await;
        let is_over = Cell::new(false);
        let (talked, ()) = tokio::join!(self.talk_while(|_| !is_over.get()), async {
            fault.await;
            is_over.set(true);
        });
        talked.expect("the program goes on");
        self.talk().await;
    }

    /// Ends the input. The program must then have given back every byte, once.
    pub async fn finish(mut self) -> Result<(), String> {
        loop {
            match self.step(false).await {
                Ok(None) => {}
                Ok(Some(exit)) if exit["exitCode"] == 0 => break,
                end => return Err(format!("{end:?} after {} bytes", self.received)),
            }
        }
        assert_eq!(self.received, self.written());
        _ = self.socket.take().unwrap().close(None).await;
        Ok(())
    }
}
