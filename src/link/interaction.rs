//! Runs a program and its interactor against each other, in two runners.
//!
//! On the local backend they get the two ends of real pipes. Elsewhere the server relays their bytes. Either way, one
//! side sees the end of its input only after the other's exit has been recorded, and nobody dies of SIGPIPE.

use std::{
    convert::Infallible,
    io,
    os::fd::OwnedFd,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use rustix::{
    fs::{Mode, fchmod},
    pipe::{PipeFlags, pipe_with},
};
use tokio::net::unix::pipe::Receiver;
use tokio_util::task::AbortOnDropHandle;

use super::{
    execution::Control,
    handle::Link,
    step::{RunningStep, StepError, StepEvent, StepExit, StepOutput},
    step_spec::{Step, StepInput},
};

/// How often the program is told how long the interactor has taken.
const TICK: Duration = Duration::from_millis(20);
/// How long a program that has been rejected gets to end by itself.
const PARTING_TIME: Duration = Duration::from_millis(100);
/// The most time that is excused for relaying.
const MAX_RELAY_TIME: Duration = Duration::from_secs(600);

/// How one side ended.
pub struct Ended {
    /// `Killed` if it outlasted the other side for too long.
    pub exit: Result<StepExit, StepError>,
    pub output: StepOutput,
}

/// How both sides ended.
pub struct Interaction {
    pub program: Ended,
    pub interactor: Ended,
    pub interactor_ended_first: bool,
}

/// Two steps that are to talk with each other.
pub struct Pair<'a> {
    pub program: Step,
    pub interactor: Step,
    links: [&'a Link; 2],
    /// The interactor's own limit, which waiting does not use up.
    interactor_time: Duration,
}

impl<'a> Pair<'a> {
    /// Changes the steps' streams, and their limits so that neither pays for the time of the other.
    pub fn new(program_link: &'a Link, mut program: Step, interactor_link: &'a Link, mut interactor: Step) -> Self {
        let links = [program_link, interactor_link];
        let interactor_time = interactor.time_limit;
        let relay_time = if is_direct(links) { Duration::ZERO } else { MAX_RELAY_TIME };
        program.options.max_excused = interactor_time + interactor.options.max_cpu_wait + relay_time;
        interactor.cpu_time_limit = interactor.cpu_time_limit.or(Some(interactor_time));
        interactor.time_limit += program.time_limit + program.options.max_cpu_wait + program.options.max_excused;
        interactor.options.reports_busy_time = true;
        for step in [&mut program, &mut interactor] {
            step.stdin = StepInput::Pipe;
            step.stdout_limit = usize::MAX;
            step.options.cuts_stdout = false;
        }
        Self { program, interactor, links, interactor_time }
    }

    /// Runs both to their ends. Unless `accepts` holds for the interactor's exit and output, the program is not waited for.
    pub async fn run(&self, accepts: impl Fn(&StepExit, &StepOutput) -> bool) -> io::Result<Interaction> {
        let (mut program, mut interactor) = (self.program.clone(), self.interactor.clone());
        let (mut from_program, mut from_interactor) = (None, None);
        if is_direct(self.links) {
            from_program = Some(Pipe::connect(&mut program, &mut interactor)?);
            from_interactor = Some(Pipe::connect(&mut interactor, &mut program)?);
        }
        let started = (self.links[1].start_step(&interactor).await, self.links[0].start_step(&program).await);
        // From here on, only the two `Pipe`s hold the server's ends.
        drop((program, interactor));
        let (interactor, program) = match started {
            (Ok(interactor), Ok(program)) => (interactor, program),
            (Err(error), _) | (_, Err(error)) => return Err(io::Error::other(error)),
        };

        let controls = Controls {
            program: program.control(),
            interactor: interactor.control(),
            interactor_was_first: OnceLock::new(),
        };
        let (to_program, to_interactor) =
            (from_interactor.as_ref().map(Pipe::reader), from_program.as_ref().map(Pipe::reader));
        let program_side = async {
            let ended = relay(program, &controls.interactor).await;
            controls.note_order();
            controls.interactor.end_input();
            drop(from_program);
            (ended, to_program.as_deref().map(drain))
        };
        let interactor_side = async {
            let ended = relay(interactor, &controls.program).await;
            controls.note_order();
            controls.program.end_input();
            drop(from_interactor);
            let is_accepted = ended.exit.as_ref().is_ok_and(|exit| accepts(exit, &ended.output));
            let kill = (!is_accepted).then(|| kill_later(controls.program.clone()));
            (ended, to_interactor.as_deref().map(drain), kill)
        };
        let ((program, ..), (interactor, ..)) = tokio::select! {
            both = async { tokio::join!(program_side, interactor_side) } => both,
            never = controls.keep_time(self.interactor_time) => match never {},
        };
        Ok(Interaction {
            program,
            interactor,
            interactor_ended_first: controls.interactor_was_first.get() == Some(&true),
        })
    }
}

fn is_direct(links: [&Link; 2]) -> bool {
    links.iter().all(|link| link.carries_descriptors())
}

struct Controls {
    program: Control,
    interactor: Control,
    interactor_was_first: OnceLock<bool>,
}

impl Controls {
    /// Records which side has exited first, once one has.
    fn note_order(&self) {
        if self.program.has_exited() || self.interactor.has_exited() {
            self.interactor_was_first.get_or_init(|| !self.program.has_exited());
        }
    }

    /// Excuses the program for the interactor's time, and kills an interactor that outlasts it by `interactor_time`.
    async fn keep_time(&self, interactor_time: Duration) -> Infallible {
        let mut excused = Duration::ZERO;
        while !self.program.has_exited() {
            tokio::time::sleep(TICK).await;
            self.note_order();
            let busy_time = self.interactor.busy_time();
            if busy_time > excused {
                excused = busy_time;
                self.program.excuse(busy_time);
            }
        }
        let alone_since = Instant::now();
        while alone_since.elapsed()
            < interactor_time.saturating_add(self.interactor.busy_time().saturating_sub(excused))
        {
            tokio::time::sleep(TICK).await;
        }
        self.interactor.kill();
        std::future::pending().await
    }
}

/// Hands a step's stdout to its partner until the step ends. Over a `Pipe`, none comes this way.
async fn relay(mut step: RunningStep, partner: &Control) -> Ended {
    let mut output = StepOutput::default();
    loop {
        match step.next().await {
            StepEvent::Stdout(bytes) => partner.input(bytes).await,
            event => {
                if let Some(exit) = step.record(event, &mut output) {
                    return Ended { exit, output };
                }
            }
        }
    }
}

fn kill_later(program: Control) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::time::sleep(PARTING_TIME).await;
        program.kill();
    }))
}

/// The server's hold on a pipe between the two. While it lasts, the reader sees no end of file.
struct Pipe {
    reader: Arc<OwnedFd>,
    _writer: Arc<OwnedFd>,
}

impl Pipe {
    fn connect(from: &mut Step, to: &mut Step) -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        // Open to all, so that a program can open /dev/stdin and /dev/stdout.
        fchmod(&reader, Mode::from_raw_mode(0o666))?;
        let (reader, writer) = (Arc::new(reader), Arc::new(writer));
        from.options.stdout = Some(writer.clone());
        to.stdin = StepInput::Passed(reader.clone());
        Ok(Self { reader, _writer: writer })
    }

    fn reader(&self) -> Arc<OwnedFd> {
        self.reader.clone()
    }
}

/// Reads in the place of a side that has ended, so that the other does not block.
fn drain(reader: &OwnedFd) -> AbortOnDropHandle<io::Result<u64>> {
    let reader = reader.try_clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::io::copy(&mut Receiver::from_owned_fd(reader?)?, &mut tokio::io::sink()).await
    }))
}
