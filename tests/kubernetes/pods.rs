//! What a runner's pod is made of.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{self, NODE, pod_of, within},
    support::{Reply, Server, environment, eventually},
};

#[tokio::test]
async fn a_runner_has_no_credentials_few_capabilities_a_seccomp_filter_and_limits() {
    let _cluster = cluster::share().await;
    let server = Server::start().await;
    server.put_environment(1, json!({"memoryLimit": 128, "diskLimit": 64})).await;
    let runner = server.claim(1).await;

    runner.sudo("test ! -e /var/run/secrets && ! grep -az 'KUBERNETES_.*=.' /proc/1/environ").await;
    let status = runner.sudo("grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2").await;
    assert_eq!(status, "00000000000000fb\n1\n2\n");
    let pod = cluster::get(&pod_of(&server, &runner)).await;
    let resources = &pod["spec"]["containers"][0]["resources"];
    assert_eq!(resources["limits"], json!({"memory": "134217728", "ephemeral-storage": "67108864"}));
    assert_eq!((&resources["requests"]["cpu"], &resources["requests"]["memory"]), (&json!("10m"), &json!("52428800")));

    runner.set_idle_behavior("hold").await;
    let pod = cluster::get(&pod_of(&server, &runner)).await;
    let record: Value =
        serde_json::from_str(pod["metadata"]["annotations"]["tidepool/record"].as_str().unwrap()).unwrap();
    assert_eq!((&record["used"], &record["idleBehavior"]), (&json!(true), &json!("hold")));
    assert!(record["lease"].is_object());
}

#[tokio::test]
async fn placement_adds_to_the_defaults_and_shows_in_the_attributes() {
    let _cluster = cluster::share().await;
    cluster::patch(NODE, json!({"metadata": {"labels": {"pool": "exams", "rack": "r7"}}})).await;
    let class = json!({"metadata": {"name": "runners"}, "value": 10, "preemptionPolicy": "Never"});
    cluster::ensure("/apis/scheduling.k8s.io/v1/priorityclasses", class).await;
    cluster::ensure("/apis/node.k8s.io/v1/runtimeclasses", json!({"metadata": {"name": "plain"}, "handler": "runc"}))
        .await;
    cluster::provide("example.com/gpu", 16).await;
    let server = Server::with()
        .env("TIDEPOOL_KUBERNETES_NODE_SELECTOR", "pool=exams")
        .env("TIDEPOOL_KUBERNETES_TOLERATIONS", r#"[{"key": "default", "operator": "Exists"}]"#)
        .env("TIDEPOOL_KUBERNETES_PRIORITY_CLASS", "runners")
        .env("TIDEPOOL_KUBERNETES_GPU_RESOURCE", "example.com/gpu")
        .env("TIDEPOOL_KUBERNETES_NODE_LABELS", "rack")
        .start()
        .await;
    let placement = json!({"gpus": 2, "runtimeClass": "plain", "nodeSelector": {"rack": "r7"},
        "tolerations": [{"key": "own", "operator": "Exists"}]});
    server.put_environment(1, json!({"placement": placement})).await;
    let runner = server.claim(1).await;

    let spec = &cluster::get(&pod_of(&server, &runner)).await["spec"];
    assert_eq!((&spec["nodeSelector"], &spec["priority"]), (&json!({"pool": "exams", "rack": "r7"}), &json!(10)));
    assert_eq!((&spec["tolerations"][0]["key"], &spec["tolerations"][1]["key"]), (&json!("default"), &json!("own")));
    let view = runner.view().await.expect(200);
    let attributes = json!({"gpus": "2", "runtimeClass": "plain", "rack": "r7", "namespace": server.tenant(),
        "pod": format!("runner-{}", runner.id)});
    assert_eq!((&view["node"], &view["attributes"]), (&json!("node1"), &attributes));

    for (changes, words) in [
        (json!({"placement": {"partition": "gpu"}}), "placement.partition"),
        (json!({"placement": {"runtimeClass": "absent"}}), "absent"),
        (json!({"placement": {"nodeSelector": {"not a label": "x"}}}), "nodeSelector"),
        (json!({"pidsLimit": 64}), "podPidsLimit"),
    ] {
        server.put("/execution-environments/2", environment(changes)).await.expect_error(400, words);
    }
}

#[tokio::test]
async fn a_template_file_replaces_the_built_in_pod_and_a_slip_in_it_is_named() {
    let _cluster = cluster::share().await;
    let template =
        |field| format!("kind: Pod\r\nspec:\r\n  {field}: from-template\r\n  containers:\r\n  - name: runner\r\n");
    let options = Server::with().env("TIDEPOOL_KUBERNETES_TEMPLATE_FILE", "pod.yaml");
    assert!(options.clone().refused().await.contains("TIDEPOOL_KUBERNETES_TEMPLATE_FILE"));

    let mut server = options.file("pod.yaml", template("hostnmae")).start().await;
    server.put("/execution-environments/1", environment(json!({}))).await.expect_error(400, "hostnmae");
    std::fs::write(server.directory().join("pod.yaml"), template("hostname")).unwrap();
    server.restart().await;
    server.put_environment(1, json!({})).await;
    assert_eq!(server.claim(1).await.sh("uname -n").await, "from-template\n");
}

#[tokio::test]
async fn a_templates_entrypoint_starts_services_and_a_learner_who_kills_its_child_keeps_the_lease() {
    let _cluster = cluster::share().await;
    // It starts a service, runs its arguments as the learner, and then ends every process.
    let entrypoint = "nc -ll -p 8000 -e echo served & echo user:x:1000:1000::/:/bin/sh >>/etc/passwd; \
                      su user -c \"exec $*\"; kill -9 -1";
    let container = json!({"name": "runner", "command": ["/bin/busybox", "sh", "-c"], "args": [entrypoint, "init"]});
    let server = Server::with()
        .file("pod.json", json!({"kind": "Pod", "spec": {"containers": [container]}}).to_string())
        .env("TIDEPOOL_KUBERNETES_TEMPLATE_FILE", "pod.json")
        .start()
        .await;
    server.put_environment(1, json!({"image": "tidepool-busybox:1"})).await;
    let runner = server.claim(1).await;
    let states = async || runner.sudo("cut -d' ' -f3 /proc/[0-9]*/stat 2>/dev/null; true").await;
    eventually("the entrypoint is suspended", async || states().await.contains('T')).await;
    runner.run("kill -9 -1").await;
    assert!(states().await.contains('Z'), "the learner did not kill the entrypoint's child");
    assert_eq!(runner.sh("nc 127.0.0.1 8000 </dev/null").await, "served\n");

    // This image has no /bin/busybox.
    server.put_environment(2, json!({})).await;
    assert_eq!(server.claim(2).await.sh("echo fine").await, "fine\n");
}

#[tokio::test]
async fn an_exposed_port_answers_at_its_mapped_address() {
    let _cluster = cluster::share().await;
    let serve = async |exposure: &str, address_starts: &str| {
        let server = Server::with().env("TIDEPOOL_KUBERNETES_EXPOSE", exposure).start().await;
        server
            .put_environment(1, json!({"image": "tidepool-busybox:1", "networkAccess": true, "exposedPorts": [8000]}))
            .await;
        let claimed = server.post("/runners", json!({"executionEnvironmentId": 1})).await.expect(200);
        let address = claimed["mappedPorts"][0]["hostAddress"].as_str().unwrap();
        assert_eq!(claimed["mappedPorts"], json!([{"exposedPort": 8000, "hostAddress": address}]));
        assert!(address.starts_with(address_starts), "{address}");

        let runner = server.runner(claimed["runnerId"].as_str().unwrap());
        let _serving = runner.open(json!({"command": "echo hello >index.html; httpd -f -p 8000"})).await;
        let fetch = async || Reply::try_of(cluster::http().get(format!("http://{address}/"))).await;
        assert_eq!(eventually("the port answers", fetch).await.text(), "hello\n");
        cluster::leaves_nothing(&server).await;
    };
    tokio::join!(serve("node-port", "10.99.0.1:3"), serve("pod-address", "10.88."));
}

#[tokio::test]
async fn what_a_crash_left_is_removed_and_what_is_not_ours_stays() {
    let _cluster = cluster::share().await;
    let mut server = Server::with().env("TIDEPOOL_KUBERNETES_SURVEY_INTERVAL", "1s").prepare();
    let name = || format!("runner-1-{}", uuid::Uuid::new_v4());
    let (ours, theirs) = (name(), name());
    for (name, service_labels, pod_labels) in
        [(&theirs, json!({}), json!({})), (&ours, json!({"tidepool/role": "ports"}), json!({"tidepool/role": "probe"}))]
    {
        let service = json!({"metadata": {"name": name, "labels": service_labels}, "spec": {"ports": [{"port": 80}]}});
        cluster::create(&within(&server, "services"), service).await;
        let spec = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": "tidepool-busybox:1", "command": ["true"]}]});
        cluster::create(
            &within(&server, "pods"),
            json!({"metadata": {"name": name, "labels": pod_labels}, "spec": spec}),
        )
        .await;
    }
    server.start_again().await;
    for kind in ["pods", "services"] {
        let exists = async |name| cluster::exists(&within(&server, &format!("{kind}/{name}"))).await;
        eventually("ours is removed", async || !exists(&ours).await).await;
        assert!(exists(&theirs).await);
    }
}

/// The cluster has no metrics-server, so a custom resource stands at its address.
#[tokio::test]
async fn capacity_requests_and_usage_are_exported() {
    let _cluster = cluster::share().await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "metadata": {"name": "pods.metrics.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved, a test"}},
        "spec": {"group": "metrics.k8s.io", "scope": "Namespaced", "names": {"plural": "pods", "kind": "PodMetrics"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}]},
    });
    cluster::ensure("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
    let server = Server::with().env("TIDEPOOL_KUBERNETES_SURVEY_INTERVAL", "1s").start().await;
    server.put_environment(7, json!({"prewarmingPoolSize": 2, "cpuLimit": 50})).await;
    server.settled(7, 2).await;
    let pod = &cluster::get(&pod_of(&server, &server.runners_in(7, "idle").await[0])).await["metadata"];
    let usage = json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics",
        "metadata": {"name": pod["name"], "labels": pod["labels"]},
        "containers": [{"name": "runner", "usage": {"cpu": "250000000n", "memory": "2048Ki"}}]});
    let path = format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods", server.tenant());
    eventually("the stand-in is served", async || {
        cluster::call(Method::POST, &path, usage.clone()).await.status == 201
    })
    .await;

    for (name, labels, value) in [
        ("nodes", &[r#"state="ready""#][..], "1"),
        ("allocatable", &[r#"resource="pods""#], "250"),
        ("requested", &[r#"resource="cpu""#, r#"environment="7""#], "0.05"),
        ("used", &[r#"resource="cpu""#, r#"environment="7""#], "0.25"),
        ("used", &[r#"resource="memory""#, r#"environment="7""#], "2097152"),
    ] {
        let wanted = |line: &str| {
            line.starts_with(&format!("tidepool_kubernetes_{name}{{"))
                && labels.iter().all(|label| line.contains(label))
                && line.ends_with(&format!(" {value}"))
        };
        eventually(&format!("{name} {labels:?} is {value}"), async || server.metrics().await.lines().any(wanted)).await;
    }
}
