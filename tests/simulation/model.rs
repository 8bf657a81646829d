//! A stand-in for `lease.lua`. The `equivalence` test holds it to the script's answers.

use std::collections::BTreeMap;

use tenure::lease::wire::{KeepMode, Kind, LEADER, Name, Notice, Op, Outcome, Record, Reply, Request, Stake, State};
use tenure::store::script::Context;

const CLOCK_TOLERANCE: u64 = 10_000;

#[derive(Clone)]
struct Entry {
    record: Record,
    attempt: u64,
    wanted: bool,
}

#[derive(Clone, Default)]
pub struct Model {
    epoch: u64,
    held_back: bool,
    clock: u64,
    counter: u64,
    longest: u64,
    longest_at: u64,
    restoring_until: u64,
    askers: u64,
    crowd: u64,
    mark: String,
    entries: BTreeMap<Name, Entry>,
    notes: BTreeMap<Name, (u64, Name)>,
}

/// One run of the script.
struct Run<'a> {
    model: &'a mut Model,
    holder: Name,
    lease: u64,
    now: u64,
    may_grant: bool,
    proven_now: u64,
    notices: Vec<Notice>,
}

impl Model {
    pub fn call(&mut self, context: Context<'_>, request: &Request, mut now: u64) -> (Reply, Vec<Notice>) {
        let (memory, mut notices) = (&request.memory, Vec::new());
        let broken = self.epoch == 0
            || (!context.history.is_empty() && self.mark != context.history)
            || context.unproven
            || now + CLOCK_TOLERANCE < self.clock
            || (self.epoch == memory.epoch && self.clock < memory.last_seen)
            || memory.suspects.contains(&self.epoch);
        if broken {
            (self.epoch, self.held_back, self.mark) = (request.nonce, true, context.history.into());
            (self.longest_at, self.restoring_until) = (now, 0);
            notices.push(Notice::Changed);
        } else {
            now = now.max(self.clock);
        }
        self.clock = now;
        let in_step = self.epoch == memory.epoch;
        self.counter = self.counter.max(request.highest_token);
        if !in_step && self.held_back {
            self.longest = self.longest.max(memory.longest);
            let leaps = memory.token_ceiling > self.counter.max(now + 2 * self.longest);
            notices.extend(leaps.then_some(Notice::Changed));
            self.counter = self.counter.max(memory.token_ceiling);
        }
        if request.lease >= self.longest
            || (in_step && !self.held_back && now.min(memory.trusted_now) > self.longest_at + 3 * self.longest)
        {
            (self.longest, self.longest_at) = (request.lease, now);
        }
        if self.held_back && request.restoring {
            self.restoring_until = now + request.lease / 2;
        }
        if self.held_back && in_step && memory.waited >= self.longest && now >= self.restoring_until {
            self.held_back = false;
            notices.push(Notice::Changed);
        }
        let may_grant = in_step && !self.held_back && now <= memory.not_after;
        let proven_now = if may_grant { now.min(memory.trusted_now) } else { 0 };
        let mut run = Run {
            model: self,
            holder: context.holder.into(),
            lease: request.lease,
            now,
            may_grant,
            proven_now,
            notices,
        };
        let outcomes = request.ops.iter().map(|op| run.apply(op)).collect();
        if request.sweep > 0 && proven_now > 0 {
            run.sweep();
        }
        let (leader, notices) = (run.load(LEADER).map(|entry| entry.record), run.notices);
        (
            Reply {
                now,
                epoch: self.epoch,
                held_back: self.held_back,
                longest: self.longest,
                highest_token: self.counter,
                crowd: self.crowd,
                leader,
                outcomes,
            },
            notices,
        )
    }
}

impl Run<'_> {
    fn apply(&mut self, op: &Op) -> Outcome {
        match op {
            Op::Acquire { stake, waits, ticket } => self.acquire(stake, *waits, *ticket),
            Op::Keep { stake, token, remaining, mode } => self.keep(stake, *token, *remaining, *mode),
            Op::Release { name, attempt, ticket, quiet } => self.release(name, *attempt, *ticket, *quiet),
            Op::Extend { name, token, length, attempt, ours } => self.extend(name, *token, *length, *attempt, *ours),
            Op::Revoke { name, token, ours } => self.revoke(name, *token, *ours),
            Op::Peek { name } => match self.load(name) {
                Some(entry) if self.is_live(&entry) => Outcome::Taken(entry.record),
                _ => self.absent(None, 0),
            },
            Op::Nominate { name, nominee } => {
                let Some(mut entry) = self.load(name).filter(|entry| self.is_live(entry)) else { return Outcome::Gone };
                (entry.record.nominee, entry.record.next) = (nominee.clone(), 0);
                self.save(name, entry);
                self.notices.push(Notice::Changed);
                Outcome::Done
            }
            Op::Note { name, version, text } => self.note(name, *version, text),
        }
    }

    fn load(&mut self, name: &str) -> Option<Entry> {
        let entry = self.model.entries.get_mut(name)?;
        entry.record.expires_at = entry.record.expires_at.min(self.now + entry.record.length);
        Some(entry.clone())
    }

    fn save(&mut self, name: &Name, entry: Entry) -> Record {
        self.model.entries.insert(name.clone(), entry.clone());
        entry.record
    }

    fn replace(&mut self, stake: &Stake, token: u64, expires_at: u64) -> Outcome {
        let (state, holder) = (State::Held(stake.kind), self.holder.clone());
        let record = Record {
            state,
            token,
            expires_at,
            length: stake.length,
            owner: stake.owner,
            next: 0,
            holder,
            nominee: Name::default(),
        };
        Outcome::Yours(self.save(&stake.name, Entry { record, attempt: stake.attempt, wanted: false }))
    }

    fn is_live(&self, entry: &Entry) -> bool {
        entry.record.state != State::Reserved && entry.record.expires_at > self.now
    }

    /// The answer when `token` does not hold the lease.
    fn absent(&self, entry: Option<Entry>, token: u64) -> Outcome {
        let superseded = entry.is_some_and(|entry| entry.record.token > token);
        if self.model.held_back && !superseded { Outcome::Unsure } else { Outcome::Gone }
    }

    fn free(&mut self, name: &Name, mut entry: Entry, announce: bool) {
        self.notices.extend(announce.then(|| Notice::Freed {
            name: name.clone(),
            token: entry.record.token,
            owner: entry.record.owner,
        }));
        if entry.record.next > 0 && entry.record.state != State::Reserved {
            (entry.record.state, entry.attempt, entry.record.length) = (State::Reserved, 0, self.lease / 4);
            entry.record.expires_at = self.now + entry.record.length;
            self.save(name, entry);
        } else {
            self.model.entries.remove(name);
        }
    }

    fn sweep(&mut self) {
        let longest = self.model.longest;
        self.model.entries.retain(|_, entry| {
            let early = if entry.record.state == State::Held(Kind::Paced) { entry.record.length / 10 } else { 0 };
            let keep = entry.record.free_at(longest) + early > self.proven_now;
            entry.record.expires_at = entry.record.expires_at.min(self.now + entry.record.length);
            keep
        });
    }

    fn acquire(&mut self, stake: &Stake, waits: bool, ticket: u64) -> Outcome {
        let (name, now, found) = (&stake.name, self.now, self.load(&stake.name));
        match found.clone() {
            Some(mut entry) if self.is_live(&entry) && is_of(&entry, stake) => {
                if !self.may_grant {
                    return Outcome::Unsure;
                }
                if entry.attempt != stake.attempt {
                    entry.attempt = stake.owner;
                }
                if stake.kind == Kind::Renewed {
                    entry.record.expires_at = now + stake.length;
                }
                return Outcome::Yours(self.save(name, entry));
            }
            Some(Entry { record, .. }) if record.state == State::Reserved => {
                let for_another = ticket == 0 || ticket > record.next;
                if record.expires_at > now && for_another {
                    return Outcome::Taken(record);
                }
            }
            Some(mut entry) if entry.record.free_at(self.model.longest) > self.proven_now => {
                if entry.record.expires_at <= now && !self.may_grant {
                    return Outcome::Unsure;
                }
                self.model.askers += u64::from(&**name == LEADER && entry.record.expires_at > now);
                entry.wanted |= waits;
                if waits && ticket > 0 && (entry.record.next == 0 || ticket < entry.record.next) {
                    entry.record.next = ticket;
                    self.notices.extend((&**name == LEADER).then_some(Notice::Changed));
                }
                return Outcome::Taken(self.save(name, entry));
            }
            _ => {}
        }
        if !self.may_grant {
            return Outcome::Unsure;
        }
        self.model.counter = now.max(self.model.counter + 1);
        let mut expires_at = now + stake.length;
        if stake.kind == Kind::Paced {
            let before = found.filter(|entry| entry.record.state == State::Held(Kind::Paced));
            let due = before.map_or(0, |entry| entry.record.expires_at + entry.record.length / 10);
            expires_at = expires_at.min(now.max(due) + stake.length - stake.length / 10);
        }
        self.replace(stake, self.model.counter, expires_at)
    }

    fn keep(&mut self, stake: &Stake, token: u64, remaining: u64, mode: KeepMode) -> Outcome {
        let (expires_at, confirms) = (self.now + remaining.min(stake.length), mode == KeepMode::Confirm);
        if confirms && !self.may_grant {
            return Outcome::Unsure;
        }
        if &*stake.name == LEADER {
            (self.model.askers, self.model.crowd) = (0, self.model.askers.max(self.model.crowd / 2));
        }
        let found = self.load(&stake.name);
        if let Some(mut entry) = found.clone().filter(|entry| is_of(entry, stake)) {
            entry.record.token = token;
            if stake.attempt != stake.owner && stake.name.starts_with("l:") {
                entry.attempt = stake.attempt;
            }
            let sole_keeper = stake.attempt == stake.owner && entry.attempt == stake.owner;
            if stake.kind == Kind::Renewed || (!confirms && (sole_keeper || expires_at > entry.record.expires_at)) {
                (entry.record.expires_at, entry.record.length) = (expires_at, stake.length);
            }
            return Outcome::Yours(self.save(&stake.name, entry));
        }
        let record = found.as_ref().map(|entry| &entry.record);
        let restores = !confirms && self.model.held_back && record.is_none_or(|record| record.token < token);
        let free = record.is_none_or(|record| {
            record.state == State::Reserved || record.free_at(self.model.longest) <= self.proven_now
        });
        match found {
            _ if restores || (mode == KeepMode::Join && self.may_grant && free) => {
                self.replace(stake, token, expires_at)
            }
            Some(entry) if self.is_live(&entry) => Outcome::Taken(entry.record),
            _ if mode == KeepMode::Join => Outcome::Unsure,
            _ => Outcome::Gone,
        }
    }

    fn release(&mut self, name: &Name, attempt: u64, ticket: u64, quiet: bool) -> Outcome {
        match self.load(name) {
            Some(entry) if entry.attempt == attempt => {
                let announce = !quiet && (entry.wanted || &**name == LEADER);
                self.free(name, entry, announce);
            }
            Some(entry) if ticket == 0 || entry.record.next != ticket => {}
            Some(entry) if entry.record.state == State::Reserved => self.free(name, entry, true),
            Some(mut entry) => {
                entry.record.next = 0;
                self.save(name, entry);
            }
            None => {}
        }
        Outcome::Done
    }

    fn extend(&mut self, name: &Name, token: u64, length: u64, attempt: u64, ours: bool) -> Outcome {
        if self.model.held_back && !ours {
            return Outcome::Unsure;
        }
        match self.load(name) {
            Some(mut entry)
                if self.is_live(&entry) && entry.record.token == token && entry.record.state != State::Revoked =>
            {
                if entry.record.state == State::Held(Kind::Renewed) {
                    return Outcome::Taken(entry.record);
                }
                (entry.attempt, entry.record.length) =
                    (attempt, if length == 0 { entry.record.length } else { length });
                entry.record.expires_at = self.now + entry.record.length;
                Outcome::Yours(self.save(name, entry))
            }
            found => self.absent(found, token),
        }
    }

    fn revoke(&mut self, name: &Name, token: u64, ours: bool) -> Outcome {
        let mut name = name.clone();
        if name.starts_with("c:") && !name.contains('\t') {
            let prefix = format!("{name}\t");
            let claim = self
                .model
                .entries
                .iter()
                .find(|(other, entry)| other.starts_with(&prefix) && entry.record.token == token);
            name = claim.map(|(name, _)| name.clone()).unwrap_or_default();
        }
        match self.load(&name) {
            Some(mut entry) if self.is_live(&entry) && entry.record.token == token => {
                if !ours && matches!(entry.record.state, State::Held(Kind::Renewed) | State::Revoked) {
                    entry.record.state = State::Revoked;
                    self.save(&name, entry);
                } else {
                    let announce = entry.wanted || !ours;
                    self.free(&name, entry, announce);
                }
                Outcome::Done
            }
            found => Some(self.absent(found, token))
                .filter(|outcome| !ours || *outcome == Outcome::Gone)
                .unwrap_or(Outcome::Done),
        }
    }

    fn note(&mut self, name: &Name, version: u64, text: &Name) -> Outcome {
        if !text.is_empty() && self.model.notes.get(name).is_none_or(|(had, _)| version > *had) {
            self.model.notes.insert(name.clone(), (version, text.clone()));
            self.notices.push(Notice::Noted { name: name.clone() });
        }
        let (had, had_text) = self.model.notes.get(name).cloned().unwrap_or_default();
        let lacks = had > version || (had == version && !text.is_empty() && *text != had_text);
        Outcome::Note { version: had, text: if lacks { had_text } else { Name::default() } }
    }
}

fn is_of(entry: &Entry, stake: &Stake) -> bool {
    entry.record.owner == stake.owner && entry.record.state == State::Held(stake.kind)
}
