//! Watches and kills a sandbox's first process through a pidfd, which is safe from the reuse of its number.
#![allow(unsafe_code)]

use std::{
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use anyhow::{Context, bail};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    process::{Signal, pidfd_send_signal},
};
use tokio::io::{Interest, unix::AsyncFd};

/// How long a sandbox may take to start or to end, on a machine under any load.
pub const SANDBOX_TIMEOUT: Duration = Duration::from_secs(45);

/// A sandbox's first process. When it ends, the kernel kills all the others.
pub struct Init {
    pub pid: i32,
    pub pidfd: OwnedFd,
}

impl Init {
    pub fn ends_within(&self, time: Duration) -> bool {
        readable_within(&self.pidfd, time)
    }

    /// Waits until the process exits, or returns at once if it cannot be watched.
    pub async fn end(&self) {
        // SAFETY: the borrow keeps the descriptor open for as long as it is registered.
        if let Ok(pidfd) = unsafe { AsyncFd::register_with_interest(self.pidfd.as_fd(), Interest::READABLE) } {
            let _ = pidfd.readable().await;
        }
    }

    /// Kills the sandbox, and returns once no process of the sandbox is left.
    pub fn kill(&self) -> anyhow::Result<()> {
        match pidfd_send_signal(&self.pidfd, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) if self.ends_within(SANDBOX_TIMEOUT) => Ok(()),
            Ok(()) | Err(Errno::SRCH) => bail!("process {} was killed, but has not ended", self.pid),
            Err(error) => Err(error).with_context(|| format!("cannot kill process {}", self.pid)),
        }
    }
}

pub fn readable_within(descriptor: impl AsFd, time: Duration) -> bool {
    let time = Timespec::try_from(time).ok();
    retry_on_intr(|| poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], time.as_ref())) == Ok(1)
}
