//! An execution's three standard streams.

use std::{io, os::fd::OwnedFd, rc::Rc};

use rustix::{
    fs::{self, Mode},
    io::ioctl_fionbio,
    pipe::{PipeFlags, pipe_with},
    pty::{self, OpenptFlags},
    termios::{self, InputModes, OptionalActions, Winsize},
};

use crate::{agent::accounts::Account, wire::TerminalSize};

/// The agent's ends of the streams, which never block. On a terminal, `stdin` and `stdout` are both its master.
pub struct Streams {
    /// `None` if the program reads from a file.
    pub stdin: Option<Rc<OwnedFd>>,
    pub stdout: Rc<OwnedFd>,
    pub stderr: Rc<OwnedFd>,
}

impl Streams {
    /// Opens a terminal, and a pipe for stderr. Also returns the program's ends.
    pub fn terminal(size: TerminalSize, owner: &Account) -> io::Result<(Self, [OwnedFd; 3])> {
        let (master, slave) =
            open_terminal(size).map_err(|error| io::Error::other(format!("cannot open a terminal: {error}")))?;
        let (stderr, their_stderr) = pipe_from_child()?;
        let master = Rc::new(master);
        let theirs = [slave.try_clone()?, give(slave, owner), give(their_stderr, owner)];
        Ok((Self { stdin: Some(master.clone()), stdout: master, stderr: stderr.into() }, theirs))
    }

    /// Opens pipes, for stdin only if there is no `input_file`. Also returns the program's ends.
    pub fn pipes(input_file: Option<OwnedFd>, owner: &Account) -> io::Result<(Self, [OwnedFd; 3])> {
        let (stdin, their_stdin) = match input_file {
            Some(file) => (None, file),
            None => {
                let (theirs, ours) = pipe_with(PipeFlags::CLOEXEC)?;
                ioctl_fionbio(&ours, true)?;
                (Some(ours.into()), give(theirs, owner))
            }
        };
        let (stdout, their_stdout) = pipe_from_child()?;
        let (stderr, their_stderr) = pipe_from_child()?;
        let theirs = [their_stdin, give(their_stdout, owner), give(their_stderr, owner)];
        Ok((Self { stdin, stdout: stdout.into(), stderr: stderr.into() }, theirs))
    }
}

/// Changes a stream's owner, so that a program can open `/dev/stdout`. Most never do, so a kernel may refuse.
fn give(stream: OwnedFd, owner: &Account) -> OwnedFd {
    let _ = fs::fchown(&stream, Some(owner.uid), None);
    stream
}

/// Makes a pipe with a read end that never blocks, and a write end that does.
pub fn pipe_from_child() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
    ioctl_fionbio(&ours, true)?;
    Ok((ours, theirs))
}

fn open_terminal(size: TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    // gVisor lacks the ioctl.
    let slave = pty::ioctl_tiocgptpeer(&master, flags)
        .or_else(|_| fs::open(pty::ptsname(&master, Vec::new())?, flags.into(), Mode::empty()))?;
    // Make backspace erase a character, not a byte.
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    resize(&master, size)?;
    ioctl_fionbio(&master, true)?;
    Ok((master, slave))
}

pub fn resize(terminal: &OwnedFd, size: TerminalSize) -> io::Result<()> {
    Ok(termios::tcsetwinsize(terminal, Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 })?)
}
