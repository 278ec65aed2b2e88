//! The Helm chart, installed as an operator would.

use std::{collections::BTreeMap, sync::Once, time::Duration};

use reqwest::Method;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::{
    cluster,
    support::{Api, Reply, Stores, binary, engine, eventually},
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/tidepool");
const NODE_ADDRESS: &str = "10.99.0.1";

async fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().await.expect("it is on the PATH");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{program} {arguments:?}: {text}");
    text
}

#[tokio::test]
async fn the_chart_lints_and_the_cluster_accepts_it_with_every_option() {
    let _cluster = cluster::share().await;
    let options = json!({
        "storesSecret": "stores", "workers": {"replicas": 2, "settings": {"TIDEPOOL_WORKER_REQUIRE_DIGEST": false},
            "volumes": [{"name": "sets", "emptyDir": {}}], "volumeMounts": [{"name": "sets", "mountPath": "/srv"}]},
        "tokenSecret": "admin", "rbac": {"listNodes": false}, "persistence": {"storageClass": "fast"},
        "settings": {"TIDEPOOL_POOL_MAX_RUNNERS": 2_500_000, "TIDEPOOL_TLS_CERT_FILE": "/tls/tls.crt"},
        "server": {"volumes": [{"name": "tls", "secret": {"secretName": "tls"}}], "volumeMounts": [{"name": "tls", "mountPath": "/tls"}]},
        "runners": {"namespace": "default", "createNamespace": false, "expose": "pod-address", "quota": {"pods": 10},
            "template": {"kind": "Pod", "spec": {"containers": [{"name": "runner"}]}}},
        "network": {"allow": ["10.1.2.0/24"], "exposedTo": [{"ipBlock": {"cidr": "10.1.0.0/16"}}]},
    });
    let directory = tempfile::tempdir().unwrap();
    let [values, rendered] =
        ["values.json", "rendered.yaml"].map(|name| format!("{}/{name}", directory.path().display()));
    std::fs::write(&values, options.to_string()).unwrap();
    run("helm", &["lint", "--strict", CHART]).await;
    run("helm", &["lint", "--strict", CHART, "--values", &values]).await;
    let manifests = run("helm", &["template", "options", CHART, "--values", &values]).await;
    assert!(
        manifests.contains(r#""2500000""#) && !manifests.contains("ClusterRole") && !manifests.contains("[services]")
    );
    std::fs::write(&rendered, manifests).unwrap();
    run("kubectl", &["create", "--dry-run=server", "-f", &rendered]).await;
}

/// A release of the chart, in a namespace of the same name.
struct Release {
    name: String,
}

impl Release {
    /// Makes the image, the namespace and a volume.
    async fn prepare() -> Self {
        static IMAGE: Once = Once::new();
        IMAGE.call_once(|| drop(engine("import_server", &[binary().to_str().unwrap()])));
        let name = format!("chart-{:08x}", fastrand::u32(..));
        // A host directory ignores fsGroup.
        let volume = format!("{}/{name}", cluster::engine_directory());
        std::fs::create_dir(&volume).unwrap();
        std::os::unix::fs::chown(&volume, Some(65532), Some(65532)).unwrap();
        let spec =
            json!({"capacity": {"storage": "24Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": volume}});
        cluster::create("/api/v1/persistentvolumes", json!({"metadata": {"name": name}, "spec": spec})).await;
        cluster::create("/api/v1/namespaces", json!({"metadata": {"name": name}})).await;
        Self { name }
    }

    async fn install(&self, values: &[&str]) {
        let values = format!("image.tag=test,{}", values.join(","));
        run("helm", &["install", &self.name, CHART, "-n", &self.name, "--set", &values]).await;
        self.ready("").await;
    }

    /// Waits until the deployment with that suffix has a ready pod.
    async fn ready(&self, suffix: &str) {
        let deployment = format!("/apis/apps/v1/namespaces/{0}/deployments/{0}{suffix}", self.name);
        eventually("a pod is ready", async || cluster::get(&deployment).await["status"]["readyReplicas"] == 1).await;
    }

    /// The engine's network has no route to service addresses, so the service's only pod is asked directly.
    async fn connect(&self, token: &str) -> Option<Api> {
        let service = cluster::get(&format!("/api/v1/namespaces/{0}/services/{0}", self.name)).await;
        let slices =
            cluster::items(&format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", self.name)).await;
        let address = slices.first()?["endpoints"][0]["addresses"][0].as_str()?.to_owned();
        let api = Api::new(&format!("http://{address}:{}", service["spec"]["ports"][0]["port"]), Some(token));
        Reply::try_of(api.request(Method::GET, "/version").timeout(Duration::from_secs(2))).await.ok().map(|_| api)
    }

    async fn remove(self) {
        run("helm", &["uninstall", &self.name, "-n", &self.name]).await;
        cluster::delete(&format!("/api/v1/namespaces/{}", self.name)).await;
    }
}

#[tokio::test]
async fn the_installed_server_proves_its_isolation_serves_and_outlasts_its_pod() {
    let _cluster = cluster::share().await;
    let release = Release::prepare().await;
    let name = &release.name;
    release
        .install(&["settings.TIDEPOOL_PULL=missing", "settings.TIDEPOOL_KUBERNETES_PROBE_IMAGE=tidepool-busybox:1"])
        .await;
    let token = run("kubectl", &["exec", "-n", name, &format!("deploy/{name}"), "--", "cat", "/data/token"]).await;
    let api = eventually("the service has an endpoint", async || release.connect(token.trim()).await).await;
    api.put_environment(1, json!({})).await;
    let runner = api.claim(1).await;
    runner.upload("kept", "work").await;
    assert_eq!(runner.view().await.expect(200)["attributes"]["namespace"], format!("{name}-runners"));

    cluster::delete(&format!("/api/v1/namespaces/{name}/pods")).await;
    let moved = async || release.connect(token.trim()).await.filter(|successor| successor.url() != api.url());
    let runner = eventually("a new pod listens", moved).await.runner(&runner.id);
    eventually("it no longer stands by", async || runner.download("kept").await.status != 503).await;
    assert_eq!(runner.read("kept").await, "work");
    release.remove().await;
}

/// Lets the worker's pod reach the registry by the name that the node uses, which is on the node's loopback.
async fn relay_registry(release: &str) -> tokio::process::Child {
    let listener = TcpListener::bind((NODE_ADDRESS, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    tokio::spawn(async move {
        while let Ok((mut pod, _)) = listener.accept().await {
            let mut registry = TcpStream::connect("127.0.0.1:5000").await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut pod, &mut registry).await });
        }
    });
    let mut relay = Command::new("kubectl");
    relay.args(["exec", "-n", release, &format!("deploy/{release}-workers"), "--"]);
    relay.args(["nc", "-ll", "-p", "5000", "-e", "nc", NODE_ADDRESS, &port]).kill_on_drop(true).spawn().unwrap()
}

#[tokio::test]
async fn the_charts_worker_grades_by_the_pinned_digest_and_drains() {
    const TOKEN: &str = "admin-token-of-the-tests";
    let _cluster = cluster::share().await;
    let (release, stores) = (Release::prepare().await, Stores::start_on(NODE_ADDRESS));
    let name = &release.name;
    let secret = json!({"metadata": {"name": "stores"}, "stringData": BTreeMap::from_iter(stores.tenant(name))});
    cluster::create(&format!("/api/v1/namespaces/{name}/secrets"), secret).await;
    let values = [
        &format!("storesSecret=stores,settings.TIDEPOOL_TOKEN={TOKEN},settings.TIDEPOOL_RUNS_SERVER_GRADES=false"),
        "settings.TIDEPOOL_KUBERNETES_REQUIRE_ISOLATION=false,settings.TIDEPOOL_KUBERNETES_REQUIRE_PIDS_LIMIT=false",
        "workers.replicas=1,workers.places=1,workers.runnersMemoryMiB=512",
        "workers.settings.TIDEPOOL_IMAGES_PLAIN_HTTP=127.0.0.1:5000",
    ];
    engine("publish", &[&format!("{name}:1"), "one"]);
    release.install(&values).await;
    release.ready("-workers").await;
    let _relay = relay_registry(name).await;
    let api = eventually("the service has an endpoint", async || release.connect(TOKEN).await).await;
    api.put_environment(1, json!({"image": format!("127.0.0.1:5000/{name}:1"), "workers": true})).await;

    let request = json!({"executionEnvironmentId": 1, "command": "cat /version", "timeLimit": 100});
    let path = format!("/runs/{}", api.post("/runs", request).await.expect(202)["id"].as_str().unwrap());
    let graded = eventually("the run is graded", async || match api.get(&path).await.expect(200) {
        graded if graded["status"] == "done" => Ok(graded),
        waiting => Err(format!("{waiting} {}", api.get("/workers").await.text())),
    })
    .await;
    assert_eq!(graded["cases"][0]["stdout"], "one\n", "{graded}");
    assert_eq!(graded["digest"], api.status(1).await["digest"]);
    assert!(graded["node"].as_str().unwrap().starts_with(&format!("{name}-workers-")), "{graded}");

    // A worker that was killed would stay in the list.
    run("kubectl", &["scale", "-n", name, &format!("deploy/{name}-workers"), "--replicas=0"]).await;
    eventually("the worker has left", async || api.get("/workers").await.json()["workers"] == json!([])).await;
    release.remove().await;
}
