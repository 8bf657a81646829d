//! Requests to the API server, and one line in the log for each way in which they fail.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use hyper::{Method, Request, header};
use kube::core::WatchEvent;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tower::{BoxError, service_fn};
use tracing::warn;

use super::pod::Pod;
use super::transport::Transport;
use crate::side_thread::SideThread;

pub const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the service account lacks the permission")]
    Forbidden,
    /// The object is gone, or has changed since it was read.
    #[error("the pod is gone")]
    Outdated,
    #[error("{0}")]
    Other(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 403 => Self::Forbidden,
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Outdated,
            error => Self::Other(error.to_string()),
        }
    }
}

impl From<tokio::time::error::Elapsed> for Failure {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Other("no answer in time".into())
    }
}

pub struct Api {
    client: kube::Client,
    /// Each request reads files, which may hang.
    thread: SideThread,
    /// For each permission whose use is failing, whether that is for lack of it.
    failing: RefCell<HashMap<&'static str, bool>>,
}

impl Api {
    pub fn in_cluster() -> Result<Self, BoxError> {
        let config = kube::Config::incluster()?;
        let namespace = config.default_namespace.clone();
        let transport = Arc::new(Transport::new(config)?);
        let thread = SideThread::start("kubernetes")?;
        let client = {
            let _spawns_there = thread.enter();
            // Nothing is retried, as a patch could then land long after it was right.
            kube::Client::new(service_fn(move |request| transport.clone().send(request)), namespace)
        };
        Ok(Self { client, thread, failing: RefCell::default() })
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    fn request(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Request<Vec<u8>>, Failure> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let uri = format!("/api/v1/namespaces/{}/{path}", self.namespace());
        let request = Request::builder().method(method).uri(uri).header(header::CONTENT_TYPE, kind);
        request.body(body).map_err(|cause| Failure::Other(cause.to_string()))
    }

    /// `permission` is the verb and resource, as RBAC names them.
    pub async fn send<T: DeserializeOwned + Send + 'static>(
        &self,
        permission: &'static str,
        method: Method,
        path: &str,
        body: Option<serde_json::Value>,
    ) -> Result<T, Failure> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let (client, request) = (self.client.clone(), self.request(method, path, body));
        let result = self.within_timeout(async move { Ok(client.request(request?).await?) }).await;
        self.note(permission, result.as_ref().err());
        result
    }

    pub async fn watch_pods(
        &self,
        query: String,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Pod>>>, Failure> {
        let (client, request) = (self.client.clone(), self.request(Method::GET, &format!("pods?{query}"), Vec::new())?);
        self.within_timeout(async move { Ok(client.request_events(request).await?) }).await
    }

    async fn within_timeout<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        timeout(TIMEOUT, self.thread.run(request)).await?
    }

    pub fn note(&self, permission: &'static str, failure: Option<&Failure>) {
        let mut failing = self.failing.borrow_mut();
        match failure {
            None | Some(Failure::Outdated) => drop(failing.remove(permission)),
            Some(Failure::Forbidden) if failing.insert(permission, true) != Some(true) => {
                warn!(permission, "the service account lacks a permission; the election goes on without it");
            }
            Some(Failure::Other(reason)) if failing.insert(permission, false).is_none() => {
                warn!(request = permission, reason, "the Kubernetes API failed; the election goes on without it");
            }
            Some(_) => {}
        }
    }
}
