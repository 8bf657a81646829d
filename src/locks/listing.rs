//! The group's live leases, in pages by name.
//!
//! Redis scans a hash in an order of its own, which differs between servers. So each page takes a whole scan, in many
//! short calls, and keeps the first names. A cursor is then just a name, and holds through any agent or failover.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::clock;
use crate::leases::{Leases, Undecided};
use crate::protocol::wire::{Cursor, Name, NameRange, Record};
use crate::protocol::{Answer, Command, Owner};

#[derive(Clone)]
pub struct Holder {
    pub record: Record,
    pub left: Duration,
}

impl Holder {
    pub fn of(answer: Answer) -> Option<Self> {
        match answer {
            Answer::Held { record, left } => Some(Self { record, left }),
            _ => None,
        }
    }
}

pub struct Query {
    /// The page starts after this name, which lacks its prefix.
    pub after: String,
    pub count: usize,
    /// For each call to Redis.
    pub patience: Duration,
}

pub struct Page<T> {
    pub entries: Vec<T>,
    /// What the next page starts after, unless this is the last.
    pub next: Option<String>,
}

/// The first leases on one server.
#[derive(Default)]
struct Scan {
    leases: BTreeMap<Name, Holder>,
    /// The first name that did not fit.
    before: Option<Name>,
}

pub struct Lister {
    leases: Leases,
    /// Listings at once would share their calls, and make each as many times longer.
    turn: Mutex<()>,
}

impl Lister {
    pub fn new(leases: Leases) -> Self {
        Self { leases, turn: Mutex::default() }
    }

    pub async fn list(&self, prefix: &str, query: Query) -> Result<Page<(Name, Holder)>, Undecided> {
        let _turn = timeout(query.patience, self.turn.lock()).await.map_err(|_| self.leases.why_undecided())?;
        let (quorum, began) = (self.leases.client().quorum(), clock::now());
        let mut scanning: FuturesUnordered<_> =
            (0..quorum.servers).map(|server| self.scan(server, prefix, &query)).collect();
        let mut scans = Vec::new();
        while !quorum.is_majority(scans.len()) {
            let scan = scanning.next().await.ok_or_else(|| self.leases.why_undecided())?;
            scans.extend(scan.ok());
        }
        // The others tell a lease from a rival's losing attempt, but a silent one must not hold up the answer.
        let grace = began.until(clock::now()) + self.leases.timing().timeout() / 20;
        let others = async {
            while let Some(scan) = scanning.next().await {
                scans.extend(scan.ok());
            }
        };
        let _ = timeout(grace, others).await;
        let unheard = quorum.servers - scans.len();
        Ok(merge(scans, quorum.majority() - unheard, prefix, query.count))
    }

    async fn scan(&self, server: usize, prefix: &str, query: &Query) -> Result<Scan, Undecided> {
        let (prefix, after) = (Name::from(prefix), Name::from(format!("{prefix}{}", query.after)));
        let (mut scan, mut cursor, mut epoch) = (Scan::default(), Cursor::default(), None);
        loop {
            let range = NameRange { prefix: prefix.clone(), after: after.clone(), before: scan.before.clone() };
            let answer = self.leases.submit_within(query.patience, Command::List { server, range, cursor }).await?;
            let Answer::Listed { listed, server_now } = answer else { unreachable!("a listing gets {answer:?}") };
            if epoch.replace(listed.epoch).is_some_and(|earlier| earlier != listed.epoch) {
                (scan, cursor) = Default::default();
                continue;
            }
            for (name, record) in listed.leases {
                scan.leases.insert(name, Holder { left: record.left(server_now), record });
            }
            while scan.leases.len() > query.count {
                scan.before = scan.leases.pop_last().map(|(name, _)| name);
            }
            cursor = listed.cursor;
            if cursor == Cursor::default() {
                return Ok(scan);
            }
        }
    }
}

/// Keeps what at least `needed` of the scans have, as far as all of them reach.
fn merge(scans: Vec<Scan>, needed: usize, prefix: &str, count: usize) -> Page<(Name, Holder)> {
    let cut_short = scans.iter().filter(|scan| scan.before.is_some());
    let mut last = cut_short.filter_map(|scan| scan.leases.keys().next_back().cloned()).min();
    let mut copies = BTreeMap::<(Name, Owner), Vec<Holder>>::new();
    for (name, holder) in scans.into_iter().flat_map(|scan| scan.leases) {
        if last.as_ref().is_none_or(|last| name <= *last) {
            copies.entry((name, holder.record.owner)).or_default().push(holder);
        }
    }
    let mut held = BTreeMap::<Name, Holder>::new();
    for ((name, _), copies) in copies.into_iter().filter(|(_, copies)| copies.len() >= needed) {
        let candidates = copies.into_iter().chain(held.remove(&name));
        held.extend(candidates.max_by_key(|holder| holder.record.token).map(|newest| (name, newest)));
    }
    let mut entries: Vec<_> = held.into_iter().collect();
    if entries.len() > count {
        entries.truncate(count);
        last = entries.last().map(|(name, _)| name.clone());
    }
    Page { entries, next: last.map(|last| last[prefix.len()..].into()) }
}
