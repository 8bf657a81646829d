//! What the agent does when it cannot watch its pod.

use crate::support::agent::{Agent, Version, outcome, tenure};
use crate::support::api_server::{ApiServer, Pod};
use crate::support::app::App;
use crate::support::redis::Redis;
use crate::support::until;

fn start(id: &str, api: &ApiServer, flags: &[&str]) -> Agent {
    Agent::launch(id, api.admit(Version::Current.agent(flags)))
}

#[test]
fn an_app_that_was_last_seen_down_stays_down_unless_its_probe_answers() {
    let (redis, app) = (Redis::start(), App::start());
    let api = ApiServer::start(Pod::default());
    let unprobed = start("unprobed", &api, &["--redis", &redis.url()]);
    let probed = start("probed", &api, &["--redis", &redis.url(), "--name", "other", "--app-probe", &app.url()]);
    unprobed.await_term();
    probed.await_term();

    api.change(|pod| pod.has_crashed = true);
    unprobed.await_reason("app_down");
    probed.await_reason("app_down");
    api.change(|pod| pod.is_forbidden = true);
    until("it to be blind", || unprobed.metric("tenure_blind") == 1.0);
    assert_eq!(unprobed.status()["app"]["alive"], false);
    probed.await_term();
    assert_eq!((unprobed.term(), probed.metric("tenure_blind")), (None, 0.0));

    api.change(|pod| *pod = Pod::default());
    unprobed.await_term();
    assert_eq!(unprobed.metric("tenure_blind"), 0.0);
}

#[test]
fn a_blind_agent_leads_and_both_status_and_check_say_why_it_is_blind() {
    let (redis, api) = (Redis::start(), ApiServer::start(Pod::default()));
    let check = || outcome(api.admit(tenure()).args(["check", "--name=test", "--redis", &redis.url()])).1;
    assert!(check().contains("The agent can watch its pod."));

    let says = |cause: &str| {
        let agent = start("blind", &api, &["--redis", &redis.url()]);
        agent.await_term();
        for text in [outcome(&mut agent.cli(&["status"])).1, check()] {
            assert!(text.to_lowercase().contains("blind") && text.contains(cause), "{text}");
        }
    };
    api.change(|pod| pod.is_forbidden = true);
    says("cannot watch pods: the service account lacks the permission");
    api.change(|pod| pod.is_forbidden = false);
    api.trust_another_ca();
    says("invalid peer certificate");
    api.remove_token();
    says("has no API token");
}

#[test]
fn the_watch_goes_on_with_a_rotated_token() {
    let (redis, api) = (Redis::start(), ApiServer::start(Pod::default()));
    let agent = start("a", &api, &["--redis", &redis.url()]);
    agent.await_term();
    api.rotate_token();
    api.change(|pod| pod.has_crashed = true);
    agent.await_reason("app_down");
    assert!(!agent.log().contains("token-"));
}

#[test]
fn a_new_pod_waits_for_a_slow_api_server_but_not_for_ever() {
    let (redis, api) = (Redis::start(), ApiServer::start(Pod { is_slow: true, ..Pod::default() }));
    let agent = start("new", &api, &["--redis", &redis.url()]);
    agent.await_term();
    assert_eq!(agent.metric("tenure_blind"), 1.0, "it led before it had given up on the watch");
    api.change(|pod| *pod = Pod { has_crashed: true, ..Pod::default() });
    agent.await_reason("app_down");
}
