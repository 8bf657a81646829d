//! The agent's own pod. Nothing here can stop or delay the election: it only adds what it learns.

mod api;
mod events;
mod label;
mod pod;
mod watch;

use std::cell::RefCell;

use tokio::sync::Notify;
use tracing::warn;

pub use label::Label;

use crate::election::Election;
use crate::health::Fitness;
use api::Api;
use pod::Metadata;

pub struct Options {
    pub pod: String,
    /// The containers that make up the app. If empty, all but the sidecar.
    pub app_containers: Vec<String>,
    pub label: Option<Label>,
    pub election: String,
}

pub struct OwnPod {
    api: Api,
    options: Options,
    /// As last seen by the watch.
    metadata: RefCell<Option<Metadata>>,
    seen: Notify,
}

impl OwnPod {
    /// None outside a cluster, or without a token.
    pub fn connect(options: Options) -> Option<Self> {
        std::env::var_os("KUBERNETES_SERVICE_HOST")?;
        let api = Api::in_cluster().inspect_err(|cause| warn!(reason = %cause, "not using the Kubernetes API")).ok()?;
        Some(Self { api, options, metadata: RefCell::default(), seen: Notify::new() })
    }

    /// Never ends.
    pub async fn run(&self, fitness: &Fitness, election: &Election) {
        tokio::join!(self.watch(fitness), self.keep_label(election));
    }
}
