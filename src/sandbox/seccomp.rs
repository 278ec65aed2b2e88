//! The seccomp filter: an allow-list, with tests of the arguments of a few calls.
//!
//! The kernel compiles and analyses the program anew for each sandbox, at a cost that grows with its
//! length. So neighbouring numbers are tested as one range, and ranges are searched by halves.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::syscalls::{ALLOWED, ALLOWED_I386, ARCHITECTURE, I386, NATIVE};

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
/// Libraries fall back on older calls when they get this error.
const UNKNOWN: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

type Code = Vec<sock_filter>;

/// Compiles the filter to BPF.
pub fn program() -> Code {
    let newest = ALLOWED.iter().chain(NATIVE).max().map_or(0, |number| *number as u32);
    // Each entry holds from its number until the next entry's.
    let mut ranges: Vec<(u32, Code)> = Vec::new();
    for number in 0..=newest + 1 {
        // The numbers of the x32 interface lie above all others.
        let code = if number > newest { ret(UNKNOWN) } else { decide(number.into()) };
        let same = |last: &Code| code.len() == 1 && last.len() == 1 && last[0].k == code[0].k;
        if !ranges.last().is_some_and(|(_, last)| same(last)) {
            ranges.push((number, code));
        }
    }
    let foreign = decide_foreign();
    [vec![load(4), jump(BPF_JEQ, ARCHITECTURE, foreign.len(), 0)], foreign, vec![load(0)], search(&ranges)].concat()
}

/// Decides a call of another architecture, which has been loaded. Only basic 32-bit x86 calls pass.
/// Any other kills the program, since one that ignored an error would misbehave with no hint of the cause.
fn decide_foreign() -> Code {
    let count = ALLOWED_I386.len();
    let tests = ALLOWED_I386.iter().enumerate().map(|(at, number)| jump(BPF_JEQ, *number, count - at, 0));
    let start = vec![jump(BPF_JEQ, I386, 0, count + 1), load(0)];
    [start, tests.collect(), ret(libc::SECCOMP_RET_KILL_PROCESS), ret(ALLOW)].concat()
}

fn decide(number: libc::c_long) -> Code {
    let any_of = |index, values: &[i32], then: Code, otherwise: Code| {
        let to_then = |at| values.len() - 1 - at + otherwise.len();
        let tests = values.iter().enumerate().map(|(at, value)| jump(BPF_JEQ, *value as u32, to_then(at), 0));
        [vec![argument(index)], tests.collect(), otherwise, then].concat()
    };
    let only = |index, values: &[i32], otherwise| any_of(index, values, ret(ALLOW), otherwise);
    let error = |number: i32| ret(libc::SECCOMP_RET_ERRNO | number as u32);
    match number {
        libc::SYS_clone | libc::SYS_unshare => {
            [vec![argument(0), jump(BPF_JSET, NAMESPACES as u32, 1, 0)], ret(ALLOW), ret(REFUSE)].concat()
        }
        // Their arguments lie in memory, where a filter cannot read them.
        libc::SYS_clone3 | libc::SYS_io_uring_setup | libc::SYS_io_uring_enter | libc::SYS_io_uring_register => {
            ret(UNKNOWN)
        }
        // Native asynchronous I/O draws on a small pool of the whole machine, which one runner could use up.
        libc::SYS_io_setup
        | libc::SYS_io_destroy
        | libc::SYS_io_submit
        | libc::SYS_io_cancel
        | libc::SYS_io_getevents => ret(UNKNOWN),
        // Rare families and protocols are where kernels break, and asking for one loads its module.
        libc::SYS_socket | libc::SYS_socketpair => {
            let common = [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6];
            let internet = only(2, &common, error(libc::EPROTONOSUPPORT));
            // The kernel gives the type of a DCCP socket a protocol of its own accord.
            let kinds = [libc::SOCK_STREAM, libc::SOCK_DGRAM, libc::SOCK_RAW];
            let mut internet = any_of(1, &kinds, internet, error(libc::ESOCKTNOSUPPORT));
            internet.insert(1, statement(libc::BPF_ALU | libc::BPF_AND | BPF_K, 0xf));
            let routing = only(2, &[libc::NETLINK_ROUTE], error(libc::EPROTONOSUPPORT));
            let others = any_of(0, &[libc::AF_NETLINK], routing, only(0, &[libc::AF_UNIX], error(libc::EAFNOSUPPORT)));
            any_of(0, &[libc::AF_INET, libc::AF_INET6], internet, others)
        }
        // Typing into a terminal, and line disciplines.
        libc::SYS_ioctl => {
            let requests = [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD].map(|request| request as i32);
            any_of(1, &requests, ret(REFUSE), ret(ALLOW))
        }
        // Debuggers and sanitizers switch address randomisation off; -1 only asks.
        libc::SYS_personality => only(0, &[0, libc::ADDR_NO_RANDOMIZE, -1], ret(REFUSE)),
        _ if ALLOWED.contains(&number) || NATIVE.contains(&number) => ret(ALLOW),
        _ => ret(REFUSE),
    }
}

fn search(ranges: &[(u32, Code)]) -> Code {
    if let [(_, code)] = ranges {
        return code.clone();
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let below = search(low);
    [vec![jump(BPF_JGE, high[0].0, below.len(), 0)], below, search(high)].concat()
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Loads an argument's lower half, which is all that the kernel reads of the arguments tested here.
fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

fn jump(test: u32, k: u32, skip_if_true: usize, skip_if_false: usize) -> sock_filter {
    let short = |skip| u8::try_from(skip).expect("the filter is short enough for conditional jumps");
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: short(skip_if_true), jf: short(skip_if_false), k }
}

fn ret(action: u32) -> Code {
    vec![statement(BPF_RET | BPF_K, action)]
}
