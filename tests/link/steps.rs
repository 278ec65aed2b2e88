//! Graded steps in a container, where the agent has no cgroup and cannot make namespaces.

use std::{fs, io, os::unix::fs::PermissionsExt, time::Duration};

use tidepool::link::{FileError, LinkOptions, Step, StepEnd, StepError, StepExit, StepOutput, WriteFailure};

use crate::{
    jail::{DISK_MB, two_users},
    runner::{Runner, file, soon},
};

const MB: u64 = 1 << 20;
const SPIN: &str = "while :; do :; done";

pub fn step(line: &str) -> Step {
    Step {
        line: line.into(),
        env: Vec::new(),
        stdin: Default::default(),
        time_limit: Duration::from_secs(60),
        cpu_time_limit: None,
        memory_limit: 64 * MB,
        process_limit: Some(16),
        stdout_limit: 1 << 20,
        stderr_limit: 1 << 20,
        options: Default::default(),
    }
}

pub async fn run(runner: &Runner, step: Step) -> (StepExit, StepOutput) {
    let mut output = StepOutput::default();
    let exit = soon(runner.link.run_step(&step, &mut output)).await.unwrap();
    (exit, output)
}

/// The stdout of a step that must succeed.
async fn stdout(runner: &Runner, step: Step) -> String {
    let (exit, output) = run(runner, step).await;
    assert_eq!((&exit.end, exit.code), (&StepEnd::Exited, 0), "{exit:?} {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A runner with `tests/link/subject.c` as `./subject`.
async fn with_subject() -> Runner {
    let runner = Runner::start().await;
    runner.put([file("subject.c", include_str!("subject.c"))]).await.unwrap();
    runner.sh("cc -O0 -o subject subject.c").await;
    runner
}

#[tokio::test]
async fn stdin_is_a_complete_regular_file_that_cannot_be_written() {
    let runner = Runner::start().await;
    let look = "stat -Lc '%f %s' /dev/stdin; (echo x >&0) 2>&- && echo written; wc -c; wc -c </dev/stdin";
    // The last does not fit a credit window, and is stored on disk.
    for size in [0, 1, 70_000, 5 << 20] {
        let printed = stdout(&runner, Step { stdin: vec![b'x'; size].into(), ..step(look) }).await;
        assert_eq!(printed, format!("8124 {size}\n{size}\n{size}\n"));
    }
    let stdin: Vec<u8> = (0..1_000_000).map(|index| (index % 251) as u8).collect();
    assert!(run(&runner, Step { stdin: stdin.clone().into(), ..step("cat") }).await.1.stdout == stdin);
    assert_eq!(runner.sh("ls -A").await, "");
}

#[tokio::test]
async fn input_that_cannot_be_stored_is_an_error_that_names_the_cause() {
    let runner = Runner::start().await;
    let too_large = Step { stdin: vec![0; (DISK_MB + 1) << 20].into(), ..step("touch ran") };
    let outcome = soon(runner.link.run_step(&too_large, &mut StepOutput::default())).await;
    assert!(matches!(&outcome, Err(StepError::Failed(cause)) if cause.contains("No space left")), "{outcome:?}");
    assert_eq!(stdout(&runner, step("ls")).await, "");
}

#[tokio::test]
async fn the_stack_may_use_the_memory_limit() {
    let runner = with_subject().await;
    assert_eq!(stdout(&runner, step("./subject recurse 50")).await, "done\n");
    assert_eq!(run(&runner, step("./subject recurse 500")).await.0.end, StepEnd::MemoryLimit);
}

#[tokio::test]
async fn the_memory_figure_is_the_one_that_is_enforced() {
    let runner = with_subject().await;
    for within in ["./subject keep 58", "./subject share 58", "./subject fork 58"] {
        let (exit, _) = run(&runner, step(within)).await;
        assert!(exit.end == StepEnd::Exited && (57 << 10..=64 << 10).contains(&exit.memory_kb), "{within}: {exit:?}");
    }
    for beyond in ["./subject touch 68", "./subject share 80", "./subject hold 40 & ./subject hold 40"] {
        let (exit, _) = run(&runner, step(beyond)).await;
        assert!(exit.end == StepEnd::MemoryLimit && exit.memory_kb > 64 << 10, "{beyond}: {exit:?}");
    }
}

#[tokio::test]
async fn mapped_files_are_not_the_programs_memory() {
    let runner = with_subject().await;
    for line in ["./subject map", "./subject map wait"] {
        let (exit, _) =
            run(&runner, Step { stdin: vec![1; 30 << 20].into(), memory_limit: 8 * MB, ..step(line) }).await;
        assert_eq!((&exit.end, exit.code), (&StepEnd::Exited, 0), "{line}: {exit:?}");
    }
}

#[tokio::test]
async fn stderr_is_cut_while_the_program_goes_on() {
    let runner = Runner::start().await;
    let line = "head -c 2000000 /dev/zero >&2; printf last >&2; echo 42";
    let (exit, output) = run(&runner, Step { stderr_limit: 300_000, ..step(line) }).await;
    assert_eq!((exit.end, &*output.stdout), (StepEnd::Exited, &b"42\n"[..]));
    assert_eq!((output.stderr.len(), output.stderr_cut, output.stderr_tail.len()), (300_000, 1_700_004, 4096));
    assert!(output.stderr_tail.ends_with(b"\0last"));

    let (_, output) = run(&runner, Step { stderr_limit: 4, ..step("printf last >&2") }).await;
    assert_eq!((&*output.stderr, output.stderr_cut), (&b"last"[..], 0));
    assert_eq!(run(&runner, step("head -c 64M /dev/zero >&2")).await.0.end, StepEnd::Exited);
    assert_eq!(run(&runner, step("cat /dev/zero >&2")).await.0.end, StepEnd::StderrFlood);
    let (exit, output) = run(&runner, step("yes")).await;
    assert_eq!((exit.end, output.stdout.len()), (StepEnd::StdoutLimit, 1 << 20));
}

#[tokio::test]
async fn children_that_hold_the_streams_are_awaited() {
    let runner = Runner::start().await;
    let (exit, output) = run(&runner, step("(sleep .2; echo child; echo too >&2) & echo parent")).await;
    assert_eq!((&*output.stdout, &*output.stderr), (&b"parent\nchild\n"[..], &b"too\n"[..]));
    assert_eq!((exit.end, exit.left_behind), (StepEnd::Exited, 0));
}

#[tokio::test]
async fn a_daemon_is_killed_and_reported_and_costs_no_verdict() {
    let runner = Runner::start().await;
    let cpu_time_limit = Some(Duration::from_millis(100));
    for daemon in ["sleep 999", "setsid sleep 999 >/dev/null 2>&1", SPIN] {
        let (exit, _) = run(&runner, Step { cpu_time_limit, ..step(&format!("{daemon} & echo parent")) }).await;
        assert_eq!((&exit.end, exit.code, exit.left_behind), (&StepEnd::Exited, 0, 1), "{daemon}: {exit:?}");
        assert_eq!(runner.count("sleep").await, 0);
    }
}

#[tokio::test]
async fn a_child_that_prints_pays_for_its_time() {
    let runner = Runner::start().await;
    let line = format!("(sleep .1; echo answer; {SPIN}) & exit 0");
    let (exit, _) = run(&runner, Step { cpu_time_limit: Some(Duration::from_millis(15)), ..step(&line) }).await;
    assert_eq!(exit.end, StepEnd::CpuTimeLimit, "{exit:?}");
}

#[tokio::test]
async fn a_crash_names_its_signal_and_an_exit_code_does_not() {
    let runner = with_subject().await;
    runner.sh("touch in; mkdir d").await;
    for line in [
        "./subject crash",
        "./subject crash < in",
        "A=1 ./subject crash <in >out 2>&1",
        "cd d && ../subject crash <../in",
    ] {
        let (exit, output) = run(&runner, step(line)).await;
        assert_eq!(
            (exit.end, exit.signal, &*output.stderr),
            (StepEnd::Signalled, Some(libc::SIGSEGV), &b""[..]),
            "{line}"
        );
    }
    for line in ["exit 139", "exit 139 <in", "sh -c 'exit 139' <in"] {
        let (exit, _) = run(&runner, step(line)).await;
        assert_eq!((exit.end, exit.code, exit.signal), (StepEnd::Exited, 139, None), "{line}");
    }
    assert_eq!(stdout(&runner, step("A='1 2' printenv A <in")).await, "1 2\n");
}

#[tokio::test]
async fn a_program_that_is_not_installed_is_named() {
    let runner = Runner::start().await;
    for (line, name) in [
        ("no-cc -o a a.c", "no-cc"),
        ("mkdir -p out && A=1 no-cc a.c 2>&1 && echo built", "no-cc"),
        ("exec /opt/jdk/bin/javac A.java", "/opt/jdk/bin/javac"),
    ] {
        assert_eq!(run(&runner, step(line)).await.0.end, StepEnd::CommandNotFound(name.into()), "{line}");
    }
    for line in ["./a.out", "/workspace/a.out", "exit 127", "sh -c no-such-helper"] {
        let (exit, _) = run(&runner, step(line)).await;
        assert_eq!((exit.end, exit.code), (StepEnd::Exited, 127), "{line}");
    }
}

#[tokio::test]
async fn time_limits_hold_and_waiting_for_its_own_threads_is_no_wait_for_a_core() {
    let runner = with_subject().await;
    let time_limit = Duration::from_millis(600);
    let (asleep, output) = run(&runner, Step { time_limit, ..step("echo first; sleep 999") }).await;
    assert_eq!((asleep.end, &*output.stdout), (StepEnd::TimeLimit, &b"first\n"[..]));
    // Four processes share one core.
    let cpu_time_limit = Some(Duration::from_millis(200));
    let (crowded, _) = run(&runner, Step { cpu_time_limit, ..step("./subject crowd") }).await;
    assert!(crowded.end == StepEnd::CpuTimeLimit, "{crowded:?}");
    assert!(crowded.cpu_wait <= crowded.wall_time - crowded.cpu_time / 2, "{crowded:?}");
}

#[tokio::test]
async fn a_port_that_lingers_makes_the_restore_fail() {
    let runner = Runner::start_with(crate::jail::bring_up_loopback, LinkOptions::default()).await;
    runner.put([file("subject.c", include_str!("subject.c"))]).await.unwrap();
    runner.sh("cc -o subject subject.c").await;
    runner.link.snapshot().await.unwrap();
    stdout(&runner, step("true")).await;
    runner.link.restore().await.unwrap();
    stdout(&runner, step("./subject serve 5000")).await;
    let outcome = runner.link.restore().await;
    assert!(matches!(&outcome, Err(FileError::Unwritable(text, _)) if text.contains("port 5000")), "{outcome:?}");
}

#[tokio::test]
async fn a_failed_upload_has_a_typed_cause() {
    let runner = Runner::start().await;
    runner.put([file("d/f", "")]).await.unwrap();
    let too_large = "x".repeat((DISK_MB + 1) << 20);
    for (upload, expected) in [
        (file("d", "x"), WriteFailure::PathConflict),
        (file("d/f/below", "x"), WriteFailure::PathConflict),
        (file("big", &too_large), WriteFailure::NoSpace),
        (file("/usr/x", "x"), WriteFailure::Other),
    ] {
        let outcome = runner.put([upload]).await;
        assert!(matches!(&outcome, Err(FileError::Unwritable(_, cause)) if *cause == expected), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_step_runs_as_the_learner() {
    fn closed_file() -> io::Result<()> {
        fs::write("/etc/closed", "")?;
        fs::set_permissions("/etc/closed", fs::Permissions::from_mode(0o600))
    }
    let runner = Runner::start_with(closed_file, LinkOptions::default()).await;
    let expected = if two_users() { "user\n" } else { "user\nreadable\n" };
    assert_eq!(stdout(&runner, step("whoami; if [ -r /etc/closed ]; then echo readable; fi")).await, expected);
}
