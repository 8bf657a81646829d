//! Fields of the group's hash that no agent wrote.

use crate::support::group::Group;
use crate::support::redis::Redis;
use crate::support::until;

fn overwrite(redis: &Redis, field: &str, value: &[u8]) {
    redis::cmd("HSET").arg("tenure:{test}").arg(field).arg(value).exec(&mut redis.connect().unwrap()).unwrap();
}

fn await_complaint(group: &Group, field: &str) {
    let complaint = format!(r#"the field \"{field}\" of the group's hash was unreadable"#);
    until(&complaint, || group.iter().any(|agent| agent.log().contains(&complaint)));
}

#[test]
fn garbage_in_a_field_of_the_group_heals_and_the_leader_stays() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    for field in ["leader", "group", "format"] {
        overwrite(&redis, field, b"garbage");
        await_complaint(&group, field);
        group.is_undisturbed();
    }
    for field in ["extra", "server", "n:leader"] {
        overwrite(&redis, field, b"n\t99999999999999999999999\t1\t1\t\xff");
    }
    group.is_undisturbed();
    group[1].ask("POST /locks/new?ttl=1s").token();
}

#[test]
fn garbage_in_place_of_a_lock_does_not_free_it() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    let token = group[1].ask("POST /locks/db?ttl=1h").token();
    overwrite(&redis, "l:db", b"\xff\x00");
    assert_eq!(group[0].ask("POST /locks/db?ttl=1h&timeout=1m").status, 409);
    assert!(group[0].status()["redis"]["hold_back_cause"].as_str().is_none_or(|cause| cause.contains("l:db")));
    await_complaint(&group, "l:db");
    assert_eq!(group[0].ask("GET /locks/db").json["token"], token);
    group.is_undisturbed();
}

#[test]
fn garbage_in_place_of_a_cut_off_leader_gives_no_second_one() {
    let redis = Redis::start();
    let group = Group::behind_relays(&redis, 2);
    group.relays[0].cut();
    overwrite(&redis, "leader", b"garbage");
    group.replaces_its_leader();
}
