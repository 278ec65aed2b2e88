//! What neither a learner nor a privileged execution can do.

use std::{
    fs,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
};

use libc::{EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT};
use serde_json::json;

use crate::{both_see, init_pid, leased, probe, support::Runner};

/// Makes each system call, given as its number and arguments, and expects the error beside it (0: none).
async fn calls_give(runner: &Runner, calls: &[(&[i64], i32)]) {
    let order = |call: &[i64]| call.iter().fold("call".to_owned(), |order, number| format!("{order} {number}"));
    let orders: Vec<_> = calls.iter().map(|(call, _)| order(call)).collect();
    let answer = |error| if error == 0 { "ok\n".into() } else { probe::error(error) };
    let expected: String = calls.iter().map(|(_, error)| answer(*error)).collect();
    both_see(runner, &probe::command(&orders.join(";")), &expected).await;
}

#[tokio::test]
async fn a_runner_has_its_own_namespaces_and_no_id_of_the_host() {
    let (server, runner) = leased(json!({})).await;
    let other = server.claim(1).await;
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let path = format!("/proc/self/ns/{kind}");
        let command = format!("readlink {path}");
        let (inside, beside) = (runner.sh(&command).await, other.sh(&command).await);
        assert_ne!(inside.trim(), fs::read_link(&path).unwrap().to_str().unwrap());
        assert_ne!(inside, beside);
    }
    let status = fs::read_to_string(format!("/proc/{}/status", init_pid(&runner).await)).unwrap();
    for (line, own) in [("Uid:", rustix::process::getuid().as_raw()), ("Gid:", rustix::process::getgid().as_raw())] {
        let ids = status.lines().find_map(|found| found.strip_prefix(line)).unwrap().split_whitespace();
        assert!(ids.map(|id| id.parse::<u32>().unwrap()).all(|id| id > 65_535 && id != own), "{status}");
    }
    assert_eq!((runner.sh("id -G").await, runner.sudo("id -G").await), ("1000\n".into(), "0\n".into()));
}

#[tokio::test]
async fn the_hosts_files_are_out_of_sight_and_writes_stay_in_the_runner() {
    let (server, runner) = leased(json!({})).await;
    let private = format!(
        "{} /etc/shadow /etc/ssh /etc/machine-id /boot /var/lib/[!g]* /var/lib/g[!h]* /run/* /home/*/.ssh",
        server.directory().display()
    );
    both_see(&runner, &format!("for path in {private}; do [ ! -e $path ] || echo $path; done"), "").await;
    let mark = format!("mark-{}", runner.id);
    let read_only = format!("for place in /usr /usr/bin /dev; do touch $place/{mark} 2>&1; done | grep -c Read-only");
    both_see(&runner, &read_only, "3\n").await;

    let written = ["/etc", "/opt", "/tmp", "/dev/shm", ""].map(|place| format!("{place}/{mark}"));
    runner.sudo(&format!("touch {}", written.join(" "))).await;
    let other = server.claim(1).await;
    for path in written {
        assert!(!fs::exists(&path).unwrap(), "{path}");
        other.sudo(&format!("[ ! -e {path} ]")).await;
    }
}

#[tokio::test]
async fn mounts_cannot_be_made_changed_or_left() {
    let (_server, runner) = leased(json!({})).await;
    let calls = [
        libc::SYS_mount,
        libc::SYS_umount2,
        libc::SYS_pivot_root,
        libc::SYS_chroot,
        libc::SYS_fsopen,
        libc::SYS_open_tree,
        libc::SYS_move_mount,
        libc::SYS_mount_setattr,
        libc::SYS_open_by_handle_at,
    ];
    calls_give(&runner, &calls.each_ref().map(|call| (std::slice::from_ref(call), EPERM))).await;
    let writable =
        "while read -r _ place _ options _; do [[ $options == ro,* ]] || echo $place; done </proc/mounts | sort";
    both_see(&runner, writable, "/\n/dev/pts\n/dev/shm\n/proc\n").await;
    both_see(&runner, "grep -vc nosuid /proc/mounts || true", "0\n").await;
}

#[tokio::test]
async fn only_harmless_devices_exist_and_none_can_be_made() {
    let (_server, runner) = leased(json!({})).await;
    both_see(&runner, "echo /dev/*", "/dev/fd /dev/full /dev/null /dev/ptmx /dev/pts /dev/random /dev/shm /dev/stderr /dev/stdin /dev/stdout /dev/tty /dev/urandom /dev/zero\n").await;
    both_see(&runner, "mknod /tmp/null c 1 3 2>&1 | grep -c 'not permitted'", "1\n").await;
    both_see(&runner, "echo >/dev/null && head -c 3 /dev/urandom | wc -c", "3\n").await;
    let typing: &[i64] = &[libc::SYS_ioctl, 0, libc::TIOCSTI as i64];
    // The kernel reads only the lower half of the request.
    let disguised: &[i64] = &[libc::SYS_ioctl, 0, libc::TIOCSETD as i64 | 1 << 32];
    calls_give(&runner, &[(typing, EPERM), (disguised, EPERM)]).await;
}

#[tokio::test]
async fn proc_and_sys_give_no_hold_on_the_kernel_or_the_limits() {
    let (_server, runner) = leased(json!({})).await;
    let tunable = "/proc/sysrq-trigger /proc/sys/*/* /proc/sys/net/ipv4/* /sys/fs/cgroup/* /sys/fs/cgroup/*/* /sys/devices/system/cpu/*/*";
    both_see(&runner, &format!("for file in {tunable}; do [ ! -f $file -o ! -w $file ] || echo $file; done"), "").await;
    both_see(
        &runner,
        "for file in /proc/{kcore,kmsg,kpageflags,timer_list}; do [ ! -r $file ] || echo $file; done",
        "",
    )
    .await;
    both_see(&runner, "cat /proc/cmdline /proc/keys; echo /sys/* /sys/fs/*", "/sys/devices /sys/fs /sys/fs/cgroup\n")
        .await;
    both_see(&runner, "grep -c tidepool- /proc/self/cgroup || true", "0\n").await;
    both_see(
        &runner,
        "cat /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes} 2>/dev/null || true",
        "268435456\n",
    )
    .await;
}

#[tokio::test]
async fn a_runner_sees_the_machines_cores_and_no_other_device() {
    let (_server, runner) = leased(json!({})).await;
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    both_see(&runner, "cat /sys/devices/system/cpu/online", &online).await;
    both_see(&runner, "echo /sys/devices/* /sys/devices/*/*", "/sys/devices/system /sys/devices/system/cpu\n").await;
    both_see(&runner, "lscpu | grep -c '^On-line CPU'", "1\n").await;
}

#[tokio::test]
async fn io_priority_can_be_lowered_and_native_asynchronous_io_is_absent() {
    let (_server, runner) = leased(json!({})).await;
    let (this_process, real_time, idle) = (1, 1 << 13, 3 << 13);
    calls_give(
        &runner,
        &[
            (&[libc::SYS_ioprio_set, this_process, 0, idle], 0),
            (&[libc::SYS_ioprio_set, this_process, 0, real_time], EPERM),
            (&[libc::SYS_io_setup, 1], ENOSYS),
            (&[libc::SYS_io_submit], ENOSYS),
        ],
    )
    .await;
}

#[tokio::test]
async fn the_learner_has_no_capability_and_root_only_those_over_files_and_processes() {
    let (_server, runner) = leased(json!({})).await;
    let show = "echo $(grep -E '^(Cap(Prm|Eff|Bnd|Amb)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2)";
    let (none, few) = ("0000000000000000", "00000000000000fb");
    assert_eq!(runner.sh(show).await, format!("{none} {none} {few} {none} 1 2\n"));
    assert_eq!(runner.sudo(show).await, format!("{few} {few} {few} {none} 1 2\n"));
    runner.sudo("cp $(command -v id) /tmp/id && chmod 4755 /tmp/id").await;
    assert_eq!(runner.sh("/tmp/id -u").await, "1000\n");
}

#[tokio::test]
async fn no_namespace_can_be_made_or_entered() {
    let (_server, runner) = leased(json!({})).await;
    let user = libc::CLONE_NEWUSER.into();
    calls_give(
        &runner,
        &[
            (&[libc::SYS_unshare, user], EPERM),
            (&[libc::SYS_unshare, libc::CLONE_NEWNET.into()], EPERM),
            (&[libc::SYS_clone, user], EPERM),
            (&[libc::SYS_clone3], ENOSYS),
            (&[libc::SYS_setns, -1], EPERM),
            (&[libc::SYS_unshare, libc::CLONE_FILES.into()], 0),
        ],
    )
    .await;
    both_see(&runner, "cat /proc/sys/user/max_user_namespaces", "0\n").await;
}

#[tokio::test]
async fn the_agent_cannot_be_traced_read_or_killed() {
    let (_server, runner) = leased(json!({})).await;
    calls_give(
        &runner,
        &[(&[libc::SYS_ptrace, libc::PTRACE_SEIZE.into(), 1], EPERM), (&[libc::SYS_pidfd_getfd], EPERM)],
    )
    .await;
    let peek = "for file in /proc/1/{mem,environ,exe,root/etc/passwd,fd/0}; do (: <$file) 2>/dev/null && echo $file; done; true";
    both_see(&runner, peek, "").await;
    both_see(&runner, "kill -STOP 1 2>/dev/null; kill -KILL 1 2>/dev/null; echo alive", "alive\n").await;
}

#[tokio::test]
async fn a_program_inherits_no_descriptor_variable_or_ignored_signal() {
    let server = probe::server().env("SECRET_OF_THE_SERVER", "1").start().await;
    server.put_environment(1, json!({})).await;
    let runner = server.claim(1).await;
    // The fourth is the directory that the shell is listing.
    both_see(&runner, "cd /proc/self/fd; echo *", "0 1 2 3\n").await;
    both_see(&runner, "env | grep -E 'SECRET|TIDEPOOL'; true", "").await;
    both_see(&runner, "grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -f2 | tr -d '0\\n'", "").await;
}

#[tokio::test]
async fn the_hosts_abstract_sockets_are_out_of_reach() {
    let (_server, runner) = leased(json!({})).await;
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&runner.id).unwrap()).unwrap();
    both_see(&runner, &probe::command(&format!("abstract {}", runner.id)), &probe::error(libc::ECONNREFUSED)).await;
}

#[tokio::test]
async fn key_rings_io_uring_bpf_and_other_risky_calls_are_refused() {
    let (_server, runner) = leased(json!({})).await;
    let refused = [
        libc::SYS_keyctl,
        libc::SYS_add_key,
        libc::SYS_request_key,
        libc::SYS_bpf,
        libc::SYS_perf_event_open,
        libc::SYS_userfaultfd,
        libc::SYS_vmsplice,
        libc::SYS_syslog,
        libc::SYS_finit_module,
        libc::SYS_clock_settime,
    ];
    calls_give(&runner, &refused.each_ref().map(|call| (std::slice::from_ref(call), EPERM))).await;
    let x32 = 0x4000_0000 + libc::SYS_getpid;
    calls_give(&runner, &[(&[libc::SYS_io_uring_setup], ENOSYS), (&[x32], ENOSYS), (&[libc::SYS_getpid], 0)]).await;
}

#[tokio::test]
async fn only_common_kinds_of_socket_can_be_made() {
    let (_server, runner) = leased(json!({})).await;
    let socket =
        |family: i32, kind: i32, protocol: i32| [libc::SYS_socket, family.into(), kind.into(), protocol.into()];
    calls_give(
        &runner,
        &[
            (&socket(libc::AF_UNIX, libc::SOCK_SEQPACKET, 0), 0),
            (&socket(libc::AF_INET, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, libc::IPPROTO_TCP), 0),
            (&socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_ROUTE), 0),
            (&socket(libc::AF_INET, libc::SOCK_RAW, libc::IPPROTO_ICMP), EPERM),
            (&socket(libc::AF_INET, libc::SOCK_STREAM, libc::IPPROTO_MPTCP), EPROTONOSUPPORT),
            (&socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_NETFILTER), EPROTONOSUPPORT),
            (&socket(libc::AF_PACKET, libc::SOCK_RAW, 0), EAFNOSUPPORT),
            (&socket(libc::AF_VSOCK, libc::SOCK_STREAM, 0), EAFNOSUPPORT),
            (&socket(libc::AF_ALG, libc::SOCK_SEQPACKET, 0), EAFNOSUPPORT),
        ],
    )
    .await;
}
