//! The flags of the commands that take the server's settings.

use std::path::{Path, PathBuf};

use crate::config::{SettingError, Settings, Sources};

#[derive(clap::Args)]
pub struct ServerOptions {
    /// The address of the API [default: 127.0.0.1:7200]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where the server keeps what it stores [default: tidepool in the XDG data directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where runners live [default: local]
    #[arg(long, ignore_case = true, value_parser = ["local", "nomad", "kubernetes", "slurm"])]
    backend: Option<String>,
    /// A TOML file of settings, or Poseidon's configuration.yaml
    #[arg(long, value_name = "FILE", env = "TIDEPOOL_CONFIG")]
    config: Option<PathBuf>,
    /// Serve without tokens, on loopback
    #[arg(long)]
    no_auth: bool,
}

impl ServerOptions {
    /// Loads the settings from the flags, the variables and the file. Also returns warnings about them.
    pub fn settings(self) -> Result<(Settings, Vec<String>), SettingError> {
        let flags = [
            ("listen", "--listen", self.listen),
            ("data_dir", "--data-dir", self.data_dir),
            ("backend", "--backend", self.backend),
            ("no_auth", "--no-auth", self.no_auth.then(|| "true".into())),
        ];
        load_settings(self.config.as_deref(), flags)
    }
}

/// Loads the settings from `flags`, the variables and the file. Each flag has a setting's key, its own name and a value.
pub fn load_settings(
    file: Option<&Path>,
    flags: impl IntoIterator<Item = (&'static str, &'static str, Option<String>)>,
) -> Result<(Settings, Vec<String>), SettingError> {
    let variables =
        std::env::vars_os().map(|(name, text)| (name.to_string_lossy().into(), text.to_string_lossy().into()));
    let mut sources = Sources::gather(file, &variables.collect())?;
    for (key, flag, text) in flags {
        sources.set(key, text.unwrap_or_default(), flag);
    }
    Ok((Settings::load(&sources)?, sources.warnings))
}
