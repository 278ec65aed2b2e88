//! Running a command.

use std::{os::fd::OwnedFd, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{
    channel::Channel,
    error::LinkError,
    handle::Link,
    state::{Event, Shared},
};
use crate::wire::{self, Command, Exit, Finding, Request, Stream, TerminalSize, ToAgent};

/// What an execution yields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The exit, which comes after all output.
    End(Result<Exit, LinkError>),
}

/// A command that runs in a runner. Dropping it kills the command's process tree.
pub struct Execution {
    /// `None` once all output has been read.
    channel: Option<Channel>,
    control: Control,
    exit: Option<Result<Exit, LinkError>>,
    /// What the agent reported beside the exit.
    pub(super) findings: Vec<Finding>,
    /// Where the next output lies, if a watcher has missed some.
    skipped_to: Option<u64>,
}

/// Sends input and signals to an execution. Every call is harmless after its end.
#[derive(Clone)]
pub struct Control {
    shared: Arc<Shared>,
    channel: u32,
    credit: Arc<Semaphore>,
}

/// A larger command is not worth sending twice.
const MAX_PREFORK_SIZE: usize = 4 << 10;

/// An upper bound for the encoded size of a command.
pub(super) fn size_of(command: &Command) -> usize {
    command.line.len() + command.env.iter().map(|(name, value)| name.len() + value.len() + 6).sum::<usize>() + 192
}

fn size_of_option(option: &wire::ExecOption) -> usize {
    let texts = match option {
        wire::ExecOption::GuardFiles(paths) | wire::ExecOption::MeasureFiles(paths) => paths,
        wire::ExecOption::Directory(path) => std::slice::from_ref(path),
        _ => &[],
    };
    texts.iter().map(|text| text.len() + 3).sum::<usize>() + 24
}

impl Link {
    /// Lets the agent get ready for an `execute` that may follow. Nothing runs before that.
    pub fn prefork(&self, command: &Command) {
        self.announce(command, ToAgent::Prefork);
    }

    /// Like `prefork`, for a kept execution that merges its output.
    pub fn prefork_merged(&self, command: &Command) {
        if self.supports(wire::Features::KEPT) {
            self.announce(command, ToAgent::PreforkMerged);
        }
    }

    fn announce(&self, command: &Command, message: fn(Command) -> ToAgent) {
        // A stream that needs filler would hold the request back behind this, which has no answer.
        if !self.needs_filler() && size_of(command) <= MAX_PREFORK_SIZE {
            self.shared().send_if_quiet(|out| wire::put_message(out, 0, &message(command.clone())));
        }
    }

    /// Starts a command without waiting for the agent: one that cannot start ends with `NotStarted`.
    pub async fn execute(&self, command: Command) -> Result<Execution, LinkError> {
        let size = size_of(&command);
        self.open_execution(Request::Execute(command), size, Vec::new()).await
    }

    pub(super) async fn execute_with(
        &self,
        command: Command,
        options: Vec<wire::ExecOption>,
        descriptors: Vec<Arc<OwnedFd>>,
    ) -> Result<Execution, LinkError> {
        let size = size_of(&command) + options.iter().map(size_of_option).sum::<usize>();
        self.open_execution(Request::ExecuteWith(command, options), size, descriptors).await
    }

    pub(super) async fn open_execution(
        &self,
        request: Request,
        size: usize,
        descriptors: Vec<Arc<OwnedFd>>,
    ) -> Result<Execution, LinkError> {
        let shared = self.shared().clone();
        if size > wire::MAX_REQUEST {
            let cause = format!("the command and its variables exceed {} bytes", wire::MAX_REQUEST);
            let control = Control { shared, channel: 0, credit: Arc::new(Semaphore::new(0)) };
            control.credit.close();
            return Ok(Execution {
                channel: None,
                control,
                exit: Some(Ok(Exit::not_started(cause))),
                findings: Vec::new(),
                skipped_to: None,
            });
        }
        Ok(Execution::on(Channel::open_with(self, request, size, descriptors).await?))
    }
}

impl Execution {
    pub(super) fn on(channel: Channel) -> Self {
        Self {
            control: Control::of(&channel),
            channel: Some(channel),
            exit: None,
            findings: Vec::new(),
            skipped_to: None,
        }
    }

    /// The offset of the output that `next` has just returned, if a watcher has missed what came before it.
    pub fn take_skip(&mut self) -> Option<u64> {
        self.skipped_to.take()
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Bounds the output that the agent may send before it is read, to about `bytes`.
    pub fn limit_window(&mut self, bytes: usize) {
        if let Some(channel) = &mut self.channel {
            channel.limit_window(bytes);
        }
    }

    /// Waits for output, which lets the program write more. `End` repeats if asked again. Cancel-safe.
    pub async fn next(&mut self) -> Output {
        while let Some(channel) = &mut self.channel {
            match if self.exit.is_some() { channel.next_in_time().await } else { channel.next().await } {
                Ok(Event::Data(Stream::Stderr, bytes)) => return Output::Stderr(bytes),
                Ok(Event::Data(_, bytes)) => return Output::Stdout(bytes),
                Ok(Event::Exited(exit, findings)) => {
                    self.exit = Some(Ok(exit));
                    self.findings = findings;
                }
                Ok(Event::Skipped(offset)) => self.skipped_to = Some(offset),
                Ok(_) => self.channel = None,
                // An exit without all of its output is no result.
                Err(error) => {
                    self.channel = None;
                    self.exit = Some(Err(error));
                }
            }
        }
        Output::End(self.exit.clone().unwrap_or_else(|| Err(self.control.shared.cause())))
    }
}

impl Control {
    pub(super) fn of(channel: &Channel) -> Self {
        Self { shared: channel.link.shared().clone(), channel: channel.id, credit: channel.input_credit.clone() }
    }

    /// Sends input, and waits while the program does not read. If dropped midway, a prefix of `bytes` was sent.
    pub async fn input(&self, bytes: Bytes) {
        self.marked_input(bytes, None).await;
    }

    /// Like `input`. With its last byte, a kept execution's agent gets `mark`: the offset at which a later server
    /// resumes this viewer's input.
    pub async fn marked_input(&self, bytes: Bytes, mark: Option<u64>) {
        let mut left = bytes.len();
        for chunk in bytes.chunks(wire::INPUT_STEP) {
            left -= chunk.len();
            let Ok(credit) = self.credit.acquire_many(chunk.len() as u32).await else { return };
            if self.shared.send_input(self.channel, chunk, mark.filter(|_| left == 0)).await.is_err() {
                return;
            }
            credit.forget();
        }
    }

    /// Sends a mark for input that has all been sent.
    pub fn mark_input(&self, mark: u64) {
        self.send(ToAgent::MarkInput(mark));
    }

    /// Resolves once a kept execution's agent has all that was sent before this call, or the program has ended.
    pub fn sync(&self) -> impl Future<Output = Result<(), LinkError>> + use<> {
        let (shared, answer) = (self.shared.clone(), self.shared.sync(self.channel));
        async move { answer.await.or_else(|_| shared.error().map_or(Ok(()), Err)) }
    }

    /// Lets a kept execution's agent forget this viewer's output before `offset`.
    pub fn acknowledge(&self, offset: u64) {
        self.send(ToAgent::Acknowledge(offset));
    }

    /// Ends the input, after what has been sent.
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

    /// Whether the exit has arrived, or the link has ended. Output may still be unread.
    pub fn has_exited(&self) -> bool {
        self.credit.is_closed()
    }

    /// How long a step with `reports_busy_time` has run or waited for a core.
    pub fn busy_time(&self) -> Duration {
        self.shared.busy_time(self.channel).unwrap_or_default()
    }

    /// Tells a step with `max_excused` how long its partner has taken in all.
    pub fn excuse(&self, total: Duration) {
        self.send(ToAgent::Excuse(total));
    }

    fn send(&self, message: ToAgent) {
        if !self.credit.is_closed() {
            self.shared.send(self.channel, &message);
        }
    }
}
