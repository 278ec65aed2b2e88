//! An exam: what a few learners who misbehave cost the others.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream};
use serde_json::json;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    measure::{Samples, Scale, execution, server_with, timed},
    report::{Figure, Report, Target},
    support::{Runner, block_on},
};

const PROGRAM: &str = "print(sum(n * n for n in range(100_000)))\n";
const ANSWER: &str = "333328333350000\n";
/// The average time between two honest Runs, whatever the size of the class: 500 learners press Run every 50 s.
/// That takes about a third of two cores, so that a calm Run seldom waits for another.
const RUN_INTERVAL: Duration = Duration::from_millis(100);
/// The time limit of a Run. Those who misbehave press Run again as soon as it is over.
const TIME_LIMIT: u64 = 10;
/// Each phase is sampled for this long.
const PHASE: Duration = Duration::from_secs(30);

/// Spinning, flooding, hogging and forking. The runner's limits cap each.
const MISBEHAVIOUR: [&str; 4] = [
    "while :; do :; done",
    "yes",
    "while :; do python3 -c 'hoard = []\nwhile True: hoard.append(b\"x\" * (1 << 20))'; done",
    "python3 -c 'import os\nwhile True:\n try: os.fork()\n except OSError: pass'",
];

/// A learner's Run: upload the program, and run it.
async fn press_run(runner: &Runner) -> Duration {
    let work = async {
        runner.upload("main.py", PROGRAM).await;
        execution(runner, "python3 main.py", ANSWER).await
    };
    timed(work).await.0
}

/// Lets the learners press Run at random times for `length`. A slow Run delays no other learner's.
async fn sample(learners: &[Runner], length: Duration, seed: u64) -> Samples {
    let (started, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let think_time = RUN_INTERVAL * learners.len() as u32;
    let samples = RefCell::new(Vec::new());
    let learner = async |runner, first: Duration| {
        let mut at = first;
        while at < length {
            sleep_until((started + at).into()).await;
            let took = press_run(runner).await;
            samples.borrow_mut().push(took);
            at += think_time;
        }
    };
    join_all(learners.iter().map(|runner| learner(runner, think_time.mul_f64(random.f64())))).await;
    Samples(samples.into_inner())
}

/// Lets each runner misbehave in one of `ways` until `over`. They begin one after another within one time limit.
async fn misbehave(runners: &[Runner], ways: &[&str], over: &CancellationToken) {
    let one = async |index: usize, runner: &Runner| {
        let runner = runner.api.fresh().runner(&runner.id);
        sleep(Duration::from_secs(TIME_LIMIT).mul_f64(index as f64 / runners.len() as f64)).await;
        while !over.is_cancelled() {
            let command = ways[index % ways.len()];
            let mut socket = runner.open(json!({"command": command, "timeLimit": TIME_LIMIT})).await;
            while socket.advance().await {
                socket.seen.stdout.clear();
            }
        }
    };
    join_all(runners.iter().enumerate().map(|(index, runner)| one(index, runner))).await;
}

pub async fn exam(scale: Scale, report: &mut Report) {
    for count in [500, 2000] {
        exam_of(scale.of(count).max(20), report).await;
    }
}

async fn exam_of(count: usize, report: &mut Report) {
    let server = server_with(json!({})).await;
    let learners: Vec<_> = stream::iter(0..count).map(|_| server.claim(0)).buffered(4).collect().await;
    let (hostile, honest) = learners.split_at(count / 20);
    stream::iter(honest).for_each_concurrent(2, async |runner| _ = press_run(runner).await).await;

    let beside = async |ways: &'static [&'static str]| {
        let over = CancellationToken::new();
        // Their browsers get a thread of their own, so that reading a flood delays no honest client.
        let (runners, told) = (hostile.to_vec(), over.clone());
        let browsers = std::thread::spawn(move || block_on(async || misbehave(&runners, ways, &told).await));
        // The sampling begins with the first of them, and so includes the time before they have yielded.
        let samples = sample(honest, PHASE, 0).await;
        over.cancel();
        browsers.join().unwrap().expect("those who misbehave keep their leases");
        samples
    };
    // The calm phase lies between the others, so that each of those begins with no debts.
    let without_forks = beside(&MISBEHAVIOUR[..3]).await;
    let calm = sample(honest, PHASE, 0).await;
    let with_forks = beside(&MISBEHAVIOUR).await;
    for (ways, troubled) in [("spin, flood and hog", without_forks), ("spin, flood, hog and fork", with_forks)] {
        let what = format!("an honest Run while {} of {count} learners {ways}", hostile.len());
        let resting = "while they rest";
        report.ratio(Figure::median(&what, &troubled), Figure::median(resting, &calm), Target::AtMost(2.0));
        report.ratio(Figure::p99(format!("{what}, p99"), &troubled), Figure::p99(resting, &calm), Target::AtMost(3.0));
    }
}
