//! Listings and watches. kube's watcher does the paging, reads bookmarks and resumes a watch; its
//! requests go through [`Api`], so that they keep to our rate and deadline.

use std::{borrow::Cow, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{Request, Response};
use kube::{
    api::ObjectMeta,
    client::Body,
    runtime::watcher::{self, Config, Event},
};
use serde::{Deserialize, Deserializer};
use tokio::{sync::Mutex, time::Instant};

use super::{
    client::{Api, Priority},
    error::{ApiError, Reason},
    objects::Object,
};

/// The API server ends a watch after this many seconds, and kube ends one that is silent for five more.
const WATCH_SECONDS: u32 = 25;
/// The least time between two watch requests. kube reopens a closed watch at once, however often.
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Which objects of a collection to read.
pub enum Selector<'a> {
    All,
    Labels(&'a str),
    Fields(&'a str),
}

/// What a watch reports.
pub enum Change<T> {
    /// The object is part of the first listing, is new, or has changed.
    Present(T),
    Deleted(T),
    /// The first listing is complete.
    Listed,
}

/// Reads one consistent listing of the collection at `path`, in pages of 500.
pub async fn list<T: Object>(api: &Api, path: &str, selector: Selector<'_>) -> Result<Vec<T>, ApiError> {
    let config = selector.config();
    match read_listing(changes(api, path, config.clone())).await {
        // etcd was compacted between two pages. A single answer cannot expire.
        Err(error) if error.is(Reason::Expired) => {
            read_listing(changes(api, path, Config { page_size: None, ..config })).await
        }
        other => other,
    }
}

/// Lists the collection at `path`, and then follows it. The caller must stop at the first error.
pub fn watch<T: Object>(api: &Api, path: &str, selector: Selector<'_>) -> Changes<T> {
    changes(api, path, selector.config().timeout(WATCH_SECONDS))
}

pub type Changes<T> = BoxStream<'static, Result<Change<T>, ApiError>>;

/// Takes the first listing from a stream of changes.
async fn read_listing<T>(mut changes: Changes<T>) -> Result<Vec<T>, ApiError> {
    let mut objects = Vec::new();
    while let Some(Change::Present(object)) = changes.try_next().await? {
        objects.push(object);
    }
    Ok(objects)
}

impl Selector<'_> {
    fn config(&self) -> Config {
        match self {
            Self::All => Config::default(),
            Self::Labels(labels) => Config::default().labels(labels),
            Self::Fields(fields) => Config::default().fields(fields),
        }
    }
}

fn changes<T: Object>(api: &Api, path: &str, config: Config) -> Changes<T> {
    let collection = kube::Api::<Watched<T>>::all_with(paced_client(api), &path.to_owned());
    let events = watcher::watcher(collection, config).map_err(ApiError::from);
    let changes = events.try_filter_map(|event| {
        std::future::ready(Ok(match event {
            Event::Init => None,
            Event::InitApply(watched) | Event::Apply(watched) => Some(Change::Present(watched.object)),
            Event::Delete(watched) => Some(Change::Deleted(watched.object)),
            Event::InitDone => Some(Change::Listed),
        }))
    });
    changes.boxed()
}

/// Makes a client for one watcher.
fn paced_client(api: &Api) -> kube::Client {
    let next_watch = Arc::new(Mutex::new(Instant::now()));
    let namespace = api.namespace.clone();
    let api = api.clone();
    let service = tower::service_fn(move |request| forward(api.clone(), Arc::clone(&next_watch), request));
    kube::Client::new(service, namespace)
}

/// Sends a watcher's request, which never has a body.
async fn forward(
    api: Api,
    next_watch: Arc<Mutex<Instant>>,
    request: Request<Body>,
) -> Result<Response<Body>, ApiError> {
    let request = request.map(|_| Vec::new());
    let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
    if !is_watch {
        // The page is read here, so that the deadline covers all of it.
        let page = api.send_raw(Priority::Normal, request, |client, request| Box::pin(client.request_text(request)));
        return Ok(Response::new(page.await?.into_bytes().into()));
    }
    let mut next_watch = next_watch.lock().await;
    tokio::time::sleep_until(*next_watch).await;
    *next_watch = Instant::now() + MIN_WATCH_INTERVAL;
    api.send_raw(Priority::Urgent, request, |client, request| Box::pin(client.send(request.map(Body::from)))).await
}

/// One of our objects, in the form that the watcher needs.
#[derive(Clone, Debug)]
struct Watched<T> {
    /// Holds only the resource version, from which a watch resumes.
    meta: ObjectMeta,
    object: T,
}

impl<'de, T: Object> Deserialize<'de> for Watched<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::deserialize(deserializer)?;
        let resource_version = Some(object.metadata().resource_version.clone());
        Ok(Self { meta: ObjectMeta { resource_version, ..ObjectMeta::default() }, object })
    }
}

/// The collection's path says all that a request needs, so the kind, group and version stay empty.
impl<T> kube::Resource for Watched<T> {
    type DynamicType = String;
    type Scope = kube::core::DynamicResourceScope;

    fn url_path(path: &String, _: Option<&str>) -> String {
        path.clone()
    }

    fn kind(_: &String) -> Cow<'_, str> {
        "".into()
    }

    fn group(_: &String) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &String) -> Cow<'_, str> {
        "".into()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        "".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::{Value, json};

    use super::{
        super::{
            client::mock::{api, failure, response},
            objects::Pod,
        },
        *,
    };

    fn pod(name: &str, version: &str) -> Value {
        json!({"kind": "Pod", "apiVersion": "v1", "metadata": {"name": name, "resourceVersion": version}})
    }

    fn page(names: &[&str], next: &str) -> Response<String> {
        let items: Vec<_> = names.iter().map(|name| pod(name, "1")).collect();
        response(200, json!({"items": items, "metadata": {"continue": next, "resourceVersion": "5"}}))
    }

    fn parameters(request: &Request<String>) -> HashMap<String, String> {
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect()
    }

    #[tokio::test]
    async fn a_listing_joins_its_pages_and_starts_anew_if_they_expire() {
        for (expires, expected) in [(false, ["a", "b"]), (true, ["b", "c"])] {
            let api = api(move |request| {
                let query = parameters(request);
                assert_eq!((request.uri().path(), &*query["labelSelector"]), ("/pods", "k=v"));
                match (query.get("limit").map(String::as_str), query.get("continue").map(String::as_str)) {
                    (Some("500"), None) => page(&["a"], "x+y"),
                    (Some("500"), Some("x+y")) if expires => failure(410, "Expired"),
                    (Some("500"), Some("x+y")) => page(&["b"], ""),
                    (None, None) => page(&["b", "c"], ""),
                    _ => failure(400, "BadRequest"),
                }
            });
            let pods = list::<Pod>(&api, "/pods", Selector::Labels("k=v")).await.unwrap();
            assert_eq!(pods.iter().map(|pod| pod.metadata.name.as_str()).collect::<Vec<_>>(), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_resumes_from_a_bookmark_whose_containers_are_null_and_lists_only_once() {
        let bookmark = json!({"type": "BOOKMARK", "object": {"kind": "Pod", "apiVersion": "v1",
            "metadata": {"resourceVersion": "8", "creationTimestamp": null}, "spec": {"containers": null}, "status": {}}});
        let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}});
        let api = api(move |request| match parameters(request).get("resourceVersion").map(String::as_str) {
            None => page(&["a"], ""),
            Some("5") => response(200, format!("{}\n{bookmark}\n", json!({"type": "ADDED", "object": pod("b", "6")}))),
            Some("8") => response(200, format!("{}\n", json!({"type": "DELETED", "object": pod("a", "9")}))),
            Some("9") => response(200, format!("{expired}\n")),
            Some(_) => failure(400, "BadRequest"),
        });
        let started = Instant::now();
        let seen = watch::<Pod>(&api, "/pods", Selector::All).take(5).map(|change| match change {
            Ok(Change::Present(pod)) => format!("+{}", pod.metadata.name),
            Ok(Change::Deleted(pod)) => format!("-{}", pod.metadata.name),
            Ok(Change::Listed) => "listed".into(),
            Err(error) => format!("expired: {}", error.is(Reason::Expired)),
        });
        assert_eq!(seen.collect::<Vec<_>>().await, ["+a", "listed", "+b", "-a", "expired: true"]);
        assert!(started.elapsed() >= 2 * MIN_WATCH_INTERVAL);
    }
}
