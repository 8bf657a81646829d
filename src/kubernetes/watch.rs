//! Follows the agent's own pod, and reports on its app.

use std::time::Duration;

use futures_util::StreamExt;
use kube::core::WatchEvent;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use super::OwnPod;
use super::api::{Failure, TIMEOUT};
use super::pod::Pod;
use crate::health::{Containers, Fitness};

/// How long a starting agent waits to hear of its app before it stands regardless.
const FIRST_ANSWER: Duration = Duration::from_millis(300);
const WATCH_SECONDS: u64 = 120;
/// "The app is down" keeps a pod from leading, so it is confirmed this often. A silent API server
/// then cannot leave it standing.
const CONFIRM_DOWN: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl OwnPod {
    pub(super) async fn watch(&self, fitness: &Fitness) {
        let unknown =
            || fitness.update("the Kubernetes API cannot say", |condition| condition.containers = Containers::Unknown);
        let impatience = async {
            sleep(FIRST_ANSWER).await;
            if self.metadata.borrow().is_none() {
                unknown();
            }
        };
        let following = async {
            let (mut restarts, mut pause) = (None, FIRST_ANSWER);
            loop {
                let result = self.follow(fitness, &mut restarts).await;
                self.api.note("watch pods", result.as_ref().err());
                pause = if result.is_ok() { FIRST_ANSWER } else { (2 * pause).min(LONGEST_PAUSE) };
                if result.is_err() {
                    unknown();
                }
                sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            }
        };
        tokio::join!(impatience, following);
    }

    /// A watch that names no version starts with the pod as it is, so nothing is ever missed.
    async fn follow(&self, fitness: &Fitness, restarts: &mut Option<u64>) -> Result<(), Failure> {
        let name = form_urlencoded::byte_serialize(self.options.pod.as_bytes()).collect::<String>();
        let query = format!("watch=true&fieldSelector=metadata.name%3D{name}&timeoutSeconds={WATCH_SECONDS}");
        let mut events = std::pin::pin!(self.api.watch_pods(&query).await?);
        let end = Instant::now() + Duration::from_secs(WATCH_SECONDS) + TIMEOUT;
        let absent =
            || Failure::Other(format!("no pod is named {:?}; set TENURE_POD from metadata.name", self.options.pod));
        let mut event = match timeout(TIMEOUT, events.next()).await {
            Err(_) if fitness.get().deleting => return Ok(()),
            first => Some(first.ok().flatten().ok_or_else(absent)??),
        };
        while let Some(current) = event {
            match current {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => self.absorb(pod, fitness, restarts),
                WatchEvent::Deleted(_) => fitness.update("the pod was deleted", |condition| condition.deleting = true),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
                WatchEvent::Bookmark(_) => {}
            }
            let down = !matches!(fitness.get().containers, Containers::Running | Containers::Unknown);
            let until = if down { end.min(Instant::now() + CONFIRM_DOWN) } else { end };
            event = timeout_at(until, events.next()).await.ok().flatten().transpose()?;
        }
        Ok(())
    }

    fn absorb(&self, pod: Pod, fitness: &Fitness, restarts: &mut Option<u64>) {
        let chosen = &self.options.app_containers;
        let (known, missing): (Vec<_>, Vec<_>) = chosen.iter().cloned().partition(|name| pod.has_container(name));
        if restarts.is_none() && !missing.is_empty() {
            warn!(?missing, "--app-containers names containers that this pod lacks; they are ignored");
        }
        // A StatefulSet can put a new pod of the same name in place of one deleted by force.
        if self.metadata.borrow().as_ref().is_some_and(|ours| ours.uid != pod.metadata.uid) {
            return fitness.update("the pod was replaced", |condition| condition.deleting = true);
        }
        let (containers, count) = pod.app(&known);
        if restarts.replace(count).is_some_and(|before| count > before) {
            fitness.update("a container restarted", |condition| condition.containers = Containers::Crashed);
        }
        fitness.update(&format!("its containers are {containers:?}").to_lowercase(), |condition| {
            condition.containers = containers;
            condition.plain_sidecar = pod.has_plain_sidecar();
            condition.pod_unready = !pod.is_ready();
            condition.deleting |= pod.metadata.deletion_timestamp.is_some();
        });
        self.metadata.replace(Some(pod.metadata));
        self.seen.notify_one();
    }
}
