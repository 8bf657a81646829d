//! The arguments and answers of `lease.lua`.

use std::borrow::Cow;
use std::sync::LazyLock;

use redis::{Cmd, Value};

use super::wire::{
    Attempt, Copied, Hint, HoldBack, Kind, Op, Outcome, Priority, Record, Reply, Request, Source, State, Tombstone,
};

/// As in the script.
pub const SQUADS: u8 = 16;
const SHARED: u64 = 0;

pub const SOURCE: &str = include_str!("lease.lua");
static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());

/// What the connection, rather than the rules, knows.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub key: &'a str,
    pub holder: &'a str,
    /// Names the server's history. Empty without `INFO`.
    pub history: &'a str,
    /// `history` was read just now, so it may replace the stored mark.
    pub history_is_fresh: bool,
    /// Nothing shows this to be the server that the agent used before.
    pub unproven: bool,
    /// The server's process has one fingerprint, so the script may take a change for another server.
    pub by_fingerprint: bool,
}

/// `with_source` sends the script itself, for a server that lacks it.
pub fn command(context: Context<'_>, request: &Request, with_source: bool) -> Cmd {
    let memory = &request.memory;
    let retired_epochs: String = memory.retired_epochs.iter().map(|epoch| format!(" {epoch} ")).collect();
    let mut command = Cmd::with_capacity(26 + 10 * request.ops.len(), 320 + 128 * request.ops.len());
    command.arg(if with_source { ["EVAL", SOURCE] } else { ["EVALSHA", &HASH] }.as_slice()).arg(1).arg(context.key);
    command.arg(context.history).arg(context.history_is_fresh).arg(context.unproven).arg(context.by_fingerprint);
    command.arg(context.holder);
    command.arg(request.nonce).arg(memory.epoch).arg(retired_epochs);
    command.arg(memory.last_seen).arg(memory.longest).arg(memory.token_ceiling);
    command.arg(memory.waited).arg(memory.trusted_now).arg(memory.not_after);
    command
        .arg(request.lease)
        .arg(request.highest_token)
        .arg(request.restoring)
        .arg(request.sweep)
        .arg(request.capacity);
    command.arg(request.agent).arg(request.has_fixed).arg(request.leaving).arg(memory.trusted_for_lease);
    for op in &request.ops {
        push_op(&mut command, op);
    }
    command
}

fn push_op(command: &mut Cmd, op: &Op) {
    match op {
        Op::Acquire { attempt, waits, ticket, age } => {
            staked(command, "acquire", attempt).arg(ticket).arg(waits).arg(age)
        }
        Op::Confirm { attempt, token } => staked(command, "confirm", attempt).arg(token),
        Op::Renew { attempt, token, joins } => staked(command, "renew", attempt).arg(token).arg(joins),
        Op::Restore(lease) => {
            let source = match lease.source {
                Source::Own => "own",
                Source::Joining => "joining",
                Source::Copy => "copy",
            };
            command.arg("restore").arg(&*lease.name).arg(letter(lease.kind)).arg(lease.token).arg(lease.length);
            command.arg(lease.owner).arg(lease.attempt.unwrap_or(SHARED));
            command.arg(lease.holder.as_deref().unwrap_or_default()).arg(lease.left).arg(source)
        }
        Op::Bury(Tombstone { name, owner, token, left }) => {
            command.arg("bury").arg(&**name).arg(owner).arg(token).arg(left)
        }
        Op::Scan { cursor } => command.arg("scan").arg(cursor),
        Op::Follow { page } => command.arg("follow").arg(page),
        Op::Release { name, owner, ticket, quiet, length } => {
            command.arg("release").arg(&**name).arg(owner).arg(ticket).arg(quiet).arg(length.unwrap_or(0))
        }
        Op::Extend { name, token, length, attempt, own } => {
            command.arg("extend").arg(&**name).arg(token).arg(length).arg(attempt);
            command.arg(own.is_some()).arg(own.and_then(|own| own.attempt).unwrap_or(SHARED))
        }
        Op::Revoke { name, token, own } => {
            command.arg("revoke").arg(&**name).arg(token);
            match own {
                Some(own) => command.arg(own.owner).arg(own.length.unwrap_or(0)),
                None => command.arg("").arg(0),
            }
        }
        Op::Peek { name } => command.arg("peek").arg(&**name),
        Op::Nominate { name, nominee } => command.arg("nominate").arg(&**name).arg(&**nominee),
        Op::Register { name, version, text } => {
            command.arg("note").arg(&**name).arg(format!("{version:020}")).arg(&**text)
        }
    };
}

fn staked<'a>(command: &'a mut Cmd, op: &str, attempt: &Attempt) -> &'a mut Cmd {
    let priority = match attempt.priority {
        Priority::First => "first",
        Priority::High => "high",
        Priority::Normal => "normal",
        Priority::Bulk => "bulk",
    };
    command.arg(op).arg(&*attempt.name).arg(letter(attempt.kind)).arg(attempt.length).arg(attempt.owner).arg(priority)
}

fn letter(kind: Kind) -> &'static str {
    match kind {
        Kind::Renewed => "r",
        Kind::Fixed => "f",
        Kind::Paced => "p",
    }
}

/// The answer is not one that the script gives.
#[derive(Debug)]
pub struct Garbled;

/// `None` if the script did nothing, because its mark differs from a history that was not fresh.
pub fn reply(value: &Value) -> Result<Option<Reply>, Garbled> {
    match value {
        Value::Int(0) => Ok(None),
        Value::Array(values) => read_reply(values).map(Some).ok_or(Garbled),
        _ => Err(Garbled),
    }
}

fn read_reply(values: &[Value]) -> Option<Reply> {
    let [
        Value::Int(now),
        epoch,
        Value::Int(held_back),
        cause,
        Value::Int(longest),
        Value::Int(highest_token),
        Value::Int(crowd),
        Value::Int(journal),
        leader,
        Value::Array(outcomes),
    ] = values
    else {
        return None;
    };
    Some(Reply {
        now: *now as u64,
        epoch: text(epoch)?.parse().ok()?,
        hold_back: (*held_back == 1).then_some(hold_back_cause(&text(cause)?)),
        longest: *longest as u64,
        highest_token: *highest_token as u64,
        crowd: *crowd as u64,
        journal: Some(*journal as u64).filter(|page| *page > 0),
        leader: record(&text(leader)?),
        outcomes: outcomes.iter().map(outcome).collect::<Option<_>>()?,
    })
}

/// Garbage in a holder's name or a note must not cost the whole reply.
fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::BulkString(bytes) => Some(String::from_utf8_lossy(bytes)),
        _ => None,
    }
}

fn hold_back_cause(text: &str) -> HoldBack {
    match text.split_once('\t').unwrap_or((text, "")) {
        ("missing", _) => HoldBack::Missing,
        ("server", _) => HoldBack::OtherServer,
        ("unproven", _) => HoldBack::Unproven,
        ("clock", _) => HoldBack::ClockWentBack,
        ("rollback", _) => HoldBack::RolledBack,
        ("suspect", _) => HoldBack::Suspect,
        ("unreadable", field) => HoldBack::Unreadable { field: field.into() },
        _ => HoldBack::Unknown,
    }
}

fn outcome(value: &Value) -> Option<Outcome> {
    if let Value::Array(values) = value {
        return Some(Outcome::Copied(Box::new(copied(values)?)));
    }
    Some(match text(value)?.split_at_checked(1)? {
        ("Y", rest) => Outcome::Yours(record(rest)?),
        ("T", rest) => Outcome::Taken(record(rest)?),
        ("G", _) => Outcome::Gone,
        ("U", _) => Outcome::Unsure,
        ("F", _) => Outcome::Full,
        ("D", _) => Outcome::Done,
        ("B", rest) => Outcome::Buried(tombstone(rest)?),
        ("N", rest) => {
            let (version, text) = rest.split_once('\t')?;
            Outcome::Register { version: version.parse().ok()?, text: text.into() }
        }
        _ => return None,
    })
}

fn copied(values: &[Value]) -> Option<Copied> {
    let [
        Value::Int(page),
        cursor,
        Value::Int(is_complete),
        Value::Array(leases),
        Value::Array(tombstones),
        Value::Array(over),
    ] = values
    else {
        return None;
    };
    let lease = |[name, value]: &[Value; 2]| Some((text(name)?.into(), record(&text(value)?)?));
    Some(Copied {
        page: *page as u64,
        cursor: text(cursor)?.parse().ok()?,
        is_complete: *is_complete == 1,
        leases: leases.as_chunks().0.iter().map(lease).collect::<Option<_>>()?,
        tombstones: tombstones.iter().map(|value| tombstone(&text(value)?)).collect::<Option<_>>()?,
        over: over.iter().map(|name| text(name).map(Into::into)).collect::<Option<_>>()?,
    })
}

fn tombstone(text: &str) -> Option<Tombstone> {
    let mut parts = text.splitn(4, '\t');
    let mut number = || parts.next()?.parse().ok();
    let (owner, token, left) = (number()?, number()?, number()?);
    Some(Tombstone { owner, token, left, name: parts.next()?.into() })
}

fn record(text: &str) -> Option<Record> {
    let mut fields = text.split('\t');
    let state = match fields.next()? {
        "r" => State::Held(Kind::Renewed),
        "f" => State::Held(Kind::Fixed),
        "p" => State::Held(Kind::Paced),
        "x" => State::Revoked,
        "v" => State::Reserved,
        _ => return None,
    };
    let mut number = |skipped| fields.nth(skipped)?.parse().ok();
    let (token, expires_at, length, owner) = (number(0)?, number(0)?, number(0)?, number(0)?);
    let (attempt, next) = (Some(number(0)?).filter(|attempt| *attempt != SHARED), number(1)?);
    Some(Record {
        state,
        token,
        expires_at,
        length,
        owner,
        attempt,
        next,
        holder: fields.next()?.into(),
        nominee: fields.next()?.into(),
    })
}

pub fn hint(message: &Value) -> Option<Hint> {
    Some(match text(message)?.split_at_checked(1)? {
        ("F", rest) => {
            let (token, rest) = rest.split_once('\t')?;
            let (owner, name) = rest.split_once('\t')?;
            Hint::Freed { name: name.into(), token: token.parse().ok()?, owner: owner.parse().ok()? }
        }
        ("N", name) => Hint::RegisterChanged { name: name.into() },
        _ => Hint::Changed,
    })
}
