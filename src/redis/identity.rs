//! What tells one server from another.
//!
//! A failover can lose writes, so the script must hear of each one. Behind a proxy the connection
//! outlives it, and `INFO` may be made up. So there are three kinds of evidence, and a change in any
//! that counts means another server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use futures_util::future::try_join_all;

use super::Error;
use super::connection::{Connection, Info};
use super::route::Route;

/// As Redis, Valkey and Dragonfly write both ids.
const ID_DIGITS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// New with each process.
    RunId,
    /// New with each process, promotion and resync.
    ReplicationId,
    /// The hash of an address in the server's memory. A script reads it, so no proxy can hide it.
    Fingerprint,
}

impl Evidence {
    pub(super) const ALL: [Self; 3] = [Self::RunId, Self::ReplicationId, Self::Fingerprint];
    /// In order of preference: the replication id also changes under one process.
    pub(super) const IN_INFO: [Self; 2] = [Self::ReplicationId, Self::RunId];

    /// The section of `INFO` that shows it.
    pub(super) fn section(self) -> Option<&'static str> {
        match self {
            Self::RunId => Some("server"),
            Self::ReplicationId => Some("replication"),
            Self::Fingerprint => None,
        }
    }

    pub(super) fn in_info(self, info: &Info) -> Result<Option<String>, Error> {
        if info.get("role") == Some("active-replica") {
            return Err(Error::ActiveReplica);
        }
        Ok(info.get(self.name()).map(String::from))
    }

    async fn read(self, connection: &Connection, route: &Route) -> Result<Option<String>, Error> {
        let Some(section) = self.section() else {
            return route.run(connection, route.eval(include_str!("fingerprint.lua"))).await;
        };
        match connection.info(section).await? {
            Some(info) => self.in_info(&info),
            None => Ok(None),
        }
    }

    fn is_valid(self, value: &str) -> bool {
        if self == Self::Fingerprint {
            return true;
        }
        let is_hex = value.len() == ID_DIGITS && value.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_hex && value.bytes().any(|digit| digit != b'0')
    }

    fn name(self) -> &'static str {
        match self {
            Self::RunId => "run_id",
            Self::ReplicationId => "master_replid",
            Self::Fingerprint => "fingerprint",
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What one connection showed, valid or not.
#[derive(Clone, Default)]
pub(super) struct Reading(BTreeMap<Evidence, String>);

impl Reading {
    /// Takes one round trip.
    pub async fn take(kinds: &[Evidence], connection: &Connection, route: &Route) -> Result<Self, Error> {
        let values = try_join_all(kinds.iter().map(|kind| kind.read(connection, route))).await?;
        let mut reading = Self::default();
        for (kind, value) in kinds.iter().zip(values) {
            reading.set(*kind, value);
        }
        Ok(reading)
    }

    /// The same as [`Self::take`] of every kind, in one command fewer. Not every server can answer it.
    pub async fn take_all_briefly(connection: &Connection, route: &Route) -> Result<Self, Error> {
        let sections: Vec<_> = Evidence::ALL.into_iter().filter_map(Evidence::section).collect();
        let (info, mut reading) = tokio::try_join!(
            connection.info_sections(&sections),
            Self::take(&[Evidence::Fingerprint], connection, route)
        )?;
        if let Some(info) = info {
            for id in Evidence::IN_INFO {
                reading.set(id, id.in_info(&info)?);
            }
        }
        Ok(reading)
    }

    pub fn get(&self, kind: Evidence) -> Option<&str> {
        self.0.get(&kind).map(String::as_str)
    }

    pub fn set(&mut self, kind: Evidence, value: Option<String>) {
        match value {
            Some(value) => self.0.insert(kind, value),
            None => self.0.remove(&kind),
        };
    }

    pub fn valid(&self, kind: Evidence) -> Option<&str> {
        self.get(kind).filter(|value| kind.is_valid(value))
    }
}

/// A reading, and how far it can be believed.
#[derive(Clone)]
pub(super) struct Identity {
    pub reading: Reading,
    /// The kinds that differ between connections to this one server.
    pub unstable: BTreeSet<Evidence>,
}

impl Identity {
    pub fn counts(&self, kind: Evidence) -> bool {
        self.reading.valid(kind).is_some() && !self.unstable.contains(&kind)
    }

    /// The kinds that count. With none, a failover can go unseen.
    pub fn evidence(&self) -> Vec<Evidence> {
        Evidence::ALL.into_iter().filter(|kind| self.counts(*kind)).collect()
    }

    /// As a real Redis does. A proxy that answers for one seldom passes all of it on.
    pub fn shows_all_evidence(&self) -> bool {
        Evidence::ALL.into_iter().all(|kind| self.counts(kind))
    }

    /// The id to read after each call.
    pub fn info_id(&self) -> Option<Evidence> {
        Evidence::IN_INFO.into_iter().find(|kind| self.counts(*kind))
    }

    pub fn agrees_on(&self, kinds: &[Evidence], other: &Reading) -> bool {
        let mut stable = kinds.iter().filter(|kind| !self.unstable.contains(kind));
        stable.all(|kind| self.reading.get(*kind) == other.get(*kind))
    }

    /// What the script stores to name the server's history. Agents that computed it differently would
    /// keep replacing each other's, so this is what version 0.1 computes, invalid ids included. Only
    /// an unstable id is left out, which that version could not work with.
    pub fn server_id(&self) -> Option<String> {
        self.reading.get(Evidence::RunId)?;
        let part = |kind| self.reading.get(kind).filter(|_| !self.unstable.contains(&kind)).unwrap_or_default();
        Some(format!("{}:{}", part(Evidence::RunId), part(Evidence::ReplicationId)))
    }

    /// Whether the hash keeps all that counts, so that the script can notice another server by itself.
    pub fn is_kept_by_the_script(&self) -> bool {
        match self.info_id() {
            Some(_) => self.server_id().is_some(),
            None => self.counts(Evidence::Fingerprint),
        }
    }

    /// Why each kind does not count. It quotes no value, as a server could put anything there.
    pub fn shortcomings(&self) -> String {
        let describe = |kind: Evidence| match self.reading.get(kind) {
            _ if self.unstable.contains(&kind) => format!("its {kind} differs between connections"),
            Some(_) => format!("its {kind} is a placeholder"),
            None => format!("it shows no {kind}"),
        };
        Evidence::ALL.map(describe).join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: &str = "8371b4fb1155b71f4a04d3e1bc3e18c4a990aeeb";
    const REPLICATION: &str = "00000000000000000000000000000000000000a1";

    fn identity(run_id: Option<&str>, replication_id: Option<&str>, unstable: &[Evidence]) -> Identity {
        let mut reading = Reading::default();
        reading.set(Evidence::RunId, run_id.map(String::from));
        reading.set(Evidence::ReplicationId, replication_id.map(String::from));
        Identity { reading, unstable: unstable.iter().copied().collect() }
    }

    #[test]
    fn an_id_is_forty_hex_digits_and_not_all_zeros() {
        for placeholder in ["0", "", &"0".repeat(40), &RUN[1..], &RUN.replace('b', "x")] {
            assert_eq!(identity(Some(placeholder), Some(placeholder), &[]).evidence(), [], "{placeholder}");
        }
        assert_eq!(identity(Some(RUN), Some(REPLICATION), &[]).evidence(), [Evidence::RunId, Evidence::ReplicationId]);
    }

    #[test]
    fn the_server_id_is_that_of_the_first_release_less_unstable_ids() {
        assert_eq!(identity(Some(RUN), Some(REPLICATION), &[]).server_id(), Some(format!("{RUN}:{REPLICATION}")));
        assert_eq!(identity(Some(RUN), None, &[]).server_id(), Some(format!("{RUN}:")));
        assert_eq!(identity(Some("0"), None, &[]).server_id(), Some("0:".into()));
        assert_eq!(identity(None, Some(REPLICATION), &[]).server_id(), None);
        let unstable = identity(Some(RUN), Some(REPLICATION), &[Evidence::RunId]);
        assert_eq!(unstable.server_id(), Some(format!(":{REPLICATION}")));
    }
}
