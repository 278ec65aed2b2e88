//! Test data passes through the server without being held there.

use std::fs::File;

use crate::{
    fixtures::{Problems, SUM_PACKAGE, mark, server, stored_bytes, tidepool, write},
    support::proc_number,
};

/// The benchmark does the same with 1 GB, which a debug build takes minutes to hash.
#[tokio::test]
async fn an_input_is_streamed_in_and_out() {
    const BYTES: u64 = 40_000_000;
    let server = server(&[]).await;
    let package = server.directory().join("large");
    let peak_bytes_with = async |size: u64| {
        write(&package, &[SUM_PACKAGE[0], ("data/secret/1.ans", &size.to_string())]);
        File::create(package.join("data/secret/1.in")).and_then(|input| input.set_len(size)).unwrap();
        tidepool(&server, "problems put p large", 0).await;
        assert_eq!(mark(&server.solve("p", "cat | wc -c").await), "ok 1/1");
        1024 * proc_number(server.pid(), "status", "VmHWM").unwrap()
    };
    let (before, after) = (peak_bytes_with(1_000_000).await, peak_bytes_with(BYTES).await);
    assert!(stored_bytes(&server) >= BYTES);
    assert!(after.saturating_sub(before) < BYTES / 2, "the server's peak rose from {before} to {after} bytes");
}
