//! The key with which URLs are signed, so that they need not be remembered.

use anyhow::{Context, ensure};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use uuid::Uuid;

use super::data_dir::DataDir;

const FILE_NAME: &str = "signing-key";
/// The bytes in a signature: the first half of an HMAC-SHA-256.
const SIGNATURE_BYTES: usize = 16;

/// Every server on one data directory has the same key, and so accepts the others' URLs.
#[derive(Clone)]
pub struct SigningKey(Hmac<Sha256>);

impl SigningKey {
    /// Reads the key, which the first start makes.
    pub fn open(data: &DataDir) -> anyhow::Result<Self> {
        let path = data.path().join(FILE_NAME);
        let random = || format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let key = data.read_or_create(FILE_NAME, random).with_context(|| format!("cannot use {}", path.display()))?;
        ensure!(key.len() >= 32, "{} is too short to be a key; delete it to get a new one", path.display());
        Ok(Self(Hmac::new_from_slice(key.as_bytes())?))
    }

    /// Appends a signature to `message`. It holds only for the same `context`, which must have no NUL.
    pub fn seal(&self, context: &str, message: &[u8]) -> Vec<u8> {
        [message, &self.mac(context, message).finalize().into_bytes()[..SIGNATURE_BYTES]].concat()
    }

    /// Returns the message in what `seal` made, or `None` if the signature is wrong.
    pub fn unseal<'a>(&self, context: &str, sealed: &'a [u8]) -> Option<&'a [u8]> {
        let (message, signature) = sealed.split_last_chunk::<SIGNATURE_BYTES>()?;
        self.mac(context, message).verify_truncated_left(signature).is_ok().then_some(message)
    }

    fn mac(&self, context: &str, message: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update(context).chain_update([0]).chain_update(message)
    }
}
