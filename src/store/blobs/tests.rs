use std::{collections::HashSet, fs, io};

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};

use super::{Blobs, Gate, Location, Namespace, hold_sweeps};
use crate::{config::DataDir, model::blob::Blob};

fn open(directory: &tempfile::TempDir, namespace: Namespace) -> Blobs {
    let data = DataDir::open(Some(directory.path())).unwrap();
    Location::of_directory(data.path().join("blobs")).open(namespace, Gate::new(&data, None)).unwrap()
}

async fn put(blobs: &Blobs, content: &'static str) -> Blob {
    blobs.put(content.into()).await.unwrap().blob()
}

async fn sweep(blobs: &Blobs, needed: &[Blob]) {
    blobs.sweep(async { io::Result::Ok(needed.iter().map(|blob| blob.id).collect()) }).await.unwrap();
}

#[tokio::test]
async fn content_is_named_by_its_hash_however_it_arrives() {
    let directory = tempfile::tempdir().unwrap();
    let blobs = open(&directory, Namespace::Problems);
    let abc = put(&blobs, "abc").await;
    assert_eq!(abc.id.to_string(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");

    let content: Bytes = (0..1_000_000_u32).map(|index| (index % 251) as u8).collect();
    let chunks = content.chunks(7001).map(|chunk| io::Result::Ok(content.slice_ref(chunk)));
    let blob = blobs.put_stream(stream::iter(chunks)).await.unwrap().blob();
    assert_eq!(blobs.put(content.clone()).await.unwrap().blob(), blob);
    assert_eq!(blobs.read(&blob).await.unwrap(), content);
    assert_eq!(blobs.stream(&blob).await.unwrap().try_collect::<Vec<_>>().await.unwrap().concat(), content);
}

#[tokio::test]
async fn a_sweep_frees_only_what_its_own_namespace_neither_needs_nor_pins() {
    let directory = tempfile::tempdir().unwrap();
    let (blobs, other) = (open(&directory, Namespace::Problems), open(&directory, Namespace::Workspaces));
    let (needed, unneeded) = (put(&blobs, "needed").await, put(&blobs, "unneeded").await);
    put(&other, "unneeded").await;
    let pinned = blobs.put("pinned".into()).await.unwrap();
    sweep(&blobs, &[needed]).await;
    assert_eq!(blobs.read(&unneeded).await.unwrap_err().kind(), io::ErrorKind::NotFound);
    assert_eq!(other.read(&unneeded).await.unwrap(), "unneeded");
    assert_eq!(blobs.read(&needed).await.unwrap(), "needed");
    assert_eq!(blobs.read(&pinned.blob()).await.unwrap(), "pinned");
}

#[tokio::test]
async fn a_blob_that_is_stored_after_a_sweep_has_read_the_index_survives() {
    let directory = tempfile::tempdir().unwrap();
    let blobs = open(&directory, Namespace::Problems);
    let blob = put(&blobs, "late").await;
    let stale_index = async {
        put(&blobs, "late").await;
        io::Result::Ok(HashSet::new())
    };
    blobs.sweep(stale_index).await.unwrap();
    assert_eq!(blobs.read(&blob).await.unwrap(), "late");
    sweep(&blobs, &[]).await;
    assert!(blobs.read(&blob).await.is_err());
}

#[tokio::test]
async fn neither_a_failed_upload_nor_a_crash_leaves_a_file() {
    let directory = tempfile::tempdir().unwrap();
    std::mem::forget(open(&directory, Namespace::Problems).writer().unwrap());
    let blobs = open(&directory, Namespace::Problems);
    let broken = stream::iter([Ok(Bytes::from("a")), Err(io::Error::other("hung up"))]);
    assert!(blobs.put_stream(broken).await.is_err());
    let under_way = blobs.writer().unwrap();
    sweep(&blobs, &[]).await;
    drop(blobs.commit(under_way).await.unwrap());
    assert_eq!(fs::read_dir(directory.path().join("blobs/problems/staging")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_truncated_blob_is_an_error_until_it_is_stored_again() {
    let directory = tempfile::tempdir().unwrap();
    let blobs = open(&directory, Namespace::Problems);
    let blob = put(&blobs, "content").await;
    fs::write(directory.path().join(format!("blobs/problems/{}", blob.id)), "con").unwrap();
    assert!(blobs.read(&blob).await.is_err());
    assert!(blobs.stream(&blob).await.unwrap().try_collect::<Vec<_>>().await.is_err());
    put(&blobs, "content").await;
    assert_eq!(blobs.read(&blob).await.unwrap(), "content");
}

#[tokio::test]
async fn a_sweep_waits_for_a_backup() {
    let directory = tempfile::tempdir().unwrap();
    let blobs = open(&directory, Namespace::Problems);
    let blob = put(&blobs, "held").await;
    let hold = hold_sweeps(&DataDir::open(Some(directory.path())).unwrap()).unwrap();
    let mut sweeping = std::pin::pin!(sweep(&blobs, &[]));
    assert!(tokio::time::timeout(std::time::Duration::from_millis(200), &mut sweeping).await.is_err());
    assert_eq!(blobs.read(&blob).await.unwrap(), "held");
    hold.unlock().unwrap();
    sweeping.await;
    assert!(blobs.read(&blob).await.is_err());
}

#[tokio::test]
async fn a_later_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    open(&directory, Namespace::Problems);
    fs::write(directory.path().join("blobs/format"), "2\n").unwrap();
    let refusal = Location::of_directory(directory.path().join("blobs")).prepare().await.unwrap_err();
    assert!(refusal.to_string().contains("has format 2"), "{refusal}");
}
