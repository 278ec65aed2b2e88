//! A stored problem as a caller holds it, and who may do what with it.

use std::sync::Arc;

use super::{definition::Definition, error::ProblemError};
use crate::{
    model::{problem::ProblemRef, run::ProblemVersion},
    store::problems::ProblemRecord,
};

/// The token that asks for something.
#[derive(Clone, Debug)]
pub struct Requester {
    pub name: String,
    pub is_admin: bool,
}

impl Requester {
    /// Whether it may read the problem's data, and change it.
    pub(super) fn owns(&self, record: &ProblemRecord) -> bool {
        self.is_admin || self.name == record.owner
    }

    /// Whether it may list the problem, and submit to it.
    pub(super) fn may_use(&self, record: &ProblemRecord) -> bool {
        self.owns(record) || record.shared_with.contains(&self.name)
    }
}

/// One version of a problem. Its data is not freed while this value lives.
pub struct Problem {
    pub id: String,
    pub definition: Definition,
    pub(super) record: Arc<ProblemRecord>,
}

impl Problem {
    pub fn version(&self) -> ProblemVersion {
        ProblemVersion { id: self.id.clone(), version: self.record.definition.id.to_string() }
    }

    pub fn reference(&self) -> ProblemRef {
        let ProblemVersion { id, version } = self.version();
        ProblemRef { id, version, owner: self.record.owner.clone() }
    }

    /// Fails unless `requester` may read its data, and change it.
    pub fn require_owner(&self, requester: &Requester) -> Result<(), ProblemError> {
        if requester.owns(&self.record) { Ok(()) } else { Err(ProblemError::NotOwner(self.id.clone())) }
    }
}
