//! Turns Nomad's event stream into hints.
//!
//! The stream of nomad-client-rs hides heartbeats, so it could not tell a dead connection from a quiet one.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use nomad_client_rs::{
    allocation::AllocationListStub as Allocation,
    event::{Evaluation, EventType},
};
use reqwest::Method;
use serde::Deserialize;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{
    client::{Client, REQUEST_TIMEOUT, with_timeout},
    error::Result,
    layout, phase,
};
use crate::{backend::Hint, model::RunnerId};

/// Nomad sends a heartbeat every 30 s, whatever its manual says.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(45);
/// One line holds all the events of a Raft entry, such as every allocation of a lost node.
const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Line {
    events: Option<Vec<Event>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    r#type: EventType,
    key: String,
    payload: Payload,
}

/// The parts of a payload that hints need. The library's model would parse every job in full.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Payload {
    allocation: Option<Allocation>,
    evaluation: Option<Evaluation>,
    job: Option<JobState>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct JobState {
    status: Option<String>,
    stop: Option<bool>,
}

/// Streams hints for what happens after the Raft index `index`.
pub async fn watch(client: &Client, index: u64) -> Result<BoxStream<'static, Hint>> {
    let topics = ["Job", "Allocation", "Evaluation"].map(|topic| ("topic", topic));
    let request = client.request(Method::GET, "event/stream").query(&topics).query(&[("index", index.max(1))]);
    let response = with_timeout(REQUEST_TIMEOUT, client.send(request)).await?;
    Ok(hints(response.bytes_stream().map_err(io::Error::other)).boxed())
}

fn hints(bytes: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> impl Stream<Item = Hint> {
    let lines = FramedRead::new(StreamReader::new(bytes.boxed()), LinesCodec::new_with_max_length(MAX_LINE_BYTES));
    let batches = stream::unfold(lines, |mut lines| async move {
        let cause = match tokio::time::timeout(HEARTBEAT_TIMEOUT, lines.next()).await {
            Ok(Some(Ok(line))) => match serde_json::from_str::<Line>(&line) {
                Ok(line) => return Some((stream::iter(line.events.into_iter().flatten().filter_map(hint)), lines)),
                // Nomad reports an error, such as an expired token, as plain text.
                Err(error) => format!("{error} in {line:.200}"),
            },
            Ok(Some(Err(error))) => error.to_string(),
            Ok(None) => "it was closed".into(),
            Err(_) => format!("no heartbeat for {} s", HEARTBEAT_TIMEOUT.as_secs()),
        };
        tracing::warn!(cause, "Nomad's event stream ended");
        None
    });
    batches.flatten()
}

/// Gives the hint for an event. Each hint costs calls, so the echoes of our own registrations give none.
fn hint(event: Event) -> Option<Hint> {
    let Payload { allocation, evaluation, job } = event.payload;
    if let Some(allocation) = allocation.filter(phase::is_sandbox) {
        let id = allocation.job_id.as_ref()?.parse().ok()?;
        let is_news = phase::is_over(&allocation) || event.r#type != EventType::PlanResult;
        return is_news.then_some(Hint::Changed(id));
    }
    if let Some(evaluation) = evaluation {
        let id = evaluation.job_id?.parse().ok()?;
        let found_no_node = evaluation.failed_tg_allocs.is_some_and(|failed| !failed.is_empty());
        return found_no_node.then_some(Hint::Changed(id));
    }
    let job = job?;
    let is_removed =
        job.stop == Some(true) || matches!(event.r#type, EventType::JobDeregistered | EventType::JobBatchDeregistered);
    if layout::template_id(&event.key).is_some() {
        // A listing revives a dead template.
        let has_died = !is_removed && job.status.as_deref() == Some("dead");
        return has_died.then_some(Hint::Relist);
    }
    let id: RunnerId = event.key.parse().ok()?;
    is_removed.then_some(Hint::Changed(id))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    crate::fuzz::target!(fuzzed_streams_give_hints_until_they_end);
    fn fuzzed_streams_give_hints_until_they_end() -> crate::fuzz::Target {
        let id = RunnerId::trial(uuid::Uuid::nil());
        let event = |payload| json!({"Type": "AllocationUpdated", "Key": id, "Payload": payload});
        let events = [
            event(json!({"Allocation": {"JobID": id, "TaskGroup": layout::GROUP}})),
            event(json!({"Evaluation": {"JobID": id, "FailedTGAllocs": {"a": {}}}})),
            event(json!({"Job": {"Stop": true}})),
        ];
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        crate::fuzz::bytes(2000, &[format!("{{}}\n{}\n", json!({"Events": events}))], move |bytes| {
            let chunks: Vec<_> = bytes.chunks(100).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
            runtime.block_on(hints(stream::iter(chunks)).count()) > 0
        })
    }

    #[tokio::test(start_paused = true)]
    async fn heartbeats_keep_the_stream_open_and_silence_ends_it() {
        let id = RunnerId::trial(uuid::Uuid::nil());
        let event = json!({"Events": [{"Type": "JobDeregistered", "Key": id, "Payload": {"Job": {}}}]}).to_string();
        let (first, second) = event.split_at(20);
        let chunks = ["{}\n".to_owned(), "{}\n".into(), format!("{{}}\n{first}"), format!("{second}\n")];
        let slowly = stream::iter(chunks).then(|chunk| async move {
            tokio::time::sleep(Duration::from_secs(30)).await;
            Ok(Bytes::from(chunk))
        });
        let started = tokio::time::Instant::now();
        assert_eq!(hints(slowly.chain(stream::pending())).collect::<Vec<_>>().await, [Hint::Changed(id)]);
        assert_eq!(started.elapsed(), Duration::from_secs(120) + HEARTBEAT_TIMEOUT);
    }
}
