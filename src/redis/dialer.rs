//! Opens connections: DNS, TCP, TLS and login.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use redis::{PushInfo, RedisConnectionInfo};
use rustls::HandshakeKind;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::connection::Connection;
use super::keyring::{Credentials, Keyring, Sources};
use super::resolver::Resolver;
use super::{Address, Error, Login, Options, Target, tls};

pub(super) struct Dialer {
    user: Option<String>,
    database: u16,
    server_name: Option<String>,
    keyring: Keyring,
    pub timeout: Duration,
    pub resolver: Resolver,
}

impl Dialer {
    pub fn for_data(options: &Options, target: &Target) -> Self {
        Self::new(options, target, target.login.or(&options.login), target.database)
    }

    pub fn for_sentinels(options: &Options, target: &Target) -> Self {
        Self::new(options, target, options.sentinel_login.clone(), 0)
    }

    fn new(options: &Options, target: &Target, login: Login, database: u16) -> Self {
        let sources = Sources {
            password: login.password,
            tls: target.tls.then(|| options.tls.clone()),
            verification: options.tls.verification(&target.hosts),
        };
        Self {
            user: login.user,
            database,
            server_name: options.tls.server_name.clone(),
            keyring: Keyring::new(sources, options.timing.timeout()),
            timeout: options.timing.timeout(),
            resolver: Resolver::default(),
        }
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
        let open = async |credentials: &Arc<Credentials>| {
            let connection = timeout(self.timeout, self.open(address, ip, credentials, pushes)).await??;
            self.keyring.accepted(credentials);
            Ok::<_, Error>(connection)
        };
        let (tried, error) = match self.keyring.current().await {
            Ok(current) => match open(&current).await {
                Err(error) if error.is_about_credentials() => (Some(current), error),
                result => return result,
            },
            Err(error) => (None, error),
        };
        let untried = |old: &Arc<Credentials>| tried.as_ref().is_none_or(|tried| !Arc::ptr_eq(old, tried));
        if let Some(old) = self.keyring.proven().filter(untried) {
            match open(&old).await {
                Err(also) if also.is_about_credentials() => {}
                result => return result,
            }
        }
        self.keyring.all_refused();
        Err(error)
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
        if let Some(user) = &self.user {
            // A user with `nopass` still has to log in.
            info = info.set_username(user).set_password("");
        }
        if let Some(password) = &credentials.password {
            info = info.set_password(password);
        }
        let Some(config) = &credentials.tls else {
            return Connection::open(stream, peer, info, pushes.cloned()).await;
        };
        let name = self.server_name.as_ref().unwrap_or(&address.host);
        let name = ServerName::try_from(name.clone())
            .map_err(|cause| Error::Tls(format!("{cause}; set --redis-server-name to a host name")))?;
        let stream = TlsConnector::from(config.clone()).connect(name, stream).await.map_err(tls::explain)?;
        let is_resumed = stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed);
        let showed_certificate = config.client_auth_cert_resolver.has_certs() && !is_resumed;
        let connection = Connection::open(stream, peer, info, pushes.cloned()).await?;
        if !showed_certificate {
            return Ok(connection);
        }
        // TLS 1.3 refuses a client certificate only after the handshake. Any answer shows it did not.
        match connection.query::<redis::Value>(&redis::cmd("PING")).await {
            Err(error @ (Error::Tls(_) | Error::Closed)) => Err(error),
            _ => Ok(connection),
        }
    }
}
