//! Held locks with a lease of their own, longer than the agent's.
//!
//! A renewed lease that long would make every hold-back as long. So each is a fixed lease, which is
//! copied and written back like any other, and which the agent extends while its caller stays.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::clock;
use crate::leases::{Lease, Leases, Standing};
use crate::protocol::wire::Name;
use crate::protocol::{Answer, Command, Grant, Loss, Moment, Token};
use crate::wait_group::InProgress;

/// After a loss, a lock comes back with the end that a copier last read. So a caller is promised an end only once it
/// has been stored for this many of the group's longest lease: two to copy it, half of one in which a replaced primary
/// still answers, and half to spare.
const LEASES_UNCOPIED: u32 = 3;
/// The stored format has no room for policy. A length this far past a whole second tells the script that an
/// agent extends the lease for a caller: see `is_held_open` in `7-leases.lua`.
const MARK: Duration = Duration::from_micros(1);

/// A `ttl` as it is stored, which is never marked.
pub fn unmarked(ttl: Duration) -> Duration {
    if ttl.subsec_micros() == MARK.subsec_micros() { ttl + MARK } else { ttl }
}

/// The long locks of this agent's callers, each until its last deadline.
pub struct LongLocks {
    leases: Leases,
    keepers: RefCell<HashMap<(Name, Token), Rc<Keeper>>>,
}

/// What a caller holds. Dropping it releases the lock.
pub struct LongLock {
    standing: watch::Receiver<Standing>,
    longest_silence: Duration,
}

impl LongLock {
    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// Also returns while Redis is away, so that no client's read timeout ends what the lease would outlast.
    pub async fn changed(&mut self) -> Standing {
        let _ = timeout(self.longest_silence, self.standing.changed()).await;
        self.standing()
    }
}

struct Keeper {
    name: Name,
    token: Token,
    /// What the caller asked for.
    lease: Duration,
    is_guarded: bool,
    /// The last that the caller was promised.
    deadline: Cell<Moment>,
    standing: watch::Sender<Standing>,
    released: Notify,
}

impl LongLocks {
    pub fn new(leases: Leases) -> Self {
        Self { leases, keepers: RefCell::default() }
    }

    /// How long the fixed lease must be, for its caller to be promised `lease`.
    pub fn stored_length(&self, lease: Duration) -> Duration {
        Duration::from_secs((lease + self.time_to_copy()).as_secs_f64().ceil() as u64) + MARK
    }

    /// A copier reads at the pace of its own lease, which may be longer than this agent's.
    fn time_to_copy(&self) -> Duration {
        LEASES_UNCOPIED * self.leases.client().longest_lease()
    }

    /// Takes over a fixed lease of [`Self::stored_length`], which has just been granted.
    pub fn keep(
        self: &Rc<Self>,
        name: Name,
        (fixed, grant): (Lease, Grant),
        lease: Duration,
        is_guarded: bool,
        counted: [InProgress; 2],
    ) -> LongLock {
        fixed.leave();
        let (token, deadline) = (grant.token, grant.deadline.min(clock::now() + lease));
        let (standing, followed) = watch::channel(Standing::Held(Grant { token, deadline }));
        let (deadline, released) = (Cell::new(deadline), Notify::new());
        let keeper = Rc::new(Keeper { name: name.clone(), token, lease, is_guarded, deadline, standing, released });
        self.keepers.borrow_mut().insert((name, token), keeper.clone());
        spawn_local(self.clone().run(keeper, grant.deadline, counted));
        LongLock { standing: followed, longest_silence: self.leases.timing().longest_silence() }
    }

    /// Tells the caller, if it is this agent's, that its lock is released. True if the lock must stay until
    /// that caller's deadline.
    pub fn release(&self, name: &Name, token: Token) -> bool {
        let Some(keeper) = self.keepers.borrow().get(&(name.clone(), token)).cloned() else { return false };
        keeper.standing.send_replace(Standing::Lost(Loss::Released));
        keeper.released.notify_one();
        keeper.is_guarded
    }

    async fn run(self: Rc<Self>, keeper: Rc<Keeper>, granted_until: Moment, counted: [InProgress; 2]) {
        let may_still_work = tokio::select! {
            biased;
            () = keeper.released.notified() => keeper.is_guarded,
            () = keeper.standing.closed() => false,
            loss = self.extend_until_lost(&keeper, granted_until) => {
                keeper.standing.send_replace(Standing::Lost(loss));
                true
            }
        };
        if may_still_work {
            // An exit need not wait for this: the lock then runs out in Redis.
            drop(counted);
            clock::sleep_until(keeper.deadline.get()).await;
        }
        self.keepers.borrow_mut().remove(&(keeper.name.clone(), keeper.token));
        // The release of an agent's own lease goes out even if nobody waits for the answer.
        self.leases.change(|client| {
            let release = client.submit(Command::Revoke { name: keeper.name.clone(), token: keeper.token });
            client.cancel(release);
        });
    }

    async fn extend_until_lost(&self, keeper: &Keeper, granted_until: Moment) -> Loss {
        let (token, interval) = (keeper.token, self.leases.timing().renewal_interval());
        // Only extensions that were answered count as time, since nothing is copied while Redis is away.
        let (mut answered_for, mut asked) = (Duration::ZERO, clock::now());
        let (mut copied_end, mut uncopied) = (granted_until, VecDeque::new());
        loop {
            let extension = async {
                clock::sleep_until(asked + interval).await;
                asked = clock::now();
                let length = Some(self.stored_length(keeper.lease));
                self.leases.submit(Command::Extend { name: keeper.name.clone(), token, length }).await
            };
            let answer = tokio::select! {
                answer = extension => answer,
                () = clock::sleep_until(keeper.deadline.get()) => return Loss::Expired,
            };
            answered_for += interval;
            match answer {
                // Rule 1: a deadline that has passed is final.
                _ if clock::now() >= keeper.deadline.get() => return Loss::Expired,
                Answer::Extended(grant) => uncopied.push_back((answered_for + self.time_to_copy(), grant.deadline)),
                Answer::Held { .. } => return Loss::Released,
                _ => return Loss::Taken,
            }
            while let Some((_, end)) = uncopied.pop_front_if(|(copied_by, _)| *copied_by <= answered_for) {
                copied_end = end;
            }
            let deadline = copied_end.min(clock::now() + keeper.lease).max(keeper.deadline.get());
            keeper.deadline.set(deadline);
            keeper.standing.send_replace(Standing::Held(Grant { token, deadline }));
        }
    }
}
