#[path = "../../tests/images/fixtures.rs"]
mod fixtures;

use std::{collections::HashSet, fs, io::Read, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc, time::Duration};

use fixtures::{docker_archive, docker_archive_for, layer, listing};
use serde_json::json;

use super::{credentials::Credentials, *};
use crate::config::ImageSettings;

struct Bench {
    data: tempfile::TempDir,
    store: Store,
}

impl Bench {
    fn new(edit: impl FnOnce(&mut ImageSettings)) -> Self {
        let data = tempfile::tempdir().unwrap();
        let mut settings = ImageSettings { keep_unused: Duration::ZERO, ..Default::default() };
        edit(&mut settings);
        Self { store: Store::open(data.path(), &settings, Ownership::Single).unwrap(), data }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.data.path().join(path)
    }

    fn count(&self, part: &str) -> usize {
        fs::read_dir(self.path("image-store").join(part)).unwrap().count()
    }

    async fn resolve(&self, name: &str) -> Result<Image> {
        self.store.resolve(name, Arc::new(|_, _, _| {})).await
    }

    async fn load(&self, layers: &[&[&str]]) -> Result<Image> {
        docker_archive(&self.path("images/a.tar"), &layers.iter().map(|lines| layer(lines)).collect::<Vec<_>>());
        self.resolve("docker-archive:a.tar").await
    }
}

#[track_caller]
fn assert_rejected(outcome: Result<Image>, words: &str) {
    assert!(matches!(&outcome, Err(ImageError::Rejected(text)) if text.contains(words)), "{words}: {outcome:?}");
}

/// A damaged header would otherwise never get past its checksum.
fn with_checksums(tar: &[u8]) -> Vec<u8> {
    let mut tar = tar.to_vec();
    for block in tar.as_chunks_mut::<512>().0.iter_mut().filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        *block = *header.as_bytes();
    }
    tar
}

fn small_budget() -> layer::Budget {
    static SETTINGS: std::sync::LazyLock<ImageSettings> = std::sync::LazyLock::new(ImageSettings::default);
    let settings = ImageSettings { max_size: SETTINGS.max_size.with(1 << 20), ..SETTINGS.clone() };
    layer::Budget::new(&settings, Default::default())
}

crate::fuzz::target!(fuzzed_layers_unpack_into_numbered_files_or_are_refused);
fn fuzzed_layers_unpack_into_numbered_files_or_are_refused() -> crate::fuzz::Target {
    let mut long = tar::Builder::new(Vec::new());
    long.append_pax_extensions([("size", &b"0"[..]), ("linkpath", b"a")]).unwrap();
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    long.append_data(&mut header, "a/".repeat(60) + "b", &b""[..]).unwrap();
    let plain = layer(&["a/", "a/b=1", "c->a", "d=>a/b", "null!"]);
    let samples = [zstd::encode_all(&plain[..], 1).unwrap(), plain, long.into_inner().unwrap()];
    crate::fuzz::bytes(500, &samples, |bytes| {
        let (bytes, into, mut content) = (with_checksums(bytes), tempfile::tempdir().unwrap(), Vec::new());
        _ = layer::decompress(&bytes[..]).map(|(_, reader)| reader.take(1 << 20).read_to_end(&mut content));
        let outcome = layer::unpack(&bytes[..], None, &digest::Digest::of(&content), into.path(), &small_budget());
        assert!(listing(into.path()).iter().all(|line| line.split_once('=').unwrap().0.parse::<u32>().is_ok()));
        assert!(matches!(outcome, Ok(_) | Err(ImageError::Rejected(_))), "{:?}", outcome.err());
        outcome.is_ok()
    })
}

crate::fuzz::target!(fuzzed_archives_are_read_or_refused);
fn fuzzed_archives_are_read_or_refused() -> crate::fuzz::Target {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.tar");
    docker_archive(&path, &[Vec::new()]);
    crate::fuzz::bytes(500, &[fs::read(&path).unwrap()], move |bytes| {
        fs::write(&path, with_checksums(bytes)).unwrap();
        let archive = archive::Archive::open(fs::File::open(&path).unwrap(), directory.path(), &small_budget());
        let outcome = archive.and_then(|archive| archive.document(&archive.docker_image(Some("fixture:1"))?.config));
        assert!(matches!(outcome, Ok(_) | Err(ImageError::Rejected(_))), "{outcome:?}");
        outcome.is_ok()
    })
}

#[tokio::test]
async fn whiteouts_hide_lower_layers_only() {
    let bench = Bench::new(|_| {});
    let lower = ["gone=1", "o/old=1", "o/sub/old=1", "usr/lib/x=1", "lib->usr/lib", "swap/x=1"];
    let upper =
        [".wh.gone=", "o/sub/new=2", "o/.wh..wh..opq=", "own=2", ".wh.own=", "lib/", "lib/.wh..wh..opq=", "swap=2"];
    let image = bench.load(&[&lower, &upper]).await.unwrap();
    let expected = ["lib/", "o/", "o/sub/", "o/sub/new=2", "own=2", "swap=2", "usr/", "usr/lib/", "usr/lib/x=1"];
    assert_eq!(listing(image.root()), expected);
    assert_eq!(image.env, [("GREETING".into(), "a=b".into())]);
    assert_eq!(image.working_dir, Some("/workspace".into()));
}

#[tokio::test]
async fn hard_links_reach_across_layers_and_outlive_their_target() {
    let bench = Bench::new(|_| {});
    let image = bench.load(&[&["a=1", "b=>a"], &["c=>a"], &["a=2"]]).await.unwrap();
    assert_eq!(listing(image.root()), ["a=2", "b=1", "c=1"]);
    let inode = |name| image.root().join(name).metadata().unwrap().ino();
    assert_eq!(inode("b"), inode("c"));
}

#[tokio::test]
async fn a_layer_writes_nothing_outside_and_makes_no_device_or_set_id_file() {
    let (bench, outside) = (Bench::new(|_| {}), tempfile::tempdir_in("/tmp").unwrap());
    let out = outside.path().display();
    fs::write(outside.path().join("mine"), "safe").unwrap();
    let lines =
        [format!("{out}/a=1"), format!("l->{out}"), "l/b=1".into(), "l/.wh.mine=".into(), "up->../../..".into()];
    let image = bench.load(&[&lines.each_ref().map(String::as_str), &["up/c=1", "null!"]]).await.unwrap();
    assert_eq!(listing(&image.root().join(outside.path().strip_prefix("/").unwrap())), ["a=1", "b=1"]);
    assert_eq!(image.root().join("c").metadata().unwrap().mode() & 0o7777, 0o755);
    assert!(!image.root().join("null").exists());
    assert_rejected(bench.load(&[&["a/../../b=1"]]).await, "leads out of the image");
    assert_rejected(bench.load(&[&[&format!("x=>{out}/mine")]]).await, "no file of the image");
    assert_rejected(bench.load(&[&["a->b", "b->a", "a/c=1"]]).await, "loop of links");
    assert_eq!(listing(outside.path()), ["mine=safe"]);
}

#[tokio::test]
async fn each_limit_names_its_setting() {
    let bench = Bench::new(|settings| {
        settings.max_size = settings.max_size.with(10_000);
        settings.max_entries = settings.max_entries.with(5);
        settings.max_layers = settings.max_layers.with(2);
    });
    assert_rejected(bench.load(&[&[&format!("a={}", "x".repeat(10_000))]]).await, "TIDEPOOL_IMAGES_MAX_SIZE");
    assert_rejected(bench.load(&[&["a/b/c/d/e/f/g=1"]]).await, "TIDEPOOL_IMAGES_MAX_ENTRIES");
    assert_rejected(bench.load(&[&[], &[], &[]]).await, "TIDEPOOL_IMAGES_MAX_LAYERS");
    let bomb = zstd::encode_all(&layer(&[&format!("a={}", "x".repeat(100_000))])[..], 1).unwrap();
    docker_archive(&bench.path("images/a.tar"), &[bomb]);
    assert_rejected(bench.resolve("docker-archive:a.tar").await, "TIDEPOOL_IMAGES_MAX_SIZE");
    assert_eq!((bench.count("images"), bench.count("staging")), (0, 0));
}

#[tokio::test]
async fn an_altered_or_foreign_archive_is_refused() {
    let bench = Bench::new(|_| {});
    let path = bench.path("images/a.tar");
    docker_archive(&path, &[layer(&["a=1"])]);
    let mut bytes = fs::read(&path).unwrap();
    bytes[1024] = b'2';
    fs::write(&path, bytes).unwrap();
    assert_rejected(bench.resolve("docker-archive:a.tar").await, "does not match its digest");
    assert_rejected(bench.resolve("docker-archive:a.tar:other:1").await, "fixture:1");
    assert_rejected(bench.resolve("oci-archive:a.tar").await, "index.json");
    docker_archive_for("s390x", &path, &[]);
    assert_rejected(bench.resolve("docker-archive:a.tar").await, "linux/s390x");
    assert_eq!((bench.count("layers"), bench.count("staging")), (0, 0));
}

#[tokio::test]
async fn a_directory_is_copied_and_must_lie_under_the_configured_one() {
    let bench = Bench::new(|_| {});
    fs::create_dir(bench.path("images/root")).unwrap();
    fs::write(bench.path("images/root/a"), "1").unwrap();
    std::os::unix::fs::symlink("..", bench.path("images/out")).unwrap();
    let first = bench.resolve("dir:root").await.unwrap();
    assert_eq!(bench.resolve(&format!("dir:{}", bench.path("images/root").display())).await.unwrap(), first);
    fs::write(bench.path("images/root/a"), "22").unwrap();
    assert_eq!(listing(bench.resolve("dir:root").await.unwrap().root()), ["a=22"]);
    assert_eq!(listing(first.root()), ["a=1"]);
    for name in ["dir:..", "dir:out", "dir:", &format!("dir:{}", bench.data.path().display())] {
        assert_rejected(bench.resolve(name).await, "TIDEPOOL_IMAGES_DIRECTORY");
    }
}

#[tokio::test]
async fn layers_are_shared_and_collected_once_unused() {
    let bench = Bench::new(|_| {});
    let (a, b) =
        (bench.load(&[&["base=1"], &["a=1"]]).await.unwrap(), bench.load(&[&["base=1"], &["b=1"]]).await.unwrap());
    let inode = |image: &Image| image.root().join("base").metadata().unwrap().ino();
    assert_eq!((inode(&a), bench.count("layers")), (inode(&b), 3));
    fs::create_dir(bench.path("image-store/staging/left-by-a-crash")).unwrap();
    let patient = Store::open(bench.data.path(), &ImageSettings::default(), Ownership::Single).unwrap();
    patient.collect(HashSet::new()).await.unwrap();
    assert_eq!((bench.count("images"), bench.count("staging")), (2, 0));
    bench.store.collect([b.digest.clone()].into()).await.unwrap();
    assert_eq!((bench.store.get(&a.digest), bench.count("layers")), (None, 2));
    assert_eq!(listing(bench.store.get(&b.digest).unwrap().root()), ["b=1", "base=1"]);
    fs::write(bench.path("image-store/format"), "2").unwrap();
    assert!(Store::open(bench.data.path(), &ImageSettings::default(), Ownership::Single).is_err());
}

#[tokio::test]
async fn the_archive_of_a_setup_that_a_crash_left_is_collected() {
    let bench = Bench::new(|_| {});
    fs::write(bench.path("image-store/staging/.tmp123456"), layer(&["a=1"])).unwrap();
    bench.store.collect(HashSet::new()).await.unwrap();
    assert_eq!(bench.count("staging"), 0);
}

#[tokio::test]
async fn credentials_are_found_however_the_file_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = ImageSettings { credentials: Some(file.path().into()), ..Default::default() };
    let text = "\u{feff}{\"Auths\": {\"https://index.docker.io/v1/\": {\"auth\": \"YTpiOmMK\"},\r\n\
        \"Example.org/team\": {\"username\": \"u\", \"password\": \"p\"}}}";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        fs::write(&file, bytes).unwrap();
        let find = async |name: &str| credentials::find(&settings, &name.parse().unwrap()).await.unwrap();
        assert_eq!(find("python").await, Credentials::Password("a".into(), "b:c".into()));
        assert_eq!(find("example.org/team/x").await, Credentials::Password("u".into(), "p".into()));
        assert_eq!(find("example.org/teammate/x").await, Credentials::Anonymous);
    }
}

#[tokio::test]
async fn the_password_for_pulls_wins_over_docker_logins_own_tokens_and_other_paths() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = ImageSettings { credentials: Some(file.path().into()), ..Default::default() };
    let found_among = async |paths: &[&str]| {
        let entry =
            |path: &&str| (format!("https://index.docker.io/{path}"), json!({"username": path, "password": "p"}));
        fs::write(&file, json!({"auths": serde_json::Map::from_iter(paths.iter().map(entry))}).to_string()).unwrap();
        credentials::find(&settings, &"python:3.13-slim".parse().unwrap()).await.unwrap()
    };
    let password = |user: &str| Credentials::Password(user.into(), "p".into());
    assert_eq!(found_among(&["v1/", "v1/access-token", "v1/refresh-token", "z"]).await, password("v1/"));
    assert_eq!(found_among(&["v1/access-token", "v1/refresh-token"]).await, Credentials::Anonymous);
    assert_eq!(found_among(&["v1/refresh-token", "old/path"]).await, password("old/path"));
}

#[tokio::test]
async fn line_breaks_in_a_pax_attribute_neither_hide_nor_forge_a_record() {
    let bench = Bench::new(|_| {});
    let long = "n".repeat(150);
    for attribute in ["a\nb", "a\n\nb", "\n\n", "a\n15 path=forged\nb"] {
        let mut tar = tar::Builder::new(Vec::new());
        let entries = [
            (tar::EntryType::Regular, long.as_str(), "", "odd length"),
            (tar::EntryType::Symlink, "two\n\nlines", long.as_str(), ""),
        ];
        for (kind, path, target, content) in entries {
            let records = [("SCHILY.xattr.user.note", attribute), ("linkpath", target), ("path", path)];
            tar.append_pax_extensions(records.map(|(key, value)| (key, value.as_bytes()))).unwrap();
            let mut header = tar::Header::new_ustar();
            header.set_entry_type(kind);
            header.set_mode(0o644);
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, "cut", content.as_bytes()).unwrap();
        }
        docker_archive(&bench.path("images/a.tar"), &[tar.into_inner().unwrap()]);
        let image = bench.resolve("docker-archive:a.tar").await.unwrap();
        assert_eq!(
            listing(image.root()),
            [format!("{long}=odd length"), format!("two\n\nlines->{long}")],
            "{attribute:?}"
        );
    }
}

#[test]
fn an_engine_is_given_only_registry_names() {
    for name in ["host", "dir:root", "DIR:/srv/root", "docker-archive:a.tar", "oci-archive:a.tar"] {
        assert!(require_registry(name).unwrap_err().contains(name));
    }
    // The engine judges a name's spelling.
    for name in ["python:3", "host:5000/dir:1", "Not A Name"] {
        assert_eq!(require_registry(name), Ok(()));
    }
}
