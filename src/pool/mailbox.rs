//! The messages between the pool's handles and its task.

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tracing::Span;

use super::{
    guard::RunnerGuard,
    machine::{Event, Machine, Request, RequestId, TrialResult},
    types::{Claimed, PoolError},
};

/// What the task receives.
pub enum Message<L> {
    Ask(RequestId, Request, Requester<L>),
    Tell(Event),
    Read(Box<dyn FnOnce(&Machine) + Send>),
    /// Work that outlives its caller, but not this server's lead.
    Spawn(BoxFuture<'static, ()>),
    Stop,
}

/// Where a request's answer goes, and the trace that its calls join.
pub struct Requester<L> {
    pub reply: oneshot::Sender<Result<Reply<L>, PoolError>>,
    pub span: Span,
}

/// An answer whose drop gives back what it holds, so a caller may hang up at any moment.
pub enum Reply<L> {
    Done,
    Claimed(Claimed, OnDrop<L>),
    Entered(RunnerGuard<L>),
    Trial(TrialResult),
}

/// The sending end of the task's inbox. It is unbounded, since drops must be able to send; each
/// message stands for a request or call under way.
pub struct Mailbox<L>(mpsc::UnboundedSender<Message<L>>);

/// The receiving end of a `Mailbox`.
pub type Inbox<L> = mpsc::UnboundedReceiver<Message<L>>;

impl<L> Clone for Mailbox<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<L> Mailbox<L> {
    pub fn with_inbox() -> (Self, Inbox<L>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        (Self(sender), inbox)
    }

    /// Sends a message. Once the task has ended it is dropped, which its sender notices.
    pub fn send(&self, message: Message<L>) {
        drop(self.0.send(message));
    }

    pub fn tell(&self, event: Event) {
        self.send(Message::Tell(event));
    }

    pub fn on_drop(&self, event: Event) -> OnDrop<L> {
        OnDrop { mailbox: self.clone(), event: Some(Box::new(event)) }
    }
}

/// Sends an event when it is dropped, unless it was cancelled.
pub struct OnDrop<L> {
    mailbox: Mailbox<L>,
    event: Option<Box<Event>>,
}

impl<L> OnDrop<L> {
    pub fn cancel(mut self) {
        self.event = None;
    }
}

impl<L> Drop for OnDrop<L> {
    fn drop(&mut self) {
        if let Some(event) = self.event.take() {
            self.mailbox.tell(*event);
        }
    }
}
