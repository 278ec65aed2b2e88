//! What a class's submissions to a stored problem cost, in time, on disk and in memory.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    measure::{Scale, cores, server_with, timed},
    report::{Figure, Report, Target},
    support::{Server, proc_number},
};

const CASES: usize = 20;
const COMPILE: &str = "cc -O2 -pthread -I. -o main main.c -lm";
/// Programs that add up their input: as a student would write it, and as fast as the input can be read.
const SOLUTIONS: [(&str, &str); 2] = [
    (
        "`scanf`",
        "#include <stdio.h>
        int main(void) { long sum = 0, n; while (scanf(\"%ld\", &n) == 1) sum += n; printf(\"%ld\\n\", sum); }",
    ),
    (
        "`getchar_unlocked`",
        "#include <stdio.h>
        int main(void) {
            long sum = 0, n = 0;
            for (int c; (c = getchar_unlocked()) != EOF;) if (c == '\\n') sum += n, n = 0; else n = 10 * n + c - '0';
            printf(\"%ld\\n\", sum);
        }",
    ),
];

/// A package's folder, with each case's input file and answer.
struct Package {
    folder: tempfile::TempDir,
    cases: Vec<(PathBuf, String)>,
}

impl Package {
    /// Makes cases of random numbers, with `bytes` in all.
    fn new(bytes: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let secret = folder.path().join("data/secret");
        fs::create_dir_all(&secret).unwrap();
        fs::write(folder.path().join("problem.yaml"), "limits: {time_limit: 60}").unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let case = |index: usize| {
            let input = secret.join(format!("{index:02}.in"));
            let (mut file, mut sum) = (std::io::BufWriter::new(File::create(&input).unwrap()), 0);
            for _ in 0..bytes / CASES / 10 {
                let number = random.u64(100_000_000..1_000_000_000);
                writeln!(file, "{number}").unwrap();
                sum += number;
            }
            let answer = format!("{sum}\n");
            file.flush().and_then(|()| fs::write(input.with_extension("ans"), &answer)).unwrap();
            (input, answer)
        };
        Self { cases: (0..CASES).map(case).collect(), folder }
    }

    /// Starts a server that has the package as the problem `sum`.
    async fn serve(&self) -> Server {
        let server = server_with(json!({"languages": ["c"]})).await;
        let put = server.cli().args(["problems", "put", "sum"]).arg(self.folder.path()).output().await.unwrap();
        assert!(put.status.success(), "{}", String::from_utf8_lossy(&put.stderr));
        server
    }

    /// Compiles and runs `count` submissions with no sandbox, one on each core.
    fn grade_bare(&self, source: &str, count: usize) -> Duration {
        let (started, taken) = (Instant::now(), AtomicUsize::new(0));
        let grade = || {
            while taken.fetch_add(1, Ordering::Relaxed) < count {
                let folder = tempfile::tempdir().unwrap();
                fs::write(folder.path().join("main.c"), source).unwrap();
                let mut words = COMPILE.split(' ');
                assert!(
                    Command::new(words.next().unwrap()).args(words).current_dir(&folder).status().unwrap().success()
                );
                for (input, answer) in &self.cases {
                    let output = Command::new(folder.path().join("main")).stdin(File::open(input).unwrap()).output();
                    assert_eq!(output.unwrap().stdout, answer.as_bytes());
                }
            }
        };
        thread::scope(|scope| (0..cores()).for_each(|_| drop(scope.spawn(grade))));
        started.elapsed()
    }
}

/// From the first request until all results are read and their sandboxes removed.
async fn grade(server: &Server, source: &str, count: usize) -> Duration {
    let submit = async |number: usize| {
        let request = json!({"problem": "sum", "language": "c", "source": format!("// {number}\n{source}")});
        assert_eq!(server.post("/runs?wait=true", request).await.expect(200)["verdict"], "ok");
    };
    let all = async {
        stream::iter(0..count).map(submit).buffer_unordered(4 * cores()).collect::<()>().await;
        server.settled(0, 0).await;
    };
    timed(all).await.0
}

/// The bytes in the store of runs and in all blobs.
fn stored_bytes(data: &Path) -> u64 {
    let folders = [data.to_owned(), data.join("blobs/problems")];
    let entries = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap().flatten());
    entries.filter_map(|entry| entry.metadata().ok()).filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

pub async fn problem(scale: Scale, report: &mut Report) {
    const SLICES: usize = 3;
    let (slice, megabytes) = (scale.of(100), if scale == Scale::Trial { 1 } else { 50 });
    let package = Package::new(megabytes * 1_000_000);
    for (reads_with, source) in SOLUTIONS {
        let server = package.serve().await;
        let before = stored_bytes(server.data_dir());
        let (mut ours, mut theirs) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..SLICES {
            ours += grade(&server, source, slice).await;
            theirs += package.grade_bare(source, slice);
        }
        let what =
            format!("{} submissions in C against {megabytes} MB in {CASES} cases, with {reads_with}", SLICES * slice);
        let theirs = Figure::amount(format!("compiled and run bare, {} at once", cores()), theirs.as_secs_f64(), "s");
        report.ratio(Figure::amount(what, ours.as_secs_f64(), "s"), theirs, Target::AtMost(1.5));
        let added = stored_bytes(server.data_dir()).saturating_sub(before);
        report.megabytes("what they add to the store".into(), added as f64 / 1024.0, 50.0);
    }

    let megabytes = scale.of(1000);
    let server = Package::new(megabytes * 1_000_000).serve().await;
    grade(&server, SOLUTIONS[1].1, 2 * cores()).await;
    let peak = proc_number(server.pid(), "status", "VmHWM").unwrap();
    report.megabytes(
        format!("the server's peak memory, storing and grading {megabytes} MB of cases"),
        peak as f64,
        200.0,
    );
}
