//! The life of a question: looking at, extending or releasing a lease by its token.

use super::{Event, LeaseClient, set_timer};
use crate::protocol::Id;
use crate::protocol::acquisition::Loss;
use crate::protocol::command::{Answer, Command, PendingCommand, Response};
use crate::protocol::link::Queue;
use crate::protocol::time::Moment;
use crate::protocol::wire::Ownership;

impl LeaseClient {
    pub fn submit(&mut self, mut question: Command) -> Id {
        let own = match &mut question {
            Command::Extend { name, token, .. } => self.holding(name, *token).map(|held| self.ownership(held)),
            Command::Revoke { name, token } => {
                let is_guarded = |held: &Id| self.acquisitions.get(held).is_some_and(|acquisition| acquisition.guarded);
                self.holding(name, *token).filter(|held| !is_guarded(held)).map(|held| {
                    let own = self.ownership(held);
                    *name = self.held(held).0.clone();
                    // Dropped first, so that it is neither renewed nor written back meanwhile.
                    self.lose(held, Loss::Released);
                    own
                })
            }
            Command::Peek { .. } | Command::Nominate { .. } => None,
        };
        let (id, attempt) = (self.next_id(), self.random_id());
        let responses = vec![Response::Silent; self.links.len()];
        self.queries
            .insert(id, PendingCommand { question, attempt, own, responses, repeated: false, timer: None, tries: 0 });
        self.put_again(id);
        id
    }

    fn ownership(&self, held: Id) -> (Ownership, Moment) {
        let ownership = match self.own.get(held) {
            Some(own) => {
                Ownership { owner: own.lease.owner, attempt: own.lease.attempt, length: Some(own.lease.length) }
            }
            None => Ownership { owner: self.acquisitions[&held].attempt.owner, attempt: None, length: None },
        };
        (ownership, self.held(held).1.deadline)
    }

    pub(super) fn put_again(&mut self, id: Id) {
        let Some(query) = self.queries.get(&id) else { return };
        for (response, link) in query.responses.iter().zip(&mut self.links) {
            if !matches!(response, Response::Done) {
                link.enqueue(Queue::Asks, id);
            }
        }
    }

    pub(super) fn tally_query(&mut self, now: Moment, id: Id) {
        let majority = self.majority();
        let Some(query) = self.queries.get_mut(&id) else { return };
        if let Some(answer) = query.answer(now, majority) {
            let query = self.end_query(id).expect("it has just been answered");
            if let (Command::Extend { name, .. }, Answer::Extended(grant)) = (&query.question, &answer) {
                self.keep_extended(name, &query, *grant, now);
            }
            self.events.push_back(Event::Answered(id, answer));
        } else if query.timer.is_none() && query.count(|response| !matches!(response, Response::Silent)) >= majority {
            let tries = query.tries;
            query.tries = tries.saturating_add(1);
            let pause = self.pause(2_000, tries);
            let query = self.queries.get_mut(&id).expect("it is still open");
            set_timer(&mut self.timers, &mut query.timer, id, Some(now + pause));
        }
    }

    pub(super) fn end_query(&mut self, id: Id) -> Option<PendingCommand> {
        let mut query = self.queries.remove(&id)?;
        set_timer(&mut self.timers, &mut query.timer, id, None);
        // This agent has let go of the lease, so each server must hear of that in the end.
        let is_own_release = matches!(query.question, Command::Revoke { .. }) && query.own.is_some();
        for (response, link) in query.responses.iter().zip(&mut self.links) {
            link.dequeue(id);
            if is_own_release && !matches!(response, Response::Done) {
                link.give_back(query.op(Moment::NEVER));
            }
        }
        Some(query)
    }
}
