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
    holdings, listing,
    operations::open,
    rows,
};
use crate::model::{
    EnvironmentId,
    problem::ProblemRef,
    run::{Dialect, RunStatus, Seq, Verdict},
};
use crate::store::runs::{End, Filter, Holding, NewRun, RunCopy, StoredJob};

fn insert(db: &Connection, seq: Seq) -> rusqlite::Result<()> {
    let run = NewRun {
        id: Uuid::from_u128(seq as u128),
        request: vec![0; 488].into(),
        job: "job".into(),
        ..NewRun::default()
    };
    rows::insert(db, &RunCopy::queued(seq, run), None).map(drop)
}

fn ending(seq: Seq, status: RunStatus, finished_at: i64) -> End {
    End {
        seq,
        status,
        verdict: None,
        score: None,
        max_score: None,
        error: None,
        attempts: 1,
        started_at: None,
        finished_at,
        outcome: None,
    }
}

fn end(db: &Connection, seq: Seq, finished_at: i64, outcome: Option<&'static str>) -> rusqlite::Result<bool> {
    rows::end(db, &End { outcome: outcome.map(Bytes::from), ..ending(seq, RunStatus::Done, finished_at) })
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
    assert_eq!(rows::body(&db, "outcomes", 1)?.as_deref(), Some(&b"first"[..]));
    assert!(rows::job(&db, 1)?.is_none() && kept(&db, "jobs")?.is_empty());
    Ok(())
}

#[test]
fn holdings_follow_ends_trims_and_erasures_and_never_count_a_queued_run() -> anyhow::Result<()> {
    let db = prepare(Path::new(":memory:"))?;
    let held = |bytes, trimmed_bytes| vec![Holding { owner: String::new(), bytes, trimmed_bytes }];
    (1..=3).try_for_each(|seq| insert(&db, seq))?;
    end(&db, 2, 20, Some("outputs"))?;
    end(&db, 3, 10, None)?;
    assert_eq!(holdings::all(&db)?, held(2007, 0));
    assert_eq!(holdings::ended_before(&db, 15, 9)?.iter().map(|run| run.seq).collect::<Vec<_>>(), [3]);
    for _ in 0..2 {
        holdings::trim(&db, 2, Some(b"ok"), 100)?;
        assert_eq!((holdings::all(&db)?, kept(&db, "requests")?), (held(1514, 514), vec![1, 3]));
    }
    rows::erase(&db, Uuid::from_u128(2))?;
    assert_eq!(holdings::all(&db)?, held(1000, 0));
    [1, 3].into_iter().try_for_each(|id| rows::erase(&db, Uuid::from_u128(id)))?;
    assert_eq!((holdings::all(&db)?, kept(&db, "search")?), (vec![], vec![1]));
    Ok(())
}

#[test]
fn a_foreign_run_keeps_its_job_unless_it_is_done() -> anyhow::Result<()> {
    let db = prepare(Path::new(":memory:"))?;
    for (seq, status) in [(1, RunStatus::Done), (2, RunStatus::Failed)] {
        let id = Uuid::from_u128(seq as u128);
        let run = NewRun { id, dialect: Some(Dialect::Jobe), job: "job".into(), ..NewRun::default() };
        rows::insert(&db, &RunCopy::queued(seq, run), None)?;
        rows::save_progress(&db, seq, b"some cases")?;
        rows::end(&db, &ending(seq, status, 0))?;
    }
    assert_eq!((kept(&db, "jobs")?, kept(&db, "progress")?), (vec![2], vec![]));
    Ok(())
}

#[test]
fn each_filter_finds_its_runs_alone_and_with_the_others() -> anyhow::Result<()> {
    let db = prepare(Path::new(":memory:"))?;
    insert(&db, 1)?;
    let run = NewRun {
        id: Uuid::from_u128(0xabcdef),
        environment: EnvironmentId(7),
        dialect: Some(Dialect::Judge0),
        problem: Some(ProblemRef { id: "sum".into(), ..ProblemRef::default() }),
        key: Some("Seat-12".into()),
        metadata: Some(r#"{"learner": {"names": ["ÄNNE 100%"], "number": 4711}}"#.into()),
        ..NewRun::default()
    };
    rows::insert(&db, &RunCopy::queued(2, run), None)?;
    rows::end(&db, &End { verdict: Some(Verdict::TimeLimit), ..ending(2, RunStatus::Done, 0) })?;
    let found = |filter: &Filter| -> Vec<Seq> {
        listing::list(&db, &Filter { limit: 9, ..filter.clone() }, &[]).unwrap().iter().map(|run| run.0).collect()
    };
    let changes: [fn(&mut Filter); 7] = [
        |filter| filter.status = Some(RunStatus::Done),
        |filter| filter.dialect = Some(Dialect::Judge0),
        |filter| filter.environment = Some(EnvironmentId(7)),
        |filter| filter.verdict = Some(Verdict::TimeLimit),
        |filter| filter.problem = Some("sum".into()),
        |filter| filter.key = Some("Seat-12".into()),
        |filter| filter.search = Some("änne".into()),
    ];
    let mut all = Filter::default();
    for change in changes {
        let mut alone = Filter::default();
        change(&mut alone);
        change(&mut all);
        assert_eq!((found(&alone), found(&all)), (vec![2], vec![2]), "{alone:?}");
    }
    for (search, matches) in
        [("ABCDEF", true), ("seat-1", true), ("4711", true), ("0%", true), ("4%1", false), ("learner", false)]
    {
        assert_eq!(found(&Filter { search: Some(search.into()), ..Filter::default() }) == [2], matches, "{search}");
    }
    Ok(())
}

#[test]
fn a_file_of_a_later_format_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(FILE_NAME);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 5).unwrap();
    let before = std::fs::read(&path).unwrap();
    let error = format!("{:#}", Database::open(directory.path()).err().unwrap());
    assert!(error.contains("runs.db: it has format 5"), "{error}");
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
         INSERT INTO callbacks (seq, origin, url) VALUES (1, 'http://127.0.0.1', 'http://127.0.0.1/');
         UPDATE runs SET key = 'Seat', finished_at = 1 WHERE seq = 1;
         INSERT INTO results VALUES (1, CAST('{}' AS BLOB))",
    )?;
    drop(old);
    // The second time, the file has the new format already.
    for _ in 0..2 {
        let store = open(directory.path(), Default::default())?;
        assert_eq!(store.backlog().await?.runs.iter().map(|run| run.seq).collect::<Vec<_>>(), [2]);
        assert_eq!(store.holdings().await?, [Holding { owner: "a".into(), bytes: 2, trimmed_bytes: 0 }]);
        assert_eq!(store.pending_webhooks(1).await?[0].owner, "a");
        let by_key = Filter { search: Some("seat".into()), limit: 9, ..Filter::default() };
        assert_eq!(store.list(by_key, Vec::new()).await?[0].0, 1);
        assert_eq!(store.job(2).await?.unwrap().0, StoredJob::Request("second".into()));
        assert_eq!((store.request(1).await?, store.outcome(1).await?), (Some("first".into()), Some("{}".into())));
    }
    Ok(())
}
