//! Signed tickets, which attach a viewer to a running execution or bring one back. Any server on the same data
//! directory accepts them.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    config::SigningKey,
    model::RunnerId,
    wire::{Role, ViewerId},
};

/// What a signed ticket allows. Its text must never be logged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub(super) id: ViewerId,
    pub(super) role: Role,
    /// It was given for a held runner without a lease. Any other dies with the lease.
    pub(super) inspects: bool,
    /// In Unix seconds. A ticket that has this adds a new viewer, and one without it brings `id` back.
    pub(super) expires_at: Option<i64>,
}

/// The number is the format of the grant.
fn context(runner: &RunnerId) -> String {
    format!("ticket 1 {runner}")
}

impl Grant {
    pub(super) fn sign(&self, runner: &RunnerId, key: &SigningKey) -> String {
        let bytes = postcard::to_stdvec(self).expect("a grant holds only what postcard can write");
        BASE64_URL_SAFE_NO_PAD.encode(key.seal(&context(runner), &bytes))
    }

    /// Returns `None` for a ticket that is forged, expired or another runner's.
    pub(super) fn verify(ticket: &str, runner: &RunnerId, key: &SigningKey) -> Option<Self> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(ticket).ok()?;
        let grant: Self = postcard::from_bytes(key.unseal(&context(runner), &sealed)?).ok()?;
        grant.expires_at.is_none_or(|time| Timestamp::now().as_second() <= time).then_some(grant)
    }

    /// Whether it adds a viewer, rather than brings one back.
    pub fn is_attachment(&self) -> bool {
        self.expires_at.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_tickets_are_refused_unless_they_were_signed);
    fn fuzzed_tickets_are_refused_unless_they_were_signed() -> crate::fuzz::Target {
        let key = SigningKey::new(&"7".repeat(SigningKey::generate().len())).unwrap();
        let runner = RunnerId::trial(uuid::Uuid::nil());
        let grant =
            Grant { id: ViewerId { execution: 1, viewer: 2 }, role: Role::Watch, inspects: false, expires_at: None };
        let signed = grant.sign(&runner, &key);
        crate::fuzz::text(1000, &[&signed.clone()], move |ticket| {
            let is_valid = Grant::verify(ticket, &runner, &key).is_some();
            assert_eq!(is_valid, ticket == signed);
            is_valid
        })
    }
}
