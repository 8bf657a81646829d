//! Changing a register safely: take the lease of the same name, read, write, and wait until that is stored.
//!
//! A grant brings the register as the last holder left it, and a write counts only if a majority has it
//! before the lease's deadline. So each change that counts was made to the one before it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::wire::{Name, Priority, Wait};
use crate::protocol::{Acquire, AcquisitionId, Grant, LeaseClient, Moment, Register, Token};

pub fn lock(client: &mut LeaseClient, now: Moment, name: &Name) -> AcquisitionId {
    client.acquire(now, Acquire::renewed(name.clone()).with_priority(Priority::High).waiting(Wait::Race))
}

/// This agent's copy of a register that holds a `T`, as JSON.
pub struct Replica<T> {
    pub name: Name,
    /// The default, if it is empty or unreadable.
    pub value: T,
    pub version: u64,
    /// What `value` was read from. Two writers can choose one version, and the server's text then stands.
    text: Name,
    /// Redis has answered, so an empty one is really empty.
    pub is_loaded: bool,
}

impl<T: Default + Serialize + DeserializeOwned> Replica<T> {
    pub fn watch(client: &mut LeaseClient, name: Name) -> Self {
        client.watch_register(name.clone());
        Self { name, value: T::default(), version: 0, text: Name::default(), is_loaded: false }
    }

    /// Returns whether it has changed.
    pub fn update(&mut self, client: &LeaseClient) -> bool {
        self.is_loaded |= client.is_register_stored(&self.name);
        let is_other = |known: &&Register| known.version != self.version || known.text != self.text;
        let Some(register) = client.register(&self.name).filter(is_other) else { return false };
        (self.version, self.text) = (register.version, register.text.clone());
        self.value = serde_json::from_str(&self.text).unwrap_or_default();
        true
    }

    pub fn write(&mut self, client: &mut LeaseClient, version: u64, value: T) {
        self.text = serde_json::to_string(&value).expect("registers hold plain data").into();
        (self.value, self.version) = (value, version.max(self.version.saturating_add(1)));
        client.write_register(self.name.clone(), Register { version: self.version, text: self.text.clone() });
    }
}

/// A renewed lease that is asked for as long as it is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lock {
    #[default]
    Idle,
    /// It is awaited or held.
    Wanted(AcquisitionId),
    /// It was lost, or the group had no room for it.
    Resting { until: Moment },
}

impl Lock {
    pub fn id(self) -> Option<AcquisitionId> {
        if let Self::Wanted(id) = self { Some(id) } else { None }
    }

    pub fn next_wake(self) -> Moment {
        if let Self::Resting { until } = self { until } else { Moment::NEVER }
    }

    pub fn want(&mut self, is_wanted: bool, client: &mut LeaseClient, now: Moment, name: &Name) {
        match *self {
            Self::Idle if is_wanted => *self = Self::Wanted(lock(client, now, name)),
            Self::Wanted(_) if !is_wanted => self.release(client),
            _ => {}
        }
    }

    /// The grant, if it is held at `now`.
    pub fn poll(&mut self, client: &LeaseClient, now: Moment) -> Option<Grant> {
        match *self {
            Self::Wanted(id) if client.is_acquiring_or_holding(id) => return client.grant(id, now),
            Self::Wanted(_) => *self = Self::Resting { until: now + client.timing().renewal_interval() },
            Self::Resting { until } if until <= now => *self = Self::Idle,
            Self::Idle | Self::Resting { .. } => {}
        }
        None
    }

    pub fn release(&mut self, client: &mut LeaseClient) {
        if let Some(id) = std::mem::take(self).id() {
            client.release(id);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transaction {
    lock: Lock,
    /// The version that has been written, and is not yet known to be stored.
    writing: Option<u64>,
}

/// What a transaction has come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Waiting,
    /// The replica is current. Write it, or end the transaction.
    Locked(Token),
    Committed,
    /// The write may or may not last.
    Aborted,
}

impl Transaction {
    pub fn lock(self) -> Option<AcquisitionId> {
        self.lock.id()
    }

    pub fn is_idle(self) -> bool {
        self.lock == Lock::Idle
    }

    pub fn is_writing(self) -> bool {
        self.writing.is_some()
    }

    pub fn next_wake(self) -> Moment {
        self.lock.next_wake()
    }

    /// Asks for the lock while it `is_wanted`, and otherwise lets it go. A write under way is left to finish.
    pub fn want(&mut self, is_wanted: bool, client: &mut LeaseClient, now: Moment, name: &Name) {
        self.lock.want(is_wanted || self.is_writing(), client, now, name);
    }

    /// `replica` must have just been updated.
    pub fn poll<T>(&mut self, client: &mut LeaseClient, now: Moment, replica: &Replica<T>) -> Step {
        let grant = self.lock.poll(client, now);
        let Some(version) = self.writing else { return grant.map_or(Step::Waiting, |grant| Step::Locked(grant.token)) };
        let is_sound = grant.is_some() && replica.version == version;
        if is_sound && !client.is_register_stored(&replica.name) {
            return Step::Waiting;
        }
        self.end(client);
        if is_sound { Step::Committed } else { Step::Aborted }
    }

    /// Tokens only rise, so the lock's makes this the latest version.
    pub fn write<T>(&mut self, client: &mut LeaseClient, token: Token, replica: &mut Replica<T>, value: T)
    where
        T: Default + Serialize + DeserializeOwned,
    {
        assert!(self.lock().is_some() && !self.is_writing(), "a write follows the lock");
        replica.write(client, token.0, value);
        self.writing = Some(replica.version);
    }

    pub fn end(&mut self, client: &mut LeaseClient) {
        std::mem::take(self).lock.release(client);
    }
}
