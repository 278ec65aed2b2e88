//! The facts about the runner that every request needs.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::fs::{FileExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    rc::Rc,
    time::SystemTime,
};

use super::{accounts::Account, cgroup::MemoryLimit, options::Options};
use crate::wire::Command;

/// The mode of a directory where anyone may add files, and only their owner may remove them.
pub const SHARED_DIRECTORY: u32 = 0o1777;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The container or sandbox that the agent runs in. `Options` explains the fields that come from there.
pub struct Runner {
    env: Vec<(OsString, OsString)>,
    /// Absolute, with no link in it.
    pub workspace: PathBuf,
    pub root: Account,
    /// The same as `root` if `single_uid`.
    pub learner: Account,
    pub single_uid: bool,
    pub in_sandbox: bool,
    pub started: SystemTime,
    pub memory_limit: Rc<MemoryLimit>,
    pub message_queues: Option<OwnedFd>,
    oom_counter: Option<File>,
}

impl Runner {
    /// Makes the learner's account and the workspace. This never fails: a workspace that cannot be made is
    /// reported, with its cause, to each request.
    pub fn prepare(options: Options) -> Self {
        let Options { env, working_dir, oom_counter, memory_files, message_queues, single_uid, in_sandbox, .. } =
            options;
        let root = Account::own();
        let learner = if single_uid { root.clone() } else { Account::learner() };
        // Most programs work without a home.
        let _ = learner.make_home();
        let workspace = working_dir.map(|path| Path::new("/").join(path)).filter(|path| path.parent().is_some());
        let mut runner = Self {
            env,
            workspace: workspace.unwrap_or_else(|| "/workspace".into()),
            root,
            learner,
            single_uid,
            in_sandbox,
            started: SystemTime::now(),
            memory_limit: MemoryLimit::new(memory_files),
            message_queues,
            oom_counter: oom_counter.map(File::from),
        };
        let _ = runner.make_workspace();
        if let Ok(real) = fs::canonicalize(&runner.workspace) {
            runner.workspace = real;
        }
        runner.move_gopath_out_of_workspace();
        runner
    }

    /// Go ignores a `go.mod` in the first directory of `GOPATH`, and Go's images make that their working
    /// directory. This puts the learner's own `~/go` first, and keeps the modules that the image brought.
    fn move_gopath_out_of_workspace(&mut self) {
        let Some((_, gopath)) = self.env.iter_mut().find(|(name, _)| name == "GOPATH") else { return };
        let first = std::env::split_paths(gopath).next().and_then(|first| first.canonicalize().ok());
        if first.as_ref() != Some(&self.workspace) {
            return;
        }
        let mut own_first = self.learner.home.join("go").into_os_string();
        own_first.push(":");
        own_first.push(&*gopath);
        *gopath = own_first;
        let modules = self.workspace.join("pkg/mod");
        if modules.is_dir() && !self.env.iter().any(|(name, _)| name == "GOMODCACHE") {
            self.env.push(("GOMODCACHE".into(), modules.into()));
        }
    }

    /// A command's variables: defaults, the image's, the account's and its own, where the later ones win.
    pub fn variables<'a>(&'a self, command: &'a Command) -> BTreeMap<&'a OsStr, &'a OsStr> {
        let (account, os) = (self.account(command.privileged), OsStr::new::<str>);
        let mut variables = BTreeMap::from([(os("PATH"), os(DEFAULT_PATH)), (os("TERM"), os("xterm"))]);
        variables.extend(self.env.iter().map(|(name, value)| (&**name, &**value)));
        variables.extend([
            (os("HOME"), account.home.as_os_str()),
            (os("USER"), os(&account.name)),
            (os("CODEOCEAN"), os("true")),
        ]);
        variables.extend(command.env.iter().map(|(name, value)| (os(name), os(value))));
        variables
    }

    fn make_workspace(&self) -> io::Result<()> {
        fs::create_dir_all(&self.workspace)?;
        chown(&self.workspace, Some(self.root.uid.as_raw()), Some(self.root.gid.as_raw()))?;
        fs::set_permissions(&self.workspace, Permissions::from_mode(SHARED_DIRECTORY))
    }

    /// Makes the workspace again if a privileged command has removed it.
    pub fn ensure_workspace(&self) -> io::Result<()> {
        if self.workspace.is_dir() { Ok(()) } else { self.make_workspace() }
    }

    pub fn account(&self, privileged: bool) -> &Account {
        if privileged { &self.root } else { &self.learner }
    }

    /// How many of the runner's processes the kernel has killed for lack of memory.
    pub fn oom_kills(&self) -> Option<u64> {
        let mut text = [0; 512];
        let length = self.oom_counter.as_ref()?.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..length]).ok()?.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }
}
