//! Graded steps in a sandbox, where the agent has a cgroup and namespaces of its own.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use serde_json::json;
use tidepool::link::{Link, Rlimit, Step, StepEnd, StepError, StepExit, StepOptions, StepOutput, Upload};
use tokio::net::UnixStream;

use crate::{
    init_pid,
    support::{Server, eventually, in_time},
};

const MB: u64 = 1 << 20;

/// A sandbox that a real server made, with a link of the test's own in place of the server's.
struct Sandbox {
    link: Link,
    pid: u32,
    server: Server,
}

impl Sandbox {
    /// It has `tests/link/subject.c` as `./subject`.
    async fn start(memory_mb: u64) -> Self {
        let server = Server::start().await;
        server.put_environment(1, json!({"memoryLimit": memory_mb})).await;
        let runner = server.claim(1).await;
        runner.upload("subject.c", include_str!("../link/subject.c")).await;
        runner.sh("cc -O0 -o subject subject.c -lrt").await;
        let pid = init_pid(&runner).await;
        // A running server would connect again, and take the agent back.
        server.signal(rustix::process::Signal::STOP);
        eventually("each of the server's threads has stopped", async || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
            threads.all(|thread| fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T ")))
        })
        .await;
        let directory = fs::File::open(server.data_dir().join("local/runners")).unwrap();
        let socket = format!("/proc/self/fd/{}/{}.sock", std::os::fd::AsRawFd::as_raw_fd(&directory), runner.id);
        let link = Link::open(UnixStream::connect(socket).await.unwrap(), Default::default()).await.unwrap();
        Self { link, pid, server }
    }

    async fn try_run(&self, step: Step) -> Result<(StepExit, String), StepError> {
        let mut output = StepOutput::default();
        let exit = in_time("the step", self.link.run_step(&step, &mut output)).await?;
        Ok((exit, String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()))
    }

    async fn run(&self, step: Step) -> (StepExit, String) {
        self.try_run(step).await.unwrap()
    }

    /// What a step that must succeed prints.
    async fn sh(&self, line: &str) -> String {
        let (exit, printed) = self.run(step(line)).await;
        assert_eq!((&exit.end, exit.code), (&StepEnd::Exited, 0), "{line}: {exit:?} {printed}");
        printed
    }

    async fn upload(&self, files: impl IntoIterator<Item = (String, Vec<u8>)>) {
        let upload = |(path, content): (String, Vec<u8>)| Upload {
            path,
            content: content.into(),
            mode: Some(0o644),
            for_learner: true,
        };
        self.link.update_files(Vec::new(), files.into_iter().map(upload).collect()).await.unwrap();
    }

    /// A file of the runner's cgroup, by its names in version 1 and 2.
    fn cgroup_file(&self, controller: &str, names: [&str; 2]) -> PathBuf {
        let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).unwrap();
        let path = |mark: &str| cgroups.lines().find_map(|line| Some(line.split_once(mark)?.1));
        match path(&format!(":{controller}:")) {
            Some(path) => format!("/sys/fs/cgroup/{controller}{path}/{}", names[0]).into(),
            None => format!("/sys/fs/cgroup{}/{}", path("::").unwrap(), names[1]).into(),
        }
    }

    /// The system calls with which the agent has read something.
    fn reads(&self) -> u64 {
        // The file belongs to the sandbox's root, whom an ordinary user can become only in its namespace.
        let (pid, file) = (self.pid.to_string(), format!("/proc/{}/task/{0}/io", self.pid));
        let read = Command::new("nsenter").args(["--user", "--target", &pid, "cat", &file]).output().unwrap();
        assert!(read.status.success(), "{}", String::from_utf8_lossy(&read.stderr));
        let figures = String::from_utf8(read.stdout).unwrap();
        figures.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse().ok()).unwrap()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.server.signal(rustix::process::Signal::CONT);
    }
}

pub fn step(line: &str) -> Step {
    Step {
        line: line.into(),
        env: Vec::new(),
        stdin: Default::default(),
        time_limit: Duration::from_secs(50),
        cpu_time_limit: None,
        memory_limit: 64 * MB,
        process_limit: None,
        stdout_limit: 1 << 20,
        stderr_limit: 1 << 20,
        options: Default::default(),
    }
}

#[tokio::test]
async fn the_teachers_files_and_the_input_are_not_charged_to_the_program() {
    let sandbox = Sandbox::start(64).await;
    sandbox.upload([("data".into(), vec![1; 20 << 20])]).await;
    let stdin = vec![1; 70 << 20].into();
    let (exit, printed) = sandbox.run(Step { stdin, ..step("./subject map wait && ./subject keep 60") }).await;
    assert_eq!((&exit.end, &*printed), (&StepEnd::Exited, "done\ndone\n"), "{exit:?}");
    assert!((59 << 10..=64 << 10).contains(&exit.memory_kb), "{exit:?}");
    assert_eq!(sandbox.run(step("./subject touch 70")).await.0.end, StepEnd::MemoryLimit);
}

#[tokio::test]
async fn the_cgroup_follows_a_steps_limit_and_then_returns_to_the_runners() {
    let sandbox = Sandbox::start(512).await;
    let limit = sandbox.cgroup_file("memory", ["memory.limit_in_bytes", "memory.max"]);
    // The step's 64 MB and the disk's 256 MB, with their margins, are less than this.
    let (exit, _) = sandbox.run(step("./subject hide 400")).await;
    assert_eq!((exit.end, exit.memory_kb), (StepEnd::MemoryLimit, 64 << 10));
    assert_eq!(fs::read_to_string(&limit).unwrap(), format!("{}\n", 512 * MB));
    let (exit, printed) = sandbox.run(Step { memory_limit: 512 * MB, ..step("./subject hide 400") }).await;
    assert_eq!((exit.end, &*printed), (StepEnd::Exited, "done\n"));
    assert_eq!(fs::read_to_string(&limit).unwrap(), format!("{}\n", 512 * MB));
}

#[tokio::test]
async fn a_machine_without_memory_is_not_the_programs_fault() {
    let sandbox = Sandbox::start(256).await;
    let own_limit = sandbox.cgroup_file("memory", ["memory.limit_in_bytes", "memory.max"]);
    let all_runners = own_limit.parent().unwrap().with_file_name(own_limit.file_name().unwrap());
    fs::write(all_runners, (100 * MB).to_string()).unwrap();
    let outcome = sandbox.try_run(Step { memory_limit: 256 * MB, ..step("./subject touch 200") }).await;
    assert_eq!(outcome, Err(StepError::Failed("its machine ran out of memory".into())));
    assert_eq!(sandbox.run(step("./subject touch 200")).await.0.end, StepEnd::MemoryLimit);
}

#[tokio::test]
async fn no_port_or_message_queue_passes_between_cases() {
    let sandbox = Sandbox::start(256).await;
    sandbox.link.snapshot().await.unwrap();
    for _ in 0..3 {
        sandbox.sh("./subject serve 5000 && ./subject queue").await;
        sandbox.link.restore().await.unwrap();
    }
}

#[tokio::test]
async fn a_machine_without_process_ids_is_not_the_programs_fault() {
    let sandbox = Sandbox::start(256).await;
    let limit = sandbox.cgroup_file("pids", ["pids.max"; 2]);
    // The agent alone, with its supervisor, and with a compiler that cannot start its passes.
    for (room, line) in [(1, "true"), (2, "true"), (3, "cc -o again subject.c -lrt")] {
        fs::write(&limit, room.to_string()).unwrap();
        assert_eq!(sandbox.try_run(step(line)).await, Err(StepError::NoProcessIds), "{room}");
    }
    // Where the limit is the runner's own, the same failure is the program's.
    let (exit, _) = sandbox.run(Step { process_limit: Some(3), ..step("cc -o again subject.c -lrt") }).await;
    assert!(exit.end == StepEnd::Exited && exit.code != 0, "{exit:?}");
}

/// All that a case can learn about the places that it may write to.
const SURVEY: &str = "cd /; find workspace tmp var/tmp dev/shm home/user -printf '%p %y %m %u %l %T@\\n' | sort | cksum
    find workspace tmp home/user -type f | sort | xargs cat | cksum";

#[tokio::test]
async fn a_reset_undoes_every_change_without_reading_unchanged_files() {
    let sandbox = Sandbox::start(256).await;
    sandbox.upload((0..2000).map(|index| (format!("d{}/f{index}", index % 4), b"text".to_vec()))).await;
    sandbox.sh("mkdir -p out/deep; echo built >out/deep/main; ln -s out link; ln d0/f4 twin; echo rc >~/.rc").await;
    sandbox.link.snapshot().await.unwrap();
    let before = sandbox.sh(SURVEY).await;
    let cases = [
        "true",
        "touch new d1/new /tmp/a /var/tmp/a /dev/shm/a ~/a out/deep/a; mkdir -p x/y; chmod 0 x",
        "touch -r d0/f0 /tmp/time; printf TEXT >d0/f0; touch -r /tmp/time d0/f0",
        "./subject scribble d1/f1",
        "mkdir new; ln d2/f2 new/alias; printf TEXT >new/alias; rm -r new",
        "printf TEXT >twin",
        "rm -r out link ~/.rc",
        "mv out moved; ln -s /tmp out; mv d3/f3 d3/f7",
        "mv out/deep swapped; mkdir out/deep; mv swapped out/deep/main",
        "chmod 0 out/deep/main out/deep d1; chmod 777 ~; touch -d 2001-01-01 d2; touch -m -d 2002-02-02 out",
    ];
    // The second round changes what the first made anew.
    for case in cases.iter().chain(&cases) {
        sandbox.sh(case).await;
        let reads = sandbox.reads();
        sandbox.link.restore().await.unwrap();
        assert!(sandbox.reads() - reads < 100, "{} reads after {case}", sandbox.reads() - reads);
        assert_eq!(sandbox.sh(SURVEY).await, before, "after {case}");
    }
    // More events than the kernel queues.
    sandbox.sh("for i in {1..10000}; do : >a; : >b; done; printf TEXT >d0/f0").await;
    sandbox.link.restore().await.unwrap();
    assert_eq!(sandbox.sh(SURVEY).await, before);
    let changed = async || sandbox.sh("stat -c %z d0/f8").await;
    let first = changed().await;
    sandbox.link.restore().await.unwrap();
    assert_eq!(changed().await, first);
}

#[cfg(target_arch = "x86_64")]
#[tokio::test]
async fn a_32_bit_program_may_make_basic_calls_and_no_others() {
    let sandbox = Sandbox::start(256).await;
    let program = |last_call: u32| {
        format!(
            ".globl _start\n_start: mov $4, %eax; mov $1, %ebx; mov $text, %ecx; mov $3, %edx; int $0x80
             mov ${last_call}, %eax; mov $0, %ebx; int $0x80\ntext: .ascii \"hi\\n\"\n"
        )
    };
    // `exit` and `unshare`.
    sandbox.upload([1, 310].map(|call| (format!("{call}.s"), program(call).into()))).await;
    sandbox.sh("for n in 1 310; do as --32 -o $n.o $n.s && ld -m elf_i386 -o $n $n.o; done").await;
    assert_eq!(sandbox.sh("./1").await, "hi\n");
    let (exit, _) = sandbox.run(step("./310")).await;
    assert!(exit.signal.and_then(tidepool::link::explain_signal).is_some_and(|why| why.contains("32-bit")), "{exit:?}");
}

#[tokio::test]
async fn a_limit_on_processes_makes_the_next_fork_fail() {
    let sandbox = Sandbox::start(128).await;
    let forks = "perl -e '$n++ while $pid = fork; defined $pid ? sleep 999 : print $n'";
    let options =
        StepOptions { limits: vec![(Rlimit::Processes, 5)], ends_with_command: true, ..StepOptions::default() };
    let (exit, printed) = sandbox.run(Step { options, ..step(forks) }).await;
    assert_eq!((exit.end, &*printed), (StepEnd::Exited, "4"));
}
