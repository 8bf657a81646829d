//! `GET /locks` and `GET /once/{job}`.

use serde_json::{Value, json};

use super::semaphores::quorum;
use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::topology::Cluster;
use crate::support::{Signal, until};

/// Each page comes through the next of `agents`.
fn pages(agents: &[Agent], path: &str, key: &str, count: usize) -> Vec<Vec<Value>> {
    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = agents[pages.len() % agents.len()].ask(&format!("GET {path}?count={count}&cursor={after}"));
        assert_eq!(page.status, 200, "{page:?}");
        pages.push(page.json[key].as_array().unwrap().clone());
        cursor = page.json["cursor"].as_str().map(String::from);
    }
    pages
}

/// The name, the limit and how many hold it.
fn locks(agents: &[Agent], count: usize) -> Vec<Value> {
    let summary = |lock: &Value| json!([lock["name"], lock["limit"], lock["holders"].as_array().unwrap().len()]);
    pages(agents, "/locks", "locks", count).concat().iter().map(summary).collect()
}

#[test]
fn locks_and_semaphores_come_by_name_and_no_page_splits_one() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    assert_eq!(group[0].ask("GET /locks").json, json!({"locks": [], "cursor": null}));
    let mut client = group[1].client();
    for (name, limit) in [("b", 200), ("a%20b", 1), ("a", 200), ("%C3%A9", 2), ("B*", 1)] {
        (0..limit).for_each(|_| _ = client.ask(&format!("POST /locks/{name}?limit={limit}&ttl=1h")).unwrap().token());
    }
    let (_held, token) = group[0].hold("c");
    group[0].ask("POST /locks/over?ttl=100ms").token();
    until("the expiry", || group[0].ask("GET /locks/over").json["holder"].is_null());
    let expected = json!([["B*", 1, 1], ["a", 200, 200], ["a b", 1, 1], ["b", 200, 200], ["c", 1, 1], ["é", 2, 2]]);
    for count in [1, 2, 1_000] {
        assert_eq!(json!(locks(&group, count)), expected, "{count} on a page");
    }
    let holder = &group[1].ask("GET /locks").json["locks"][4]["holders"][0];
    assert_eq!(json!([holder["holder"], holder["token"]]), json!(["pod-0", token]));
    for wrong in ["count=0", "count=10001", "cursor=xyz", "cursor=ff", "limit=5"] {
        assert_eq!(group[0].ask(&format!("GET /locks?{wrong}")).status, 400, "{wrong}");
    }
    redis.run("FLUSHALL");
    assert_eq!(json!(locks(&group, 3)), expected, "it waits for the write-backs");
    group.relays[1].cut();
    assert_eq!(group[1].ask("GET /locks?timeout=200ms").status, 503);
}

#[test]
fn a_jobs_claims_come_in_pages_and_no_other_jobs() {
    let cluster = Cluster::start();
    let group = Group::with(2, &["--redis", &cluster.url()]);
    let mut client = group[0].client();
    let mut claim = |path: &str| client.ask(&format!("POST /once/{path}")).unwrap();
    let slot = claim("j*%5B?cron=0+3+*+*+*").json["slot"].clone();
    for other in ["j*%5B?every=1h", "j*%5Bx?key=k", "jo%5B?key=k"] {
        claim(other).token();
    }
    let tokens: Vec<_> = (0..1_500).map(|key| claim(&format!("j*%5B?key={key:04}")).token()).collect();
    assert_eq!(group[1].ask(&format!("DELETE /once/j*%5B?token={}", tokens[0])).status, 204);
    let pages = pages(&group, "/once/j*%5B", "claims", 600);
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [600, 600, 301]);
    let claims = pages.concat();
    assert_eq!(json!([claims[0]["slot"], claims[1]["every"], claims[2]["key"]]), json!([slot, "1h", "0001"]));
    assert_eq!(claims[2..].iter().map(|claim| claim["token"].as_u64().unwrap()).collect::<Vec<_>>(), tokens[1..]);
}

#[test]
fn quorum_lists_what_a_majority_holds_with_any_one_server_away() {
    let servers = [(); 3].map(|()| Redis::start());
    let group = Group::with(2, &quorum(servers.iter().map(Redis::url)));
    for name in 0..6 {
        group[0].ask(&format!("POST /locks/{name}?ttl=1h&limit={}", name % 2 + 1)).token();
    }
    until("each server to have them", || servers.iter().all(|server| server.get("HEXISTS tenure:{test} l:5")));
    // Each server lacks one lock.
    (0..3).for_each(|server| servers[server].run(&format!("HDEL tenure:{{test}} l:{}", 2 * server)));
    let expected: Vec<_> = (0..6).map(|name| json!([name.to_string(), name % 2 + 1, 1])).collect();
    assert_eq!(locks(&group, 2), expected);
    let record: String = servers[0].get("HGET tenure:{test} l:2");
    servers[0].try_run::<()>(&["HSET", "tenure:{test}", "l:losing attempt", &record]).unwrap();
    until("one server's word not to count", || locks(&group, 10) == expected);
    servers[0].process.signal(Signal::STOP);
    assert_eq!(locks(&group, 2), expected);
}
