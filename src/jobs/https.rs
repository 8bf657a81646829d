//! TLS for a job with an `https://` URL.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::files;
use crate::tls::{self, Fault};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const NOT_TLS: &str = "check that this port speaks TLS 1.2 or 1.3, or write the URL with http://";

/// The system's roots are many, and change only with the image.
static BY_SYSTEM_ROOTS: OnceLock<Arc<ClientConfig>> = OnceLock::new();

/// Trusts what `ca_file` holds now, or else the system's roots.
pub async fn config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>, String> {
    if let Some(path) = ca_file {
        let config = files::read(path, |pem| Ok(tls::for_https(Some(tls::certificates(pem, "it")?))));
        return config.await.map_err(|cause| format!("caFile cannot be used: {cause}"));
    }
    if let Some(config) = BY_SYSTEM_ROOTS.get() {
        return Ok(config.clone());
    }
    let load = || BY_SYSTEM_ROOTS.get_or_init(|| tls::for_https(None)).clone();
    files::off_thread(Path::new("the system's CA roots"), load).await
}

pub async fn shake_hands(
    stream: TcpStream,
    host: &str,
    config: Arc<ClientConfig>,
) -> Result<impl AsyncRead + AsyncWrite + use<>, String> {
    let name = ServerName::try_from(host.to_owned()).map_err(|_| "no certificate can be for this host's name")?;
    let handshake = timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(config).connect(name, stream)).await;
    let stream = handshake.map_err(|_| format!("the TLS handshake timed out; {NOT_TLS}"))?.map_err(explain)?;
    let (reader, writer) = tokio::io::split(stream);
    Ok(tokio::io::join(MayEndAbruptly(reader), writer))
}

fn explain(failure: io::Error) -> String {
    let cure = match Fault::of(&failure, "the job's caFile") {
        Fault::WrongName => "put one of its names in the URL, or the certificate itself in the job's caFile".into(),
        Fault::Certificate { cure } => cure,
        Fault::NotTls | Fault::Other => NOT_TLS.into(),
    };
    format!("TLS failed: {failure}; {cure}")
}

/// Many servers end a response by closing, with no word to TLS. One that states its length is still held to it.
struct MayEndAbruptly<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for MayEndAbruptly<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.0).poll_read(context, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}
