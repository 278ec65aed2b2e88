//! The history of what happened, which subscribers read at their own pace.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::watch;

/// One thing that happened.
#[derive(Debug)]
pub struct Event {
    /// Rises by one with each event, and jumps ahead at a restart.
    pub id: u64,
    /// `runner`, `execution`, `run`, `eviction`, `workspace` or `environment`.
    pub kind: &'static str,
    pub audience: Audience,
    /// One line of JSON: an object with `type`, `at` and the fields that were published.
    pub json: String,
}

/// Who sees an event, besides admins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Audience {
    Admins,
    /// The token with this name.
    Owner(String),
    Everyone,
}

impl Audience {
    /// Returns the audience for something that may have an owner.
    pub fn of(owner: Option<&str>) -> Self {
        owner.map_or(Self::Admins, |name| Self::Owner(name.into()))
    }
}

struct History {
    events: VecDeque<Arc<Event>>,
    capacity: usize,
    next_id: u64,
}

/// Publishes events. It is cheap to clone, and publishing never waits for a subscriber.
#[derive(Clone)]
pub struct Events(watch::Sender<History>);

impl Events {
    pub fn new(capacity: usize) -> Self {
        // Starting from the clock keeps a subscriber's last id below all that a later server gives.
        let next_id = Timestamp::now().as_microsecond().unsigned_abs();
        Self(watch::Sender::new(History { events: VecDeque::new(), capacity, next_id }))
    }

    /// Adds an event to the history. `fields` is a struct or a JSON object.
    pub fn publish(&self, kind: &'static str, audience: Audience, fields: impl Serialize) {
        #[derive(Serialize)]
        struct Body<T> {
            r#type: &'static str,
            at: Timestamp,
            #[serde(flatten)]
            fields: T,
        }
        let json = serde_json::to_string(&Body { r#type: kind, at: Timestamp::now(), fields })
            .expect("an event is a JSON object");
        self.0.send_modify(|history| {
            if history.events.len() >= history.capacity {
                history.events.pop_front();
            }
            history.events.push_back(Arc::new(Event { id: history.next_id, kind, audience, json }));
            history.next_id += 1;
        });
    }

    /// Subscribes from the event after `last_seen`, or from now.
    pub fn subscribe(&self, last_seen: Option<u64>) -> Subscription {
        let history = self.0.subscribe();
        let newest = history.borrow().next_id;
        Subscription { next_id: last_seen.map_or(newest, |id| id.saturating_add(1).min(newest)), history }
    }
}

/// A position in the history. It holds no events, however slow its reader is.
pub struct Subscription {
    history: watch::Receiver<History>,
    next_id: u64,
}

/// What a subscriber reads next.
#[derive(Debug)]
pub enum Received {
    Event(Arc<Event>),
    /// The events with ids in this range are no longer kept.
    Missed(std::ops::RangeInclusive<u64>),
}

impl Subscription {
    /// Waits for the next event, or returns `None` once the server has stopped. Cancel-safe.
    pub async fn next(&mut self) -> Option<Received> {
        let wanted = self.next_id;
        let history = self.history.wait_for(|history| history.next_id > wanted).await.ok()?;
        let oldest = history.next_id - history.events.len() as u64;
        if wanted < oldest {
            self.next_id = oldest;
            return Some(Received::Missed(wanted..=oldest - 1));
        }
        self.next_id += 1;
        Some(Received::Event(history.events[(wanted - oldest) as usize].clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slow_subscriber_is_told_what_it_missed_and_goes_on() {
        let events = Events::new(2);
        let mut subscriber = events.subscribe(None);
        for n in 0..5 {
            events.publish("run", Audience::Admins, serde_json::json!({"n": n}));
        }
        let Some(Received::Missed(missed)) = subscriber.next().await else { panic!("nothing was missed") };
        assert_eq!(missed.clone().count(), 3);
        let Some(Received::Event(event)) = subscriber.next().await else { panic!("no event") };
        assert_eq!(event.id, missed.end() + 1);
        assert!(event.json.ends_with(r#""n":3}"#), "{}", event.json);

        let Some(Received::Event(resumed)) = events.subscribe(Some(event.id)).next().await else { panic!("no event") };
        assert!(resumed.json.ends_with(r#""n":4}"#), "{}", resumed.json);
    }
}
