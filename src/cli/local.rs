//! Requests to the agent in this pod.

use std::future::pending;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Response, StatusCode};
use rustix::net::{Shutdown, shutdown};
use serde_json::Value;

use crate::client::{self, Endpoint};

#[derive(Clone, clap::Args)]
pub struct LocalAgent {
    /// The agent's address
    #[arg(long, global = true, env = "TENURE_URL", default_value = "http://localhost:4040", value_parser = Endpoint::parse)]
    url: Endpoint,
}

impl LocalAgent {
    /// Also returns a second handle on the connection. The agent sees it close only when both have.
    pub async fn open(
        &self,
        method: Method,
        path: &str,
        params: &[(&str, String)],
    ) -> Result<(Response<Incoming>, OwnedFd), String> {
        self.open_until(method, path, params, pending()).await
    }

    async fn open_until(
        &self,
        method: Method,
        path: &str,
        params: &[(&str, String)],
        withdrawn: impl Future<Output = ()>,
    ) -> Result<(Response<Incoming>, OwnedFd), String> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
        let exchange = async {
            let stream = self.url.connect().await?;
            let handle = stream.as_fd().try_clone_to_owned()?;
            let request = self.url.request(method, &format!("{path}?{query}"), "")?;
            let mut sender = client::speak(stream).await?;
            let mut response = pin!(sender.send_request(request));
            let response = tokio::select! {
                biased;
                response = &mut response => response,
                () = withdrawn => {
                    // If this fails, the connection has closed already.
                    let _ = shutdown(&handle, Shutdown::Write);
                    response.await
                }
            };
            Ok((response.map_err(io::Error::other)?, handle))
        };
        exchange.await.map_err(|cause: io::Error| format!("no agent answers at {}: {cause}", self.url.authority()))
    }

    pub async fn ask(
        &self,
        method: Method,
        path: &str,
        params: &[(&str, String)],
        patience: Duration,
    ) -> Result<(StatusCode, Value), String> {
        self.ask_until(method, path, params, patience, pending()).await
    }

    /// Hangs up once the request is `withdrawn`, but still reads an answer that the agent has given by then.
    pub async fn ask_until(
        &self,
        method: Method,
        path: &str,
        params: &[(&str, String)],
        patience: Duration,
        withdrawn: impl Future<Output = ()>,
    ) -> Result<(StatusCode, Value), String> {
        let exchange = async { read(self.open_until(method, path, params, withdrawn).await?.0).await };
        tokio::time::timeout(patience, exchange)
            .await
            .map_err(|_| format!("the agent at {} does not answer", self.url.authority()))?
    }
}

pub async fn read(response: Response<Incoming>) -> Result<(StatusCode, Value), String> {
    let status = response.status();
    let body = response.collect().await.map_err(|cause| format!("the agent's answer broke off: {cause}"))?.to_bytes();
    Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
}

/// The cause that the agent gave for a refusal.
pub fn complaint(status: StatusCode, body: &Value) -> String {
    body["error"].as_str().map_or_else(|| format!("the agent answered {status}"), String::from)
}

pub fn named_path(route: &str, name: &str) -> String {
    format!("{route}/{}", percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC))
}
