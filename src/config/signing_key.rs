//! The key with which URLs are signed, so that they need not be remembered.

use anyhow::ensure;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use uuid::Uuid;

/// The bytes in a signature: the first half of an HMAC-SHA-256.
const SIGNATURE_BYTES: usize = 16;

/// Every server on one data directory or database has the same key, and so accepts the others' URLs.
#[derive(Clone)]
pub struct SigningKey(Hmac<Sha256>);

impl SigningKey {
    /// The name under which the key is stored.
    pub const NAME: &str = "signing-key";

    /// Makes the text of a new key.
    pub fn generate() -> String {
        format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
    }

    pub fn new(text: &str) -> anyhow::Result<Self> {
        ensure!(text.len() >= 32, "the stored {} is too short to be a key; delete it to get a new one", Self::NAME);
        Ok(Self(Hmac::new_from_slice(text.as_bytes())?))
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
