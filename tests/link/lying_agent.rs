//! The server does not trust the agent. These run on a paused clock.

use std::time::Duration;

use futures_util::TryStreamExt;
use tidepool::{
    link::{
        Command, Exit, ExitReason, FileEntry, FileError, Link, LinkError, LinkOptions, Output, Step, StepError,
        StepOutput, Upload,
    },
    wire::{self, Answer, Features, Finding, Hello, Stream, ToAgent, ToServer},
};
use tokio::time::{Instant, timeout};

use crate::{
    peer::{Peer, data, hello, message},
    runner::{file, on_pipes},
    steps::step,
};

const HOUR: Duration = Duration::from_secs(3600);

async fn greeted_with(greeting: &[u8], filler: bool) -> (Result<Link, LinkError>, Peer) {
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    let mut agent = Peer::new(theirs);
    agent.send(greeting).await;
    (Link::open(ours, LinkOptions { filler }).await, agent)
}

pub async fn fake() -> (Link, Peer) {
    let (link, agent) = greeted_with(&hello(wire::VERSION), false).await;
    (link.unwrap(), agent)
}

/// Answers pings, and nothing else.
pub async fn pong_only(mut agent: Peer) {
    while let Some((_, request)) = agent.next::<ToAgent>().await {
        if request == ToAgent::Ping {
            agent.send(&message(0, &ToServer::Pong)).await;
        }
    }
}

pub fn success() -> Exit {
    Exit { reason: ExitReason::Exited, code: 0, ..Exit::not_started(String::new()) }
}

fn answer(answers: &[Answer], content: &[u8]) -> Vec<u8> {
    let mut output: Vec<_> = answers.iter().flat_map(|answer| message(0, answer)).collect();
    output.extend(content);
    [data(1, Stream::Stdout, &output), message(1, &ToServer::Finished(None))].concat()
}

#[tokio::test(start_paused = true)]
async fn only_an_agent_of_a_known_version_is_accepted() {
    for version in wire::OLDEST_VERSION..=wire::VERSION {
        greeted_with(&hello(version), false).await.0.unwrap();
    }
    for greeting in [hello(wire::OLDEST_VERSION - 1), hello(wire::VERSION + 1), b"sh: not found\n".into(), vec![0]] {
        assert!(matches!(greeted_with(&greeting, false).await.0, Err(LinkError::Fault(_))), "{greeting:?}");
    }
    assert!(matches!(greeted_with(&[], false).await.0, Err(LinkError::Broken(_))));
}

#[tokio::test(start_paused = true)]
async fn an_agent_of_version_1_runs_commands_and_is_never_sent_a_step() {
    let (link, mut agent) = greeted_with(&hello(1), false).await;
    let link = link.unwrap();
    assert_eq!(link.version(), 1);
    assert_eq!(link.run_step(&step("true"), &mut StepOutput::default()).await, Err(StepError::OldAgent { version: 1 }));
    let _execution = link.execute(on_pipes("true")).await.unwrap();
    assert_eq!(agent.next().await, Some((1, ToAgent::Open(wire::Request::Execute(on_pipes("true"))))));
}

#[tokio::test(start_paused = true)]
async fn an_agent_with_newer_features_is_told_which_the_server_knows() {
    let (ours, mut theirs) = tokio::io::duplex(1024);
    let mut greeting = Vec::new();
    wire::put_hello(&mut greeting, Hello { features: Features(u64::MAX), ..Hello::AGENT });
    tokio::io::AsyncWriteExt::write_all(&mut theirs, &greeting).await.unwrap();
    let _link = Link::open(ours, LinkOptions::default()).await.unwrap();
    tokio::io::AsyncReadExt::read_exact(&mut theirs, &mut greeting).await.unwrap();
    assert_eq!(greeting, hello(wire::VERSION));
}

#[tokio::test(start_paused = true)]
async fn the_time_that_input_takes_to_arrive_is_not_held_against_the_agent() {
    let (link, mut agent) = fake().await;
    let slow = Step { stdin: vec![0; 40 * wire::INPUT_STEP].into(), time_limit: Duration::from_secs(1), ..step("") };
    // It acknowledges one piece of input for each ping, which takes two minutes.
    let serve = async {
        let mut pieces = 0;
        while let Some((_, request)) = agent.next::<ToAgent>().await {
            if request == ToAgent::Ping {
                pieces += 1;
                let answer = match pieces {
                    ..40 => message(1, &ToServer::Credit(wire::INPUT_STEP as u32)),
                    _ => [ToServer::Exited(success()), ToServer::Finished(None)].map(|last| message(1, &last)).concat(),
                };
                agent.send(&[message(0, &ToServer::Pong), answer].concat()).await;
            }
        }
    };
    let mut output = StepOutput::default();
    tokio::select! {
        outcome = link.run_step(&slow, &mut output) => assert_eq!(outcome.unwrap().code, 0),
        () = serve => panic!("the link ended: {:?}", link.error()),
    }
}

#[tokio::test(start_paused = true)]
async fn each_broken_rule_is_a_fault() {
    let exited = message(1, &ToServer::Exited(success()));
    for (frames, rule) in [
        (vec![9], "unknown kind"),
        (vec![2, 1, 0, 0, 0, 255, 255, 255, 255], "too long"),
        (vec![2, 1, 0, 0, 0, 1, 0, 0, 0, 99], "cannot be decoded"),
        (vec![4, 1, 0, 0, 0, 0, 0, 0, 0], "empty"),
        (vec![0; 10_000], "filler"),
        (hello(wire::VERSION), "second greeting"),
        (data(2, Stream::Stdout, b"x"), "not open"),
        (data(1, Stream::Input, b"x"), "not asked for"),
        (data(1, Stream::Stdout, &[0; wire::OUTPUT_WINDOW]), "beyond its credit"),
        (data(1, Stream::Stderr, b"x").repeat(wire::OUTPUT_WINDOW / wire::FRAME_COST), "beyond its credit"),
        (message(0, &ToServer::Pong), "without a ping"),
        (message(1, &ToServer::Credit(1)), "was not sent"),
        (message(1, &ToServer::Finished(None)), "without an exit"),
        (exited.repeat(2), "does not run"),
        (message(1, &ToServer::Exited(Exit { cpu_time: Duration::MAX, ..success() })), "no process can have"),
        (message(1, &ToServer::ExitedWith(success(), vec![Finding::CpuWait(Duration::MAX)])), "no process can have"),
    ] {
        let (link, mut agent) = fake().await;
        let _execution = link.execute(on_pipes("true")).await.unwrap();
        agent.send(&frames).await;
        let error = link.closed().await;
        assert!(matches!(&error, LinkError::Fault(text) if text.contains(rule)), "{rule}: {error}");
        assert_eq!(link.execute(on_pipes("true")).await.err(), Some(error));
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_breaks_before_the_end_gives_an_error_and_never_a_status() {
    for last in [vec![], message(1, &ToServer::Exited(success()))] {
        let (link, mut agent) = fake().await;
        let mut execution = link.execute(on_pipes("true")).await.unwrap();
        agent.next::<ToAgent>().await;
        agent.send(&[data(1, Stream::Stdout, b"hi"), last].concat()).await;
        drop(agent);
        assert_eq!(execution.next().await, Output::Stdout("hi".into()));
        assert!(matches!(execution.next().await, Output::End(Err(LinkError::Broken(_)))));
    }
}

#[tokio::test(start_paused = true)]
async fn pings_keep_a_quiet_link_and_silence_breaks_it_without_blame() {
    let (link, agent) = fake().await;
    let mut quiet = link.execute(on_pipes("sleep 9999")).await.unwrap();
    let ponging = tokio::spawn(pong_only(agent));
    assert!(timeout(HOUR, quiet.next()).await.is_err());
    drop((link, quiet));
    ponging.await.unwrap();

    let (link, _silent) = fake().await;
    let started = Instant::now();
    let mut limited = link.execute(Command { time_limit: Some(Duration::from_secs(1)), ..on_pipes("") }).await.unwrap();
    let upload = link.update_files(vec![], vec![Upload { content: vec![0; 4 << 20].into(), ..file("big", "") }]);
    let control = limited.control();
    let (uploaded, ()) = tokio::join!(upload, control.input(vec![0; 4 << 20].into()));
    assert!(matches!(uploaded, Err(FileError::Link(LinkError::Broken(_)))));
    assert!(matches!(limited.next().await, Output::End(Err(LinkError::Broken(_)))));
    assert_eq!(started.elapsed().as_secs(), (wire::PING_INTERVAL + wire::SILENCE_LIMIT).as_secs());
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_ignores_a_time_limit_or_a_kill_is_at_fault() {
    for (limit, kill, drop_it) in [(100, false, false), (0, true, false), (0, false, true)] {
        let (link, agent) = fake().await;
        tokio::spawn(pong_only(agent));
        let (started, time_limit) = (Instant::now(), (limit > 0).then(|| Duration::from_secs(limit)));
        let execution = link.execute(Command { time_limit, ..on_pipes("sleep 9999") }).await.unwrap();
        if kill {
            execution.control().kill();
        }
        let _kept = (!drop_it).then_some(execution);
        assert!(matches!(timeout(HOUR, link.closed()).await, Ok(LinkError::Fault(_))));
        assert!((limit + 15..=limit + 25).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn every_request_has_a_deadline() {
    for request in 0..5 {
        let (link, agent) = fake().await;
        tokio::spawn(pong_only(agent));
        let outcome = timeout(Duration::from_secs(61), async {
            match request {
                0 => link.update_files(vec![], vec![]).await,
                1 => link.list_files(".", true, false, 9).await.map(drop),
                2 => link.download("a", false).await.map(drop),
                3 => link.snapshot().await,
                _ => link.restore().await,
            }
        });
        assert!(matches!(outcome.await, Ok(Err(FileError::Link(_)))), "request {request}");
    }
}

#[tokio::test(start_paused = true)]
async fn answers_are_held_to_what_was_asked_and_announced() {
    let (link, mut agent) = fake().await;
    let (name, permissions, owner, group, size, modified, link_target) = Default::default();
    let entry = FileEntry { name, entry_type: '-', size, modified, permissions, owner, group, link_target };
    let endless = answer(&vec![Answer::Entry(entry); 3], b"");
    let (listed, ()) = tokio::join!(biased; link.list_files(".", true, false, 2), agent.send(&endless));
    assert_eq!(listed, Err(FileError::TooManyEntries));

    for content in ["abc", "a"] {
        let (link, mut agent) = fake().await;
        let frames = answer(&[Answer::Content { size: 2 }], content.as_bytes());
        let (download, ()) = tokio::join!(biased; link.download("a", false), agent.send(&frames));
        assert!(download.unwrap().body.try_collect::<Vec<_>>().await.is_err(), "{content}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_kill_does_not_wait_behind_a_large_upload() {
    let (link, mut agent) = fake().await;
    let execution = link.execute(on_pipes("yes")).await.unwrap();
    let big = vec![Upload { content: vec![0; 16 << 20].into(), ..file("big", "") }];
    let mut upload = Box::pin(link.update_files(vec![], big));
    assert!(timeout(Duration::from_secs(1), &mut upload).await.is_err());
    execution.control().kill();
    let kill_or_commit = async {
        loop {
            if let (_, request @ (ToAgent::Kill | ToAgent::Commit)) = agent.next().await.unwrap() {
                break request;
            }
        }
    };
    tokio::select! {
        first = kill_or_commit => assert_eq!(first, ToAgent::Kill),
        outcome = upload => panic!("{outcome:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_frame_that_has_partly_arrived_draws_a_filler_only_where_one_is_needed() {
    for filler in [true, false] {
        let (link, mut agent) = greeted_with(&hello(wire::VERSION), filler).await;
        let _link = link.unwrap();
        agent.send(&[2, 0, 0]).await;
        assert_eq!(agent.next().await, Some((0, ToAgent::Ping)));
        assert_eq!(agent.fillers, usize::from(filler));
    }
}
