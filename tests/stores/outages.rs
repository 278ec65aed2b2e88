//! A database or a blob store that is away, silent, or loses an answer.

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    course::{
        LARGE, assert_solvable, client, echo_problem, on_database, ready, started, submit_once, unready, workspace,
    },
    grading::{Grading, gate, request},
    proxy::Proxy,
    support::{Server, Stores, eventually, in_time},
};

#[tokio::test]
async fn while_the_database_or_s3_is_away_leases_go_on_new_runs_are_refused_and_nothing_is_lost() {
    let stores = Stores::start();
    let server = started(Server::with().stores(&stores)).await;
    let (lms, former) = (client(&server, "lms").await, client(&server, "former").await);
    server.delete("/tokens/former").await.expect(204);
    lms.put("/problems/echo", echo_problem("e")).await.expect(201);

    for (away, words) in [("postgres", "the database is out of service"), ("s3", "the blob store is out of service")] {
        let id = lms.submit(json!({"command": format!("{}; yes | head -c {LARGE}", gate("go"))})).await;
        let grading = server.runner(&server.busy_runner(0).await);
        let lease = lms.claim_with(workspace()).await;
        stores.stop(away);
        unready(&server, words).await;
        lms.post("/runs", request(json!({}))).await.expect_error(503, words);
        lms.put("/problems/other", echo_problem("o")).await.expect_error(503, words);
        lms.post("/runs", json!({"problem": "echo", "language": "bash", "source": ""})).await.expect_error(503, words);
        former.get("/whoami").await.expect(401);
        lease.sh(&format!("echo {away} >>text")).await;
        let fresh = lms.claim(0).await;
        assert_eq!(fresh.sh("echo hi").await, "hi\n");
        fresh.delete().await.expect(204);
        grading.upload("gate-go", "").await;
        eventually("its case has ended", async || grading.is_gone().await).await;

        // The lease's last save waits for the store.
        let back = async {
            eventually("the lease has ended", async || lease.is_gone().await).await;
            stores.start_again(away);
        };
        tokio::join!(lease.delete(), back).0.expect(204);
        ready(&server).await;
        let run = lms.ended(&id).await;
        assert_eq!((run["cases"][0]["stdout"].as_str().map(str::len), &run["attempts"]), (Some(LARGE), &json!(1)));
    }
    assert_eq!(lms.listed("").await.len(), 2);
    assert_eq!(lms.claim_with(workspace()).await.read("text").await, "postgres\ns3\n");
    assert_solvable(&lms, "echo").await;
    assert_eq!(server.sql("SELECT term FROM leader"), "1");
}

#[tokio::test]
async fn a_silent_database_is_noticed_and_deposes_nobody() {
    let options = on_database().env("TIDEPOOL_DATABASE_TIMEOUT", "4s").env("TIDEPOOL_DATABASE_LEASE_TIME", "6s");
    let mut server = options.prepare();
    let proxy = Proxy::before(&mut server);
    server.start_again().await;
    server.put_environment(0, json!({})).await;
    let (standby, lease) = (server.standby_elsewhere().await, server.claim(0).await);
    unready(&standby, "another one leads the database").await;
    proxy.set_silent(true);
    submit_once(&server, "lost").await.expect(503);
    server.post("/runs", request(json!({}))).await.expect(503);
    unready(&server, "the database is out of service").await;
    unready(&standby, "the database is out of service").await;
    // The heartbeat must have stood still for longer than the lease.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(lease.sh("echo hi").await, "hi\n");

    proxy.set_silent(false);
    ready(&server).await;
    unready(&standby, "another one leads the database").await;
    assert_eq!((server.listed("").await.len(), lease.sh("echo hi").await), (0, "hi\n".into()));
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_doubles_no_run_revives_no_token_and_frees_no_data() {
    let mut server = on_database().prepare();
    let proxy = Proxy::before(&mut server);
    server.start_again().await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;

    proxy.lose_the_answer_to_the_commit_of("unanswered");
    submit_once(&server, "unanswered").await.expect(503);
    let accepted = async || Some(submit_once(&server, "unanswered").await).filter(|reply| reply.status != 503);
    let id = eventually("its repetition is accepted", accepted).await.expect(202)["id"].as_str().unwrap().to_owned();
    assert_eq!(server.ended(&id).await["verdict"], "ok");
    assert_eq!(server.listed("").await, [id]);

    // These words are only in the stored result.
    proxy.lose_the_answer_to_the_commit_of("printed-42");
    let run = server.ended(&server.submit(json!({"command": "echo printed-$((6 * 7))"})).await).await;
    assert_eq!((&run["cases"][0]["stdout"], &run["attempts"]), (&json!("printed-42\n"), &json!(1)));
    server.logged(&["in service again"]).await;

    let (_, former) = (client(&server, "remaining").await, client(&server, "former").await);
    proxy.lose_the_answer_to_the_commit_of("remaining");
    server.delete("/tokens/former").await.expect(503);
    client(&server, "later").await;
    former.get("/whoami").await.expect(401);

    server.put("/problems/echo-problem", echo_problem("a")).await.expect(201);
    proxy.lose_the_answer_to_the_commit_of("echo-problem");
    server.put("/problems/echo-problem", echo_problem("b")).await.expect(503);
    eventually("a sweep has passed", async || server.blobs("problems").len() == 2).await;
    server.restart().await;
    assert!(server.get("/problems/echo-problem/cases/1/stdin").await.text().starts_with('b'));
    ready(&server).await;
    assert_solvable(&server, "echo-problem").await;
}

#[tokio::test]
async fn a_cancellation_whose_answer_is_lost_does_not_queue_its_run_again() {
    let mut server = on_database().prepare();
    let proxy = Proxy::before(&mut server);
    server.start_again().await;
    server.put_environment(0, json!({})).await;
    server.set_queue(false).await;
    let id = server.submit(json!({})).await;

    proxy.lose_the_answer_to_the_commit_of("cancelled");
    server.delete(&format!("/runs/{id}")).await.expect(503);
    ready(&server).await;
    eventually("no run waits", async || server.get("/queue").await.expect(200)["ready"] == 0).await;
    assert_eq!(server.ended(&id).await["status"], "cancelled");
}

#[tokio::test]
async fn a_judge0_batch_that_does_not_fit_is_taken_back_although_its_client_hangs_up() {
    let server = started(on_database().env("TIDEPOOL_DATABASE_TIMEOUT", "100s")).await;
    server.set_queue(false).await;
    let token = server.post("/tokens", json!({"name": "capped", "maxQueuedRuns": 2})).await.expect(200);
    // Holds each new run up until `opened` is used. Other transactions see a sequence change at once.
    server.sql(
        "CREATE SEQUENCE reached; CREATE SEQUENCE opened;
         CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM nextval('reached');
             WHILE NOT (SELECT is_called FROM opened) LOOP PERFORM pg_sleep(0.02); END LOOP;
             RETURN NEW;
         END $$;
         CREATE TRIGGER gate BEFORE INSERT ON runs FOR EACH ROW EXECUTE FUNCTION gate()",
    );
    let mut events = server.events(None).await;

    let body = json!({"submissions": vec![json!({"language_id": 46, "source_code": "true"}); 3]}).to_string();
    let (address, key, length) = (server.address(), token["token"].as_str().unwrap(), body.len());
    let batch = format!(
        "POST /judge0/submissions/batch HTTP/1.1\r\nHost: {address}\r\nX-Auth-Token: {key}\r\n\
         Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    let mut connection = TcpStream::connect(&address).await.unwrap();
    connection.write_all(batch.as_bytes()).await.unwrap();
    eventually("a run is being stored", async || server.sql("SELECT is_called FROM reached") == "t").await;
    connection.shutdown().await.unwrap();
    // A reset tells as well as a close that the server has given the request up.
    drop(in_time("the connection's end", connection.read_to_end(&mut Vec::new())).await);

    server.sql("SELECT nextval('opened')");
    for _ in 0..2 {
        events.find("a run is taken back", |data| data["status"] == "cancelled").await;
    }
    eventually("no run is left", async || server.listed("").await.is_empty()).await;
}
