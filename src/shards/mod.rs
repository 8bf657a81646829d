//! Shards: numbered parts of some work, shared among the pods that ask for them.

mod owners;
pub mod rules;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::health::Fitness;
use crate::leases::Leases;
use crate::members::Members;
use crate::protocol::wire::Name;
use crate::protocol::{Answer, Command, LeaseClient, Token};
use crate::wait::Watched;
use crate::{clock, wait};
use rules::{COORDINATOR, CallerId, Count, Holding, News, Pod, Refusal, SEATS, SetStatus, Shard, Sharing};

pub(crate) struct Shards {
    leases: Leases,
    fitness: Rc<Fitness>,
    members: Rc<Members>,
    sharing: RefCell<Sharing>,
    wake: Notify,
    /// Marked each time that the rules have advanced.
    advances: watch::Sender<()>,
    term_seen: Cell<Option<Token>>,
}

/// A caller on an open connection. Dropping it frees its shards at once.
pub(crate) struct Stream {
    shards: Rc<Shards>,
    set: String,
    count: Count,
    id: CallerId,
    told: Option<News>,
}

impl Stream {
    /// Waits for news, but not so long that a client's read timeout would end the stream.
    pub async fn next(&mut self) -> Result<Holding, Refusal> {
        let shards = &self.shards;
        shards.await_news(self.id, self.told).await;
        if shards.news(self.id).is_none() {
            // It was not read for a lease, or this agent was frozen.
            self.id = shards.change(|sharing, client| sharing.open_stream(client, &self.set, self.count))?;
        }
        self.told = shards.news(self.id);
        Ok(shards.tell(self.id))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shards.change(|sharing, _| sharing.close_stream(self.id));
    }
}

impl Shards {
    pub fn new(leases: Leases, fitness: Rc<Fitness>, members: Rc<Members>) -> Self {
        let sharing = RefCell::new(Sharing::new(&leases.client(), SEATS));
        let (wake, advances, term_seen) = Default::default();
        Self { leases, fitness, members, sharing, wake, advances, term_seen }
    }

    /// Answers from memory, once there is a shard to list or after `wait`.
    pub async fn poll(&self, set: &str, count: Count, wait: Duration) -> Result<Holding, Refusal> {
        let gives_up = clock::now() + wait;
        loop {
            let known = self.sharing.borrow().poller(set, count);
            let id = known.map_or_else(|| self.change(|sharing, client| sharing.add_poller(client, set, count)), Ok)?;
            let (holding, left) = (self.tell(id), clock::now().until(gives_up));
            if !holding.shards.is_empty() || left.is_zero() {
                return holding.refusal.map_or(Ok(holding), Err);
            }
            let _ = timeout(left, self.await_news(id, self.news(id))).await;
        }
    }

    pub fn stream(self: &Rc<Self>, set: &str, count: Count) -> Result<Stream, Refusal> {
        let id = self.change(|sharing, client| sharing.open_stream(client, set, count))?;
        Ok(Stream { shards: self.clone(), set: set.into(), count, id, told: None })
    }

    /// Work on those shards, held under `token`, has stopped.
    pub fn confirm(&self, set: &str, token: Token, shards: &[Shard]) {
        self.change(|sharing, _| sharing.confirm(set, token, shards));
    }

    pub fn statuses(&self) -> Vec<SetStatus> {
        self.sharing.borrow().statuses(self.term_seen.get())
    }

    /// A pod that is shutting down withdraws its shards. This waits until each is confirmed or past its promise.
    pub async fn drain(&self) {
        wait::until([&self.advances], || !self.sharing.borrow().holds_any()).await;
    }

    /// Never ends.
    pub async fn run(self: Rc<Self>) {
        let listener = Rc::downgrade(&self);
        self.leases.listen(move |event| {
            if let Some(shards) = listener.upgrade().filter(|shards| shards.sharing.borrow().is_woken_by(event)) {
                shards.wake.notify_one();
            }
        });
        tokio::join!(self.drive(), self.watch_term());
    }

    async fn drive(&self) {
        let mut logged = Vec::new();
        loop {
            let fitness_change = self.fitness.next_change();
            let pod = Pod { member: self.members.own(), may_work: self.fitness.get().is_fit() };
            let wake = self.leases.change(|client| self.sharing.borrow_mut().advance(client, clock::now(), pod));
            self.advances.send_replace(());
            let statuses = self.statuses();
            statuses.iter().filter(|status| !logged.contains(*status)).for_each(|status| log(status, &logged));
            logged = statuses;
            tokio::select! {
                () = fitness_change => {}
                () = self.wake.notified() => {}
                () = clock::sleep_until(wake) => {}
            }
        }
    }

    /// The last pod with a seat leaves its plan behind. A pod whose app has stopped asking must not report that as live.
    async fn watch_term(&self) {
        let lease = self.leases.timing().lease;
        loop {
            wait::until([&self.advances], || self.sharing.borrow().is_bystander()).await;
            self.term_seen.set(timeout(lease, self.token_of(COORDINATOR.into())).await.ok().flatten());
            sleep(lease).await;
        }
    }

    /// That of the lease's holder, if it has one.
    async fn token_of(&self, name: Name) -> Option<Token> {
        let answer = self.leases.submit(Command::Peek { name }).await;
        if let Answer::Held { record, .. } = answer { Some(record.token) } else { None }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Sharing, &mut LeaseClient) -> T) -> T {
        self.wake.notify_one();
        self.leases.change(|client| change(&mut self.sharing.borrow_mut(), client))
    }

    fn tell(&self, id: CallerId) -> Holding {
        self.sharing.borrow_mut().tell(&self.leases.client(), clock::now(), id)
    }

    fn news(&self, id: CallerId) -> Option<News> {
        self.sharing.borrow().news(&self.leases.client(), clock::now(), id)
    }

    async fn await_news(&self, id: CallerId, told: Option<News>) {
        let longest_silence = self.leases.timing().longest_silence();
        let _ = timeout(longest_silence, wait::until([&self.advances], || self.news(id) != told)).await;
    }
}

fn log(status: &SetStatus, logged: &[SetStatus]) {
    let before = logged.iter().find(|before| before.name == status.name);
    let (set, count, owned) = (&*status.name, status.count.0, status.owned);
    if status.refused && !before.is_some_and(|before| before.refused) {
        warn!(set, count, "this pod asks for another count of shards than most do, and gets none");
    }
    if before.map_or(0, |before| before.owned) != owned {
        info!(set, count, owned, "this pod's shards changed");
    }
}
