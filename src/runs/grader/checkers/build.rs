//! Puts a job's checkers into a fresh runner. They are compiled in the first, and the others get the files that it made.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{Instrument, info_span};

use crate::{
    link::{FileEntry, FileError, Link},
    model::run::Verdict,
    runs::{
        grader::{collect::read_start, contract::Halt, layout::Placed, lru::Lru, runner::Runner, steps::Planned},
        job::{Data, File, Job, StreamLimit},
    },
    text::decode_lossy,
};

/// The bounds on the builds that are kept. A larger one is compiled in each runner.
const MAX_BUILDS: usize = 1024;
const MAX_KEPT_BYTES: u64 = 32 << 20;
const MAX_BUILD_BYTES: u64 = 16 << 20;
const MAX_BUILD_FILES: usize = 1000;
/// The most bytes of a compiler's words that an error quotes.
const MAX_QUOTED_BYTES: u64 = 2 << 10;

/// A hash of all that makes a job's checkers what they are.
pub(super) type Identity = [u8; 32];

/// The result of compiling. Its lock is held while the first runner compiles.
type Slot = Arc<tokio::sync::Mutex<Option<Build>>>;

#[derive(Clone)]
enum Build {
    Files(Arc<[File]>),
    /// It has too many bytes or files, or a link.
    NotKept,
    Failed(String),
}

/// Builds, by the checkers and by the fingerprint of the environment that compiled them.
pub(super) struct Builds(Mutex<Lru<(Identity, String), Slot>>);

impl Default for Builds {
    fn default() -> Self {
        Self(Mutex::new(Lru::new(MAX_BUILDS, MAX_KEPT_BYTES)))
    }
}

/// The folder of one of `Job::judging_programs`.
pub(super) fn folder(index: usize) -> String {
    format!("program-{index}/")
}

/// What a message calls one of `Job::judging_programs`.
pub(super) fn role(job: &Job, index: usize) -> &'static str {
    if index == 0 && job.interactor.is_some() { "interactor" } else { "checker" }
}

/// Writes the teacher's files. A lack of room for them is the teacher's mistake.
pub(super) async fn write(runner: &mut Runner<'_>, delete: Vec<String>, files: Vec<Placed>) -> Result<(), Halt> {
    match runner.update(delete, files).await? {
        Some(refusal) => {
            Err(Halt::teachers_mistake(format!("the checker cannot start: {}", refusal.message.unwrap_or_default())))
        }
        None => Ok(()),
    }
}

impl Builds {
    pub async fn install(&self, key: (Identity, String), job: &Job, runner: &mut Runner<'_>) -> Result<(), Halt> {
        let mut sources = Vec::new();
        for (index, program) in job.judging_programs().enumerate() {
            let folder = folder(index);
            sources.push(Placed { path: folder.clone(), content: Data::default(), mode: 0o755, for_learner: true });
            sources.extend(program.files.iter().map(|file| Placed::writable(&folder, file)));
        }
        write(runner, Vec::new(), sources).await?;
        let Some(longest) =
            job.judging_programs().filter_map(|program| Some(program.compile.as_ref()?.time_limit)).max()
        else {
            return Ok(());
        };

        let slot = self.slot(&key);
        runner.context.supervisor.step_begins(longest);
        let mut locked = slot.lock().await;
        let Some(build) = locked.clone() else {
            let build = match compile(job, runner).await? {
                Some(error) => Build::Failed(error),
                None => fetch(&runner.link).await.map_err(Halt::fault)?,
            };
            *locked = Some(build.clone());
            self.0.lock().insert(key, slot.clone(), build.size());
            return if let Build::Failed(error) = build { Err(Halt::teachers_mistake(error)) } else { Ok(()) };
        };
        drop(locked);
        let error = match build {
            Build::Files(files) => {
                return write(runner, Vec::new(), files.iter().map(|file| Placed::writable("", file)).collect()).await;
            }
            Build::NotKept => compile(job, runner).await?,
            Build::Failed(error) => Some(error),
        };
        error.map_or(Ok(()), |error| Err(Halt::teachers_mistake(error)))
    }

    fn slot(&self, key: &(Identity, String)) -> Slot {
        let mut builds = self.0.lock();
        builds.get(key).unwrap_or_else(|| {
            let slot = Slot::default();
            builds.insert(key.clone(), slot.clone(), 0);
            slot
        })
    }
}

impl Build {
    fn size(&self) -> u64 {
        if let Self::Files(files) = self { files.iter().map(|file| file.content.len()).sum() } else { 0 }
    }
}

/// Runs the compilers. Gives the error of one that fails as it would again.
async fn compile(job: &Job, runner: &mut Runner<'_>) -> Result<Option<String>, Halt> {
    for (index, program) in job.judging_programs().enumerate() {
        let Some(mut step) = program.compile.clone() else { continue };
        step.streams.merged = true;
        step.streams.stdout = Some(StreamLimit::Cut(MAX_QUOTED_BYTES));
        let mut planned = Planned::new(&step, runner.defaults(&step, step.memory_limit, program.language.is_some()));
        planned.step.options.directory = Some(folder(index));
        let (exit, output) =
            runner.execute(&planned.step, &step.stdin).instrument(info_span!("run.compile_checker")).await?;
        let error = |cause: &str| format!("the {} does not compile: {cause}", role(job, index));
        let ended = planned.judge(&exit, output, &[]).map_err(|cause| Halt::teachers_mistake(error(&cause)))?;
        let words = format!("{}\n{}", ended.judgement.message.unwrap_or_default(), decode_lossy(&ended.stdout));
        match ended.judgement.verdict {
            Verdict::Ok => {}
            Verdict::RuntimeError => return Ok(Some(error(words.trim_end()))),
            _ => return Err(Halt::teachers_mistake(error(words.trim_end()))),
        }
    }
    Ok(None)
}

/// Reads the workspace as the compilers have left it.
async fn fetch(link: &Link) -> Result<Build, FileError> {
    if link.require_dot_files().is_err() {
        return Ok(Build::NotKept);
    }
    let entries = match link.list_all_files("./", true, false, MAX_BUILD_FILES).await {
        Err(FileError::TooManyEntries) => return Ok(Build::NotKept),
        entries => entries?,
    };
    // The image may have files of its own in the workspace.
    let entries: Vec<FileEntry> = entries.into_iter().filter(|entry| entry.name.starts_with("./program-")).collect();
    let bytes = entries.iter().fold(0, |sum, entry| entry.size.saturating_add(sum));
    if bytes > MAX_BUILD_BYTES || entries.iter().any(|entry| !matches!(entry.entry_type, '-' | 'd')) {
        return Ok(Build::NotKept);
    }
    let mut files = Vec::with_capacity(entries.len());
    for FileEntry { name, entry_type, size, permissions, .. } in entries {
        let mode = if permissions.contains('x') { 0o755 } else { 0o644 };
        let file = match entry_type {
            'd' => File::new(name + "/", Data::default()),
            _ => match read_start(link, &name, size as usize).await {
                Err(FileError::Unreadable(_)) => return Ok(Build::NotKept),
                content => File::new(name, content?),
            },
        };
        files.push(File { mode, ..file });
    }
    Ok(Build::Files(files.into()))
}
