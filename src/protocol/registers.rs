//! Registers: small texts that the whole group shares. The highest version wins, and every agent
//! that watches a note writes it back when a server has lost it.

use std::collections::BTreeMap;

use super::wire::{Name, Op};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Register {
    pub version: u64,
    pub text: Name,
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

    /// Starts to watch `name`, and takes `note` if it is the newer.
    pub fn write(&mut self, name: Name, note: Register) {
        let known = self.0.entry(name).or_default();
        if note.version > known.version {
            *known = note;
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn op(&self, name: &Name, with_text: bool) -> Option<Op> {
        let note = self.0.get(name)?;
        let text = if with_text { note.text.clone() } else { Name::default() };
        Some(Op::Register { name: name.clone(), version: note.version, text })
    }

    /// Takes what a server holds. Returns whether that changed the note, and whether the server
    /// is behind.
    pub fn merge(&mut self, name: &str, stored: Register) -> (bool, bool) {
        let Some(known) = self.0.get_mut(name) else {
            return (false, false);
        };
        let behind = stored.version < known.version;
        let changed = !behind && !stored.text.is_empty() && stored != *known;
        if changed {
            *known = stored;
        }
        (changed, behind)
    }
}
