//! Random calls get the same replies and notices from the store in memory as from a real server.

use std::collections::HashSet;
use std::mem::discriminant;

use fastrand::Rng;
use tenure::protocol::codec::{self, Context};
use tenure::protocol::wire::{
    Attempt, CAPACITY, EpochEvidence, Hint, Kind, Name, Op, Outcome, Ownership, Priority, Reply, Request, Restoration,
    Source, Tombstone,
};

use crate::setup::pick;
use crate::store::{Host, Store};
use crate::support::redis::Redis;

const NAMES: [&str; 4] = ["leader", "l:a", "c:job\tkey\t1", "c:job\tevery"];
const SECOND: u64 = 1_000_000;

/// Owners and tokens come from small sets, so that ops often meet.
fn op(rng: &mut Rng, tokens: &[u64], page: u64) -> Op {
    let place = rng.usize(..NAMES.len());
    let (name, kind) = (
        Name::from(NAMES[place]),
        [Kind::Renewed, pick(rng, &[Kind::Renewed, Kind::Fixed]), Kind::Fixed, Kind::Paced][place],
    );
    let (length, owner, ticket) = (pick(rng, &[SECOND, 3 * SECOND]), rng.u64(1..4), rng.u64(..4));
    let priority = [Priority::First, Priority::Normal, Priority::Bulk, Priority::High][place];
    let tried = Attempt { name: name.clone(), kind, length, owner, priority };
    let token = pick(rng, &tokens[tokens.len().saturating_sub(4)..]);
    let (attempt, left) = (rng.bool().then(|| rng.u64(1..4)), rng.u64(..4 * SECOND));
    let fixed = (kind != Kind::Renewed).then_some(length);
    let own = rng.bool().then_some(Ownership { owner, attempt, length: fixed });
    match rng.u8(..17) {
        0..=3 => Op::Acquire { attempt: tried, waits: rng.bool(), ticket, age: left },
        4 => Op::Confirm { attempt: tried, token },
        5 | 6 if kind == Kind::Renewed => Op::Renew { attempt: tried, token, joins: rng.bool() },
        5 | 6 => {
            let (holder, source) = (None, pick(rng, &[Source::Own, Source::Joining, Source::Copy]));
            Op::Restore(Box::new(Restoration { name, kind, token, length, owner, attempt, holder, left, source }))
        }
        7 | 8 => Op::Release { name, owner, ticket, quiet: rng.bool(), length: fixed },
        9 => Op::Extend { name: NAMES[1].into(), token, length: pick(rng, &[0, length]), attempt: rng.u64(1..4), own },
        10 => Op::Revoke { name: if place > 1 { "c:job".into() } else { name }, token, own },
        13 => Op::Bury(Tombstone { name, owner, token, left }),
        14 => Op::Scan { cursor: 0 },
        15 => Op::Follow { page: page.saturating_sub(ticket) },
        11 => Op::Peek { name },
        12 => Op::Nominate { name, nominee: pick(rng, &["", "pod-1"]).into() },
        _ => Op::Register { name, version: (1 << 55) + rng.u64(..6), text: pick(rng, &["", "one", "two"]).into() },
    }
}

fn request(rng: &mut Rng, last: Option<&Reply>, now: u64, tokens: &[u64]) -> Request {
    let epoch = last.map_or(0, |reply| reply.epoch);
    let mut rarely = || rng.u8(..25) == 0;
    let (forgot, suspicious, rolled_back, late, restoring) = (rarely(), rarely(), rarely(), rarely(), rarely());
    let memory = EpochEvidence {
        epoch: if forgot { 0 } else { epoch },
        retired_epochs: if suspicious { vec![7, epoch] } else { vec![epoch / 10] },
        last_seen: last.map_or(0, |reply| reply.now + u64::from(rolled_back)),
        longest: rng.u64(..3 * SECOND),
        token_ceiling: now + rng.u64(..6 * SECOND),
        waited: rng.u64(..6 * SECOND),
        trusted_now: pick(rng, &[0, now - SECOND, now, now + SECOND]),
        trusted_for_lease: pick(rng, &[0, now - SECOND, now]),
        not_after: now - u64::from(late),
    };
    let (lease, sweep) = (pick(rng, &[SECOND, SECOND, 2 * SECOND]), pick(rng, &[0, 0, 1_000]));
    let page = last.and_then(|reply| reply.journal).unwrap_or(0);
    let ops = (0..rng.u8(..5)).map(|_| op(rng, tokens, page)).collect();
    Request {
        memory,
        nonce: rng.u64(1..),
        lease,
        highest_token: pick(rng, tokens),
        restoring,
        agent: rng.u64(1..4),
        has_fixed: rng.bool(),
        leaving: rng.u8(..25) == 0,
        sweep,
        capacity: CAPACITY,
        ops,
    }
}

/// Each server scans in an order of its own.
fn sorted(mut reply: Reply) -> Reply {
    for outcome in &mut reply.outcomes {
        if let Outcome::Copied(read) = outcome {
            read.leases.sort_by(|one, other| one.0.cmp(&other.0));
            read.tombstones.sort_by_key(|tombstone| (tombstone.owner, tombstone.name.clone()));
            read.over.sort();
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
    let source = codec::SOURCE.replace("redis.call('TIME')", "{ 0, redis.call('GET', 'now') }");
    let hash: String = redis.try_run(&["SCRIPT", "LOAD", &source]).unwrap();
    let mut kinds = HashSet::new();
    for seed in 0..100 {
        redis.run("DEL key");
        let (mut rng, mut store, mut last) = (Rng::with_seed(seed), Store::default(), None);
        let (mut now, mut tokens, mut history) = (1_800_000_000 * SECOND, vec![2], "a");
        for step in 0..60 {
            now =
                now + rng.u64(..SECOND / 2) - pick(&mut rng, &[[0; 30].as_slice(), &[SECOND / 4, 5 * SECOND]].concat());
            history = pick(&mut rng, &[[history; 50].as_slice(), &["a", "b", ""]].concat());
            let context = Context {
                key: "key",
                holder: "pod-0",
                history,
                history_is_fresh: true,
                unproven: rng.u8(..60) == 0,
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
            let notices: Vec<Hint> = messages
                .take_while(|message| message != b"end")
                .map(|message| codec::hint(&redis::Value::BulkString(message)).unwrap())
                .collect();

            let (reply, expected_notices) = store.call(context, &request, Host { now, fingerprint: 0 });
            let expected = (sorted(reply.unwrap()), expected_notices);
            assert_eq!(
                (sorted(codec::reply(&value).unwrap().unwrap()), notices),
                expected,
                "seed {seed}, step {step}: {request:#?}"
            );
            for (op, outcome) in request.ops.iter().zip(&expected.0.outcomes) {
                kinds.insert((discriminant(op), discriminant(outcome)));
                if let (Op::Acquire { .. }, Outcome::Yours(record)) = (op, outcome) {
                    tokens.push(record.token);
                }
            }
            last = Some(expected.0);
        }
    }
    assert_eq!(kinds.len(), 35, "every op must have met each of its outcomes");
}
