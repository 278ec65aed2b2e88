//! Seeded fuzzing of the frames, from both ends. A failure names its seed.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use futures_util::TryStreamExt;
use tidepool::{
    backend::bootstrap,
    link::{Command, Exit, Output, TerminalSize},
    wire::{
        self, Answer, ExecOption, Features, Finding, Frame, Hello, Query, Request, Stream, Target, ToAgent, ToServer,
        WriteFailure,
    },
};

use crate::{
    lying_agent::{fake, pong_only, success},
    peer::{Peer, data, hello, message},
    runner::{Jail, on_pipes, on_terminal, soon},
};

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn bytes(random: &mut Rng) -> Vec<u8> {
    let length = pick(random, &[1, 2, 9, 300]);
    (0..length).map(|_| random.u8(..)).collect()
}

fn number(random: &mut Rng) -> u32 {
    pick(random, &[0, 1, 2, 9, 64, 65, 1 << 16, u32::MAX])
}

fn path(random: &mut Rng) -> String {
    pick(random, &["", ".", "./*", "a", "a/", "a/b", "a/../b", "a//b/", "a\0", "/tmp/é", "/proc/1"]).into()
}

fn option(random: &mut Rng) -> ExecOption {
    let mut size = || pick(random, &[0, 1, 300, 1 << 30, u64::MAX]);
    let options = [
        ExecOption::InputFile { size: size() },
        ExecOption::MemoryLimit(size()),
        ExecOption::CutStderr { keep: size(), max: size() },
        ExecOption::AwaitChildren(Duration::from_secs(size())),
        ExecOption::ProbeProcessIds(size().min(9) as u32),
    ];
    pick(random, &options)
}

fn request(random: &mut Rng) -> Request {
    match plain_request(random) {
        Request::Execute(command) if random.bool() => {
            Request::ExecuteWith(command, (0..random.u8(..4)).map(|_| option(random)).collect())
        }
        request => request,
    }
}

fn plain_request(random: &mut Rng) -> Request {
    let limit = |random: &mut Rng| pick(random, &[None, Some(Duration::ZERO), Some(Duration::MAX)]);
    match random.u8(..10) {
        0..4 => Request::Execute(Command {
            line: pick(random, &["", "cat", "echo hi", "yes", "sleep 999 &", "exit 3", "\0"]).into(),
            env: vec![(pick(random, &["A", "", "="]).into(), "b".into())],
            privileged: random.bool(),
            terminal: random.bool().then(|| TerminalSize { cols: random.u16(..), rows: 0 }),
            time_limit: limit(random),
            cpu_time_limit: limit(random),
            graded: random.bool(),
        }),
        4..6 => Request::Update,
        6..8 => {
            let list = Query::List { recursive: random.bool(), max_entries: pick(random, &[0, 9, u64::MAX]) };
            Request::Query { query: pick(random, &[list, Query::Read]), path: path(random), privileged: random.bool() }
        }
        8 => Request::Snapshot,
        _ => Request::Restore,
    }
}

/// A frame that fits the channel's request, with any values.
fn follow_up(random: &mut Rng, channel: u32, request: &Request) -> Vec<u8> {
    let follow_up = match (request, random.u8(..7)) {
        (Request::Execute(_) | Request::ExecuteWith(..) | Request::Update, 0) => {
            return data(channel, Stream::Input, &bytes(random));
        }
        (Request::Execute(_) | Request::ExecuteWith(..), 1) => ToAgent::EndInput,
        (Request::Execute(_) | Request::ExecuteWith(..), 2) => {
            ToAgent::Resize(TerminalSize { cols: 0, rows: random.u16(..) })
        }
        (Request::Execute(_) | Request::ExecuteWith(..), 3) => ToAgent::Signal(number(random) as i32),
        (Request::Execute(_) | Request::ExecuteWith(..), 4) => ToAgent::Kill,
        (Request::Update, 1..3) => ToAgent::Delete(path(random)),
        (Request::Update, 3..6) => {
            let mode = random.bool().then(|| number(random));
            ToAgent::Create(Target { path: path(random), mode, for_learner: random.bool() })
        }
        (Request::Update, _) => ToAgent::Commit,
        _ => ToAgent::Credit(random.u32(..100_000)),
    };
    message(channel, &follow_up)
}

fn from_an_agent(random: &mut Rng) -> Vec<u8> {
    let channel = random.u32(1..=4);
    let answer = [Answer::EndOfList, Answer::Refused("no".into()), Answer::Content { size: number(random).into() }];
    match random.u8(..12) {
        0..3 => data(channel, pick(random, &[Stream::Stdout, Stream::Stderr]), &bytes(random)),
        3..6 => data(channel, Stream::Stdout, &message(0, &pick(random, &answer))),
        6..8 => message(channel, &ToServer::Exited(Exit { signal: Some(number(random) as i32), ..success() })),
        8..10 => message(channel, &ToServer::Finished(random.bool().then(|| "no".into()))),
        10 => message(channel, &ToServer::Credit(number(random))),
        _ => vec![0],
    }
}

fn damage(random: &mut Rng, frames: &mut Vec<u8>) {
    let at = random.usize(..frames.len());
    match random.u8(..4) {
        0 => frames[at] ^= 1 << random.u8(..8),
        1 => frames[at] = 255,
        2 => drop(frames.remove(at)),
        _ => drop(frames.splice(at..at, bytes(random))),
    }
}

#[test]
fn the_encoding_of_version_1_never_changes() {
    let command = Command { time_limit: Some(Duration::from_secs(2)), ..on_terminal("ls") };
    assert_eq!(hello(1), b"\x01\x01\0\0\0\x09\0\0\0tidepool\0");
    assert_eq!(data(7, Stream::Stderr, b"hi"), b"\x05\x07\0\0\0\x02\0\0\0hi");
    let open = message(7, &ToAgent::Open(Request::Execute(command)));
    assert_eq!(open, b"\x02\x07\0\0\0\x0f\0\0\0\x02\0\x02ls\0\0\x01\x50\x18\x01\x02\0\0\0");
    let exited = message(7, &ToServer::Exited(Exit { code: 3, memory_kb: 5, ..success() }));
    assert_eq!(exited, b"\x02\x07\0\0\0\x0a\0\0\0\x02\0\x03\0\0\0\0\0\x05\0");
    assert_eq!(message(7, &ToAgent::Commit)[wire::HEADER..], [11]);
    assert_eq!(message(7, &ToServer::Finished(None))[wire::HEADER..], [3, 0]);
    assert_eq!(message(0, &Answer::Content { size: 1 })[wire::HEADER..], [4, 1]);
}

#[test]
fn the_encoding_of_version_2_only_grows() {
    let mut greeting = Vec::new();
    wire::put_hello(&mut greeting, Hello { version: 2, filler: true, features: Features(3) });
    assert_eq!(greeting, b"\x01\x02\0\0\0\x11\0\0\0tidepool\x01\x03\0\0\0\0\0\0\0");
    assert_eq!((Features::STEPS, Features::WRITE_FAILURES), (Features(1), Features(2)));
    let options = vec![
        ExecOption::InputFile { size: 1 },
        ExecOption::MemoryLimit(2),
        ExecOption::CutStderr { keep: 3, max: 4 },
        ExecOption::AwaitChildren(Duration::from_secs(5)),
        ExecOption::ProbeProcessIds(6),
    ];
    let open = message(7, &ToAgent::Open(Request::ExecuteWith(Command::default(), options)));
    assert_eq!(open[wire::HEADER..], [2, 5, 0, 0, 0, 0, 0, 0, 0, 5, 0, 1, 1, 2, 2, 3, 4, 3, 5, 0, 4, 6]);
    let findings = vec![
        Finding::MemoryLimit,
        Finding::CpuWait(Duration::from_secs(1)),
        Finding::LeftBehind(2),
        Finding::StderrCut { bytes: 3, tail: vec![4] },
        Finding::MissingProgram("a".into()),
        Finding::NoProcessIds,
        Finding::MachineOutOfMemory,
    ];
    let exited = message(7, &ToServer::ExitedWith(success(), findings));
    assert_eq!(
        exited[wire::HEADER..],
        [4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0, 1, 1, 0, 2, 2, 3, 3, 1, 4, 4, 1, b'a', 5, 6]
    );
    assert_eq!(
        message(7, &ToServer::WriteFailed(String::new(), WriteFailure::PathConflict))[wire::HEADER..],
        [5, 0, 2]
    );
}

#[test]
fn the_options_of_steps_keep_their_encoding() {
    assert_eq!((Features::STEP_OPTIONS, Features::DESCRIPTORS), (Features(4), Features(8)));
    let second = Duration::from_secs(1);
    let options = vec![
        ExecOption::MergeOutput,
        ExecOption::CutStdout { keep: 1 },
        ExecOption::Limit(wire::Rlimit::OpenFiles, 2),
        ExecOption::Directory("a".into()),
        ExecOption::ExcuseCpuWait { max: second },
        ExecOption::ExcuseTime { max: second },
        ExecOption::ReportBusyTime,
        ExecOption::GuardFiles(Vec::new()),
        ExecOption::MeasureFiles(Vec::new()),
        ExecOption::PassedInput,
        ExecOption::PassedOutput,
    ];
    let open = message(7, &ToAgent::Open(Request::ExecuteWith(Command::default(), options)));
    assert!(open.ends_with(&[11, 5, 6, 1, 7, 4, 2, 8, 1, b'a', 9, 1, 0, 10, 1, 0, 11, 12, 0, 13, 0, 14, 15]));
    let findings = vec![Finding::ExtraTime(second), Finding::Tampered, Finding::FileSizes(vec![None, Some(2)])];
    assert!(message(7, &ToServer::ExitedWith(success(), findings)).ends_with(&[3, 7, 1, 0, 8, 9, 2, 0, 1, 2]));
    assert_eq!(message(7, &ToAgent::Excuse(second))[wire::HEADER..], [13, 1, 0]);
    assert_eq!(message(7, &ToServer::Busy(second))[wire::HEADER..], [6, 1, 0]);
}

#[test]
fn a_frame_decodes_to_what_was_sent_and_no_part_of_it_does() {
    for seed in 0..2000 {
        let sent = ToAgent::Open(request(&mut Rng::with_seed(seed)));
        let frame = message(seed as u32, &sent);
        let decode = |length| wire::decode::<ToAgent>(&frame[..length], wire::MAX_REQUEST);
        assert!((0..frame.len()).all(|length| decode(length) == Ok(None)), "seed {seed}");
        assert_eq!(decode(frame.len()), Ok(Some((Frame::Message(seed as u32, sent), frame.len()))), "seed {seed}");
    }
}

#[test]
fn decoding_damaged_frames_never_panics_or_reads_past_them() {
    fn check<M: serde::de::DeserializeOwned>(mut bytes: &[u8], seed: u64) {
        while let Ok(Some((_, length))) = wire::decode::<M>(bytes, wire::MAX_DATA) {
            assert!((1..=bytes.len()).contains(&length), "seed {seed}");
            bytes = &bytes[length..];
        }
    }
    for seed in 0..50_000 {
        let random = &mut Rng::with_seed(seed);
        let mut frames = [message(1, &ToAgent::Open(request(random))), from_an_agent(random)];
        random.shuffle(&mut frames);
        let mut frames = frames.concat();
        (0..random.u8(1..4)).for_each(|_| damage(random, &mut frames));
        check::<ToAgent>(&frames, seed);
        check::<ToServer>(&frames, seed);
        check::<Answer>(&frames, seed);
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_an_agent_sends_every_request_ends() {
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let mut frames: Vec<_> = (0..random.u8(1..8)).flat_map(|_| from_an_agent(random)).collect();
        if random.u8(..4) == 0 {
            damage(random, &mut frames);
        }
        let (link, mut agent) = fake().await;
        let mut execution = link.execute(Command { time_limit: Some(Duration::ZERO), ..on_pipes("") }).await.unwrap();
        let requests = async {
            tokio::join!(
                biased;
                async { while !matches!(execution.next().await, Output::End(_)) {} },
                link.list_files(".", true, false, 9),
                async { link.download("a", false).await.ok()?.body.try_collect::<Vec<_>>().await.ok() },
                link.update_files(vec![], vec![]),
                async {
                    agent.send(&frames).await;
                    tokio::spawn(pong_only(agent));
                },
            )
        };
        assert!(tokio::time::timeout(Duration::from_secs(200), requests).await.is_ok(), "seed {seed}");
        // A panic in the link's task would end it with this cause.
        assert!(link.error().is_none_or(|error| !error.to_string().contains("stopping")), "seed {seed}");
    }
}

pub async fn real_agent() -> (Jail, Peer, tokio::net::UnixStream) {
    let (jail, [stdio, stderr]) = Jail::start(&bootstrap::command(), || Ok(()));
    let mut agent = Peer::new(bootstrap::start_agent(stdio).await.unwrap());
    agent.send(&hello(wire::VERSION)).await;
    (jail, agent, stderr)
}

#[tokio::test]
async fn whatever_the_server_asks_the_agent_finishes_each_channel_once() {
    let (_jail, mut agent, _) = real_agent().await;
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let requests: Vec<_> = (1..=4).map(|index| (seed as u32 * 4 + index, request(random))).collect();
        if let (_, Request::Execute(command)) = pick(random, &requests) {
            agent.send(&message(0, &ToAgent::Prefork(command))).await;
        }
        for (channel, request) in &requests {
            agent.send(&message(*channel, &ToAgent::Open(request.clone()))).await;
        }
        for _ in 0..random.u8(..24) {
            let (channel, request) = pick(random, &requests);
            agent.send(&follow_up(random, channel, &request)).await;
        }
        let mut open: BTreeSet<_> = requests.iter().map(|(channel, _)| *channel).collect();
        for &channel in &open {
            agent.send(&message(channel, &ToAgent::Cancel)).await;
        }
        while !open.is_empty() {
            let (channel, message) = soon(agent.next()).await.unwrap_or_else(|| panic!("the agent ended, seed {seed}"));
            assert!(open.contains(&channel), "seed {seed}");
            if let ToServer::Finished(_) | ToServer::WriteFailed(..) = message {
                open.remove(&channel);
            }
        }
    }
}

#[tokio::test]
async fn the_agent_uses_no_feature_that_the_server_lacks() {
    let (_jail, [stdio, _]) = Jail::start(&bootstrap::command(), || Ok(()));
    let mut agent = Peer::new(bootstrap::start_agent(stdio).await.unwrap());
    let mut frames = Vec::new();
    wire::put_hello(&mut frames, Hello { features: Features::NONE, ..Hello::AGENT });
    let onto_a_directory = Target { path: "/tmp".into(), mode: None, for_learner: false };
    for step in [ToAgent::Open(Request::Update), ToAgent::Create(onto_a_directory), ToAgent::Commit] {
        frames.extend(message(1, &step));
    }
    agent.send(&frames).await;
    assert!(matches!(soon(agent.next()).await, Some((1, ToServer::Finished(Some(_))))));
}

#[tokio::test]
async fn the_agent_hangs_up_on_damaged_frames_without_a_panic() {
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let (_jail, mut agent, mut stderr) = real_agent().await;
        let mut frames = message(1, &ToAgent::Open(Request::Update));
        frames.extend((0..6).flat_map(|_| follow_up(random, 1, &Request::Update)));
        (0..3).for_each(|_| damage(random, &mut frames));
        agent.send(&frames).await;
        // Completes any frame that was begun, and is then itself no frame.
        agent.send(&vec![255; wire::MAX_REQUEST + 2 * wire::HEADER]).await;
        soon(async { while agent.next::<ToServer>().await.is_some() {} }).await;
        let mut message = String::new();
        soon(tokio::io::AsyncReadExt::read_to_string(&mut stderr, &mut message)).await.unwrap();
        assert_eq!(message, "", "seed {seed}");
    }
}
