//! Pages through and counts one token's runs of a foreign API.

use uuid::Uuid;

use super::{error::RunError, service::Runs};
use crate::{model::run::Dialect, store::runs::Tally};

impl Runs {
    /// The ids of `count` runs after the newest `skipped` ones, and how many runs there are in all.
    pub async fn dialect_page(
        &self,
        dialect: Dialect,
        owner: &str,
        skipped: u64,
        count: u32,
    ) -> Result<(Vec<Uuid>, u64), RunError> {
        Ok(self.ledger().await?.store.dialect_page(dialect, owner.into(), skipped, count).await?)
    }

    /// A run that is running counts as queued.
    pub async fn dialect_tallies(&self, dialect: Dialect, owner: &str) -> Result<Vec<Tally>, RunError> {
        Ok(self.ledger().await?.store.dialect_tallies(dialect, owner.into()).await?)
    }
}
