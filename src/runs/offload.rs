//! Keeps heavy computation off the threads that serve requests.

/// Work on up to this many bytes is not worth a trip to another thread.
const MAX_INLINE_BYTES: usize = 256 << 10;

/// Does `work`, which handles about `bytes` of data, on a blocking thread if that is a lot.
pub async fn offload_if_large<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= MAX_INLINE_BYTES {
        return work();
    }
    tokio::task::spawn_blocking(work).await.expect("the work does not panic")
}
