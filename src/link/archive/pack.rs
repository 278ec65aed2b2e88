//! Turns the members that an agent sends into tar.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt};

use bytes::Bytes;
use futures_util::{Stream, stream};
use tar::{Builder, EntryType, Header};

use super::error::{ArchiveError, shown};
use crate::{
    link::{
        files::{Answers, unreadable},
        handle::Link,
    },
    wire::{self, Answer, Features, Member, MemberKind, Owner, Packing, Query, Request},
};

/// The names under which a tar holds the two accounts.
pub(super) const LEARNER: &str = "user";
pub(super) const ROOT: &str = "root";
/// The id that a tar gives the learner, whose real one differs between images.
const LEARNER_ID: u64 = 1000;
const BLOCK: usize = 512;
/// The bytes that a header has for a path. A longer one gets an entry of its own.
const NAME_FIELD: usize = 100;

/// A tar that is being read from a runner.
pub struct Archive {
    answers: Answers,
    /// Holds what has not been handed on yet.
    tar: Builder<Vec<u8>>,
    /// What is still to come of the last member: content, and then padding.
    content_left: u64,
    padding: usize,
    /// The size of the tar up to the end of the last member.
    size: u64,
    max_size: u64,
    /// Present once the last member has come.
    fingerprint: Option<u64>,
}

impl Link {
    /// Reads a directory with the learner's or root's rights. What those do not reach is left out.
    pub async fn pack(&self, path: &str, privileged: bool) -> Result<Archive, ArchiveError> {
        self.require(Features::ARCHIVES, "pack archives")?;
        Archive::begin(Answers::ask(self, Query::Pack, path, privileged).await?, u64::MAX).await
    }

    /// Reads all of the workspace. The archive fails at the member with which it would pass `max_size`.
    pub async fn pack_workspace(&self, packing: Packing, max_size: u64) -> Result<Archive, ArchiveError> {
        self.require(Features::ARCHIVES, "keep workspaces")?;
        Archive::begin(Answers::open(self, Request::PackWorkspace(packing), 0).await?, max_size).await
    }
}

impl Archive {
    /// Reads the first answer, so that a missing directory is an error before any byte is sent on.
    async fn begin(answers: Answers, max_size: u64) -> Result<Self, ArchiveError> {
        let tar = Builder::new(Vec::new());
        let size = 2 * BLOCK as u64;
        let mut archive = Self { answers, tar, content_left: 0, padding: 0, size, max_size, fingerprint: None };
        archive.advance().await?;
        Ok(archive)
    }

    /// A number that changes when a member does. It is known once the whole archive has been read.
    pub fn fingerprint(&self) -> Option<u64> {
        self.fingerprint
    }

    /// The next part of the tar, or `None` after its end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ArchiveError> {
        while self.fingerprint.is_none() && self.tar.get_ref().len() < wire::MAX_DATA {
            self.advance().await?;
        }
        Ok(Some(Bytes::from(std::mem::take(self.tar.get_mut()))).filter(|bytes| !bytes.is_empty()))
    }

    pub fn chunks(&mut self) -> impl Stream<Item = Result<Bytes, ArchiveError>> {
        stream::try_unfold(self, async |archive| Ok(archive.next().await?.map(|bytes| (bytes, archive))))
    }

    async fn advance(&mut self) -> Result<(), ArchiveError> {
        if self.content_left > 0 {
            let bytes = self.answers.content(self.content_left).await?;
            self.content_left -= bytes.len() as u64;
            self.tar.get_mut().extend_from_slice(&bytes);
            if self.content_left == 0 {
                self.tar.get_mut().extend_from_slice(&[0; BLOCK][..self.padding]);
            }
            return Ok(());
        }
        match self.answers.next().await? {
            Answer::Member(member) => self.add(&member),
            Answer::EndOfArchive { fingerprint } => {
                self.fingerprint = Some(fingerprint);
                self.tar.get_mut().extend_from_slice(&[0; 2 * BLOCK]);
                Ok(())
            }
            Answer::Refused(cause) => Err(unreadable(&cause).into()),
            _ => Err(self.answers.channel.fault("something else in place of an archive").into()),
        }
    }

    fn add(&mut self, member: &Member) -> Result<(), ArchiveError> {
        let before = self.tar.get_ref().len();
        // Whoever unpacks the tar must not be led out of their folder by a subverted agent.
        let is_safe = wire::is_member_path(&member.path)
            && !matches!(&member.kind, MemberKind::HardLink(first) if !wire::is_member_path(first));
        if !is_safe || append_header(&mut self.tar, member).is_err() {
            return Err(self.answers.channel.fault("an archive's member with an impossible name").into());
        }
        if let MemberKind::File { size } = member.kind {
            self.content_left = size;
            self.padding = size.wrapping_neg() as usize % BLOCK;
        }
        let added =
            (self.tar.get_ref().len() - before) as u64 + if self.content_left > 0 { self.padding as u64 } else { 0 };
        self.size = self.size.saturating_add(added).saturating_add(self.content_left);
        if self.size > self.max_size { Err(ArchiveError::TooLarge(shown(&member.path))) } else { Ok(()) }
    }
}

fn append_header(tar: &mut Builder<Vec<u8>>, member: &Member) -> io::Result<()> {
    let account = |owner| match owner {
        Owner::Root => (0, ROOT),
        Owner::Learner => (LEARNER_ID, LEARNER),
        Owner::Id(id) => (id.into(), ""),
    };
    let ((uid, user), (gid, group)) = (account(member.user), account(member.group));
    let mut header = Header::new_gnu();
    header.set_mode(member.mode & 0o7777);
    header.set_mtime(member.modified.try_into().unwrap_or(0));
    header.set_uid(uid);
    header.set_gid(gid);
    header.set_username(user)?;
    header.set_groupname(group)?;
    header.set_size(0);
    let mut name = member.path.clone();
    if member.kind == MemberKind::Directory {
        name.push(b'/');
    }
    // The crate fills the header with a long path's start as far as that is UTF-8, and fails if nothing is left.
    if name.len() > NAME_FIELD && name.utf8_chunks().next().is_some_and(|start| start.valid().is_empty()) {
        append_long_name(tar, &name)?;
        name = b"_".to_vec();
    }
    let path = OsStr::from_bytes(&name);
    match &member.kind {
        MemberKind::Directory => {
            header.set_entry_type(EntryType::Directory);
            tar.append_data(&mut header, path, io::empty())
        }
        MemberKind::File { size } => {
            header.set_entry_type(EntryType::Regular);
            header.set_size(*size);
            tar.append_data(&mut header, path, io::empty())
        }
        MemberKind::Symlink(target) | MemberKind::HardLink(target) => {
            let is_hard = matches!(member.kind, MemberKind::HardLink(_));
            header.set_entry_type(if is_hard { EntryType::Link } else { EntryType::Symlink });
            // `append_link` would tidy a short target, and keeps a long one as it is.
            match header.set_link_name_literal(target) {
                Ok(()) => tar.append_data(&mut header, path, io::empty()),
                Err(_) => tar.append_link(&mut header, path, OsStr::from_bytes(target)),
            }
        }
    }
}

/// Appends GNU's entry that holds the path of the next member.
fn append_long_name(tar: &mut Builder<Vec<u8>>, name: &[u8]) -> io::Result<()> {
    const MARKER: &[u8] = b"././@LongLink";
    let content = [name, b"\0"].concat();
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..MARKER.len()].copy_from_slice(MARKER);
    header.set_entry_type(EntryType::GNULongName);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(content.len() as u64);
    header.set_cksum();
    tar.append(&header, content.as_slice())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_path_that_does_not_begin_in_utf_8_is_kept() {
        let target = vec![b't'; 150];
        for length in [99, 100, 101, 255] {
            // "Übung" in Latin-1.
            let mut path = b"\xdcbung".to_vec();
            path.resize(length, b'a');
            for kind in [MemberKind::Directory, MemberKind::File { size: 0 }, MemberKind::Symlink(target.clone())] {
                let (user, group) = (Owner::Learner, Owner::Learner);
                let member = Member { path: path.clone(), kind, mode: 0o644, user, group, modified: 1 };
                let mut tar = Builder::new(Vec::new());
                append_header(&mut tar, &member).unwrap();
                let bytes = tar.into_inner().unwrap();
                let mut written = tar::Archive::new(bytes.as_slice());
                let entry = written.entries().unwrap().next().unwrap().unwrap();
                let found = entry.path_bytes().into_owned();
                assert_eq!(found.strip_suffix(b"/").unwrap_or(&found), path);
                let link = entry.link_name_bytes().map(|link| link.into_owned());
                assert_eq!(link, matches!(member.kind, MemberKind::Symlink(_)).then(|| target.clone()));
            }
        }
    }

    crate::fuzz::target!(fuzzed_members_are_refused_or_read_back_from_their_tar);
    fn fuzzed_members_are_refused_or_read_back_from_their_tar() -> crate::fuzz::Target {
        let member = |path: &str, kind| {
            let (user, group) = (Owner::Learner, Owner::Id(7));
            postcard::to_stdvec(&Member { path: path.into(), kind, mode: 0o644, user, group, modified: 1 }).unwrap()
        };
        let samples = [
            member("a/b", MemberKind::Directory),
            member(&"é".repeat(60), MemberKind::File { size: 3 }),
            member("a", MemberKind::Symlink("../b/".repeat(21).into())),
            member("a", MemberKind::HardLink("b".into())),
        ];
        crate::fuzz::bytes(2000, &samples, |bytes| {
            let Ok(member) = postcard::from_bytes::<Member>(bytes) else { return false };
            let mut tar = Builder::new(Vec::new());
            if !wire::is_member_path(&member.path) || append_header(&mut tar, &member).is_err() {
                return false;
            }
            let mut written = tar::Archive::new(&tar.get_ref()[..]);
            // A size that no offset can follow is an error here, and never arrives in full.
            let Ok(entry) = written.entries().unwrap().next().unwrap() else { return false };
            let path = entry.path_bytes();
            assert_eq!(path.strip_suffix(b"/").unwrap_or(&path), member.path);
            true
        })
    }
}
