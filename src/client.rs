//! HTTP to a neighbour: the app, the local agent or the API server.

use std::{fmt, io};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Body;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Method, Request, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tower::BoxError;

pub const USER_AGENT: &str = concat!("tenure/", env!("CARGO_PKG_VERSION"));

pub type Sender = SendRequest<Full<Bytes>>;

/// A URL. It has no `Display`, as its query may hold a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint(Uri);

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.authority()).finish_non_exhaustive()
    }
}

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, String> {
        let message = "must be a plain http:// URL with no user or spaces, such as http://localhost:8080/path";
        Self::with_scheme(text, &["http"]).ok_or(message.into())
    }

    /// For a caller that adds TLS to the connection.
    pub fn parse_http_or_https(text: &str) -> Result<Self, String> {
        let message = "must be an http:// or https:// URL with no user or spaces, such as http://localhost:8080/path";
        Self::with_scheme(text, &["http", "https"]).ok_or(message.into())
    }

    fn with_scheme(text: &str, schemes: &[&str]) -> Option<Self> {
        let uri = text.trim().parse::<Uri>().ok().filter(|uri| schemes.contains(&uri.scheme_str().unwrap_or_default()));
        let well_formed = |uri: &Uri| {
            let rest = uri.authority().and_then(|authority| authority.as_str().strip_prefix(uri.host()?));
            uri.host().is_some_and(|host| !host.is_empty())
                && rest.is_some_and(|rest| rest.is_empty() || uri.port().is_some())
        };
        uri.filter(well_formed).map(Self)
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    /// An IPv6 address comes without its brackets.
    pub fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn authority(&self) -> &str {
        self.0.authority().map_or("", |authority| authority.as_str())
    }

    pub fn has_port(&self) -> bool {
        self.0.port().is_some()
    }

    pub fn path(&self) -> &str {
        self.0.path_and_query().map_or("/", |path| path.as_str())
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        let port = self.0.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 });
        let stream = match self.host() {
            // Needs no resolver, which a bare image may lack.
            "localhost" => match TcpStream::connect((std::net::Ipv4Addr::LOCALHOST, port)).await {
                Err(error) => TcpStream::connect((std::net::Ipv6Addr::LOCALHOST, port)).await.map_err(|_| error)?,
                Ok(stream) => stream,
            },
            host => TcpStream::connect((host, port)).await?,
        };
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub fn request(&self, method: Method, path: &str, body: impl Into<Bytes>) -> io::Result<Request<Full<Bytes>>> {
        let request = Request::builder().method(method).uri(path).header(header::HOST, self.authority());
        let request = request.header(header::USER_AGENT, USER_AGENT);
        request.body(Full::new(body.into())).map_err(io::Error::other)
    }
}

/// The connection closes once the sender and any response are dropped.
pub async fn speak<B>(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> io::Result<SendRequest<B>>
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}
