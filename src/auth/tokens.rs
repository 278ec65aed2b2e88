//! The set of valid tokens. Only the hashes of their secrets are kept, in memory and in the store.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use parking_lot::{Mutex, RwLock};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::{AuthError, Identity, Token, secret};
use crate::{
    config::{Limit, Secret, Settings, write_atomically},
    model::stored::Unreadable,
    store::{
        Stores,
        tokens::{StoredToken, TokenStore, TokenStoreError},
    },
};

/// The name of the token from the settings or the file `token`, and of every caller when tokens are off.
const ADMIN: &str = "admin";
/// The name of the token that a sign-in code is exchanged for.
const CONSOLE: &str = "console";
const SIGN_IN_CODE_LIFETIME: Duration = Duration::from_secs(3600);
/// How often a database's tokens are read.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Authenticates callers, and creates and revokes named tokens.
pub struct Tokens {
    max_tokens: Limit,
    /// What every caller is when the server asks for no token.
    anonymous: Option<Identity>,
    /// The built-in and the stored tokens, oldest first.
    valid: RwLock<Vec<ValidToken>>,
    /// Locked for the whole of a reload or a change.
    store: Mutex<TokenStore>,
    /// Whether the store was loaded after this server became its only writer, so that `valid` stays current.
    owns_store: AtomicBool,
    /// Whether the last attempt to load the store failed.
    is_unreadable: AtomicBool,
    stores: Stores,
    loaded_at: Mutex<Instant>,
    sign_in_code: Mutex<Option<SignInCode>>,
}

struct ValidToken {
    sha256: String,
    identity: Identity,
}

struct SignInCode {
    sha256: String,
    created_at: Instant,
}

impl ValidToken {
    fn new(token: Token, sha256: String) -> Self {
        Self { sha256, identity: Identity::new(token) }
    }
}

impl Tokens {
    /// Loads the tokens. Writes the file `token` if the settings give no admin token and there is none yet.
    pub async fn open(settings: &Settings, stores: &Stores) -> anyhow::Result<Arc<Self>> {
        let mut valid = Vec::new();
        let mut anonymous = None;
        if settings.server.no_auth {
            anonymous = Some(Identity::new(Token::built_in(ADMIN)));
        } else {
            valid.push(ValidToken::new(Token::built_in(ADMIN), secret::hash(admin_secret(settings, stores).await?)));
        }
        let tokens = Arc::new(Self {
            max_tokens: settings.limits.tokens,
            anonymous,
            valid: RwLock::new(valid),
            store: Mutex::new(TokenStore::new(stores)),
            owns_store: AtomicBool::new(false),
            is_unreadable: AtomicBool::new(false),
            stores: stores.clone(),
            loaded_at: Mutex::new(Instant::now()),
            sign_in_code: Mutex::default(),
        });
        let loading = tokens.clone();
        spawn_blocking(move || loading.catch_up()).await??;
        if stores.postgres().is_some() {
            tokio::spawn(tokens.clone().follow_database());
        }
        Ok(tokens)
    }

    /// Loads the stored tokens now. This blocks. Damage costs only the named tokens until it is repaired, so it is no error.
    pub fn catch_up(&self) -> anyhow::Result<()> {
        match self.load(&self.store.lock()) {
            Err(TokenStoreError::Decode { cause: Unreadable::Json(_), .. }) | Ok(()) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Keeps up with the database in the background, so that no request waits for it.
    async fn follow_database(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let tokens = self.clone();
            let _ = spawn_blocking(move || tokens.catch_up()).await;
        }
    }

    /// Returns the identity of every caller, if the server asks for no token.
    pub fn anonymous(&self) -> Option<&Identity> {
        self.anonymous.as_ref()
    }

    /// Finds the token with this secret. It compares with every token, so that the time taken reveals nothing.
    pub fn authenticate(&self, presented: &[u8]) -> Result<Identity, AuthError> {
        let refusal = if self.reload().is_ok() { AuthError::WrongSecret } else { AuthError::TokensUnreadable };
        let is_outdated = self.is_outdated();
        let sha256 = secret::hash(presented);
        let mut found = Err(refusal);
        for valid in self.valid.read().iter() {
            if secret::same_hash(&valid.sha256, &sha256) && (!is_outdated || is_built_in(&valid.identity.name)) {
                found = Ok(valid.identity.clone());
            }
        }
        found
    }

    /// Finds a client's token by its name, for the guests that act as it. An admin's is never found.
    pub fn find_client(&self, name: &str) -> Option<Identity> {
        if let Err(error) = self.reload() {
            tracing::warn!("{error}");
        }
        let valid = self.valid.read();
        let found = valid.iter().map(|valid| &valid.identity).find(|token| token.name == name && !token.is_admin());
        found.filter(|_| !self.is_outdated()).cloned()
    }

    /// Returns the stored tokens, oldest first.
    pub fn list(&self) -> Vec<Token> {
        self.stored().into_iter().map(|stored| stored.token).collect()
    }

    /// Stores a token and returns its secret. This blocks.
    pub fn create(&self, token: Token) -> Result<Secret, AuthError> {
        token.validate()?;
        let secret = secret::generate();
        self.change(|tokens| {
            if is_built_in(&token.name) || tokens.iter().any(|other| other.token.name == token.name) {
                return Err(AuthError::NameTaken(token.name));
            }
            if tokens.len() >= self.max_tokens.as_usize() {
                return Err(AuthError::TooManyTokens(self.max_tokens));
            }
            tokens.push(StoredToken { sha256: secret::hash(&secret), token });
            Ok(())
        })?;
        Ok(Secret::new(secret))
    }

    /// Makes a token invalid. This blocks.
    pub fn revoke(&self, name: &str) -> Result<(), AuthError> {
        match name {
            ADMIN => Err(AuthError::AdminIsConfigured),
            CONSOLE => {
                let mut valid = self.valid.write();
                let index = valid.iter().position(|valid| valid.identity.name == CONSOLE);
                valid.remove(index.ok_or(AuthError::UnknownName)?).identity.revoke();
                Ok(())
            }
            _ => self.change(|tokens| {
                let index = tokens.iter().position(|stored| stored.token.name == name);
                tokens.remove(index.ok_or(AuthError::UnknownName)?);
                Ok(())
            }),
        }
    }

    /// Returns a code that [`Self::sign_in`] accepts once, within an hour.
    pub fn new_sign_in_code(&self) -> Secret {
        let code = Uuid::new_v4().simple().to_string();
        *self.sign_in_code.lock() = Some(SignInCode { sha256: secret::hash(&code), created_at: Instant::now() });
        Secret::new(code)
    }

    /// Exchanges a sign-in code for an admin token that lasts until the server stops.
    pub fn sign_in(&self, presented: &str) -> Result<(Token, Secret), AuthError> {
        let sha256 = secret::hash(presented);
        let is_valid = |code: &mut SignInCode| {
            secret::same_hash(&code.sha256, &sha256) && code.created_at.elapsed() < SIGN_IN_CODE_LIFETIME
        };
        self.sign_in_code.lock().take_if(is_valid).ok_or(AuthError::WrongSignInCode)?;
        let token = Token::built_in(CONSOLE);
        let secret = secret::generate();
        self.valid.write().push(ValidToken::new(token.clone(), secret::hash(&secret)));
        Ok((token, Secret::new(secret)))
    }

    /// Whether a token may have been revoked unnoticed: this is a standby, and cut off from the database. The active
    /// server is the only one that revokes, so it goes on with what it knows.
    fn is_outdated(&self) -> bool {
        let database = self.stores.postgres();
        database
            .is_some_and(|database| self.loaded_at.lock().elapsed() > database.timeout() && database.term().is_none())
    }

    /// Makes the stored tokens current for a request. The standby of a data directory loads them each time, since the
    /// active server may have changed them.
    fn reload(&self) -> Result<(), AuthError> {
        if self.stores.postgres().is_some() {
            let is_unknown = self.is_outdated() || self.is_unreadable.load(Ordering::Relaxed);
            return if is_unknown { Err(AuthError::TokensUnreadable) } else { Ok(()) };
        }
        if self.owns_store.load(Ordering::Acquire) {
            return Ok(());
        }
        Ok(self.load(&self.store.lock())?)
    }

    fn load(&self, store: &TokenStore) -> Result<(), TokenStoreError> {
        let began = Instant::now();
        let loaded = store.try_own().and_then(|owns_store| Ok((owns_store, store.load()?)));
        if let Err(error @ TokenStoreError::Database(_)) = loaded {
            return Err(error);
        }
        let was_unreadable = self.is_unreadable.swap(loaded.is_err(), Ordering::Relaxed);
        let (owns_store, tokens) = loaded.inspect_err(|error| {
            if !was_unreadable {
                tracing::error!("{error}. Restore the file, or remove it and create the named tokens again");
            }
        })?;
        self.replace_stored(tokens);
        *self.loaded_at.lock() = began;
        self.owns_store.store(owns_store, Ordering::Release);
        Ok(())
    }

    /// Edits the stored tokens. The change takes effect only once it is stored.
    fn change(
        &self,
        edit: impl FnOnce(&mut Vec<StoredToken<Token>>) -> Result<(), AuthError>,
    ) -> Result<(), AuthError> {
        self.reload()?;
        let store = self.store.lock();
        if self.stores.postgres().is_some() {
            // An earlier revocation may have been stored though its answer was lost, and must not be written over.
            store.settle().and_then(|()| self.load(&store))?;
        }
        if !self.owns_store.load(Ordering::Acquire) {
            return Err(AuthError::Standby);
        }
        let mut tokens = self.stored();
        edit(&mut tokens)?;
        store.save(&tokens)?;
        self.replace_stored(tokens);
        Ok(())
    }

    /// Makes these the valid tokens, beside the built-in ones. A token that stays keeps its rate limiter.
    fn replace_stored(&self, mut tokens: Vec<StoredToken<Token>>) {
        let mut valid = self.valid.write();
        valid.retain(|old| {
            if let Some(index) = tokens.iter().position(|stored| stored.sha256 == old.sha256) {
                tokens.remove(index);
                return true;
            }
            if is_built_in(&old.identity.name) {
                return true;
            }
            old.identity.revoke();
            false
        });
        valid.extend(tokens.into_iter().map(|stored| ValidToken::new(stored.token, stored.sha256)));
    }

    fn stored(&self) -> Vec<StoredToken<Token>> {
        let valid = self.valid.read();
        let named = valid.iter().filter(|valid| !is_built_in(&valid.identity.name));
        named.map(|valid| StoredToken { sha256: valid.sha256.clone(), token: Token::clone(&valid.identity) }).collect()
    }
}

/// Returns the admin's secret from the settings, or else the stored one, which is created if missing. The command line
/// finds it in the file `token`.
async fn admin_secret(settings: &Settings, stores: &Stores) -> anyhow::Result<String> {
    if let Some(secret) = &settings.server.token {
        return Ok(secret.expose().to_owned());
    }
    let (file, secret) = (stores.data().path().join("token"), stores.secret("token", secret::generate()).await?);
    ensure!(!secret.is_empty(), "{} is empty: remove it, or set TIDEPOOL_TOKEN", file.display());
    if stores.postgres().is_some() {
        let line = format!("{secret}\n");
        write_atomically(&file, line.as_bytes()).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(secret)
}

fn is_built_in(name: &str) -> bool {
    [ADMIN, CONSOLE].contains(&name)
}
