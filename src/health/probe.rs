//! `--app-probe`: is the app alive?

use std::io::{self, ErrorKind};
use std::time::Duration;

use hyper::Method;
use tokio::time::{sleep, timeout};

use super::Fitness;
use crate::client::{self, Endpoint};
use crate::election::Election;

/// A leader must notice a dead app within a second. Nothing waits on a follower's.
const LEADER_PERIOD: Duration = Duration::from_millis(400);
const FOLLOWER_PERIOD: Duration = Duration::from_secs(1);
/// The pause before a failure is checked. It also lets a SIGTERM that follows the app's exit arrive
/// first, so that a rollout does not count as a crash.
const RECHECK: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(2);
const REFUSALS_TO_DIE: u32 = 2;
const FAILURES_TO_DIE: u32 = 3;

#[derive(Clone, Debug)]
pub enum Probe {
    Http(Endpoint),
    Tcp(Endpoint),
}

impl Probe {
    pub fn parse(text: &str) -> Result<Self, String> {
        let probe = match text.trim().strip_prefix("tcp://") {
            Some(rest) => Endpoint::parse(&format!("http://{rest}")).ok().filter(Endpoint::has_port).map(Self::Tcp),
            None => Endpoint::parse(text).ok().map(Self::Http),
        };
        probe.ok_or("must look like http://localhost:8080/healthz or tcp://localhost:8080".into())
    }

    pub async fn run(&self, fitness: &Fitness, election: &Election) {
        let mut failures = 0;
        loop {
            let result = self.ask_in_time().await;
            failures = if result.is_ok() { 0 } else { failures + 1 };
            match result {
                Ok(()) => fitness.update("its probe answers", |condition| condition.probe = Some(true)),
                Err(error) => {
                    let refused = error.kind() == ErrorKind::ConnectionRefused;
                    if failures >= if refused { REFUSALS_TO_DIE } else { FAILURES_TO_DIE } {
                        fitness
                            .update(&format!("its probe failed: {error}"), |condition| condition.probe = Some(false));
                    }
                }
            }
            if failures > 0 {
                sleep(if failures < FAILURES_TO_DIE { RECHECK } else { LEADER_PERIOD }).await;
            } else if election.grant().is_some() {
                sleep(LEADER_PERIOD).await;
            } else {
                let _ = timeout(FOLLOWER_PERIOD, election.until_leading()).await;
            }
        }
    }

    pub async fn ask_in_time(&self) -> io::Result<()> {
        timeout(TIMEOUT, self.ask()).await.unwrap_or(Err(ErrorKind::TimedOut.into()))
    }

    async fn ask(&self) -> io::Result<()> {
        match self {
            Self::Tcp(endpoint) => endpoint.connect().await.map(drop),
            Self::Http(endpoint) => {
                let mut sender = client::speak(endpoint.connect().await?).await?;
                let response = sender.send_request(endpoint.request(Method::GET, endpoint.path(), "")?).await;
                match response.map_err(io::Error::other)?.status().as_u16() {
                    // The range that the kubelet accepts.
                    200..400 => Ok(()),
                    status => Err(io::Error::other(format!("status {status}"))),
                }
            }
        }
    }
}
