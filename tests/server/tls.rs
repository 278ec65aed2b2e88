//! TLS on the listeners.

use std::{fs, process::Stdio, sync::Arc};

use reqwest::tls::TlsInfo;
use rustls::{
    ClientConfig, RootCertStore, SignatureScheme, crypto::aws_lc_rs::sign::any_eddsa_type,
    pki_types::PrivatePkcs8KeyDer,
};
use serde_json::json;
use tokio_tungstenite::{Connector, connect_async_tls_with_config};

use crate::{
    fixtures::leased,
    support::{Options, Server, Socket, base64, eventually, in_time},
};

/// A self-signed Ed25519 certificate for 127.0.0.1, made here so that no key lies in the repository.
struct Identity {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = u8::try_from(content.len()).expect("a short value");
    [if length < 128 { vec![tag, length] } else { vec![tag, 0x81, length] }, content].concat()
}

impl Identity {
    fn new(seed: u8) -> Self {
        let sequence = |parts: &[&[u8]]| der(0x30, parts);
        let ed25519 = sequence(&[&der(6, &[&[43, 101, 112]])]);
        let key = sequence(&[&der(2, &[&[0]]), &ed25519, &der(4, &[&der(4, &[&[seed; 32]])])]);
        let signing = any_eddsa_type(&PrivatePkcs8KeyDer::from(&key[..])).unwrap();
        let name = sequence(&[&der(0x31, &[&sequence(&[&der(6, &[&[85, 4, 3]]), &der(12, &[b"test"])])])]);
        let address = sequence(&[&der(6, &[&[85, 29, 17]]), &der(4, &[&sequence(&[&der(0x87, &[&[127, 0, 0, 1]])])])]);
        let signed = sequence(&[
            &der(0xa0, &[&der(2, &[&[2]])]),
            &der(2, &[&[seed]]),
            &ed25519,
            &name,
            &sequence(&[&der(0x17, &[b"200101000000Z"]), &der(0x18, &[b"99991231235959Z"])]),
            &name,
            &signing.public_key().unwrap(),
            &der(0xa3, &[&sequence(&[&address])]),
        ]);
        let signature = signing.choose_scheme(&[SignatureScheme::ED25519]).unwrap().sign(&signed).unwrap();
        Self { certificate: sequence(&[&signed, &ed25519, &der(3, &[&[0], &signature])]), key }
    }

    fn certificate_pem(&self) -> String {
        pem("CERTIFICATE", &self.certificate)
    }

    fn key_pem(&self) -> String {
        pem("PRIVATE KEY", &self.key)
    }
}

/// As Notepad would save it.
fn pem(label: &str, bytes: &[u8]) -> String {
    format!("\u{feff}-----BEGIN {label}-----\r\n{}\r\n-----END {label}-----\r\n", base64(bytes))
}

fn with_files(certificate: String, key: String) -> Options {
    let options = Server::with().file("cert.pem", certificate).file("key.pem", key);
    options.env("TIDEPOOL_TLS_CERT_FILE", "cert.pem").env("TIDEPOOL_TLS_KEY_FILE", "key.pem")
}

/// The certificate that a new connection is shown.
async fn presented(server: &Server) -> Vec<u8> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).tls_danger_accept_invalid_certs(true);
    let response = client.tls_info(true).build().unwrap().get(server.url() + "/api/v1/health").send().await.unwrap();
    response.extensions().get::<TlsInfo>().and_then(TlsInfo::peer_certificate).unwrap().into()
}

#[tokio::test]
async fn a_certificate_is_renewed_under_an_open_socket_and_a_half_written_one_is_not_taken() {
    let (old, new) = (Identity::new(1), Identity::new(2));
    let options = with_files(old.certificate_pem(), old.key_pem()).env("TIDEPOOL_SOCKETS_LISTEN", "127.0.0.1:0");
    let (server, runner) = leased(options).await;
    let url = runner.execute(json!({"command": "read; echo done"})).await.url;
    assert!(server.url().starts_with("https://") && url.starts_with("wss://"), "{url}");
    let mut roots = RootCertStore::empty();
    roots.add(old.certificate.clone().into()).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let trust = Connector::Rustls(Arc::new(
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth(),
    ));
    let mut socket = Socket::over(connect_async_tls_with_config(url, None, true, Some(trust)).await.unwrap().0);

    fs::write(server.directory().join("cert.pem"), new.certificate_pem()).unwrap();
    server.logged(&["the earlier TLS certificate stays", "does not fit"]).await;
    assert_eq!(presented(&server).await, old.certificate);
    fs::write(server.directory().join("key.pem"), new.key_pem()).unwrap();
    eventually("the new certificate is served", async || presented(&server).await == new.certificate).await;

    socket.send("\n").await;
    assert_eq!(socket.finish().await.success("read"), "\ndone\n");
}

#[tokio::test]
async fn the_command_line_trusts_the_certificate_in_ssl_cert_file_and_no_other() {
    let (own, other) = (Identity::new(1), Identity::new(2));
    let options = with_files(own.certificate_pem(), own.key_pem()).file("other.pem", other.certificate_pem());
    let server = options.start().await;
    server.put_environment(0, json!({})).await;
    for (file, printed) in [("cert.pem", "hi\n"), ("other.pem", "")] {
        let mut command = server.cli();
        command.env("SSL_CERT_FILE", server.directory().join(file)).stdin(Stdio::null());
        let ran = in_time("the command", command.args(["run", "-e", "0", "--", "echo", "hi"]).output()).await.unwrap();
        assert_eq!((ran.status.success(), &*ran.stdout), (!printed.is_empty(), printed.as_bytes()), "{ran:?}");
    }
}

#[tokio::test]
async fn files_that_cannot_serve_stop_the_start_and_name_their_setting() {
    let (one, other) = (Identity::new(1), Identity::new(2));
    let good = || with_files(one.certificate_pem(), one.key_pem());
    for (options, words) in [
        (good().without("TIDEPOOL_TLS_KEY_FILE"), "needs both"),
        (good().env("TIDEPOOL_TLS_CERT_FILE", "missing.pem"), "missing.pem (TIDEPOOL_TLS_CERT_FILE)"),
        (with_files(one.key_pem(), one.key_pem()), "(TIDEPOOL_TLS_CERT_FILE) must hold"),
        (with_files(one.certificate_pem(), one.certificate_pem()), "(TIDEPOOL_TLS_KEY_FILE) must hold"),
        (with_files(one.certificate_pem(), other.key_pem()), "does not fit"),
    ] {
        let log = options.refused().await;
        assert!(log.contains(words), "{log}");
    }
}
