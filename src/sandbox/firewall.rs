//! The nftables rules in a sandbox's network namespace, sent straight to the kernel.
//!
//! In the words of `nft`, the one chain, on the hook `output`, is:
//!
//! ```text
//! oif lo accept
//! tcp flags & (syn | ack) != syn accept    # so that exposed ports can answer any client
//! icmpv6 type 133-136 accept               # finding the router
//! ip daddr RESOLVER th dport 53 accept
//! ip daddr RANGE accept (or reject)        # for each range, and likewise for ip6
//! ```

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
};

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink::NETFILTER, recv, send, socket_with, sockopt,
};

use super::Range;

const NAME: &[u8] = b"tidepool\0";

/// Installs the rules in the caller's network namespace.
pub fn install(ranges: &[Range], resolver: Ipv4Addr) -> io::Result<()> {
    let (ipv4, ipv6) = ([libc::NFPROTO_IPV4 as u8], [libc::NFPROTO_IPV6 as u8]);
    let (syn, ack) = (0x02, 0x10);
    let rule = Rule::default;
    let protocol = |number: i32| rule().meta(libc::NFT_META_L4PROTO).is(&[number as u8]);
    let mut rules = vec![
        rule().meta(libc::NFT_META_OIF).is(&1u32.to_ne_bytes()).accept(),
        protocol(libc::IPPROTO_TCP).transport(13, 1).mask(&[syn | ack]).compare(libc::NFT_CMP_NEQ, &[syn]).accept(),
        (protocol(libc::IPPROTO_ICMPV6).transport(0, 1))
            .compare(libc::NFT_CMP_GTE, &[133])
            .compare(libc::NFT_CMP_LTE, &[136])
            .accept(),
        (rule().meta(libc::NFT_META_NFPROTO).is(&ipv4).network(16, 4).is(&resolver.octets()))
            .transport(2, 2)
            .is(&53u16.to_be_bytes())
            .accept(),
    ];
    for range in ranges {
        let (family, offset, address) = match range.address {
            IpAddr::V4(address) => (ipv4, 16, address.octets().to_vec()),
            IpAddr::V6(address) => (ipv6, 24, address.octets().to_vec()),
        };
        let mask = (!u128::MAX.checked_shr(range.prefix.into()).unwrap_or(0)).to_be_bytes();
        let mask = &mask[..address.len()];
        let address: Vec<u8> = address.iter().zip(mask).map(|(byte, mask)| byte & mask).collect();
        let matching =
            rule().meta(libc::NFT_META_NFPROTO).is(&family).network(offset, mask.len()).mask(mask).is(&address);
        rules.push(if range.allowed { matching.accept() } else { matching.reject() });
    }
    commit(&rules)
}

/// Sends the table, its chain and the rules as one transaction.
fn commit(rules: &[Vec<u8>]) -> io::Result<()> {
    let order = |kind: i32, flags: i32, attributes: &[Vec<u8>]| {
        let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | kind;
        message(kind, libc::NLM_F_CREATE | flags, libc::NFPROTO_INET, &attributes.concat())
    };
    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, 0)]);
    let mut batch = message(libc::NFNL_MSG_BATCH_BEGIN, 0, 0, &[]);
    batch.extend(order(libc::NFT_MSG_NEWTABLE, 0, &[attribute(1, NAME)]));
    batch.extend(order(
        libc::NFT_MSG_NEWCHAIN,
        0,
        &[attribute(1, NAME), attribute(3, NAME), hook, attribute(7, b"filter\0")],
    ));
    for (index, rule) in rules.iter().enumerate() {
        // Errors come in order, so if the first answer acknowledges the last rule, all went well.
        let flags = libc::NLM_F_APPEND | if index + 1 == rules.len() { libc::NLM_F_ACK } else { 0 };
        let attributes = [attribute(1, NAME), attribute(2, NAME), nested(4, std::slice::from_ref(rule))];
        batch.extend(order(libc::NFT_MSG_NEWRULE, flags, &attributes));
    }
    batch.extend(message(libc::NFNL_MSG_BATCH_END, 0, 0, &[]));

    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(NETFILTER))?;
    sockopt::set_socket_send_buffer_size(&socket, batch.len() + 4096)?;
    send(&socket, &batch, SendFlags::empty())?;
    let mut answered = false;
    let mut answer = [0u8; 20];
    loop {
        match recv(&socket, &mut answer, RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN) if answered => return Ok(()),
            other => other?,
        };
        match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
            0 => answered = true,
            error => return Err(io::Error::from_raw_os_error(-error)),
        }
    }
}

fn message(kind: i32, flags: i32, family: i32, attributes: &[u8]) -> Vec<u8> {
    [
        &(20 + attributes.len() as u32).to_ne_bytes()[..],
        &(kind as u16).to_ne_bytes(),
        &((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, 0],
        &(libc::NFNL_SUBSYS_NFTABLES as u16).to_be_bytes(),
        attributes,
    ]
    .concat()
}

/// The numbers of attributes are those of `linux/netfilter/nf_tables.h`.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}

/// Expressions that load a value into one register, test it, and end in a verdict.
#[derive(Default)]
struct Rule(Vec<u8>);

const REGISTER: i32 = libc::NFT_REG_1;

impl Rule {
    fn then(mut self, name: &std::ffi::CStr, attributes: &[Vec<u8>]) -> Self {
        self.0.extend(nested(1, &[attribute(1, name.to_bytes_with_nul()), nested(2, attributes)]));
        self
    }

    fn meta(self, key: i32) -> Self {
        self.then(c"meta", &[number(1, REGISTER), number(2, key)])
    }

    fn network(self, offset: i32, length: usize) -> Self {
        self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, length)
    }

    fn transport(self, offset: i32, length: usize) -> Self {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, length)
    }

    fn payload(self, header: i32, offset: i32, length: usize) -> Self {
        self.then(c"payload", &[number(1, REGISTER), number(2, header), number(3, offset), number(4, length as i32)])
    }

    fn mask(self, mask: &[u8]) -> Self {
        let (length, xor) = (number(3, mask.len() as i32), data(5, &vec![0; mask.len()]));
        self.then(c"bitwise", &[number(1, REGISTER), number(2, REGISTER), length, data(4, mask), xor])
    }

    fn compare(self, operator: i32, value: &[u8]) -> Self {
        self.then(c"cmp", &[number(1, REGISTER), number(2, operator), data(3, value)])
    }

    fn is(self, value: &[u8]) -> Self {
        self.compare(libc::NFT_CMP_EQ, value)
    }

    fn accept(self) -> Vec<u8> {
        let verdict = nested(2, &[nested(2, &[number(1, libc::NF_ACCEPT)])]);
        self.then(c"immediate", &[number(1, libc::NFT_REG_VERDICT), verdict]).0
    }

    /// Rejects the packet, so that the program gets an error at once, rather than waiting.
    fn reject(self) -> Vec<u8> {
        let code = attribute(2, &[libc::NFT_REJECT_ICMPX_ADMIN_PROHIBITED as u8]);
        self.then(c"reject", &[number(1, libc::NFT_REJECT_ICMPX_UNREACH), code]).0
    }
}
