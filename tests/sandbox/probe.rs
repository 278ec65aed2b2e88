//! This test program doubles as the program that runs in a sandbox, so that no compiler or
//! interpreter is needed there. With `PROBE` set, it does what that says instead of running tests.
#![allow(unsafe_code, dead_code)]

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket},
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::net::{self, UnixStream},
    },
    time::Duration,
};

use rustix::{
    net::{
        AddressFamily, SocketType,
        sockopt::{Timeout, set_socket_timeout},
    },
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

use crate::support::{Options, Server};

/// A server whose image `host` shows this program.
pub fn server() -> Options {
    Server::with().env("TIDEPOOL_LOCAL_HOST_PATHS", std::env::current_exe().unwrap())
}

/// The command that makes the probe do `order`.
pub fn command(order: &str) -> String {
    format!("PROBE='{order}' '{}'", std::env::current_exe().unwrap().display())
}

/// What the probe prints when a step fails with this number.
pub fn error(number: i32) -> String {
    format!("error {number}\n")
}

#[used]
#[unsafe(link_section = ".init_array.00200")]
static BEFORE_MAIN: extern "C" fn() = obey;

extern "C" fn obey() {
    let Ok(orders) = std::env::var("PROBE") else { return };
    for order in orders.split(';') {
        match carry_out(&order.split_whitespace().collect::<Vec<_>>()) {
            Ok(outcome) => println!("{outcome}"),
            Err(failure) => print!("{}", error(failure.raw_os_error().unwrap_or(0))),
        }
    }
    std::process::exit(0)
}

fn carry_out(words: &[&str]) -> io::Result<String> {
    let ok = |_| "ok".to_owned();
    match *words {
        ["call", ..] => {
            let mut numbers: Vec<i64> = words[1..].iter().map(|word| word.parse().unwrap()).collect();
            numbers.resize(7, 0);
            // SAFETY: the tests pass no valid address, so the kernel touches none of this process's memory.
            let result = unsafe {
                libc::syscall(numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5], numbers[6])
            };
            if result < 0 { Err(io::Error::last_os_error()) } else { Ok(ok(())) }
        }
        ["abstract", name] => UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(name)?).map(drop).map(ok),
        ["hold", megabytes] => {
            let _held = std::hint::black_box(vec![1u8; megabytes.parse::<usize>().unwrap() << 20]);
            println!("holding");
            io::stdin().read_line(&mut String::new()).map(drop).map(ok)
        }
        ["spin", threads] => {
            let (allowed, mut first) = (sched_getaffinity(None)?, CpuSet::new());
            first.set((0..CpuSet::MAX_CPU).find(|cpu| allowed.is_set(*cpu)).unwrap());
            sched_setaffinity(None, &first)?;
            for _ in 0..threads.parse().unwrap() {
                std::thread::spawn(|| {
                    loop {
                        std::hint::spin_loop()
                    }
                });
            }
            println!("spinning");
            io::stdin().read_line(&mut String::new()).map(drop).map(ok)
        }
        // The runner's limit on processes caps it.
        ["fork"] => loop {
            // SAFETY: the child does nothing but fork again.
            unsafe { libc::fork() };
        },
        ["tcp", address, ref options @ ..] => {
            let address: SocketAddr = address.parse().unwrap();
            let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
            match *options {
                ["from", source] => rustix::net::bind(&socket, &source.parse::<SocketAddr>().unwrap())?,
                ["through", device] => {
                    let (name, length) = (device.as_ptr().cast(), device.len() as libc::socklen_t);
                    // SAFETY: the name outlives the call, and its length is given.
                    let bound = unsafe {
                        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, length)
                    };
                    assert_eq!(bound, 0);
                    // Such an IPv6 socket does not hear the filter's refusal, which comes through loopback.
                    set_socket_timeout(&socket, Timeout::Send, Some(Duration::from_secs(1)))?;
                }
                _ => {}
            }
            rustix::net::connect(&socket, &address)?;
            io::read_to_string(TcpStream::from(socket))
        }
        ["udp", address] => {
            let address: SocketAddr = address.parse().unwrap();
            let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
            socket.set_read_timeout(Some(Duration::from_secs(60)))?;
            socket.send_to(b"?", address)?;
            let mut answer = [0; 64];
            let length = socket.recv(&mut answer)?;
            Ok(String::from_utf8_lossy(&answer[..length]).into())
        }
        ["serve", port] => {
            let listener = TcpListener::bind(format!("0.0.0.0:{port}"))?;
            println!("serving");
            loop {
                let (mut client, _) = listener.accept()?;
                let mut word = [0; 4];
                let _ = client.read_exact(&mut word).and_then(|()| client.write_all(&word));
            }
        }
        ["resolve", name] => Ok((name, 0).to_socket_addrs()?.map(|found| found.ip().to_string()).collect()),
        _ => panic!("unknown order {words:?}"),
    }
}
