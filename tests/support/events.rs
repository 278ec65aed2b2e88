//! A reader of server-sent events.

use serde_json::Value;

use super::in_time;

/// One server-sent event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub id: String,
    /// The `event:` field.
    pub name: String,
    pub data: Value,
}

/// An open response of `GET /events`.
pub struct EventStream {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl EventStream {
    pub async fn open(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.expect("the server answers");
        assert_eq!(response.status(), 200);
        assert!(response.headers()["content-type"].as_bytes().starts_with(b"text/event-stream"));
        Self { response, unread: Vec::new() }
    }

    /// `None` when the stream has ended.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            while let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let block = String::from_utf8(self.unread.drain(..end + 2).collect()).expect("events are UTF-8");
                let field = |name| block.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
                if let Some(data) = field("data:") {
                    let (id, name) = (field("id:").unwrap_or_default(), field("event:").unwrap_or_default());
                    let data = serde_json::from_str(data).expect("an event's data is JSON");
                    return Some(Event { id: id.into(), name: name.into(), data });
                }
            }
            self.unread.extend(self.response.chunk().await.ok()??);
        }
    }

    /// Skips to the next event whose data is `wanted`.
    pub async fn find(&mut self, what: &str, wanted: impl Fn(&Value) -> bool) -> Event {
        in_time(what, async {
            loop {
                let event = self.next().await.unwrap_or_else(|| panic!("the events ended before {what}"));
                if wanted(&event.data) {
                    return event;
                }
            }
        })
        .await
    }
}
