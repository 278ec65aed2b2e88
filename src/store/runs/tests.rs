use std::{
    path::Path,
    sync::{
        Arc, Barrier,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use rusqlite::Connection;
use uuid::Uuid;

use super::{
    database::{Database, FILE_NAME, connect, prepare},
    operations::RunStore,
    records::{End, NewRun, StoredJob},
    rows,
};
use crate::model::run::{RunStatus, Seq};

fn insert(db: &Connection, seq: Seq) -> rusqlite::Result<()> {
    let run = NewRun {
        id: Uuid::from_u128(seq as u128),
        request: vec![0; 488].into(),
        job: "job".into(),
        ..NewRun::default()
    };
    rows::insert(db, seq, &run).map(drop)
}

fn end(db: &Connection, seq: Seq, finished_at: i64, outcome: Option<&'static str>) -> rusqlite::Result<bool> {
    let (status, outcome) = (RunStatus::Done, outcome.map(Bytes::from));
    rows::end(db, &End { seq, status, verdict: None, error: None, attempts: 1, started_at: None, finished_at, outcome })
}

fn kept(db: &Connection, table: &str) -> rusqlite::Result<Vec<Seq>> {
    db.prepare(&format!("SELECT seq FROM {table} ORDER BY seq"))?.query_map([], |row| row.get(0))?.collect()
}

/// Keeps the writer busy until the barrier is passed, so that what is written meanwhile is one group.
fn stall(store: &Database) -> Arc<Barrier> {
    let (barrier, first) = (Arc::new(Barrier::new(2)), AtomicBool::new(true));
    let inside = barrier.clone();
    drop(store.write(0, move |_| {
        if first.swap(false, Ordering::Relaxed) {
            inside.wait();
            inside.wait();
        }
        Ok(())
    }));
    barrier.wait();
    barrier
}

#[tokio::test]
async fn writes_that_arrive_together_share_one_commit() {
    let directory = tempfile::tempdir().unwrap();
    let store = Database::open(directory.path()).unwrap();
    let stalled = stall(&store);
    let first = store.write(1, |db| insert(db, 1));
    let path = directory.path().join(FILE_NAME);
    let seen_outside = store.write(1, move |db| insert(db, 2).and_then(|()| kept(&connect(&path)?, "runs")));
    stalled.wait();
    assert_eq!((first.await, seen_outside.await), (Ok(()), Ok(vec![])));
    assert_eq!(store.read(|db| kept(db, "runs")).await, Ok(vec![1, 2]));
}

#[tokio::test]
async fn a_write_that_fails_leaves_nothing_and_fails_no_other() {
    let directory = tempfile::tempdir().unwrap();
    let store = Database::open(directory.path()).unwrap();
    let stalled = stall(&store);
    let before = store.write(1, |db| insert(db, 1));
    let bad = store.write(1, |db| insert(db, 2).and_then(|()| insert(db, 1)));
    let after = store.write(1, |db| insert(db, 3));
    stalled.wait();
    assert!(before.await.is_ok() && bad.await.is_err() && after.await.is_ok());
    assert_eq!(store.read(|db| kept(db, "runs")).await, Ok(vec![1, 3]));
}

#[test]
fn a_run_keeps_its_first_result_and_drops_its_job() -> anyhow::Result<()> {
    let db = prepare(Path::new(":memory:"))?;
    insert(&db, 1)?;
    assert_eq!(rows::job(&db, 1)?.unwrap().0, StoredJob::Encoded("job".into()));
    end(&db, 1, 10, Some("first"))?;
    end(&db, 1, 20, Some("second"))?;
    assert_eq!(rows::outcome(&db, 1)?.as_deref(), Some(&b"first"[..]));
    assert!(rows::job(&db, 1)?.is_none() && kept(&db, "jobs")?.is_empty());
    Ok(())
}

#[test]
fn ended_runs_expire_by_age_and_by_size_and_queued_ones_never() -> anyhow::Result<()> {
    let db = prepare(Path::new(":memory:"))?;
    (1..=5).try_for_each(|seq| insert(&db, seq))?;
    for (seq, finished_at) in [(2, 40), (3, 10), (4, 20), (5, 30)] {
        end(&db, seq, finished_at, None)?;
    }
    rows::expire(&db, 15, 4000)?;
    assert_eq!(kept(&db, "runs")?, [1, 2, 4, 5]);
    rows::expire(&db, 15, 2000)?;
    assert_eq!(kept(&db, "runs")?, [1, 2, 5]);
    rows::expire(&db, 100, 1)?;
    assert_eq!((kept(&db, "runs")?, kept(&db, "requests")?), (vec![1], vec![1]));
    Ok(())
}

#[test]
fn a_file_of_a_later_format_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(FILE_NAME);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 3).unwrap();
    let before = std::fs::read(&path).unwrap();
    let error = format!("{:#}", Database::open(directory.path()).err().unwrap());
    assert!(error.contains("runs.db: it has format 3"), "{error}");
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

#[tokio::test]
async fn a_file_of_format_1_keeps_its_queue_and_its_results() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let old = Connection::open(directory.path().join(FILE_NAME))?;
    old.execute_batch(include_str!("format_1.sql"))?;
    old.execute_batch(
        "PRAGMA user_version = 1;
         INSERT INTO runs (seq, id, owner, environment, priority, status, size, due, queued_at)
         VALUES (1, randomblob(16), 'a', 0, 50, 'done', 2, 0, 0), (2, randomblob(16), 'a', 0, 50, 'queued', 2, 0, 0);
         INSERT INTO requests (seq, body) VALUES (1, CAST('first' AS BLOB)), (2, CAST('second' AS BLOB));
         INSERT INTO results VALUES (1, CAST('{}' AS BLOB))",
    )?;
    drop(old);
    // The second time, the file has the new format already.
    for _ in 0..2 {
        let store = RunStore::open(directory.path())?;
        assert_eq!(store.backlog().await?.runs.iter().map(|run| run.seq).collect::<Vec<_>>(), [2]);
        assert_eq!(store.job(2).await?.unwrap().0, StoredJob::Request("second".into()));
        assert_eq!((store.request(1).await?, store.outcome(1).await?), (Some("first".into()), Some("{}".into())));
    }
    Ok(())
}
