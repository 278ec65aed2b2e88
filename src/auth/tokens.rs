//! The set of valid tokens. Only the hashes of their secrets are kept, in memory and in the store.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use parking_lot::{Mutex, RwLock};
use uuid::Uuid;

use super::{AuthError, Identity, Token, secret};
use crate::{
    config::{DataDir, Limit, Secret, Settings},
    model::stored::Unreadable,
    store::tokens::{StoredToken, TokenStore, TokenStoreError},
};

/// The name of the token from the settings or the file `token`, and of every caller when tokens are off.
const ADMIN: &str = "admin";
/// The name of the token that a sign-in code is exchanged for.
const CONSOLE: &str = "console";
const SIGN_IN_CODE_LIFETIME: Duration = Duration::from_secs(3600);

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
    pub fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Self> {
        let mut valid = Vec::new();
        let mut anonymous = None;
        if settings.server.no_auth {
            anonymous = Some(Identity::new(Token::built_in(ADMIN)));
        } else {
            valid.push(ValidToken::new(Token::built_in(ADMIN), secret::hash(admin_secret(settings, data)?)));
        }
        let tokens = Self {
            max_tokens: settings.limits.tokens,
            anonymous,
            valid: RwLock::new(valid),
            store: Mutex::new(TokenStore::new(data)),
            owns_store: AtomicBool::new(false),
            is_unreadable: AtomicBool::new(false),
            sign_in_code: Mutex::default(),
        };
        match tokens.reload() {
            // A damaged file costs only the named tokens. It is read again for each request, until it is repaired.
            Err(AuthError::Store(TokenStoreError::Decode { cause: Unreadable::Json(_), .. })) | Ok(()) => Ok(tokens),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the identity of every caller, if the server asks for no token.
    pub fn anonymous(&self) -> Option<&Identity> {
        self.anonymous.as_ref()
    }

    /// Finds the token with this secret. It compares with every token, so that the time taken reveals nothing.
    pub fn authenticate(&self, presented: &[u8]) -> Result<Identity, AuthError> {
        let refusal = if self.reload().is_ok() { AuthError::WrongSecret } else { AuthError::TokensUnreadable };
        let sha256 = secret::hash(presented);
        let mut found = Err(refusal);
        for valid in self.valid.read().iter() {
            if secret::same_hash(&valid.sha256, &sha256) {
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
        valid.iter().map(|valid| &valid.identity).find(|token| token.name == name && !token.is_admin()).cloned()
    }

    /// Returns the stored tokens, oldest first.
    pub fn list(&self) -> Vec<Token> {
        self.stored().into_iter().map(|stored| stored.token).collect()
    }

    /// Stores a token and returns its secret. Blocks on the disk.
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

    /// Makes a token invalid. Blocks on the disk.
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

    /// Loads the stored tokens, unless they are known to be current. So a standby loads them for each
    /// request, since the active server may have changed them.
    fn reload(&self) -> Result<(), AuthError> {
        if self.owns_store.load(Ordering::Acquire) {
            return Ok(());
        }
        let store = self.store.lock();
        let loaded = store.try_own().and_then(|owns_store| Ok((owns_store, store.load()?)));
        let was_unreadable = self.is_unreadable.swap(loaded.is_err(), Ordering::Relaxed);
        let (owns_store, tokens) = loaded.inspect_err(|error| {
            if !was_unreadable {
                tracing::error!("{error}. Restore the file, or remove it and create the named tokens again");
            }
        })?;
        self.replace_stored(tokens);
        self.owns_store.store(owns_store, Ordering::Release);
        Ok(())
    }

    /// Edits the stored tokens. The change takes effect only once it is on disk.
    fn change(
        &self,
        edit: impl FnOnce(&mut Vec<StoredToken<Token>>) -> Result<(), AuthError>,
    ) -> Result<(), AuthError> {
        self.reload()?;
        if !self.owns_store.load(Ordering::Acquire) {
            return Err(AuthError::Standby);
        }
        let store = self.store.lock();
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

/// Returns the admin's secret from the settings, or else from the file `token`, which is created if missing.
fn admin_secret(settings: &Settings, data: &DataDir) -> anyhow::Result<String> {
    if let Some(secret) = &settings.server.token {
        return Ok(secret.expose().to_owned());
    }
    let file = data.path().join("token");
    let secret = data
        .read_or_create("token", secret::generate)
        .with_context(|| format!("cannot read or write {}", file.display()))?;
    ensure!(!secret.is_empty(), "{} is empty: remove it, or set TIDEPOOL_TOKEN", file.display());
    Ok(secret)
}

fn is_built_in(name: &str) -> bool {
    [ADMIN, CONSOLE].contains(&name)
}
