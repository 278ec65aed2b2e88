//! What updates find out about languages, and how the pool follows an image that changes in place.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{
    fake::{Fake, FakeLink},
    server::{Server, claim, lease, pass, put, serving, spec, works},
};
use crate::{
    model::{EnvironmentId, EnvironmentSpec},
    pool::{Access, AccessKind, Pool, PoolError},
};

fn with_languages(ids: &[&str], size: u32) -> EnvironmentSpec {
    EnvironmentSpec { languages: Some(ids.iter().map(|id| id.to_string()).collect()), ..spec(1, size) }
}

/// Changes the image: it gets this digest, and has these lines of an id and a version.
fn install(fake: &Fake, digest: Option<&str>, languages: &str) {
    let mut world = fake.world();
    world.digest = digest.map(Into::into);
    world.installed = languages.into();
}

async fn versions(pool: &Pool<FakeLink>) -> Vec<String> {
    let environment = pool.stored_environment(EnvironmentId(1)).await.unwrap();
    environment.pin.languages.iter().map(|(id, version)| format!("{id} {version}")).collect()
}

#[tokio::test(start_paused = true)]
async fn versions_follow_the_list_and_the_digest_and_survive_a_restart() {
    let fake = Fake::new(1);
    install(&fake, Some("a"), "c 12.2\npython 3.11");
    let server = Server::start(&fake);
    put(&server.pool, with_languages(&["python"], 1), false).await.unwrap();
    assert_eq!(versions(&server.pool).await, ["python 3.11"]);

    let id = lease(&server.pool, 0).await;
    put(&server.pool, with_languages(&["*"], 1), false).await.unwrap();
    assert_eq!(versions(&server.pool).await, ["c 12.2", "python 3.11"]);
    assert!(works(&server.pool, &id).await, "a change of languages alone ends no lease");

    install(&fake, Some("b"), "go 1.19\npython 3.13");
    put(&server.pool, with_languages(&["*"], 2), false).await.unwrap();
    pass(5.0).await;
    server.crash().await;
    fake.world().calls.clear();
    let pool = Server::start(&fake).pool;
    assert_eq!(versions(&pool).await, ["go 1.19", "python 3.13"]);
    assert_eq!(fake.world().calls.get("create"), None);

    put(&pool, spec(1, 2), false).await.unwrap();
    assert_eq!(versions(&pool).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_or_unknown_language_is_refused_whether_or_not_the_digest_is_known() {
    for digest in [Some("a"), None] {
        let (fake, pool) = serving(spec(1, 1)).await;
        install(&fake, digest, "python 3.11");
        put(&pool, with_languages(&["python"], 1), false).await.unwrap();
        for (ids, words) in
            [(["python", "go"], "lacks go ("), (["*", "go"], "lacks go ("), (["python", "cobol"], "c, go, python")]
        {
            let refusal = put(&pool, with_languages(&ids, 1), false).await.unwrap_err();
            assert!(matches!(&refusal, PoolError::Invalid(cause) if cause.contains(words)), "{refusal:?}");
        }
        assert_eq!(versions(&pool).await, ["python 3.11"]);

        fake.world().capacity = 0;
        put(&pool, with_languages(&["python"], 0), false).await.unwrap();
        assert_eq!(versions(&pool).await, ["python 3.11"], "a resize needs no trial, and keeps the versions");
    }
}

#[tokio::test(start_paused = true)]
async fn claims_after_the_image_changed_in_place_share_one_update_and_leases_stay() {
    let (fake, pool) = serving(spec(1, 3)).await;
    install(&fake, Some("a"), "c 12.2\npython 3.11");
    put(&pool, with_languages(&["*", "c"], 3), false).await.unwrap();
    let id = lease(&pool, 0).await;
    pass(5.0).await;

    fake.world().changes_in_place = true;
    install(&fake, Some("b"), "go 1.19\npython 3.11");
    let stale = fake.world().of(1);
    fake.world().calls.clear();
    let arrivals = [0.0, 0.3, 0.7, 0.9, 1.1].map(async |arrival| {
        pass(arrival).await;
        pool.claim(claim(1, "lms", 0)).await.unwrap()
    });
    for claimed in join_all(arrivals).await {
        assert!(!stale.contains(&claimed.id) && claimed.environment.pin.digest.as_deref() == Some("b"));
    }
    assert_eq!(fake.world().calls["resolve"], 1);
    assert_eq!(versions(&pool).await, ["go 1.19", "python 3.11"]);
    pass(60.0).await;
    assert!(works(&pool, &id).await);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_neither_stops_an_admins_drain_nor_widens_it() {
    let (fake, pool) = serving(spec(1, 2)).await;
    let busy = lease(&pool, 0).await;
    let execution = pool.enter(&busy, Access::Admin, AccessKind::Execution).await.unwrap();
    install(&fake, Some("a"), "");
    put(&pool, spec(1, 2), false).await.unwrap();
    let later = lease(&pool, 0).await;

    fake.world().changes_in_place = true;
    install(&fake, Some("b"), "");
    assert_eq!(pool.claim(claim(1, "lms", 0)).await.unwrap().environment.pin.digest.as_deref(), Some("b"));
    drop(execution);
    pass(60.0).await;
    assert!(!works(&pool, &busy).await && works(&pool, &later).await);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_fails_leaves_the_former_runners_serving_and_is_tried_again() {
    let (fake, pool) = serving(spec(1, 3)).await;
    fake.world().changes_in_place = true;
    fake.world().unpullable = Some("one".into());
    install(&fake, Some("b"), "");
    lease(&pool, 0).await;
    for pause in [1.0, 40.0] {
        pass(pause).await;
        timeout(Duration::from_millis(200), lease(&pool, 0)).await.unwrap();
    }
    pass(40.0).await;
    fake.world().unpullable = None;
    pool.stored_environments().await.unwrap();
    pass(20.0).await;
    assert_eq!(pool.status(EnvironmentId(1)).await.unwrap().digest.as_deref(), Some("b"));
}

#[tokio::test(start_paused = true)]
async fn an_edit_in_the_backend_has_the_languages_found_again() {
    let (fake, pool) = serving(spec(1, 1)).await;
    install(&fake, None, "go 1.19");
    fake.world().environments.get_mut(&EnvironmentId(1)).unwrap().spec.languages = Some(vec!["go".into()]);
    pool.environments(true).await.unwrap();
    assert_eq!(versions(&pool).await, ["go 1.19"]);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_counts_the_leases_that_are_too_old_or_would_drain_for_want_of_a_digest() {
    let (_, pool) = serving(spec(1, 2)).await;
    let old = lease(&pool, 0).await;
    pass(100.0).await;
    let young = lease(&pool, 0).await;
    let ends = async |spec| pool.preview_environment(EnvironmentId(1), false, |_| Ok(spec)).await.unwrap().ends_leases;
    let limited = EnvironmentSpec { max_lease_time: Some(50), ..spec(1, 2) };
    assert_eq!([ends(spec(1, 2)).await, ends(spec(1, 3)).await, ends(limited.clone()).await], [2, 0, 1]);

    put(&pool, limited, false).await.unwrap();
    assert_eq!([works(&pool, &old).await, works(&pool, &young).await], [false, true]);
}
