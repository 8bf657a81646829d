//! TLS by the Redis settings, and failures in their words.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use super::Error;
use super::secrets::Pems;
pub(super) use crate::tls::Verification;
use crate::tls::{self, Fault};

/// The library offers P-384 first, which makes each check cost Redis's one thread five times as much as X25519.
/// A server that insists on P-384 still gets it.
fn light_on_the_server() -> CryptoProvider {
    CryptoProvider { kx_groups: vec![X25519, SECP256R1, SECP384R1], ..tls::crypto() }
}

/// With no CA file, this reads the system's roots.
pub(super) fn client_config(pems: &Pems, verification: &Verification) -> Result<Arc<ClientConfig>, Error> {
    let certificates = |pem: &[u8], flag| tls::certificates(pem, flag).map_err(Error::File);
    let ca_file = pems.ca.as_deref().map(|pem| certificates(pem, "--redis-ca-file")).transpose()?;
    let builder = tls::trusting_with(light_on_the_server(), ca_file, verification);
    let Some((certificate, key)) = &pems.identity else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| Error::File("--redis-key-file holds no unencrypted PEM private key".into()))?;
    let config = builder.with_client_auth_cert(certificates(certificate, "--redis-cert-file")?, key);
    config.map(Arc::new).map_err(|cause| {
        Error::File(match cause {
            rustls::Error::InvalidCertificate(_) => {
                format!("--redis-cert-file must hold a well-formed certificate of X.509 version 3: {cause}")
            }
            _ => format!("--redis-key-file does not fit --redis-cert-file: {cause}"),
        })
    })
}

/// Says why a handshake failed, and what to do.
pub(super) fn explain(failure: io::Error) -> Error {
    let or_skip = |cure: &str| format!("{cure}, or do without verification with --redis-skip-verify true");
    let cure = match Fault::of(&failure, "--redis-ca-file") {
        Fault::WrongName => or_skip("give --redis-server-name one of its subject alternative names"),
        Fault::Certificate { cure } => or_skip(&cure),
        Fault::NotTls => return Error::LacksTls,
        Fault::Other => "check that this port speaks TLS 1.2 or 1.3, and whether it needs --redis-cert-file".into(),
    };
    Error::Tls(format!("{failure}; {cure}"))
}
