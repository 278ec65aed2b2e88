//! Gets the agent into a runner that has only a shell.
//!
//! The shell reports in lines that start with `tidepool:`. Each side waits for the other's line
//! before it sends more, because some `head` programs swallow the bytes behind those they copy.

use std::{io, sync::LazyLock, time::Duration};

use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{BackendError, ByteStream};

/// The agent: a static program for this server's architecture.
pub static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));

/// The shell script that is a container's PID 1, and runs the image's entrypoint.
pub(super) const INIT_SCRIPT: &str = include_str!("init.sh");

const SCRIPT: &str = include_str!("bootstrap.sh");
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// Bounds the output that may precede a report, such as an engine's error text.
const MAX_BYTES_BEFORE_REPORT: usize = 4096;

/// The command to exec as root, without a terminal, in a Docker container or a pod.
pub fn command() -> Vec<String> {
    // The file is named for its content, so that a runner keeps the agent between links but not past an upgrade.
    static NAME: LazyLock<String> = LazyLock::new(|| format!("agent-{}", hex::encode(&Sha256::digest(AGENT)[..8])));
    ["/bin/sh", "-c", SCRIPT, "tidepool", &NAME, &AGENT.len().to_string()].map(String::from).into()
}

/// Takes the stdin and stdout of [`command`], uploads the agent unless it is there, and starts it.
pub async fn start_agent(mut stream: impl ByteStream) -> Result<Box<dyn ByteStream>, BackendError> {
    match tokio::time::timeout(START_TIMEOUT, handshake(&mut stream)).await {
        Ok(outcome) => outcome.map(|()| Box::new(stream) as _),
        Err(_) => {
            Err(BackendError::Unreachable(format!("the agent did not start within {} s", START_TIMEOUT.as_secs())))
        }
    }
}

async fn handshake(stream: &mut impl ByteStream) -> Result<(), BackendError> {
    loop {
        let report = next_report(stream).await?;
        let refusal = match report.split_once(' ').unwrap_or((&report, "")) {
            ("ready", _) => return Ok(()),
            ("send", _) => {
                send(stream, AGENT).await.map_err(|error| early_exit(&error.to_string()))?;
                continue;
            }
            ("missing", tool) => format!("the image has no `{tool}`; the agent's upload needs /bin/sh and {TOOLS}"),
            ("unfit", machine) if !machine.is_empty() && machine != std::env::consts::ARCH => format!(
                "the runner's node has another architecture ({machine}) than this server's agent ({})",
                std::env::consts::ARCH
            ),
            ("unfit", _) => "the agent cannot be stored and run in / or /dev: the container must run as root".into(),
            _ => format!("the runner's /bin/sh gave an unknown answer: {report:?}"),
        };
        // The shell waits for this, since an exec that ends at once can lose its output.
        let _ = send(stream, b"\n").await;
        return Err(BackendError::Rejected(refusal));
    }
}

const TOOLS: &str = "the tools chmod, head, mkdir, mv and rm";

async fn send(stream: &mut impl ByteStream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Reads the shell's next report. It reads byte by byte, since the agent's first frame follows the last line.
async fn next_report(stream: &mut impl ByteStream) -> Result<String, BackendError> {
    let mut seen = Vec::new();
    let mut line_start = 0;
    while seen.len() < MAX_BYTES_BEFORE_REPORT {
        match stream.read_u8().await {
            Ok(b'\n') => {
                if let Some(report) = seen[line_start..].strip_prefix(b"tidepool:") {
                    return Ok(String::from_utf8_lossy(report).trim().into());
                }
                seen.push(b' ');
                line_start = seen.len();
            }
            Ok(byte) => seen.push(byte),
            Err(error) => {
                let output = String::from_utf8_lossy(&seen);
                let eof = error.kind() == io::ErrorKind::UnexpectedEof && error.get_ref().is_none();
                return Err(early_exit(&if eof { output.into_owned() } else { format!("{output} {error}") }));
            }
        }
    }
    Err(BackendError::Rejected("the runner's /bin/sh does not behave like a shell".into()))
}

/// Classifies an exec that ended early. Container runtimes give the cause only as text in its output.
fn early_exit(output: &str) -> BackendError {
    let output = output.trim();
    let lower = output.to_lowercase();
    if lower.contains("exec format error") {
        BackendError::Rejected(format!("the image is for another architecture than its node: {output}"))
    } else if lower.contains("/bin/sh") && (lower.contains("no such file") || lower.contains("not found")) {
        BackendError::Rejected(format!("the image has no /bin/sh; the agent's upload needs it and {TOOLS}"))
    } else if output.is_empty() {
        BackendError::Unreachable("the exec ended before the agent started; does the image have /bin/sh?".into())
    } else {
        BackendError::Unreachable(format!("the exec ended before the agent started: {output}"))
    }
}
