//! Settings that are wrong, TLS, and the first start on an empty database.

use std::fs;

use futures_util::future::join_all;
use tokio::process::Command;

use crate::{
    course::{on_database, printed, variable},
    support::{Server, Stores, binary},
};

const SECRET: &str = "hunter2";
const DATABASE_URL: &str = "TIDEPOOL_DATABASE_URL";

/// A command that opens the stores of `site` and ends.
fn opening(site: &Server) -> Command {
    let mut command = site.cli();
    command.args(["backup", &format!("{}.backup", uuid::Uuid::new_v4())]);
    command
}

#[tokio::test]
async fn a_wrong_url_password_or_bucket_stops_the_start_with_the_cause_and_without_the_secret() {
    let site = on_database().prepare();
    let url = variable(&site, DATABASE_URL);
    let password = url.split([':', '@']).nth(2).unwrap();
    let with_password = |other: &str| url.replace(password, other);
    // It is bound and does not listen, so it refuses.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = closed.local_addr().unwrap();
    let cases = [
        (DATABASE_URL, with_password(SECRET), "password authentication failed"),
        (DATABASE_URL, with_password(&format!("a@{SECRET}")), "as %40"),
        (DATABASE_URL, format!("postgres://{closed}/name?password={SECRET}@localhost"), "as %40"),
        (DATABASE_URL, url.replace("postgres:", "mysql:"), "must be a URL such as postgres://"),
        (DATABASE_URL, format!("host=127.0.0.1 password={SECRET}"), "must be a URL such as postgres://"),
        (DATABASE_URL, format!("postgres://user:{SECRET}/name"), "port"),
        (DATABASE_URL, format!("postgres://user:{SECRET}@{closed}/name"), "Connection refused"),
        (DATABASE_URL, url.replace("/tidepool?", "/tidepol?"), "database \"tidepol\" does not exist"),
        (DATABASE_URL, format!("{url}-missing"), "names no schema"),
        (DATABASE_URL, format!("{url}&sslmode=on"), "sslmode must be"),
        (DATABASE_URL, format!("{url}&sslmod=require"), "unknown option `sslmod`"),
        (DATABASE_URL, format!("{url}&sslrootcert=missing.pem"), "cannot read missing.pem"),
        ("TIDEPOOL_BLOB_URL", "s3://tidepol/a".into(), "NoSuchBucket"),
        ("TIDEPOOL_BLOB_URL", format!("s3://id:{SECRET}@tidepool"), "takes no credentials"),
        ("TIDEPOOL_BLOB_URL", "/var/blobs".into(), "file:///directory"),
        ("TIDEPOOL_S3_SECRET_ACCESS_KEY", SECRET.into(), "SignatureDoesNotMatch"),
        ("TIDEPOOL_S3_ACCESS_KEY_ID", SECRET.into(), "InvalidAccessKeyId"),
        ("TIDEPOOL_S3_SESSION_TOKEN", SECRET.into(), "Token"),
        ("TIDEPOOL_S3_ENDPOINT", format!("http://{closed}"), "Connection refused"),
        ("TIDEPOOL_S3_ENDPOINT", format!("http://id:{SECRET}@{closed}"), "with no credentials"),
    ];
    let secrets = [SECRET, password, &variable(&site, "TIDEPOOL_S3_SECRET_ACCESS_KEY")].map(str::to_owned);
    for (name, value, cause) in cases {
        let mut serve = site.cli();
        serve.args(["serve", "--listen", "127.0.0.1:0"]).env("TIDEPOOL_LOG_LEVEL", "trace").env(name, &value);
        let said = printed(&mut serve, 1).await;
        assert!(said.contains(cause) && !secrets.iter().any(|secret| said.contains(secret)), "{value}: {said}");
    }
    let said = printed(site.cli().arg("doctor").env(DATABASE_URL, with_password(SECRET)), 1).await;
    assert!(said.contains("password authentication failed") && !said.contains(SECRET), "{said}");
    // None of that has spoilt the stores.
    let without_password = url.replace(&format!(":{password}"), "");
    printed(opening(&site).env(DATABASE_URL, without_password).env("TIDEPOOL_DATABASE_PASSWORD", password), 0).await;
}

#[tokio::test]
async fn without_a_key_s3_is_refused_before_anything_is_sent() {
    let directory = tempfile::tempdir().unwrap();
    // It has no network, so even a server that tried could reach nobody.
    let mut serve = Command::new("unshare");
    serve.args(["--map-root-user", "--net"]).arg(binary()).args(["serve", "--listen", "0.0.0.0:0"]).env_clear();
    serve.current_dir(&directory).env("TIDEPOOL_DATA_DIR", "data").env("TIDEPOOL_BLOB_URL", "s3://tidepool");
    let said = printed(serve.env("TIDEPOOL_S3_ENDPOINT", "http://127.0.0.1:9").kill_on_drop(true), 1).await;
    assert!(said.contains("S3 needs both TIDEPOOL_S3_ACCESS_KEY_ID"), "{said}");
}

#[tokio::test]
async fn sslmode_checks_what_it_does_in_libpq() {
    let site = on_database().prepare();
    let authority = fs::read_to_string(Stores::shared().directory().join("ca.crt")).unwrap();
    fs::write(site.directory().join("ca.pem"), format!("\u{feff}{}", authority.replace('\n', "\r\n"))).unwrap();
    let mut other = Command::new("openssl");
    other.args("req -x509 -newkey ed25519 -nodes -subj /CN=other -keyout other.key -out other.pem".split(' '));
    printed(other.current_dir(site.directory()), 0).await;
    let url = variable(&site, DATABASE_URL).replace("//tidepool:", "//scram:") + "&channel_binding=require";
    // The certificate has the address, and not this name.
    let misnamed = format!("{}&hostaddr=127.0.0.1", url.replace("127.0.0.1", "localhost"));
    for (url, parameters, refusal) in [
        (&url, "sslmode=verify-full&sslrootcert=ca.pem", None),
        (&misnamed, "sslmode=verify-full&sslrootcert=ca.pem", Some("not valid for name")),
        (&misnamed, "sslmode=verify-ca&sslrootcert=ca.pem", None),
        (&url, "sslmode=verify-ca&sslrootcert=other.pem", Some("UnknownIssuer")),
        (&url, "sslmode=verify-full", Some("UnknownIssuer")),
        (&url, "sslmode=verify-ca", Some("need sslmode=verify-full")),
        (&misnamed, "sslmode=REQUIRE", None),
        (&url, "sslmode=require&sslrootcert=other.pem", Some("UnknownIssuer")),
    ] {
        let said =
            printed(opening(&site).env(DATABASE_URL, format!("{url}&{parameters}")), refusal.is_some().into()).await;
        assert!(said.contains(refusal.unwrap_or("copied")), "{parameters}: {said}");
    }

    for (mode, encrypted) in [("prefer", "t"), ("disable", "f")] {
        let name = format!("{}-{mode}", site.tenant());
        let mut server = on_database().prepare();
        let url = format!("{}&sslmode={mode}&application_name={name}", variable(&server, DATABASE_URL));
        server.options = server.options.clone().env(DATABASE_URL, url);
        server.start_again().await;
        let sessions = format!("pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{name}'");
        assert_eq!(site.sql(&format!("SELECT DISTINCT ssl FROM {sessions}")), encrypted);
    }
}

#[tokio::test]
async fn processes_that_start_together_migrate_once_and_a_later_format_is_refused() {
    let site = on_database().prepare();
    let start = async |number| printed(opening(&site).env("TIDEPOOL_DATA_DIR", format!("data-{number}")), 0).await;
    join_all((0..6).map(start)).await;
    assert_eq!(site.sql("SELECT count(*) FROM leader"), "1");
    site.sql("UPDATE tidepool SET format = 99");
    assert!(printed(&mut opening(&site), 1).await.contains("it has format 99"));
}

#[tokio::test]
async fn a_blob_store_serves_only_the_database_that_it_belongs_to() {
    let (one, other) = (on_database().prepare(), on_database().prepare());
    printed(&mut opening(&one), 0).await;
    let blobs_of = |site: &Server| variable(site, "TIDEPOOL_BLOB_URL");
    for (site, url, refusal) in [
        (&other, blobs_of(&one), "belongs to another database"),
        (&one, blobs_of(&other), "not the one that this database has been used with"),
        (&one, String::new(), "all servers and workers must share"),
    ] {
        let said = printed(opening(site).env("TIDEPOOL_BLOB_URL", url), 1).await;
        assert!(said.contains(refusal), "{said}");
    }
    printed(&mut opening(&other), 0).await;
}
