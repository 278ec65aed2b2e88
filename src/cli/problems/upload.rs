//! Sends what a path holds to the server, as a problem.

use std::{fs::File, io::Seek, path::Path};

use anyhow::Context;
use reqwest::{Method, header};
use tokio_util::io::ReaderStream;

use super::{folder, pack::pack};
use crate::{
    cli::{
        client::Client,
        output,
        runs::{finite, problem_path, sources},
    },
    model::EnvironmentId,
    runs::RunRequest,
};

#[derive(Clone, clap::Args)]
pub struct UploadOptions {
    /// The environment that grades it [default: the first that serves a submission's language]
    #[arg(short, long)]
    pub env: Option<EnvironmentId>,
    /// CPU time for each case, in place of the problem's own. Wall time may be twice that
    #[arg(long, value_name = "SECONDS", value_parser = finite)]
    cpu_time_limit: Option<f64>,
    /// A pattern for the files that a submission may bring
    #[arg(long, value_name = "PATTERN")]
    accept: Option<Vec<String>>,
    /// Leave line ends and byte-order marks as they are
    #[arg(long)]
    raw: bool,
}

/// A problem as it is sent.
pub enum Upload {
    Json(Box<RunRequest>),
    Package { zip: File, options: UploadOptions },
}

impl Upload {
    pub fn read(path: &Path, options: &UploadOptions) -> anyhow::Result<Self> {
        let is_zip =
            path.extension().is_some_and(|suffix| ["zip", "kpp"].iter().any(|zip| suffix.eq_ignore_ascii_case(zip)));
        let package = |zip| Ok(Self::Package { zip, options: options.clone() });
        let mut request = if path.is_dir() {
            if is_package(path)? {
                return package(pack(path, |_| true)?);
            }
            folder::read(path, options.raw)?
        } else if is_zip {
            return package(File::open(path).with_context(|| format!("cannot read {}", path.display()))?);
        } else {
            folder::read_json(path)?
        };
        request.execution_environment_id = options.env.or(request.execution_environment_id);
        request.accept = options.accept.clone().or(request.accept);
        request.normalize = options.raw.then_some(false).or(request.normalize);
        if let Some(seconds) = options.cpu_time_limit {
            request.cpu_time_limit = Some(seconds);
            request.time_limit = Some(2.0 * seconds);
        }
        Ok(Self::Json(Box::new(request)))
    }

    pub async fn put(&self, client: &Client, id: &str, shared_with: Option<Vec<String>>) -> anyhow::Result<()> {
        let _spinner = output::spinner(format!("storing problem {id}"));
        let put = client.request(Method::PUT, &problem_path(id)?);
        let put = match self {
            Self::Json(request) => put
                .json(&RunRequest { shared_with: shared_with.or(request.shared_with.clone()), ..(**request).clone() }),
            Self::Package { zip, options } => {
                let mut zip = zip.try_clone()?;
                zip.rewind()?;
                let mut put = put.header(header::CONTENT_TYPE, "application/zip");
                for (name, values) in [("sharedWith", &shared_with), ("accept", &options.accept)] {
                    put = put.query(&values.iter().flatten().map(|value| (name, value)).collect::<Vec<_>>());
                }
                put.query(&[("executionEnvironmentId", options.env.map(|id| id.0))])
                    .query(&[("cpuTimeLimit", options.cpu_time_limit)])
                    .query(&[("normalize", !options.raw)])
                    .header(header::CONTENT_LENGTH, zip.metadata()?.len())
                    .body(reqwest::Body::wrap_stream(ReaderStream::with_capacity(
                        tokio::fs::File::from_std(zip),
                        256 << 10,
                    )))
            }
        };
        Client::send(put).await.map(drop)
    }
}

/// Whether a folder is an ICPC package, or has one inside.
fn is_package(path: &Path) -> anyhow::Result<bool> {
    if folder::child(path, "problem.json").is_some() {
        return Ok(false);
    }
    let marks_a_package = |(name, _): &(String, _)| {
        let folded = format!("/{}", name.to_lowercase());
        folded.ends_with("/problem.yaml") || folded.contains("/data/secret/")
    };
    Ok(folder::child(path, "problem.yaml").is_some() || sources::walk(path)?.iter().any(marks_a_package))
}

pub fn print_warnings<'a>(warnings: impl IntoIterator<Item = &'a String>) {
    warnings.into_iter().for_each(|warning| eprintln!("warning: {}", output::printable(warning)));
}
