//! TLS toward Nomad: a private CA, a client certificate, and certificates named for a role.

use std::{path::Path, sync::Arc};

use anyhow::{Context, bail, ensure};
use reqwest::{ClientBuilder, Identity};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};

use crate::config::NomadSettings;

/// The certificates from the settings.
pub struct Tls {
    ca: Option<Arc<WebPkiServerVerifier>>,
    /// The client's certificates and key, as PEM.
    identity: Option<Vec<u8>>,
}

/// The name that an agent's certificate must have.
#[derive(Clone, Debug)]
pub enum ExpectedName {
    /// The host of the address.
    Host,
    Only(ServerName<'static>),
    HostOr(ServerName<'static>),
}

fn read(path: &Path, variable: &str) -> anyhow::Result<Vec<u8>> {
    let pem = crate::text::read_pem(path).with_context(|| format!("cannot read {} ({variable})", path.display()))?;
    Ok([&pem[..], b"\n"].concat())
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

impl Tls {
    pub fn load(settings: &NomadSettings) -> anyhow::Result<Self> {
        let identity = match (&settings.client_cert, &settings.client_key) {
            (Some(cert), Some(key)) => {
                Some([read(cert, "NOMAD_CLIENT_CERT")?, read(key, "NOMAD_CLIENT_KEY")?].concat())
            }
            (None, None) => None,
            _ => bail!("NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY must be set together"),
        };
        let Some(path) = &settings.ca_cert else {
            ensure!(settings.tls_server_name.is_none(), "NOMAD_TLS_SERVER_NAME needs NOMAD_CACERT");
            return Ok(Self { ca: None, identity });
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&read(path, "NOMAD_CACERT")?).flatten());
        ensure!(!roots.is_empty(), "{} (NOMAD_CACERT) holds no PEM certificate", path.display());
        let ca = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build()?;
        Ok(Self { ca: Some(ca), identity })
    }

    /// Sets up TLS on `builder`. Without a private CA, the system's roots apply and only the host's name counts.
    pub fn apply(&self, builder: ClientBuilder, expected_name: ExpectedName) -> anyhow::Result<ClientBuilder> {
        const INVALID_IDENTITY: &str = "NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY are not a PEM certificate and its key";
        let Some(ca) = self.ca.clone() else {
            return Ok(match &self.identity {
                Some(pem) => builder.identity(Identity::from_pem(pem).context(INVALID_IDENTITY)?),
                None => builder,
            });
        };
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { ca, expected_name }));
        let config = match &self.identity {
            Some(pem) => {
                let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().context(INVALID_IDENTITY)?;
                config
                    .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(pem).context(INVALID_IDENTITY)?)
                    .context(INVALID_IDENTITY)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(builder.tls_backend_preconfigured(config))
    }
}

/// Runs the usual checks against the expected name. Nomad's certificates say `client.<region>.nomad`, not an address.
#[derive(Debug)]
struct Verifier {
    ca: Arc<WebPkiServerVerifier>,
    expected_name: ExpectedName,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verify = |name: &ServerName<'_>| self.ca.verify_server_cert(leaf, chain, name, ocsp, now);
        match &self.expected_name {
            ExpectedName::Host => verify(host),
            ExpectedName::Only(name) => verify(name),
            ExpectedName::HostOr(name) => verify(name).or_else(|_| verify(host)),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.ca.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.ca.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.ca.supported_verify_schemes()
    }
}
