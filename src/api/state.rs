//! What the handlers share.

use std::sync::Arc;

use actix_web::web;
use tokio_util::sync::CancellationToken;

use super::{body::BodyBudget, previews::Upstreams};
use crate::{
    auth::Tokens,
    config::{Settings, SigningKey},
    events::Events,
    executions::{Executions, WaitBudget},
    pool::Pool,
    runs::Runs,
    store::{Stores, file_cache::FileCache},
    workspaces::Workspaces,
};

/// The parts of the server that handlers call.
pub struct State {
    pub(super) settings: Settings,
    pub(super) pool: Pool,
    pub(super) runs: web::Data<Runs>,
    pub(super) events: Events,
    pub(super) tokens: web::Data<Tokens>,
    pub(super) body_budget: web::Data<BodyBudget>,
    pub(super) wait_budget: Arc<WaitBudget>,
    pub(super) file_cache: Arc<FileCache>,
    pub(super) executions: Arc<Executions>,
    pub(super) workspaces: Workspaces,
    pub(super) previews: Arc<Upstreams>,
    pub(super) signing_key: SigningKey,
    /// Cancelled when the shutdown begins.
    pub(super) stopping: CancellationToken,
    /// Cancelled when the last execution is over, to end the responses that would otherwise go on for ever.
    pub(super) closing: CancellationToken,
}

impl State {
    pub async fn new(
        settings: Settings,
        stores: &Stores,
        pool: Pool,
        runs: Runs,
        events: Events,
        tokens: Arc<Tokens>,
    ) -> anyhow::Result<Self> {
        let (data, workspaces) = (stores.data(), Workspaces::start(pool.clone(), &settings, stores, events.clone()));
        let signing_key = SigningKey::new(&stores.secret(SigningKey::NAME, SigningKey::generate()).await?)?;
        Ok(Self {
            runs: web::Data::new(runs),
            tokens: tokens.into(),
            body_budget: web::Data::new(BodyBudget::new(&settings.limits)),
            wait_budget: Arc::new(WaitBudget::new(&settings.limits)),
            file_cache: Arc::new(FileCache::new(data, settings.jobe.cache_size.max)),
            executions: Executions::new(&settings, data, pool.clone(), signing_key.clone(), events.clone()),
            workspaces,
            previews: Upstreams::new(pool.clone(), &settings),
            signing_key,
            pool,
            stopping: CancellationToken::new(),
            closing: CancellationToken::new(),
            events,
            settings,
        })
    }
}
