//! TLS to the database, as libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey` ask for it.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;

/// The value of `sslrootcert` that means this machine's own authorities.
const SYSTEM: &str = "system";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The parameters of a URL that concern TLS.
#[derive(Default)]
pub(super) struct TlsOptions {
    mode: Option<Mode>,
    authorities: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl TlsOptions {
    /// Takes a parameter, and tells whether it is one of these.
    pub fn set(&mut self, name: &str, value: &str) -> anyhow::Result<bool> {
        match name {
            "sslmode" => {
                self.mode = Some(match value.to_lowercase().as_str() {
                    "disable" => Mode::Disable,
                    "allow" | "prefer" => Mode::Prefer,
                    "require" => Mode::Require,
                    "verify-ca" => Mode::VerifyCa,
                    "verify-full" => Mode::VerifyFull,
                    _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
                });
            }
            "sslrootcert" => self.authorities = Some(value.into()),
            "sslcert" => self.certificate = Some(value.into()),
            "sslkey" => self.key = Some(value.into()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The file of authorities. Without one, those of the system apply.
    fn authorities_file(&self) -> Option<&str> {
        self.authorities.as_deref().filter(|name| *name != SYSTEM)
    }

    fn mode(&self) -> Mode {
        let trusts_system = self.authorities.as_deref() == Some(SYSTEM);
        self.mode.unwrap_or(if trusts_system { Mode::VerifyFull } else { Mode::Prefer })
    }

    pub fn negotiation(&self) -> SslMode {
        match self.mode() {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        }
    }

    pub fn client(&self) -> anyhow::Result<ClientConfig> {
        let mode = self.mode();
        let verifies = mode >= Mode::VerifyCa || mode > Mode::Disable && self.authorities.is_some();
        // Anybody can get a certificate from a public authority, so its name is all that tells.
        ensure!(
            !verifies || mode == Mode::VerifyFull || self.authorities_file().is_some(),
            "the system's authorities need sslmode=verify-full; name your own with sslrootcert=FILE"
        );
        let provider = aws_lc_rs::default_provider();
        let verifier = Verifier {
            authorities: verifies.then(|| self.read_authorities()).transpose()?,
            checks_name: mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut client = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(&read(key)?)
                    .with_context(|| format!("{key} holds no PEM key without a passphrase"))?;
                builder.with_client_auth_cert(read_certificates(certificate)?, key)?
            }
            _ => bail!("sslcert and sslkey go together"),
        };
        client.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(client)
    }

    fn read_authorities(&self) -> anyhow::Result<Authorities> {
        let certificates = match self.authorities_file() {
            Some(file) => read_certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Ok(Authorities { roots, certificates })
    }
}

fn read(file: &str) -> anyhow::Result<Vec<u8>> {
    crate::text::read_pem(file).with_context(|| format!("cannot read {file}"))
}

fn read_certificates(file: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    found.ok().filter(|found| !found.is_empty()).with_context(|| format!("{file} holds no PEM certificate"))
}

#[derive(Debug)]
struct Authorities {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

/// Checks as much of the server's certificate as the mode demands.
#[derive(Debug)]
struct Verifier {
    authorities: Option<Authorities>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(Authorities { roots, certificates }) = &self.authorities {
            let parsed = ParsedCertificate::try_from(own)?;
            // A self-signed certificate may be named as its own authority.
            if !certificates.iter().any(|trusted| **trusted == **own) {
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
