//! The image `host`: the machine's programs, and of its `/etc` only what toolchains read.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
    time::SystemTime,
};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::{
    Context, Result,
    users::{LEARNER, Owners},
};

const PROGRAMS: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// What is copied from `/etc`. A trailing `*` stands for any ending. Files in which sites keep credentials, such as `pip.conf`,
/// `npmrc`, `gitconfig` and Maven's `settings.xml`, are left out on purpose.
const FROM_ETC: &str = "alternatives ld.so.cache ld.so.conf* ld-musl* os-release debian_version localtime timezone \
    locale.alias mime.types magic protocols services gai.conf inputrc terminfo fonts papersize \
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates pki/ca-trust pki/java pki/tls/certs pki/tls/cert.pem \
    pki/tls/openssl.cnf crypto-policies java* jvm* maven/m2.conf maven/logging python* matplotlibrc perl R php* \
    mono octave* ghc* texmf groff ImageMagick* gdb fpc* clang* pylintrc";

/// Debian's Haskell compiler keeps the index of its libraries here, and cannot compile without it.
const GHC_PACKAGES: &str = "/var/lib/ghc/package.conf.d";

/// Installing, upgrading or removing a program or a library changes one of these. The last are package databases.
const CHANGED_BY_INSTALLS: [&str; 9] = [
    "/etc/ld.so.cache",
    "/etc/alternatives",
    "/usr/bin",
    "/usr/local/bin",
    "/var/lib/dpkg/status",
    "/var/lib/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/var/lib/pacman/local",
    "/lib/apk/db/installed",
];

/// Times that change when software is installed on this machine. It costs a few system calls.
pub fn install_times() -> Vec<Option<SystemTime>> {
    CHANGED_BY_INSTALLS.iter().map(|path| fs::metadata(path).and_then(|found| found.modified()).ok()).collect()
}

/// The files of the image `host`, which the launcher keeps in memory.
pub struct HostImage {
    /// Everything but the programs.
    pub root: PathBuf,
    /// The directories to mount on it.
    pub programs: Vec<&'static Path>,
    built_from: Option<Vec<Option<SystemTime>>>,
}

impl HostImage {
    pub fn at(root: PathBuf) -> Self {
        Self { root, programs: Vec::new(), built_from: None }
    }

    /// Builds the image if it is missing or outdated. Sandboxes keep the one that they started with.
    pub fn refresh(&mut self, owners: Owners) -> Result<()> {
        let now = Some(install_times());
        if self.built_from != now {
            self.built_from = None;
            let _ = unmount(&self.root, UnmountFlags::DETACH);
            mount("tmpfs", &self.root, "tmpfs", MountFlags::NOSUID, c"mode=755").cannot("mount a tmpfs")?;
            self.programs = Builder { root: &self.root, owners }.build().cannot("build the image host")?;
            self.built_from = now;
        }
        Ok(())
    }
}

struct Builder<'a> {
    root: &'a Path,
    owners: Owners,
}

impl Builder<'_> {
    fn build(&self) -> io::Result<Vec<&'static Path>> {
        for path in ["/etc", "/home", "/mnt", "/opt", "/run", "/srv", "/var"] {
            self.directory(path, 0o755, 0)?;
        }
        self.directory("/root", 0o700, 0)?;
        self.directory("/home/user", 0o755, LEARNER)?;

        let mut programs = Vec::new();
        for path in PROGRAMS.map(Path::new) {
            if path.is_symlink() {
                self.copy(path)?;
            } else if path.is_dir() {
                self.directory(path, 0o755, 0)?;
                programs.push(path);
            }
        }

        let names: Vec<_> = fs::read_dir("/etc")?.flatten().map(|entry| entry.file_name()).collect();
        for pattern in FROM_ETC.split_whitespace() {
            match pattern.strip_suffix('*') {
                Some(start) => names
                    .iter()
                    .filter(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
                    .try_for_each(|name| self.copy(&Path::new("/etc").join(name)))?,
                None => self.copy_with_parents(&Path::new("/etc").join(pattern))?,
            }
        }
        if Path::new(GHC_PACKAGES).is_dir() {
            self.copy_with_parents(Path::new(GHC_PACKAGES))?;
        }
        let passwd = format!(
            "root:x:0:0:root:/root:/bin/bash\nuser:x:{LEARNER}:{LEARNER}::/home/user:/bin/bash\n\
             nobody:x:65534:65534::/nonexistent:/bin/false\n"
        );
        self.file("/etc/passwd", passwd.as_bytes())?;
        self.file("/etc/group", format!("root:x:0:\nuser:x:{LEARNER}:\nnogroup:x:65534:\n").as_bytes())?;
        self.file("/etc/nsswitch.conf", b"passwd: files\ngroup: files\nhosts: files dns\n")?;
        self.link("/etc/mtab", "/proc/mounts")?;
        Ok(programs)
    }

    fn copy_with_parents(&self, path: &Path) -> io::Result<()> {
        let parents: Vec<_> = path.ancestors().skip(1).take_while(|parent| *parent != Path::new("/etc")).collect();
        for parent in parents.into_iter().rev() {
            if !parent.symlink_metadata().is_ok_and(|found| found.is_dir() && found.mode() & 0o001 != 0) {
                return Ok(());
            }
            if !self.inside(parent).exists() {
                self.directory(parent, 0o755, 0)?;
            }
        }
        self.copy(path)
    }

    /// Copies what every user of the machine may read, and follows no link.
    fn copy(&self, path: &Path) -> io::Result<()> {
        let Ok(found) = path.symlink_metadata() else { return Ok(()) };
        if found.is_symlink() {
            fs::read_link(path).map_or(Ok(()), |target| self.link(path, target))
        } else if found.is_dir() && found.mode() & 0o005 == 0o005 {
            self.directory(path, 0o755, 0)?;
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            // Most alternatives name manual pages.
            entries.filter(|entry| !is_manual_page(&entry.path())).try_for_each(|entry| self.copy(&entry.path()))
        } else if found.is_file() && found.mode() & 0o004 != 0 {
            // Python takes the bytecode of `sitecustomize.py` for stale if the time differs, and compiles it at each start.
            fs::read(path).map_or(Ok(()), |content| self.file(path, &content)?.set_modified(found.modified()?))
        } else {
            Ok(())
        }
    }

    fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    fn chown(&self, path: &Path, id: u32) -> io::Result<()> {
        let (uid, gid) = self.owners.of(id);
        lchown(path, uid, gid)
    }

    fn directory(&self, path: impl AsRef<Path>, mode: u32, owner: u32) -> io::Result<()> {
        let path = self.inside(path);
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        self.chown(&path, owner)
    }

    fn file(&self, path: impl AsRef<Path>, content: &[u8]) -> io::Result<File> {
        let path = self.inside(path);
        let mut file = File::create_new(&path)?;
        file.write_all(content)?;
        self.chown(&path, 0)?;
        Ok(file)
    }

    fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> io::Result<()> {
        let path = self.inside(path);
        symlink(target, &path)?;
        self.chown(&path, 0)
    }
}

fn is_manual_page(path: &Path) -> bool {
    path.starts_with("/etc/alternatives") && path.extension().is_some_and(|ending| ending == "gz")
}
