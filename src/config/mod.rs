//! Typed settings, checked once at start.
//!
//! A setting has one key, such as `nomad.addr`. That is `addr` under `[nomad]` in the TOML file, and
//! the variable `TIDEPOOL_NOMAD_ADDR`.

mod data_dir;
#[macro_use]
mod declare;
mod dialects;
mod dotenv;
mod gather;
mod images;
mod kubernetes;
mod labs;
mod limits;
mod local;
mod log;
mod nomad;
mod pool;
mod poseidon;
mod problems;
mod runs;
mod server;
mod signing_key;
mod slurm;
mod sources;
mod stores;
#[cfg(test)]
mod tests;
mod text;
mod value;
mod worker;

pub use data_dir::{DataDir, write_atomically};
pub use declare::Declaration;
pub use dotenv::load_dotenv;
pub use signing_key::SigningKey;
pub use sources::{SettingError, Sources};
pub use text::{folded, nearest, parse_yaml, read_text};
pub use value::{Json, Limit, Secret, Value, variable};

pub use self::{
    dialects::*, images::*, kubernetes::*, labs::*, limits::*, local::*, log::*, nomad::*, pool::*, problems::*,
    runs::*, server::*, slurm::*, stores::*, worker::*,
};
use crate::model::run::Dialect;

macro_rules! sections {
    ($($field:ident: $section:ty, $title:literal;)*) => {
        /// Every setting of the server.
        #[derive(Clone, Debug, Default)]
        pub struct Settings {
            $(pub $field: $section,)*
        }

        impl Settings {
            /// Each section's title and settings.
            pub const SECTIONS: &[(&str, &[Declaration])] = &[$(($title, <$section>::DECLARED),)*];

            pub fn load(sources: &Sources) -> Result<Self, SettingError> {
                Ok(Self { $($field: <$section>::load(sources)?,)* })
            }
        }
    };
}

impl Settings {
    /// Who reaches a foreign API, and where.
    pub fn access_to(&self, dialect: Dialect) -> DialectAccess<'_> {
        match dialect {
            Dialect::Jobe => self.jobe.access(),
            Dialect::Judge0 => self.judge0.access(),
            Dialect::Piston => self.piston.access(),
        }
    }
}

sections! {
    server: ServerSettings, "Server";
    database: DatabaseSettings, "Database";
    blobs: BlobSettings, "Blob store";
    log: LogSettings, "Logs";
    limits: LimitSettings, "Limits";
    pool: PoolSettings, "Pools";
    runs: RunSettings, "Graded runs";
    worker: WorkerSettings, "Workers";
    problems: ProblemSettings, "Problems";
    workspaces: WorkspaceSettings, "Workspaces";
    preview: PreviewSettings, "Previews";
    dialects: DialectSettings, "Foreign APIs";
    jobe: JobeSettings, "Jobe";
    judge0: Judge0Settings, "Judge0";
    piston: PistonSettings, "Piston";
    images: ImageSettings, "Images";
    local: LocalSettings, "Local backend";
    nomad: NomadSettings, "Nomad";
    kubernetes: KubernetesSettings, "Kubernetes";
    slurm: SlurmSettings, "Slurm";
}
