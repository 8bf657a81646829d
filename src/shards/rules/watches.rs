//! The registers that the shards' rules follow. A pod and its own coordinator often follow the same one.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::LeaseClient;
use crate::protocol::wire::Name;
use crate::transaction::Replica;

/// Empty until a message has been read, and while it is unreadable.
pub type Message<T> = Replica<Option<T>>;

/// How many replicas each register has.
#[derive(Default)]
pub struct Watches(BTreeMap<Name, usize>);

impl Watches {
    pub fn watch<T: Serialize + DeserializeOwned>(&mut self, client: &mut LeaseClient, name: Name) -> Message<T> {
        *self.0.entry(name.clone()).or_default() += 1;
        Replica::watch(client, name)
    }

    pub fn forget<T>(&mut self, client: &mut LeaseClient, replica: &Message<T>) {
        let count = self.0.get_mut(&replica.name).expect("a replica is watched");
        *count -= 1;
        if *count == 0 {
            self.0.remove(&replica.name);
            client.forget_register(&replica.name);
        }
    }
}
