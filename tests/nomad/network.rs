//! The network and firewall of deploy/nomad. Every address here is a listener of the engine or the test.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::{
    cluster::{Nomad, shared, with_spare},
    support::{Runner, Server, environment, eventually},
};

const PUBLIC: &str = "198.51.100.2:8080";
const PRIVATE: &str = "192.168.77.2:8080";
const LINK_LOCAL: &str = "169.254.77.2:8080";

async fn reaches(runner: &Runner, address: &str) -> bool {
    let answer = runner.sh(&format!("(: >/dev/tcp/{}) 2>/dev/null; echo $?", address.replace(':', "/"))).await;
    answer == "0\n"
}

#[tokio::test]
async fn a_runner_serves_its_ports_and_reaches_only_the_internet() {
    let _turn = shared().await;
    let dns = r#"{"dns": {"servers": ["198.51.100.2"]}}"#;
    let server = Server::with().env("TIDEPOOL_NOMAD_NETWORK", dns).start().await;
    server.put_environment(1, json!({"networkAccess": true, "exposedPorts": [8000]})).await;
    let claim = server.post("/runners", json!({"executionEnvironmentId": 1})).await.expect(200);
    assert_eq!(claim["mappedPorts"][0]["exposedPort"], 8000, "{claim}");
    let mapped = claim["mappedPorts"][0]["hostAddress"].as_str().unwrap();
    let (host, other) = (server.runner(claim["runnerId"].as_str().unwrap()), server.claim(1).await);
    assert!(other.sh("cat /etc/resolv.conf").await.contains("nameserver 198.51.100.2"));

    let serve = "import socket, time; s = socket.create_server(('', 8000)); time.sleep(300)";
    let _serving = host.open(json!({"command": format!("python3 -c \"{serve}\"")})).await;
    eventually("the exposed port answers", async || TcpStream::connect(mapped)).await;

    let on_node = TcpListener::bind("0.0.0.0:0").unwrap();
    let port = on_node.local_addr().unwrap().port();
    let allocation = Nomad::behind(&server).get(&format!("job/{}/allocations", host.id)).await[0]["ID"].clone();
    let allocation = Nomad::behind(&server).get(&format!("allocation/{}", allocation.as_str().unwrap())).await;
    let neighbour = format!("{}:8000", allocation["NetworkStatus"]["Address"].as_str().unwrap());
    let (node, gateway) = (format!("198.51.100.1:{port}"), format!("172.27.0.1:{port}"));
    assert!(reaches(&other, PUBLIC).await);
    for address in [PRIVATE, LINK_LOCAL, &node, &gateway, &neighbour, mapped] {
        TcpStream::connect(address).unwrap_or_else(|error| panic!("the node itself cannot reach {address}: {error}"));
        assert!(!reaches(&other, address).await, "a runner reaches {address}");
    }

    server.put_environment(1, json!({"networkAccess": false, "exposedPorts": [8000]})).await;
    let claim = server.post("/runners", json!({"executionEnvironmentId": 1})).await.expect(200);
    assert_eq!(claim["mappedPorts"], json!([]));
    assert!(!reaches(&server.runner(claim["runnerId"].as_str().unwrap()), PUBLIC).await);
}

#[tokio::test]
async fn network_access_on_nodes_without_the_cni_plugins_is_a_400_that_names_them() {
    let _turn = with_spare().await;
    let wanted = environment(json!({"networkAccess": true, "placement": {"nodePool": "spare"}}));
    // The scheduler knows what `bridge` needs, and which networks a node has. What `cni/tidepool` needs shows at the start.
    for mode in ["bridge", "cni/absent", "cni/tidepool"] {
        let server = Server::with().env("TIDEPOOL_NOMAD_NETWORK_MODE", mode).start().await;
        let reply = server.put("/execution-environments/1", wanted.clone()).await;
        reply.expect_error(400, "networkAccess needs the CNI plugins (containernetworking-plugins");
    }
}
