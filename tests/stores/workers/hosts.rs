//! Hosts in network namespaces, around a switch that has the stores. Nothing leads out of them. This needs root.

use std::{
    env, fs,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use crate::support::{Options, binary, eventually};

pub const STORES_ADDRESS: &str = "10.77.0.1";
const IS_COPY: &str = "TIDEPOOL_TEST_ON_OWN_NETWORK";

fn sh(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Runs the calling test again in a network namespace of its own. Returns true in that copy, which is to do the work.
pub fn on_own_network() -> bool {
    if env::var_os(IS_COPY).is_some() {
        sh(&format!(
            "ip link set lo up; ip link add switch type bridge; ip link set switch address 02:00:00:00:00:01 up; ip address add {STORES_ADDRESS}/24 dev switch"
        ));
        return true;
    }
    let mut copy = Command::new("unshare");
    copy.arg("--net").arg(env::current_exe().unwrap());
    copy.args(["--exact", std::thread::current().name().unwrap(), "--include-ignored", "--nocapture"]);
    copy.env(IS_COPY, "1").env("TIDEPOOL_TEST_BINARY", binary()).env_remove("TIDEPOOL_TEST_STORES_DIR");
    let output = copy.output().expect("unshare starts");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
    println!("{printed}");
    false
}

/// A machine with one cable to the switch, and another by which the test reaches it at all times.
pub struct Host {
    number: u8,
    /// Keeps the namespace until its input is closed.
    holder: Child,
}

impl Host {
    /// Each needs a number of its own, from 2 on.
    pub async fn new(number: u8) -> Self {
        let holder =
            Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn().expect("unshare starts");
        let (pid, host) = (holder.id(), Self { number, holder });
        let own = fs::read_link("/proc/self/ns/net").unwrap();
        eventually("the namespace exists", async || fs::read_link(host.network()).unwrap() != own).await;
        sh(&format!(
            "ip link add cable{number} type veth peer name stores netns {pid}
             ip link add admin{number} type veth peer name admin netns {pid}
             ip link set cable{number} master switch up
             ip link set admin{number} up
             ip address add 10.78.{number}.1/24 dev admin{number}
             nsenter -t {pid} -n sh -ec '
                 for link in lo stores admin; do ip link set $link up; done
                 ip address add 10.77.0.{number}/24 dev stores
                 ip address add 10.78.{number}.2/24 dev admin'"
        ));
        host
    }

    pub fn network(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.holder.id()).into()
    }

    /// Makes a server run here.
    pub fn place(&self, options: Options) -> Options {
        options.network(self.network()).env("TIDEPOOL_LISTEN", format!("10.78.{}.2:0", self.number))
    }

    /// From now on its packets to and from the stores vanish, and neither side is told.
    pub fn cut(&self) {
        sh(&format!("ip link set cable{} nomaster", self.number));
    }

    pub fn reconnect(&self) {
        sh(&format!("ip link set cable{} master switch", self.number));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.holder.wait();
    }
}
