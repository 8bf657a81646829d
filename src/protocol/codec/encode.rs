//! A request, as the arguments that the script's `read_request` and `run_ops` take.

use redis::Cmd;

use super::SEVERAL_WRITERS;
use crate::protocol::ids::Owner;
use crate::protocol::script::{HASH, SOURCE};
use crate::protocol::time::micros;
use crate::protocol::wire::{
    Announce, Attempt, EpochEvidence, Kind, Membership, Op, Priority, Request, Source, Wait, WriteBacks, Writer,
    semaphore_of,
};

/// What the connection, rather than the rules, knows. Rule 3.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub key: &'a str,
    pub holder: &'a str,
    /// The server's ids from `INFO`. Empty without them.
    pub server_id: &'a str,
    /// `server_id` was read just now, so it may replace the stored one.
    pub server_id_is_fresh: bool,
    /// Nothing shows this to be the server that the agent used before.
    pub unproven: bool,
    /// The server's process has one fingerprint, so the script may take a change for another server.
    pub by_fingerprint: bool,
    /// Sentinel raises it at each failover.
    pub config_epoch: Option<u64>,
}

/// `with_source` sends the script itself, for a server that lacks it.
pub fn command(context: Context<'_>, request: &Request, with_source: bool) -> Cmd {
    let mut command = Cmd::with_capacity(31 + 10 * request.ops.len(), 480 + 128 * request.ops.len());
    command.arg(if with_source { ["EVAL", &SOURCE] } else { ["EVALSHA", &HASH] }.as_slice()).arg(1).arg(context.key);
    command.arg(context.server_id).arg(context.server_id_is_fresh).arg(context.unproven).arg(context.by_fingerprint);
    push_evidence(&mut command, &request.evidence);
    command.arg(request.next_epoch.0).arg(request.agent.0).arg(context.holder).arg(micros(request.lease));
    command.arg(request.highest_token.map_or(0, |token| token.0)).arg(&*request.observed);
    command.arg(match request.write_backs {
        WriteBacks::None => "none",
        WriteBacks::IfNeeded => "if needed",
        WriteBacks::Pending => "pending",
    });
    match &request.membership {
        Membership::Untouched => command.arg("").arg(""),
        Membership::Renew(description) => command.arg("renew").arg(&**description),
        Membership::Announce(description) => command.arg("announce").arg(&**description),
        Membership::Leave => command.arg("leave").arg(""),
    };
    command.arg(request.sweep).arg(request.capacity).arg(request.tokens.offset).arg(request.tokens.step);
    command.arg(context.config_epoch.unwrap_or(0));
    for op in &request.ops {
        push_op(&mut command, op);
    }
    command
}

fn push_evidence(command: &mut Cmd, evidence: &EpochEvidence) {
    let retired: String = evidence.retired_epochs.iter().map(|epoch| format!(" {epoch} ")).collect();
    command.arg(evidence.epoch.map_or(0, |epoch| epoch.0)).arg(retired);
    command.arg(micros(evidence.longest)).arg(micros(evidence.waited));
    command.arg(evidence.token_ceiling.map_or(0, |token| token.0));
    for time in [evidence.last_seen, evidence.trusted_for_longest, evidence.trusted_for_lease, evidence.not_after] {
        command.arg(time.map_or(0, |time| time.0));
    }
}

fn push_op(command: &mut Cmd, op: &Op) {
    if op.lease().is_some_and(|name| semaphore_of(name).is_some()) {
        command.arg("semaphore");
    }
    match op {
        Op::Acquire { attempt, wait, age } => {
            let ticket = if let Wait::InLine(ticket) = wait { ticket.0 } else { 0 };
            push_attempt(command, "acquire", attempt).arg(ticket).arg(*wait != Wait::No).arg(micros(*age))
        }
        Op::Confirm { attempt, token } => push_attempt(command, "confirm", attempt).arg(token.0),
        Op::Renew { attempt, token, joins } => push_attempt(command, "renew", attempt).arg(token.0).arg(joins),
        Op::Restore { name, lease, left, source } => {
            command.arg("restore").arg(&**name).arg(state(lease.kind)).arg(lease.token.0).arg(micros(lease.length));
            command.arg(lease.owner.0).arg(writer(lease.writer, lease.owner));
            command.arg(lease.holder.as_deref().unwrap_or_default()).arg(micros(*left)).arg(match source {
                Source::Own => "own",
                Source::Joining => "joining",
                Source::Copy => "copy",
            })
        }
        Op::Bury(tombstone) => {
            command.arg("bury").arg(&*tombstone.name).arg(tombstone.owner.0);
            command.arg(tombstone.token.0).arg(micros(tombstone.left))
        }
        Op::Release { name, owner, ticket, announce, fixed_length } => {
            command.arg("release").arg(&**name).arg(owner.0).arg(ticket.map_or(0, |ticket| ticket.0));
            command.arg(fixed_length.map_or(0, micros)).arg(match announce {
                Announce::Never => "never",
                Announce::IfAwaited => "if awaited",
                Announce::Always => "always",
            })
        }
        Op::Extend { name, token, length, id, own } => {
            command.arg("extend").arg(&**name).arg(token.0).arg(length.map_or(0, micros)).arg(id.0);
            command.arg(own.is_some()).arg(own.map_or(SEVERAL_WRITERS, |own| writer(own.writer, own.owner)))
        }
        Op::Revoke { name, token, own } => {
            command.arg("revoke").arg(&**name).arg(token.0);
            match own {
                Some(own) => command.arg(own.owner.0).arg(own.fixed_length.map_or(0, micros)),
                None => command.arg("").arg(0),
            }
        }
        Op::Peek { name } => command.arg("peek").arg(&**name),
        Op::Nominate { name, nominee } => {
            command.arg("nominate").arg(&**name).arg(nominee.as_deref().unwrap_or_default())
        }
        Op::Register { name, version, text } => {
            command.arg("register").arg(&**name).arg(format!("{version:020}")).arg(text.as_deref().unwrap_or_default())
        }
        Op::Scan { cursor } => command.arg("scan").arg(cursor.0),
        Op::Follow { page } => command.arg("follow").arg(page.0),
        Op::List { range, cursor } => {
            command.arg("list").arg(&*range.prefix).arg(&*range.after);
            command.arg(range.before.as_deref().unwrap_or_default()).arg(cursor.0)
        }
        Op::Members => command.arg("members"),
        Op::Rank { successors } => {
            command.arg("rank").arg(successors.iter().fold(String::from(","), |list, agent| format!("{list}{agent},")))
        }
    };
}

fn push_attempt<'a>(command: &'a mut Cmd, op: &str, attempt: &Attempt) -> &'a mut Cmd {
    command.arg(op).arg(&*attempt.name).arg(state(attempt.kind)).arg(micros(attempt.length)).arg(attempt.owner.0);
    command.arg(match attempt.priority {
        Priority::First => "first",
        Priority::High => "high",
        Priority::Normal => "normal",
        Priority::Bulk => "bulk",
    })
}

fn state(kind: Kind) -> &'static str {
    match kind {
        Kind::Renewed => "r",
        Kind::Fixed => "f",
        Kind::Paced => "p",
    }
}

/// The stored format names a grant by its owner.
fn writer(writer: Writer, owner: Owner) -> u64 {
    match writer {
        Writer::Grant => owner.0,
        Writer::Extension(id) => id.0,
        Writer::Several => SEVERAL_WRITERS,
    }
}
