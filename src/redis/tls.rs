//! Which certificates the agent trusts, and what it says of one that it does not.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::Error;
use super::secrets::Pems;

/// How a server's certificate is judged.
#[derive(Clone)]
pub(super) enum Verification {
    Skipped,
    /// A server that was reached by IP address may also have a certificate for one of `url_hosts`.
    Required {
        url_hosts: Vec<ServerName<'static>>,
    },
}

/// The one provider for all TLS.
#[expect(deprecated, reason = "the provider with post-quantum key exchange is far larger")]
pub fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// With no CA file, this reads the system's roots.
pub(super) fn client_config(pems: &Pems, verification: &Verification) -> Result<Arc<ClientConfig>, Error> {
    let verifier: Arc<dyn ServerCertVerifier> = match verification {
        Verification::Skipped => Arc::new(AnyCertificate),
        Verification::Required { url_hosts } => Arc::new(Verifier::new(pems.ca.as_deref(), url_hosts.clone())?),
    };
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::Tls(cause.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let Some((certificate, key)) = &pems.identity else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| Error::File("--redis-key-file holds no unencrypted PEM private key".into()))?;
    let config = builder.with_client_auth_cert(certificates(certificate, "--redis-cert-file")?, key);
    config
        .map(Arc::new)
        .map_err(|cause| Error::File(format!("--redis-key-file does not fit --redis-cert-file: {cause}")))
}

fn certificates(pem: &[u8], flag: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| Error::File(format!("{flag} holds no PEM certificate")))
}

/// Says why a handshake failed, and what to do.
pub(super) fn explain(failure: io::Error) -> Error {
    use CertificateError::*;
    let cure = match failure.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(fault)) => {
            let cure = match fault {
                NotValidForName | NotValidForNameContext { .. } => {
                    "give --redis-server-name one of its subject alternative names"
                }
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
                    "renew it, correct this machine's clock"
                }
                // The library gives this fault no variant of its own.
                Other(other) if other.to_string().contains("UnsupportedCertVersion") => {
                    "issue it again as X.509 version 3, with a subject alternative name"
                }
                _ => "put its CA's certificate in --redis-ca-file, or the certificate itself if it is self-signed",
            };
            format!("{cure}, or do without verification with --redis-skip-verify true")
        }
        Some(rustls::Error::InvalidMessage(_)) => return Error::LacksTls,
        _ => "check that this port speaks TLS 1.2 or 1.3, and whether it needs --redis-cert-file".into(),
    };
    Error::Tls(format!("{failure}; {cure}"))
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    in_ca_file: Vec<CertificateDer<'static>>,
    url_hosts: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(ca_file: Option<&[u8]>, url_hosts: Vec<ServerName<'static>>) -> Result<Self, Error> {
        let in_ca_file = ca_file.map(|pem| certificates(pem, "--redis-ca-file")).transpose()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            in_ca_file.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        let algorithms = crypto().signature_verification_algorithms;
        Ok(Self { roots, in_ca_file: in_ca_file.unwrap_or_default(), url_hosts, algorithms })
    }

    fn verify_name(&self, certificate: &ParsedCertificate<'_>, name: &ServerName<'_>) -> Result<(), rustls::Error> {
        // A Cluster or a sentinel may announce addresses, under a certificate for the service's name.
        let is_for_the_url = || self.url_hosts.iter().any(|host| verify_server_name(certificate, host).is_ok());
        if matches!(name, ServerName::IpAddress(_)) && is_for_the_url() {
            return Ok(());
        }
        verify_server_name(certificate, name)
    }
}

fn is_out_of_date(fault: &rustls::Error) -> bool {
    use CertificateError::*;
    matches!(
        fault,
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let certificate = ParsedCertificate::try_from(presented)?;
        let chain = verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        );
        // The operator chose this very certificate, so its issuer and names add nothing. Its dates still
        // count, and the library checks those first.
        let is_chosen = self.in_ca_file.iter().any(|trusted| trusted == presented);
        if !is_chosen || chain.as_ref().is_err_and(is_out_of_date) {
            chain?;
            self.verify_name(&certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// A signature by an unverified key proves nothing, and checking it would refuse version 1 certificates.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto().signature_verification_algorithms.supported_schemes()
    }
}
