//! The members of an archive. The server turns them into tar and back, so the agent parses no tar.

use serde::{Deserialize, Serialize};

/// One file, directory or link. A directory comes before what is in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Names joined by `/`, relative to the archive's folder.
    pub path: Vec<u8>,
    pub kind: MemberKind,
    pub mode: u32,
    pub user: Owner,
    pub group: Owner,
    /// Unix seconds.
    pub modified: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberKind {
    Directory,
    /// This many bytes of content follow.
    File {
        size: u64,
    },
    Symlink(Vec<u8>),
    /// Another name for the earlier member with this path.
    HardLink(Vec<u8>),
}

/// A user or a group. The learner's ids differ between images, so the two accounts go by their roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    Root,
    Learner,
    Id(u32),
}

/// How the workspace is packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packing {
    /// Sends no member, only the fingerprint.
    Fingerprint,
    /// Packs it while programs go on.
    Live,
    /// Kills every execution's tree first, so that no file changes meanwhile.
    Final,
    /// Like `Live`, but an entry that is nested too deeply fails it, where the others leave that out.
    Complete,
}

/// Whether `path` consists of plain names, so that it cannot leave the folder that it is relative to.
pub fn is_member_path(path: &[u8]) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    path.len() <= super::limits::MAX_PATH && path.split(|byte| *byte == b'/').all(is_name)
}
