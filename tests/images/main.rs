//! Pulls from real registries on loopback. Needs root, docker-registry, skopeo, openssl and uidmap.

mod faults;
mod fixtures;
mod owners;
mod registry;
#[path = "../support/mod.rs"]
mod support;

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use fixtures::{docker_archive, docker_archive_for, layer, listing, sha256};
use registry::{Access, Registry, run};
use serde_json::{Value, json};
use tidepool::{
    config::{ImageSettings, PullPolicy},
    image::{Image, ImageError, Ownership, Store, remote_digest},
};

/// A two-layer image, as a source for skopeo.
fn source(registry: &Registry, text: &str) -> String {
    let path = registry.path("source.tar");
    docker_archive(&path, &[layer(&["base=1", "old=1"]), layer(&[".wh.old=", &format!("top={text}")])]);
    format!("docker-archive:{}", path.display())
}

fn settings(registry: &Registry) -> ImageSettings {
    fs::write(registry.path("auth.json"), "{}").unwrap();
    let (credentials, directory) = (Some(registry.path("auth.json")), Some(registry.path("")));
    ImageSettings { credentials, directory, plain_http: vec![registry.host.clone()], ..Default::default() }
}

async fn pull(data: PathBuf, settings: &ImageSettings, name: &str) -> Result<Image, ImageError> {
    Store::open(data, settings, Ownership::Single)?.resolve(name, Arc::new(|_, _, _| {})).await
}

fn manifest(registry: &Registry, name: &str) -> Vec<u8> {
    run(&registry.path(""), &format!("skopeo inspect --raw --no-creds --tls-verify=false docker://{name}"))
}

#[track_caller]
fn assert_rejected(outcome: Result<impl std::fmt::Debug, ImageError>, words: &str) {
    assert!(matches!(&outcome, Err(ImageError::Rejected(text)) if text.contains(words)), "{words}: {outcome:?}");
}

#[tokio::test]
async fn every_format_gives_the_same_root() {
    let registry = Registry::start(Access::Open);
    let settings = settings(&registry);
    let formats = [("docker", "-f v2s2"), ("gzip", "-f oci"), ("zstd", "-f oci --dest-compress-format zstd")];
    for (tag, options) in formats {
        let name = registry.push(&source(&registry, tag), tag, options);
        let manifest = manifest(&registry, &name);
        assert!(String::from_utf8_lossy(&manifest).contains(tag));
        assert_eq!(remote_digest(&name, &settings).await.unwrap(), sha256(&manifest));
        let copy = format!("skopeo --insecure-policy copy --src-no-creds --src-tls-verify=false docker://{name}");
        run(&registry.path(""), &format!("{copy} oci-archive:{tag}.tar:one"));
        for (number, name) in
            [name, format!("oci-archive:{tag}.tar"), format!("oci-archive:{tag}.tar:one")].iter().enumerate()
        {
            let image = pull(registry.path(&format!("{tag}{number}")), &settings, name).await.unwrap();
            assert_eq!(listing(image.root()), ["base=1", &format!("top={tag}")]);
        }
    }
}

#[tokio::test]
async fn a_private_registry_needs_its_authority_and_a_login() {
    for access in [Access::Basic, Access::Token] {
        let registry = Registry::start(access);
        let name = registry.push(&source(&registry, "1"), "1", "");
        let mut settings = ImageSettings { plain_http: Vec::new(), ..settings(&registry) };
        assert_rejected(pull(registry.path("s"), &settings, &name).await, "TIDEPOOL_IMAGES_CA_FILE");
        settings.ca_file = Some(registry.path("cert.pem"));
        assert_rejected(pull(registry.path("s"), &settings, &name).await, "without credentials");
        let login =
            format!("skopeo login --tls-verify=false --authfile auth.json -u teacher -p secret {}", registry.host);
        run(&registry.path(""), &login);
        assert_eq!(listing(pull(registry.path("s"), &settings, &name).await.unwrap().root()), ["base=1", "top=1"]);
        let wrong = json!({"auths": {&registry.host: {"username": "teacher", "password": "wrong"}}});
        fs::write(registry.path("auth.json"), wrong.to_string()).unwrap();
        assert_rejected(pull(registry.path("s"), &settings, &name).await, "with the stored credentials");
    }
}

#[tokio::test]
async fn an_index_gives_this_machines_build() {
    let registry = Registry::start(Access::Open);
    docker_archive_for("s390x", &registry.path("other.tar"), &[layer(&["other=1"])]);
    let entries = ["docker-archive:other.tar".into(), source(&registry, "1")].map(|source| {
        let name = registry.push(&source, "part", "-f oci");
        let bytes = manifest(&registry, &name);
        let config = registry.blob_file(&serde_json::from_slice::<Value>(&bytes).unwrap()["config"]["digest"]);
        let config: Value = serde_json::from_slice(&fs::read(config).unwrap()).unwrap();
        json!({"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": sha256(&bytes), "size": bytes.len(),
            "platform": {"os": "linux", "architecture": config["architecture"]}})
    });
    let kind = "application/vnd.oci.image.index.v1+json";
    let index = json!({"schemaVersion": 2, "mediaType": kind, "manifests": entries}).to_string();
    let put = reqwest::Client::new().put(format!("http://{}/v2/course/manifests/all", registry.host));
    put.header("content-type", kind).body(index.clone()).send().await.unwrap().error_for_status().unwrap();
    let image = pull(registry.path("s"), &settings(&registry), &format!("{}/course:all", registry.host)).await.unwrap();
    assert_eq!(listing(image.root()), ["base=1", "top=1"]);
    assert_eq!(image.digest, sha256(index.as_bytes()));
}

#[tokio::test]
async fn the_policy_decides_whether_a_tag_is_resolved_again() {
    let registry = Registry::start(Access::Open);
    let always = settings(&registry);
    let missing = ImageSettings { pull: PullPolicy::Missing, ..always.clone() };
    let name = registry.push(&source(&registry, "1"), "1", "");
    let first = pull(registry.path("s"), &missing, &name).await.unwrap();
    registry.push(&source(&registry, "2"), "1", "");
    assert_eq!(pull(registry.path("s"), &missing, &name).await.unwrap(), first);
    assert_eq!(listing(pull(registry.path("s"), &always, &name).await.unwrap().root()), ["base=1", "top=2"]);
    assert_rejected(pull(registry.path("s"), &always, &format!("{name}x")).await, "manifest unknown");
    let tls = ImageSettings { plain_http: Vec::new(), ..always };
    assert_rejected(pull(registry.path("s"), &tls, &name).await, "TIDEPOOL_IMAGES_PLAIN_HTTP");
}

#[tokio::test]
async fn an_altered_blob_is_refused() {
    let registry = Registry::start(Access::Open);
    let name = registry.push(&source(&registry, "1"), "1", "");
    let file = registry
        .blob_file(&serde_json::from_slice::<Value>(&manifest(&registry, &name)).unwrap()["layers"][1]["digest"]);
    let mut bytes = fs::read(&file).unwrap();
    // The time in the gzip header: only the digest can notice.
    bytes[4] ^= 1;
    fs::write(file, bytes).unwrap();
    assert_rejected(pull(registry.path("s"), &settings(&registry), &name).await, "does not match its digest");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_pull_leaves_nothing_and_concurrent_ones_download_once() {
    let registry = Registry::start(Access::Open);
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..2_000_000).map(|_| random.alphanumeric()).collect();
    docker_archive(&registry.path("big.tar"), &[layer(&[&format!("big={noise}")])]);
    let name = registry.push("docker-archive:big.tar", "1", "");
    let store = Store::open(registry.path("s"), &settings(&registry), Ownership::Single).unwrap();
    let count = |part: &str| fs::read_dir(registry.path("s/image-store").join(part)).unwrap().count();

    let (midway, (resume, paused)) = (Arc::new(tokio::sync::Notify::new()), mpsc::channel::<()>());
    let (reached, paused) = (midway.clone(), Mutex::new(paused));
    let pause = Arc::new(move |_: &str, done, total| {
        if 0 < done && done < total {
            reached.notify_one();
            let _ = paused.lock().unwrap().recv();
        }
    });
    tokio::select! {
        outcome = store.resolve(&name, pause) => panic!("no progress was reported: {outcome:?}"),
        () = midway.notified() => {}
    }
    store.collect(Default::default()).await.unwrap();
    assert_eq!(count("staging"), 1, "collecting spares running work");
    drop(resume);
    let deadline = Instant::now() + Duration::from_secs(60);
    while count("staging") > 0 {
        assert!(Instant::now() < deadline);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!((count("layers"), count("images")), (0, 0));

    let downloads = Arc::new(Mutex::new(0));
    let pulls = (0..4).map(|_| {
        let downloads = downloads.clone();
        store.resolve(
            &name,
            Arc::new(move |step, done, _| *downloads.lock().unwrap() += u32::from((step, done) == ("pulling", 0))),
        )
    });
    for image in futures_util::future::try_join_all(pulls).await.unwrap() {
        assert!(fs::read_to_string(image.root().join("big")).unwrap() == noise);
    }
    assert_eq!(*downloads.lock().unwrap(), 1);
}

#[tokio::test]
async fn a_download_that_breaks_off_is_tried_again() {
    let registry = Registry::start(Access::Open);
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..500_000).map(|_| random.alphanumeric()).collect();
    docker_archive(&registry.path("big.tar"), &[layer(&[&format!("big={noise}")])]);
    registry.push("docker-archive:big.tar", "1", "");

    // Cuts the first connection in the middle of the layer.
    let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (host, upstream) = (proxy.local_addr().unwrap().to_string(), registry.host.clone());
    let (cut, mut cuts) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        for allowed in [100_000].into_iter().chain(std::iter::repeat(u64::MAX)) {
            let (mut asks, mut client) = proxy.accept().await.unwrap().0.into_split();
            let (answers, mut server) = tokio::net::TcpStream::connect(&upstream).await.unwrap().into_split();
            let cut = cut.clone();
            tokio::spawn(async move { tokio::io::copy(&mut asks, &mut server).await });
            tokio::spawn(async move {
                let passed = tokio::io::copy(&mut tokio::io::AsyncReadExt::take(answers, allowed), &mut client).await;
                cut.send(passed.ok())
            });
        }
    });
    let settings = ImageSettings { plain_http: vec![host.clone()], ..settings(&registry) };
    let image = pull(registry.path("s"), &settings, &format!("{host}/course:1")).await.unwrap();
    assert!(fs::read_to_string(image.root().join("big")).unwrap() == noise);
    assert_eq!(cuts.try_recv(), Ok(Some(100_000)));
}

#[tokio::test]
async fn an_archive_may_be_compressed_as_a_whole() {
    let data = tempfile::tempdir().unwrap();
    docker_archive(&data.path().join("a.tar"), &[layer(&["a=1"])]);
    run(data.path(), "gzip a.tar");
    let settings = ImageSettings { directory: Some(data.path().into()), ..Default::default() };
    let image = pull(data.path().into(), &settings, "docker-archive:a.tar.gz").await.unwrap();
    assert_eq!(listing(image.root()), ["a=1"]);
}
