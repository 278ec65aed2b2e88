//! `tidepool workspaces`

use std::path::PathBuf;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{client::Client, output, transfer};
use crate::model::WorkspaceName;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List this token's workspaces
    List,
    /// Show one workspace
    Show { name: WorkspaceName },
    /// Write a workspace's kept copy as a tar
    Download {
        name: WorkspaceName,
        /// The tar to write, or - for standard output. By default NAME.tar
        file: Option<PathBuf>,
    },
    /// Delete a workspace that no lease has
    Delete { name: WorkspaceName },
}

#[derive(Deserialize)]
struct Page {
    workspaces: Vec<Value>,
    next: Option<String>,
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<()> {
    let client = Client::connect()?;
    match command {
        Command::List => {
            let workspaces = list(&client).await?.into();
            let columns = [
                ("NAME", "/name"),
                ("BYTES", "/size"),
                ("SAVED", "/savedAt"),
                ("EXPIRES", "/expiresAt"),
                ("RUNNER", "/runnerId"),
                ("SAVE ERROR", "/saveError"),
            ];
            if json { output::json(&json!({"workspaces": workspaces})) } else { output::list(&workspaces, &columns) }
        }
        Command::Show { name } => output::show(&client.get(&format!("/workspaces/{name}")).await?, json),
        Command::Download { name, file } => {
            let request = client.request(Method::GET, &format!("/workspaces/{name}/archive"));
            transfer::download(request, &file.unwrap_or_else(|| format!("{name}.tar").into())).await?;
        }
        Command::Delete { name } => {
            Client::send(client.request(Method::DELETE, &format!("/workspaces/{name}"))).await?;
            output::done(json, [json!({"name": name})], "name", "deleted");
        }
    }
    Ok(())
}

async fn list(client: &Client) -> anyhow::Result<Vec<Value>> {
    let (mut workspaces, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next {
        let page: Page = Client::fetch(client.request(Method::GET, "/workspaces").query(&[("after", after)])).await?;
        workspaces.extend(page.workspaces);
        next = page.next;
    }
    Ok(workspaces)
}
