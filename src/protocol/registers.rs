//! Registers: small texts that the whole group shares. The highest version wins, and every agent
//! that watches one writes it back when a server has lost it.

use std::collections::BTreeMap;

use super::outbox::Access;
use super::wire::{Name, Op};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Register {
    pub version: u64,
    pub text: Name,
}

/// How a server's version of a register compares with the agent's.
pub enum Merged {
    Same,
    AgentUpdated,
    ServerBehind,
}

#[derive(Default)]
pub struct Registers(BTreeMap<Name, Register>);

impl Registers {
    pub fn get(&self, name: &str) -> Option<&Register> {
        self.0.get(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    /// Starts to watch `name`, and takes `register` if it is the newer.
    pub fn write(&mut self, name: Name, register: Register) {
        let known = self.0.entry(name).or_default();
        if register.version > known.version {
            *known = register;
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// None unless it is watched.
    pub fn op(&self, name: &Name, access: Access) -> Option<Op> {
        let register = self.0.get(name)?;
        let text = (access == Access::Write).then(|| register.text.clone());
        Some(Op::Register { name: name.clone(), version: register.version, text })
    }

    pub fn merge(&mut self, name: &str, version: u64, text: Option<Name>) -> Merged {
        // It may have been forgotten while the call was in flight.
        let Some(known) = self.0.get_mut(name) else { return Merged::Same };
        if version < known.version {
            return Merged::ServerBehind;
        }
        match text.map(|text| Register { version, text }) {
            Some(stored) if stored != *known => {
                *known = stored;
                Merged::AgentUpdated
            }
            _ => Merged::Same,
        }
    }
}
