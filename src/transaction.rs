//! Changing a register safely: take the lease of the same name, read, write, and wait until that is stored.
//!
//! A grant brings the register as the last holder left it, and a write counts only if a majority has it
//! before the lease's deadline. So each change that counts was made to the one before it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::wire::{Name, Priority, Wait};
use crate::protocol::{Acquire, AcquisitionId, LeaseClient, Moment, Register, Token};

pub fn lock(client: &mut LeaseClient, now: Moment, name: &Name) -> AcquisitionId {
    client.acquire(now, Acquire::renewed(name.clone()).with_priority(Priority::High).waiting(Wait::Race))
}

/// This agent's copy of a register that holds a `T`, as JSON.
pub struct Replica<T> {
    pub name: Name,
    /// The default, if it is empty or unreadable.
    pub value: T,
    pub version: u64,
    /// Redis has answered, so an empty one is really empty.
    pub is_loaded: bool,
}

impl<T: Default + Serialize + DeserializeOwned> Replica<T> {
    pub fn watch(client: &mut LeaseClient, name: Name) -> Self {
        client.watch_register(name.clone());
        Self { name, value: T::default(), version: 0, is_loaded: false }
    }

    /// Returns whether it has changed.
    pub fn update(&mut self, client: &LeaseClient) -> bool {
        self.is_loaded |= client.is_register_stored(&self.name);
        let Some(register) = client.register(&self.name).filter(|known| known.version != self.version) else {
            return false;
        };
        (self.value, self.version) = (serde_json::from_str(&register.text).unwrap_or_default(), register.version);
        true
    }

    pub fn write(&mut self, client: &mut LeaseClient, version: u64, value: T) {
        let text = serde_json::to_string(&value).expect("registers hold plain data").into();
        (self.value, self.version) = (value, version.max(self.version.saturating_add(1)));
        client.write_register(self.name.clone(), Register { version: self.version, text });
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transaction {
    #[default]
    Idle,
    Locking(AcquisitionId),
    Writing {
        lock: AcquisitionId,
        version: u64,
    },
    /// The group had no room for the lock.
    Resting {
        until: Moment,
    },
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
        match self {
            Self::Locking(lock) | Self::Writing { lock, .. } => Some(lock),
            Self::Idle | Self::Resting { .. } => None,
        }
    }

    pub fn is_writing(self) -> bool {
        matches!(self, Self::Writing { .. })
    }

    pub fn next_wake(self) -> Moment {
        if let Self::Resting { until } = self { until } else { Moment::NEVER }
    }

    /// Asks for the lock while it `is_wanted`, and otherwise lets it go. A write under way is left to finish.
    pub fn want(&mut self, is_wanted: bool, client: &mut LeaseClient, now: Moment, name: &Name) {
        match *self {
            Self::Idle if is_wanted => *self = Self::Locking(lock(client, now, name)),
            Self::Locking(_) if !is_wanted => self.end(client),
            _ => {}
        }
    }

    /// `replica` must have just been updated.
    pub fn poll<T>(&mut self, client: &mut LeaseClient, now: Moment, replica: &Replica<T>) -> Step {
        match *self {
            Self::Locking(lock) => match client.grant(lock, now) {
                Some(grant) => return Step::Locked(grant.token),
                None if client.is_acquiring_or_holding(lock) => {}
                None => *self = Self::Resting { until: now + client.timing().renewal_interval() },
            },
            Self::Writing { lock, version } => {
                let is_sound = client.grant(lock, now).is_some() && replica.version == version;
                if !is_sound || client.is_register_stored(&replica.name) {
                    self.end(client);
                    return if is_sound { Step::Committed } else { Step::Aborted };
                }
            }
            Self::Resting { until } if until <= now => *self = Self::Idle,
            Self::Idle | Self::Resting { .. } => {}
        }
        Step::Waiting
    }

    /// Tokens only rise, so the lock's makes this the latest version.
    pub fn write<T>(&mut self, client: &mut LeaseClient, token: Token, replica: &mut Replica<T>, value: T)
    where
        T: Default + Serialize + DeserializeOwned,
    {
        let Self::Locking(lock) = *self else { unreachable!("a write follows the lock") };
        replica.write(client, token.0, value);
        *self = Self::Writing { lock, version: replica.version };
    }

    pub fn end(&mut self, client: &mut LeaseClient) {
        if let Some(lock) = std::mem::take(self).lock() {
            client.release(lock);
        }
    }
}
