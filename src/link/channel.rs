//! One request on a link, from its reader's side.

use std::{
    future::poll_fn,
    os::fd::OwnedFd,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::sync::{Semaphore, mpsc};

use super::{error::LinkError, handle::Link, state::Event};
use crate::wire::{self, Request, ToAgent};

/// The window doubles as output is read, up to this: only a busy channel can hold much memory.
const MAX_WINDOW: usize = 512 << 10;
/// How long a request that should be making progress may be silent.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

/// An open request. Dropping it cancels the request.
pub struct Channel {
    pub link: Link,
    pub id: u32,
    pub input_credit: Arc<Semaphore>,
    events: mpsc::UnboundedReceiver<Event>,
    window: usize,
    max_window: usize,
    /// The output that was read, and not yet given back as credit.
    consumed: usize,
}

impl Channel {
    /// Sends the request. `size` is the length of the request's texts.
    pub async fn open(link: &Link, request: Request, size: usize) -> Result<Self, LinkError> {
        Self::open_with(link, request, size, Vec::new()).await
    }

    /// Like `open`, with the descriptors that the request names.
    pub async fn open_with(
        link: &Link,
        request: Request,
        size: usize,
        descriptors: Vec<Arc<OwnedFd>>,
    ) -> Result<Self, LinkError> {
        let (id, events, input_credit) = link.shared().open(request, size, descriptors).await?;
        Ok(Self {
            link: link.clone(),
            id,
            input_credit,
            events,
            window: wire::OUTPUT_WINDOW,
            max_window: MAX_WINDOW,
            consumed: 0,
        })
    }

    /// Sets the size that the window grows or shrinks to, between its first size and its largest.
    pub fn limit_window(&mut self, bytes: usize) {
        self.max_window = bytes.clamp(wire::OUTPUT_WINDOW, MAX_WINDOW);
    }

    /// Waits for the next event, and returns credit for output. Cancel-safe.
    pub async fn next(&mut self) -> Result<Event, LinkError> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, LinkError>> {
        let event = ready!(self.events.poll_recv(cx)).ok_or_else(|| self.link.shared().cause())?;
        if let Some(cost) = event.cost() {
            self.consumed += cost;
            if self.consumed >= self.window / 4 {
                // Credit cannot be taken back, so the window shrinks only by what was read.
                let outstanding = self.window - self.consumed;
                self.window = (self.window + self.consumed).min(self.max_window).max(outstanding);
                if self.window > outstanding {
                    self.link.shared().send(self.id, &ToAgent::Credit((self.window - outstanding) as u32));
                }
                self.consumed = 0;
            }
        }
        Poll::Ready(Ok(event))
    }

    /// Like `next`, but silence ends the link.
    pub async fn next_in_time(&mut self) -> Result<Event, LinkError> {
        tokio::time::timeout(PROGRESS_TIMEOUT, self.next()).await.unwrap_or_else(|_| {
            let cause = format!("a request made no progress for {} s", PROGRESS_TIMEOUT.as_secs());
            Err(self.link.shared().end(LinkError::Broken(cause)))
        })
    }

    /// Ends the link for a broken rule.
    pub fn fault(&self, rule: impl ToString) -> LinkError {
        self.link.shared().end(LinkError::Fault(rule.to_string()))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.events.close();
        self.link.shared().send(self.id, &ToAgent::Cancel);
    }
}
