//! Keeps workspaces as compilers have left them, so that the same sources are compiled only once.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{contract::Scope, lru::Lru};
use crate::{
    link::{ArchiveError, Link, Owners, UnpackOptions},
    model::Environment,
    runs::{
        job::Job,
        outcome::{Judgement, Shortcut, StepOutcome},
    },
    wire::Packing,
};

const MAX_BUILDS: usize = 8192;
/// The bounds on a job's own files, which are hashed for every run, and on its workspace after compiling.
const MAX_SOURCE_BYTES: u64 = 1 << 20;
const MAX_BUILD_BYTES: u64 = 16 << 20;

/// A hash of all that decides what a compiler makes, and of who may have it.
pub(super) type BuildKey = [u8; 32];

/// A compile that has succeeded. It is taken before any of the learner's code has run.
#[derive(Clone)]
pub(super) struct Build {
    workspace: Bytes,
    outcome: Arc<StepOutcome>,
}

impl Build {
    /// Reads the workspace. Gives `None` if it is too large, or the runner fails, which its next step notices.
    pub async fn pack(link: &Link, outcome: &StepOutcome) -> Option<Self> {
        let mut archive = link.pack_workspace(Packing::Complete, MAX_BUILD_BYTES).await.ok()?;
        let chunks: Vec<Bytes> = archive.chunks().try_collect().await.ok()?;
        Some(Self { workspace: chunks.concat().into(), outcome: outcome.clone().into() })
    }

    /// Writes the workspace into a fresh runner, with its owners and modes.
    pub async fn unpack(&self, link: &Link) -> Result<(), ArchiveError> {
        let options = UnpackOptions {
            path: ".".into(),
            owners: Owners::Restored,
            max_bytes: MAX_BUILD_BYTES,
            max_members: u64::MAX,
        };
        link.unpack(stream::iter([Ok(self.workspace.clone())]), options).await
    }

    /// What the compiler printed then, with no usage.
    pub fn reused_outcome(&self) -> StepOutcome {
        let judgement = Judgement {
            wall_time: Duration::ZERO,
            cpu_time: Duration::ZERO,
            extra_time: Duration::ZERO,
            memory_kb: 0,
            ..self.outcome.judgement.clone()
        };
        StepOutcome { judgement, shortcut: Some(Shortcut::Reused), ..StepOutcome::clone(&self.outcome) }
    }

    fn size(&self) -> u64 {
        (self.workspace.len() + self.outcome.stdout.len() + self.outcome.stderr.len()) as u64
    }
}

/// The builds that were used last, in memory.
pub(super) struct CompileCache {
    builds: Mutex<Lru<BuildKey, Build>>,
    max_bytes: u64,
}

impl CompileCache {
    pub fn new(max_bytes: u64) -> Self {
        Self { builds: Mutex::new(Lru::new(MAX_BUILDS, max_bytes)), max_bytes }
    }

    pub fn may_hold(job: &Job) -> bool {
        job.files.iter().map(|file| file.content.len()).sum::<u64>() <= MAX_SOURCE_BYTES
    }

    /// Gives `None` where the compiler may read something that can change unnoticed: an image without a digest, a mount
    /// or the network.
    pub fn key(&self, job: &Job, environment: &Environment, scope: Option<Scope>) -> Option<BuildKey> {
        let Environment { spec, pin } = environment;
        if pin.digest.is_none() || !spec.mounts().is_empty() || spec.network_access {
            return None;
        }
        let toolchain = (spec.id, environment.fingerprint(), pin, &spec.variables);
        let inputs = rmp_serde::to_vec_named(&(scope?, toolchain, &job.files, &job.variables, &job.compile));
        Some(Sha256::digest(inputs.expect("plain data can be written to memory")).into())
    }

    pub fn get(&self, key: &BuildKey) -> Option<Build> {
        self.builds.lock().get(key)
    }

    /// Keeps a build, unless it would displace more than a quarter of all.
    pub fn insert(&self, key: BuildKey, build: Build) {
        let size = build.size();
        if size <= self.max_bytes / 4 {
            self.builds.lock().insert(key, build, size);
        }
    }

    pub fn forget(&self, key: &BuildKey) {
        self.builds.lock().remove(key);
    }
}
