//! The request that a configured job makes, and the connection for it.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, Method};
use tokio::time::timeout;

use super::{Header, Secret, https};
use crate::client::{self, Endpoint, Sender};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub url: Endpoint,
    /// Replaces the system's roots. It is read for each run, so it may be rotated.
    pub ca_file: Option<PathBuf>,
    pub method: Method,
    pub headers: Vec<Header>,
    pub body: Bytes,
    /// The run stays open after the response.
    pub is_async: bool,
}

impl Request {
    /// The error is shown to operators, so it holds no secret.
    pub async fn connect(&self) -> Result<Sender, String> {
        self.open().await.map_err(|cause| format!("cannot connect to {}: {cause}", self.url.authority()))
    }

    async fn open(&self) -> Result<Sender, String> {
        let tls = if self.url.is_https() { Some(https::config(self.ca_file.as_deref()).await?) } else { None };
        let stream = timeout(CONNECT_TIMEOUT, self.url.connect()).await.map_err(|_| "timed out")?;
        let stream = stream.map_err(|cause| cause.to_string())?;
        let sender = match tls {
            Some(config) => client::speak(https::shake_hands(stream, self.url.host(), config).await?).await,
            None => client::speak(stream).await,
        };
        sender.map_err(|cause| cause.to_string())
    }

    /// The headers as they are now. The error is shown to operators, so it holds no secret.
    pub async fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for header in &self.headers {
            headers.insert(header.name.clone(), header.value().await?);
        }
        Ok(headers)
    }

    /// The app's `reply` to a request with the headers `sent`, unless it repeats a secret, as error pages do.
    pub fn fit_to_show<'a>(&self, sent: &HeaderMap, reply: &'a [u8]) -> &'a [u8] {
        let is_repeated = |header: &Header| sent.get(&header.name).is_some_and(|sent| header.is_repeated(sent, reply));
        if self.headers.iter().any(is_repeated) {
            b"the reply is not kept, as it repeats a secret header"
        } else {
            reply
        }
    }

    /// The variables and files that a run needs.
    pub fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.headers.iter().filter_map(|header| header.secret.clone()).chain(self.ca_file.clone().map(Secret::File))
    }

    /// Fails if one of those could not be used now. Nothing is sent.
    pub async fn try_secrets(&self) -> Result<(), String> {
        if let Some(path) = &self.ca_file {
            https::config(Some(path)).await?;
        }
        self.headers().await.map(drop)
    }
}
