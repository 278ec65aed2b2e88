//! Translates an outcome into Piston's stages.

use serde::Serialize;

use crate::{
    api::dialects::crash::{Crash, with_remark},
    runs::outcome::{Judgement, Outcome, PassedLimit, StepOutcome},
};

/// The answer to a request to execute.
#[derive(Serialize)]
pub struct Executed {
    language: String,
    version: String,
    run: Stage,
    #[serde(skip_serializing_if = "Option::is_none")]
    compile: Option<Stage>,
}

#[derive(Clone, Default, Serialize)]
struct Stage {
    stdout: String,
    stderr: String,
    output: String,
    #[serde(flatten)]
    ending: Ending,
    cpu_time: u64,
    wall_time: u64,
    memory: u64,
}

/// How a stage ended. One of `code` and `signal` is set.
#[derive(Clone, Default, Serialize)]
pub struct Ending {
    pub code: Option<u8>,
    pub signal: Option<String>,
    status: Option<&'static str>,
    message: Option<String>,
}

impl Executed {
    pub fn of(outcome: &Outcome, language: String, version: String, hides_compile: bool) -> Self {
        let compile = outcome.compile.as_ref().map(Stage::of);
        // After a failed compile, clients read the compiler's errors from the run stage.
        let run = outcome.cases.first().map(|case| Stage::of(&case.step)).or_else(|| compile.clone());
        Self { language, version, run: run.unwrap_or_default(), compile: compile.filter(|_| !hides_compile) }
    }
}

impl Stage {
    fn of(step: &StepOutcome) -> Self {
        let judgement = &step.judgement;
        let crash = Crash::of(judgement);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            stdout: text(&step.stdout),
            stderr: text(&with_remark(&step.stderr, crash.as_ref())),
            output: text(&with_remark(&step.interleaved(), crash.as_ref())),
            ending: Ending::of(judgement),
            cpu_time: judgement.cpu_time.as_millis() as u64,
            wall_time: judgement.wall_time.as_millis() as u64,
            memory: judgement.memory_kb.saturating_mul(1024),
        }
    }
}

impl Ending {
    pub fn of(judgement: &Judgement) -> Self {
        let killed = |status, message: &str| Self {
            code: None,
            signal: Some("SIGKILL".into()),
            status: Some(status),
            message: Some(message.into()),
        };
        match (judgement.passed_limit, Crash::of(judgement).map_or(judgement.exit_code, |crash| crash.exit_code)) {
            (Some(PassedLimit::CpuTime), _) => killed("TO", "Time limit exceeded"),
            (Some(PassedLimit::WallTime), _) => killed("TO", "Time limit exceeded (wall clock)"),
            (Some(PassedLimit::Stdout), _) => killed("OL", "stdout length exceeded"),
            (Some(PassedLimit::Stderr), _) => killed("EL", "stderr length exceeded"),
            (_, 0) => Self { code: Some(0), ..Self::default() },
            (_, code) => Self {
                code: Some(code),
                signal: None,
                status: Some("RE"),
                message: Some(format!("Exited with error status {code}")),
            },
        }
    }
}
