//! The named tokens, as one document: the file `tokens.json` of the data directory, or a row of the database.

use std::{fs, io, path::PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{error::StoreError, postgres::Kind, stores::Stores};
use crate::{
    config::write_atomically,
    model::stored::{self, Unreadable},
};

/// The document's name.
pub(super) const NAME: &str = "tokens.json";

/// A token as it is stored. The store does not interpret `T`, which holds the token's name, role and caps.
#[derive(Serialize, Deserialize)]
pub struct StoredToken<T> {
    /// The SHA-256 of the token's secret, in hex.
    pub sha256: String,
    #[serde(flatten)]
    pub token: T,
}

/// Why the tokens cannot be loaded or saved.
#[derive(Debug, thiserror::Error)]
pub enum TokenStoreError {
    #[error("cannot lock the data directory: {0}")]
    Lock(io::Error),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", path.display())]
    Decode { path: PathBuf, cause: Unreadable },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Database(#[from] StoreError),
}

#[derive(Serialize, Deserialize)]
struct TokenFile<List> {
    tokens: List,
}

/// Loads and saves all named tokens at once. Its operations block.
pub struct TokenStore {
    stores: Stores,
    path: PathBuf,
}

impl TokenStore {
    pub fn new(stores: &Stores) -> Self {
        let directory = if stores.postgres().is_some() { "the database".as_ref() } else { stores.data().path() };
        Self { path: directory.join(NAME), stores: stores.clone() }
    }

    /// Makes this server the only writer, unless another one is. Returns whether it is.
    pub fn try_own(&self) -> Result<bool, TokenStoreError> {
        match self.stores.postgres() {
            Some(postgres) => Ok(postgres.term().is_some()),
            None => self.stores.data().try_lock().map_err(TokenStoreError::Lock),
        }
    }

    /// Waits until a save that was reported as failed has taken effect, or never will.
    pub fn settle(&self) -> Result<(), TokenStoreError> {
        let Some(postgres) = self.stores.postgres() else { return Ok(()) };
        Ok(postgres.block_on(postgres.own_term()?.settle())?)
    }

    /// Returns the tokens in the order in which they were saved.
    pub fn load<T: DeserializeOwned>(&self) -> Result<Vec<StoredToken<T>>, TokenStoreError> {
        let Some(text) = self.load_text()? else { return Ok(Vec::new()) };
        match stored::decode(&text) {
            Ok(TokenFile { tokens }) => Ok(tokens),
            Err(cause) => Err(TokenStoreError::Decode { path: self.path.clone(), cause }),
        }
    }

    /// Replaces the tokens. A crash leaves either all the old ones or all the new ones.
    pub fn save<T: Serialize>(&self, tokens: &[StoredToken<T>]) -> Result<(), TokenStoreError> {
        self.save_text(&stored::encode(&TokenFile { tokens }))
    }

    pub(super) fn load_text(&self) -> Result<Option<String>, TokenStoreError> {
        if let Some(postgres) = self.stores.postgres() {
            return Ok(postgres.block_on(postgres.document(Kind::Tokens, NAME))?);
        }
        match fs::read_to_string(&self.path) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(TokenStoreError::Read { path: self.path.clone(), cause }),
        }
    }

    pub(super) fn save_text(&self, text: &str) -> Result<(), TokenStoreError> {
        match self.stores.postgres() {
            Some(postgres) => Ok(postgres.block_on(postgres.write_document(Kind::Tokens, NAME, Some(text)))?),
            None => write_atomically(&self.path, text.as_bytes())
                .map_err(|cause| TokenStoreError::Write { path: self.path.clone(), cause }),
        }
    }
}
