//! Learners who behave, and learners who fork, hog, flood and vanish.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{
    support::{End, Outcome, Reply, Runner, Socket, Terminal, base64, connect},
    world::{CHANGING, STEADY, World},
};

const INACTIVITY: Duration = Duration::from_secs(60);

/// Claims a runner, clicks a few times, gives it back, and starts again.
pub async fn learn(world: &World, mut random: Rng, hostile: bool) {
    while world.goes_on() {
        let environment = if random.u8(..3) == 0 { CHANGING } else { STEADY };
        let body = json!({"executionEnvironmentId": environment, "inactivityTimeout": INACTIVITY.as_secs()});
        let since = world.now();
        let runner = match ask(world.api.request(Method::POST, "/runners").json(&body), 200).await {
            Ok(reply) => world.api.runner(reply.json()["runnerId"].as_str().expect("a runnerId")),
            Err(failure) => {
                world.failed_claims.update(|count| count + 1);
                world.excuse(since, failure).await;
                continue;
            }
        };
        assert!(world.leased.borrow_mut().insert(runner.id.clone()), "{} was leased twice", runner.id);
        world.count("leases");
        let mut learner =
            Learner { world, runner: runner.clone(), random: random.fork(), signature: random.u64(..), signed: false };
        learner.work(environment, hostile).await;
        let status = world.insist(|| runner.request(Method::DELETE, "")).await.status;
        assert!(matches!(status, 204 | 410), "deleting {} gave {status}", runner.id);
    }
}

pub async fn ask(request: RequestBuilder, status: u16) -> Result<Reply> {
    let reply = Reply::try_of(request).await?;
    ensure!(reply.status == status, "{} {}", reply.status, reply.text());
    Ok(reply)
}

/// An `Err` is a failure that a fault could excuse. A wrong byte never is, and panics.
struct Learner<'a> {
    world: &'a World,
    runner: Runner,
    random: Rng,
    signature: u64,
    /// Whether its signature is known to be in the runner.
    signed: bool,
}

impl Learner<'_> {
    async fn work(&mut self, environment: u32, hostile: bool) {
        let (world, mut active) = (self.world, Instant::now());
        for _ in 0..self.random.u8(1..12) {
            let (since, began) = (world.now(), Instant::now());
            let Err(failure) = self.click(hostile).await else {
                active = began;
                continue;
            };
            if world.killed.borrow().contains(&self.runner.id) {
                return world.count("leases lost with their sandbox");
            }
            let runner = &self.runner;
            if world.insist(|| runner.request(Method::GET, "/files?recursive=false")).await.status == 410 {
                let explained = environment == CHANGING || active.elapsed() >= INACTIVITY;
                assert!(explained || world.killed.borrow().contains(&runner.id), "{} was lost: {failure}", runner.id);
                return world.count("leases drained");
            }
            world.excuse(since, failure.context(runner.id.clone())).await;
        }
    }

    async fn click(&mut self, hostile: bool) -> Result<()> {
        self.check_signature().await?;
        let (length, letters) = (self.random.usize(..50_000), ['a', 'b', ' ', '\n', 'é', '€', '🐚']);
        let text: String = (0..length).map(|_| self.random.choice(letters).unwrap()).collect();
        let files = json!({"delete": ["./*"], "copy": [{"path": "text", "content": base64(&text)}]});
        ask(self.runner.request(Method::PATCH, "/files").json(&files), 204).await?;
        if hostile {
            self.misbehave().await?;
        }
        if self.random.bool() {
            self.on_a_terminal(&text).await?
        } else {
            self.on_bad_wifi(&text).await?
        }
        let copy = ask(self.runner.request(Method::GET, "/files/raw?path=copy"), 200).await?;
        assert!(copy.body == text.as_bytes(), "a download from {} differs", self.runner.id);
        self.world.count("checked outputs");
        Ok(())
    }

    /// A dot file, which outlasts clicks. It shows that the files stay, and that nobody else had the runner.
    async fn check_signature(&mut self) -> Result<()> {
        let (runner, signature) = (&self.runner, self.signature.to_string());
        let found = Reply::try_of(runner.request(Method::GET, "/files/raw?path=.signature")).await?;
        ensure!(matches!(found.status, 200 | 424), "{} {}", found.status, found.text());
        // An upload of its own that a fault cut short may have left the file empty.
        let unused = !self.signed && (found.status == 424 || found.body.is_empty());
        assert!(unused || found.text() == signature, "{} has another's files, or none: {}", runner.id, found.text());
        if !self.signed {
            let files = json!({"copy": [{"path": ".signature", "content": base64(signature)}]});
            ask(runner.request(Method::PATCH, "/files").json(&files), 204).await?;
            self.signed = true;
        }
        Ok(())
    }

    async fn ticket(&self, body: Value) -> Result<String> {
        let reply = ask(self.runner.request(Method::POST, "/execute").json(&body), 200).await?;
        Ok(reply.json()["websocketUrl"].as_str().expect("a websocketUrl").into())
    }

    async fn open(&self, body: Value) -> Result<Socket> {
        Ok(Socket::over(connect(&self.ticket(body).await?, None).await?))
    }

    async fn run(&self, body: Value) -> Result<Outcome> {
        Ok(self.open(body).await?.finish().await)
    }

    /// What arrived must be what was printed, and all of it if the command is said to have succeeded.
    #[track_caller]
    fn check(&self, succeeded: bool, streams: [(&[u8], &[u8]); 2]) {
        for (arrived, printed) in streams {
            let right = if succeeded { arrived == printed } else { printed.starts_with(arrived) };
            assert!(
                right,
                "{}: {} bytes arrived that are not the {} printed",
                self.runner.id,
                arrived.len(),
                printed.len()
            );
        }
    }

    async fn on_a_terminal(&self, text: &str) -> Result<()> {
        let outcome = self.run(json!({"command": "tee copy <text; printf done >&2"})).await?;
        // A stream that is cut inside a character ends with a replacement for it.
        let stdout = outcome.stdout.trim_end_matches('\u{fffd}').as_bytes();
        let printed = text.replace('\n', "\r\n");
        self.check(outcome.end == End::Exit(0), [(stdout, printed.as_bytes()), (outcome.stderr.as_bytes(), b"done")]);
        ensure!(outcome.end == End::Exit(0), "it ended with {:?}", outcome.end);
        Ok(())
    }

    async fn on_bad_wifi(&mut self, text: &str) -> Result<()> {
        let url = self.ticket(json!({"command": "tee copy <text; cat text text >&2", "tty": false})).await?;
        let mut terminal = Terminal::try_open(&url).await?;
        while terminal.advance().await {
            if self.random.u8(..4) == 0 {
                terminal = terminal.try_resume().await?;
                self.world.count("resumed sockets");
            }
        }
        let (seen, twice) = (terminal.seen, text.repeat(2));
        self.check(seen.exit["exitCode"] == 0, [(&seen.stdout, text.as_bytes()), (&seen.stderr, twice.as_bytes())]);
        ensure!(seen.exit["exitCode"] == 0, "it ended with {}", seen.exit);
        Ok(())
    }

    /// Each program is capped, so that a missing limit fails the test and not the machine.
    async fn misbehave(&mut self) -> Result<()> {
        const BOMB: &str = "b() { if (($1 < 8)); then b $(($1 + 1)) & b $(($1 + 1)) & fi; exec sleep 60; }; b 0";
        const HOG: &str = "exec tail -n 1 >/dev/null < <(head -c 400M /dev/zero)";
        let (what, ended_as_it_must) = match self.random.u8(..6) {
            0 => ("fork bombs", self.run(json!({"command": BOMB, "timeLimit": 1})).await?.end == End::Timeout),
            1 => ("memory hogs", self.run(json!({"command": HOG})).await?.end == End::Exit(137)),
            2 => {
                let end = self.run(json!({"command": "head -c 200M /dev/zero >big; rm big"})).await?.end;
                ("disk hogs", end == End::Exit(0))
            }
            3 => {
                let flood = self.run(json!({"command": "yes", "timeLimit": 1})).await?;
                let right = flood.stdout.as_bytes().chunks(3).all(|line| b"y\r\n".starts_with(line));
                assert!(right, "the flood of {} has a wrong byte", self.runner.id);
                ("floods", flood.end == End::Timeout)
            }
            _ => {
                let command = self.random.choice(["yes", "sleep 600", "cat"]).unwrap();
                ("vanished clients", self.open(json!({"command": command})).await?.advance().await)
            }
        };
        ensure!(ended_as_it_must, "one of the {what} did not end as it must");
        self.world.count(what);
        Ok(())
    }
}
