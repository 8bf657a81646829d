//! How the rest of the agent takes leases, asks about them and shares registers.

mod backend;
mod driver;
mod register;
mod trial;

use std::cell::{Ref, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot, watch};

pub use backend::Backend;
pub use register::WatchedRegister;
pub use trial::hold_trial;

use crate::clock;
use crate::protocol::wire::{Name, Record, Roster};
use crate::protocol::{
    Acquire, AcquisitionId, Answer, Command, CommandId, Event, Grant, GroupView, LeaseClient, Loss, Timing,
};
use crate::redis::Error;
use crate::wait::Watched;
use driver::Driver;

/// The name of the lease that is leadership. Every reply from Redis shows who holds it.
pub const LEADER: &str = "leader";

/// Where an acquisition stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Asking,
    Held(Grant),
    Lost(Loss),
    Taken(Record),
    Full,
}

impl Standing {
    /// The grant, if it holds at this very moment.
    pub fn grant(&self) -> Option<Grant> {
        match *self {
            Self::Held(grant) if clock::now() < grant.deadline => Some(grant),
            _ => None,
        }
    }
}

/// Why Redis could not tell in the time that a caller had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undecided {
    Unreachable,
    HoldBack,
    TooSlow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerState {
    pub url: String,
    pub up: bool,
    pub error: Option<String>,
}

type Listener = Box<dyn Fn(&Event)>;

struct Shared {
    pub client: RefCell<LeaseClient>,
    watchers: RefCell<HashMap<AcquisitionId, watch::Sender<Standing>>>,
    answers: RefCell<HashMap<CommandId, oneshot::Sender<Answer>>>,
    registers: RefCell<HashMap<Name, watch::Sender<()>>>,
    listeners: RefCell<Vec<Listener>>,
    /// Wakes the driver.
    pub work: Notify,
    /// The view as the driver last saw it.
    pub view: watch::Sender<GroupView>,
    pub roster: watch::Sender<Roster>,
    pub flushed: Notify,
    pub errors: RefCell<Vec<Option<Error>>>,
    timing: Timing,
    pub urls: Vec<String>,
}

impl Shared {
    pub fn dispatch(&self) {
        let mut answered = Vec::new();
        while let Some(event) = self.client.borrow_mut().poll_event() {
            self.listeners.borrow().iter().for_each(|listener| listener(&event));
            let (id, standing) = match event {
                Event::Held(id, grant) => (id, Standing::Held(grant)),
                Event::Lost(id, loss) => (id, Standing::Lost(loss)),
                Event::Taken(id, record) => (id, Standing::Taken(record)),
                Event::Full(id) => (id, Standing::Full),
                Event::Answered(id, answer) => {
                    answered.extend(self.answers.borrow_mut().remove(&id).map(|caller| (caller, answer)));
                    continue;
                }
                Event::RegisterChanged(name) => {
                    if let Some(watcher) = self.registers.borrow().get(&name) {
                        watcher.send_replace(());
                    }
                    continue;
                }
            };
            if let Some(watcher) = self.watchers.borrow().get(&id) {
                watcher.send_replace(standing);
            }
        }
        // Last, so that a lock's next holder is woken before the caller that released it.
        for (caller, answer) in answered {
            // The caller may be just about to cancel.
            let _ = caller.send(answer);
        }
    }
}

#[derive(Clone)]
pub struct Leases(Rc<Shared>);

impl Leases {
    /// The future talks to Redis, and never ends. `renewed` hears how long each renewal took, or that
    /// it failed.
    pub fn new(backend: Backend, seed: u64, renewed: impl Fn(Option<Duration>)) -> (Self, impl Future<Output = ()>) {
        let (timing, urls) = (backend.timing(), backend.urls());
        let servers = urls.len();
        let shared = Rc::new(Shared {
            client: RefCell::new(LeaseClient::new(timing, servers, LEADER.into(), seed)),
            answers: RefCell::default(),
            roster: watch::Sender::default(),
            watchers: RefCell::default(),
            work: Notify::new(),
            registers: RefCell::default(),
            listeners: RefCell::default(),
            view: watch::Sender::default(),
            flushed: Notify::new(),
            errors: RefCell::new(vec![None; servers]),
            timing,
            urls,
        });
        (Self(shared.clone()), Driver::new(shared, renewed).run(backend))
    }

    /// For a state machine that uses the client directly. `listener` hears every event, and must not use it.
    pub fn listen(&self, listener: impl Fn(&Event) + 'static) {
        self.0.listeners.borrow_mut().push(Box::new(listener));
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut LeaseClient) -> T) -> T {
        let result = change(&mut self.0.client.borrow_mut());
        self.0.dispatch();
        self.0.work.notify_one();
        result
    }

    pub fn acquire(&self, request: Acquire) -> Lease {
        let id = self.change(|client| client.acquire(clock::now(), request));
        let (watcher, standing) = watch::channel(Standing::Asking);
        self.0.watchers.borrow_mut().insert(id, watcher);
        Lease { id, standing, leases: self.clone(), gives_back: true }
    }

    /// Waits for as long as Redis cannot tell.
    pub async fn submit(&self, command: Command) -> Answer {
        let submitted = Submitted { id: self.change(|client| client.submit(command)), leases: self };
        let (sender, answer) = oneshot::channel();
        self.0.answers.borrow_mut().insert(submitted.id, sender);
        answer.await.expect("the sender is kept until it has answered")
    }

    pub async fn submit_within(&self, patience: Duration, command: Command) -> Result<Answer, Undecided> {
        tokio::time::timeout(patience, self.submit(command)).await.map_err(|_| self.why_undecided())
    }

    /// Long enough to wait out a hold-back.
    pub fn default_patience(&self) -> Duration {
        2 * self.timing().lease
    }

    /// For a caller whose patience has just run out.
    pub fn why_undecided(&self) -> Undecided {
        let view = self.view();
        if !view.reachable {
            Undecided::Unreachable
        } else if view.hold_back.is_some() {
            Undecided::HoldBack
        } else {
            Undecided::TooSlow
        }
    }

    pub fn client(&self) -> Ref<'_, LeaseClient> {
        self.0.client.borrow()
    }

    pub fn timing(&self) -> Timing {
        self.0.timing
    }

    pub fn roster(&self) -> Roster {
        self.0.roster.borrow().clone()
    }

    pub fn roster_changes(&self) -> &impl Watched {
        &self.0.roster
    }

    pub fn view(&self) -> GroupView {
        self.client().view(clock::now())
    }

    /// Changes with [`Self::view`], but not at a mere renewal of the leader's lease.
    pub fn view_changes(&self) -> &impl Watched {
        &self.0.view
    }

    pub fn servers(&self) -> Vec<ServerState> {
        let (client, errors, now) = (self.client(), self.0.errors.borrow(), clock::now());
        let states = self.0.urls.iter().enumerate().map(|(server, url)| ServerState {
            url: url.clone(),
            up: client.is_up(server, now),
            error: errors[server].as_ref().map(Error::to_string),
        });
        states.collect()
    }

    /// Leaves the group. Waits until Redis has every release, register and write-back, or is out of reach.
    pub async fn leave(&self) {
        self.change(LeaseClient::leave);
        let flushed = async {
            while !self.client().is_flushed() {
                self.0.flushed.notified().await;
            }
        };
        let _ = tokio::time::timeout(2 * self.timing().timeout(), flushed).await;
    }
}

/// Cancels a command when it is dropped.
struct Submitted<'a> {
    id: CommandId,
    leases: &'a Leases,
}

impl Drop for Submitted<'_> {
    fn drop(&mut self) {
        if self.leases.0.answers.borrow_mut().remove(&self.id).is_some() {
            self.leases.change(|client| client.cancel(self.id));
        }
    }
}

/// An acquisition. Dropping it ends that, and gives back whatever it got.
pub struct Lease {
    id: AcquisitionId,
    standing: watch::Receiver<Standing>,
    leases: Leases,
    gives_back: bool,
}

impl Lease {
    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    pub fn grant(&self) -> Option<Grant> {
        self.standing.borrow().grant()
    }

    pub async fn changed(&mut self) -> Standing {
        // The sender lives until this lease is dropped.
        let _ = self.standing.changed().await;
        self.standing()
    }

    /// Follows the lease without keeping it.
    pub fn subscribe(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    /// Waits until it is granted or refused.
    pub async fn decided(&mut self) -> Standing {
        let _ = self.standing.wait_for(|standing| *standing != Standing::Asking).await;
        self.standing()
    }

    pub async fn lost(&mut self) -> Loss {
        loop {
            if let Standing::Lost(loss) = self.standing() {
                return loss;
            }
            self.changed().await;
        }
    }

    /// Leaves a fixed lease to run its length. The agent still writes it back if Redis loses it.
    pub fn leave(mut self) {
        self.gives_back = false;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases.0.watchers.borrow_mut().remove(&self.id);
        if self.gives_back {
            self.leases.change(|client| client.release(self.id));
        }
    }
}
