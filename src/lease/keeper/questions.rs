//! The life of a question: looking at, extending or releasing a lease by its token.

use super::{Event, Keeper, set_timer};
use crate::lease::Id;
use crate::lease::link::Queue;
use crate::lease::query::{Answer, Query, Question, Response};
use crate::lease::tenancy::{Ask, Grant, Loss, Seat, Tenancy, Vote};
use crate::lease::time::{Moment, Timing};
use crate::lease::wire::{Kind, Op};

impl Keeper {
    pub fn put(&mut self, mut question: Question) -> Id {
        let id = self.next_id();
        let mut attempt = self.random_id();
        let mut ours = false;
        match &mut question {
            Question::Extend { name, token, .. } => ours = self.holding(name, *token).is_some(),
            Question::Revoke { name, token } => {
                // Dropped first, so that it is neither renewed nor written back meanwhile.
                if let Some(held) = self.holding(name, *token).filter(|held| !self.tenancies[held].guarded)
                    && let Some(tenancy) = self.remove(held)
                {
                    self.events.push_back(Event::Lost(held, Loss::Released));
                    (*name, attempt, ours) = (tenancy.stake.name, tenancy.stake.attempt, true);
                }
            }
            Question::Peek { .. } | Question::Nominate { .. } => {}
        }
        let responses = vec![Response::Silent; self.links.len()];
        self.queries.insert(id, Query { question, attempt, ours, responses, repeated: false, timer: None, tries: 0 });
        self.put_again(id);
        id
    }

    /// This agent's one tenancy of `name`, or of a claim under that job, with `token`.
    pub(super) fn holding(&self, name: &str, token: u64) -> Option<Id> {
        let ids = self.by_token.range((token, 0)..=(token, Id::MAX)).map(|(_, id)| *id);
        let mut named = ids.filter(|id| {
            let rest = self.tenancies[id].stake.name.strip_prefix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('\t'))
        });
        named.next().filter(|_| named.next().is_none())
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
            if let Answer::Extended(grant) = answer {
                self.adopt(now, id, grant);
            }
            self.events.push_back(Event::Answered(id, answer));
            self.end_query(id);
        } else if query.timer.is_none() && query.count(|response| !matches!(response, Response::Silent)) >= majority {
            let pause = Timing::backoff(2_000, self.timing.beat(), query.tries, &mut self.rng);
            query.tries = query.tries.saturating_add(1);
            set_timer(&mut self.timers, &mut query.timer, id, Some(now + pause));
        }
    }

    /// Whoever extends a lease writes it back from then on, under the id of the question.
    fn adopt(&mut self, now: Moment, id: Id, grant: Grant) {
        let Some(query) = self.queries.remove(&id) else { return };
        let Question::Extend { name, token, .. } = &query.question else { return };
        self.timers.remove(&(query.timer.unwrap_or(Moment::NEVER), id));
        let before = self.holding(name, *token).and_then(|before| self.remove(before));
        let length = query.extensions().map(|(_, stored)| stored.left).max().unwrap_or(0);
        let mut tenancy = Tenancy::new(Ask::new(name.clone(), Kind::Fixed, length), now, self.links.len(), self.timing);
        tenancy.stake.attempt = query.attempt;
        for (seat, response) in tenancy.seats.iter_mut().zip(&query.responses) {
            if let Response::Extended { owner, stored } = *response {
                tenancy.stake.owner = owner;
                *seat = Seat { vote: Vote::Stored(stored), touched: true, doubted: false };
            }
        }
        self.tenancies.insert(id, tenancy);
        self.hold(id, grant, before.map_or(now, |before| before.held_since));
    }

    pub(super) fn end_query(&mut self, id: Id) {
        let Some(mut query) = self.queries.remove(&id) else { return };
        set_timer(&mut self.timers, &mut query.timer, id, None);
        for (response, link) in query.responses.iter().zip(&mut self.links) {
            link.dequeue(id);
            if let Question::Revoke { name, .. } = &query.question
                && query.ours
                && !matches!(response, Response::Done)
            {
                link.give_back(Op::Release { name: name.clone(), attempt: query.attempt, ticket: 0, quiet: false });
            }
        }
    }
}
