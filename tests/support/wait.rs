//! Waits for conditions, with one timeout for every test.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

/// How long anything may take before a test fails. Generous, since machines that run tests are busy.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// The result of one check of a condition: `true`, `Some` or `Ok` once it holds.
pub trait Probe {
    type Found;
    fn found(self) -> Result<Self::Found, String>;
}

impl Probe for bool {
    type Found = ();
    fn found(self) -> Result<(), String> {
        self.then_some(()).found()
    }
}

impl<T> Probe for Option<T> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.ok_or_else(|| "not yet".into())
    }
}

impl<T, E: Display> Probe for Result<T, E> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}

/// Polls until the condition holds: `eventually("the pool is full", async || …).await`.
pub async fn eventually<P: Probe>(what: &str, check: impl AsyncFnMut() -> P) -> P::Found {
    patiently(check).await.unwrap_or_else(|last| panic!("gave up waiting until {what}: {last}"))
}

/// Like `eventually`, but returns the last result instead of failing the test.
pub async fn patiently<P: Probe>(mut check: impl AsyncFnMut() -> P) -> Result<P::Found, String> {
    let started = Instant::now();
    loop {
        match check().await.found() {
            Err(_) if started.elapsed() < WAIT_TIMEOUT => {
                let pause = (started.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(500));
                tokio::time::sleep(pause).await;
            }
            result => return result,
        }
    }
}

/// Fails the test if `future` hangs.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Runs async code from where none can be awaited, such as `Drop`. `Err` if it panicked.
pub fn block_on<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> std::thread::Result<T> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(work())).join())
}
