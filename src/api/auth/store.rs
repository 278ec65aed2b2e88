//! The tokens that are valid. Only their hashes are kept, in memory and in `tokens.json`.

use std::{
    fs, io,
    num::NonZeroU32,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Token, origin::Origins};
use crate::{
    api::ApiError,
    config::{DataDir, Limit, Secret, Settings, write_atomically},
    model::stored,
};

/// The name of the token from the settings or the file `token`, and of every caller without tokens.
const ADMIN: &str = "admin";
/// The name of the token that a sign-in code is exchanged for.
const CONSOLE: &str = "console";
const CODE_TIME: Duration = Duration::from_secs(3600);

/// Secrets are long and random, so a fast hash without salt hides them.
fn hash(secret: &[u8]) -> String {
    hex::encode(Sha256::digest(secret))
}

fn new_secret() -> String {
    format!("tp_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

#[derive(Clone, Serialize, Deserialize)]
struct Hashed {
    sha256: String,
    #[serde(flatten)]
    token: Token,
}

#[derive(Default, Serialize, Deserialize)]
struct TokenFile {
    tokens: Vec<Hashed>,
}

pub(super) struct Entry {
    pub token: Token,
    pub revoked: CancellationToken,
    sha256: String,
    rate: Option<DefaultDirectRateLimiter>,
}

impl Entry {
    fn new(token: Token, sha256: String) -> Arc<Self> {
        let rate = token.caps.requests_per_second.and_then(NonZeroU32::new);
        let rate = rate.map(|rate| RateLimiter::direct(Quota::per_second(rate)));
        Arc::new(Self { token, revoked: CancellationToken::new(), sha256, rate })
    }

    pub fn count_request(&self) -> Result<(), ApiError> {
        let Some(rate) = &self.rate else { return Ok(()) };
        rate.check().map_err(|refusal| {
            let (name, most) = (&self.token.name, self.token.caps.requests_per_second.unwrap_or_default());
            let message = format!("the token {name} may make {most} requests a second (its cap requestsPerSecond)");
            ApiError::too_many(message, refusal.wait_time_from(rate.clock().now()))
        })
    }
}

/// What stands in for tokens when the server asks for none.
pub(super) struct OpenAccess {
    pub origins: Origins,
    pub entry: Arc<Entry>,
}

pub struct Tokens {
    data: DataDir,
    limit: Limit,
    open: Option<OpenAccess>,
    entries: RwLock<Vec<Arc<Entry>>>,
    /// Whether the file was read while this server held the data directory, so that no other changes it.
    current: AtomicBool,
    /// Held while the file is read or changed.
    file: Mutex<PathBuf>,
    /// The hash of the unused sign-in code, and when it was made.
    code: Mutex<Option<(String, Instant)>>,
}

impl Tokens {
    /// Writes the file `token` if the settings name no admin token and there is none yet.
    pub fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Self> {
        let server = &settings.server;
        let admin = |sha256| Entry::new(Token::built_in(ADMIN), sha256);
        let open = server.no_auth.then(|| OpenAccess { origins: Origins::new(server), entry: admin(String::new()) });
        let secret = match &server.token {
            _ if server.no_auth => None,
            Some(secret) => Some(secret.expose().to_owned()),
            None => {
                let file = data.path().join("token");
                let secret = data
                    .read_or_create("token", new_secret)
                    .with_context(|| format!("cannot read or write {}", file.display()))?;
                ensure!(!secret.is_empty(), "{} is empty: remove it, or set TIDEPOOL_TOKEN", file.display());
                Some(secret)
            }
        };
        let tokens = Self {
            data: data.clone(),
            limit: settings.limits.tokens,
            open,
            entries: RwLock::new(secret.map(|secret| admin(hash(secret.as_bytes()))).into_iter().collect()),
            current: AtomicBool::new(false),
            file: Mutex::new(data.path().join("tokens.json")),
            code: Mutex::default(),
        };
        tokens.refresh()?;
        Ok(tokens)
    }

    pub(super) fn open_access(&self) -> Option<&OpenAccess> {
        self.open.as_ref()
    }

    /// Compares with every token, so that the time taken tells nothing.
    pub(super) fn find(&self, secret: &[u8]) -> Option<Arc<Entry>> {
        if let Err(error) = self.refresh() {
            tracing::warn!("{error:#}");
        }
        let wanted = hash(secret);
        let entries = self.entries.read();
        let same = |entry: &Entry| bool::from(entry.sha256.as_bytes().ct_eq(wanted.as_bytes()));
        entries.iter().fold(None, |found, entry| if same(entry) { Some(entry) } else { found }).cloned()
    }

    /// A standby reads the file for each request, since the active server may have changed it.
    fn refresh(&self) -> anyhow::Result<()> {
        if self.current.load(Ordering::Acquire) {
            return Ok(());
        }
        let path = self.file.lock();
        let ours = self.data.try_lock().context("cannot lock the data directory")?;
        let file = match fs::read_to_string(&*path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(TokenFile::default()),
            text => text.map_err(anyhow::Error::from).and_then(|text| Ok(stored::decode(&text)?)),
        };
        self.adopt(file.with_context(|| format!("cannot read {}", path.display()))?.tokens);
        self.current.store(ours, Ordering::Release);
        Ok(())
    }

    /// Makes these the stored tokens. Those that stay keep their request counts.
    fn adopt(&self, mut tokens: Vec<Hashed>) {
        let mut entries = self.entries.write();
        entries.retain(|entry| {
            let known = tokens.iter().position(|hashed| hashed.sha256 == entry.sha256);
            let stays = known.map(|index| tokens.remove(index)).is_some() || is_built_in(&entry.token.name);
            if !stays {
                entry.revoked.cancel();
            }
            stays
        });
        entries.extend(tokens.into_iter().map(|hashed| Entry::new(hashed.token, hashed.sha256)));
    }

    fn stored(&self) -> Vec<Hashed> {
        let entries = self.entries.read();
        let stored = entries.iter().filter(|entry| !is_built_in(&entry.token.name));
        stored.map(|entry| Hashed { sha256: entry.sha256.clone(), token: entry.token.clone() }).collect()
    }

    /// The change counts only once it is on disk.
    fn change(&self, edit: impl FnOnce(&mut Vec<Hashed>) -> Result<(), ApiError>) -> Result<(), ApiError> {
        self.refresh().map_err(|error| ApiError::internal(format!("{error:#}")))?;
        if !self.current.load(Ordering::Acquire) {
            return Err(ApiError::unavailable("this server is the standby: change tokens on the active one"));
        }
        let path = self.file.lock();
        let mut file = TokenFile { tokens: self.stored() };
        edit(&mut file.tokens)?;
        write_atomically(&path, stored::encode(&file).as_bytes())
            .map_err(|error| ApiError::internal(format!("cannot write {}: {error}", path.display())))?;
        self.adopt(file.tokens);
        Ok(())
    }

    /// The stored tokens, oldest first.
    pub fn list(&self) -> Vec<Token> {
        self.stored().into_iter().map(|hashed| hashed.token).collect()
    }

    /// Blocks on the disk.
    pub fn create(&self, token: Token) -> Result<Secret, ApiError> {
        token.validate()?;
        let secret = new_secret();
        self.change(|tokens| {
            if is_built_in(&token.name) || tokens.iter().any(|other| other.token.name == token.name) {
                return Err(ApiError::conflict(format!("name: there is already a token named {}", token.name)));
            }
            if tokens.len() >= self.limit.as_usize() {
                return Err(ApiError::conflict(format!("the tokens have reached the limit of {}", self.limit)));
            }
            tokens.push(Hashed { sha256: hash(secret.as_bytes()), token });
            Ok(())
        })?;
        Ok(Secret::new(secret))
    }

    /// Blocks on the disk.
    pub fn revoke(&self, name: &str) -> Result<(), ApiError> {
        let unknown = || ApiError::not_found("there is no token of that name");
        match name {
            ADMIN => Err(ApiError::conflict(
                "the token admin comes from TIDEPOOL_TOKEN or the file token: change it there, and restart",
            )),
            CONSOLE => {
                let mut entries = self.entries.write();
                let index = entries.iter().position(|entry| entry.token.name == CONSOLE).ok_or_else(unknown)?;
                entries.remove(index).revoked.cancel();
                Ok(())
            }
            _ => self.change(|tokens| {
                tokens.remove(tokens.iter().position(|hashed| hashed.token.name == name).ok_or_else(unknown)?);
                Ok(())
            }),
        }
    }

    /// A code that `sign_in` takes once, within an hour.
    pub fn new_sign_in_code(&self) -> Secret {
        let code = Uuid::new_v4().simple().to_string();
        *self.code.lock() = Some((hash(code.as_bytes()), Instant::now()));
        Secret::new(code)
    }

    /// Exchanges the code for an admin token that lasts until the server stops.
    pub fn sign_in(&self, code: &str) -> Option<(Token, Secret)> {
        let given = hash(code.as_bytes());
        self.code.lock().take_if(|(sha256, made)| {
            bool::from(sha256.as_bytes().ct_eq(given.as_bytes())) && made.elapsed() < CODE_TIME
        })?;
        let (token, secret) = (Token::built_in(CONSOLE), new_secret());
        let entry = Entry::new(token.clone(), hash(secret.as_bytes()));
        self.entries.write().push(entry);
        Some((token, Secret::new(secret)))
    }
}

fn is_built_in(name: &str) -> bool {
    [ADMIN, CONSOLE].contains(&name)
}
