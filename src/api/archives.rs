//! Routes that read and write a runner's directory as a tar.

use std::io;

use actix_web::{HttpResponse, get, http::header, put};
use futures_util::{TryStreamExt, stream};
use utoipa_actix_web::service_config::ServiceConfig;

use super::{
    ApiError, Body, Query, file_metrics,
    files::{FileOwner, ReadRequest, check_path},
    runners::{Inspection, RunnerPath, Target},
};
use crate::{
    link::{ArchiveError, FileError, Link, Owners, UnpackOptions, WriteFailure},
    pool::{AccessKind, RunnerGuard},
};

pub const TAR: &str = "application/x-tar";

pub fn configure(config: &mut ServiceConfig) {
    config.service(download_archive).service(upload_archive);
}

/// Download a directory
///
/// A tar with dot files, links, modes and owners. What the reader may not read is left out.
#[utoipa::path(tag = "Files",
    params(
        RunnerPath,
        ("path" = Option<String>, Query, description = "The directory; the workspace unless given"),
        ("privilegedExecution" = Option<bool>, Query, description = "Read as root, not as the learner"),
        Inspection,
    ),
    responses(
        (status = 200, description = "The tar", content_type = "application/x-tar"),
        (status = 409, description = "The runner's agent is of an earlier release"),
        (status = 424, description = "The path is missing, unreadable or not a directory"),
    ),
)]
#[get("/runners/{id}/files/archive")]
async fn download_archive(target: Target, query: Query) -> Result<HttpResponse, ApiError> {
    let runner = target.enter(AccessKind::Files).await?;
    let ReadRequest { path, privileged } = ReadRequest::parse(&target, &query, "./")?;
    let link = runner.link().await?;
    let archive = match link.pack(path, privileged).await {
        Ok(archive) => archive,
        Err(error) => return Err(explain(error, &target, &runner, &link).await),
    };
    // The stream owns the guard, so that a draining runner stays until the last byte is sent.
    let tar = stream::try_unfold(archive, async |mut archive| {
        Ok::<_, ArchiveError>(archive.next().await?.map(|bytes| (bytes, archive)))
    });
    let tar = tar.inspect_ok(move |bytes| file_metrics::record_sent(runner.environment(), bytes.len()));
    // actix-web logs a body's error, and this one may name a learner's file.
    let tar = tar.map_err(|_| io::Error::other("an archive broke off"));
    Ok(HttpResponse::Ok().content_type(TAR).insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff")).streaming(tar))
}

/// Upload a directory
///
/// Unpacks a tar, which may be compressed with gzip, as it arrives. It stops at the first member that is refused,
/// and names it. The members before that one stay.
#[utoipa::path(tag = "Files",
    params(
        RunnerPath,
        ("path" = Option<String>, Query, description = "The directory, which is made if it is missing; the workspace unless given"),
        ("owner" = Option<FileOwner>, Query, description = "Whose the members are. Without it they are root's, but for those that the tar gives to `user`"),
        Inspection,
    ),
    request_body(content = inline(TarBody), content_type = "application/x-tar"),
    responses(
        (status = 204, description = "All is unpacked"),
        (status = 409, description = "A member meets a directory or a link, or the runner's agent is of an earlier release"),
        (status = 413, description = "A member passes the disk limit, or the archive one of the server's"),
    ),
)]
#[put("/runners/{id}/files/archive")]
async fn upload_archive(target: Target, query: Query, body: Body) -> Result<HttpResponse, ApiError> {
    let runner = target.enter(AccessKind::Upload).await?;
    let path = query.text("path").unwrap_or("./");
    check_path("path", path)?;
    let owners = match query.parse("owner")? {
        Some(FileOwner::User) => Owners::Learner,
        Some(FileOwner::Root) => Owners::Root,
        None => Owners::ByName,
    };
    let max_members = target.state.settings.limits.upload_entries.max;
    let options = UnpackOptions { path: path.into(), owners, max_bytes: max_bytes(&target, &runner).0, max_members };
    let (tar, link) = (body.stream().await?, runner.link().await?);
    let mut size = 0;
    let unpacked = link.unpack(tar.inspect_ok(|bytes| size += bytes.len()).map_err(io::Error::other), options).await;
    file_metrics::record_upload(runner.environment(), size);
    // The time of a long upload is not inactivity.
    runner.touch();
    match unpacked {
        Ok(()) if size == 0 => Err(ApiError::bad_request("the body is empty, and must be a tar")),
        Ok(()) => Ok(HttpResponse::NoContent().finish()),
        Err(error) => Err(explain(error, &target, &runner, &link).await),
    }
}

/// A tar.
#[derive(utoipa::ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct TarBody(Vec<u8>);

/// The most bytes that an archive may unpack to, and what sets that bound.
fn max_bytes(target: &Target, runner: &RunnerGuard) -> (u64, String) {
    let limit = target.state.settings.limits.archive_size;
    match runner.spec().and_then(|spec| target.state.pool.limits(spec).disk_bytes) {
        Some(disk) if disk <= limit.max => (disk, format!("the runner's disk limit of {disk}")),
        _ => (limit.max, format!("the limit of {limit}")),
    }
}

async fn explain(error: ArchiveError, target: &Target, runner: &RunnerGuard, link: &Link) -> ApiError {
    let limits = &target.state.settings.limits;
    match error {
        ArchiveError::Invalid(problem) => ApiError::bad_request(problem),
        ArchiveError::TooLarge(member) => ApiError::does_not_fit(format!(
            "{member}: with it the archive has more bytes than {}",
            max_bytes(target, runner).1
        )),
        ArchiveError::TooManyMembers => ApiError::too_large("the archive has more members", limits.upload_entries),
        ArchiveError::Source(error) => error.downcast().unwrap_or_else(|error| ApiError::internal(error.to_string())),
        ArchiveError::OldAgent(error) => error.into(),
        ArchiveError::File(FileError::Unwritable(problem, WriteFailure::NoSpace)) => {
            ApiError::does_not_fit(format!("{problem}: it passes the runner's disk limit"))
        }
        ArchiveError::File(FileError::Unwritable(problem, _)) => ApiError::conflict(problem),
        ArchiveError::File(FileError::Link(error)) => runner.explain(link, &error).await.into(),
        ArchiveError::File(error) => ApiError::from_file_error(error, limits.listing_entries),
    }
}
