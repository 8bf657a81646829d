//! Tells a slow server from one that is silent because the URL has the wrong scheme.

use std::net::SocketAddr;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::dialer::Dialer;
use super::secrets::Pems;
use super::tls::{self, Verification};
use super::{Error, Target};

/// The error to give if the server answers in the way that `target` does not use. No login is sent.
pub(super) async fn mismatch(target: &Target, dialer: &Dialer) -> Option<Error> {
    let address = &target.hosts[0];
    let peer = SocketAddr::new(*dialer.resolve(address).await.ok()?.first()?, address.port);
    let other_way = async {
        let stream = TcpStream::connect(peer).await.ok()?;
        if target.tls {
            answers_in_the_clear(stream).await.then_some(Error::LacksTls)
        } else {
            shakes_hands(stream, &address.host).await.then_some(Error::NeedsTls)
        }
    };
    tokio::time::timeout(dialer.timeout, other_way).await.ok()?
}

async fn answers_in_the_clear(mut stream: TcpStream) -> bool {
    let ping = redis::cmd("PING").get_packed_command();
    stream.write_all(&ping).await.is_ok() && matches!(stream.read_u8().await, Ok(b'+' | b'-'))
}

async fn shakes_hands(stream: TcpStream, host: &str) -> bool {
    let config = tls::client_config(&Pems::default(), &Verification::Skipped);
    let (Ok(config), Ok(name)) = (config, ServerName::try_from(host.to_owned())) else { return false };
    TlsConnector::from(config).connect(name, stream).await.is_ok()
}
