//! Finds out which evidence a server shows alike on all connections, and refuses one that shows none.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::connection::Connection;
use super::dialer::Dialer;
use super::identity::{Evidence, Identity, Reading};
use super::route::Route;
use super::{Error, Options};
use crate::clock;
use crate::protocol::Moment;

/// Each round compares one new connection with this many others.
const WITNESSES: usize = 4;
/// A failover or a `SCRIPT FLUSH` can spoil one round.
const ROUNDS_TO_DISAGREE: u32 = 2;
/// Connections that are spread at random over two servers agree in one round of sixteen.
const FIRST_ROUNDS_TO_AGREE: u32 = 2;
/// After a failover, a renewal is waiting.
const LATER_ROUNDS_TO_AGREE: u32 = 1;
/// A refused agent keeps trying, and must not get through by luck.
const ROUNDS_TO_CLEAR_DOUBT: u32 = 8;

/// What connections to one address can disagree on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    /// Whether they reach one hash at all.
    Data,
    Evidence(Evidence),
}

impl Subject {
    fn all() -> impl Iterator<Item = Self> {
        Evidence::ALL.into_iter().map(Self::Evidence).chain([Self::Data])
    }
}

#[derive(Default)]
struct Findings {
    /// What the last survey found to differ. None before the first.
    differing: Option<BTreeSet<Subject>>,
    /// The server that it accepted, unless a connection has disagreed since.
    accepted: Option<Identity>,
    /// Why it accepted none, and until when that stands.
    refusal: Option<(Error, Moment)>,
}

pub(super) struct Surveyor {
    allow_unidentified: bool,
    /// A survey takes many connections, so a refused agent does not repeat it at each retry.
    refusal_life: Duration,
    findings: RefCell<Findings>,
}

impl Surveyor {
    pub fn new(options: &Options) -> Self {
        Self {
            allow_unidentified: options.allow_unidentified,
            refusal_life: 2 * options.timing.timeout(),
            findings: RefCell::default(),
        }
    }

    /// Fails while a recent refusal stands.
    pub fn may_connect(&self) -> Result<(), Error> {
        match &self.findings.borrow().refusal {
            Some((refusal, until)) if clock::now() < *until => Err(refusal.clone()),
            _ => Ok(()),
        }
    }

    /// A new connection has disagreed with the session, so the next session needs a survey.
    pub fn forget_server(&self) {
        self.findings.borrow_mut().accepted = None;
    }

    /// Judges what a new session shows. A mere reconnect to the known server takes no survey.
    pub async fn identify(&self, reading: Reading, dialer: &Dialer, route: &Route) -> Result<Identity, Error> {
        if let Some(known) = &self.findings.borrow().accepted
            && known.agrees_on(&Evidence::ALL, &reading)
        {
            return Ok(Identity { reading, unstable: known.unstable.clone() });
        }
        self.forget_server();
        let differing = self.survey(dialer, route).await?;
        let verdict = self.judge(reading, &differing);
        self.findings.replace(Findings {
            differing: Some(differing),
            accepted: verdict.clone().ok(),
            refusal: verdict.clone().err().map(|refusal| (refusal, clock::now() + self.refusal_life)),
        });
        verdict
    }

    fn judge(&self, reading: Reading, differing: &BTreeSet<Subject>) -> Result<Identity, Error> {
        if differing.contains(&Subject::Data) {
            return Err(Error::SeveralServers);
        }
        let unstable = Evidence::ALL.into_iter().filter(|kind| differing.contains(&Subject::Evidence(*kind)));
        let identity = Identity { reading, unstable: unstable.collect() };
        if identity.evidence().is_empty() && !self.allow_unidentified {
            return Err(Error::Unidentified(identity.shortcomings()));
        }
        Ok(identity)
    }

    /// Runs rounds until each subject is settled. Returns those that differ between connections.
    async fn survey(&self, dialer: &Dialer, route: &Route) -> Result<BTreeSet<Subject>, Error> {
        let mut disagreements = BTreeMap::<Subject, u32>::new();
        let mut rounds = 0;
        loop {
            for subject in round(dialer, route).await? {
                *disagreements.entry(subject).or_default() += 1;
            }
            rounds += 1;
            let disagreed = |subject| disagreements.get(&subject).copied().unwrap_or(0);
            let differs = |subject| disagreed(subject) >= ROUNDS_TO_DISAGREE;
            let agrees = |subject| rounds - disagreed(subject) >= self.rounds_to_agree(subject);
            if Subject::all().all(|subject| differs(subject) || agrees(subject)) {
                return Ok(Subject::all().filter(|subject| differs(*subject)).collect());
            }
        }
    }

    fn rounds_to_agree(&self, subject: Subject) -> u32 {
        match &self.findings.borrow().differing {
            None => FIRST_ROUNDS_TO_AGREE,
            Some(differing) if differing.contains(&subject) => ROUNDS_TO_CLEAR_DOUBT,
            Some(_) => LATER_ROUNDS_TO_AGREE,
        }
    }
}

/// Opens several connections at once, and returns what they disagree on.
async fn round(dialer: &Dialer, route: &Route) -> Result<Vec<Subject>, Error> {
    let connections = try_join_all((0..=WITNESSES).map(|_| dialer.dial(&route.address, None))).await?;
    let (first, witnesses) = (&connections[0], &connections[1..]);
    let readings = try_join_all(connections.iter().map(|connection| Reading::take(&Evidence::ALL, connection, route)));
    let shared = try_join_all(witnesses.iter().map(|witness| share_a_hash(first, witness, route)));
    // The test of the hash takes up to three exchanges.
    let (readings, shared) = timeout(3 * dialer.timeout, async { tokio::try_join!(readings, shared) }).await??;

    let disagree_on = |subject: &Subject| match *subject {
        Subject::Data => shared.contains(&false),
        Subject::Evidence(kind) => readings.iter().any(|reading| reading.get(kind) != readings[0].get(kind)),
    };
    Ok(Subject::all().filter(disagree_on).collect())
}

async fn share_a_hash(one: &Connection, other: &Connection, route: &Route) -> Result<bool, Error> {
    let probe = route.leave_probe(one).await?;
    let shared = route.take_probe(other, &probe).await?;
    if !shared {
        // No agent will work here, so nothing would sweep it.
        route.take_probe(one, &probe).await?;
    }
    Ok(shared)
}
