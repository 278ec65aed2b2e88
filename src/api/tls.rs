//! The listeners' certificate, read again when its files change.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::config::ServerSettings;

/// How often the files' contents are compared. That also notices a swapped link, which is how Kubernetes
/// and certbot renew.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Loads the certificate and starts watching its files. Returns `None` if the settings ask for no TLS.
pub fn configure(settings: &ServerSettings) -> anyhow::Result<Option<ServerConfig>> {
    let files = match (&settings.tls_cert, &settings.tls_key) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => Files { chain: chain.clone(), key: key.clone() },
        _ => bail!("TLS needs both TIDEPOOL_TLS_CERT_FILE and TIDEPOOL_TLS_KEY_FILE"),
    };
    let pem = files.read()?;
    let current = Arc::new(CurrentCertificate(RwLock::new(files.parse(&pem)?)));
    let watched = Arc::downgrade(&current);
    std::thread::Builder::new().name("tls-reload".into()).spawn(move || files.watch(pem, &watched))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    Ok(Some(config.with_safe_default_protocol_versions()?.with_no_client_auth().with_cert_resolver(current)))
}

#[derive(Debug)]
struct CurrentCertificate(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

struct Files {
    chain: PathBuf,
    key: PathBuf,
}

#[derive(Clone, Default, PartialEq)]
struct Pem {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl Files {
    fn read(&self) -> anyhow::Result<Pem> {
        let read = |path: &Path, setting: &str| {
            crate::text::read_pem(path).with_context(|| format!("cannot read {} ({setting})", path.display()))
        };
        Ok(Pem { chain: read(&self.chain, "TIDEPOOL_TLS_CERT_FILE")?, key: read(&self.key, "TIDEPOOL_TLS_KEY_FILE")? })
    }

    fn parse(&self, pem: &Pem) -> anyhow::Result<Arc<CertifiedKey>> {
        let (chain_file, key_file) = (self.chain.display(), self.key.display());
        let chain = CertificateDer::pem_slice_iter(&pem.chain).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        ensure!(!chain.is_empty(), "{chain_file} (TIDEPOOL_TLS_CERT_FILE) must hold PEM certificates");
        // The parser's error may quote a line of the key.
        let Ok(key) = PrivateKeyDer::from_pem_slice(&pem.key) else {
            bail!("{key_file} (TIDEPOOL_TLS_KEY_FILE) must hold a PEM private key without a password");
        };
        let certified = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider());
        Ok(certified.with_context(|| format!("{key_file} (TIDEPOOL_TLS_KEY_FILE) does not fit {chain_file}"))?.into())
    }

    /// Replaces the certificate whenever the files change, for as long as a listener uses it.
    fn watch(&self, mut seen: Pem, current: &Weak<CurrentCertificate>) {
        loop {
            std::thread::sleep(CHECK_INTERVAL);
            let Some(current) = current.upgrade() else { return };
            let read = self.read();
            // Unreadable files count as empty ones, so that they are reported once.
            let pem = read.as_ref().cloned().unwrap_or_default();
            if pem == seen {
                continue;
            }
            match read.and_then(|pem| self.parse(&pem)) {
                Ok(certified) => {
                    *current.0.write() = certified;
                    tracing::info!("the TLS certificate was read again");
                }
                Err(error) => tracing::warn!("the earlier TLS certificate stays: {error:#}"),
            }
            seen = pem;
        }
    }
}
