//! The life of a command: looking at, extending or releasing a lease by its token.

use super::Timer;
use super::{Event, FIRST_PAUSE, LeaseClient};
use crate::protocol::acquisition::Loss;
use crate::protocol::command::{Answer, Command, Own, PendingCommand, Response};
use crate::protocol::ids::{AcquisitionId, CommandId, ExtensionId, Token};
use crate::protocol::time::Moment;
use crate::protocol::wire::{Name, Ownership, Writer};

impl LeaseClient {
    pub fn submit(&mut self, mut command: Command) -> CommandId {
        let own = match &mut command {
            Command::Extend { name, token, .. } => self.find_held(name, *token).map(|held| {
                *name = self.held(held).0.clone();
                self.as_own(held)
            }),
            Command::Revoke { name, token } => self.let_go(name, *token),
            Command::Peek { .. }
            | Command::List { .. }
            | Command::Nominate { .. }
            | Command::Members
            | Command::Rank { .. } => None,
        };
        let (id, extension) = (CommandId(self.next_id()), ExtensionId(self.random_id()));
        let responses = vec![Response::Silent; self.quorum.servers];
        self.commands.insert(id, PendingCommand { command, extension, own, responses, is_repeated: false, tries: 0 });
        self.send_command(id);
        id
    }

    /// The caller no longer waits for the answer. That frees and shortens nothing. It may have ended already.
    pub fn cancel(&mut self, id: CommandId) {
        if self.commands.contains_key(&id) {
            self.remove_command(id);
        }
    }

    /// Drops a lease that this agent holds, so that it is neither renewed nor written back while it is
    /// released. Completes its `name`.
    fn let_go(&mut self, name: &mut Name, token: Token) -> Option<Own> {
        let held = self.find_held(name, token)?;
        if self.acquisitions.get(&held).is_some_and(|acquisition| acquisition.request.is_guarded) {
            return None;
        }
        let own = self.as_own(held);
        *name = self.held(held).0.clone();
        self.lose(held, Loss::Released);
        self.retry_first_in_line(name);
        Some(own)
    }

    pub(super) fn as_own(&self, held: AcquisitionId) -> Own {
        let ownership = match self.own.get(&held).map(|own| &own.kept.lease) {
            Some(lease) => Ownership { owner: lease.owner, writer: lease.writer, fixed_length: Some(lease.length) },
            None => Ownership { owner: self.acquisitions[&held].owner, writer: Writer::Grant, fixed_length: None },
        };
        Own { ownership, deadline: self.held(held).1.deadline }
    }

    pub(super) fn send_command(&mut self, id: CommandId) {
        let pending = &self.commands[&id];
        for (server, link) in self.links.iter_mut().enumerate() {
            if pending.is_for(server) && !pending.responses[server].is_done() {
                link.outbox.commands.insert(id);
            }
        }
    }

    pub(super) fn on_response(&mut self, now: Moment, id: CommandId, server: usize, response: Response) {
        // It may have been answered by the other servers, or cancelled.
        let Some(pending) = self.commands.get_mut(&id).filter(|pending| pending.is_for(server)) else { return };
        if !pending.responses[server].is_done() {
            pending.responses[server] = response;
        }
        if let Some(answer) = pending.answer(now, self.quorum) {
            let pending = self.remove_command(id);
            if let (Command::Extend { name, .. }, Answer::Extended(grant)) = (&pending.command, &answer) {
                self.keep_extended(now, name, &pending, *grant);
            }
            return self.events.push_back(Event::Answered(id, answer));
        }
        if pending.has_been_heard(self.quorum) && self.timers.get(Timer::Command(id)).is_none() {
            let tries = pending.tries.saturating_add(1);
            pending.tries = tries;
            let pause = self.pause(FIRST_PAUSE, tries);
            self.timers.set(Timer::Command(id), now + pause);
        }
    }

    fn remove_command(&mut self, id: CommandId) -> PendingCommand {
        let pending = self.commands.remove(&id).expect("the command has not ended");
        self.timers.clear(Timer::Command(id));
        for (response, link) in pending.responses.iter().zip(&mut self.links) {
            link.outbox.commands.remove(&id);
            // This agent has let go of the lease, so each server must hear of that in the end.
            if !response.is_done()
                && let Some(release) = pending.own_release()
            {
                link.outbox.give_back(release);
            }
        }
        pending
    }
}
