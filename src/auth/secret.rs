//! Generates secrets, and hashes and compares them.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use uuid::Uuid;

/// Returns a new token's secret, with 244 random bits.
pub fn generate() -> String {
    format!("tp_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

/// Returns a secret's SHA-256 in hex. Secrets are long and random, so they need no salt or slow hash.
pub fn hash(secret: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(secret))
}

/// Compares two hashes in constant time.
pub fn same_hash(left: &str, right: &str) -> bool {
    left.as_bytes().ct_eq(right.as_bytes()).into()
}
