//! Closes connections whose timeout was lost while their worker thread was stalled.
//!
//! actix-web computes deadlines from a cached clock. After a stall a new deadline can lie in the past,
//! and it then sets no timer: a connection that has sent half a request head would stay open for as
//! long as its peer is silent.

use std::{
    any::Any,
    cell::{Cell, OnceCell, RefCell},
    future::poll_fn,
    net::{Shutdown, TcpStream},
    os::fd::AsFd,
    rc::{Rc, Weak},
    task::{Poll, Waker},
    time::Duration,
};

use actix_web::{
    Error,
    body::BoxBody,
    dev::{Extensions, ServiceRequest, ServiceResponse},
    middleware::Next,
};
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_millis(250);

struct Connection {
    /// Wakes the connection's task, which then checks its deadline again. Known from the first request on.
    waker: OnceCell<Waker>,
    /// A duplicate of the socket, to close it with until the first request. Not available under TLS.
    socket: RefCell<Option<TcpStream>>,
    /// The time since it was accepted, without the time in which the worker was stalled.
    age: Cell<Duration>,
}

thread_local! {
    /// This worker's connections. They are thread-local because all workers share one `on_connect`.
    static CONNECTIONS: RefCell<Vec<Weak<Connection>>> = const { RefCell::new(Vec::new()) };
}

/// Registers a connection that was just accepted.
pub fn on_connect(stream: &dyn Any, data: &mut Extensions) {
    let socket = stream.downcast_ref::<tokio::net::TcpStream>().and_then(|tcp| tcp.as_fd().try_clone_to_owned().ok());
    let socket = RefCell::new(socket.map(TcpStream::from));
    let connection = Rc::new(Connection { waker: OnceCell::new(), socket, age: Cell::default() });
    CONNECTIONS.with_borrow_mut(|all| all.push(Rc::downgrade(&connection)));
    data.insert(connection);
}

/// Middleware that records how to wake a connection's task, and closes the duplicate of its socket.
pub async fn record_waker(request: ServiceRequest, next: Next<BoxBody>) -> Result<ServiceResponse, Error> {
    if let Some(connection) = request.conn_data::<Rc<Connection>>() {
        connection.socket.take();
        if connection.waker.get().is_none() {
            let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            let _ = connection.waker.set(waker);
        }
    }
    next.call(request).await
}

/// Checks this worker's connections at every tick. The arguments are the timeouts that a stall can lose.
pub async fn watch(request_time: Duration, keep_alive: Duration) {
    let mut was_stalled = false;
    loop {
        let before = Instant::now();
        sleep(TICK).await;
        CONNECTIONS.with_borrow_mut(|all| {
            all.retain(|connection| connection.strong_count() > 0);
            for connection in all.iter().filter_map(Weak::upgrade) {
                connection.check(was_stalled, request_time);
            }
        });
        // A stall is acted on a tick later, when every task that it held up has run.
        was_stalled = before.elapsed() >= request_time.min(keep_alive) / 2;
    }
}

impl Connection {
    fn check(&self, was_stalled: bool, request_time: Duration) {
        self.age.set(self.age.get() + TICK);
        // Waking restarts the keep-alive timer, so it is done only after a stall.
        if was_stalled && let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
        if self.age.get() > request_time + 4 * TICK
            && let Some(socket) = self.socket.take()
        {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
