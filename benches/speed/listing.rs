//! A page of the list of runs among 100,000, against the same page among 1,000, for every filter of the console.

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    measure::{Scale, in_turns, server_with, timed},
    report::{Figure, Report, Target},
    support::Server,
};

/// As in the console.
const PAGE_SIZE: usize = 50;
const PROBLEMS: usize = 8;
/// The oldest runs, which alone have the rare values.
const RARE_RUNS: usize = 5;
const GIVEN_NAMES: [&str; 10] = ["Maria", "José", "Wei", "Anna", "David", "Fatima", "Ivan", "Noah", "Aisha", "Kenji"];
const SYLLABLES: [&str; 10] = ["an", "ber", "cho", "dal", "er", "fu", "gar", "hol", "ins", "son"];

/// What a page holds among 1,000 runs and among 100,000 alike, so that both responses have the same size.
#[derive(Clone, Copy, Debug)]
enum Holds {
    Full,
    Few,
    Nothing,
}

/// One of 1,000 students. Each family name goes with one given name.
fn student(number: usize) -> String {
    let syllable = |place: usize| SYLLABLES[number / place % 10];
    format!("{} {}{}{}", GIVEN_NAMES[number % 10], syllable(100), syllable(10), syllable(1))
}

/// A server with `count` ended runs, and the id of the oldest. Grading so many would take ten minutes, so they are
/// submitted to a paused queue, and one statement then gives them their results.
async fn filled(count: usize) -> (Server, String) {
    let mut server = server_with(json!({})).await;
    server.put("/queue", json!({"enabled": false})).await.expect(204);
    for environment in [1, 2] {
        server.put_environment(environment, json!({})).await;
    }
    let problems = (0..PROBLEMS).map(|number| (format!("p{number}"), number % 2)).chain([("rare".into(), 2)]);
    for (id, environment) in problems {
        let problem = json!({"executionEnvironmentId": environment, "command": "true", "expectedOutput": ""});
        server.put(&format!("/problems/{id}"), problem).await.expect(201);
    }
    let submit = async |problem: String, student: String, number: usize| {
        let metadata = json!({"student": student, "course": "cs101", "submission": 7_000_000 + number});
        let run = server.post("/runs", json!({"problem": problem, "key": student, "metadata": metadata})).await;
        run.expect(202)["id"].as_str().unwrap().to_owned()
    };
    let mut rare = Vec::new();
    for number in 0..RARE_RUNS {
        rare.push(submit("rare".into(), "Émilie du Châtelet 李明".into(), number).await);
    }
    // Every student hands in all problems in turn, except that nobody called Kenji gets to `p7`.
    let usual = |number: usize| {
        let problem = (number / 10 + number / 1000) % (PROBLEMS - usize::from(number % 10 == 9));
        submit(format!("p{problem}"), student(number % 1000), number)
    };
    stream::iter(RARE_RUNS..count).map(usual).buffered(64).for_each(async |_| ()).await;

    server.stop().await;
    // Nobody gets `p0` wrong. One run in 97 has failed, and has been retried.
    let results = format!(
        "UPDATE runs SET started_at = queued_at, finished_at = queued_at + 100, attempts = 1,
            status = CASE WHEN seq % 97 = 0 THEN 'failed' ELSE 'done' END,
            retried_as = CASE WHEN seq % 97 = 0 THEN id END,
            score = 1, max_score = 1,
            verdict = CASE WHEN seq <= {RARE_RUNS} THEN 'memory_limit' WHEN seq % 97 = 0 THEN NULL
                WHEN problem <> 'p0' AND seq % 3 > 0 THEN 'wrong_answer' ELSE 'ok' END"
    );
    if server.store_variables().is_empty() {
        rusqlite::Connection::open(server.data_dir().join("runs.db")).unwrap().execute_batch(&results).unwrap();
    } else {
        server.sql(&results);
        // Autovacuum would do the same within a minute.
        server.sql("VACUUM ANALYZE runs, search");
    }
    server.start_again().await;
    (server, rare.swap_remove(0))
}

pub async fn listing(scale: Scale, report: &mut Report) {
    use Holds::*;
    // With fewer than 1,000 runs, no page would be full.
    let counts = [scale.of(100_000), 1000];
    let [(many, many_oldest), (few, few_oldest)] = [filled(counts[0]).await, filled(counts[1]).await];
    for (filters, holds) in [
        ("", Full),
        ("cursor=200", Full),
        ("verdict=wrong_answer", Full),
        ("verdict=memory_limit", Few),
        ("verdict=time_limit", Nothing),
        ("status=done", Full),
        ("status=failed", Nothing),
        ("status=queued", Nothing),
        ("status=running", Nothing),
        ("problem=p1", Full),
        ("problem=rare", Few),
        ("problem=none", Nothing),
        ("executionEnvironmentId=1", Full),
        ("executionEnvironmentId=2", Few),
        ("executionEnvironmentId=9", Nothing),
        ("search=maria", Full),
        ("search=a", Full),
        ("search=émilie du", Few),
        ("search=李明", Few),
        ("search=ID", Few),
        ("search=nobody", Nothing),
        ("search=zq", Nothing),
        ("search=maria ananber", Nothing),
        ("search=7000000123", Nothing),
        ("problem=p1&verdict=wrong_answer", Full),
        ("problem=p0&verdict=wrong_answer", Nothing),
        ("problem=p0&executionEnvironmentId=1", Nothing),
        ("problem=p1&status=cancelled", Nothing),
        ("executionEnvironmentId=0&verdict=memory_limit", Nothing),
        ("search=cs101&verdict=memory_limit", Few),
        ("search=maria&verdict=wrong_answer", Full),
        ("search=émilie&verdict=ok&problem=p1&executionEnvironmentId=1&status=done", Nothing),
        ("search=kenji sonsonson&problem=p7", Nothing),
    ] {
        let list = async |server: &Server, oldest: &str| {
            let filters = filters.replace("ID", &oldest[oldest.len() - 8..]);
            let (took, reply) = timed(server.get(&format!("/runs?limit={PAGE_SIZE}&{filters}"))).await;
            let rows = reply.expect(200)["runs"].as_array().unwrap().len();
            let allowed = match holds {
                Full => PAGE_SIZE..=PAGE_SIZE,
                Few => 1..=RARE_RUNS,
                Nothing => 0..=0,
            };
            assert!(allowed.contains(&rows), "{filters} gives {rows} runs");
            took
        };
        let (ours, baseline) =
            in_turns(scale.of(200), async || list(&many, &many_oldest).await, async || list(&few, &few_oldest).await)
                .await;
        let page = format!("{holds:?}").to_lowercase();
        let ours = Figure::median(format!("`GET /runs?{filters}` ({page}) among {}", counts[0]), &ours);
        report.ratio(ours, Figure::median(format!("among {}", counts[1]), &baseline), Target::AtMost(2.0));
    }
}
