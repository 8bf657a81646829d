//! The listeners: what they answer, what they refuse, and whom they outlast.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::http::Client;
use crate::support::redis::Redis;

#[test]
fn leader_and_classic_answers_have_their_exact_shapes() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let yes = group[0].ask("GET /leader").json;
    assert_eq!(
        yes,
        json!({"is_leader": true, "name": "pod-0", "token": group.token, "expires_in_ms": yes["expires_in_ms"]})
    );
    assert!((1..2000).contains(&yes["expires_in_ms"].as_u64().unwrap()));
    let no = group[1].ask("GET /leader?wait=50ms");
    assert_eq!(no.status, 503);
    assert_eq!(
        no.json,
        json!({"is_leader": false, "name": "pod-0", "token": null, "expires_in_ms": null, "reason": "follower"})
    );
    let classic = group[1].ask("GET /").json;
    assert_eq!(classic, json!({"name": "pod-0", "last_update": classic["last_update"]}));
    classic["last_update"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
}

#[test]
fn the_event_stream_gives_the_state_now_and_at_each_change() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 1);
    let mut stream = group[0].client();
    stream.send("GET /leader", "Accept: text/event-stream\r\n", "").unwrap();
    assert_eq!(stream.receive().unwrap().status, 200);
    assert_eq!(stream.next().unwrap()["token"], group.token);
    group.relays[0].cut();
    assert_eq!(stream.next().unwrap()["is_leader"], false);
    group.relays[0].heal();
    assert!(stream.next_where(|state| state["is_leader"] == true)["token"].as_u64() > Some(group.token));
}

#[test]
fn nothing_changes_from_the_metrics_port_or_a_web_page() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 1);
    let mut metrics = Client::connect(group[0].metrics_port.number).unwrap();
    for line in [
        "POST /leader/resign",
        "POST /leader/hold",
        "POST /leader/transfer?to=x",
        "POST /once/a?key=b",
        "POST /locks/a?ttl=1m",
    ] {
        assert_eq!(metrics.ask(line).unwrap().status, 404);
        for header in ["Origin: http://localhost:4040\r\n", "Origin: null\r\n", "Sec-Fetch-Site: cross-site\r\n"] {
            assert_eq!(group[0].ask_with(line, header, "").status, 403);
        }
        assert_eq!(metrics.ask(&line.replace("POST", "GET")).unwrap().status, 404);
    }
    for path in ["leader", "healthz", "readyz", "metrics"] {
        assert_eq!(metrics.ask(&format!("GET /{path}")).unwrap().status, 200);
    }
    assert_eq!(group[0].ask("GET /leader/resign").headers["allow"], "POST");
    assert_eq!((group[0].term(), &group[0].status()["locks"]["count"]), (Some(group.token), &json!(0)));
}

#[test]
fn a_bad_request_names_its_cause() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    let long = format!("POST /locks/{}?ttl=1s", "x".repeat(257));
    for (line, cause) in [
        ("GET /leader?wait=5", "wait must be a duration"),
        ("GET /leader?wiat=5s", "wiat"),
        ("GET /status?x=1", "unknown parameter"),
        ("POST /locks/a", "either ttl"),
        ("POST /locks/a?ttl=1s&hold=true", "either ttl"),
        ("POST /locks/a?ttl=0s", "at least"),
        ("POST /locks/a?ttl=1s&ttl=2s", "twice"),
        ("POST /locks/?ttl=1s", "empty"),
        ("POST /locks/a%09b?ttl=1s", "control"),
        ("POST /locks/%FF?ttl=1s", "UTF-8"),
        (&long, "at most 256"),
        ("DELETE /locks/a", "token is required"),
        ("PUT /locks/a?token=x", "token must be"),
        ("POST /once/a", "exactly one"),
        ("POST /once/a?key=k&every=1m", "exactly one"),
        ("POST /once/a?every=1m&tz=UTC", "\"tz\""),
        ("POST /once/a?cron=*+*+*", "3 fields"),
        ("POST /once/a?cron=0+0+30+2+*", "never comes"),
        ("POST /once/a?cron=@daily&tz=Mars/Base", "time zone"),
    ] {
        let response = agent.ask(line);
        assert!(
            response.status == 400 && response.json["error"].as_str().unwrap().contains(cause),
            "{line}: {response:?}"
        );
    }
    assert_eq!(agent.ask_with("POST /locks/a", "Content-Type: application/json\r\n", r#"{"ttl":"1s"}"#).status, 400);
    assert_eq!(agent.ask_with("POST /locks/a", "", &"x".repeat(9000)).status, 413);
    assert_eq!(agent.ask_with("GET /leader", &format!("X: {}\r\n", "x".repeat(40_000)), "").status, 431);
}

#[test]
fn idle_slow_and_deaf_clients_starve_nothing() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let mut slow: Vec<_> = (0..600).map(|_| Client::connect(group[0].metrics_port.number).unwrap()).collect();
    slow.push(group[0].client());
    for client in &mut slow {
        let _ = client.0.get_mut().write_all(b"GET /healthz HTTP/1.1\r\nX-Slow");
    }
    let _never_read = [group[0].begin("GET /sse"), group[0].begin("POST /locks/a?hold=true")];
    assert_eq!(Client::connect(group[0].metrics_port.number).unwrap().ask("GET /healthz").unwrap().status, 200);
    group.is_undisturbed();
    assert_eq!(slow.pop().unwrap().0.read(&mut [0]).unwrap(), 0, "unfinished headers are cut off");
    group[0].ask("POST /leader/resign");
    group.replaces_its_leader();
}

#[test]
fn metrics_exist_from_the_start_and_pass_promtool() {
    let mut redis = Redis::start();
    redis.process.kill();
    let config = crate::jobs::config("- {name: a, every: 1h, url: 'http://localhost:1'}");
    let agent = Agent::with("a", &["--redis", &redis.url(), "--config", config.path().to_str().unwrap()]);
    let series =
        |text: &str| text.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())).collect::<Vec<_>>();
    let before = agent.ask("GET /metrics").text;
    assert_eq!((agent.metric("tenure_leader"), agent.metric("tenure_redis_up")), (0.0, 0.0));
    redis.restart();
    agent.await_term();
    agent.ask("POST /locks/a?ttl=1m").token();
    assert_eq!((agent.metric("tenure_leader"), agent.metric("tenure_locks_held")), (1.0, 1.0));
    assert_eq!(series(&before), series(&agent.ask("GET /metrics").text));
    assert!(before.contains("process_resident_memory_bytes"));
    let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(before.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}
