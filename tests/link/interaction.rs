//! A program and its interactor in two containers, between which the server relays.

use std::time::Duration;

use tidepool::link::{Interaction, Pair, Step, StepEnd, StepError, StepExit, StepOptions};

use crate::{
    runner::{Runner, soon},
    steps::step,
};

/// The program has this much time.
const LIMIT: Duration = Duration::from_secs(1);

async fn interact(program: &str, interactor: &str) -> Interaction {
    let runners = tokio::join!(Runner::start(), Runner::start());
    assert!(!runners.0.link.carries_descriptors());
    let options = StepOptions { max_cpu_wait: Duration::from_secs(60), ..StepOptions::default() };
    let program = Step { time_limit: LIMIT, options, ..step(program) };
    soon(Pair::new(&runners.0.link, program, &runners.1.link, step(interactor)).run(|exit, _| exit.code == 42))
        .await
        .unwrap()
}

fn ends(ran: Interaction) -> [(StepEnd, u8); 2] {
    [ran.program.exit, ran.interactor.exit].map(|exit| exit.map(|StepExit { end, code, .. }| (end, code)).unwrap())
}

#[tokio::test]
async fn the_wait_for_each_reply_is_excused() {
    let interactor = "for i in {1..50}; do sleep 0.05; echo $i; read -r back; ((back == i)) || exit 43; done; exit 42";
    let ran = interact("while read -r line; do echo $line; done", interactor).await;
    assert!(
        ran.program.exit.as_ref().is_ok_and(|exit| exit.wall_time > 2 * LIMIT) && ran.interactor_ended_first,
        "{:?}",
        ran.program.exit
    );
    assert_eq!(ends(ran), [(StepEnd::Exited, 0), (StepEnd::Exited, 42)]);
}

#[tokio::test]
async fn a_program_that_waits_for_nothing_or_dawdles_between_its_words_ends_at_its_limit() {
    for program in ["read -r _", "printf half; read -r _", "while :; do printf a; sleep 0.1; echo b; read -r _; done"] {
        let ran = interact(program, "while read -r _; do echo on; done; exit 43").await;
        assert!(!ran.interactor_ended_first, "{program}");
        assert_eq!(ends(ran), [(StepEnd::TimeLimit, 137), (StepEnd::Exited, 43)], "{program}");
    }
}

#[tokio::test]
async fn a_rejected_program_is_not_waited_for() {
    let ran = interact("echo wrong; sleep 999", "read -r _; exit 43").await;
    assert!(
        ran.interactor_ended_first && matches!(ran.program.exit, Err(StepError::Killed(_))),
        "{:?}",
        ran.program.exit
    );
}

#[tokio::test]
async fn all_that_one_side_wrote_arrives_and_writing_to_one_that_has_gone_is_harmless() {
    let interactor = "(($(wc -c) == 1000000)) && head -c 1000000 /dev/zero && exit 42";
    let ran = interact("head -c 1000000 /dev/zero", interactor).await;
    assert_eq!(ends(ran), [(StepEnd::Exited, 0), (StepEnd::Exited, 42)]);
}
