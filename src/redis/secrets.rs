//! Passwords and certificates. Their files are read for each new connection, so rotation needs no
//! restart.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::pki_types::ServerName;

use super::tls::{self, Verification};
use super::{Address, Error};

/// How long the files may take to read when the program starts.
const PATIENCE_AT_START: Duration = Duration::from_secs(10);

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
    /// Fails if its file cannot be read.
    pub fn verify(&self) -> Result<(), Error> {
        let password = self.clone();
        unless_it_hangs(move || password.read().map(drop))
    }

    pub(super) fn read(&self) -> Result<String, Error> {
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
    pub skip_verify: bool,
}

/// The contents of [`TlsFiles`] at one moment.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Pems {
    pub ca: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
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
        let files = self.clone();
        unless_it_hangs(move || tls::client_config(&files.read()?, &files.verification(&[])).map(drop))
    }

    pub fn is_set(&self) -> bool {
        self.ca.is_some() || self.identity.is_some() || self.server_name.is_some() || self.skip_verify
    }

    /// For the servers that a URL with these `hosts` leads to.
    pub(super) fn verification(&self, hosts: &[Address]) -> Verification {
        if self.skip_verify {
            return Verification::Skipped;
        }
        let names = hosts.iter().filter_map(|address| ServerName::try_from(address.host.clone()).ok());
        let url_hosts = names.filter(|name| matches!(name, ServerName::DnsName(_)) && self.server_name.is_none());
        Verification::Required { url_hosts: url_hosts.collect() }
    }
}

fn file_error(path: &Path, cause: std::io::Error) -> Error {
    Error::File(format!("cannot read {}: {cause}", path.display()))
}

pub(super) fn files_hang() -> Error {
    Error::File(
        "reading a password or certificate file does not end; check its volume, and that it is not a pipe".into(),
    )
}

fn unless_it_hangs(read: impl FnOnce() -> Result<(), Error> + Send + 'static) -> Result<(), Error> {
    let (done, result) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(read()));
    result.recv_timeout(PATIENCE_AT_START).map_err(|_| files_hang())?
}
