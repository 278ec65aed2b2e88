//! Every speed and memory target, each against a baseline that is measured in the same run.
//!
//!     cargo bench --bench speed -- [--quick] [GROUP]...
//!
//! The backend is `TIDEPOOL_TEST_BACKEND`. The report is Markdown on stdout.

#[path = "../../tests/support/mod.rs"]
mod support;

mod bare;
mod checkers;
mod crun;
mod density;
mod dialects;
mod exam;
mod executions;
mod go_judge;
mod kubernetes;
mod labs;
mod languages;
mod listing;
mod measure;
mod nomad;
#[path = "../../tests/peers/mod.rs"]
mod peers;
mod pool;
mod problems;
mod report;
mod runs;
mod sandboxes;
mod slurm;
mod tokens;
mod workers;

use std::process::ExitCode;

use measure::Scale;
use report::Report;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::Backend;

fn groups(backend: Backend) -> &'static [&'static str] {
    match backend {
        Backend::Local => &[
            "echo",
            "keystroke",
            "loss",
            "output",
            "lease",
            "cold",
            "fresh",
            "idle",
            "crowd",
            "exam",
            "resume",
            "preview",
            "workspace",
            "delete",
            "runs",
            "languages",
            "checker",
            "interactor",
            "problem",
            "queue",
            "listing",
            "taking",
            "tokens",
            "pool",
            "dialects",
            "go-judge",
        ],
        Backend::Nomad => &["echo", "click", "workers", "loss"],
        Backend::Kubernetes => &["echo", "claim", "loss"],
        Backend::Slurm => &["echo", "loss"],
    }
}

async fn run(backend: Backend, group: &str, scale: Scale, report: &mut Report) {
    match (backend, group) {
        (Backend::Local, "echo") => executions::echo(scale, report).await,
        (Backend::Nomad, "echo") => nomad::echo(scale, report).await,
        (Backend::Kubernetes, "echo") => kubernetes::echo(scale, report).await,
        (Backend::Slurm, "echo") => slurm::echo(scale, report).await,
        (_, "keystroke") => executions::keystroke(scale, report).await,
        (_, "loss") => executions::loss(scale, report).await,
        (_, "output") => executions::output(scale, report).await,
        (_, "lease") => sandboxes::lease(scale, report).await,
        (_, "cold") => sandboxes::cold(scale, report).await,
        (_, "fresh") => sandboxes::fresh(scale, report).await,
        (_, "idle") => density::idle(scale, report).await,
        (_, "crowd") => density::crowd(scale, report).await,
        (_, "exam") => exam::exam(scale, report).await,
        (_, "resume") => labs::resume(scale, report).await,
        (_, "preview") => labs::preview(scale, report).await,
        (_, "workspace") => labs::workspace(scale, report).await,
        (_, "delete") => density::delete(scale, report).await,
        (_, "runs") => runs::runs(scale, report).await,
        (_, "languages") => languages::languages(scale, report).await,
        (_, "checker") => checkers::checker(scale, report).await,
        (_, "interactor") => checkers::interactor(scale, report).await,
        (_, "problem") => problems::problem(scale, report).await,
        (_, "queue") => runs::queue(scale, report).await,
        (_, "listing") => listing::listing(scale, report).await,
        (_, "taking") => workers::taking(scale, report).await,
        (_, "workers") => workers::placed(scale, report).await,
        (_, "tokens") => tokens::tokens(scale, report).await,
        (_, "dialects") => dialects::dialects(scale, report).await,
        (_, "go-judge") => go_judge::go_judge(scale, report).await,
        (_, "pool") => pool::pool(scale, report).await,
        (_, "click") => nomad::click(scale, report).await,
        (_, "claim") => kubernetes::claim(scale, report).await,
        _ => unreachable!("the group was checked"),
    }
}

// One thread, so that the client takes at most one core from what it measures.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let backend = Backend::current();
    let known = groups(backend);
    let (mut chosen, mut scale) = (Vec::new(), Scale::Full);
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--bench" => {} // from cargo
            "--quick" => scale = Scale::Quick,
            name => match known.iter().find(|group| **group == name) {
                Some(group) => chosen.push(*group),
                None => {
                    eprintln!("{name} is neither --quick nor a group of this backend: {}", known.join(", "));
                    return ExitCode::from(2);
                }
            },
        }
    }
    if cfg!(debug_assertions) {
        scale = Scale::Trial;
    }
    // Thousands of sockets are open at once.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).expect("the limit on descriptors rises");

    let mut report = Report::begin(backend, scale);
    for group in if chosen.is_empty() { known } else { &chosen } {
        run(backend, group, scale, &mut report).await;
    }
    report.end()
}
