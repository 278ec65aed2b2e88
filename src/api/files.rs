//! Routes of a runner's files.

use std::{fmt, marker::PhantomData, str::FromStr};

use actix_web::{
    HttpResponse,
    body::SizedStream,
    get,
    http::header::{self, Charset, ContentDisposition, ContentType, DispositionParam, DispositionType, ExtendedValue},
    patch,
};
use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};
use bytes::Bytes;
use futures_util::TryStreamExt;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_with::DeserializeFromStr;
use tracing::Instrument;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::{
    ApiError, Body, Query, file_metrics,
    runners::{Inspection, RunnerPath, Target},
    spooled,
};
use crate::{
    config::Limit,
    link::{FileEntry, FileError, Link, Upload},
    pool::{AccessKind, EndReason, PoolError, RunnerGuard},
};

/// The numbers of entries with which a listing is tried before its limit. Memory is reserved for each attempt, so the
/// usual small listing waits for none, and few of the largest are built at once.
const LISTING_ATTEMPTS: [usize; 2] = [256, 8192];
/// About the size of an entry as JSON.
const ENTRY_BYTES: usize = 256;

pub fn configure(config: &mut ServiceConfig) {
    config.service(update_files).service(list_files).service(download_file);
}

/// Runs a file operation on the runner's link. Every such operation can safely be repeated, so one whose
/// link broke is tried once more on the next link.
async fn on_link<T>(
    target: &Target,
    runner: &RunnerGuard,
    operation: impl AsyncFn(&Link) -> Result<T, FileError>,
) -> Result<T, ApiError> {
    let mut may_retry = true;
    loop {
        let link = runner.link().await?;
        let error = match operation(&link).await {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        if let FileError::Link(_) = error {
            if runner.end_reason(&link).await != EndReason::LinkBroke {
                return Err(PoolError::RunnerGone.into());
            }
            if may_retry {
                may_retry = false;
                continue;
            }
        }
        return Err(ApiError::from_file_error(error, target.state.settings.limits.listing_entries));
    }
}

pub(super) fn check_path(field: impl fmt::Display, path: &str) -> Result<(), ApiError> {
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
    /// For the entries that name none. `root` unless given.
    owner: Option<FileOwner>,
}

/// Whose an uploaded file is. The learner, `user`, can change only its own.
#[derive(Clone, Copy, PartialEq, Eq, DeserializeFromStr, ToSchema)]
#[schema(rename_all = "lowercase")]
pub(super) enum FileOwner {
    User,
    Root,
}

impl FromStr for FileOwner {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "user" => Ok(Self::User),
            "root" => Ok(Self::Root),
            _ => Err("must be user or root"),
        }
    }
}

#[derive(Deserialize, ToSchema)]
struct FileCopy {
    /// One that ends in `/` is a directory.
    path: FilePath,
    /// Base64. Absent means empty.
    #[schema(value_type = Option<String>, format = Byte)]
    content: Option<Base64>,
    /// The content as text, in place of `content`.
    text: Option<String>,
    /// Octal, such as `0755`. By default 0744 for a file, and 1777 for a directory.
    #[schema(value_type = Option<String>, pattern = "^0*1?[0-7]{1,3}$")]
    mode: Option<FileMode>,
    owner: Option<FileOwner>,
}

/// Permission bits, and the sticky bit.
#[derive(DeserializeFromStr)]
struct FileMode(u32);

impl FromStr for FileMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match u32::from_str_radix(text, 8) {
            Ok(mode @ ..=0o1777) if !text.starts_with('+') => Ok(Self(mode)),
            _ => Err(r#"must be octal, from "0000" to "1777""#),
        }
    }
}

/// Relative to the workspace, or absolute.
#[derive(Deserialize, ToSchema)]
#[schema(pattern = "^[^\\x00]+$")]
struct FilePath(String);

/// Base64 with or without padding and line breaks. `serde_with`'s own type refuses line breaks.
#[derive(DeserializeFromStr)]
struct Base64(Bytes);

impl FromStr for Base64 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Many encoders wrap their lines, and Poseidon accepts that.
        let decoded = BASE64.decode(text).or_else(|_| BASE64.decode(text.replace(['\r', '\n'], "")));
        decoded.map(|bytes| Self(bytes.into())).map_err(|error| format!("is not base64: {error}"))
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
    /// Validates the update, and returns the paths to delete and the files to upload.
    fn check(self, limit: Limit) -> Result<(Vec<String>, Vec<Upload>), ApiError> {
        let delete = self.delete.map(|list| list.0).unwrap_or_default();
        let delete: Vec<String> = delete.into_iter().map(|path| path.0).collect();
        let copy = self.copy.map(|list| list.0).unwrap_or_default();
        for (field, count) in [("delete", delete.len()), ("copy", copy.len())] {
            if count > limit.as_usize() {
                return Err(ApiError::too_large(&format!("{field}: has more entries"), limit));
            }
        }
        for (index, path) in delete.iter().enumerate() {
            check_path(format_args!("delete[{index}]"), path)?;
        }
        let mut uploads = Vec::with_capacity(copy.len());
        for (index, FileCopy { path: FilePath(path), content, text, mode, owner }) in copy.into_iter().enumerate() {
            check_path(format_args!("copy[{index}].path"), &path)?;
            let content = match (content, text) {
                (Some(_), Some(_)) => {
                    return Err(ApiError::invalid(format_args!("copy[{index}]"), "takes content or text, not both"));
                }
                (content, text) => content.map(|content| content.0).or(text.map(Bytes::from)).unwrap_or_default(),
            };
            let for_learner = owner.or(self.owner) == Some(FileOwner::User);
            uploads.push(Upload { path, content, mode: mode.map(|mode| mode.0), for_learner });
        }
        Ok((delete, uploads))
    }
}

/// Delete and upload files
///
/// Unless `owner` and `mode` say otherwise, files belong to root with mode 0744, and directories with mode 1777.
/// If one cannot be written the others still are, and the answer is 500.
#[utoipa::path(tag = "Files", params(RunnerPath, Inspection), request_body = FileUpdate, responses(
    (status = 204, description = "All is done"),
))]
#[patch("/runners/{id}/files")]
async fn update_files(target: Target, body: Body) -> Result<HttpResponse, ApiError> {
    let limits = &target.state.settings.limits;
    let body = body.read(limits.upload_size).await?;
    let parsed = body.parse::<FileUpdate>().await.and_then(|update| update.check(limits.upload_entries));
    let (delete, copy) = target.unless_gone(parsed).await?;
    let kind = if delete.iter().any(|path| path == "./*") { AccessKind::Reset } else { AccessKind::Upload };
    let runner = target.enter(kind).await?;
    file_metrics::record_upload(runner.environment(), body.bytes.len());
    let span = tracing::info_span!("upload", files = copy.len(), deletes = delete.len(), bytes = body.bytes.len());
    on_link(&target, &runner, async |link| link.update_files(delete.clone(), copy.clone()).await)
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

/// The parameters that a listing and the downloads share.
pub(super) struct ReadRequest<'a> {
    pub path: &'a str,
    /// Whether to read as root.
    pub privileged: bool,
}

impl<'a> ReadRequest<'a> {
    pub fn parse(target: &Target, query: &'a Query, default_path: &'a str) -> Result<Self, ApiError> {
        let path = query.text("path").unwrap_or(default_path);
        let privileged = query.flag("privilegedExecution", false)?;
        check_path("path", path)?;
        target.caller.require_privilege(privileged)?;
        Ok(Self { path, privileged })
    }
}

/// List files
///
/// Links are not followed.
#[utoipa::path(tag = "Files",
    params(
        RunnerPath,
        ("path" = Option<String>, Query, description = "`./` unless given"),
        ("recursive" = Option<bool>, Query, description = "True unless given"),
        ("hidden" = Option<bool>, Query, description = "Include dot files"),
        ("privilegedExecution" = Option<bool>, Query, description = "See what root sees, not the learner"),
        Inspection,
    ),
    responses(
        (status = 200, description = "The entries", body = FileList),
        (status = 409, description = "With `hidden`: the runner's agent is of an earlier release"),
        (status = 413, description = "There are more than `TIDEPOOL_LIMITS_LISTING_ENTRIES`"),
        (status = 424, description = "The path is missing or unreadable"),
    ),
)]
#[get("/runners/{id}/files")]
async fn list_files(target: Target, query: Query) -> Result<HttpResponse, ApiError> {
    let runner = target.enter(AccessKind::Files).await?;
    let ReadRequest { path, privileged } = ReadRequest::parse(&target, &query, "./")?;
    let recursive = query.flag("recursive", true)?;
    let hidden = query.flag("hidden", false)?;
    if hidden {
        runner.link().await?.require_dot_files()?;
    }
    let (spool, limit) = (target.state.runs.spool(), target.state.settings.limits.listing_entries.as_usize());
    let mut attempts = LISTING_ATTEMPTS.into_iter().filter(|entries| *entries < limit);
    loop {
        let max_entries = attempts.next().unwrap_or(limit);
        let room = spool.reserve(&target.caller.name, max_entries * ENTRY_BYTES).await?;
        let list = async |link: &Link| {
            let listed = match hidden {
                true => link.list_all_files(path, recursive, privileged, max_entries).await,
                false => link.list_files(path, recursive, privileged, max_entries).await,
            };
            match listed {
                Err(FileError::TooManyEntries) if max_entries < limit => Ok(None),
                listed => listed.map(Some),
            }
        };
        if let Some(entries) = on_link(&target, &runner, list).await? {
            let list = FileList { files: entries.into_iter().map(FileHeader::from).collect() };
            let json = serde_json::to_vec(&list).expect("a listing is valid JSON");
            drop(list);
            let body = spooled::body(spool.keep(room, json).await);
            return Ok(HttpResponse::Ok().content_type(ContentType::json()).body(body));
        }
    }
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
    let runner = target.enter(AccessKind::Files).await?;
    let ReadRequest { path, privileged } = ReadRequest::parse(&target, &query, "")?;
    let download = on_link(&target, &runner, async |link| link.download(path, privileged).await).await?;
    file_metrics::record_download(runner.environment(), download.size);
    // The stream owns the guard, so that a draining runner stays until the last byte is sent.
    let bytes = download.body.inspect_ok(move |bytes| file_metrics::record_sent(runner.environment(), bytes.len()));
    Ok(HttpResponse::Ok()
        .content_type("application/octet-stream")
        .insert_header(attachment(path))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .body(SizedStream::new(download.size, bytes)))
}

/// Names the downloaded file. A name that is not printable ASCII is given exactly in `filename*` (RFC 6266).
fn attachment(path: &str) -> ContentDisposition {
    let ascii = path.replace(|letter| !matches!(letter, ' '..='~'), "_");
    let is_exact = ascii == path;
    let mut parameters = vec![DispositionParam::Filename(ascii)];
    if !is_exact {
        let exact = ExtendedValue { charset: Charset::Ext("UTF-8".into()), language_tag: None, value: path.into() };
        parameters.push(DispositionParam::FilenameExt(exact));
    }
    ContentDisposition { disposition: DispositionType::Attachment, parameters }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_updates_are_refused_or_keep_every_entry_with_a_valid_path_and_mode);
    fn fuzzed_updates_are_refused_or_keep_every_entry_with_a_valid_path_and_mode() -> crate::fuzz::Target {
        let limit = crate::config::Settings::default().limits.upload_entries.with(3);
        let sample = serde_json::json!({"delete": ["./*", "/a"], "owner": "user", "copy": [
            {"path": "a/b", "content": "aGk=\r\n", "mode": "0755"},
            {"path": "c", "text": "é", "owner": "root"},
            {"path": "d/", "mode": "1777"},
        ]});
        crate::fuzz::json(2000, &[sample], move |body| {
            // The route refuses an array before serde could fill the struct from it.
            let update = serde_json::from_str::<FileUpdate>(&body.to_string()).ok().filter(|_| body.is_object());
            let Some((delete, copy)) = update.and_then(|update| update.check(limit).ok()) else { return false };
            for (field, count) in [("delete", delete.len()), ("copy", copy.len())] {
                assert!(count == body[field].as_array().map_or(0, Vec::len) && count <= limit.as_usize(), "{field}");
            }
            let mut paths = delete.iter().chain(copy.iter().map(|upload| &upload.path));
            assert!(paths.all(|path| !path.is_empty() && !path.contains('\0')));
            assert!(copy.iter().all(|upload| upload.mode <= Some(0o1777)));
            true
        })
    }

    crate::fuzz::target!(fuzzed_names_make_valid_headers);
    fn fuzzed_names_make_valid_headers() -> crate::fuzz::Target {
        crate::fuzz::text(2000, &["./a b.txt", "ü\"\\.c"], |name| {
            assert!(header::HeaderValue::from_str(&attachment(name).to_string()).unwrap().to_str().is_ok());
            true
        })
    }

    #[test]
    fn any_name_makes_a_valid_header() {
        assert_eq!(attachment("./a b.txt").to_string(), r#"attachment; filename="./a b.txt""#);
        assert_eq!(attachment(r#"a"\"#).to_string(), r#"attachment; filename="a\"\\""#);
        assert_eq!(
            attachment("ü\r\n.c").to_string(),
            r#"attachment; filename="___.c"; filename*=UTF-8''%C3%BC%0D%0A.c"#
        );
    }
}
