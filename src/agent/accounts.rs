//! The runner's accounts. A static program cannot use the C library's look-ups, so it reads the files.

use std::{
    collections::BTreeMap,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::chown,
    path::PathBuf,
};

use rustix::{
    process::{self, Gid, Uid},
    thread::{self, CapabilitySet, CapabilitySets},
};

pub const USERS: &str = "/etc/passwd";
pub const GROUPS: &str = "/etc/group";
const LEARNER: &str = "user";
const LEARNER_HOME: &str = "/home/user";
const NOBODY: u32 = 65534;

/// A user that commands run as.
#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    pub home: PathBuf,
}

/// A line of either file.
struct Entry {
    name: String,
    id: u32,
    rest: Vec<String>,
}

fn read(path: &str) -> Vec<Entry> {
    let parse = |line: &str| {
        let mut fields = line.split(':');
        let (name, id) = (fields.next()?.into(), fields.nth(1)?.parse().ok().filter(|&id| id != u32::MAX)?);
        Some(Entry { name, id, rest: fields.map(Into::into).collect() })
    };
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).lines().filter_map(parse).collect()
}

/// The first name of each id in `USERS` or `GROUPS`.
pub fn names(path: &str) -> BTreeMap<u32, String> {
    read(path).into_iter().rev().map(|entry| (entry.id, entry.name)).collect()
}

fn append(path: &str, line: &str) -> io::Result<()> {
    let unfinished = fs::read(path).is_ok_and(|text| text.last().is_some_and(|&byte| byte != b'\n'));
    let line = format!("{}{line}\n", if unfinished { "\n" } else { "" });
    OpenOptions::new().append(true).create(true).open(path)?.write_all(line.as_bytes())
}

impl Account {
    fn unlisted(name: &str, uid: u32, gid: u32, home: &str) -> Self {
        let gid = Gid::from_raw(gid);
        Self { name: name.into(), uid: Uid::from_raw(uid), gid, groups: vec![gid], home: home.into() }
    }

    fn find(wanted: impl Fn(&Entry) -> bool) -> Option<Self> {
        let user = read(USERS).into_iter().find(wanted)?;
        let gid = user.rest.first()?.parse().ok().filter(|&id| id != u32::MAX)?;
        let home = user.rest.get(2).filter(|home| home.starts_with('/')).map_or("/tmp", String::as_str);
        let mut account = Self::unlisted(&user.name, user.id, gid, home);
        let is_member = |group: &Entry| group.rest.first().is_some_and(|list| list.split(',').any(|n| n == user.name));
        account.groups.extend(read(GROUPS).into_iter().filter(is_member).map(|group| Gid::from_raw(group.id)));
        Some(account)
    }

    /// The account that the agent runs as: root, unless only one id is mapped.
    pub fn own() -> Self {
        let (uid, gid) = (process::geteuid(), process::getegid());
        let (name, home) = if uid.is_root() { ("root", "/root") } else { (LEARNER, LEARNER_HOME) };
        let listed = Self::find(|user| user.id == uid.as_raw());
        Self { gid, ..listed.unwrap_or_else(|| Self::unlisted(name, uid.as_raw(), gid.as_raw(), home)) }
    }

    /// The image's `user`, which is added if it is missing, so that `whoami` answers. Where that
    /// cannot be done, `nobody` has the best chance of being listed.
    pub fn learner() -> Self {
        Self::find(|user| user.name == LEARNER && user.id != 0).or_else(|| Self::add_learner().ok()).unwrap_or_else(
            || {
                let listed = Self::find(|user| user.id == NOBODY);
                Self {
                    home: "/tmp".into(),
                    ..listed.unwrap_or_else(|| Self::unlisted("nobody", NOBODY, NOBODY, "/tmp"))
                }
            },
        )
    }

    fn add_learner() -> io::Result<Self> {
        let taken: Vec<_> = read(USERS).iter().chain(&read(GROUPS)).map(|entry| entry.id).collect();
        let id = (1000..NOBODY).find(|id| !taken.contains(id)).ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all("/etc")?;
        append(GROUPS, &format!("{LEARNER}:x:{id}:"))?;
        append(USERS, &format!("{LEARNER}:x:{id}:{id}::{LEARNER_HOME}:/bin/sh"))?;
        Ok(Self::unlisted(LEARNER, id, id, LEARNER_HOME))
    }

    pub fn make_home(&self) -> io::Result<()> {
        if self.home.exists() {
            return Ok(());
        }
        fs::create_dir_all(&self.home)?;
        chown(&self.home, Some(self.uid.as_raw()), Some(self.gid.as_raw()))
    }

    /// Joins the account's groups, or none if the namespace does not map them all.
    pub fn join_groups(&self) -> io::Result<()> {
        Ok(thread::set_thread_groups(&self.groups).or_else(|_| thread::set_thread_groups(&[]))?)
    }

    /// Runs `work` with this account's effective ids, for what only an owner may do.
    pub fn acting<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let (uid, gid) = (process::geteuid(), process::getegid());
        if uid == self.uid {
            return Ok(work());
        }
        // The kernel resets these two whenever an id changes.
        let (dumpable, death_signal) = (process::dumpable_behavior()?, process::parent_process_death_signal()?);
        let outcome = thread::set_thread_res_gid(None, self.gid, None)
            .and_then(|()| thread::set_thread_res_uid(None, self.uid, None))
            .map(|()| work());
        thread::set_thread_res_uid(None, uid, None)?;
        thread::set_thread_res_gid(None, gid, None)?;
        process::set_dumpable_behavior(dumpable)?;
        process::set_parent_process_death_signal(death_signal)?;
        Ok(outcome?)
    }
}

/// Drops all capabilities for good: no set-uid program or file capability brings any back.
pub fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(thread::set_no_new_privs(true)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_files_never_give_the_id_that_means_no_change);
    fn fuzzed_files_never_give_the_id_that_means_no_change() -> crate::fuzz::Target {
        let file = tempfile::NamedTempFile::new().unwrap();
        let samples = ["root:x:0:0:root:/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/sh", "staff:x:50:user,b\n"];
        crate::fuzz::bytes(1000, &samples, move |bytes| {
            fs::write(&file, bytes).unwrap();
            let names = names(file.path().to_str().unwrap());
            assert!(!names.contains_key(&u32::MAX));
            !names.is_empty()
        })
    }
}
