//! Judge0's statistics, of the calling token's own submissions.

use std::{cmp::Reverse, collections::BTreeMap};

use actix_web::web::{self, Json};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::result::{Status, date};
use crate::{
    api::{ApiError, State, dialects::access::Client},
    model::run::Dialect,
    runs::Tally,
};

const DAY_SECONDS: i64 = 86_400;
/// Counting reads every submission of a token. If that took longer than `QUICK`, the result is kept for `CACHE_TIME`.
const QUICK: SignedDuration = SignedDuration::from_millis(250);
const CACHE_TIME: SignedDuration = SignedDuration::from_mins(10);

/// Each token's last statistics, with the time until which they are shown. Only one token is counted at a time.
static CACHE: Mutex<BTreeMap<String, (Timestamp, Value)>> = Mutex::const_new(BTreeMap::new());

pub async fn get(client: Client, state: web::Data<State>) -> Result<Json<Value>, ApiError> {
    let mut cache = CACHE.lock().await;
    let started = Timestamp::now();
    cache.retain(|_, (until, _)| *until > started);
    if let Some((_, statistics)) = cache.get(&client.name) {
        return Ok(Json(statistics.clone()));
    }
    let tallies = state.runs.dialect_tallies(Dialect::Judge0, &client.name).await?;
    let until = if Timestamp::now().duration_since(started) > QUICK { started + CACHE_TIME } else { started };
    let statistics = summarize(&tallies, started, until);
    cache.insert(client.name.clone(), (until, statistics.clone()));
    Ok(Json(statistics))
}

fn summarize(tallies: &[Tally], now: Timestamp, cached_until: Timestamp) -> Value {
    let today = now.as_second() / DAY_SECONDS;
    let count_on = |day| tallies.iter().filter(|tally| tally.day == day).map(|tally| tally.count).sum::<u64>();
    let name_of = |day| Timestamp::from_second(day * DAY_SECONDS).unwrap_or_default().strftime("%F").to_string();
    let days: BTreeMap<_, _> = (today - 30..today).map(|day| (name_of(day), count_on(day))).collect();
    let language =
        |tally: &Tally| serde_json::from_str::<Value>(&tally.metadata).unwrap_or_default()["language"].clone();
    let status = |tally: &Tally| {
        let status = Status::of(tally.status, tally.verdict);
        json!({"id": status.0, "name": status.description()})
    };
    let bytes: u64 = tallies.iter().map(|tally| tally.bytes).sum();
    json!({
        "created_at": date(now),
        "cached_until": date(cached_until),
        "submissions": {
            "total": tallies.iter().map(|tally| tally.count).sum::<u64>(),
            "today": count_on(today),
            "last_30_days": days,
        },
        "languages": ranked(tallies, "language", language),
        "statuses": ranked(tallies, "status", status),
        "database": {"size_pretty": format!("{} kB", bytes.div_ceil(1024)), "size_in_bytes": bytes},
    })
}

/// Counts the submissions by the `id` of what `group` gives, the largest count first.
fn ranked(tallies: &[Tally], key: &str, group: impl Fn(&Tally) -> Value) -> Vec<Value> {
    let mut groups = BTreeMap::new();
    for tally in tallies {
        let group = group(tally);
        groups.entry(group["id"].as_u64()).or_insert((group, 0)).1 += tally.count;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|(_, count)| Reverse(*count));
    groups.into_iter().map(|(group, count)| json!({key: group, "count": count})).collect()
}
