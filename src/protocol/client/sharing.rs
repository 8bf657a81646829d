//! Keeping registers in step with the servers, at a cost that does not grow with their number.

use super::{Event, LeaseClient};
use crate::protocol::outbox::Access;
use crate::protocol::registers::{Merged, Register};
use crate::protocol::wire::{Name, Outcome};

impl LeaseClient {
    pub fn register(&self, name: &str) -> Option<&Register> {
        self.registers.get(name)
    }

    /// Whether a majority has shown the version that [`Self::register`] gives.
    pub fn is_register_stored(&self, name: &str) -> bool {
        self.registers.is_stored(name, self.quorum)
    }

    pub fn watch_register(&mut self, name: Name) {
        self.sync_everywhere(&name, Access::Read);
        self.registers.write(name, Register::default());
    }

    /// Watches the register `name`, and shares `register` unless the group has a later version.
    ///
    /// A register is read with every attempt at the lease of the same name, and is stored before any
    /// release that goes in the same call. So a new holder has what the last one wrote with its release, or saw stored.
    pub fn write_register(&mut self, name: Name, register: Register) {
        self.sync_everywhere(&name, Access::Write);
        self.registers.write(name, register);
    }

    pub fn forget_register(&mut self, name: &str) {
        self.registers.forget(name);
    }

    fn sync_everywhere(&mut self, name: &Name, access: Access) {
        for link in &mut self.links {
            link.outbox.sync_register(name, access);
        }
    }

    pub(super) fn sync_all_registers(&mut self, server: usize, access: Access) {
        for name in self.registers.names() {
            self.links[server].outbox.sync_register(name, access);
        }
    }

    /// Hints tell of each change. Reading each in its turn keeps it from expiring, and mends any damage.
    pub(super) fn read_next_register(&mut self, server: usize) {
        let link = &mut self.links[server];
        if let Some(name) = self.registers.name_after(&link.last_register_read) {
            link.outbox.sync_register(name, Access::Read);
            link.last_register_read = name.clone();
        }
    }

    pub(super) fn on_register(&mut self, server: usize, name: Name, outcome: Outcome) {
        let Outcome::Register { version, text } = outcome else { unreachable!("no register gets {outcome:?}") };
        match self.registers.merge(&name, server, version, text, self.quorum) {
            Merged::Same => {}
            Merged::News => self.events.push_back(Event::RegisterChanged(name)),
            Merged::ServerBehind => self.links[server].outbox.sync_register(&name, Access::WriteBack),
        }
    }
}
