//! Cron dialects, clock changes and slots.

use std::time::Duration;

use jiff::Timestamp;
use tenure::schedule::{Cron, Schedule};

fn cron(expression: &str, zone: &str) -> Schedule {
    Schedule::Cron(Box::new(Cron::parse(expression, Some(zone)).unwrap()))
}

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn times(schedule: &Schedule, from: &str, to: &str) -> Vec<Timestamp> {
    let all: Vec<_> = std::iter::successors(schedule.next(at(from)), |time| schedule.next(*time))
        .take_while(|time| *time < at(to))
        .collect();
    for pair in all.windows(2) {
        for inside in [pair[0], pair[0] + pair[1].duration_since(pair[0]) / 2, pair[1] - Duration::from_millis(1)] {
            assert_eq!((schedule.latest(inside), schedule.next(inside)), (Some(pair[0]), Some(pair[1])), "at {inside}");
        }
    }
    all
}

#[test]
fn both_dialects_mean_what_their_manuals_say() {
    // 2027-01-02 is a Saturday.
    for (expression, next) in [
        ("0 00 22 * * *", "2027-01-02T22:00:00Z"),
        ("0 0/5 * * * ?", "2027-01-02T12:05:00Z"),
        ("0 0 0 L * *", "2027-01-31T00:00:00Z"),
        ("0 0 0 L-3 * *", "2027-01-28T00:00:00Z"),
        ("0 0 0 LW * *", "2027-01-29T00:00:00Z"),
        ("0 0 0 * * 5L", "2027-01-29T00:00:00Z"),
        ("0 0 0 * * THUL", "2027-01-28T00:00:00Z"),
        ("0 0 0 ? * Fri#2", "2027-01-08T00:00:00Z"),
        ("0 0 0 1 mar *", "2027-03-01T00:00:00Z"),
        ("0 0 0 * * 1", "2027-01-04T00:00:00Z"),
        ("0 0 0 * * */5", "2027-01-04T00:00:00Z"),
        ("0 0 * * */5", "2027-01-03T00:00:00Z"),
        ("0 0 * * 0", "2027-01-03T00:00:00Z"),
        ("0 0 * * 7", "2027-01-03T00:00:00Z"),
        ("0 0 0 * * SAT-SUN", "2027-01-03T00:00:00Z"),
        (" @DAILY ", "2027-01-03T00:00:00Z"),
        ("@midnight", "2027-01-03T00:00:00Z"),
        ("0 0 13 * fri", "2027-01-08T00:00:00Z"),
        ("0 0 0 13 * fri", "2027-08-13T00:00:00Z"),
        ("0 0 */2 * fri", "2027-01-15T00:00:00Z"),
    ] {
        assert_eq!(cron(expression, "UTC").next(at("2027-01-02T12:00:00Z")), Some(at(next)), "{expression}");
    }
}

#[test]
fn clock_changes_neither_skip_nor_double_a_job() {
    let zone = "America/New_York";
    let spring = times(&cron("30 2 * * *", zone), "2027-03-13T00:00:00-05", "2027-03-16T00:00:00-04");
    assert_eq!(spring, ["2027-03-13T02:30:00-05", "2027-03-14T03:00:00-04", "2027-03-15T02:30:00-04"].map(at));
    let autumn = times(&cron("0 30 1 * * *", zone), "2027-11-06T00:00:00-04", "2027-11-09T00:00:00-05");
    assert_eq!(autumn, ["2027-11-06T01:30:00-04", "2027-11-07T01:30:00-04", "2027-11-08T01:30:00-05"].map(at));
    assert_eq!(cron("30 1 * * *", zone).slot(at("2027-11-07T01:30:00-05"), None), Some(autumn[1]), "a second firing");
    assert_eq!(cron("30 2 * * *", zone).slot(at("2027-03-14T03:30:00-04"), None), Some(spring[1]), "a shifted firing");
    for day in ["2027-03-14", "2027-11-07"] {
        let frequent = times(&cron("*/5 * * * *", zone), &format!("{day}T04:00:00Z"), &format!("{day}T10:00:01Z"));
        assert_eq!(frequent.len(), 6 * 12);
    }
}

#[test]
fn callers_on_either_side_of_a_time_mean_one_slot() {
    let (daily, nine) = (cron("0 9 * * *", "UTC"), Some(at("2027-01-02T09:00:00Z")));
    for time in ["2027-01-02T08:59:30Z", "2027-01-02T08:59:59Z", "2027-01-02T09:00:01Z", "2027-01-03T08:59:29Z"] {
        assert_eq!(daily.slot(at(time), None), nine, "{time}");
    }
    assert_eq!(daily.slot(at("2027-01-02T08:56:00Z"), Some(Duration::from_secs(300))), nine);
    let frequent = cron("*/10 * * * * *", "UTC");
    assert_eq!(frequent.slot(at("2027-01-02T09:00:04.9Z"), None), nine);
    assert_eq!(frequent.slot(at("2027-01-02T08:59:55.1Z"), None), nine);
}
