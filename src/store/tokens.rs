//! The named tokens, in the file `tokens.json` of the data directory.

use std::{fs, io, path::PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    config::{DataDir, write_atomically},
    model::stored::{self, Unreadable},
};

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
}

#[derive(Serialize, Deserialize)]
struct TokenFile<List> {
    tokens: List,
}

/// Loads and saves all named tokens at once. Its operations block on the disk.
pub struct TokenStore {
    data: DataDir,
    path: PathBuf,
}

impl TokenStore {
    pub fn new(data: &DataDir) -> Self {
        Self { data: data.clone(), path: data.path().join("tokens.json") }
    }

    /// Makes this server the only writer, unless another one is. Returns whether it is.
    pub fn try_own(&self) -> Result<bool, TokenStoreError> {
        self.data.try_lock().map_err(TokenStoreError::Lock)
    }

    /// Returns the tokens in the order in which they were saved.
    pub fn load<T: DeserializeOwned>(&self) -> Result<Vec<StoredToken<T>>, TokenStoreError> {
        let text = match fs::read_to_string(&self.path) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(cause) => return Err(TokenStoreError::Read { path: self.path.clone(), cause }),
        };
        match stored::decode(&text) {
            Ok(TokenFile { tokens }) => Ok(tokens),
            Err(cause) => Err(TokenStoreError::Decode { path: self.path.clone(), cause }),
        }
    }

    /// Replaces the tokens. A crash leaves either all the old ones or all the new ones.
    pub fn save<T: Serialize>(&self, tokens: &[StoredToken<T>]) -> Result<(), TokenStoreError> {
        write_atomically(&self.path, stored::encode(&TokenFile { tokens }).as_bytes())
            .map_err(|cause| TokenStoreError::Write { path: self.path.clone(), cause })
    }
}
