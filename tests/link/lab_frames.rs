//! The frames of archives, ports and kept executions: their bytes, and the real agent under any order of them.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use tidepool::wire::{
    self, Attach, AttachRefusal, Command, Features, Keep, Member, MemberKind, Owner, Packing, Position, Query, Request,
    Role, Stream, ToAgent, ToServer, Unpack, ViewerId,
};

use crate::{
    frames::{pick, real_agent},
    peer::{data, message},
    runner::soon,
};

fn keep(execution: u128) -> Keep {
    Keep { execution, started_at: 1, merge_output: true, detach: false, resumable: true, wait: Duration::from_secs(3) }
}

fn member(path: &str, kind: MemberKind) -> ToAgent {
    ToAgent::Member(Member { path: path.into(), kind, mode: 7, user: Owner::Learner, group: Owner::Id(9), modified: 1 })
}

fn unpack() -> Request {
    Request::Unpack(Unpack { path: "a".into(), for_learner: true, replace_directories: false })
}

#[test]
fn the_encoding_of_their_features_never_changes() {
    assert_eq!(
        [Features::ARCHIVES, Features::PORTS, Features::KEPT, Features::PASSED_PORTS],
        [16, 32, 64, 128].map(Features)
    );
    let id = ViewerId { execution: 1, viewer: 2 };
    let to_agent: [(ToAgent, &[u8]); 13] = [
        (ToAgent::Open(unpack()), &[2, 6, 1, b'a', 1, 0]),
        (ToAgent::Open(Request::PackWorkspace(Packing::Final)), &[2, 7, 2]),
        (ToAgent::Open(Request::Connect { port: 80 }), &[2, 8, 80]),
        (ToAgent::Open(Request::Start(Command::default(), keep(5))), &[2, 9, 0, 0, 0, 0, 0, 0, 0, 5, 2, 1, 0, 1, 3, 0]),
        (ToAgent::Open(Request::Attach(Attach { id, role: Role::Watch, offset: Some(3) })), &[2, 10, 1, 2, 1, 1, 3]),
        (ToAgent::Open(Request::ListKept), &[2, 11]),
        (ToAgent::Open(Request::ConnectPassed { port: 80 }), &[2, 12, 80]),
        (member("a", MemberKind::File { size: 4 }), &[14, 1, b'a', 1, 4, 7, 1, 2, 9, 2]),
        (ToAgent::Acknowledge(1), &[16, 1]),
        (ToAgent::MarkInput(1), &[17, 1]),
        (ToAgent::Sync, &[18]),
        (ToAgent::Leave(id), &[19, 1, 2]),
        (ToAgent::KillKept, &[20]),
    ];
    for (sent, bytes) in to_agent {
        assert_eq!(&message(7, &sent)[wire::HEADER..], bytes, "{sent:?}");
    }
    let position = Position { offset: 1, output_end: 2, input_received: 3, input_mark: 4, ..Position::default() };
    let to_server: [(ToServer, &[u8]); 5] = [
        (ToServer::Connected, &[7]),
        (ToServer::Attached(position), &[8, 1, 2, 3, 4, 0, 0, 0]),
        (ToServer::NotAttached(AttachRefusal::OffsetNotKept { first: 1, last: 2 }), &[9, 1, 1, 2]),
        (ToServer::Skipped(1), &[10, 1]),
        (ToServer::Synced, &[11]),
    ];
    for (sent, bytes) in to_server {
        assert_eq!(&message(7, &sent)[wire::HEADER..], bytes, "{sent:?}");
    }
}

fn offset(random: &mut Rng) -> u64 {
    pick(random, &[0, 1, 3, 70_000, u64::MAX])
}

fn request(random: &mut Rng, execution: u128) -> Request {
    match random.u8(..8) {
        0..4 => {
            let id = ViewerId { execution, viewer: random.u64(..3) };
            let role = pick(random, &[Role::Write, Role::Watch, Role::AwaitExit]);
            Request::Attach(Attach { id, role, offset: random.bool().then(|| offset(random)) })
        }
        4 => unpack(),
        5 => Request::PackWorkspace(pick(
            random,
            &[Packing::Fingerprint, Packing::Live, Packing::Final, Packing::Complete],
        )),
        6 => Request::Query { query: Query::Pack, path: "a".into(), privileged: random.bool() },
        // Nothing listens on port 0.
        _ => pick(random, &[Request::ListKept, Request::Connect { port: 0 }]),
    }
}

/// A frame that fits the channel's request.
fn follow_up(random: &mut Rng, channel: u32, request: &Request) -> Vec<u8> {
    let writes = matches!(request, Request::Start(..) | Request::Attach(Attach { role: Role::Write, .. }));
    let follow_up = match random.u8(..7) {
        0 if writes => return data(channel, Stream::Input, b"input\n"),
        1 if writes => ToAgent::Acknowledge(offset(random)),
        2 if writes => ToAgent::MarkInput(offset(random)),
        3 if writes => pick(random, &[ToAgent::Sync, ToAgent::EndInput, ToAgent::Kill]),
        _ if matches!(request, Request::Unpack(_)) => {
            let kinds = [MemberKind::Directory, MemberKind::Symlink("b".into()), MemberKind::HardLink("b".into())];
            member(pick(random, &["b", "b/c", "../b", "", "/b"]), pick(random, &kinds))
        }
        _ => ToAgent::Credit(random.u32(..100_000)),
    };
    message(channel, &follow_up)
}

#[tokio::test]
async fn in_any_order_the_agent_finishes_each_channel_once() {
    let (_jail, mut agent, _) = real_agent().await;
    for seed in 0..200 {
        let (random, execution) = (&mut Rng::with_seed(seed), u128::from(seed));
        let command = Command { line: pick(random, &["cat", "yes", "echo hi", "\0"]).into(), ..Command::default() };
        let start =
            Request::Start(command, Keep { detach: random.bool(), resumable: random.bool(), ..keep(execution) });
        let requests = [start].into_iter().chain((0..4).map(|_| request(random, execution)));
        let requests: Vec<_> = (seed as u32 * 5 + 1..).zip(requests).collect();
        for opened in 1..=requests.len() {
            let (channel, request) = &requests[opened - 1];
            agent.send(&message(*channel, &ToAgent::Open(request.clone()))).await;
            for _ in 0..random.u8(..6) {
                let (channel, request) = pick(random, &requests[..opened]);
                agent.send(&follow_up(random, channel, &request)).await;
            }
        }
        let mut open: BTreeSet<_> = requests.iter().map(|(channel, _)| *channel).collect();
        for &channel in &open {
            agent.send(&message(channel, &ToAgent::Cancel)).await;
        }
        agent.send(&message(0, &ToAgent::KillKept)).await;
        while !open.is_empty() {
            let (channel, message) = soon(agent.next()).await.unwrap_or_else(|| panic!("the agent ended, seed {seed}"));
            assert!(open.contains(&channel), "seed {seed}: {message:?}");
            if let ToServer::Finished(_) | ToServer::WriteFailed(..) | ToServer::NotAttached(_) = message {
                open.remove(&channel);
            }
        }
    }
}
