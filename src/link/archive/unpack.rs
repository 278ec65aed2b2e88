//! Turns a tar into the members that an agent unpacks.

use std::{
    cell::Cell,
    io::{self, BufRead, Read},
    pin::pin,
    thread,
};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures_util::{Stream, StreamExt};
use tar::{Entry, EntryType};
use tokio::sync::{mpsc, oneshot};

use super::{
    error::{ArchiveError, shown},
    pack::{LEARNER, ROOT},
};
use crate::{
    link::{
        channel::Channel,
        files::{FileError, conclude, outcome},
        handle::Link,
    },
    wire::{self, Features, Member, MemberKind, Owner, Request, ToAgent, Unpack, WriteFailure},
};

/// The most bytes in one member's headers. The `tar` crate holds long names and PAX records in memory.
const MAX_HEADERS: u64 = 1 << 20;
/// Frames are handed to the link in batches of about this size, since each is a trip between threads.
const BATCH_BYTES: usize = 128 << 10;
const GZIP_MAGIC: u8 = 0x1f;

/// Whom an archive's members belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owners {
    Learner,
    Root,
    /// Those that the tar gives to `user` are the learner's, and all others root's.
    ByName,
    /// As in the runner that the tar was packed in.
    Restored,
}

/// Where and within which bounds an archive is unpacked.
#[derive(Clone, Debug)]
pub struct UnpackOptions {
    pub path: String,
    pub owners: Owners,
    /// For the content of all files together.
    pub max_bytes: u64,
    pub max_members: u64,
}

impl Link {
    /// Unpacks a tar, which may be compressed with gzip, as it arrives. It stops at the first member that fails.
    /// Those before it stay, and a file that the failed one was to replace is left as it was.
    pub async fn unpack(
        &self,
        tar: impl Stream<Item = io::Result<Bytes>>,
        options: UnpackOptions,
    ) -> Result<(), ArchiveError> {
        let is_restored = options.owners == Owners::Restored;
        self.require(Features::ARCHIVES, if is_restored { "keep workspaces" } else { "unpack archives" })?;
        if options.path.len() > wire::MAX_PATH {
            return Err(
                FileError::Unwritable("the folder's name is too long".into(), WriteFailure::PathConflict).into()
            );
        }
        let for_learner = options.owners == Owners::Learner;
        let request = Unpack { path: options.path.clone(), for_learner, replace_directories: is_restored };
        let mut channel = Channel::open(self, Request::Unpack(request), options.path.len()).await?;

        // The `tar` crate blocks, so a thread stands between the stream and the link. It is none of the runtime's,
        // since the stream may need one of those to go on.
        let (chunk_sender, chunks) = mpsc::channel(2);
        let (batch_sender, mut batches) = mpsc::channel::<Vec<u8>>(2);
        let converter = Converter { channel: channel.id, options, frames: Vec::new(), batches: batch_sender };
        let (result, converted) = oneshot::channel();
        let convert = move || drop(result.send(converter.convert(ChunkReader { chunks, current: Bytes::new() })));
        thread::Builder::new().name("unpack".into()).spawn(convert).map_err(ArchiveError::Source)?;
        let feed = async move {
            let mut tar = pin!(tar);
            while let Some(chunk) = tar.next().await {
                // What follows the tar's end is read and dropped, so that the source's own end is checked.
                let _ = chunk_sender.send(chunk.map_err(ArchiveError::Source)?).await;
            }
            Ok::<_, ArchiveError>(())
        };
        let forward = async {
            while let Some(batch) = batches.recv().await {
                self.shared().send_frames(&batch).await?;
            }
            converted.await.map_err(|error| ArchiveError::Source(io::Error::other(error)))?
        };
        tokio::select! {
            biased;
            early = channel.next() => {
                conclude(&channel, early?)?;
                return Err(channel.fault("an archive that ended before its last member").into());
            }
            sent = async { tokio::try_join!(biased; feed, forward) } => sent?,
        };
        self.shared().send(channel.id, &ToAgent::Commit);
        Ok(outcome(channel).await?)
    }
}

/// Reads, on a thread of its own, the chunks that a task sends.
struct ChunkReader {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl BufRead for ChunkReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { break };
            self.current = chunk;
        }
        Ok(&self.current)
    }

    fn consume(&mut self, length: usize) {
        bytes::Buf::advance(&mut self.current, length);
    }
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

/// Fails once more is read than the allowance.
struct Metered<'a> {
    inner: Box<dyn Read>,
    allowance: &'a Cell<u64>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a member's headers are too long"))?);
        Ok(length)
    }
}

/// Makes the frames for a tar. Its methods block.
struct Converter {
    channel: u32,
    options: UnpackOptions,
    frames: Vec<u8>,
    batches: mpsc::Sender<Vec<u8>>,
}

fn damaged(error: io::Error) -> ArchiveError {
    // The crate's message quotes what it took for a name, which may be any bytes.
    let cause: String = error.to_string().chars().take_while(|letter| !letter.is_control()).take(200).collect();
    ArchiveError::Invalid(format!("the archive is not a tar, or is damaged: {cause}"))
}

impl Converter {
    fn convert(mut self, mut source: ChunkReader) -> Result<(), ArchiveError> {
        let is_gzip = source.fill_buf().map_err(damaged)?.first() == Some(&GZIP_MAGIC) && !self.is_restored();
        let inner: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
        let allowance = Cell::new(MAX_HEADERS);
        let mut archive = tar::Archive::new(Metered { inner, allowance: &allowance });
        let mut total: u64 = 0;
        for (index, entry) in archive.entries().map_err(damaged)?.enumerate() {
            let mut entry = entry.map_err(damaged)?;
            if index as u64 >= self.options.max_members {
                return Err(ArchiveError::TooManyMembers);
            }
            if let Some(member) = self.member(&mut entry)? {
                let size = if let MemberKind::File { size } = member.kind { size } else { 0 };
                total = total.saturating_add(size);
                if total > self.options.max_bytes {
                    return Err(ArchiveError::TooLarge(shown(&member.path)));
                }
                let name = shown(&member.path);
                wire::put_message(&mut self.frames, self.channel, &ToAgent::Member(member));
                allowance.set(u64::MAX);
                self.copy(&mut entry, size).map_err(|error| match error.kind() {
                    io::ErrorKind::UnexpectedEof => {
                        ArchiveError::Invalid(format!("{name}: the archive ends within it"))
                    }
                    _ => damaged(error),
                })?;
            }
            allowance.set(MAX_HEADERS);
        }
        self.flush().map_err(damaged)
    }

    fn is_restored(&self) -> bool {
        self.options.owners == Owners::Restored
    }

    /// Returns `None` for an entry that makes nothing.
    fn member(&self, entry: &mut Entry<impl Read>) -> Result<Option<Member>, ArchiveError> {
        let given = entry.path_bytes().into_owned();
        let refusal = |problem: &str| ArchiveError::Invalid(format!("{}: {problem}", shown(&given)));
        let link = entry.link_name_bytes().unwrap_or_default().into_owned();
        let kind = match entry.header().entry_type() {
            EntryType::XGlobalHeader => return Ok(None),
            EntryType::Directory => MemberKind::Directory,
            EntryType::Regular if given.ends_with(b"/") => MemberKind::Directory,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                MemberKind::File { size: entry.size() }
            }
            EntryType::Symlink if (1..wire::MAX_PATH).contains(&link.len()) && !link.contains(&0) => {
                MemberKind::Symlink(link)
            }
            EntryType::Symlink => return Err(refusal("its link's target is empty or too long")),
            EntryType::Link => {
                let first = inside(&link).filter(|first| !first.is_empty());
                MemberKind::HardLink(first.ok_or_else(|| refusal("it is a hard link that leaves the folder"))?)
            }
            _ => return Err(refusal("only files, directories and links can be unpacked")),
        };
        let records = entry.pax_extensions().map_err(damaged)?;
        if records.into_iter().flatten().flatten().any(|record| record.key_bytes().starts_with(b"GNU.sparse.")) {
            return Err(refusal("a sparse file can be unpacked only from the GNU format, not from PAX"));
        }
        let path = match inside(&given) {
            Some(path) if path.is_empty() && kind == MemberKind::Directory => return Ok(None),
            Some(path) if !path.is_empty() => path,
            _ if given.len() > wire::MAX_PATH => return Err(refusal("its name is too long")),
            _ => return Err(refusal("it leaves the folder")),
        };
        let header = entry.header();
        Ok(Some(Member {
            path,
            kind,
            mode: header.mode().map_err(damaged)? & 0o7777,
            user: self.owner(header.username_bytes(), header.uid()),
            group: self.owner(header.groupname_bytes(), header.gid()),
            modified: header.mtime().ok().and_then(|time| time.try_into().ok()).unwrap_or(0),
        }))
    }

    fn owner(&self, name: Option<&[u8]>, id: io::Result<u64>) -> Owner {
        let is = |account: &str| name == Some(account.as_bytes());
        match self.options.owners {
            Owners::Learner => Owner::Learner,
            Owners::ByName | Owners::Restored if is(LEARNER) => Owner::Learner,
            Owners::Restored if !is(ROOT) => id.ok().and_then(|id| id.try_into().ok()).map_or(Owner::Root, Owner::Id),
            Owners::Root | Owners::ByName | Owners::Restored => Owner::Root,
        }
    }

    /// Reads `left` bytes straight into data frames.
    fn copy(&mut self, content: &mut impl Read, mut left: u64) -> io::Result<()> {
        loop {
            if self.frames.len() >= BATCH_BYTES {
                self.flush()?;
            }
            if left == 0 {
                return Ok(());
            }
            let (start, length) = (self.frames.len(), left.min(wire::MAX_DATA as u64));
            self.frames.resize(start + wire::HEADER + length as usize, 0);
            content.read_exact(&mut self.frames[start + wire::HEADER..])?;
            wire::frame_data(&mut self.frames[start..], self.channel, wire::Stream::Input);
            left -= length;
        }
    }

    /// Fails if nobody waits for the archive any more.
    fn flush(&mut self) -> io::Result<()> {
        let batch = std::mem::replace(&mut self.frames, Vec::with_capacity(BATCH_BYTES + 2 * wire::MAX_DATA));
        self.batches.blocking_send(batch).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// A tar's name as a member's path, which is empty for the folder itself. `None` if it leads elsewhere.
fn inside(name: &[u8]) -> Option<Vec<u8>> {
    let names: Vec<&[u8]> = name.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
    let path = names.join(&b'/');
    (!name.starts_with(b"/") && (path.is_empty() || wire::is_member_path(&path))).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_archives_are_refused_or_stay_in_their_folder);
    fn fuzzed_archives_are_refused_or_stay_in_their_folder() -> crate::fuzz::Target {
        let mut sample = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(2);
        sample.append_data(&mut header, format!("a/{}", "b".repeat(120)), &b"hi"[..]).unwrap();
        header.set_size(0);
        header.set_entry_type(EntryType::Link);
        sample.append_link(&mut header, "c", "a/b").unwrap();
        crate::fuzz::bytes(1000, &[sample.into_inner().unwrap()], |tar| {
            let (batches, mut sent) = mpsc::channel(1000);
            let options =
                UnpackOptions { path: ".".into(), owners: Owners::ByName, max_bytes: 1 << 20, max_members: 9 };
            let source = ChunkReader { chunks: mpsc::channel(1).1, current: Bytes::copy_from_slice(tar) };
            let is_read = Converter { channel: 1, options, frames: Vec::new(), batches }.convert(source).is_ok();
            let frames = std::iter::from_fn(|| sent.try_recv().ok()).collect::<Vec<_>>().concat();
            let mut rest = &frames[..];
            while let Some((frame, length)) = wire::decode(rest, wire::MAX_REQUEST).unwrap() {
                if let wire::Frame::Message(_, ToAgent::Member(member)) = frame {
                    assert!(wire::is_member_path(&member.path), "{member:?}");
                }
                rest = &rest[length..];
            }
            is_read
        })
    }
}
