//! Holds large responses while clients take them, so that a slow client costs disk space and hardly any memory.
//!
//! A response is built in memory, under `limits.response_memory`. It then moves to a file without a name, under
//! `limits.response_disk`. If there is no room for the file, it keeps its memory, and further responses wait.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::{
    budget::{Exhausted, Reservation, SharedBudget},
    config::{DataDir, LimitSettings},
};

/// A response is sent in pieces of this size. One that is no larger is not worth a budget or a file.
pub const CHUNK_BYTES: usize = 64 << 10;

/// The memory and the disk space that all large responses share. It is cheap to clone.
#[derive(Clone)]
pub struct Spool(Arc<Inner>);

struct Inner {
    limits: LimitSettings,
    directory: PathBuf,
    memory: SharedBudget,
    disk: SharedBudget,
    /// The responses that several clients may be reading, by their names. The lock is held while one is built.
    named: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Weak<Content>>>>>,
}

/// No memory for a response came in time.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Busy(String);

/// The right to build one response.
pub struct Room {
    token: String,
    memory: Option<Reservation>,
}

/// A finished response. It is cheap to clone.
#[derive(Clone)]
pub struct Spooled(Arc<Content>);

enum Content {
    Memory { bytes: Bytes, _memory: Option<Reservation> },
    Disk { file: File, size: usize, _disk: Reservation },
}

impl Spool {
    pub fn new(limits: &LimitSettings, data: &DataDir) -> Self {
        Self(Arc::new(Inner {
            limits: limits.clone(),
            directory: data.path().to_owned(),
            memory: SharedBudget::new(limits.response_memory.max),
            disk: SharedBudget::new(limits.response_disk.max),
            named: Mutex::default(),
        }))
    }

    /// Waits for the memory to build a response for `token` from about `bytes` of data.
    pub async fn reserve(&self, token: &str, bytes: usize) -> Result<Room, Busy> {
        if bytes <= CHUNK_BYTES {
            return Ok(Room { token: token.into(), memory: None });
        }
        let LimitSettings { response_memory, request_time, .. } = &self.0.limits;
        // The data is there as it was read, as it was decoded, and as JSON, which can be longer.
        let memory = self.0.memory.reserve(token, 4 * bytes as u64, *request_time).await.map_err(|exhausted| {
            Busy(match exhausted {
                Exhausted::Share => {
                    format!("this token's other responses fill its half of the limit of {response_memory}")
                }
                Exhausted::Whole => format!("other responses fill the limit of {response_memory}"),
            })
        })?;
        Ok(Room { token: token.into(), memory: Some(memory) })
    }

    /// Keeps the response that was built in `room`, until its last clone is dropped.
    pub async fn keep(&self, room: Room, response: Vec<u8>) -> Spooled {
        let bytes = Bytes::from(response);
        if bytes.len() <= CHUNK_BYTES {
            return Spooled(Arc::new(Content::Memory { bytes, _memory: None }));
        }
        let inner = self.0.clone();
        let content = spawn_blocking(move || {
            inner.write(&room.token, &bytes).unwrap_or(Content::Memory { bytes, _memory: room.memory })
        });
        Spooled(Arc::new(content.await.expect("writing a file does not panic")))
    }

    /// Gives the response called `name` if someone is still reading it, and else the one that `build` makes.
    pub async fn share<E>(&self, name: String, build: impl Future<Output = Result<Spooled, E>>) -> Result<Spooled, E> {
        let slot = {
            let mut named = self.0.named.lock();
            named.retain(|_, slot| {
                Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|content| content.strong_count() > 0)
            });
            named.entry(name).or_default().clone()
        };
        let mut content = slot.lock().await;
        if let Some(content) = content.upgrade() {
            return Ok(Spooled(content));
        }
        let built = build.await?;
        *content = Arc::downgrade(&built.0);
        Ok(built)
    }
}

impl Inner {
    /// Writes a response to a file, if there is room for it. This blocks.
    fn write(&self, token: &str, bytes: &[u8]) -> Option<Content> {
        let size = bytes.len();
        let disk = self.disk.try_reserve(token, size as u64)?;
        if !crate::disk::has_room_for_buffer(&self.directory, size) {
            return None;
        }
        let mut file = tempfile::tempfile_in(&self.directory).ok()?;
        file.write_all(bytes).ok()?;
        Some(Content::Disk { file, size, _disk: disk })
    }
}

impl Spooled {
    pub fn size(&self) -> usize {
        match &*self.0 {
            Content::Memory { bytes, .. } => bytes.len(),
            Content::Disk { size, .. } => *size,
        }
    }

    /// The whole response, if it is a single chunk.
    pub fn whole(&self) -> Option<Bytes> {
        match &*self.0 {
            Content::Memory { bytes, .. } if bytes.len() <= CHUNK_BYTES => Some(bytes.clone()),
            _ => None,
        }
    }

    /// Reads the response from its start. A chunk is read only when it is asked for.
    pub fn chunks(self) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
        stream::try_unfold((self, 0), |(response, offset)| async move {
            let length = CHUNK_BYTES.min(response.size() - offset);
            if length == 0 {
                return Ok(None);
            }
            let content = response.0.clone();
            let chunk = match &*content {
                Content::Memory { .. } => content.read(offset, length)?,
                Content::Disk { .. } => spawn_blocking(move || content.read(offset, length)).await??,
            };
            io::Result::Ok(Some((chunk, (response, offset + length))))
        })
    }
}

impl Content {
    fn read(&self, offset: usize, length: usize) -> io::Result<Bytes> {
        match self {
            Self::Memory { bytes, .. } => Ok(bytes.slice(offset..offset + length)),
            Self::Disk { file, .. } => {
                let mut chunk = vec![0; length];
                file.read_exact_at(&mut chunk, offset as u64)?;
                Ok(chunk.into())
            }
        }
    }
}
