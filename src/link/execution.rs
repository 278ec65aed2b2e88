//! Running a command.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{
    Link, LinkError,
    channel::Channel,
    state::{Event, Shared},
};
use crate::wire::{self, Command, Exit, Request, Stream, TerminalSize, ToAgent};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// Last, after all output.
    End(Result<Exit, LinkError>),
}

/// Dropping it kills the tree.
pub struct Execution {
    /// `None` once all output has been read.
    channel: Option<Channel>,
    control: Control,
    exit: Option<Result<Exit, LinkError>>,
}

/// Every call is harmless after the execution's end.
#[derive(Clone)]
pub struct Control {
    shared: Arc<Shared>,
    channel: u32,
    credit: Arc<Semaphore>,
}

/// A larger command is not worth sending twice.
const MAX_FORESEEN: usize = 4 << 10;

/// Allows for the lengths and the other fields that are encoded beside the texts.
fn size_of(command: &Command) -> usize {
    command.line.len() + command.env.iter().map(|(name, value)| name.len() + value.len() + 6).sum::<usize>() + 64
}

impl Link {
    /// Lets the agent get ready for an `execute` that may follow. Nothing runs before that.
    pub fn prefork(&self, command: &Command) {
        // A stream that needs filler would hold the request back behind this, which has no answer.
        if !self.0.options.filler && size_of(command) <= MAX_FORESEEN {
            self.shared().send_if_quiet(|out| wire::put_message(out, 0, &ToAgent::Prefork(command.clone())));
        }
    }

    /// Does not wait for the agent: a command that cannot start ends with `NotStarted`.
    pub async fn execute(&self, command: Command) -> Result<Execution, LinkError> {
        let size = size_of(&command);
        let shared = self.shared().clone();
        if size > wire::MAX_REQUEST {
            let cause = format!("the command and its variables exceed {} bytes", wire::MAX_REQUEST);
            let control = Control { shared, channel: 0, credit: Arc::new(Semaphore::new(0)) };
            control.credit.close();
            return Ok(Execution { channel: None, control, exit: Some(Ok(Exit::not_started(cause))) });
        }
        let channel = Channel::open(self, Request::Execute(command), size).await?;
        let control = Control { shared, channel: channel.id, credit: channel.input_credit.clone() };
        Ok(Execution { channel: Some(channel), control, exit: None })
    }
}

impl Execution {
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Cancel-safe. The program may write more as its output is read. `End` repeats if asked again.
    pub async fn next(&mut self) -> Output {
        while let Some(channel) = &mut self.channel {
            match if self.exit.is_some() { channel.next_soon().await } else { channel.next().await } {
                Ok(Event::Data(Stream::Stderr, bytes)) => return Output::Stderr(bytes),
                Ok(Event::Data(_, bytes)) => return Output::Stdout(bytes),
                Ok(Event::Exited(exit)) => self.exit = Some(Ok(exit)),
                Ok(Event::Finished(_)) => self.channel = None,
                // An exit without all of its output is no result.
                Err(error) => (self.channel, self.exit) = (None, Some(Err(error))),
            }
        }
        Output::End(self.exit.clone().unwrap_or_else(|| Err(self.control.shared.cause())))
    }
}

impl Control {
    /// Waits while the program does not read. If dropped midway, a prefix of `bytes` was sent.
    pub async fn input(&self, bytes: Bytes) {
        for chunk in bytes.chunks(wire::INPUT_STEP) {
            let Ok(credit) = self.credit.acquire_many(chunk.len() as u32).await else { return };
            if self.shared.send_input(self.channel, chunk).await.is_err() {
                return;
            }
            credit.forget();
        }
    }

    /// Takes effect after the input that has been sent.
    pub fn end_input(&self) {
        self.send(ToAgent::EndInput);
    }

    pub fn resize(&self, size: TerminalSize) {
        self.send(ToAgent::Resize(size));
    }

    /// Signals the foreground process group.
    pub fn signal(&self, signal: i32) {
        self.send(ToAgent::Signal(signal));
    }

    /// Kills the whole tree. What it had written is still delivered.
    pub fn kill(&self) {
        self.send(ToAgent::Kill);
    }

    fn send(&self, message: ToAgent) {
        if !self.credit.is_closed() {
            self.shared.send(self.channel, &message);
        }
    }
}
