//! The listeners: what they answer, what they refuse, and whom they outlast.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::agent::Agent;
use crate::support::group::Group;
use crate::support::http::Client;
use crate::support::redis::Redis;
use crate::support::until;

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
        ("POST /locks/a?ttl=1s&lease=1m", "\"lease\""),
        ("POST /locks/a?hold=true&lease=25h", "lease must be at most 24h"),
        ("POST /once/a?cron=@daily&tz=UTC&timeZone=UTC", "tz and timeZone mean the same"),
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
    assert_eq!(agent.ask_with("POST /locks/a", "", &"x".repeat(9000)).status, 413);
    assert_eq!(agent.ask_with("GET /leader", &format!("X: {}\r\n", "x".repeat(40_000)), "").status, 431);
}

const JSON: &str = "Content-Type: application/json; charset=utf-8\r\n";

#[test]
fn a_json_body_is_read_like_a_form() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    let form = "Content-Type: application/x-www-form-urlencoded\r\n";
    for (lock, kind) in [JSON, form, "Content-Type: text/plain\r\n", ""].into_iter().enumerate() {
        let body = "\u{feff} {\"ttl\": \"1m\", \"hold\": false, \"wait\": null}\r\n";
        let token = agent.ask_with(&format!("POST /locks/{lock}"), kind, body).token();
        // Some libraries hold every number as a float.
        agent.ask_with(&format!("PUT /locks/{lock}"), kind, &format!(r#"{{"token":{:E}}}"#, token as f64)).token();
        let release = agent.ask_with(&format!("DELETE /locks/{lock}"), kind, &json!({"token": token}).to_string());
        assert_eq!(release.status, 204);
    }
    for (key, nothing) in ["{}", "null", ""].into_iter().enumerate() {
        agent.ask_with(&format!("POST /once/a?key={key}"), JSON, nothing).token();
        assert_eq!(agent.ask_with("POST /once/a", JSON, &json!({"key": key}).to_string()).status, 409);
    }
    agent.ask_with("POST /once/a", JSON, r#"{"key":"a+b&c=%20"}"#).token();
    assert_eq!(agent.ask("POST /once/a?key=a%2Bb%26c%3D%2520").status, 409);
    for (body, cause) in [
        (r#"{"key":"a","key":"b"}"#, "twice"),
        (r#"{"key":"a","keep":"1h"}"#, "twice"),
        (r#"{"key":["a"]}"#, "\"key\" must be a string"),
        (r#"{"key":123456789012345678901234567890}"#, "send it as a string"),
        (r#"{"key":"a","timeout":5}"#, "timeout must be a duration with a unit"),
        (r#"{"key":"a","kep":"1h"}"#, "\"kep\""),
        (r#"{"key":"a""#, "not valid JSON"),
        (r#""secret""#, "must be an object"),
    ] {
        let response = agent.ask_with("POST /once/a?keep=1h", JSON, body);
        let error = response.json["error"].as_str().unwrap_or_default();
        assert!(response.status == 400 && error.contains(cause) && !error.contains("secret"), "{body}: {response:?}");
    }
    assert_eq!(agent.ask_with("POST /once/a", "Content-Type: application/xml\r\n", "<key/>").status, 400);
}

#[test]
fn a_time_zone_has_two_names_and_may_have_a_bare_plus() {
    let redis = Redis::start();
    let config = crate::jobs::config("- {name: file, cron: '0 3 1 1 *', tz: Etc/GMT+5, url: 'http://localhost:1'}");
    let agent = Agent::with("a", &["--redis", &redis.url(), "--config", config.path().to_str().unwrap()]);
    for name in ["tz", "timeZone"] {
        let slot = agent.ask(&format!("POST /once/{name}?cron=0+3+*+*+*&{name}=Etc/GMT+5")).json;
        assert!(slot["slot"].as_str().unwrap().ends_with("T08:00:00Z"), "{slot}");
        assert_eq!(agent.ask(&format!("DELETE /once/{name}?token={}&{name}=UTC", slot["token"])).status, 204);
        assert_eq!(agent.ask(&format!("POST /jobs/{name}/next?cron=0+3+1+1+*&{name}=Etc/GMT+5&wait=0")).status, 204);
    }
    for job in ["file", "tz", "timeZone"] {
        until("the job's zone", || agent.ask(&format!("GET /jobs/{job}")).text.contains("-01-01T08:00:00Z"));
    }
}

#[test]
fn a_connection_is_used_again_after_a_stream_unless_the_caller_asked_to_close_it() {
    let redis = Redis::start();
    let group = Group::with(1, &["--redis", &redis.url()]);
    let hold = |headers: &str, behind: &str| {
        let mut client = group[0].client();
        let request = format!("POST /locks/x?hold=true&wait=1m HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n{behind}");
        client.0.get_mut().write_all(request.as_bytes()).unwrap();
        let granted = client.receive().unwrap();
        assert_eq!(granted.headers.contains_key("connection"), !headers.is_empty(), "{granted:?}");
        for _ in 0..2 {
            assert_eq!(client.next().unwrap()["token"], granted.token());
        }
        assert_eq!(group[0].ask(&format!("DELETE /locks/x?token={}", granted.token())).status, 204);
        client.next_where(|line| line["lost"] == true);
        let mut last_chunk = [0; 5];
        client.0.read_exact(&mut last_chunk).unwrap();
        assert_eq!(&last_chunk, b"0\r\n\r\n");
        client
    };
    assert_eq!(hold("", "").ask("GET /leader").unwrap().status, 200);
    assert_eq!(hold("", "GET /leader HTTP/1.1\r\nHost: localhost\r\n\r\n").receive().unwrap().status, 200);
    assert_eq!(hold("Connection: TE, Close\r\n", "").0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_stream_over_http_1_0_has_no_chunks() {
    let redis = Redis::start();
    let group = Group::with(1, &["--redis", &redis.url()]);
    let mut client = group[0].client();
    client.0.get_mut().write_all(b"POST /locks/x?hold=true HTTP/1.0\r\n\r\n").unwrap();
    let token = client.receive().unwrap().token();
    for line in serde_json::Deserializer::from_reader(client.0).into_iter::<serde_json::Value>().take(3) {
        assert_eq!(line.unwrap()["token"], token);
    }
}

#[test]
fn a_quiet_event_stream_has_a_heartbeat() {
    let redis = Redis::start();
    let agent = Agent::start("a", &redis.url());
    agent.await_term();
    let (mut classic, mut events) = (agent.begin("GET /sse"), agent.client());
    events.send("GET /leader", "Accept: text/event-stream\r\n", "").unwrap();
    for stream in [&mut classic, &mut events] {
        assert_eq!(stream.receive().unwrap().status, 200);
        assert_eq!(stream.next().unwrap()["name"], "a");
    }
    assert_eq!(events.chunk().unwrap(), ":\n\n");
    assert!(classic.chunk().unwrap().starts_with(r#"data: {"name":"a","last_update""#));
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
