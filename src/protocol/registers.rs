//! Registers: small texts that the whole group shares. The highest version wins, and every agent
//! that watches one writes it back when a server has lost it.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::outbox::Access;
use super::quorum::{Quorum, Servers};
use super::wire::{Name, Op};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Register {
    pub version: u64,
    pub text: Name,
}

/// What a server's version of a register meant for the agent's.
pub enum Merged {
    Same,
    /// The agent has a later one now, or knows that a majority has its own.
    News,
    ServerBehind,
}

#[derive(Default)]
struct Known {
    register: Register,
    /// Those that have shown this version.
    stored_on: Servers,
}

#[derive(Default)]
pub struct Registers(BTreeMap<Name, Known>);

impl Registers {
    pub fn get(&self, name: &str) -> Option<&Register> {
        self.0.get(name).map(|known| &known.register)
    }

    pub fn is_stored(&self, name: &str, quorum: Quorum) -> bool {
        self.0.get(name).is_some_and(|known| quorum.is_majority(known.stored_on.count()))
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.0.keys()
    }

    /// The first again follows the last.
    pub fn name_after(&self, name: &str) -> Option<&Name> {
        let later = self.0.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        later.chain(&self.0).next().map(|(name, _)| name)
    }

    /// Starts to watch `name`, and takes `register` if it is the newer.
    pub fn write(&mut self, name: Name, register: Register) {
        let known = self.0.entry(name).or_default();
        if register.version > known.register.version {
            *known = Known { register, stored_on: Servers::default() };
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// None unless it is watched.
    pub fn op(&self, name: &Name, access: Access) -> Option<Op> {
        let register = self.get(name)?;
        let text = (access != Access::Read).then(|| register.text.clone());
        Some(Op::Register { name: name.clone(), version: register.version, text })
    }

    pub fn merge(&mut self, name: &str, server: usize, version: u64, text: Option<Name>, quorum: Quorum) -> Merged {
        // It may have been forgotten while the call was in flight.
        let Some(known) = self.0.get_mut(name) else { return Merged::Same };
        if version < known.register.version {
            return Merged::ServerBehind;
        }
        let later = text.map(|text| Register { version, text }).filter(|stored| *stored != known.register);
        let is_later = later.is_some();
        if let Some(register) = later {
            *known = Known { register, stored_on: Servers::default() };
        }
        let was_stored = quorum.is_majority(known.stored_on.count());
        known.stored_on.set(server, version == known.register.version);
        if is_later || was_stored != quorum.is_majority(known.stored_on.count()) { Merged::News } else { Merged::Same }
    }
}
