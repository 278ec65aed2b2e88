//! Routes of a runner's files.

use std::{fmt, fmt::Write, marker::PhantomData};

use actix_web::{
    HttpResponse,
    body::SizedStream,
    get,
    http::{StatusCode, header},
    patch,
};
use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Deserializer, Serialize, de};
use tracing::Instrument;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::{
    ApiError, Body, Query,
    runners::{Inspection, RunnerPath, Target},
};
use crate::{
    config::Limit,
    link::{FileEntry, FileError, Link, Upload},
    pool::{AccessKind, EndReason, PoolError, RunnerGuard},
};

pub fn configure(config: &mut ServiceConfig) {
    config.service(update_files).service(list_files).service(download_file);
}

/// Every file operation can be repeated, so one whose link broke is tried once more on the next link.
async fn on_link<T>(
    target: &Target,
    visit: &RunnerGuard,
    operation: impl AsyncFn(&Link) -> Result<T, FileError>,
) -> Result<T, ApiError> {
    let mut repeated = false;
    loop {
        let link = visit.link().await?;
        return Err(match operation(&link).await {
            Ok(done) => return Ok(done),
            Err(FileError::Unreadable(message)) => ApiError::new(StatusCode::FAILED_DEPENDENCY, message),
            // Not `internal`, which would log the learner's file names.
            Err(FileError::Unwritable(message, _)) => ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message),
            Err(FileError::TooManyEntries) => {
                ApiError::too_large("the listing has more entries", target.state.settings.limits.listing_entries)
            }
            Err(FileError::Link(error)) => match visit.end_reason(&link).await {
                EndReason::LinkBroke if !repeated => {
                    repeated = true;
                    continue;
                }
                EndReason::LinkBroke => PoolError::Unreachable(error.to_string()).into(),
                EndReason::Deleted | EndReason::TimedOut | EndReason::Ended(_) => PoolError::RunnerGone.into(),
            },
        });
    }
}

fn check_path(field: impl fmt::Display, path: &str) -> Result<(), ApiError> {
    match path {
        "" => Err(ApiError::invalid(field, "must not be empty")),
        _ if path.contains('\0') => Err(ApiError::invalid(field, "must not contain a NUL")),
        _ => Ok(()),
    }
}

#[derive(Deserialize, ToSchema)]
struct FileUpdate {
    /// Removed first, recursively. `./*` empties the workspace but for its dot files; every other
    /// name is literal.
    #[schema(value_type = Option<Vec<FilePath>>)]
    delete: Option<Capped<FilePath>>,
    #[schema(value_type = Option<Vec<FileCopy>>)]
    copy: Option<Capped<FileCopy>>,
}

#[derive(Deserialize, ToSchema)]
struct FileCopy {
    /// One that ends in `/` is a directory.
    path: FilePath,
    /// Base64. Absent means empty.
    #[schema(value_type = Option<String>, format = Byte)]
    content: Option<Base64>,
}

/// Relative to the workspace, or absolute.
#[derive(Deserialize, ToSchema)]
#[schema(pattern = "^[^\\x00]+$")]
struct FilePath(String);

struct Base64(Bytes);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Base64;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("base64 text")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Base64, E> {
                // Many encoders wrap their lines, and Poseidon takes that.
                let decoded = BASE64.decode(text).or_else(|_| BASE64.decode(text.replace(['\r', '\n'], "")));
                decoded.map(|bytes| Base64(bytes.into())).map_err(|error| E::custom(format!("is not base64: {error}")))
            }
        }
        deserializer.deserialize_str(Visitor)
    }
}

/// A list that stops growing past the highest `limits.upload_entries`, since an entry takes many
/// times more memory than its JSON.
struct Capped<T>(Vec<T>);

const MAX_ENTRIES: usize = 1_000_000;

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Capped<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Capped<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an array")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Capped<T>, A::Error> {
                let mut kept = Vec::new();
                while let Some(item) = items.next_element()? {
                    if kept.len() <= MAX_ENTRIES {
                        kept.push(item);
                    }
                }
                Ok(Capped(kept))
            }
        }
        deserializer.deserialize_seq(Visitor(PhantomData))
    }
}

impl FileUpdate {
    fn check(self, limit: Limit) -> Result<(Vec<String>, Vec<Upload>), ApiError> {
        let delete: Vec<_> = self.delete.into_iter().flat_map(|list| list.0).map(|path| path.0).collect();
        let copy = self.copy.map(|list| list.0).unwrap_or_default();
        for (field, count) in [("delete", delete.len()), ("copy", copy.len())] {
            if count > limit.as_usize() {
                return Err(ApiError::too_large(&format!("{field}: has more entries"), limit));
            }
        }
        for (index, path) in delete.iter().enumerate() {
            check_path(format_args!("delete[{index}]"), path)?;
        }
        let uploads = copy.into_iter().enumerate().map(|(index, FileCopy { path: FilePath(path), content })| {
            check_path(format_args!("copy[{index}].path"), &path)?;
            Ok(Upload { path, content: content.map(|content| content.0).unwrap_or_default(), ..Upload::default() })
        });
        Ok((delete, uploads.collect::<Result<_, ApiError>>()?))
    }
}

/// Delete and upload files
///
/// Files belong to root with mode 0744, and directories with mode 1777. If one cannot be written
/// the others still are, and the answer is 500.
#[utoipa::path(tag = "Files", params(RunnerPath, Inspection), request_body = FileUpdate, responses(
    (status = 204, description = "All is done"),
))]
#[patch("/runners/{id}/files")]
async fn update_files(target: Target, body: Body) -> Result<HttpResponse, ApiError> {
    let limits = &target.state.settings.limits;
    let body = body.read(limits.upload_size).await?;
    let parsed = body.parse::<FileUpdate>().await.and_then(|update| update.check(limits.upload_entries));
    let (delete, copy) = target.unless_gone(parsed).await?;
    let errand = if delete.iter().any(|path| path == "./*") { AccessKind::Reset } else { AccessKind::Upload };
    let visit = target.enter(errand).await?;
    let span = tracing::info_span!("upload", files = copy.len(), deletes = delete.len(), bytes = body.bytes.len());
    on_link(&target, &visit, async |link| link.update_files(delete.clone(), copy.clone()).await)
        .instrument(span)
        .await?;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Serialize, ToSchema)]
struct FileList {
    files: Vec<FileHeader>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FileHeader {
    /// In a recursive listing, the given path and the rest; otherwise the bare name.
    name: String,
    /// The first letter that `ls -l` shows.
    #[schema(value_type = String, example = "-")]
    entry_type: char,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    link_target: Option<String>,
    size: u64,
    /// Unix seconds.
    modification_time: i64,
    #[schema(example = "rwxr--r--")]
    permissions: String,
    owner: String,
    group: String,
}

impl From<FileEntry> for FileHeader {
    fn from(entry: FileEntry) -> Self {
        let FileEntry { name, entry_type, size, modified, permissions, owner, group, link_target } = entry;
        Self { name, entry_type, link_target, size, modification_time: modified, permissions, owner, group }
    }
}

/// The path to read, and whether as root.
fn reading<'a>(target: &Target, query: &'a Query, default: &'a str) -> Result<(&'a str, bool), ApiError> {
    let (path, privileged) = (query.text("path").unwrap_or(default), query.flag("privilegedExecution", false)?);
    check_path("path", path)?;
    target.caller.require_privilege(privileged)?;
    Ok((path, privileged))
}

/// List files
///
/// Dot files are left out, and links are not followed.
#[utoipa::path(tag = "Files",
    params(
        RunnerPath,
        ("path" = Option<String>, Query, description = "`./` unless given"),
        ("recursive" = Option<bool>, Query, description = "True unless given"),
        ("privilegedExecution" = Option<bool>, Query, description = "See what root sees, not the learner"),
        Inspection,
    ),
    responses(
        (status = 200, description = "The entries", body = FileList),
        (status = 413, description = "There are more than `TIDEPOOL_LIMITS_LISTING_ENTRIES`"),
        (status = 424, description = "The path is missing or unreadable"),
    ),
)]
#[get("/runners/{id}/files")]
async fn list_files(target: Target, query: Query) -> Result<HttpResponse, ApiError> {
    let visit = target.enter(AccessKind::Files).await?;
    let ((path, privileged), recursive) = (reading(&target, &query, "./")?, query.flag("recursive", true)?);
    let most = target.state.settings.limits.listing_entries.as_usize();
    let entries =
        on_link(&target, &visit, async |link| link.list_files(path, recursive, privileged, most).await).await?;
    Ok(HttpResponse::Ok().json(FileList { files: entries.into_iter().map(FileHeader::from).collect() }))
}

/// Download a file
#[utoipa::path(tag = "Files",
    params(
        RunnerPath,
        ("path" = String, Query, min_length = 1, description = "Relative to the workspace, or absolute"),
        ("privilegedExecution" = Option<bool>, Query, description = "Read as root, not as the learner"),
        Inspection,
    ),
    responses(
        (status = 200, description = "The file's bytes", content_type = "application/octet-stream"),
        (status = 424, description = "The path is missing, unreadable or not a regular file"),
    ),
)]
#[get("/runners/{id}/files/raw")]
async fn download_file(target: Target, query: Query) -> Result<HttpResponse, ApiError> {
    let visit = target.enter(AccessKind::Files).await?;
    let (path, privileged) = reading(&target, &query, "")?;
    let download = on_link(&target, &visit, async |link| link.download(path, privileged).await).await?;
    // A draining runner stays until the last byte has left.
    let bytes = download.body.inspect(move |_| {
        let _staying = &visit;
    });
    Ok(HttpResponse::Ok()
        .content_type("application/octet-stream")
        .insert_header((header::CONTENT_DISPOSITION, attachment(path)))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .body(SizedStream::new(download.size, bytes)))
}

/// A name that is not printable ASCII is given exactly in `filename*`, as RFC 6266 has it.
fn attachment(path: &str) -> String {
    let printable = |letter: char| matches!(letter, ' '..='~');
    let quoted = path.replace(|letter| !printable(letter), "_").replace('\\', r"\\").replace('"', "\\\"");
    let mut value = format!("attachment; filename=\"{quoted}\"");
    if !path.chars().all(printable) {
        value.push_str("; filename*=UTF-8''");
        for byte in path.bytes() {
            if byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
                value.push(byte.into());
            } else {
                let _ = write!(value, "%{byte:02X}");
            }
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_names_make_valid_headers() {
        crate::fuzz::text(2000, &["./a b.txt", "ü\"\\.c"], |name| {
            assert!(header::HeaderValue::from_str(&attachment(name)).unwrap().to_str().is_ok());
            true
        });
    }

    #[test]
    fn any_name_makes_a_valid_header() {
        assert_eq!(attachment("./a b.txt"), r#"attachment; filename="./a b.txt""#);
        assert_eq!(attachment(r#"a"\"#), r#"attachment; filename="a\"\\""#);
        assert_eq!(attachment("ü\r\n.c"), r#"attachment; filename="___.c"; filename*=UTF-8''%C3%BC%0D%0A.c"#);
    }
}
