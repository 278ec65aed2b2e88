//! Listing and downloading. A forked worker in the workspace does it with the caller's rights, so the
//! kernel decides what it may see, in /proc too.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata, OpenOptions},
    io::{self, BufWriter, Read, Write},
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::FileType,
    process::{self, DumpableBehavior},
    thread,
};

use super::{errors::describe, pack::Packer};
use crate::{
    agent::{
        accounts::{self, drop_capabilities},
        process::{Children, Role, pipe_from_child},
        runner::Runner,
        sys,
    },
    wire::{self, Answer, FileEntry, Query},
};

/// Files in /proc and /sys misstate their size as at most a page, so small files are read first.
const MAYBE_MISSTATED: u64 = 64 << 10;
const MAX_READ_AHEAD: u64 = 1 << 20;

/// Forks the worker, and returns the pipe that carries its answer. The worker ends when that is closed.
pub fn start_query(
    query: Query,
    path: &str,
    privileged: bool,
    runner: &Runner,
    children: &mut Children,
) -> io::Result<OwnedFd> {
    runner.ensure_workspace()?;
    let (answer, theirs) = pipe_from_child()?;
    children.fork(Role::Childless, || {
        let Ok([pipe]) = sys::keep_only([&theirs]) else { return };
        let mut out = BufWriter::new(File::from(pipe));
        let names = matches!(query, Query::List { .. } | Query::ListAll { .. }).then(Names::read).unwrap_or_default();
        let outcome = take_callers_rights(runner, privileged).and_then(|()| match query {
            Query::List { recursive, max_entries } | Query::ListAll { recursive, max_entries } => {
                let dot_files = matches!(query, Query::ListAll { .. });
                Lister { out: &mut out, names, dot_files, left: max_entries }.list(path, recursive)
            }
            Query::Pack => pack(path, runner, &mut out),
            Query::Read => download(path, &mut out),
        });
        if let Err(error) = outcome {
            let _ = send(&mut out, &Answer::Refused(describe(&error)));
        }
    })?;
    Ok(answer)
}

fn take_callers_rights(runner: &Runner, privileged: bool) -> io::Result<()> {
    process::chdir(&runner.workspace)?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if privileged {
        return Ok(());
    }
    if !runner.single_uid {
        // The real and saved ids stay root's, so that the learner cannot signal the worker.
        runner.learner.join_groups()?;
        thread::set_thread_res_gid(None, runner.learner.gid, None)?;
        thread::set_thread_res_uid(None, runner.learner.uid, None)?;
    }
    drop_capabilities()
}

fn send(out: &mut impl Write, answer: &Answer) -> io::Result<()> {
    let mut frame = Vec::new();
    wire::put_message(&mut frame, 0, answer);
    out.write_all(&frame)
}

/// Sends a file. This fails only before the content has begun.
fn download(path: &str, out: &mut impl Write) -> io::Result<()> {
    let regular =
        |found: Metadata| if found.is_file() { Ok(found.len()) } else { Err(io::Error::other("Not a regular file")) };
    // Checked before, since opening a device can act on it, and after, since the path can change.
    regular(fs::metadata(path)?)?;
    let mut file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let mut size = regular(file.metadata()?)?;
    let mut start = Vec::new();
    if size <= MAYBE_MISSTATED {
        size = (&mut file).take(MAX_READ_AHEAD).read_to_end(&mut start)? as u64;
    }
    send(out, &Answer::Content { size })?;
    let (mut content, mut buffer) = (start.chain(file).take(size), vec![0; wire::MAX_DATA]);
    // The server notices content that ends early. Splicing would show it later changes to the file.
    while let Ok(length @ 1..) = content.read(&mut buffer) {
        if out.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    Ok(())
}

fn pack(path: &str, runner: &Runner, out: &mut impl Write) -> io::Result<()> {
    let (mut packer, mut bytes) = (Packer::of_folder(path, runner)?, Vec::new());
    while packer.step(&mut bytes) {
        out.write_all(&bytes)?;
        bytes.clear();
    }
    out.write_all(&bytes)
}

#[derive(Default)]
struct Names {
    users: BTreeMap<u32, String>,
    groups: BTreeMap<u32, String>,
}

impl Names {
    fn read() -> Self {
        Self { users: accounts::names(accounts::USERS), groups: accounts::names(accounts::GROUPS) }
    }
}

struct Lister<W> {
    out: W,
    names: Names,
    dot_files: bool,
    left: u64,
}

impl<W: Write> Lister<W> {
    fn list(&mut self, path: &str, recursive: bool) -> io::Result<()> {
        let found = fs::symlink_metadata(path)?;
        let complete = if found.is_dir() {
            self.walk(path, recursive)?
        } else {
            self.entry(Path::new(path), Path::new(path), &found)?
        };
        send(&mut self.out, &if complete { Answer::EndOfList } else { Answer::TooManyEntries })
    }

    /// Lists as `ls -R` does: by name, each directory before those in it. Returns whether all entries fit.
    fn walk(&mut self, top: &str, recursive: bool) -> io::Result<bool> {
        let mut waiting = vec![PathBuf::from(format!("{}/", top.trim_end_matches('/')))];
        let mut is_top = true;
        while let Some(directory) = waiting.pop() {
            let entries = match fs::read_dir(&directory) {
                Ok(entries) => entries,
                Err(error) if is_top => return Err(error),
                Err(_) => continue,
            };
            is_top = false;
            let mut names: Vec<_> = (entries.map_while(Result::ok).map(|entry| entry.file_name()))
                .filter(|name| self.dot_files || !name.as_encoded_bytes().starts_with(b"."))
                .take(usize::try_from(self.left).unwrap_or(usize::MAX).saturating_add(1))
                .collect();
            names.sort_unstable();
            let first_inner = waiting.len();
            for name in names {
                let path = directory.join(&name);
                // It has gone since, or lies deeper than a path can reach.
                let Ok(found) = fs::symlink_metadata(&path) else { continue };
                if !self.entry(if recursive { &path } else { Path::new(&name) }, &path, &found)? {
                    return Ok(false);
                }
                if recursive && found.is_dir() {
                    waiting.push(path);
                }
            }
            waiting[first_inner..].reverse();
        }
        Ok(true)
    }

    /// Sends one entry, and returns whether it fit.
    fn entry(&mut self, name: &Path, path: &Path, found: &Metadata) -> io::Result<bool> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(false) };
        self.left = left;
        let named = |names: &BTreeMap<u32, String>, id| names.get(&id).cloned().unwrap_or_else(|| id.to_string());
        let target = found.is_symlink().then(|| fs::read_link(path).ok()).flatten();
        let entry = FileEntry {
            name: name.to_string_lossy().into(),
            entry_type: type_letter(found.mode()),
            size: found.len(),
            modified: found.mtime(),
            permissions: permissions(found.mode()),
            owner: named(&self.names.users, found.uid()),
            group: named(&self.names.groups, found.gid()),
            link_target: target.map(|target| target.to_string_lossy().into()),
        };
        send(&mut self.out, &Answer::Entry(entry)).map(|()| true)
    }
}

fn type_letter(mode: u32) -> char {
    match FileType::from_raw_mode(mode) {
        FileType::RegularFile => '-',
        FileType::Directory => 'd',
        FileType::Symlink => 'l',
        FileType::Fifo => 'p',
        FileType::Socket => 's',
        FileType::CharacterDevice => 'c',
        FileType::BlockDevice => 'b',
        FileType::Unknown => '?',
    }
}

fn permissions(mode: u32) -> String {
    let triple = |(shift, special, letter): (u32, u32, char)| {
        let has = |bit: u32| mode >> shift & bit != 0;
        let execute = match (mode & special != 0, has(1)) {
            (true, true) => letter,
            (true, false) => letter.to_ascii_uppercase(),
            (false, true) => 'x',
            (false, false) => '-',
        };
        [if has(4) { 'r' } else { '-' }, if has(2) { 'w' } else { '-' }, execute]
    };
    [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')].into_iter().flat_map(triple).collect()
}
