//! The agent's own pod. A failing API server delays no renewal.

mod api;
mod events;
mod label;
mod pod;
mod standby;
mod transport;
mod watch;

use std::cell::{Cell, RefCell};
use std::time::SystemTime;

use tokio::sync::Notify;

pub use label::Label;
pub use standby::LabelsFile;

use crate::election::Election;
use crate::health::Fitness;
use crate::wait;
use api::Api;
use pod::Metadata;

pub struct Options {
    pub pod: String,
    /// The containers that make up the app. If empty, all but the sidecar and a mesh's proxy.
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
    /// When the watch last showed the pod.
    last_heard: Cell<Option<SystemTime>>,
    /// Whether the watch is working.
    is_watched: tokio::sync::watch::Sender<bool>,
}

impl OwnPod {
    /// None outside a cluster. The error is for an operator.
    pub fn connect(options: Options) -> Option<Result<Self, String>> {
        std::env::var_os("KUBERNETES_SERVICE_HOST")?;
        Some(match Api::in_cluster() {
            Ok(api) => Ok(Self {
                api,
                options,
                metadata: RefCell::default(),
                seen: Notify::new(),
                last_heard: Cell::new(None),
                is_watched: Default::default(),
            }),
            Err(cause) => Err(format!("the sidecar has no API token, so mount one in it: {cause}")),
        })
    }

    async fn until_unwatched(&self) {
        wait::until([&self.is_watched], || !*self.is_watched.borrow()).await;
    }

    /// Never ends.
    pub async fn run(&self, fitness: &Fitness, election: &Election) {
        tokio::join!(self.watch(fitness), self.keep_label(election));
    }
}
