//! `/once`.

use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{eventually, together, until};

/// All agents ask at once. Returns the one winner's token.
#[track_caller]
pub fn one_wins(agents: &[Agent], line: &str) -> u64 {
    let answers = together(agents, |agent| (agent.id.as_str(), agent.ask(line)));
    let (won, lost): (Vec<_>, Vec<_>) = answers.iter().partition(|(_, answer)| answer.status == 200);
    assert_eq!(won.len(), 1, "{answers:?}");
    assert!(lost.iter().all(|(_, answer)| answer.status == 409 && answer.json["holder"] == won[0].0), "{answers:?}");
    won[0].1.token()
}

/// Its next time is always months away, so every call means one slot.
fn distant_cron() -> String {
    let month = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).month();
    format!("cron=0+0+1+{}+*&tz=Asia/Shanghai", (month + 5) % 12 + 1)
}

#[test]
fn a_slot_stays_claimed_after_its_job_ends_and_its_pod_dies() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 3);
    let line = format!("POST /once/report?{}", distant_cron());
    one_wins(&group, &line);
    group.iter_mut().for_each(Agent::restart);
    let late = group[1].ask(&line);
    assert_eq!(late.status, 409);
    assert!(late.json["slot"].as_str().unwrap().ends_with("T16:00:00Z"));
}

#[test]
fn a_dead_winner_does_not_block_the_next_run() {
    let redis = Redis::start();
    let mut group = Group::behind_relays(&redis, 2);
    let line = "POST /once/tick?cron=*+*+*+*+*+*";
    let first = group[0].ask(line);
    group[0].process.kill();
    let next = eventually("the next slot", || Some(group[1].ask(line)).filter(|answer| answer.status == 200));
    assert!(next.token() > first.token() && next.json["slot"] != first.json["slot"]);
}

#[test]
fn an_interval_job_runs_once_a_period_whatever_the_phases() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 3);
    let mut callers = group.iter().cycle();
    let mut win = || Some(callers.next()?.ask("POST /once/sync?every=500ms")).filter(|answer| answer.status == 200);
    let start = jiff::Timestamp::now().as_microsecond() as u64;
    // A token is Redis's time in microseconds, which makes it an exact record of each grant.
    let tokens: Vec<_> = (0..6).map(|_| eventually("a grant", &mut win).token()).collect();
    for (periods, token) in (0..).zip(&tokens).skip(1) {
        assert!(token - start >= periods * 500_000 - 50_000, "{tokens:?}");
    }
}

#[test]
fn a_changed_period_applies_at_once() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let first = group[0].ask("POST /once/sync?every=24h").token();
    let shortened = || Some(group[1].ask("POST /once/sync?every=4s")).filter(|answer| answer.status == 200);
    assert!(eventually("the shorter period", shortened).token() - first > 3_000_000);
    assert_eq!(group[0].ask("POST /once/sync?every=24h").status, 409);
    group[0].keeps(group.token);
    group[0].keeps(group.token);
    assert_eq!(group[1].ask("POST /once/sync?every=24h").status, 409);
}

#[test]
fn a_run_that_waited_for_redis_does_not_cost_the_next_tick() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    group.relays[1].cut();
    let mut tick = group[1].begin("POST /once/sync?every=1h");
    group[1].ask("GET /healthz");
    let arrived_by = jiff::Timestamp::now().as_microsecond();
    group[0].keeps(group.token);
    group.relays[1].heal();
    let granted_at = tick.receive().unwrap().token() as i64;
    let record: String = redis.get("HGET tenure:{test} c:sync\tevery");
    let rhythm_starts = record.split('\t').nth(2).unwrap().parse::<i64>().unwrap() - 54 * 60_000_000;
    assert!(rhythm_starts - arrived_by < granted_at - rhythm_starts, "it counts from the grant: {record}");
}

#[test]
fn a_key_is_granted_once_until_it_is_given_back_or_forgotten() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 3);
    let token = one_wins(&group, "POST /once/mail?key=42");
    assert_eq!(group[0].ask(&format!("DELETE /once/other?token={token}")).status, 409);
    assert_eq!(Agent::start("stranger", &redis.url()).ask(&format!("DELETE /once/mail?token={token}")).status, 204);
    assert!(one_wins(&group, "POST /once/mail?key=42") > token);
    assert_eq!(group[0].ask(&format!("DELETE /once/mail?token={token}")).status, 409);
    group[0].ask("POST /once/mail?key=brief&keep=500ms").token();
    until("the key to be forgotten", || group[1].ask("POST /once/mail?key=brief").status == 200);
}

#[test]
fn an_idempotency_key_replays_on_its_own_pod_only_and_says_so() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 3);
    let line = format!("POST /once/report?{}", distant_cron());
    let ask = |agent: &Agent, key: &str| agent.ask_with(&line, &format!("Idempotency-Key: {key}\r\n"), "");
    let answers = together(group.iter(), |agent| (agent, ask(agent, "report@2027-01-04")));
    let won: Vec<_> = answers.iter().filter(|(_, answer)| answer.status == 200).collect();
    let [(winner, first)] = won[..] else { panic!("{} pods won", won.len()) };
    assert!(first.json["replayed"].is_null());
    let retried = ask(winner, "report@2027-01-04");
    assert_eq!((retried.token(), &retried.json["slot"]), (first.token(), &first.json["slot"]));
    assert_eq!(retried.json["replayed"], true);
    assert_eq!(ask(winner, "another").status, 409);

    assert_eq!(winner.ask(&format!("DELETE /once/report?token={}", first.token())).status, 204);
    winner.ask(&line).token();
    assert_eq!(ask(winner, "report@2027-01-04").status, 409, "its claim was given back");
}

#[test]
fn a_retry_gets_the_claim_whether_or_not_the_first_caller_has_hung_up() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    for hangs_up in [true, false] {
        let line = format!("POST /once/report?key={hangs_up}");
        group.relays[0].lose_reply_to("c:report");
        let mut first = group[0].client();
        first.send(&line, "Idempotency-Key: run-1\r\n", "").unwrap();
        group.relays[0].await_loss();
        let _waiting = (!hangs_up).then_some(first);
        group[0].ask_with(&line, "Idempotency-Key: run-1\r\n", "").token();
        group.is_undisturbed();
        assert_eq!(group[1].ask(&line).status, 409);
    }
}

#[test]
fn a_lost_reply_does_not_lose_the_run() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 1);
    group.relays[0].lose_reply_to("c:job");
    group[0].ask("POST /once/job?key=k").token();
}

#[test]
fn a_request_that_arrives_after_its_caller_was_refused_claims_nothing() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    group.relays[1].stall(true, false);
    assert_eq!(group[1].ask("POST /once/job?key=k&timeout=1500ms").status, 503);
    group[1].process.signal(crate::support::Signal::KILL);
    group.relays[1].heal();
    group[0].keeps(group.token);
    group[0].ask("POST /once/job?key=k").token();
}

#[test]
fn a_job_that_falls_into_an_outage_runs_once_and_late() {
    let mut redis = Redis::start();
    let group = Group::behind_relays(&redis, 3);
    redis.process.kill();
    let line = format!("POST /once/daily?{}", distant_cron());
    assert_eq!(group[0].ask(&format!("{line}&timeout=200ms")).status, 503);
    let mut callers: Vec<_> = group.iter().map(|agent| agent.begin(&line)).collect();
    group[0].await_reason("redis_unreachable");
    redis.restart();
    let mut statuses: Vec<_> = callers.iter_mut().map(|caller| caller.receive().unwrap().status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409]);
}
