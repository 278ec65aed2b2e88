//! One script that runs in a shell, on this machine or through SSH.

use std::{
    io,
    pin::Pin,
    process::Stdio,
    sync::Arc,
    task::{Context, Poll},
};

use anyhow::Context as _;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    process::{Child, ChildStdin, ChildStdout, Command},
    task::JoinHandle,
};

use super::{BackendError, Result, fault};

/// A line that comes after whatever the account's start-up files print, once the shell has read the whole script.
const BEGIN: &str = "tidepool:begin";
/// Bounds what start-up files may print.
const MAX_NOISE: usize = 64 << 10;
const MAX_OUTPUT: u64 = 64 << 20;
const MAX_STDERR: u64 = 4096;

/// Counts the sessions on an SSH connection: the connection holds one clone, and each session another.
#[derive(Clone, Default)]
pub struct SessionSlot(Arc<()>);

impl SessionSlot {
    pub fn sessions(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// A running script. Dropping it ends its input, and kills the process on this machine.
pub struct Shell {
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    stderr: JoinHandle<String>,
    _slot: SessionSlot,
}

impl Shell {
    pub async fn start(mut command: Command, slot: SessionSlot, script: &str) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, Ctrl-C on the server does not cut the links before executions finish.
        let spawned = command.process_group(0).kill_on_drop(true).spawn();
        let program = command.as_std().get_program().display();
        let mut child = spawned.with_context(|| format!("cannot start {program}")).map_err(fault)?;
        let (Some(input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(fault(io::Error::other("a shell has no pipes")));
        };
        let stderr = tokio::spawn(async move {
            let mut start = Vec::new();
            let _ = (&mut errors).take(MAX_STDERR).read_to_end(&mut start).await;
            let _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
            String::from_utf8_lossy(&start).split_whitespace().collect::<Vec<_>>().join(" ")
        });
        let mut shell = Self { child, input, output, stderr, _slot: slot };
        // A shell that has gone shows as the end of its output, with the cause.
        let _ = shell.input.write_all(format!("{{ echo; echo {BEGIN}\n{script}\n}}; exit\n").as_bytes()).await;
        shell.await_line(BEGIN, "cannot reach the login node").await?;
        Ok(shell)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// The rest of the first line that begins with `start`. Reads no byte beyond it.
    pub async fn await_line(&mut self, start: &str, failure: &str) -> Result<String> {
        let mut line = Vec::new();
        for _ in 0..MAX_NOISE {
            match self.output.read_u8().await {
                Ok(b'\n') => match line.strip_prefix(start.as_bytes()) {
                    Some(rest) => return Ok(String::from_utf8_lossy(rest).trim().into()),
                    None => line.clear(),
                },
                Ok(byte) => line.push(byte),
                Err(_) => {
                    let stderr = (&mut self.stderr).await.unwrap_or_default();
                    return Err(BackendError::Unreachable(format!("{failure}: {stderr}")));
                }
            }
        }
        Err(BackendError::Unreachable(format!("{failure}: it printed over {MAX_NOISE} bytes first")))
    }

    /// Sends `bytes` and waits for the end. The inner error is the stderr of a script that ran and failed.
    pub async fn finish(self, bytes: &[u8]) -> Result<std::result::Result<String, String>> {
        let Self { mut child, mut input, output, stderr, _slot } = self;
        let (mut output, mut printed) = (output.take(MAX_OUTPUT), Vec::new());
        // A script that fails need not read its input.
        let (_, read) = tokio::join!(async move { input.write_all(bytes).await }, output.read_to_end(&mut printed));
        if read.map_err(fault)? as u64 == MAX_OUTPUT {
            return Err(BackendError::Unreachable(format!("the login node printed over {MAX_OUTPUT} bytes")));
        }
        let (status, stderr) = (child.wait().await.map_err(fault)?, stderr.await.unwrap_or_default());
        match status.code() {
            Some(0) => Ok(Ok(String::from_utf8_lossy(&printed).into())),
            // That is ssh's own failure: the script may or may not have run to its end.
            Some(255) | None => {
                Err(BackendError::Unreachable(format!("the connection to the login node broke: {stderr}")))
            }
            Some(code) if stderr.is_empty() => Ok(Err(format!("a command on the login node exited with {code}"))),
            Some(_) => Ok(Err(stderr)),
        }
    }
}

impl AsyncRead for Shell {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.output).poll_read(context, buffer)
    }
}

impl AsyncWrite for Shell {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.input).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_shutdown(context)
    }
}
