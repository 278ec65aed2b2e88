//! `serve --demo`: creates an environment to try, and prints how to use it.

use std::{fmt::Write as _, io::Write as _};

use anyhow::Context;

use crate::{
    api::console,
    auth::Tokens,
    config::Settings,
    model::{EnvironmentId, EnvironmentSpec, Megabytes, Megahertz},
    pool::{Pool, PoolError},
    shell,
};

const ID: EnvironmentId = EnvironmentId(0);

pub async fn prepare(pool: &Pool, settings: &Settings, tokens: &Tokens, url: &str) -> anyhow::Result<()> {
    pool.active().await;
    let image = environment(pool).await.context("--demo cannot create environment 0 from the image host")?.image;
    let mut text =
        format!("\nTidepool is ready. Environment {ID} runs the image {image}. In another terminal, try:\n\n");
    if let Some(directory) = &settings.server.data_dir {
        let directory = shell::quote(std::path::absolute(directory)?.to_string_lossy());
        writeln!(text, "    export TIDEPOOL_DATA_DIR={directory}")?;
    }
    writeln!(text, "    tidepool run -- python3 -c 'print(6*7)'")?;
    writeln!(text, "    tidepool languages\n")?;
    if std::env::var_os("CARGO").is_some() {
        writeln!(text, "Until it is installed, `tidepool` is {}.", std::env::current_exe()?.display())?;
    }
    if !console::is_built() {
        writeln!(text, "This build has no console: {url}/ says how to get it.")?;
    }
    if settings.server.no_auth {
        writeln!(text, "The console is at {url}/")?;
    } else {
        // Browsers send a fragment to no server, so it stays out of proxies' logs.
        writeln!(text, "This link signs in to the console, once: {url}/#code={}", tokens.new_sign_in_code().expose())?;
    }
    // Whoever started the server may have stopped reading, and that must not end it.
    let _ = writeln!(std::io::stdout(), "{text}");
    Ok(())
}

/// Creates the demo's environment. An existing one with its id is left unchanged.
async fn environment(pool: &Pool) -> Result<EnvironmentSpec, PoolError> {
    match pool.environment(ID, false).await {
        Err(PoolError::UnknownEnvironment) => {}
        found => return found,
    }
    let spec = EnvironmentSpec {
        id: ID,
        image: "host".into(),
        name: Some("Demo".into()),
        prewarming_pool_size: 2,
        cpu_limit: Megahertz(100),
        memory_limit: Megabytes(512),
        languages: Some(vec!["*".into()]),
        ..EnvironmentSpec::default()
    };
    pool.put_environment(ID, false, move |_| Ok(spec)).await?;
    pool.environment(ID, false).await
}
