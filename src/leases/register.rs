//! A register that this agent follows: a small value that the whole group shares.

use std::marker::PhantomData;

use futures_util::future::LocalBoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::Leases;
use crate::protocol::Register;
use crate::protocol::wire::Name;
use crate::wait::Watched;

/// Holds a `T`, as JSON. Dropping it makes the agent forget the register.
pub struct WatchedRegister<T> {
    leases: Leases,
    name: Name,
    /// Marked when another agent's write arrives.
    changes: watch::Sender<()>,
    value: PhantomData<T>,
}

impl Leases {
    /// A register has one watcher at a time.
    pub fn watch_register<T>(&self, name: &str) -> WatchedRegister<T> {
        let changes = watch::Sender::new(());
        let earlier = self.0.registers.borrow_mut().insert(name.into(), changes.clone());
        debug_assert!(earlier.is_none(), "the register {name} is watched twice");
        self.change(|client| client.watch_register(name.into()));
        WatchedRegister { leases: self.clone(), name: name.into(), changes, value: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> WatchedRegister<T> {
    pub fn get(&self) -> Option<T> {
        serde_json::from_str(&self.leases.client().register(&self.name)?.text).ok()
    }

    /// The highest version wins.
    pub fn write(&self, version: u64, value: &T) {
        let text = serde_json::to_string(value).expect("registers hold plain data").into();
        self.leases.change(|client| client.write_register(self.name.clone(), Register { version, text }));
    }
}

impl<T> Watched for WatchedRegister<T> {
    fn next_change(&self) -> LocalBoxFuture<'static, ()> {
        self.changes.next_change()
    }
}

impl<T> Drop for WatchedRegister<T> {
    fn drop(&mut self) {
        self.leases.0.registers.borrow_mut().remove(&self.name);
        self.leases.change(|client| client.forget_register(&self.name));
    }
}
