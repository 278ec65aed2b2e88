//! What the manual offers in place of Poseidon's dashboards.

use crate::{fixtures::leased, support::Server};

#[tokio::test]
async fn every_series_that_replaces_one_of_poseidons_panels_is_served() {
    let (server, runner) = leased(Server::with()).await;
    runner.upload("notes", "12345").await;
    runner.sh("true").await;
    assert_eq!(runner.read("notes").await, "12345");
    let metrics = server.metrics().await;

    let (_, dashboards) = include_str!("../../docs/migration.md").split_once("## Dashboards").unwrap();
    let selectors: Vec<_> =
        dashboards.split(['`', '(', ')', '[']).filter(|text| text.starts_with("tidepool_")).collect();
    assert!(!selectors.is_empty());
    for selector in selectors {
        let (name, label) = selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
        let is_it = |line: &str| line.starts_with(&format!("{name}{{")) && line.contains(label);
        assert!(metrics.lines().any(is_it), "{selector} is not among:\n{metrics}");
    }
    for sample in [
        r#"tidepool_upload_size_bytes_count{environment="0"} 1"#,
        r#"tidepool_download_size_bytes_sum{environment="0"} 5"#,
        r#"tidepool_download_sent_bytes_total{environment="0"} 5"#,
    ] {
        assert!(metrics.lines().any(|line| line == sample), "{sample} is not among:\n{metrics}");
    }
}
