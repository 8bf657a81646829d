//! Opens connections: DNS, TCP, TLS and login.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use redis::{PushInfo, RedisConnectionInfo};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::connection::Connection;
use super::resolver::Resolver;
use super::secrets::Pems;
use super::tls::{self, Verification};
use super::{Address, Error, Login, Options, Password, Target, TlsFiles};

struct Credentials {
    password: Option<String>,
    tls: Option<(Pems, Arc<rustls::ClientConfig>)>,
}

pub(super) struct Dialer {
    login: Login,
    database: u16,
    tls: Option<TlsFiles>,
    verification: Verification,
    pub timeout: Duration,
    pub resolver: Resolver,
    /// What last worked. A rotated file may arrive before the server accepts it, or half written.
    proven: RefCell<Option<Rc<Credentials>>>,
}

impl Dialer {
    pub fn for_data(options: &Options, target: &Target) -> Self {
        Self {
            login: target.login.or(&options.login),
            database: target.database,
            tls: target.tls.then(|| options.tls.clone()),
            verification: options.tls.verification(&target.hosts),
            timeout: options.timeout(),
            resolver: Resolver::default(),
            proven: RefCell::default(),
        }
    }

    pub fn for_sentinels(options: &Options, target: &Target) -> Self {
        Self { login: options.sentinel_login.clone(), database: 0, ..Self::for_data(options, target) }
    }

    pub async fn resolve(&self, address: &Address) -> Result<Vec<IpAddr>, Error> {
        self.resolver.resolve(&address.host, self.timeout / 3).await
    }

    pub async fn dial(
        &self,
        address: &Address,
        pushes: Option<&UnboundedSender<PushInfo>>,
    ) -> Result<Connection, Error> {
        let mut failure = Error::Timeout;
        for ip in self.resolve(address).await? {
            match self.dial_at(address, ip, pushes).await {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = error,
            }
            self.resolver.demote(&address.host, ip);
            if !matches!(failure, Error::Connect { .. }) {
                break;
            }
        }
        Err(failure)
    }

    pub async fn dial_at(
        &self,
        address: &Address,
        ip: IpAddr,
        pushes: Option<&UnboundedSender<PushInfo>>,
    ) -> Result<Connection, Error> {
        let proven = self.proven.borrow().clone();
        let open = async |credentials: &Credentials| {
            timeout(self.timeout, self.open(address, ip, credentials, pushes)).await?
        };
        let current = self.read_credentials(proven.as_ref());
        let error = match &current {
            Ok(current) => match open(current).await {
                Ok(connection) => {
                    self.proven.replace(Some(current.clone()));
                    return Ok(connection);
                }
                Err(error) => error,
            },
            Err(error) => error.clone(),
        };
        let differs = |old: &Rc<Credentials>| !current.as_ref().is_ok_and(|current| Rc::ptr_eq(old, current));
        match proven.filter(|old| differs(old) && error.is_about_credentials()) {
            Some(old) => open(&old).await.map_err(|_| error),
            None => Err(error),
        }
    }

    fn read_credentials(&self, proven: Option<&Rc<Credentials>>) -> Result<Rc<Credentials>, Error> {
        let password = self.login.password.as_ref().map(Password::read).transpose()?.filter(|text| !text.is_empty());
        let pems = self.tls.as_ref().map(TlsFiles::read).transpose()?;
        let same = |old: &&Rc<Credentials>| {
            old.password == password && old.tls.as_ref().map(|(pems, _)| pems) == pems.as_ref()
        };
        if let Some(old) = proven.filter(same) {
            return Ok(old.clone());
        }
        let tls =
            pems.map(|pems| tls::client_config(&pems, &self.verification).map(|config| (pems, config))).transpose()?;
        Ok(Rc::new(Credentials { password, tls }))
    }

    async fn open(
        &self,
        address: &Address,
        ip: IpAddr,
        credentials: &Credentials,
        pushes: Option<&UnboundedSender<PushInfo>>,
    ) -> Result<Connection, Error> {
        let peer = SocketAddr::new(ip, address.port);
        let unreachable =
            |cause: std::io::Error| Error::Connect { address: address.clone(), cause: cause.kind().to_string() };
        let stream = TcpStream::connect(peer).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;

        let mut info = RedisConnectionInfo::default().set_db(self.database.into());
        if let Some(user) = &self.login.user {
            // A user with `nopass` still has to log in.
            info = info.set_username(user).set_password("");
        }
        if let Some(password) = &credentials.password {
            info = info.set_password(password);
        }
        let Some((_, config)) = &credentials.tls else {
            return Connection::open(stream, peer, info, pushes.cloned()).await;
        };
        let name = self.tls.as_ref().and_then(|files| files.server_name.as_ref()).unwrap_or(&address.host);
        let name = ServerName::try_from(name.clone())
            .map_err(|cause| Error::Tls(format!("{cause}; set --redis-server-name to a host name")))?;
        let stream = TlsConnector::from(config.clone()).connect(name, stream).await;
        let connection = Connection::open(stream.map_err(tls::explain)?, peer, info, pushes.cloned()).await?;
        // TLS 1.3 refuses a client certificate only after the handshake. Any answer shows it did not.
        match connection.query::<redis::Value>(&redis::cmd("PING")).await {
            Err(error @ (Error::Tls(_) | Error::Closed)) => Err(error),
            _ => Ok(connection),
        }
    }
}
