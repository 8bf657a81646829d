//! Which certificates the agent trusts, for Redis, jobs and the API server.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};

pub type Certificates = Vec<CertificateDer<'static>>;

/// How a server's certificate is judged.
#[derive(Clone)]
pub enum Verification {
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

/// Verifies the server, and shows it no certificate.
pub fn for_https(ca_file: Option<Certificates>) -> Arc<ClientConfig> {
    let verification = Verification::Required { url_hosts: Vec::new() };
    Arc::new(trusting_with(crypto(), ca_file, &verification).with_no_client_auth())
}

/// With no CA file, this reads the system's roots.
pub fn trusting_with(
    crypto: CryptoProvider,
    ca_file: Option<Certificates>,
    verification: &Verification,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let verifier: Arc<dyn ServerCertVerifier> = match verification {
        Verification::Skipped => Arc::new(AnyCertificate),
        Verification::Required { url_hosts } => Arc::new(Verifier::new(ca_file, url_hosts.clone())),
    };
    ClientConfig::builder_with_provider(Arc::new(crypto))
        .with_safe_default_protocol_versions()
        .expect("the provider has suites for these versions")
        .dangerous()
        .with_custom_certificate_verifier(verifier)
}

/// `setting` names the file in an error.
pub fn certificates(pem: &[u8], setting: &str) -> Result<Certificates, String> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| format!("{setting} holds no PEM certificate"))
}

/// Why a handshake failed.
pub enum Fault {
    /// The certificate is for another host.
    WrongName,
    /// The certificate is refused for any other reason.
    Certificate {
        cure: String,
    },
    /// The server answered in the clear.
    NotTls,
    Other,
}

impl Fault {
    /// `ca_setting` is where the operator names a CA file.
    pub fn of(failure: &io::Error, ca_setting: &str) -> Self {
        use CertificateError::*;
        let fault = match failure.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(fault)) => fault,
            Some(rustls::Error::InvalidMessage(_)) => return Self::NotTls,
            _ => return Self::Other,
        };
        let cure = match fault {
            NotValidForName | NotValidForNameContext { .. } => return Self::WrongName,
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
                "renew it, or correct this machine's clock".into()
            }
            // The library gives this fault no variant of its own.
            Other(other) if other.to_string().contains("UnsupportedCertVersion") => {
                "issue it again as X.509 version 3, with a subject alternative name".into()
            }
            _ => format!("put its CA's certificate in {ca_setting}, or the certificate itself if it is self-signed"),
        };
        Self::Certificate { cure }
    }
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    in_ca_file: Certificates,
    url_hosts: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(in_ca_file: Option<Certificates>, url_hosts: Vec<ServerName<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            in_ca_file.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        let algorithms = crypto().signature_verification_algorithms;
        Self { roots, in_ca_file: in_ca_file.unwrap_or_default(), url_hosts, algorithms }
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
