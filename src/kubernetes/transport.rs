//! Carries one request to the API server, as the pod's service account.
//!
//! The library's own transport also knows each way in which a workstation logs in, which adds a fifth to the image.

use std::path::PathBuf;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, USER_AGENT};
use hyper::{Request, Response};
use kube::client::Body;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tower::BoxError;

use crate::client::{self, Endpoint};
use crate::{small_file, tls};

pub struct Transport {
    server: Endpoint,
    ca_file: PathBuf,
    token_file: PathBuf,
}

impl Transport {
    /// Fails if a request could not be made with the files as they are now.
    pub fn new(config: kube::Config) -> Result<Self, BoxError> {
        let transport = Self {
            server: Endpoint::parse_http_or_https(&config.cluster_url.to_string())?,
            ca_file: config.root_cert_file.ok_or("the service account has no CA file")?,
            token_file: config.auth_info.token_file.ok_or("the service account has no token file")?.into(),
        };
        transport.authorization()?;
        transport.connector()?;
        Ok(transport)
    }

    /// The kubelet rotates both files, so each request reads them, and blocks its thread meanwhile.
    pub async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let headers = request.headers_mut();
        headers.insert(HOST, self.server.authority().try_into()?);
        headers.insert(USER_AGENT, HeaderValue::from_static(client::USER_AGENT));
        headers.insert(AUTHORIZATION, self.authorization()?);
        let name = ServerName::try_from(self.server.host().to_owned())?;
        let stream = self.connector()?.connect(name, self.server.connect().await?).await?;
        Ok(client::speak(stream).await?.send_request(request).await?)
    }

    fn authorization(&self) -> Result<HeaderValue, BoxError> {
        let token = small_file::read(&self.token_file)?;
        let mut header = HeaderValue::try_from([b"Bearer ", token.trim_ascii()].concat())?;
        header.set_sensitive(true);
        Ok(header)
    }

    fn connector(&self) -> Result<TlsConnector, BoxError> {
        let authorities = tls::certificates(&small_file::read(&self.ca_file)?, "the service account's CA file")?;
        Ok(tls::for_https(Some(authorities)).into())
    }
}
