//! Ready pods go first, and then those of higher priority.

use crate::members::members;
use crate::support::agent::{Agent, Version};
use crate::support::api_server::{ApiServer, Pod};
use crate::support::app::App;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::{Signal, jobs, until};

fn unready() -> ApiServer {
    ApiServer::start(Pod { is_unready: true, ..Pod::default() })
}

fn in_pod(id: &str, redis: &Redis, api: &ApiServer) -> Agent {
    Agent::launch(id, api.admit(Version::Current.agent(&["--redis", &redis.url()])))
}

fn with_priority(id: &str, redis: &Redis, priority: &str) -> Agent {
    Agent::with(id, &["--redis", &redis.url(), "--priority", priority])
}

/// Each is a lease, and an outranked leader makes way after three.
fn keeps_leading(agent: &Agent, token: u64) {
    (0..3).for_each(|_| agent.keeps(token));
}

#[test]
fn an_unready_pod_leads_only_while_no_ready_one_stands() {
    let (redis, api) = (Redis::start(), unready());
    // It has waited the longest when the first hold-back ends.
    let stuck = in_pod("stuck", &redis, &api);
    let mut group = Group::of(2, |index| Agent::start(&format!("pod-{index}"), &redis.url()));
    group.add(stuck);
    group[0].process.kill();
    let (leader, token) = group.next_term(group.token, &[]);
    assert_eq!(leader, 1);
    group[1].process.kill();
    let (leader, token) = group.next_term(token, &[]);
    assert_eq!(leader, 2);

    group[0].restart();
    assert_eq!(group.next_term(token, &[]).0, 0);
    assert_eq!(group[0].status()["changes"]["terms"][1]["ended"], "outranked");
}

#[test]
fn an_unready_pod_steps_in_for_a_ready_successor_that_is_dead() {
    let (redis, api) = (Redis::start(), unready());
    let mut group = Group::behind_relays(&redis, 2);
    group.add(in_pod("stuck", &redis, &api));
    group.is_undisturbed();
    group[1].process.kill();
    group[0].process.signal(Signal::TERM);
    assert_eq!(group.next_term(group.token, &[]).0, 2);
}

#[test]
fn a_leader_makes_way_for_higher_priority_and_its_successor_does_too() {
    let redis = Redis::start();
    let mut group = Group::of(1, |_| with_priority("low", &redis, "-1"));
    let mut token = group.token;
    for (index, priority) in [(1, "0"), (2, "10")] {
        group.add(with_priority(&format!("priority-{priority}"), &redis, priority));
        let next = group.next_term(token, &[]);
        assert_eq!(next.0, index);
        token = next.1;
    }
    assert_eq!(group[2].changes(), (2.0, 0.0));
}

#[test]
fn a_transfer_stands_against_rank() {
    let redis = Redis::start();
    let group = Group::of(2, |index| with_priority(&format!("pod-{index}"), &redis, ["1", "0"][index]));
    assert_eq!(group[0].ask("POST /leader/transfer?to=pod-1").status, 200);
    keeps_leading(&group[1], group[1].await_term());
}

#[test]
fn neither_a_blip_of_readiness_nor_a_long_termination_moves_the_lease() {
    let (redis, api) = (Redis::start(), ApiServer::start(Pod::default()));
    let mut group = Group::of(1, |_| in_pod("leader", &redis, &api));
    group.add(Agent::start("other", &redis.url()));
    api.change(|pod| pod.is_unready = true);
    group[0].keeps(group.token);
    api.change(|pod| pod.is_unready = false);
    group[0].keeps(group.token);
    api.change(|pod| pod.is_deleted = true);
    keeps_leading(&group[0], group.token);
}

#[test]
fn an_unready_pod_wins_a_scheduled_claim_only_while_no_ready_one_stands() {
    let (redis, api) = (Redis::start(), unready());
    // With the longer lease, it stays on the list for longer when it dies.
    let mut group = Group::with(1, &["--redis", &redis.url(), "--lease=4s"]);
    group.add(in_pod("stuck", &redis, &api));
    until("both to be listed", || members(&group[1]).len() == 2);
    for when in ["cron=@yearly", "every=1h"] {
        let claim = format!("POST /once/shared?{when}");
        let mut first = group[1].begin(&claim);
        let alone = group[1].ask(&format!("POST /once/new?{when}&timeout=500ms"));
        assert_eq!((alone.status, alone.json["reason"].as_str()), (503, Some("not_ready")));
        assert_eq!(group[0].ask(&claim).status, 200);
        assert_eq!(first.receive().unwrap().status, 409);
    }
    assert_eq!(group[1].ask("POST /once/new?cron=@yearly").json["reason"], "not_ready");
    assert_eq!(group[1].ask("POST /once/migrate?key=v2").status, 200);

    // The list still shows it as Ready at the tick.
    group[0].process.kill();
    assert_eq!(group[1].ask("POST /once/new?cron=@yearly").status, 200);
}

#[test]
fn a_job_that_only_an_unready_pod_has_waits_until_that_is_ready() {
    let (redis, api, app) = (Redis::start(), unready(), App::start());
    let group = Group::behind_relays(&redis, 1);
    let stuck = Agent::launch("stuck", api.admit(jobs::command(&redis.url(), &app.url(), "every: 200ms")));
    until("it to be overdue", || group[0].job()["overdue_ms"].as_u64() > Some(1_500));
    assert!(app.calls().is_empty());
    api.change(|pod| pod.is_unready = false);
    stuck.await_outcome("succeeded");
}

#[test]
fn unready_pods_elect_one_of_them_on_a_quorum() {
    let (servers, api) = ([(); 3].map(|()| Redis::start()), unready());
    let flags = servers.each_ref().map(|server| format!("--redis={}", server.url()));
    let mut group =
        Group::of(3, |index| Agent::launch(&format!("pod-{index}"), api.admit(Version::Current.agent(&flags))));
    group[0].stop();
    let (leader, token) = group.next_term(group.token, &[]);
    group[leader].keeps(token);
}

/// A leader and two followers, the second of which would wait minutes for its turn.
fn with_long_turns(redis: &Redis) -> [Agent; 3] {
    let leader = Agent::start("leader", &redis.url());
    leader.await_term();
    let follower = |id, priority| Agent::with(id, &["--redis", &redis.url(), "--lease", "24h", "--priority", priority]);
    let (first, second) = (follower("first", "-1"), follower("second", "-2"));
    let successors = || redis.get::<String>("HGET tenure:{test} extra").rsplit(' ').next().map(String::from);
    until("both to be ranked", || successors().is_some_and(|list| list.matches(',').count() == 3));
    [leader, first, second]
}

#[test]
fn a_follower_hears_of_the_new_leader_before_its_own_turn() {
    let redis = Redis::start();
    let [mut leader, _first, second] = with_long_turns(&redis);
    leader.stop();
    until("the new name", || second.ask("GET /leader").json["name"] == "first");
}

#[test]
fn a_nominee_does_not_wait_for_its_turn() {
    let redis = Redis::start();
    let [leader, _first, second] = with_long_turns(&redis);
    until("the transfer", || leader.ask("POST /leader/transfer?to=second").status == 200);
    second.await_term();
}
