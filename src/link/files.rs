//! File operations.

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};

use super::{
    channel::Channel,
    error::{LinkError, OldAgent},
    handle::Link,
    state::Event,
};
use crate::wire::{self, Answer, Features, FileEntry, Frame, Query, Request, Stream, Target, ToAgent, WriteFailure};

/// Bounds a listing of few entries with very long names.
const MAX_LISTING_BYTES: usize = 64 << 20;

/// A file or directory to put into a runner.
#[derive(Clone, Debug, Default)]
pub struct Upload {
    /// A directory if it ends in `/`.
    pub path: String,
    pub content: Bytes,
    /// By default 0744 for a file and 1777 for a directory.
    pub mode: Option<u32>,
    /// It belongs to the learner and not to root, as do the parents that are made for it.
    pub for_learner: bool,
}

/// A file that is being read from a runner.
pub struct Download {
    pub size: u64,
    /// Exactly `size` bytes, or an error.
    pub body: BoxStream<'static, Result<Bytes, LinkError>>,
}

/// Why a file operation failed. CodeOcean looks for the quoted phrases in the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    /// The text contains `file not found or insufficient permissions`.
    #[error("{0}")]
    Unreadable(String),
    /// For a file that could not be written, the text contains `Cannot open: `.
    #[error("{0}")]
    Unwritable(String, WriteFailure),
    #[error("the listing has too many entries")]
    TooManyEntries,
    #[error(transparent)]
    Link(#[from] LinkError),
}

pub(super) fn unreadable(cause: &str) -> FileError {
    FileError::Unreadable(format!("file not found or insufficient permissions: {cause}"))
}

impl Link {
    /// Deletes, then copies. One path that fails does not stop the others.
    pub async fn update_files(&self, delete: Vec<String>, copy: Vec<Upload>) -> Result<(), FileError> {
        let mut update = self.begin_update().await?;
        for path in delete {
            update.delete(path).await?;
        }
        for Upload { path, content, mode, for_learner } in copy {
            update.create(path, mode, for_learner).await?;
            update.write(&content).await?;
        }
        update.commit().await
    }

    /// Like `update_files`, for content that comes piece by piece.
    pub async fn begin_update(&self) -> Result<Update, LinkError> {
        let channel = Channel::open(self, Request::Update, 0).await?;
        Ok(Update { channel, frames: Vec::new(), overlong: None, skips_content: false })
    }

    /// Lists a directory, or the one entry that `path` names, with the learner's or root's rights.
    pub async fn list_files(
        &self,
        path: &str,
        recursive: bool,
        privileged: bool,
        max_entries: usize,
    ) -> Result<Vec<FileEntry>, FileError> {
        self.list(Query::List { recursive, max_entries: max_entries as u64 }, path, privileged, max_entries).await
    }

    pub fn require_dot_files(&self) -> Result<(), OldAgent> {
        self.require(Features::ARCHIVES, "list dot files")
    }

    /// Like `list_files`, with dot files. It needs `require_dot_files`.
    pub async fn list_all_files(
        &self,
        path: &str,
        recursive: bool,
        privileged: bool,
        max_entries: usize,
    ) -> Result<Vec<FileEntry>, FileError> {
        self.list(Query::ListAll { recursive, max_entries: max_entries as u64 }, path, privileged, max_entries).await
    }

    async fn list(
        &self,
        query: Query,
        path: &str,
        privileged: bool,
        max_entries: usize,
    ) -> Result<Vec<FileEntry>, FileError> {
        let mut answers = Answers::ask(self, query, path, privileged).await?;
        let mut entries = Vec::new();
        loop {
            match answers.next().await? {
                Answer::Entry(entry) if entries.len() < max_entries && answers.received <= MAX_LISTING_BYTES => {
                    entries.push(entry);
                }
                Answer::Entry(_) | Answer::TooManyEntries => return Err(FileError::TooManyEntries),
                Answer::EndOfList => return Ok(entries),
                Answer::Refused(cause) => return Err(unreadable(&cause)),
                _ => return Err(answers.channel.fault("something else in place of a listing").into()),
            }
        }
    }

    /// Reads a regular file with the learner's or root's rights.
    pub async fn download(&self, path: &str, privileged: bool) -> Result<Download, FileError> {
        let mut answers = Answers::ask(self, Query::Read, path, privileged).await?;
        let size = match answers.next().await? {
            Answer::Content { size } => size,
            Answer::Refused(cause) => return Err(unreadable(&cause)),
            _ => return Err(answers.channel.fault("a listing in place of a file").into()),
        };
        let body = stream::try_unfold((answers, size), |(mut answers, left)| async move {
            let bytes = if !answers.buffer.is_empty() {
                answers.buffer.split().freeze()
            } else if left == 0 {
                return Ok(None);
            } else if let Event::Data(_, bytes) = answers.channel.next_in_time().await? {
                bytes
            } else {
                return Err(LinkError::Broken("the file shrank or became unreadable during its download".into()));
            };
            match left.checked_sub(bytes.len() as u64) {
                Some(left) => Ok(Some((bytes, (answers, left)))),
                None => Err(answers.channel.fault("a file longer than announced")),
            }
        });
        Ok(Download { size, body: body.boxed() })
    }

    /// Kills what is left running, and remembers the files as they are.
    pub async fn snapshot(&self) -> Result<(), FileError> {
        outcome(Channel::open(self, Request::Snapshot, 0).await?).await
    }

    /// Resets the runner to its snapshot: no process, IPC object, port in use or changed file is left.
    /// `Unwritable` means that this could not be done, so the next case needs a fresh runner.
    pub async fn restore(&self) -> Result<(), FileError> {
        outcome(Channel::open(self, Request::Restore, 0).await?).await
    }
}

pub(super) async fn outcome(mut channel: Channel) -> Result<(), FileError> {
    let last = channel.next_in_time().await?;
    conclude(&channel, last)
}

/// Reads the event with which a channel that writes has ended.
pub(super) fn conclude(channel: &Channel, last: Event) -> Result<(), FileError> {
    match last {
        Event::Failed(problem, cause) => Err(FileError::Unwritable(problem, cause)),
        Event::Finished => Ok(()),
        _ => Err(channel.fault("output that was not asked for").into()),
    }
}

/// A series of deletes and uploads. Its frames are gathered, so that a small one is a single write.
pub struct Update {
    channel: Channel,
    frames: Vec<u8>,
    /// The error for a path that was too long to send.
    overlong: Option<String>,
    skips_content: bool,
}

impl Update {
    pub async fn delete(&mut self, path: String) -> Result<(), LinkError> {
        // No file has a longer path, so there is nothing to delete.
        if path.len() > wire::MAX_PATH { Ok(()) } else { self.message(ToAgent::Delete(path)).await }
    }

    /// Begins a file, or makes a directory. The arguments are those of an `Upload`.
    pub async fn create(&mut self, path: String, mode: Option<u32>, for_learner: bool) -> Result<(), LinkError> {
        self.skips_content = path.len() > wire::MAX_PATH;
        if self.skips_content {
            self.overlong =
                Some(format!("{}...: Cannot open: File name too long", &path[..path.floor_char_boundary(64)]));
            return Ok(());
        }
        self.message(ToAgent::Create(Target { path, mode, for_learner })).await
    }

    /// Appends to the file that was begun last.
    pub async fn write(&mut self, content: &[u8]) -> Result<(), LinkError> {
        if self.skips_content {
            return Ok(());
        }
        for chunk in content.chunks(wire::MAX_DATA) {
            wire::put_data(&mut self.frames, self.channel.id, Stream::Input, chunk);
            self.send_if_full().await?;
        }
        Ok(())
    }

    pub async fn commit(mut self) -> Result<(), FileError> {
        self.message(ToAgent::Commit).await?;
        self.send().await?;
        outcome(self.channel).await?;
        self.overlong.map_or(Ok(()), |problem| Err(FileError::Unwritable(problem, WriteFailure::Other)))
    }

    async fn message(&mut self, message: ToAgent) -> Result<(), LinkError> {
        wire::put_message(&mut self.frames, self.channel.id, &message);
        self.send_if_full().await
    }

    async fn send_if_full(&mut self) -> Result<(), LinkError> {
        if self.frames.len() < wire::MAX_DATA { Ok(()) } else { self.send().await }
    }

    async fn send(&mut self) -> Result<(), LinkError> {
        self.channel.link.shared().send_frames(&self.frames).await?;
        self.frames.clear();
        Ok(())
    }
}

/// Decodes a query's output.
pub(super) struct Answers {
    pub channel: Channel,
    buffer: BytesMut,
    received: usize,
}

impl Answers {
    pub async fn ask(link: &Link, query: Query, path: &str, privileged: bool) -> Result<Self, FileError> {
        if path.len() > wire::MAX_PATH {
            return Err(unreadable("File name too long"));
        }
        Ok(Self::open(link, Request::Query { query, path: path.into(), privileged }, path.len()).await?)
    }

    pub async fn open(link: &Link, request: Request, size: usize) -> Result<Self, LinkError> {
        Ok(Self { channel: Channel::open(link, request, size).await?, buffer: BytesMut::new(), received: 0 })
    }

    /// Reads from 1 to `most` bytes of the content that follows an answer.
    pub async fn content(&mut self, most: u64) -> Result<Bytes, FileError> {
        if self.buffer.is_empty() {
            self.fill().await?;
        }
        Ok(self.buffer.split_to(most.min(self.buffer.len() as u64) as usize).freeze())
    }

    pub async fn next(&mut self) -> Result<Answer, FileError> {
        loop {
            match wire::decode(&self.buffer, wire::MAX_DATA).map_err(|rule| self.channel.fault(rule))? {
                Some((Frame::Message(_, answer), length)) => {
                    self.buffer.advance(length);
                    return Ok(answer);
                }
                Some(_) => return Err(self.channel.fault("an answer that is not a message").into()),
                None => self.fill().await?,
            }
        }
    }

    async fn fill(&mut self) -> Result<(), FileError> {
        match self.channel.next_in_time().await? {
            Event::Data(_, bytes) => {
                self.received += bytes.len();
                self.buffer.extend_from_slice(&bytes);
                Ok(())
            }
            Event::Failed(problem, _) => Err(unreadable(&problem)),
            _ => Err(unreadable("the process that read it was killed")),
        }
    }
}
