//! Named locks and semaphores, on any pod.

pub mod listing;
mod long;

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::leases::{Lease, Leases, Standing, Undecided};
use crate::protocol::wire::{Limit, Name, Record, Wait, semaphore_of};
use crate::protocol::{Acquire, Answer, Command, Grant, Ticket, Token};
use crate::wait_group::{InProgress, WaitGroup};
use listing::{Holder, Lister, Page, Query};
use long::{LongLock, LongLocks};

/// Starts the name of each lease that is a lock.
pub const LOCK_PREFIX: &str = "l:";
/// Each is renewed all the time, and has a connection.
pub const MOST_HELD_OPEN: usize = 16_384;
/// The most that a held lock may ask for. It is lost to the group for that long if its agent dies.
pub const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);

/// Why a lock or a claim was not granted.
pub enum Refusal {
    Taken(Record),
    /// The name is in use under this limit.
    OtherLimit(Limit),
    CannotTell(Undecided),
    Full,
}

/// Asks once, and waits up to `patience` for Redis to be able to tell.
pub async fn try_for(leases: &Leases, request: Acquire, patience: Duration) -> Result<(Lease, Grant), Refusal> {
    let decided = async {
        loop {
            let mut lease = leases.acquire(request.clone());
            match lease.decided().await {
                Standing::Taken(record) => return Err(Refusal::Taken(record)),
                Standing::Full => return Err(Refusal::Full),
                // None if this process was frozen for the whole lease.
                standing => match standing.grant() {
                    Some(grant) => return Ok((lease, grant)),
                    None => continue,
                },
            }
        }
    };
    timeout(patience, decided).await.unwrap_or_else(|_| Err(Refusal::CannotTell(leases.why_undecided())))
}

/// What a caller asks for, however it will hold it.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub name: &'a str,
    /// Without one, a semaphore of that name counts as a holder of the lock.
    pub limit: Option<Limit>,
    /// For the holders.
    pub wait: Duration,
    /// For Redis.
    pub patience: Duration,
}

/// A lock or a semaphore that is held.
pub struct InUse {
    pub name: String,
    pub limit: Limit,
    /// Never empty. The oldest is first.
    pub holders: Vec<Holder>,
}

impl InUse {
    fn new(field: &str, limit: Limit, mut holders: Vec<Holder>) -> Option<Self> {
        holders.sort_by_key(|holder| holder.record.token);
        (!holders.is_empty()).then(|| Self { name: describe(field).0.into(), limit, holders })
    }
}

/// How a lock is held for as long as its caller stays.
#[derive(Clone, Copy)]
pub struct Hold {
    /// How long it outlasts its last renewal, if that is more than the agent's lease.
    pub lease: Option<Duration>,
    /// Its caller needs time to stop, so a release by token waits for the deadline.
    pub is_guarded: bool,
}

/// A lock that is renewed until this is dropped.
pub enum OpenLock {
    Renewed { lease: Lease, _counted: [InProgress; 2] },
    Long(LongLock),
}

impl OpenLock {
    pub fn standing(&self) -> Standing {
        match self {
            Self::Renewed { lease, .. } => lease.standing(),
            Self::Long(lock) => lock.standing(),
        }
    }

    pub async fn changed(&mut self) -> Standing {
        match self {
            Self::Renewed { lease, .. } => lease.changed().await,
            Self::Long(lock) => lock.changed().await,
        }
    }
}

pub struct Locks {
    leases: Leases,
    long: Rc<LongLocks>,
    lister: Lister,
    open: WaitGroup,
    work: Rc<WaitGroup>,
}

impl Locks {
    pub fn new(leases: Leases, work: Rc<WaitGroup>) -> Self {
        let (long, lister) = (Rc::new(LongLocks::new(leases.clone())), Lister::new(leases.clone()));
        Self { long, lister, leases, open: WaitGroup::default(), work }
    }

    pub fn default_patience(&self) -> Duration {
        self.leases.default_patience()
    }

    pub async fn take(&self, wanted: Wanted<'_>, ttl: Duration) -> Result<Grant, Refusal> {
        let (lease, grant) = self.acquire(Acquire::fixed(field(wanted.name), long::unmarked(ttl)), wanted).await?;
        lease.leave();
        Ok(grant)
    }

    pub async fn hold(
        &self,
        wanted: Wanted<'_>,
        Hold { lease, is_guarded }: Hold,
    ) -> Result<(OpenLock, Token), Refusal> {
        if self.open.count() >= MOST_HELD_OPEN {
            return Err(Refusal::Full);
        }
        let name = wanted.name;
        let long_lease = lease.filter(|lease| *lease > self.leases.timing().lease);
        let request = match long_lease {
            Some(lease) => Acquire::fixed(field(name), self.long.stored_length(lease)),
            None => Acquire { is_guarded, ..Acquire::renewed(field(name)) },
        };
        let (granted, grant) = self.acquire(request, wanted).await?;
        let counted = [self.open.begin(), self.work.begin()];
        let lock = match long_lease {
            Some(lease) => OpenLock::Long(self.long.keep(field(name), (granted, grant), lease, is_guarded, counted)),
            None => OpenLock::Renewed { lease: granted, _counted: counted },
        };
        Ok((lock, grant.token))
    }

    async fn acquire(&self, request: Acquire, wanted: Wanted<'_>) -> Result<(Lease, Grant), Refusal> {
        let Wanted { name, limit, wait, patience } = wanted;
        let request = Acquire { is_listed: true, ..request.one_of(limit.unwrap_or(Limit::ONE)) };
        let is_other = |record: &Record| limit.is_some_and(|limit| limit != record.limit());
        if !wait.is_zero() {
            let ticket = Ticket(jiff::Timestamp::now().as_microsecond().max(1) as u64);
            let mut lease = self.leases.acquire(request.clone().waiting(Wait::InLine(ticket)));
            // Only what is there on arrival refuses it. Another limit that comes later is waited for.
            let occupant = self.leases.submit(Command::Peek { name: field(name) });
            let other_limit = async {
                match occupant.await {
                    Answer::Held { record, .. } if is_other(&record) => record.limit(),
                    _ => pending().await,
                }
            };
            let standing = tokio::select! {
                biased;
                standing = timeout(wait, lease.decided()) => standing.ok(),
                other = other_limit, if limit.is_some() => return Err(Refusal::OtherLimit(other)),
            };
            if let Some(grant) = standing.and_then(|standing| standing.grant()) {
                return Ok((lease, grant));
            }
        }
        try_for(&self.leases, request, patience).await.map_err(|refusal| match refusal {
            Refusal::Taken(record) if is_other(&record) => Refusal::OtherLimit(record.limit()),
            refusal => refusal,
        })
    }

    async fn peek(&self, name: Name, patience: Duration) -> Result<Answer, Undecided> {
        self.leases.submit_within(patience, Command::Peek { name }).await
    }

    pub async fn in_use(&self, name: &str, patience: Duration) -> Result<Option<InUse>, Undecided> {
        let lock = field(name);
        let Some(occupant) = Holder::of(self.peek(lock.clone(), patience).await?) else { return Ok(None) };
        let limit = occupant.record.limit();
        if limit == Limit::ONE {
            return Ok(InUse::new(&lock, limit, vec![occupant]));
        }
        let answers = join_all(limit.permits().map(|permit| self.peek(permit.name(&lock), patience))).await;
        let answers = answers.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(InUse::new(&lock, limit, answers.into_iter().filter_map(Holder::of).collect()))
    }

    /// For claims too, as one agent lists one thing at a time.
    pub fn lister(&self) -> &Lister {
        &self.lister
    }

    /// The group's locks and semaphores, by name.
    pub async fn list(&self, query: Query) -> Result<Page<InUse>, Undecided> {
        // A semaphore's permits come together, and the page must not end among them.
        let count = query.count;
        let wider = Query { count: count + usize::from(Limit::MOST.get()), ..query };
        let Page { entries: leases, next } = self.lister.list(LOCK_PREFIX, wider).await?;
        let mut names: Vec<_> = leases.chunk_by(|one, other| describe(&one.0).0 == describe(&other.0).0).collect();
        let has_more = next.is_some() || names.len() > count;
        if next.is_some() && names.len() > 1 {
            names.pop();
        }
        let in_use = names.into_iter().take(count).filter_map(|leases| {
            // A quorum's servers can differ over the limit for a moment.
            let (newest, _) = leases.iter().max_by_key(|(_, holder)| holder.record.token)?;
            let limit = describe(newest).1;
            let holders = leases.iter().filter(|(name, _)| describe(name).1 == limit);
            InUse::new(newest, limit, holders.map(|(_, holder)| holder.clone()).collect())
        });
        let entries: Vec<_> = in_use.collect();
        // A line feed sorts after the tab in a permit's name, and before any character in a lock's.
        let after_last = entries.last().map(|last| format!("{}\n", last.name)).or(next);
        Ok(Page { next: after_last.filter(|_| has_more), entries })
    }

    /// Without a `ttl`, the lock gets the one that it was last given.
    pub async fn extend(
        &self,
        name: &str,
        token: Token,
        ttl: Option<Duration>,
        patience: Duration,
    ) -> Result<Answer, Undecided> {
        let length = ttl.map(long::unmarked);
        self.leases.submit_within(patience, Command::Extend { name: field(name), token, length }).await
    }

    pub async fn release(&self, name: &str, token: Token, patience: Duration) -> Result<Answer, Undecided> {
        let name = field(name);
        if self.long.release(&name, token) {
            return Ok(Answer::Done);
        }
        self.leases.submit_within(patience, Command::Revoke { name, token }).await
    }
}

/// The name that callers know a lock's or a permit's lease by, and its limit.
pub fn describe(field: &str) -> (&str, Limit) {
    let (lock, limit) = semaphore_of(field).unwrap_or((field, Limit::ONE));
    (&lock[LOCK_PREFIX.len()..], limit)
}

fn field(name: &str) -> Name {
    format!("{LOCK_PREFIX}{name}").into()
}
