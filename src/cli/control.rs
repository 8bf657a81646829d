//! `tenure resign` and `tenure transfer`.

use std::time::Duration;

use hyper::{Method, StatusCode};

use super::local::{LocalAgent, complaint};
use super::print;

/// A transfer takes up to six leases to fail.
const PATIENCE: Duration = Duration::from_secs(600);

pub async fn resign(agent: &LocalAgent) -> Result<(), String> {
    match agent.ask(Method::POST, "/leader/resign", &[], PATIENCE).await? {
        (StatusCode::OK, _) => print("Resigned. Other pods go first for one lease."),
        (status, body) => Err(match body["holder"].as_str() {
            Some(leader) => format!("this pod does not lead; {leader} does"),
            None => complaint(status, &body),
        }),
    }
}

pub async fn transfer(agent: &LocalAgent, pod: &str) -> Result<(), String> {
    // As `kubectl get -o name` prints it.
    let pod = pod.strip_prefix("pod/").unwrap_or(pod);
    match agent.ask(Method::POST, "/leader/transfer", &[("to", pod.into())], PATIENCE).await? {
        (StatusCode::OK, _) => print(&format!("{pod} leads.")),
        (status, body) => Err(complaint(status, &body)),
    }
}
