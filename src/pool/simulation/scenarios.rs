//! One promise of the pool in each test, staged step by step.

use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use tokio::time::{Instant, timeout};

use super::{
    fake::{Fake, FakeLink},
    server::{Server, claim, lease, pass, put, serving, spec, status, with_image, works},
};
use crate::{
    events::Received,
    model::{Ending, Environment, EnvironmentId, EnvironmentSpec, IdleBehavior, Purpose, RunnerState},
    pool::{Access, AccessKind, Claim, EndReason, Pool, PoolError, Put},
};

#[tokio::test(start_paused = true)]
async fn a_pool_reaches_exactly_its_size_though_the_watch_opens_late() {
    let fake = Fake::new(1);
    fake.world().watch_delay = Duration::from_secs(2);
    fake.world().environments.insert(EnvironmentId(1), Environment { spec: spec(1, 7), ..Environment::default() });
    let pool = Server::start(&fake).pool;
    pass(5.0).await;
    assert_eq!(status(&pool).await.runners.idle, 7);
    assert_eq!(fake.world().calls["create"], 7);
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_removed_in_silence_is_never_leased_and_the_listing_reports_it() {
    let fake = Fake::new(1);
    let Server { pool, events, .. } = Server::start(&fake);
    put(&pool, spec(1, 2), false).await.unwrap();
    pass(5.0).await;
    let mut listener = events.subscribe(None);
    let removed = fake.world().of(1);
    let _links = fake.world().remove(&removed[0]);
    pass(35.0).await;
    let Some(Some(Received::Event(event))) = listener.next().now_or_never() else { panic!("nothing was reported") };
    assert!(
        event.json.contains(removed[0].as_str()) && event.json.contains("removed from the backend"),
        "{}",
        event.json
    );

    let _links = fake.world().remove(&removed[1]);
    assert!(!removed.contains(&lease(&pool, 0).await));
    pass(5.0).await;
    assert_eq!((status(&pool).await.runners.idle, fake.world().of(1).len()), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn a_resize_makes_or_removes_only_the_difference() {
    let (fake, pool) = serving(spec(1, 15)).await;
    let leased = lease(&pool, 0).await;
    pass(5.0).await;
    let first = fake.world().of(1);
    put(&pool, spec(1, 30), false).await.unwrap();
    pass(15.0).await;
    let grown = fake.world().of(1);
    assert!(grown.len() == 31 && first.iter().all(|id| grown.contains(id)));
    fake.world().capacity = 0;
    put(&pool, spec(1, 5), false).await.unwrap();
    pass(15.0).await;
    let shrunk = fake.world().of(1);
    assert!(shrunk.len() == 6 && shrunk.iter().all(|id| grown.contains(id)));
    assert!(works(&pool, &leased).await);
}

#[tokio::test(start_paused = true)]
async fn updates_renew_without_a_gap_and_within_twice_the_pool() {
    let (fake, pool) = serving(spec(1, 4)).await;
    for round in 1..=5 {
        let image = format!("image-{round}");
        put(&pool, with_image(&image, 4), true).await.unwrap();
        assert_eq!(status(&pool).await.available, 4);
        let id = lease(&pool, 0).await;
        assert_eq!(fake.world().sandboxes[&id].image, image);
        assert!(fake.world().most_sandboxes < 2 * 4 + round);
        pass(2.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_digest_decides_whether_an_update_drains_leases() {
    let (fake, pool) = serving(spec(1, 1)).await;
    for (digest, drains) in [(None, true), (Some("a"), true), (Some("a"), false), (Some("b"), true)] {
        let id = lease(&pool, 0).await;
        pass(11.0).await;
        fake.world().digest = digest.map(Into::into);
        assert_eq!(put(&pool, spec(1, 1), false).await, Ok(Put::Replaced));
        assert_eq!(!fake.world().sandboxes.contains_key(&id), drains, "{digest:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_draining_lease_ends_only_between_a_learners_clicks() {
    let (_, pool) = serving(spec(1, 2)).await;
    let (busy, other) = (lease(&pool, 0).await, lease(&pool, 0).await);
    for id in [&busy, &other] {
        pool.enter(id, Access::Admin, AccessKind::Reset).await.unwrap();
    }
    let execution = pool.enter(&busy, Access::Admin, AccessKind::Execution).await.unwrap();
    put(&pool, with_image("two", 2), false).await.unwrap();
    assert!(works(&pool, &other).await);
    assert_eq!(pool.enter(&other, Access::Admin, AccessKind::Reset).await.err(), Some(PoolError::RunnerGone));
    pass(60.0).await;
    drop(execution);
    pass(1.0).await;
    assert!(works(&pool, &busy).await);
    pass(11.0).await;
    assert!(!works(&pool, &busy).await);
}

#[tokio::test(start_paused = true)]
async fn a_bad_image_leaves_the_old_one_serving_and_a_good_update_outlives_its_caller() {
    let (fake, pool) = serving(spec(1, 2)).await;
    let (id, before) = (lease(&pool, 0).await, pool.environments(false).await);
    fake.world().unpullable = Some("bad".into());
    let refusal = put(&pool, with_image("bad", 2), false).await.unwrap_err();
    assert!(matches!(&refusal, PoolError::Invalid(cause) if cause.contains("manifest unknown")), "{refusal:?}");
    assert!(works(&pool, &id).await && pool.environments(true).await == before);

    assert!(timeout(Duration::from_millis(1), put(&pool, with_image("two", 2), false)).await.is_err());
    pass(30.0).await;
    assert_eq!(fake.world().sandboxes.values().map(|sandbox| sandbox.image.as_str()).collect::<Vec<_>>(), ["two"; 2]);
}

#[tokio::test(start_paused = true)]
async fn an_image_that_stops_pulling_backs_off_shows_its_cause_and_harms_no_other_pool() {
    let (fake, pool) = serving(spec(1, 1)).await;
    put(&pool, EnvironmentSpec { image: "other".into(), ..spec(2, 1) }, false).await.unwrap();
    fake.world().unpullable = Some("one".into());
    lease(&pool, 0).await;
    pass(600.0).await;
    assert!((20..50).contains(&fake.world().calls["create"]));
    assert!(status(&pool).await.reason.unwrap().contains("manifest unknown"));
    for _ in 0..3 {
        timeout(Duration::from_secs(2), pool.claim(claim(2, "lms", 0))).await.unwrap().unwrap();
    }
    fake.world().unpullable = None;
    pass(35.0).await;
    assert_eq!(status(&pool).await.available, 1);
}

#[tokio::test(start_paused = true)]
async fn rejected_runners_are_not_retried_for_ever() {
    let (fake, pool) = serving(spec(1, 1)).await;
    fake.world().rejecting = true;
    fake.world().calls.clear();
    lease(&pool, 0).await;
    pass(600.0).await;
    assert_eq!(fake.world().calls["create"], 3);
    assert!(status(&pool).await.reason.unwrap().contains("admission says no"));
    fake.world().rejecting = false;
    lease(&pool, 0).await;
}

#[tokio::test(start_paused = true)]
async fn deleting_an_environment_takes_its_held_runners_and_no_others() {
    let (fake, pool) = serving(spec(1, 2)).await;
    for id in [10, 11] {
        put(&pool, spec(id, 1), false).await.unwrap();
    }
    pool.set_idle_behavior(&lease(&pool, 0).await, IdleBehavior::Hold).await.unwrap();
    pool.delete_environment(EnvironmentId(1)).await.unwrap();
    assert_eq!([1, 10, 11].map(|id| fake.world().of(id).len()), [0, 1, 1]);
    assert_eq!(pool.claim(claim(1, "lms", 0)).await.err(), Some(PoolError::UnknownEnvironment));
}

#[tokio::test(start_paused = true)]
async fn many_pools_fill_in_turn_with_bounded_calls_and_a_claim_comes_first() {
    let fake = Fake::new(1);
    fake.world().environments =
        (1..=20).map(|id| (EnvironmentId(id), Environment { spec: spec(id, 50), ..Default::default() })).collect();
    fake.world().environments.insert(EnvironmentId(0), Environment { spec: spec(0, 0), ..Default::default() });
    let pool = Server::start(&fake).pool;
    pass(1.0).await;
    timeout(Duration::from_millis(700), pool.claim(claim(0, "lms", 0))).await.unwrap().unwrap();
    assert!(pool.statuses().await.unwrap()[1..].iter().all(|status| (5..25).contains(&status.available)));
    pass(20.0).await;
    assert!(pool.statuses().await.unwrap()[1..].iter().all(|status| status.available == 50));
    assert_eq!(fake.world().violations, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn claims_on_a_full_backend_are_served_in_order_and_then_refused_with_the_cause() {
    let (fake, pool) = serving(spec(1, 0)).await;
    fake.world().capacity = 1;
    let mut last = lease(&pool, 0).await;
    let mut claims = Vec::new();
    for _ in 0..4 {
        let pool = pool.clone();
        claims.push(tokio::spawn(async move { pool.claim(claim(1, "lms", 0)).await }));
        pass(0.1).await;
    }
    let refused = claims.pop().unwrap();
    claims.remove(1).abort();
    for claim in claims {
        pool.release(&last, Access::Admin).await.unwrap();
        last = claim.await.unwrap().unwrap().id;
    }
    assert!(
        matches!(refused.await.unwrap(), Err(PoolError::Overloaded(cause)) if cause.contains("the quota is used up"))
    );
    assert_eq!(fake.world().of(1), [last]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_gives_up_no_lease_and_costs_at_most_one_runner() {
    let (fake, pool) = serving(spec(1, 3)).await;
    let id = lease(&pool, 60).await;
    pass(5.0).await;
    let before = fake.world().of(1);
    fake.world().down = true;
    assert!(matches!(pool.claim(claim(1, "lms", 0)).await, Err(PoolError::Unreachable(_))));
    pass(600.0).await;
    assert!(pool.ready().is_err() && works(&pool, &id).await);
    fake.world().down = false;
    pass(40.0).await;
    assert!(pool.ready().is_ok() && works(&pool, &id).await);
    assert_eq!(before.iter().filter(|id| !fake.world().sandboxes.contains_key(id)).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_guard_learns_why_its_link_ended() {
    let (fake, pool) = serving(EnvironmentSpec { max_lease_time: Some(100), ..spec(1, 1) }).await;
    let oom = EndReason::Ended(Ending::OutOfMemory);
    for (timeout, reason, after) in [
        (0, EndReason::LinkBroke, 0),
        (0, oom, 0),
        (0, EndReason::Deleted, 0),
        (20, EndReason::TimedOut, 20),
        (0, EndReason::TimedOut, 100),
        (20, EndReason::Held { timed_out: true }, 20),
    ] {
        let (id, start) = (lease(&pool, timeout).await, Instant::now());
        let guard = pool.enter(&id, Access::Admin, AccessKind::Execution).await.unwrap();
        let link = guard.link().await.unwrap();
        match &reason {
            EndReason::LinkBroke => fake.world().cut_link(&id),
            EndReason::Ended(ending) => fake.world().end(&id, ending.clone()),
            EndReason::Deleted => pool.release(&id, Access::Admin).await.unwrap(),
            EndReason::TimedOut => {}
            EndReason::Held { .. } => pool.set_idle_behavior(&id, IdleBehavior::Hold).await.unwrap(),
        }
        crate::pool::agent_link::AgentLink::closed(&link).await;
        assert_eq!(
            (start.elapsed().as_secs_f64().round() as u32, guard.end_reason(&link).await),
            (after, reason.clone())
        );
        assert_eq!(works(&pool, &id).await, reason == EndReason::LinkBroke);
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_admin_destroys_a_held_runner_and_an_inspected_one_is_never_idle_again() {
    let fake = Fake::new(1);
    let server = Server::start(&fake);
    put(&server.pool, spec(1, 3), false).await.unwrap();
    pass(5.0).await;
    let [untouched, inspected, broken] = fake.world().of(1).try_into().unwrap();
    let timed_out = server.pool.clone();
    for id in [&untouched, &inspected, &broken] {
        server.pool.set_idle_behavior(id, IdleBehavior::Hold).await.unwrap();
    }
    let timed_out = lease(&timed_out, 5).await;
    server.pool.set_idle_behavior(&timed_out, IdleBehavior::Hold).await.unwrap();
    server.pool.enter(&inspected, Access::Inspect, AccessKind::Files).await.unwrap();
    fake.world().end(&broken, Ending::OutOfMemory);
    pass(60.0).await;
    server.crash().await;

    let pool = Server::start(&fake).pool;
    pass(60.0).await;
    assert_eq!((status(&pool).await.available, fake.world().of(1).len()), (3, 7));
    assert_eq!(pool.runner(&timed_out).await.unwrap().state, RunnerState::Released);
    assert!(!works(&pool, &timed_out).await);
    put(&pool, spec(1, 5), false).await.unwrap();
    for id in [&untouched, &inspected] {
        pool.set_idle_behavior(id, IdleBehavior::Run).await.unwrap();
    }
    pool.release(&broken, Access::Inspect).await.unwrap();
    pass(5.0).await;
    assert_eq!(
        [&untouched, &inspected, &broken, &timed_out].map(|id| fake.world().sandboxes.contains_key(id)),
        [true, false, false, true]
    );
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_never_boots_or_is_retiring_is_replaced() {
    let (fake, pool) = serving(spec(1, 1)).await;
    let retiring = fake.world().of(1);
    fake.world().retiring.extend(retiring.clone());
    fake.world().boot_time = Duration::from_secs(9999);
    pass(60.0).await;
    let waiting = status(&pool).await;
    assert_eq!((waiting.available, waiting.runners.booting), (1, 1));
    fake.world().boot_time = Duration::ZERO;
    pass(30.0).await;
    assert_eq!(status(&pool).await.available, 1);
    let left = fake.world().of(1);
    assert!(left.len() == 1 && left != retiring);
}

#[tokio::test(start_paused = true)]
async fn runs_leave_half_of_the_pool_to_learners_and_caps_hold() {
    let (fake, pool) = serving(EnvironmentSpec { max_runners: Some(4), ..spec(1, 4) }).await;
    let runs = (0..6).map(|_| pool.claim(Claim { purpose: Purpose::Run, ..claim(1, "grader", 0) }));
    let capped = || pool.claim(Claim { max_owned: Some(1), ..claim(1, "lms", 0) });
    let learner = async { (capped().await.is_ok(), capped().await.err()) };
    let (runs, learner) = tokio::join!(join_all(runs), learner);
    assert!(matches!(learner, (true, Some(PoolError::TooMany(_)))), "{learner:?}");
    assert_eq!((runs.iter().flatten().count(), fake.world().most_sandboxes), (3, 4));
}

#[tokio::test(start_paused = true)]
async fn a_run_gets_the_last_runner_when_no_other_can_come() {
    let (_, pool) = serving(EnvironmentSpec { max_runners: Some(2), ..spec(1, 1) }).await;
    let held = lease(&pool, 0).await;
    pool.set_idle_behavior(&held, IdleBehavior::Hold).await.unwrap();
    pool.release(&held, Access::Admin).await.unwrap();
    pool.claim(Claim { purpose: Purpose::Run, ..claim(1, "grader", 0) }).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_a_lone_claim_on_a_full_pool_with_a_runner_to_spare_delays_the_refill() {
    for (size, claims, is_delayed) in [(3, 1, true), (3, 2, false), (1, 1, false)] {
        let (_, pool) = serving(spec(1, size)).await;
        let claimed = join_all((0..claims).map(|_| lease(&pool, 0)));
        let (_, booting) = tokio::join!(claimed, async {
            pass(0.002).await;
            status(&pool).await.runners.booting
        });
        assert_eq!(booting, if is_delayed { 0 } else { claims }, "{claims} of {size}");
        pass(10.0).await;
        assert_eq!(status(&pool).await.runners.idle, size);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_keeps_a_learners_runner_and_removes_that_of_a_run() {
    let (fake, pool) = serving(spec(1, 2)).await;
    let learners = lease(&pool, 0).await;
    pool.claim(Claim { purpose: Purpose::Run, ..claim(1, "grader", 0) }).await.unwrap();
    pool.shutdown().await;
    assert_eq!(fake.world().of(1), [learners]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_loses_the_lead_stands_by_and_recovers_its_leases() {
    let (fake, pool) = serving(spec(1, 1)).await;
    let id = lease(&pool, 0).await;
    pass(5.0).await;
    fake.world().deposed.cancel();
    fake.world().calls.clear();
    pass(60.0).await;
    assert!(matches!(pool.claim(claim(1, "lms", 0)).await, Err(PoolError::Unavailable(_))));
    assert!(fake.world().calls.is_empty());
    fake.world().deposed = Default::default();
    pool.active().await;
    assert!(works(&pool, &id).await);
    pool.shutdown().await;
    assert_eq!(fake.world().of(1), [id]);
}

#[tokio::test(start_paused = true)]
async fn claims_that_wait_for_the_recovery_keep_their_order() {
    let fake = Fake::new(1);
    let spec = EnvironmentSpec { max_runners: Some(1), ..spec(1, 0) };
    fake.world().environments.insert(spec.id, Environment { spec, ..Environment::default() });
    let pool = Server::start(&fake).pool;
    let take_turn = async |pool: Pool<FakeLink>| {
        pool.release(&lease(&pool, 0).await, Access::Admin).await.unwrap();
        Instant::now()
    };
    let turns = join_all((0..10).map(|_| tokio::spawn(take_turn(pool.clone())))).await;
    let turns: Vec<_> = turns.into_iter().map(Result::unwrap).collect();
    assert!(turns.is_sorted(), "{turns:?}");
}

#[tokio::test(start_paused = true)]
async fn a_stop_while_the_lead_is_being_taken_closes_the_backend_but_a_standbys_does_not() {
    for (waited, closes) in [(0.5, Some(1)), (60.0, None)] {
        let fake = Fake::new(1);
        fake.world().deposed.cancel();
        let pool = Server::start(&fake).pool;
        pass(waited).await;
        fake.world().deposed = Default::default();
        pool.shutdown().await;
        assert_eq!(fake.world().calls.get("close").copied(), closes, "after {waited} s");
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_ends_a_lease_that_was_just_in_use_unless_an_upload_has_just_begun_a_click() {
    let (_, pool) = serving(spec(1, 3)).await;
    let (shell, earlier, click) = (lease(&pool, 0).await, lease(&pool, 0).await, lease(&pool, 0).await);
    pool.enter(&earlier, Access::Admin, AccessKind::Reset).await.unwrap();
    pass(11.0).await;
    pool.enter(&click, Access::Admin, AccessKind::Upload).await.unwrap();
    for id in [&shell, &earlier, &click] {
        pool.enter(id, Access::Admin, AccessKind::Execution).await.unwrap();
    }
    put(&pool, with_image("two", 3), false).await.unwrap();
    assert_eq!(
        [works(&pool, &shell).await, works(&pool, &earlier).await, works(&pool, &click).await],
        [false, false, true]
    );
}

#[tokio::test(start_paused = true)]
async fn a_dead_servers_late_delete_spares_the_runner_that_the_next_one_has_leased() {
    for marks_before_delete in [false, true] {
        let fake = Fake::new(1);
        fake.world().marks_before_delete = marks_before_delete;
        let server = Server::start(&fake);
        put(&server.pool, spec(1, 1), false).await.unwrap();
        pass(5.0).await;
        let [idle] = fake.world().of(1).try_into().unwrap();
        fake.world().delete_delay = Some(Duration::from_secs(20));
        assert!(timeout(Duration::from_secs(1), server.pool.release(&idle, Access::Inspect)).await.is_err());
        server.crash().await;

        fake.world().delete_delay = None;
        let pool = Server::start(&fake).pool;
        pass(2.0).await;
        assert_eq!(lease(&pool, 0).await, idle);
        pass(60.0).await;
        assert!(works(&pool, &idle).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_is_called_off_when_another_server_has_leased_the_runner_but_an_admins_is_not() {
    for by_admin in [false, true] {
        let (fake, pool) = serving(spec(1, 1)).await;
        fake.world().mute = true;
        let other = Server::start(&fake);
        pass(2.0).await;
        let id = lease(&other.pool, 0).await;
        other.crash().await;
        if by_admin {
            pool.release(&id, Access::Inspect).await.unwrap();
        } else {
            put(&pool, spec(1, 0), true).await.unwrap();
        }
        pass(5.0).await;
        assert_eq!((works(&pool, &id).await, fake.world().sandboxes.contains_key(&id)), (!by_admin, !by_admin));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_was_cut_off_ends_no_lease_before_it_can_know_that_it_still_leads() {
    let (fake, pool) = serving(spec(1, 1)).await;
    let id = lease(&pool, 60).await;
    pass(5.0).await;
    fake.world().down = true;
    pass(600.0).await;
    fake.world().down = false;
    pass(15.0).await;
    assert!(pool.ready().is_ok() && fake.world().sandboxes.contains_key(&id));
    pass(15.0).await;
    assert!(!fake.world().sandboxes.contains_key(&id));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_was_frozen_ends_no_lease_before_it_can_know_that_it_still_leads() {
    let (fake, pool) = serving(spec(1, 1)).await;
    let id = lease(&pool, 60).await;
    pass(5.0).await;
    tokio::time::advance(Duration::from_secs(600)).await;
    pass(15.0).await;
    assert!(fake.world().sandboxes.contains_key(&id));
    pass(10.0).await;
    assert!(!fake.world().sandboxes.contains_key(&id));
}

#[tokio::test(start_paused = true)]
async fn statistics_just_after_a_restart_show_the_pool_that_was_found_or_is_made_anew() {
    for keeps_runners in [true, false] {
        let fake = Fake::new(1);
        let server = Server::start(&fake);
        put(&server.pool, spec(1, 4), false).await.unwrap();
        pass(5.0).await;
        server.crash().await;
        if keeps_runners {
            fake.world().connect_delay = Duration::from_secs(10);
        } else {
            fake.world().sandboxes.clear();
        }
        let pool = Server::start(&fake).pool;
        assert_eq!(pool.statistics().await.unwrap()[0].available, 4, "{keeps_runners}");
    }
}

#[tokio::test(start_paused = true)]
async fn statistics_wait_only_briefly_for_a_pool_that_does_not_fill() {
    let fake = Fake::new(1);
    fake.world().environments.insert(EnvironmentId(1), Environment { spec: spec(1, 2), ..Environment::default() });
    fake.world().boot_time = Duration::from_secs(9999);
    let pool = Server::start(&fake).pool;
    assert_eq!(timeout(Duration::from_secs(4), pool.statistics()).await.unwrap().unwrap()[0].available, 0);
}

/// Of 300 claims at random times in a minute, with runners that boot in 2 s, those that did not wait.
async fn exam(max_pool_size: Option<u32>, seed: u64) -> usize {
    let fake = Fake::new(seed);
    fake.world().boot_time = Duration::from_secs(2);
    let pool = Server::start(&fake).pool;
    put(&pool, EnvironmentSpec { max_pool_size, ..spec(1, 5) }, false).await.unwrap();
    pass(10.0).await;
    let mut rng = fastrand::Rng::with_seed(seed);
    let learners = (0..300).map(|_| rng.f64() * 60.0).map(async |arrival| {
        pass(arrival).await;
        let start = Instant::now();
        lease(&pool, 0).await;
        start.elapsed() < Duration::from_millis(100)
    });
    let prompt = join_all(learners).await.into_iter().filter(|prompt| *prompt).count();
    pass(130.0).await;
    assert_eq!(status(&pool).await.runners.idle, 5, "the pool shrinks back when it is quiet");
    prompt
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_follows_demand_spares_95_percent_of_an_exam_the_wait() {
    for seed in 0..5 {
        let (following, fixed) = (exam(Some(100), seed).await, exam(None, seed).await);
        println!("claims of 300 that did not wait: {following} with maxPoolSize 100, {fixed} with a fixed pool");
        assert!(following >= 285 && fixed < 100, "{following} and {fixed}");
    }
}
