//! A learner in a long lab, whose program and workspace outlast every fault but the loss of the sandbox.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::json;

use crate::{
    conversation::Conversation,
    learners::ask,
    support::{Reply, Runner},
    world::{STEADY, World},
};

/// Comes back to one workspace again and again, and each time talks to one program for a while.
pub async fn attend(world: &World) {
    // The workspace holds a visit's number. It may be any from the last that was released to the last begun.
    let (mut released, mut visit) = (0, 0);
    while world.goes_on() {
        let Some(runner) = claim(world).await else { continue };
        let is_killed = || world.killed.borrow().contains(&runner.id);
        visit += 1;
        let since = world.now();
        let started = start(&runner, released, visit).await;
        let is_noted = started.is_ok();
        match started {
            Ok(conversation) => {
                let talked = talk(world, conversation).await;
                assert!(talked.is_ok() || is_killed(), "the program in {} was lost: {talked:?}", runner.id);
            }
            Err(_) if is_killed() => {}
            Err(failure) => world.excuse(since, failure).await,
        }
        world.insist(|| runner.request(Method::DELETE, "")).await;
        if is_noted && !is_killed() {
            released = visit;
            world.count("kept workspaces");
        }
    }
}

async fn claim(world: &World) -> Option<Runner> {
    let (since, body) = (world.now(), json!({"executionEnvironmentId": STEADY, "workspace": "soak"}));
    match Reply::try_of(world.api.request(Method::POST, "/runners").json(&body)).await {
        // A 409 names the lease of a claim whose answer was lost.
        Ok(reply) if matches!(reply.status, 200 | 409) => Some(world.api.runner(reply.json()["runnerId"].as_str()?)),
        failure => {
            world.failed_claims.update(|count| count + 1);
            world.excuse(since, failure).await;
            None
        }
    }
}

async fn start(runner: &Runner, released: u32, visit: u32) -> Result<Conversation> {
    let command = format!("cat visit 2>/dev/null || echo 0; echo {visit} >next && mv next visit");
    let note = runner.request(Method::POST, "/execute?wait=true").json(&json!({"command": command}));
    let end = ask(note, 200).await?.json();
    ensure!(end["exitCode"] == 0, "{end}");
    let found: u32 = end["stdout"].as_str().unwrap().trim().parse().unwrap();
    assert!((released..visit).contains(&found), "visit {visit} found {found}, though {released} was released");

    let cat = runner.request(Method::POST, "/execute").json(&json!({"command": "cat", "tty": false}));
    let ticket = ask(cat, 200).await?.json();
    Conversation::open(&runner.api, ticket["websocketUrl"].as_str().unwrap()).await.context("the socket did not open")
}

async fn talk(world: &World, mut conversation: Conversation) -> Result<(), String> {
    conversation.pause = Duration::from_millis(20);
    let until = world.elapsed() + world.length / 3;
    conversation.talk_while(|_| world.goes_on() && world.elapsed() < until).await?;
    (1..conversation.connections).for_each(|_| world.count("resumes of a lab's program"));
    conversation.finish().await
}
