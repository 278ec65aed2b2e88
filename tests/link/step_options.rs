//! What only some steps ask for: the kernel's limits, other ways with output, and a start without a shell.

use std::time::Duration;

use tidepool::link::{Rlimit, Step, StepEnd, StepOptions, Upload};

use crate::{
    runner::{Runner, file},
    steps::{run, step},
};

fn with(options: StepOptions, line: &str) -> Step {
    Step { options, ..step(line) }
}

#[tokio::test]
async fn the_kernels_limits_apply_and_cannot_be_raised() {
    let runner = Runner::start().await;
    let limits = vec![
        (Rlimit::AddressSpace, 200 << 20),
        (Rlimit::FileSize, 2048),
        (Rlimit::Stack, 1 << 20),
        (Rlimit::OpenFiles, 50),
    ];
    let line = "ulimit -Hv; ulimit -Hs; ulimit -Hn; wc -c; head -c 3000 /dev/zero >big";
    let limited = Step { stdin: vec![0; 5000].into(), ..with(StepOptions { limits, ..StepOptions::default() }, line) };
    let (exit, output) = run(&runner, limited).await;
    assert_eq!((&*output.stdout, exit.signal), (&b"204800\n1024\n50\n5000\n"[..], Some(libc::SIGXFSZ)));
}

#[tokio::test]
async fn output_that_is_cut_lets_the_program_go_on() {
    let runner = Runner::start().await;
    let cut = |line| Step {
        stdout_limit: 4,
        stderr_limit: 2,
        ..with(StepOptions { cuts_stdout: true, max_stderr: Some(u64::MAX), ..StepOptions::default() }, line)
    };
    let (exit, output) = run(&runner, cut("yes | head -c 70000000 | tee /dev/stderr; exit 5")).await;
    assert_eq!((exit.end, exit.code, output.stdout_is_cut), (StepEnd::Exited, 5, true));
    assert_eq!((&*output.stdout, &*output.stderr), (&b"y\ny\n"[..], &b"y\n"[..]));
    assert!(!run(&runner, cut("echo abc")).await.1.stdout_is_cut);
    assert_eq!(
        run(&runner, Step { time_limit: Duration::from_millis(300), ..cut("yes") }).await.0.end,
        StepEnd::TimeLimit
    );
}

#[tokio::test]
async fn streams_are_merged_or_their_order_is_recorded() {
    let runner = Runner::start().await;
    let merged = with(StepOptions { merges_output: true, ..StepOptions::default() }, "echo a; echo b >&2; echo c");
    let (_, output) = run(&runner, merged).await;
    assert_eq!((&*output.stdout, &*output.stderr), (&b"a\nb\nc\n"[..], &b""[..]));

    let ordered = StepOptions { records_order: true, max_stderr: Some(10), ..StepOptions::default() };
    let (exit, output) = run(&runner, Step { stderr_limit: 10, ..with(ordered, "yes >&2") }).await;
    assert_eq!((exit.end, output.order), (StepEnd::StderrFlood, vec![0, 10]));
}

#[tokio::test]
async fn a_plain_program_behaves_as_it_would_under_a_shell() {
    let runner = Runner::start().await;
    let program = |path, text| Upload { mode: Some(0o755), ..file(path, text) };
    let words = r#"printf '[%s]' "$@" "${PWD##*/}""#;
    runner.put([program("in/marked", &format!("#!/bin/sh\n{words}")), program("in/unmarked", words)]).await.unwrap();
    let inside = |line| with(StepOptions { directory: Some("in".into()), ..StepOptions::default() }, line);
    for line in [r"./marked 'a '\''b' '' c", r"./unmarked 'a '\''b' '' c"] {
        assert_eq!(run(&runner, inside(line)).await.1.stdout, b"[a 'b][][c][in]", "{line}");
    }
    let (exit, output) = run(&runner, inside("./missing")).await;
    assert!(exit.code == 127 && String::from_utf8_lossy(&output.stderr).contains("No such file"), "{output:?}");
}

#[tokio::test]
async fn a_program_in_the_path_starts_without_a_shell_and_is_the_one_that_a_shell_would_start() {
    let runner = Runner::start().await;
    let printed = async |line, variables: &[(&str, &str)]| {
        let env = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        String::from_utf8(run(&runner, Step { env, ..step(line) }).await.1.stdout).unwrap()
    };
    // Every shell counts itself in this variable.
    assert_eq!(printed("printenv SHLVL", &[("SHLVL", "none")]).await, "none\n");
    assert_eq!(printed("cat /proc/self/cmdline", &[]).await, "cat\0/proc/self/cmdline\0");

    let program = |path, mode| Upload { mode: Some(mode), ..file(path, "#!/bin/sh\necho ${0##*/own-}") };
    let programs = [("own-a/cat", 0o644), ("own-b/cat", 0o755), ("own-b/pwd", 0o755), ("own-c/cat", 0o755)];
    runner.put(programs.map(|(path, mode)| program(path, mode))).await.unwrap();
    let path = [("PATH", "own-a:own-b:own-c:/usr/bin:/bin")];
    assert_eq!(printed("cat", &path).await, "b/cat\n");
    assert_eq!(printed("pwd", &path).await, printed("/bin/pwd", &[]).await, "a builtin comes first");
    assert_eq!(printed("cat", &[("BASH_FUNC_cat%%", "() { echo function; }")]).await, "function\n");
}
