//! Keeps the files that languages have prepared, and knows which are still to be made.
//!
//! Each environment has a directory for each digest of its image, which its runners mount read-only from their start.
//! A language's files appear in it later, by one rename. Their name holds a hash of all that they depend on, so files
//! that are outdated are never found. All methods but `next` may block.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use super::RunnerInfo;
use crate::{
    config::{DataDir, Limit, LocalSettings},
    model::{Environment, EnvironmentId, PREPARED_ROOT, Preparation, PreparationState, PreparedFiles},
    sandbox::Bind,
};

/// After this time, the next compile starts a failed preparation again.
const RETRY_DELAY: Duration = Duration::from_secs(600);
/// Holds the files of the preparation under way, out of every runner's sight.
const STAGING: &str = "staging";
/// What outdated files are called while they are removed.
const WITHDRAWN: &str = ".withdrawn";

/// One language's preparation for one environment.
#[derive(Clone)]
pub struct Order {
    pub environment: Environment,
    pub language: String,
    pub command: String,
    /// Where runners find its files.
    pub directory: String,
    /// The same on this machine.
    path: PathBuf,
}

/// What is known of files that are not there.
enum Missing {
    /// The CPU time that compilers have used without them.
    Pending(Duration),
    Due(Box<Order>),
    Failed(Instant),
}

/// The prepared files of all environments.
pub struct PreparedStore {
    root: PathBuf,
    is_enabled: bool,
    prepare_after: Duration,
    pub max_size: Limit,
    /// By the path that the files will have.
    missing: Mutex<HashMap<PathBuf, Missing>>,
    became_due: Notify,
}

fn short_hash(inputs: &Value) -> String {
    hex::encode(&Sha256::digest(inputs.to_string())[..8])
}

/// The start of the name of a language's directory. It covers what the files depend on, apart from the image and
/// the command.
fn name_prefix(Environment { spec, pin }: &Environment, language: &str) -> String {
    let inputs = json!([pin.uid, spec.mounts(), spec.variables, pin.languages.get(language)]);
    format!("{language}@{}-", short_hash(&inputs))
}

fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

fn has_prefix(entry: &fs::DirEntry, prefix: &str) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
}

/// Removes a directory that runners see. It is renamed first, so that a compile which fails for a missing file finds
/// the whole directory gone, and is repeated.
fn withdraw(path: &Path) {
    let aside = path.with_file_name(WITHDRAWN);
    remove(if fs::rename(path, &aside).is_ok() { &aside } else { path });
}

fn remove(directory: &Path) {
    if let Err(error) = fs::remove_dir_all(directory)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(%error, "cannot remove the prepared files in {}", directory.display());
    }
}

fn size(directory: &Path) -> u64 {
    let own = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => size(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    };
    entries(directory).map(own).sum()
}

/// Makes a directory that every account in a runner can read, whatever the server's umask.
fn make_readable_directory(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

impl PreparedStore {
    pub fn new(settings: &LocalSettings, data: &DataDir) -> Self {
        Self {
            root: data.path().join("local/prepared"),
            is_enabled: settings.prepare_languages,
            prepare_after: settings.prepare_after,
            max_size: settings.prepared_size,
            missing: Mutex::default(),
            became_due: Notify::new(),
        }
    }

    /// An environment whose own mounts cover the place, or lie in it, brings its files itself.
    fn applies_to(&self, Environment { spec, .. }: &Environment) -> bool {
        let overlaps =
            |target: &Path| target.starts_with(PREPARED_ROOT) || Path::new(PREPARED_ROOT).starts_with(target);
        self.is_enabled
            && !spec.languages().is_empty()
            && !spec.mounts().iter().any(|mount| overlaps(Path::new(&mount.target)))
    }

    fn directory(&self, id: EnvironmentId, digest: Option<&str>) -> PathBuf {
        self.root.join(format!("{id}-{}", short_hash(&json!(digest))))
    }

    fn directory_of(&self, environment: &Environment) -> PathBuf {
        self.directory(environment.spec.id, environment.pin.digest.as_deref())
    }

    /// The mount for a new runner. A disk that is too full for its directory costs only speed.
    pub fn bind(&self, environment: &Environment) -> Option<Bind> {
        let source = self.applies_to(environment).then(|| self.directory_of(environment))?;
        make_readable_directory(&source).ok()?;
        Some(Bind { source, target: PREPARED_ROOT.into() })
    }

    fn order(&self, environment: &Environment, language: &str, preparation: &Preparation) -> Option<Order> {
        self.applies_to(environment).then(|| {
            let name = name_prefix(environment, language) + &short_hash(&json!(preparation.command));
            Order {
                environment: environment.clone(),
                language: language.into(),
                command: preparation.command.clone(),
                directory: format!("{PREPARED_ROOT}/{name}"),
                path: self.directory_of(environment).join(name),
            }
        })
    }

    pub fn files(&self, environment: &Environment, language: &str, preparation: &Preparation) -> PreparedFiles {
        let Some(order) = self.order(environment, language, preparation) else {
            return PreparedFiles::of_image(language);
        };
        let state = match self.missing.lock().get(&order.path) {
            Some(Missing::Due(_)) => PreparationState::Running,
            Some(Missing::Failed(_)) => PreparationState::Failed,
            _ if order.path.is_dir() => PreparationState::Ready,
            _ => PreparationState::Pending,
        };
        PreparedFiles { state, directory: order.directory }
    }

    /// Counts a compile that lacked the files. They are due once such compiles have used enough CPU time.
    pub fn note_compile(&self, environment: &Environment, language: &str, preparation: &Preparation, cpu: Duration) {
        let Some(order) = self.order(environment, language, preparation) else { return };
        let mut all = self.missing.lock();
        if order.path.is_dir() {
            return;
        }
        let missing = all.entry(order.path.clone()).or_insert(Missing::Pending(Duration::ZERO));
        match missing {
            Missing::Pending(used) if *used + cpu < self.prepare_after => *used += cpu,
            Missing::Failed(when) if when.elapsed() < RETRY_DELAY => {}
            Missing::Due(_) => {}
            Missing::Pending(_) | Missing::Failed(_) => {
                *missing = Missing::Due(Box::new(order));
                self.became_due.notify_one();
            }
        }
    }

    fn any_due(&self) -> Option<Order> {
        self.missing.lock().values().find_map(|missing| match missing {
            Missing::Due(order) => Some(Order::clone(order)),
            _ => None,
        })
    }

    pub fn is_preparing(&self) -> bool {
        self.missing.lock().values().any(|missing| matches!(missing, Missing::Due(_)))
    }

    /// Waits for a preparation that is due. It stays so until `conclude`.
    pub async fn next(&self) -> Order {
        loop {
            match self.any_due() {
                Some(order) => return order,
                None => self.became_due.notified().await,
            }
        }
    }

    /// Removes the language's earlier files, and gives an empty directory for the new ones with the bytes that may
    /// still be stored.
    pub fn stage(&self, order: &Order) -> io::Result<(PathBuf, u64)> {
        let (staging, prefix) = (self.root.join(STAGING), format!("{}@", order.language));
        remove(&staging);
        let earlier = entries(&self.directory_of(&order.environment)).filter(|entry| has_prefix(entry, &prefix));
        earlier.for_each(|entry| withdraw(&entry.path()));
        make_readable_directory(&staging)?;
        Ok((staging, self.max_size.max.saturating_sub(size(&self.root))))
    }

    /// Shows the staged files to the environment's runners.
    pub fn publish(&self, order: &Order) -> io::Result<()> {
        make_readable_directory(&self.directory_of(&order.environment))?;
        fs::rename(self.root.join(STAGING), &order.path)
    }

    pub fn conclude(&self, order: &Order, has_failed: bool) {
        if has_failed {
            remove(&self.root.join(STAGING));
            self.missing.lock().insert(order.path.clone(), Missing::Failed(Instant::now()));
        } else {
            self.missing.lock().remove(&order.path);
        }
    }

    /// Removes the files that none of `environments` would use. A directory that one of `runners` may have mounted
    /// stays, since the runner would not see one that is made anew.
    pub fn collect(&self, environments: &[Environment], runners: &[RunnerInfo]) {
        let mut wanted = HashMap::new();
        for environment in environments.iter().filter(|environment| self.applies_to(environment)) {
            let prefixes = environment.pin.languages.keys().map(|language| name_prefix(environment, language));
            wanted.insert(self.directory_of(environment), prefixes.collect::<Vec<_>>());
        }
        let mounted: HashSet<PathBuf> = runners
            .iter()
            .filter_map(|runner| Some(self.directory(runner.id.environment()?, runner.digest.as_deref())))
            .collect();
        let is_wanted = |path: &Path| {
            let (prefixes, name) = (wanted.get(path.parent()?)?, path.file_name()?.to_str()?);
            prefixes.iter().find(|prefix| name.starts_with(*prefix))
        };
        for directory in entries(&self.root).map(|entry| entry.path()) {
            if wanted.contains_key(&directory) || mounted.contains(&directory) {
                let files = entries(&directory).map(|entry| entry.path());
                files.filter(|path| is_wanted(path).is_none()).for_each(|path| withdraw(&path));
            } else if !(directory.ends_with(STAGING) && self.is_preparing()) {
                remove(&directory);
            }
        }
        self.missing.lock().retain(|path, missing| matches!(missing, Missing::Due(_)) || is_wanted(path).is_some());
    }
}
