//! Plain HTTP to a neighbour: the app, or the local agent.

use std::io;

use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Method, Request, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

pub type Sender = SendRequest<Full<Bytes>>;

/// An `http://` URL. It has no `Display`, as its query may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Uri);

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, String> {
        let uri = text.trim().parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http"));
        let well_formed = |uri: &Uri| {
            let rest = uri.authority().and_then(|authority| authority.as_str().strip_prefix(uri.host()?));
            uri.host().is_some_and(|host| !host.is_empty())
                && rest.is_some_and(|rest| rest.is_empty() || uri.port().is_some())
        };
        let message = "must be a plain http:// URL with no user or spaces, such as http://localhost:8080/path";
        uri.filter(well_formed).map(Self).ok_or(message.into())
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
        let port = self.0.port_u16().unwrap_or(80);
        let stream = match self.0.host().unwrap_or_default().trim_matches(['[', ']']) {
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
        let request = request.header(header::USER_AGENT, concat!("tenure/", env!("CARGO_PKG_VERSION")));
        request.body(Full::new(body.into())).map_err(io::Error::other)
    }
}

/// The connection closes once the sender and any response are dropped.
pub async fn speak(stream: TcpStream) -> io::Result<Sender> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}
