//! Gaining and losing the lease, as Events on the pod.

use std::time::Duration;

use hyper::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::mpsc;

use super::OwnPod;
use crate::clock;
use crate::election::Transition;
use crate::protocol::Moment;

const BURST: u32 = 10;
/// After a burst, one Event is allowed in each such period. The rest are dropped.
const REFILL: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Allowance {
    /// When the Events so far will have been paid for.
    paid_until: Moment,
}

impl Allowance {
    fn take(&mut self, now: Moment) -> bool {
        let allowed = self.paid_until <= now + REFILL * (BURST - 1);
        if allowed {
            self.paid_until = self.paid_until.max(now) + REFILL;
        }
        allowed
    }
}

impl OwnPod {
    /// Ends when the election does, once its last Event is written.
    pub async fn record_events(&self, mut transitions: mpsc::Receiver<Transition>) {
        let mut allowance = Allowance::default();
        while let Some(transition) = transitions.recv().await {
            if allowance.take(clock::now()) {
                // `send` has logged any failure, and a late Event is of no use.
                let _ = self
                    .api
                    .send::<IgnoredAny>("create events", Method::POST, "events", Some(self.event(transition)))
                    .await;
            }
        }
    }

    fn event(&self, transition: Transition) -> serde_json::Value {
        let (election, why) = (&self.options.election, transition.reason());
        let (reason, normal, message) = match transition {
            Transition::Gained { token, .. } => {
                ("LeaseAcquired", true, format!("Leads {election} with token {token}: {why}"))
            }
            Transition::Lost(ending) => {
                ("LeaseLost", ending.is_planned(), format!("No longer leads {election}: {why}"))
            }
        };
        let uid = self.metadata.borrow().as_ref().map(|metadata| metadata.uid.clone());
        let (pod, namespace, now) = (&self.options.pod, self.api.namespace(), clock::wall());
        json!({
            "metadata": {"generateName": format!("{pod}-")},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": uid},
            "type": if normal { "Normal" } else { "Warning" },
            "reason": reason,
            "message": message,
            "source": {"component": "tenure"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flapping_lease_gets_a_burst_of_events_and_then_a_trickle() {
        let (mut allowance, start) = (Allowance::default(), Moment(1_000_000_000));
        assert_eq!((0..100).filter(|_| allowance.take(start)).count(), 10);
        assert_eq!((0..100).filter(|_| allowance.take(start + REFILL)).count(), 1);
    }
}
