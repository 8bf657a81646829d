//! Random calls get the same replies and hints from the store in memory as from a real server.

use std::collections::HashSet;
use std::mem::discriminant;

use fastrand::Rng;
use tenure::memory::{Host, Store};
use tenure::protocol::codec::{self, Context};
use tenure::protocol::wire::*;
use tenure::protocol::{AgentId, Epoch, ExtensionId, Owner, Page, ServerTime, Ticket, Token, script};

use crate::setup::pick;
use crate::support::redis::Redis;
use crate::workload::limit;
use crate::world::{LEADER, span};

const NAMES: [&str; 4] = [LEADER, "l:a", "c:job\tkey\t1", "c:job\tevery"];
const SECOND: u64 = 1_000_000;

/// Owners and tokens come from small sets, so that ops often meet.
fn op(rng: &mut Rng, tokens: &[Token], last_page: Page) -> Op {
    let place = pick(rng, &[0, 1, 1, 1, 2, 3]);
    // The lock is also a semaphore, under either of two limits.
    let permit = Permit { limit: limit(rng.u16(2..4).min(rng.u16(2..4))), number: rng.u16(1..3) };
    let lock = if rng.u8(..3) == 0 { NAMES[1].into() } else { permit.name(NAMES[1]) };
    let name = if place == 1 { lock.clone() } else { Name::from(NAMES[place]) };
    let kind = [Kind::Renewed, pick(rng, &[Kind::Renewed, Kind::Fixed]), Kind::Fixed, Kind::Paced][place];
    let priority = [Priority::First, Priority::Normal, Priority::Bulk, Priority::High][place];
    let (length, left) = (span(pick(rng, &[SECOND, 3 * SECOND])), span(rng.u64(..4 * SECOND)));
    let (owner, id, ticket) = (Owner(rng.u64(1..4)), ExtensionId(rng.u64(4..6)), Ticket(rng.u64(1..4)));
    let token = pick(rng, &tokens[tokens.len().saturating_sub(4)..]);
    let writer = pick(rng, &[Writer::Grant, Writer::Extension(id), Writer::Several]);
    let fixed_length = (kind != Kind::Renewed).then_some(length);
    let own = rng.bool().then_some(Ownership { owner, writer, fixed_length });
    let attempt = Attempt { name: name.clone(), kind, length, owner, priority };
    match rng.u8(..20) {
        0..=3 => Op::Acquire { attempt, wait: pick(rng, &[Wait::No, Wait::Race, Wait::InLine(ticket)]), age: left },
        4 => Op::Confirm { attempt, token },
        5 | 6 if kind == Kind::Renewed => Op::Renew { attempt, token, joins: rng.bool() },
        5 | 6 => {
            let lease = FixedLease { kind, token, length, owner, writer, holder: None };
            Op::Restore { name, lease, left, source: pick(rng, &[Source::Own, Source::Joining, Source::Copy]) }
        }
        7 | 8 => {
            let announce = pick(rng, &[Announce::Never, Announce::IfAwaited, Announce::Always]);
            Op::Release { name, owner, ticket: rng.bool().then_some(ticket), announce, fixed_length }
        }
        9 => Op::Extend { name: lock, token, length: rng.bool().then_some(length), id, own },
        10 => Op::Revoke { name: if place > 1 { "c:job".into() } else { name }, token, own },
        11 => Op::Peek { name },
        12 => Op::Nominate { name, nominee: rng.bool().then(|| "pod-1".into()) },
        13 => Op::Bury(Tombstone { name, owner, token, left }),
        14 => Op::Scan { cursor: Cursor::default() },
        15 => Op::Follow { page: Page(last_page.0.saturating_sub(rng.u64(..4))) },
        16 => Op::Members,
        17 => Op::Rank { successors: (1..rng.u64(1..4)).map(AgentId).collect() },
        18 => {
            let range = NameRange { prefix: "l:".into(), after: "l:".into(), before: rng.bool().then_some(lock) };
            Op::List { range, cursor: Cursor::default() }
        }
        _ => {
            let text = pick(rng, &[None, Some("one"), Some("two")]).map(Name::from);
            Op::Register { name, version: (1 << 55) + rng.u64(..6), text }
        }
    }
}

fn request(rng: &mut Rng, last: Option<&Reply>, now: u64, tokens: &[Token]) -> Request {
    let epoch = last.map(|reply| reply.epoch);
    let mut rarely = || rng.u8(..25) == 0;
    let (forgot, retires, rolled_back, late, leaves) = (rarely(), rarely(), rarely(), rarely(), rarely());
    let mut trusted = || pick(rng, &[None, Some(now - SECOND), Some(now), Some(now + SECOND)]).map(ServerTime);
    let evidence = EpochEvidence {
        trusted_for_longest: trusted(),
        trusted_for_lease: trusted(),
        epoch: epoch.filter(|_| !forgot),
        retired_epochs: [Epoch(7)].into_iter().chain(epoch.filter(|_| retires)).collect(),
        last_seen: last.map(|reply| reply.now + span(rolled_back.into())),
        longest: span(rng.u64(..3 * SECOND)),
        token_ceiling: Some(Token(now + rng.u64(..6 * SECOND))),
        waited: span(rng.u64(..6 * SECOND)),
        not_after: Some(ServerTime(now - u64::from(late))),
    };
    let last_page = last.and_then(|reply| reply.journal).unwrap_or(Page(0));
    let memberships = [Membership::Untouched, Membership::Renew("{}".into()), Membership::Announce("{}".into())];
    Request {
        evidence,
        next_epoch: Epoch(rng.u64(1..)),
        agent: AgentId(rng.u64(1..4)),
        lease: span(pick(rng, &[SECOND, SECOND, 2 * SECOND])),
        highest_token: Some(pick(rng, tokens)),
        tokens: TokenSeries { offset: rng.u64(..3), step: 3 },
        observed: LEADER.into(),
        write_backs: pick(rng, &[WriteBacks::None, WriteBacks::None, WriteBacks::IfNeeded, WriteBacks::Pending]),
        membership: if leaves { Membership::Leave } else { rng.choice(memberships).unwrap() },
        sweep: pick(rng, &[0, 0, 1_000]),
        capacity: CAPACITY,
        ops: (0..rng.u8(..5)).map(|_| op(rng, tokens, last_page)).collect(),
    }
}

/// Each server scans in an order of its own.
fn sorted(mut reply: Reply) -> Reply {
    for outcome in &mut reply.outcomes {
        if let Outcome::Copied(read) = outcome {
            read.leases.sort_by(|one, other| one.0.cmp(&other.0));
            read.tombstones.sort_by_key(|tombstone| (tombstone.owner, tombstone.name.clone()));
            read.over.sort();
        } else if let Outcome::Listed(listed) = outcome {
            listed.leases.sort_by(|one, other| one.0.cmp(&other.0));
        }
    }
    reply
}

#[test]
fn the_store_answers_as_a_real_server_does() {
    let redis = Redis::start();
    let (mut connection, mut listener) = (redis.connect().unwrap(), redis.connect().unwrap());
    let mut published = listener.as_pubsub();
    published.subscribe("key").unwrap();
    // The script is unchanged, but for being told the time.
    let source = script::SOURCE.replace("redis.call('TIME')", "{ 0, redis.call('GET', 'now') }");
    let hash: String = redis.try_run(&["SCRIPT", "LOAD", &source]).unwrap();
    let mut kinds = HashSet::new();
    for seed in 0..200 {
        redis.run("DEL key");
        let (mut rng, mut store, mut last) = (Rng::with_seed(seed), Store::default(), None);
        let (mut now, mut tokens, mut server_id) = (1_800_000_000 * SECOND, vec![Token(2)], "a");
        for step in 0..60 {
            now =
                now + rng.u64(..SECOND / 2) - pick(&mut rng, &[[0; 30].as_slice(), &[SECOND / 4, 5 * SECOND]].concat());
            server_id = pick(&mut rng, &[[server_id; 50].as_slice(), &["a", "b", ""]].concat());
            let context = Context {
                key: "key",
                holder: "pod-0",
                server_id,
                server_id_is_fresh: true,
                unproven: rng.u8(..60) == 0,
                config_epoch: None,
                by_fingerprint: false,
            };
            let request = request(&mut rng, last.as_ref(), now, &tokens);
            let mut call = redis::cmd("EVALSHA");
            call.arg(&hash);
            for arg in codec::command(context, &request, false).args_iter().skip(2) {
                let redis::Arg::Simple(bytes) = arg else { unreachable!() };
                call.arg(bytes);
            }
            let mut pipeline = redis::pipe();
            pipeline.set("now", now).ignore().add_command(call).publish("key", "end").ignore();
            let (value,): (redis::Value,) = pipeline.query(&mut connection).unwrap();
            let messages = std::iter::repeat_with(|| published.get_message().unwrap().get_payload_bytes().to_vec());
            let hints: Vec<Hint> = messages
                .take_while(|message| message != b"end")
                .map(|message| codec::hint(&redis::Value::BulkString(message)).unwrap())
                .collect();

            let (reply, expected_hints) = store.call(context, &request, Host { now, fingerprint: 0 });
            let expected = (sorted(reply.unwrap()), expected_hints);
            assert_eq!(
                (sorted(codec::reply(&value, &request).unwrap().unwrap()), hints),
                expected,
                "seed {seed}, step {step}: {request:#?}"
            );
            for (op, outcome) in request.ops.iter().zip(&expected.0.outcomes) {
                kinds.insert((discriminant(op), discriminant(outcome)));
                match (op, outcome) {
                    (Op::Acquire { .. }, Outcome::Yours(record)) => tokens.push(record.token),
                    (_, Outcome::Survey(survey)) => tokens.extend(survey.offer.iter().map(|(_, record)| record.token)),
                    _ => {}
                }
            }
            last = Some(expected.0);
        }
    }
    assert_eq!(kinds.len(), 41, "every op must have met each of its outcomes");
}
