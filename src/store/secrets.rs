//! Passwords and certificates. Their files are read for each new connection, so rotation needs no
//! restart.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::Error;

#[derive(Clone)]
pub enum Password {
    Text(String),
    File(PathBuf),
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<password>")
    }
}

impl Password {
    pub fn read(&self) -> Result<String, Error> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => {
                let text = std::fs::read_to_string(path).map_err(|cause| file_error(path, cause))?;
                // Editors and `echo` add these; nobody means them.
                Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<Password>,
}

impl Login {
    pub(super) fn or(&self, other: &Self) -> Self {
        Self {
            user: self.user.clone().or(other.user.clone()),
            password: self.password.clone().or(other.password.clone()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// Replaces the system's roots.
    pub ca: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The name to verify in place of the host's.
    pub server_name: Option<String>,
}

/// The contents of [`TlsFiles`] at one moment.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Pems {
    ca: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsFiles {
    pub(super) fn read(&self) -> Result<Pems, Error> {
        let read = |path: &PathBuf| std::fs::read(path).map_err(|cause| file_error(path, cause));
        let identity =
            self.identity.as_ref().map(|(certificate, key)| Ok::<_, Error>((read(certificate)?, read(key)?)));
        Ok(Pems { ca: self.ca.as_ref().map(read).transpose()?, identity: identity.transpose()? })
    }

    /// Fails if a file is missing or does not hold what it should.
    pub fn verify(&self) -> Result<(), Error> {
        self.read()?.client_config().map(drop)
    }
}

impl Pems {
    pub(super) fn client_config(&self) -> Result<Arc<ClientConfig>, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(pem) => certificates(pem, "--redis-ca-file")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(Arc::new(crypto()))
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::Tls(cause.to_string()))?
            .with_root_certificates(roots);
        let Some((certificate, key)) = &self.identity else {
            return Ok(Arc::new(builder.with_no_client_auth()));
        };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| Error::File("--redis-key-file holds no unencrypted PEM private key".into()))?;
        let config = builder.with_client_auth_cert(certificates(certificate, "--redis-cert-file")?, key);
        config
            .map(Arc::new)
            .map_err(|cause| Error::File(format!("--redis-key-file does not fit --redis-cert-file: {cause}")))
    }
}

/// The one provider for all TLS.
#[expect(deprecated, reason = "the provider with post-quantum key exchange is far larger")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn certificates(pem: &[u8], flag: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| Error::File(format!("{flag} holds no PEM certificate")))
}

fn file_error(path: &Path, cause: std::io::Error) -> Error {
    Error::File(format!("cannot read {}: {cause}", path.display()))
}
