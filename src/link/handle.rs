//! Opening and closing a link.

use std::{fmt, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
};

use super::{
    driver,
    error::{LinkError, OldAgent},
    state::Shared,
    transport::Writer,
};
use crate::wire::{Features, Hello, ToAgent};

/// What a link must know about the stream that carries it.
#[derive(Clone, Debug, Default)]
pub struct LinkOptions {
    /// The stream holds back the rest of a frame until bytes travel the other way.
    pub filler: bool,
}

/// A connection to one runner's agent. It closes when the last clone and the last request are gone.
#[derive(Clone)]
pub struct Link(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    /// The greeting that the server answered with.
    agreed: Hello,
    carries_descriptors: bool,
}

impl Owner {
    fn close(&self) {
        self.shared.end(LinkError::Broken("the server closed it".into()));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.close();
    }
}

impl Link {
    /// Shakes hands, within a deadline. From then on a task of the link's own serves the stream.
    pub async fn open(
        mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        options: LinkOptions,
    ) -> Result<Link, LinkError> {
        let agreed = driver::shake_hands(&mut stream, options.filler).await?;
        let (reader, writer) = tokio::io::split(stream);
        Ok(Self::serve(reader, writer, agreed))
    }

    /// Like `open`, for a socket with the agent itself at its other end. Steps can then be given descriptors.
    pub async fn open_direct(mut socket: UnixStream) -> Result<Link, LinkError> {
        let agreed = driver::shake_hands(&mut socket, false).await?;
        let (reader, writer) = socket.into_split();
        Ok(Self::serve(reader, writer, agreed))
    }

    fn serve<W: Writer + 'static>(reader: impl AsyncRead + Send + Unpin + 'static, writer: W, agreed: Hello) -> Link {
        let shared = Arc::new(Shared::new());
        tokio::spawn(driver::run(reader, writer, shared.clone(), agreed.filler));
        Link(Arc::new(Owner { shared, agreed, carries_descriptors: W::CARRIES_DESCRIPTORS }))
    }

    /// Whether a step's stdin and stdout can be descriptors of the server's.
    pub fn carries_descriptors(&self) -> bool {
        self.0.carries_descriptors && self.supports(Features::DESCRIPTORS)
    }

    /// Resolves when the link has ended. Cancel-safe.
    pub async fn closed(&self) -> LinkError {
        self.shared().ended().await
    }

    /// Why the link has ended, if it has.
    pub fn error(&self) -> Option<LinkError> {
        self.shared().error()
    }

    /// Ends the link and every request on it.
    pub fn close(&self) {
        self.0.close();
    }

    /// A held sandbox does not end by itself when no server is connected.
    pub fn set_held(&self, held: bool) {
        self.shared().send(0, &ToAgent::Hold(held));
    }

    /// The version of the protocol that the agent speaks. A runner keeps its agent through an upgrade.
    pub fn version(&self) -> u32 {
        self.0.agreed.version
    }

    pub(super) fn supports(&self, features: Features) -> bool {
        self.0.agreed.features.contains(features)
    }

    /// Fails unless the agent has `features`. `purpose` completes "it cannot …".
    pub(super) fn require(&self, features: Features, purpose: &'static str) -> Result<(), OldAgent> {
        if self.supports(features) { Ok(()) } else { Err(OldAgent { version: self.version(), purpose }) }
    }

    pub(super) fn needs_filler(&self) -> bool {
        self.0.agreed.filler
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }
}

/// Clones of one link are equal.
impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Link {}

impl fmt::Debug for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Link").field("error", &self.error()).finish()
    }
}
