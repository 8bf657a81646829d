//! Keeps a label on the leader's pod and on no other, for a Service to select.

use std::collections::BTreeSet;
use std::time::Duration;

use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::sleep;

use super::OwnPod;
use super::api::Failure;
use super::pod::Pod;
use crate::election::Election;

/// The one label that the agent ever writes.
const KEY: &str = "tenure/leader";
const RETRY: Duration = Duration::from_secs(2);
/// How many earlier leaders may still have a patch on its way.
const TERMS_FENCED: usize = 3;

/// The label's value.
#[derive(Clone, Debug)]
pub struct Label(String);

impl Label {
    pub fn parse(text: &str) -> Result<Self, String> {
        let edges = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.ends_with(|c: char| c.is_ascii_alphanumeric());
        let valid = edges && text.len() <= 63 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        valid
            .then(|| Self(text.into()))
            .ok_or("must be a label value: up to 63 letters, digits, dots, dashes and underscores".into())
    }
}

#[derive(Deserialize)]
struct Pods {
    items: Vec<Pod>,
}

impl OwnPod {
    pub(super) async fn keep_label(&self, election: &Election) {
        let Some(Label(value)) = &self.options.label else { return };
        let mut cleared_for = None;
        loop {
            let token = election.token();
            let mut result = self.label_self(value, election).await;
            if token.is_some() && cleared_for != token {
                let cleared = self.clear_others(value, election).await;
                cleared_for = token.filter(|_| cleared.is_ok());
                result = result.and(cleared);
            }
            tokio::select! {
                () = self.seen.notified() => {}
                () = election.until_token_differs(token) => {}
                () = sleep(RETRY), if result.is_err() => {}
            }
        }
    }

    async fn label_self(&self, value: &str, election: &Election) -> Result<(), Failure> {
        // The version is read before leadership is, and a successor changes it. So if this patch is
        // late, it fails.
        let Some(metadata) = self.metadata.borrow().clone() else { return Ok(()) };
        let wanted = election.grant().map(|_| value);
        if metadata.labels.get(KEY).map(String::as_str).filter(|current| *current == value) == wanted {
            return Ok(());
        }
        self.patch(&metadata.name, wanted, Some(&metadata.resource_version)).await
    }

    async fn clear_others(&self, value: &str, election: &Election) -> Result<(), Failure> {
        let terms = election.terms().terms.into_iter().take(1 + TERMS_FENCED);
        let mut others: BTreeSet<_> = terms.map(|term| term.leader).filter(|name| is_pod_name(name)).collect();
        let path = format!("pods?labelSelector={}%3D{value}", KEY.replace('/', "%2F"));
        let labelled: Pods = self.api.send("list pods", Method::GET, &path, None).await?;
        others.extend(labelled.items.into_iter().map(|pod| pod.metadata.name));
        for pod in others.iter().filter(|pod| **pod != self.options.pod) {
            // Removing a label that is not there yet would leave the pod's version as it was.
            for step in [Some(""), None] {
                match self.patch(pod, step, None).await {
                    Err(Failure::Outdated) => break,
                    result => result?,
                }
            }
        }
        Ok(())
    }

    async fn patch(&self, pod: &str, value: Option<&str>, version: Option<&str>) -> Result<(), Failure> {
        let mut patch = json!({"metadata": {"labels": {KEY: value}}});
        if let Some(version) = version {
            patch["metadata"]["resourceVersion"] = version.into();
        }
        self.api.send::<IgnoredAny>("patch pods", Method::PATCH, &format!("pods/{pod}"), Some(patch)).await.map(drop)
    }
}

/// An `--id` is free text, and must not steer a request to another path.
fn is_pod_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
