//! Why an image cannot be had.

use std::{fmt::Display, io};

/// Why an image cannot be had, classed by what the caller does next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    /// The name, the image or the settings are at fault: the same call would fail again.
    #[error("{0}")]
    Rejected(String),
    /// The registry did not answer properly: try again.
    #[error("{0}")]
    Unreachable(String),
    /// This machine could not store the image.
    #[error("{0}")]
    Storage(String),
}

impl ImageError {
    /// Puts `subject` before the message.
    pub(super) fn about(mut self, subject: impl Display) -> Self {
        let (Self::Rejected(text) | Self::Unreachable(text) | Self::Storage(text)) = &mut self;
        *text = format!("{subject}: {text}");
        self
    }
}

impl From<io::Error> for ImageError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Storage(format!("the image store failed: {error}")))
    }
}

pub type Result<T> = std::result::Result<T, ImageError>;

pub fn rejected(text: impl Into<String>) -> ImageError {
    ImageError::Rejected(text.into())
}

/// Blames a failed read on the image, unless the reader itself gave an `ImageError`.
pub fn damaged(error: io::Error) -> ImageError {
    let cause = |error: io::Error| shown(error.to_string().as_bytes());
    error.downcast().unwrap_or_else(|error| rejected(format!("it is not a sound tar archive: {}", cause(error))))
}

/// Shortens and quotes text from an image, so that it is fit for a message.
pub fn shown(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(200)]))
}

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ImageError::Storage(error.to_string()))?
}
