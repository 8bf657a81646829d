//! What the script returns and publishes.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use redis::Value;

use super::SEVERAL_WRITERS;
use crate::protocol::ids::{AgentId, ExtensionId, Owner, Page, Ticket, Token};
use crate::protocol::time::ServerTime;
use crate::protocol::wire::{
    Copied, Cursor, Hint, HoldBack, Kind, Listed, Name, Op, Outcome, Permit, Record, Reply, Request, Roster, State,
    Survey, Tombstone, Writer, semaphore_of,
};

/// The answer is not one that the script gives to that request.
#[derive(Debug)]
pub struct Garbled;

/// `None` if the script did nothing, because it has another server id and the one given was not fresh.
pub fn reply(value: &Value, request: &Request) -> Result<Option<Reply>, Garbled> {
    let reply = match value {
        Value::Int(0) => return Ok(None),
        Value::Array(values) => read_reply(values).ok_or(Garbled)?,
        _ => return Err(Garbled),
    };
    let all_fit = request.ops.iter().zip(&reply.outcomes).all(|(op, outcome)| fits(op, outcome));
    if all_fit && reply.outcomes.len() == request.ops.len() { Ok(Some(reply)) } else { Err(Garbled) }
}

/// The client treats any other pair as impossible, so a server must not be able to hand it one.
fn fits(op: &Op, outcome: &Outcome) -> bool {
    use Outcome::{Buried, Copied, Done, Full, Gone, Listed, Members, Permit, Register, Survey, Taken, Unsure, Yours};
    match op {
        Op::Acquire { attempt, .. } => match (outcome, semaphore_of(&attempt.name)) {
            (Survey(survey), Some((_, limit))) => {
                let is_whole = survey.owners.len() == usize::from(limit.get());
                is_whole && survey.offer.as_ref().is_none_or(|(permit, _)| permit.limit == limit)
            }
            (Yours(_), None) | (Taken(_) | Unsure | Full, _) => true,
            _ => false,
        },
        Op::Confirm { .. } | Op::Renew { .. } => matches!(outcome, Yours(_) | Taken(_) | Unsure | Gone),
        Op::Extend { .. } => matches!(outcome, Yours(_) | Permit(..) | Taken(_) | Unsure | Gone),
        Op::List { .. } => matches!(outcome, Listed(_) | Unsure),
        Op::Restore { .. } | Op::Nominate { .. } => matches!(outcome, Done | Unsure | Gone),
        Op::Bury(_) => matches!(outcome, Buried(_)),
        Op::Release { .. } => matches!(outcome, Done | Buried(_)),
        Op::Revoke { .. } => matches!(outcome, Done | Buried(_) | Unsure | Gone),
        Op::Peek { .. } => matches!(outcome, Taken(_) | Unsure | Gone),
        Op::Register { .. } => matches!(outcome, Register { .. }),
        Op::Scan { .. } | Op::Follow { .. } => matches!(outcome, Copied(_) | Gone),
        Op::Members => matches!(outcome, Members(_)),
        Op::Rank { .. } => matches!(outcome, Done),
    }
}

fn read_reply(values: &[Value]) -> Option<Reply> {
    let [now, epoch, held_back, cause, longest, token, journal, version, count, successors, observed, outcomes] =
        values
    else {
        return None;
    };
    Some(Reply {
        now: ServerTime(number(now)?),
        epoch: text(epoch)?.parse().ok()?,
        hold_back: if number(held_back)? == 1 { Some(hold_back(&text(cause)?)) } else { None },
        longest: Duration::from_micros(number(longest)?),
        highest_token: Token(number(token)?),
        roster: Roster {
            version: number(version)?,
            count: number(count)? as u32,
            successors: agents(&text(successors)?),
        },
        journal: nonzero(number(journal)?).map(Page),
        observed: record(&text(observed)?),
        outcomes: list(outcomes, outcome)?,
    })
}

fn number(value: &Value) -> Option<u64> {
    match value {
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    }
}

/// Garbage in a holder's name or a register must not cost the whole reply.
fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::BulkString(bytes) => Some(String::from_utf8_lossy(bytes)),
        _ => None,
    }
}

fn list<T>(value: &Value, item: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_sequence()?.iter().map(item).collect()
}

fn nonzero(number: u64) -> Option<u64> {
    (number != 0).then_some(number)
}

fn nonempty(text: &str) -> Option<Name> {
    (!text.is_empty()).then(|| text.into())
}

/// Text with tabs between its parts.
struct Parts<'a>(&'a str);

impl<'a> Parts<'a> {
    fn text(&mut self) -> &'a str {
        let (part, rest) = self.0.split_once('\t').unwrap_or((self.0, ""));
        self.0 = rest;
        part
    }

    fn parse<T: FromStr>(&mut self) -> Option<T> {
        self.text().parse().ok()
    }

    /// The last part, which may hold tabs of its own.
    fn rest(self) -> &'a str {
        self.0
    }
}

fn hold_back(text: &str) -> HoldBack {
    let mut parts = Parts(text);
    match parts.text() {
        "missing" => HoldBack::Missing,
        "server" => HoldBack::OtherServer,
        "unproven" => HoldBack::Unproven,
        "clock" => HoldBack::ClockWentBack,
        "rollback" => HoldBack::RolledBack,
        "retired" => HoldBack::Retired,
        "unreadable" => HoldBack::Unreadable { field: parts.rest().into() },
        _ => HoldBack::Unknown,
    }
}

fn agents(text: &str) -> Vec<AgentId> {
    text.split(',').filter_map(|agent| agent.parse().ok()).collect()
}

fn outcome(value: &Value) -> Option<Outcome> {
    if let Value::Array(values) = value {
        return listed(values).map(Outcome::Listed).or_else(|| Some(Outcome::Copied(Box::new(copied(values)?))));
    }
    Some(match text(value)?.split_at_checked(1)? {
        ("Y", rest) => Outcome::Yours(record(rest)?),
        ("P", rest) => permit(rest).map(|(permit, record)| Outcome::Permit(permit, record))?,
        ("S", rest) => Outcome::Survey(Box::new(survey(rest)?)),
        ("T", rest) => Outcome::Taken(record(rest)?),
        ("G", _) => Outcome::Gone,
        ("U", _) => Outcome::Unsure,
        ("F", _) => Outcome::Full,
        ("D", _) => Outcome::Done,
        ("B", rest) => Outcome::Buried(tombstone(rest)?),
        ("M", rest) => Outcome::Members(rest.lines().filter_map(member).collect()),
        ("N", rest) => {
            let mut parts = Parts(rest);
            Outcome::Register { version: parts.parse()?, text: nonempty(parts.rest()) }
        }
        _ => return None,
    })
}

fn permit(text: &str) -> Option<(Permit, Record)> {
    let mut parts = Parts(text);
    let permit = Permit { limit: parts.parse()?, number: parts.parse()? };
    (1..=permit.limit.get()).contains(&permit.number).then_some((permit, record(parts.rest())?))
}

fn survey(text: &str) -> Option<Survey> {
    let (owners, rest) = text.split_once('\n')?;
    let (first_to_end, offer) = rest.rsplit_once('\n')?;
    let owners = owners.split(',').map(|owner| Some(nonzero(owner.parse().ok()?).map(Owner)));
    Some(Survey { owners: owners.collect::<Option<_>>()?, first_to_end: record(first_to_end), offer: permit(offer) })
}

fn member(line: &str) -> Option<(AgentId, Name)> {
    let mut parts = Parts(line);
    Some((parts.parse()?, parts.rest().into()))
}

fn named_records(values: &Value) -> Option<Vec<(Name, Record)>> {
    let lease = |[name, value]: &[Value; 2]| Some((text(name)?.into(), record(&text(value)?)?));
    values.as_sequence()?.as_chunks().0.iter().map(lease).collect()
}

fn listed(values: &[Value]) -> Option<Listed> {
    let [epoch, cursor, leases] = values else { return None };
    let (epoch, cursor) = (text(epoch)?.parse().ok()?, Cursor(text(cursor)?.parse().ok()?));
    Some(Listed { epoch, cursor, leases: named_records(leases)? })
}

fn copied(values: &[Value]) -> Option<Copied> {
    let [page, cursor, is_complete, leases, tombstones, over] = values else { return None };
    Some(Copied {
        page: Page(number(page)?),
        cursor: Cursor(text(cursor)?.parse().ok()?),
        is_complete: number(is_complete)? == 1,
        leases: named_records(leases)?,
        tombstones: list(tombstones, |value| tombstone(&text(value)?))?,
        over: list(over, |name| text(name).map(Name::from))?,
    })
}

fn tombstone(text: &str) -> Option<Tombstone> {
    let mut parts = Parts(text);
    let (owner, token, left) = (parts.parse()?, parts.parse()?, Duration::from_micros(parts.parse()?));
    Some(Tombstone { owner, token, left, name: parts.rest().into() })
}

fn record(text: &str) -> Option<Record> {
    let mut parts = Parts(text);
    let state = match parts.text() {
        "r" => State::Held(Kind::Renewed),
        "f" => State::Held(Kind::Fixed),
        "p" => State::Held(Kind::Paced),
        "x" => State::Revoked,
        "v" => State::Reserved,
        _ => return None,
    };
    let (token, expires_at, length) =
        (parts.parse()?, ServerTime(parts.parse()?), Duration::from_micros(parts.parse()?));
    let owner: Owner = parts.parse()?;
    let writer = match parts.parse()? {
        SEVERAL_WRITERS => Writer::Several,
        id if id == owner.0 => Writer::Grant,
        id => Writer::Extension(ExtensionId(id)),
    };
    let _is_awaited = parts.text();
    let next = nonzero(parts.parse()?).map(Ticket);
    let (holder, nominee) = (parts.text().into(), nonempty(parts.text()));
    Some(Record { state, token, expires_at, length, owner, writer, next, holder, nominee })
}

pub fn hint(message: &Value) -> Option<Hint> {
    Some(match text(message)?.split_at_checked(1)? {
        ("F", rest) => {
            let mut parts = Parts(rest);
            Hint::Freed { token: parts.parse()?, owner: parts.parse()?, name: parts.rest().into() }
        }
        ("N", name) => Hint::RegisterChanged { name: name.into() },
        ("R", successors) => Hint::Ranked { successors: agents(successors) },
        _ => Hint::Changed,
    })
}
