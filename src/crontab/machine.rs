//! The zones, users and programs of the container that this process runs in.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::{self, TimeZone};

use super::{Machine, User};

/// Two zones that agree on this many coming clock changes have the same rule.
const CHANGES_COMPARED: usize = 8;

pub struct ThisMachine;

impl Machine for ThisMachine {
    fn zone(&self, tz: Option<&OsStr>) -> Option<String> {
        let tz = tz.map(OsStr::to_owned).or_else(|| std::env::var_os("TZ"));
        if tz.is_none() && !Path::new("/etc/localtime").exists() {
            return Some("UTC".into());
        }
        let zone = TimeZone::try_system_with_tz_env(tz.as_ref().map(|tz| tz.as_bytes())).ok()?;
        zone.iana_name().map(String::from).or_else(|| name_of_twin(&zone))
    }

    fn user(&self, word: &[u8], path: Option<&OsStr>) -> Option<User> {
        let id = user_id(word)?;
        let own_path = std::env::var_os("PATH");
        let mut folders = path.or(own_path.as_deref()).into_iter().flat_map(std::env::split_paths);
        if folders.any(|folder| folder.join(OsStr::from_bytes(word)).is_file()) {
            return None;
        }
        Some(if id == rustix::process::geteuid().as_raw() { User::Own } else { User::Other })
    }
}

fn user_id(name: &[u8]) -> Option<u32> {
    if name == b"root" {
        return Some(0);
    }
    let users = std::fs::read("/etc/passwd").ok()?;
    users.split(|byte| *byte == b'\n').find_map(|line| {
        let mut fields = line.split(|byte| *byte == b':');
        fields.next().filter(|first| *first == name)?;
        str::from_utf8(fields.nth(1)?).ok()?.parse().ok()
    })
}

/// The agent takes a zone by its name, and a mounted `/etc/localtime` or a rule such as `CST-8` has none.
/// This finds the named zones with the same future, and takes the one that shares most of its past.
fn name_of_twin(zone: &TimeZone) -> Option<String> {
    let now = Timestamp::now();
    let future = |zone: &TimeZone| {
        let changes = zone.following(now).take(CHANGES_COMPARED).map(|change| (change.timestamp(), change.offset()));
        (zone.to_offset(now), changes.collect::<Vec<_>>())
    };
    let past = |zone: &TimeZone| zone.preceding(now).map(|change| change.timestamp()).collect::<Vec<_>>();
    let (own_future, own_past) = (future(zone), past(zone));
    let named = tz::db().available().filter_map(|name| Some((TimeZone::get(name.as_str()).ok()?, name.to_string())));
    let best = named.filter(|(other, _)| future(other) == own_future).max_by_key(|(other, name)| {
        let shared = past(other).iter().zip(&own_past).take_while(|(theirs, ours)| theirs == ours).count();
        (shared, name == "UTC", name.starts_with("Etc/"), other.is_primary(), Reverse(name.clone()))
    });
    best.map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_gets_a_name_however_it_is_given() {
        let name = |tz: &str| ThisMachine.zone(Some(tz.as_ref()));
        for tz in ["Asia/Tokyo", ":Asia/Tokyo", "asia/tokyo", "/usr/share/zoneinfo/Asia/Tokyo"] {
            assert_eq!(name(tz).as_deref(), Some("Asia/Tokyo"), "{tz}");
        }
        assert_eq!(name("CST-8").as_deref(), Some("Etc/GMT-8"));
        let central_europe = TimeZone::get(&name("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()).unwrap();
        let offset = |time: &str| central_europe.to_offset(time.parse().unwrap()).seconds();
        assert_eq!((offset("2040-01-01T00:00Z"), offset("2040-07-01T00:00Z")), (3600, 7200));
        for zone in ["Europe/London", "America/Chicago", "UTC"].map(|name| TimeZone::get(name).unwrap()) {
            let twin = TimeZone::get(&name_of_twin(&zone).unwrap()).unwrap();
            let changes = |zone: &TimeZone| zone.preceding(Timestamp::now()).count();
            assert_eq!(changes(&twin), changes(&zone));
        }
        assert_eq!(name("UTC0").as_deref(), Some("UTC"));
        assert_eq!(name("Europe/Berlim"), None);
    }
}
