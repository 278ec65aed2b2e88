//! The little that the pool needs of a link, so that the simulation can run without agents.

use std::any::Any;

use futures_util::FutureExt;
use tokio::net::UnixStream;

use crate::{
    backend::ByteStream,
    link::{Command, ExitReason, Link, LinkError, LinkOptions, Output},
};

/// The output of a command that is kept. The rest is dropped.
const MAX_OUTPUT: usize = 16 << 10;

/// A command that has ended.
pub struct Finished {
    pub reason: ExitReason,
    pub code: u8,
    /// The start of its stdout and stderr, in the order in which they arrived.
    pub output: Vec<u8>,
}

/// A link to a runner's agent.
pub trait AgentLink: Clone + Send + Sync + 'static {
    fn open(stream: Box<dyn ByteStream>, options: LinkOptions) -> impl Future<Output = Result<Self, LinkError>> + Send;

    /// Runs a command with no input until it ends.
    fn run(&self, command: Command) -> impl Future<Output = Result<Finished, LinkError>> + Send;

    fn closed(&self) -> impl Future<Output = LinkError> + Send;

    fn close(&self);

    fn set_held(&self, held: bool);

    /// Kills the executions that have outlived an earlier link.
    fn kill_kept(&self) {}

    fn is_open(&self) -> bool {
        tokio::task::coop::unconstrained(self.closed()).now_or_never().is_none()
    }
}

impl AgentLink for Link {
    async fn open(stream: Box<dyn ByteStream>, options: LinkOptions) -> Result<Self, LinkError> {
        // Only the local backend's stream is a Unix socket.
        if !(&*stream as &dyn Any).is::<UnixStream>() {
            return Self::open(stream, options).await;
        }
        Self::open_direct(*(stream as Box<dyn Any>).downcast().expect("its type was checked")).await
    }

    async fn run(&self, command: Command) -> Result<Finished, LinkError> {
        let mut execution = self.execute(command).await?;
        execution.control().end_input();
        let mut output = Vec::new();
        loop {
            match execution.next().await {
                Output::Stdout(bytes) | Output::Stderr(bytes) => {
                    output.extend(bytes.iter().take(MAX_OUTPUT - output.len()));
                }
                Output::End(exit) => return exit.map(|exit| Finished { reason: exit.reason, code: exit.code, output }),
            }
        }
    }

    async fn closed(&self) -> LinkError {
        self.closed().await
    }

    fn close(&self) {
        self.close();
    }

    fn set_held(&self, held: bool) {
        self.set_held(held);
    }

    fn kill_kept(&self) {
        self.kill_kept();
    }
}
