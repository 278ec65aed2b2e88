//! A sandbox's file system: its image under an overlay, whose writes go to a tmpfs of bounded size.
//!
//! The image is not trusted, and this code still has the launcher's privileges. So it takes hold of
//! all that it needs from the host first, and touches a path of the image only once the host's tree
//! is gone and while `/proc`, with its links to open files, is not there yet.

use std::{
    ffi::CString,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::{PermissionsExt, fchown, lchown, symlink},
    },
    path::Path,
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, fstat, open},
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
        fsconfig_create, fsmount, fsopen, mount, mount_bind, move_mount, open_tree, unmount,
    },
    process::{chdir, pivot_root},
};

use super::{Context, Result, Root, Spec, network, shared::Shared, sys, users::Owners};

pub const HOSTNAME: &str = "runner";

/// Files that are hidden, since anyone may read them and they can hold the host's secrets.
const MASKED: [&str; 2] = ["/proc/cmdline", "/proc/keys"];

/// Where `lscpu` and numeric libraries find the cores and their caches.
const CPUS: &str = "/sys/devices/system/cpu";

const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// A `/proc` for the caller's PID namespace, mounted nowhere yet.
pub fn new_proc() -> Result<OwnedFd> {
    new_detached("proc").cannot("mount /proc")
}

/// The POSIX message queues of the caller's IPC namespace, mounted nowhere. A kernel may lack them.
pub fn new_message_queues() -> Option<OwnedFd> {
    new_detached("mqueue").ok()
}

fn new_detached(kind: &str) -> rustix::io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let attributes =
        MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

/// Replaces the caller's whole file system with the sandbox's. With `keep_writes`, returns the upper directory.
pub fn enter(shared: &Shared, spec: &Spec, proc: BorrowedFd) -> Result<Option<OwnedFd>> {
    let owners = shared.owners;
    let host = &shared.host_image;
    let (layers, programs) = match &spec.root {
        Root::Host => (vec![&host.root], host.programs.as_slice()),
        Root::HostWith(top) => (vec![top, &host.root], host.programs.as_slice()),
        Root::Directory(path) => (vec![path], [].as_slice()),
    };
    let layers = layers.into_iter().map(|path| open_layer(path)).collect::<Result<Vec<_>>>()?;
    let binds = spec.binds.iter().map(|bind| (bind.source.as_path(), bind.target.as_path()));
    let cpus = Some(Path::new(CPUS)).filter(|path| path.is_dir());
    let binds = programs.iter().copied().chain(cpus).map(|path| (path, path)).chain(binds);
    let binds = binds.map(|(source, target)| Ok((read_only(source)?, target))).collect::<Result<Vec<_>>>()?;
    let dev = read_only(&shared.dev)?;

    // An empty file costs memory too, so their number is bounded like their size.
    let storage = format!("mode=755,size={},nr_inodes={}", spec.disk_bytes, (spec.disk_bytes / 4096).max(512));
    mount_with("tmpfs", &shared.stage, PLAIN, storage)?;
    chdir(&shared.stage).cannot("enter the sandbox's storage")?;
    // A directory in the upper layer hides whatever else the image has by that name, such as a link.
    for path in ["root", "work", "upper", "upper/dev", "upper/proc", "upper/sys"] {
        directory(Path::new(path), 0o755, owners).cannot("fill the sandbox's storage")?;
    }
    directory(Path::new("shm"), 0o1777, owners).cannot("make /dev/shm")?;
    let shm = detach(Path::new("shm")).cannot("take hold of /dev/shm")?;
    let attributes = if owners.real_root { ",metacopy=off" } else { ",userxattr" };
    // With redirects, the upper directory alone would not hold the content of a renamed directory.
    let redirects = if spec.keep_writes && owners.real_root { ",redirect_dir=off" } else { "" };
    let lower: Vec<_> = layers.iter().map(|layer| format!("/proc/self/fd/{}", layer.as_raw_fd())).collect();
    let options = format!("lowerdir={},upperdir=upper,workdir=work,index=off{attributes}{redirects}", lower.join(":"));
    mount_with("overlay", Path::new("root"), PLAIN, options)?;
    let upper = spec.keep_writes.then(|| open_layer(Path::new("upper"))).transpose()?;

    let pivot = chdir("root").and_then(|()| pivot_root(".", ".")).and_then(|()| unmount(".", UnmountFlags::DETACH));
    pivot.and_then(|()| chdir("/")).cannot("change the root directory")?;

    add_container_files(spec, owners).cannot("write to the image's /etc or /tmp")?;
    for (tree, target) in binds {
        let made = mount_point(&tree, target, owners).and_then(|()| make_reachable(target));
        made.and_then(|()| attach(&tree, target)).cannot(format_args!("mount {}", target.display()))?;
    }
    attach(dev, "/dev").and_then(|()| attach(shm, "/dev/shm")).cannot("mount /dev")?;
    let terminals = "newinstance,ptmxmode=0666,mode=0600,max=128".into();
    mount_with("devpts", Path::new("/dev/pts"), MountFlags::NOSUID | MountFlags::NOEXEC, terminals)?;

    attach(proc, "/proc").cannot("mount /proc")?;
    attach(read_only(Path::new("/proc/sys"))?, "/proc/sys").cannot("protect /proc/sys")?;
    for path in MASKED {
        match mount_bind("/dev/null", path) {
            Err(rustix::io::Errno::NOENT) => {}
            other => other.cannot(format_args!("mask {path}"))?,
        }
    }
    Ok(upper)
}

fn open_layer(path: &Path) -> Result<OwnedFd> {
    let opened = open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    opened.cannot(format_args!("open the image at {}", path.display()))
}

/// Adds what programs expect of any container.
fn add_container_files(spec: &Spec, owners: Owners) -> io::Result<()> {
    for (path, mode) in [("/etc", 0o755), ("/tmp", 0o1777), ("/var", 0o755), ("/var/tmp", 0o1777)] {
        ensure_directory(Path::new(path), mode, owners)?;
    }
    let resolver = spec.network.as_ref().map(|_| format!("nameserver {}\n", network::RESOLVER));
    for (path, text) in [
        ("/etc/hostname", format!("{HOSTNAME}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n")),
        ("/etc/resolv.conf", resolver.unwrap_or_default()),
    ] {
        let _ = fs::remove_file(path);
        let mut file = File::create_new(path)?;
        file.write_all(text.as_bytes())?;
        let (uid, gid) = owners.of(0);
        fchown(&file, uid, gid)?;
    }
    Ok(())
}

fn mount_with(kind: &str, target: &Path, flags: MountFlags, options: String) -> Result<()> {
    let mounted = CString::new(options).map_err(io::Error::from);
    let mounted = mounted.and_then(|options| Ok(mount(kind, target, kind, flags, options.as_c_str())?));
    mounted.cannot(format_args!("mount a file system of type {kind}"))
}

fn detach(source: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(CWD, source, flags)?)
}

fn read_only(source: &Path) -> Result<OwnedFd> {
    let tree = detach(source).and_then(|tree| sys::make_read_only(tree.as_fd()).map(|()| tree));
    tree.cannot(format_args!("show {}", source.display()))
}

fn attach(tree: impl AsFd, target: impl AsRef<Path>) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(move_mount(tree, "", CWD, target.as_ref(), flags)?)
}

fn mount_point(tree: &OwnedFd, target: &Path, owners: Owners) -> io::Result<()> {
    if FileType::from_raw_mode(fstat(tree)?.st_mode).is_dir() {
        return ensure_directory(target, 0o755, owners);
    }
    if !target.exists() {
        ensure_directory(target.parent().unwrap_or(target), 0o755, owners)?;
        File::create_new(target)?;
    }
    Ok(())
}

/// Lets everyone pass through the directories above a mount, even a closed one such as `/root`.
fn make_reachable(target: &Path) -> io::Result<()> {
    for parent in target.ancestors().skip(1) {
        let mode = fs::metadata(parent)?.permissions().mode();
        if mode & 0o001 == 0 {
            fs::set_permissions(parent, Permissions::from_mode(mode | 0o011))?;
        }
    }
    Ok(())
}

/// Makes a directory and its parents, in place of any link that leads nowhere.
fn ensure_directory(path: &Path, mode: u32, owners: Owners) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        ensure_directory(parent, 0o755, owners)?;
    }
    let _ = fs::remove_file(path);
    match directory(path, mode, owners) {
        // Without root, before Linux 6.6, the overlay can put a link but no directory in place of an image's file.
        Err(error) if error.raw_os_error() == Some(libc::EIO) => {
            let beside = path.with_added_extension("tidepool");
            directory(&beside, mode, owners).and_then(|()| symlink(beside, path))
        }
        other => other,
    }
}

fn directory(path: &Path, mode: u32, owners: Owners) -> io::Result<()> {
    fs::create_dir(path)?;
    if mode != 0o755 {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    let (uid, gid) = owners.of(0);
    lchown(path, uid, gid)
}
