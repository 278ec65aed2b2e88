//! `crun run`, the quickest common way to start a container, and the image that both sides use.

#![allow(unsafe_code)] // for unshare

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rustix::{
    mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount},
    thread::{UnshareFlags, unshare_unsafe},
};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{
    measure::Samples,
    report::Figure,
    support::{Server, merged},
};

const HYBRID_CGROUPS: &str = "/sys/fs/cgroup/unified";

/// Runs `script` in `directory`, and gives what it printed.
pub fn shell(directory: &Path, script: &str) -> String {
    let mut bash = Command::new("bash");
    let output = bash.args(["-euo", "pipefail", "-c", script]).current_dir(directory).stderr(Stdio::inherit()).output();
    let output = output.expect("bash starts");
    assert!(output.status.success(), "this needs root, crun and debootstrap, and failed: {script}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// A server whose environment 0 runs the test image, unpacked; and that directory.
pub async fn server_with_image(environment: Value) -> (Server, PathBuf) {
    let server = Server::start().await;
    // Without the compiler it has about the 200 MB that the targets speak of.
    let unpack = format!(
        "mkdir -p images/small; tar -xOf \"$('{}/tests/engines/image.sh')\" layer.tar |
            tar -x -C images/small --exclude ./usr/lib/gcc; sync -f .",
        env!("CARGO_MANIFEST_DIR")
    );
    shell(server.data_dir(), &unpack);
    let root = server.data_dir().join("images/small");
    let size = environment["prewarmingPoolSize"].as_u64().unwrap_or(0);
    server.put_environment(0, merged(environment, json!({"image": format!("dir:{}", root.display())}))).await;
    server.settled(0, size as u32).await;
    (server, root)
}

/// Starts one container after another, each for `bash -c LINE`.
pub struct Crun(mpsc::Sender<oneshot::Sender<Duration>>, Option<thread::JoinHandle<()>>);

impl Crun {
    /// Its configuration is `crun spec`'s, which has no terminal, user namespace, seccomp filter or
    /// writable root to pay for, with a runner's limits on memory and processes.
    pub fn new(root: &Path, line: &str, expected: &'static str) -> Self {
        let bundle = tempfile::tempdir().unwrap();
        let mut spec: Value = serde_json::from_str(&shell(bundle.path(), "crun spec; cat config.json")).unwrap();
        spec["process"]["args"] = json!(["/bin/bash", "-c", line]);
        spec["process"]["terminal"] = false.into();
        spec["root"]["path"] = json!(root);
        spec["linux"]["resources"]["memory"] = json!({"limit": 256 << 20});
        spec["linux"]["resources"]["pids"] = json!({"limit": 256});
        fs::write(bundle.path().join("config.json"), spec.to_string()).unwrap();

        let (orders, queue) = mpsc::channel::<oneshot::Sender<Duration>>();
        let thread = thread::spawn(move || {
            hide_hybrid_cgroups();
            for reply in queue {
                let mut crun = Command::new("crun");
                crun.env_remove("LD_LIBRARY_PATH").current_dir(bundle.path()).stdin(Stdio::null());
                crun.arg("run").arg(format!("tidepool-bench-{}", uuid::Uuid::new_v4()));
                let started = Instant::now();
                let output = crun.output().expect("crun starts");
                let took = started.elapsed();
                assert!(output.status.success() && output.stdout == expected.as_bytes(), "{output:?}");
                _ = reply.send(took);
            }
        });
        Self(orders, Some(thread))
    }

    pub async fn run(&self) -> Duration {
        let (reply, took) = oneshot::channel();
        self.0.send(reply).expect("crun works");
        took.await.expect("crun works")
    }
}

impl Drop for Crun {
    fn drop(&mut self) {
        self.0 = mpsc::channel().0;
        _ = self.1.take().map(thread::JoinHandle::join);
    }
}

/// crun refuses a machine that has both cgroup versions, so this thread and its children see only v1.
fn hide_hybrid_cgroups() {
    if Path::new(HYBRID_CGROUPS).join("cgroup.procs").exists() {
        // SAFETY: the table of descriptors stays shared, which is all that other threads rely on.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }.expect("a mount namespace, as root");
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).expect("private mounts");
        unmount(HYBRID_CGROUPS, UnmountFlags::DETACH).expect("cgroup v2 is hidden");
    }
}

/// Work that several workers repeat for a time.
#[derive(Default)]
pub struct Sustained {
    pub each: Samples,
    pub elapsed: Duration,
}

impl Sustained {
    pub async fn add<W>(&mut self, time: Duration, workers: &[W], once: impl AsyncFn(&W) -> Duration) {
        let started = Instant::now();
        let all = workers.iter().map(async |worker| {
            let mut samples = Vec::new();
            while started.elapsed() < time {
                samples.push(once(worker).await);
            }
            samples
        });
        self.each.0.extend(join_all(all).await.concat());
        self.elapsed += started.elapsed();
    }

    pub fn per_second(&self) -> f64 {
        self.each.0.len() as f64 / self.elapsed.as_secs_f64()
    }

    pub fn rate(&self, what: impl Into<String>) -> Figure {
        Figure::amount(what, self.per_second(), "a second").with(&self.each)
    }
}
