//! What a runner with network access may reach, and its exposed ports.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    fs,
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use ipnet::IpNet;
use rustix::fs::{Access, access};
use serde_json::{Value, json};

use crate::{
    config::Settings,
    model::MappedPort,
    sandbox::{Network, Range},
};

/// The helper's own addresses and those that mean "this host". No setting opens them.
const NEVER: &str = "10.0.2.0/24 127.0.0.0/8 0.0.0.0/8 fd00::/64 ::/96 ::ffff:0:0/96";

/// Private, shared, link-local, multicast and reserved ranges, and those that wrap IPv4 addresses.
const PRIVATE: &str = "10.0.0.0/8 100.64.0.0/10 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 224.0.0.0/3 \
    168.63.129.16/32 fc00::/7 fe80::/9 ff00::/8 64:ff9b::/96 64:ff9b:1::/48 2002::/16 2001::/32";

const MAX_RANGES: usize = 200;

pub struct Networking {
    allowed: Vec<IpNet>,
    denied: Vec<IpNet>,
    /// `None` if the server listens on an IPv6 address that has no IPv4 counterpart.
    expose_on: Option<Ipv4Addr>,
}

impl Networking {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let (allowed, denied) = (settings.local.allow_ranges.clone(), settings.local.deny_ranges.clone());
        if allowed.len() + denied.len() > MAX_RANGES {
            bail!("TIDEPOOL_LOCAL_ALLOW_RANGES and TIDEPOOL_LOCAL_DENY_RANGES take at most {MAX_RANGES} ranges in all");
        }
        let expose_on = settings.local.expose_address.or(match settings.server.listen.ip().to_canonical() {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(Ipv6Addr::LOCALHOST) => Some(Ipv4Addr::LOCALHOST),
            IpAddr::V6(address) => address.is_unspecified().then_some(Ipv4Addr::UNSPECIFIED),
        });
        Ok(Self { allowed, denied, expose_on })
    }

    /// The helper, or what to do to get it.
    pub fn helper() -> Result<PathBuf, String> {
        let helper = find_program("slirp4netns").ok_or(
            "networkAccess needs the program slirp4netns. Run `sudo apt install slirp4netns` or `sudo dnf install slirp4netns`",
        )?;
        access("/dev/net/tun", Access::READ_OK | Access::WRITE_OK).map_err(|cause| {
            format!("networkAccess needs /dev/net/tun: {cause}. Run `sudo modprobe tun; sudo chmod 666 /dev/net/tun`")
        })?;
        Ok(helper)
    }

    pub fn expose_on(&self) -> Result<Ipv4Addr, String> {
        self.expose_on.ok_or("exposedPorts bind to an IPv4 address: set TIDEPOOL_LOCAL_EXPOSE_ADDRESS".into())
    }

    pub fn plan(&self, own: &HostAddresses, api_socket: Option<PathBuf>) -> Result<Network, String> {
        let ipv6 = own
            .0
            .iter()
            .any(|own| matches!(own.addr(), IpAddr::V6(ip) if !ip.is_loopback() && !ip.is_unicast_link_local()));
        Ok(Network { helper: Self::helper()?, api_socket, ipv6, ranges: self.ranges(own) })
    }

    /// The narrowest range decides. Among equals the operator's denial wins, then the operator's permission.
    fn ranges(&self, own: &HostAddresses) -> Vec<Range> {
        let fixed =
            |list: &'static str| list.split_whitespace().map(|range| range.parse::<IpNet>().expect("a valid range"));
        // Beside the operator's ranges, an address that is private anyway needs no rule of its own.
        let exposed = |own: &&IpNet| {
            !fixed(NEVER).chain(fixed(PRIVATE)).any(|range| range.contains(*own))
                || self.allowed.iter().any(|range| range.contains(*own))
        };
        let range = |allowed| move |net: IpNet| Range { address: net.network(), prefix: net.prefix_len(), allowed };
        let mut ranges: Vec<_> = self.denied.iter().copied().map(range(false)).collect();
        ranges.extend(self.allowed.iter().copied().map(range(true)));
        ranges.extend(fixed(PRIVATE).chain(own.0.iter().filter(exposed).copied()).map(range(false)));
        ranges.sort_by_key(|range| Reverse(range.prefix));
        fixed(NEVER).map(range(false)).chain(ranges).collect()
    }

    /// Has the helper at `api_socket` forward a free TCP port of the host to each of `ports`.
    pub fn expose(&self, api_socket: &Path, ports: &[u16], own: &HostAddresses) -> anyhow::Result<Vec<MappedPort>> {
        let bound = self.expose_on().map_err(anyhow::Error::msg)?;
        let shown = if bound.is_unspecified() { own.reachable() } else { bound };
        let forward = |exposed_port: u16| {
            let mut refusal = Value::Null;
            // Someone else may take the port between our letting go of it and the helper's binding it.
            for _ in 0..10 {
                let free = TcpListener::bind((bound, 0)).and_then(|listener| listener.local_addr());
                let port =
                    free.with_context(|| format!("cannot bind to {bound} (TIDEPOOL_LOCAL_EXPOSE_ADDRESS)"))?.port();
                let arguments =
                    json!({"proto": "tcp", "host_addr": bound, "host_port": port, "guest_port": exposed_port});
                refusal = ask(api_socket, &json!({"execute": "add_hostfwd", "arguments": arguments}))?["error"].take();
                if refusal.is_null() {
                    return Ok(MappedPort { exposed_port, host_address: format!("{shown}:{port}") });
                }
            }
            bail!("the network helper cannot expose port {exposed_port}: {refusal}")
        };
        ports.iter().copied().map(forward).collect()
    }
}

fn ask(api_socket: &Path, request: &Value) -> anyhow::Result<Value> {
    // The helper says that it is ready a moment before it listens here.
    let mut attempts = 0..5000;
    let mut helper = loop {
        match UnixStream::connect(api_socket) {
            Err(_) if attempts.next().is_some() => std::thread::sleep(Duration::from_millis(2)),
            other => break other.context("cannot reach the network helper")?,
        }
    };
    helper.set_read_timeout(Some(Duration::from_secs(30)))?;
    helper.write_all(request.to_string().as_bytes())?;
    helper.shutdown(Shutdown::Write)?;
    serde_json::from_reader(helper.take(4096)).context("cannot read the network helper's answer")
}

/// The addresses under which this machine answers.
#[derive(Clone, Default, PartialEq)]
pub struct HostAddresses(BTreeSet<IpNet>);

impl HostAddresses {
    pub fn read() -> anyhow::Result<Self> {
        let ipv4 = fs::read_to_string("/proc/self/net/fib_trie").context("cannot read this machine's addresses")?;
        Ok(Self::parse(&ipv4, &fs::read_to_string("/proc/self/net/if_inet6").unwrap_or_default()))
    }

    fn parse(ipv4: &str, ipv6: &str) -> Self {
        let (mut found, mut leaf) = (BTreeSet::new(), "");
        for line in ipv4.lines().map(str::trim) {
            if let Some(address) = line.strip_prefix("|-- ") {
                leaf = address;
            } else if let Some(length) = line.strip_suffix(" host LOCAL") {
                found.extend(format!("{leaf}{length}").parse::<IpNet>());
            }
        }
        let ipv6 = ipv6.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
        found.extend(ipv6.map(|bits| IpNet::from(IpAddr::V6(bits.into()))));
        Self(found)
    }

    /// The IPv4 address from which this machine reaches others, or else any of its own.
    fn reachable(&self) -> Ipv4Addr {
        // Connecting a datagram socket looks the route up and sends nothing.
        let routed = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))
            .and_then(|socket| socket.connect((Ipv4Addr::new(192, 0, 2, 1), 9)).and_then(|()| socket.local_addr()));
        let candidates = routed.ok().map(|address| address.ip()).into_iter().chain(self.0.iter().map(IpNet::addr));
        let mut usable = candidates.filter_map(|address| match address {
            IpAddr::V4(address) if !address.is_loopback() => Some(address),
            _ => None,
        });
        usable.next().unwrap_or(Ipv4Addr::LOCALHOST)
    }
}

/// Looks for a program in `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut candidates = std::env::split_paths(&path).map(|directory| directory.join(name));
    candidates.find(|program| program.is_absolute() && program.is_file() && access(program, Access::EXEC_OK).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reaches(allowed: &[&str], denied: &[&str], address: &str) -> bool {
        let parse = |ranges: &[&str]| ranges.iter().map(|range| range.parse().unwrap()).collect();
        let own = HostAddresses::parse(
            "  |-- 10.1.1.1\n     /32 host LOCAL\n  |-- 203.0.113.0\n     /24 link UNICAST\n  |-- 203.0.113.5\n     /32 host LOCAL\n",
            "20010db8000000000000000000000005 02 40 00 80 eth0\n",
        );
        let ranges = Networking { allowed: parse(allowed), denied: parse(denied), expose_on: None }.ranges(&own);
        let address: IpAddr = address.parse().unwrap();
        let holds = |range: &&Range| IpNet::new(range.address, range.prefix).unwrap().contains(&address);
        ranges.iter().find(holds).is_none_or(|range| range.allowed)
    }

    crate::fuzz::target!(fuzzed_tables_give_at_most_an_address_a_line);
    fn fuzzed_tables_give_at_most_an_address_a_line() -> crate::fuzz::Target {
        let sample = "  |-- 10.1.1.1\n     /32 host LOCAL\n20010db8000000000000000000000005 02 40 00 80 eth0\n";
        crate::fuzz::text(2000, &[sample], |text| {
            let found = HostAddresses::parse(text, text).0.len();
            assert!(found <= text.lines().count());
            found > 0
        })
    }

    #[test]
    fn only_public_addresses_of_other_machines_are_open_by_default() {
        for open in ["203.0.113.6", "172.32.0.1", "2001:db8::6"] {
            assert!(reaches(&[], &[], open), "{open}");
        }
        for closed in ["203.0.113.5", "2001:db8::5", "172.31.0.1", "169.254.1.1", "fe80::1", "::ffff:10.0.0.1"] {
            assert!(!reaches(&[], &[], closed), "{closed}");
        }
    }

    #[test]
    fn the_narrowest_range_decides() {
        assert!(reaches(&["10.0.0.0/8"], &[], "10.1.1.2"));
        assert!(!reaches(&["10.0.0.0/8"], &[], "10.1.1.1"), "a wide range does not open the host");
        assert!(reaches(&["10.1.1.1/32"], &[], "10.1.1.1"));
        assert!(!reaches(&["0.0.0.0/0"], &[], "192.168.1.1"));
        assert!(reaches(&["198.51.100.0/24"], &["0.0.0.0/0"], "198.51.100.1"));
        assert!(!reaches(&["198.51.100.0/24"], &["198.51.100.0/24"], "198.51.100.1"));
        assert!(!reaches(&["10.0.2.2/32"], &[], "10.0.2.2"), "the helper's alias of the host stays closed");
    }
}
