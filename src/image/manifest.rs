//! Indexes, manifests and configurations, in their OCI and Docker forms.

use std::{collections::HashMap, path::PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Result, digest::Digest, rejected};

pub const MAX_DOCUMENT: u64 = 4 << 20;

/// A reference to a manifest or a blob.
#[derive(Clone, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
    pub annotations: Option<HashMap<String, String>>,
}

#[derive(Clone, Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// An index if it has `manifests`, otherwise a manifest.
#[derive(Deserialize)]
pub struct Document {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

/// What a sandbox takes from the configuration.
#[derive(Default, Serialize, Deserialize)]
pub struct Runtime {
    pub env: Vec<(String, String)>,
    pub working_dir: Option<PathBuf>,
}

pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    if bytes.len() as u64 > MAX_DOCUMENT {
        return Err(rejected(format!("its {what} is larger than {MAX_DOCUMENT} bytes")));
    }
    serde_json::from_slice(crate::text::strip_bom(bytes))
        .map_err(|error| rejected(format!("its {what} is not valid: {error}")))
}

/// This machine's entry of an index. The baseline variant runs on every processor, so it wins.
pub fn for_this_machine(entries: &[Descriptor]) -> Result<&Descriptor> {
    let rank = |entry: &Descriptor| match &entry.platform {
        Some(Platform { os, architecture: theirs, variant }) if os == "linux" && theirs == architecture() => {
            Some(u8::from(!matches!(variant.as_deref(), None | Some("" | "v1" | "v8"))))
        }
        Some(_) => None,
        None => Some(2),
    };
    let best = entries.iter().filter(|entry| rank(entry).is_some()).min_by_key(|entry| rank(entry));
    best.ok_or_else(|| {
        let platforms = entries.iter().filter_map(|entry| entry.platform.as_ref()).take(20);
        let offered: Vec<_> = platforms.map(|platform| format!("{}/{}", platform.os, platform.architecture)).collect();
        rejected(format!("it has no build for linux/{}, only for [{}]", architecture(), offered.join(", ")))
    })
}

/// The runtime settings, and the digest of each of the image's `layers` when uncompressed.
pub fn configuration(bytes: &[u8], layers: usize) -> Result<(Runtime, Vec<Digest>)> {
    #[derive(Deserialize)]
    struct File {
        os: String,
        architecture: String,
        config: Option<Process>,
        rootfs: Rootfs,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Process {
        env: Option<Vec<String>>,
        working_dir: Option<String>,
    }
    #[derive(Deserialize)]
    struct Rootfs {
        diff_ids: Option<Vec<Digest>>,
    }
    let file: File = parse("configuration", bytes)?;
    if file.os != "linux" || file.architecture != architecture() {
        let File { os, architecture: theirs, .. } = file;
        return Err(rejected(format!("it is built for {os}/{theirs}, and this machine is linux/{}", architecture())));
    }
    let diff_ids = file.rootfs.diff_ids.unwrap_or_default();
    if diff_ids.len() != layers {
        return Err(rejected(format!("it has {layers} layers, but its configuration lists {}", diff_ids.len())));
    }
    let process = file.config.unwrap_or_default();
    if process.env.iter().flatten().chain(&process.working_dir).any(|text| text.contains('\0')) {
        return Err(rejected("its variables or working directory hold a NUL character"));
    }
    let pairs = process.env.iter().flatten().filter_map(|pair| pair.split_once('='));
    let env = pairs.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (name.into(), value.into())).collect();
    let working_dir = process.working_dir.filter(|path| !path.is_empty()).map(|path| PathBuf::from("/").join(path));
    Ok((Runtime { env, working_dir }, diff_ids))
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_indexes_are_refused_or_name_a_blob);
    fn fuzzed_indexes_are_refused_or_name_a_blob() -> crate::fuzz::Target {
        let entry = serde_json::json!({"digest": Digest::of(b""), "size": 1, "annotations": {"a": "b"},
            "platform": {"os": "linux", "architecture": architecture(), "variant": "v1"}});
        let sample = serde_json::json!({"manifests": [entry, entry], "config": entry, "layers": [entry]});
        crate::fuzz::json(2000, &[sample], |value| {
            let Ok(document) = parse::<Document>("index", value.to_string().as_bytes()) else { return false };
            let entries = document.manifests.unwrap_or_default();
            let Ok(entry) = for_this_machine(&entries) else { return false };
            assert!(hex::decode(entry.digest.hex()).is_ok() && entry.digest.blob_path().split('/').count() == 3);
            true
        })
    }

    crate::fuzz::target!(fuzzed_configurations_are_refused_or_fit_for_a_process);
    fn fuzzed_configurations_are_refused_or_fit_for_a_process() -> crate::fuzz::Target {
        let sample = serde_json::json!({"os": "linux", "architecture": architecture(),
            "config": {"Env": ["A=b=c", "D"], "WorkingDir": "a/b"}, "rootfs": {"diff_ids": [Digest::of(b"")]}});
        crate::fuzz::json(2000, &[sample], |value| {
            let Ok((runtime, _)) = configuration(value.to_string().as_bytes(), 1) else { return false };
            assert!(runtime.env.iter().all(|(name, value)| !name.is_empty() && !(name.clone() + value).contains('\0')));
            assert!(runtime.working_dir.is_none_or(|path| path.is_absolute()));
            true
        })
    }
}
