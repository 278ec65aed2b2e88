//! Child processes that do not outlive the tests, and what /proc tells of them.

#![allow(unsafe_code)] // neither atexit nor pre_exec has a safe form

use std::{
    env, fs, io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command},
    sync::{LazyLock, Mutex, Once, mpsc},
};

use rustix::process::{Signal, set_parent_process_death_signal};

/// The program under test: `TIDEPOOL_TEST_BINARY`, or the one that cargo built.
pub fn binary() -> PathBuf {
    if let Some(path) = env::var_os("TIDEPOOL_TEST_BINARY").or_else(|| env::var_os("CARGO_BIN_EXE_tidepool")) {
        return path.into();
    }
    // The suite was started without cargo, for example in a debugger.
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/target").into());
    PathBuf::from(target).join(if cfg!(debug_assertions) { "debug/tidepool" } else { "release/tidepool" })
}

/// Starts a child that gets SIGTERM if this process is killed.
pub fn spawn(mut command: Command) -> io::Result<Child> {
    type Request = (Command, mpsc::Sender<io::Result<Child>>);
    // The kernel sends that signal when the parent *thread* ends, so one lasting thread is the parent.
    static PARENT: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        std::thread::spawn(move || {
            requests.into_iter().for_each(|(mut command, reply)| _ = reply.send(command.spawn()))
        });
        sender
    });
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    let (reply, child) = mpsc::channel();
    PARENT.send((command, reply)).expect("the parent thread lives");
    child.recv().expect("the parent thread answers")
}

/// Runs `work` when the test process exits, whether or not tests failed. A panic in it fails the suite.
pub fn at_exit(work: impl FnOnce() + Send + 'static) {
    static WORK: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());
    static REGISTERED: Once = Once::new();
    extern "C" fn run() {
        // New threads, because this one has already lost its thread-local values.
        let threads: Vec<_> = WORK.lock().unwrap().drain(..).map(std::thread::spawn).collect();
        if threads.into_iter().filter_map(|thread| thread.join().err()).count() > 0 {
            // SAFETY: it only ends the process, which is already exiting.
            unsafe { libc::_exit(101) }
        }
    }
    WORK.lock().unwrap().push(Box::new(work));
    // SAFETY: `run` is a plain function that lives as long as the program.
    REGISTERED.call_once(|| assert_eq!(unsafe { libc::atexit(run) }, 0));
}

/// The number after `key` in a file such as `status` or `smaps_rollup`; `None` once the process is gone.
pub fn proc_number(pid: u32, file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
}

pub fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = rustix::process::Pid::from_raw(pid as i32) {
        _ = rustix::process::kill_process(pid, signal); // it may have just ended
    }
}
