//! The request that a job from the config file makes, and the connection for it.

use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, Method};
use tokio::time::timeout;

use crate::client::{self, Endpoint, Sender};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub url: Endpoint,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The run stays open after the response.
    pub is_async: bool,
}

impl Request {
    /// The error is shown to operators, so it holds no secret.
    pub async fn connect(&self) -> Result<Sender, String> {
        let connecting = async { client::speak(self.url.connect().await?).await };
        let connected = timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| "timed out".to_owned());
        connected
            .and_then(|result| result.map_err(|cause| cause.to_string()))
            .map_err(|cause| format!("cannot connect to {}: {cause}", self.url.authority()))
    }

    /// The headers as they are now. The error is shown to operators, so it holds no secret.
    pub async fn headers(&self) -> Result<HeaderMap, String> {
        Ok(self.headers.clone())
    }
}
