//! Adapts a backend to a database that several servers share.
//!
//! An engine keeps its lock and its environments, and the database's term follows the lock. Without an engine the
//! database decides who leads and holds the environments, and the data directory has a copy of them.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, select};

use super::{
    blocking::{blocking, fault},
    contract::{Backend, BackendError, EnvironmentStore, Leadership, Parts, Result},
};
use crate::{
    config::Settings,
    model::{Environment, EnvironmentId, StoredEnvironments, stored},
    store::{
        Stores,
        documents::Documents,
        environment_files,
        postgres::{Candidate, Kind, TakeOver, Term},
    },
};

/// What must be read anew before a server that has taken the lead answers requests. It blocks.
pub type CatchUp = Arc<dyn Fn() -> anyhow::Result<()> + Send + Sync>;

/// Returns the parts as they are if there is no database.
pub fn share(parts: Parts, settings: &Settings, stores: &Stores, catch_up: CatchUp) -> Parts {
    let Some(postgres) = stores.postgres() else { return parts };
    let environments = parts.leadership.is_none().then(|| SharedEnvironments {
        database: Documents::Database(postgres.clone(), Kind::Environment),
        copy: Documents::Directory(environment_files::directory(settings, stores.data())),
        reader: parts.environments.clone(),
        changing: Arc::default(),
    });
    let lead = DatabaseLead {
        candidate: Candidate::new(postgres.clone(), stores.data().server_id(), settings.database.lease_time),
        engine: parts.leadership.clone(),
        backend: parts.backend.clone(),
        environments: environments.clone(),
        catch_up,
    };
    let environments = environments.map_or(parts.environments.clone(), |shared| Arc::new(shared) as _);
    Parts { leadership: Some(Arc::new(lead)), environments, ..parts }
}

struct DatabaseLead {
    candidate: Candidate,
    engine: Option<Arc<dyn Leadership>>,
    backend: Arc<dyn Backend>,
    environments: Option<SharedEnvironments>,
    catch_up: CatchUp,
}

impl DatabaseLead {
    /// Takes the lead if it is free, and otherwise stands by until it is.
    async fn campaign(&self) -> Result<Term> {
        if let Some(term) = self.candidate.try_lead(TakeOver::IfFree).await.map_err(fault)? {
            return Ok(term);
        }
        if let Err(error) = self.remove_runners().await {
            tracing::warn!(%error, "cannot remove the runners of an earlier term");
        }
        self.candidate.await_lead().await.map_err(fault)
    }

    /// No other server can reach this one's runners, and their clients have turned to the leader.
    async fn remove_runners(&self) -> Result<()> {
        drop(self.backend.start().await?);
        let removed = async {
            for runner in self.backend.list().await? {
                self.backend.destroy(&runner.id, &runner.record).await?;
            }
            Ok(())
        };
        let removed = removed.await;
        self.backend.close().await;
        removed
    }
}

#[async_trait]
impl Leadership for DatabaseLead {
    async fn acquire(&self) -> Result<BoxFuture<'static, ()>> {
        let (term, engine_lost) = match &self.engine {
            Some(engine) => {
                // A server that cannot use the database leaves the engine's lock to one that can.
                self.candidate.check().await.map_err(fault)?;
                let lost = engine.acquire().await?;
                let term = self.candidate.try_lead(TakeOver::Always).await.map_err(fault)?;
                (term.expect("this rule does not give up"), lost)
            }
            None => (self.campaign().await?, Box::pin(std::future::pending()) as _),
        };
        self.candidate.keep(term.clone());
        let ends_term = term.ended().clone().drop_guard();

        let catch_up = self.catch_up.clone();
        blocking(move || catch_up().map_err(fault)).await?;
        if let Some(environments) = &self.environments {
            environments.copy_all().await?;
        }
        tracing::info!(term = term.number(), "this server leads the database");
        Ok(Box::pin(async move {
            let _ends_term = ends_term;
            select(engine_lost, Box::pin(term.ended().cancelled())).await;
        }))
    }

    async fn release(&self) {
        self.candidate.step_down().await;
        if let Some(engine) = &self.engine {
            engine.release().await;
        }
    }

    fn standby_reason(&self) -> &'static str {
        self.engine
            .as_ref()
            .map_or("this server is the standby: another one leads the database", |engine| engine.standby_reason())
    }
}

/// The database's environments. The backend reads the copy, so that its leases go on while the database is away.
#[derive(Clone)]
struct SharedEnvironments {
    database: Documents,
    copy: Documents,
    /// Decodes the copy.
    reader: Arc<dyn EnvironmentStore>,
    changing: Arc<parking_lot::Mutex<()>>,
}

impl SharedEnvironments {
    async fn change(&self, change: impl FnOnce(&Self) -> std::io::Result<()> + Send + 'static) -> Result<()> {
        let this = self.clone();
        blocking(move || {
            let _one_at_a_time = this.changing.lock();
            change(&this).map_err(fault)
        })
        .await
    }

    async fn copy_all(&self) -> Result<()> {
        self.change(|this| this.copy.copy_from(&this.database)).await
    }

    async fn write(&self, id: EnvironmentId, text: Option<String>) -> Result<()> {
        let name = id.to_string();
        self.change(move |this| [&this.database, &this.copy].iter().try_for_each(|to| to.write(&name, text.as_deref())))
            .await
    }
}

#[async_trait]
impl EnvironmentStore for SharedEnvironments {
    async fn load(&self) -> Result<StoredEnvironments> {
        // Only this server has written since the copy was made, so it lacks at most a write that was reported as failed.
        if let Err(BackendError::Unreachable(cause)) = self.copy_all().await {
            tracing::warn!(cause, "the environments are read from their copy");
        }
        self.reader.load().await
    }

    async fn store(&self, environment: &Environment) -> Result<()> {
        self.write(environment.spec.id, Some(stored::encode(environment))).await
    }

    async fn delete(&self, id: EnvironmentId) -> Result<()> {
        self.write(id, None).await
    }
}
