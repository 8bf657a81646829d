//! Leadership: who leads now, and an operator's ways to change that.

mod campaign;
mod leading;
mod resignation;
mod terms;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::warn;

pub use campaign::Transition;
pub use terms::{Ending, Term, Terms};

use crate::clock;
use crate::health::{Condition, Fitness};
use crate::leases::{LEADER, Leases, Standing, Undecided, WatchedRegister};
use crate::protocol::wire::Name;
use crate::protocol::{Answer, Command, Grant, GroupView, Token};
use crate::wait::{self, Watched};
use crate::wait_group::{InProgress, WaitGroup};
use resignation::Resignation;

/// Why the answer is no.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    ShuttingDown,
    Standby,
    AppDown,
    /// Only for a claim, which an unready pod leaves to a Ready one.
    NotReady,
    Resigned,
    RedisUnreachable,
    Follower,
    HoldBack,
    Electing,
}

impl Reason {
    /// Why the pod may take on no work, if it may not.
    pub fn of_unfit(condition: Condition) -> Option<Self> {
        if condition.is_leaving() {
            Some(Self::ShuttingDown)
        } else if condition.standby.is_on() {
            Some(Self::Standby)
        } else {
            (!condition.is_sound()).then_some(Self::AppDown)
        }
    }
}

/// The answer to `GET /leader`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leadership {
    pub is_leader: bool,
    pub name: Option<Name>,
    pub token: Option<Token>,
    pub expires_in_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
}

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("nobody leads now, so there is nothing to transfer")]
    NoLeader,
    #[error(
        "{0} did not take over: no agent of that name is in the group, it is on standby, or its app is not healthy"
    )]
    NotTaken(String),
    #[error("Redis is away or holding back")]
    CannotTell(Undecided),
}

pub struct Election {
    leases: Leases,
    fitness: Rc<Fitness>,
    pub id: Name,
    /// Clients compare the leader's name with this too.
    host_name: String,
    release_on_delete: bool,
    /// The lease, for as long as the answer may be yes.
    term: watch::Sender<Option<watch::Receiver<Standing>>>,
    terms: WatchedRegister<Terms>,
    /// Callers that must stop before the lease is released.
    dependants: WaitGroup,
    resignation: Resignation,
    /// The pod that this leader has nominated of its own accord.
    yielding_to: RefCell<Option<Name>>,
    /// Renewals that came with less than half of the lease left.
    pub late_renewals: Cell<u64>,
}

impl Election {
    pub fn new(leases: Leases, fitness: Rc<Fitness>, id: &str, host_name: String, release_on_delete: bool) -> Self {
        Self {
            terms: leases.watch_register(LEADER),
            leases,
            fitness,
            id: id.into(),
            host_name,
            release_on_delete,
            term: watch::Sender::new(None),
            dependants: WaitGroup::default(),
            resignation: Resignation::default(),
            yielding_to: RefCell::default(),
            late_renewals: Cell::new(0),
        }
    }

    /// The lease, if this agent holds it at this very moment.
    pub fn grant(&self) -> Option<Grant> {
        self.term.borrow().as_ref()?.borrow().grant()
    }

    /// The token of [`Self::grant`].
    pub fn token(&self) -> Option<Token> {
        self.grant().map(|grant| grant.token)
    }

    pub fn leadership(&self) -> Leadership {
        if let Some(grant) = self.grant() {
            let expires_in_ms = Some(clock::millis_until(grant.deadline));
            return Leadership {
                is_leader: true,
                name: Some(self.id.clone()),
                token: Some(grant.token),
                expires_in_ms,
                reason: None,
            };
        }
        let view = self.leases.view();
        let reason = self.why_not_leading(&view);
        // A twin's lease, or this agent's lapsed one, must not read as "you lead".
        let name =
            view.leader.map(|leader| leader.record.holder).filter(|name| *name != self.id && **name != self.host_name);
        Leadership { is_leader: false, name, token: None, expires_in_ms: None, reason: Some(reason) }
    }

    fn why_not_leading(&self, view: &GroupView) -> Reason {
        if let Some(reason) = Reason::of_unfit(self.fitness.get()) {
            reason
        } else if self.resignation.is_in_force() {
            Reason::Resigned
        } else if !view.reachable {
            Reason::RedisUnreachable
        } else if view.leader.is_some() {
            Reason::Follower
        } else if view.hold_back.is_some() {
            Reason::HoldBack
        } else {
            Reason::Electing
        }
    }

    pub fn terms(&self) -> Terms {
        self.terms.get().unwrap_or_default()
    }

    /// Changes when this agent's term begins or ends.
    pub fn term_changes(&self) -> &impl Watched {
        &self.term
    }

    pub async fn until_leading(&self) {
        wait::until([&self.term], || self.grant().is_some()).await;
    }

    /// Waits until [`Self::token`] is something other than `token`.
    pub async fn until_token_differs(&self, token: Option<Token>) {
        wait::until([&self.term], || self.token() != token).await;
    }

    /// Waits until `reached` holds of [`Self::leadership`]. A renewal alone does not wake it.
    pub async fn until_leadership(&self, reached: impl Fn(Leadership) -> bool) {
        let sources: [&dyn Watched; 4] = [&self.term, self.leases.view_changes(), &*self.fitness, &self.resignation];
        wait::until(sources, || reached(self.leadership())).await;
    }

    /// Waits to lead. The lease is then not released early while the [`InProgress`] lives.
    pub async fn depend(&self) -> (watch::Receiver<Standing>, Token, InProgress) {
        loop {
            self.until_leading().await;
            if let Some((term, token)) = self.term.borrow().clone().zip(self.token()) {
                return (term, token, self.dependants.begin());
            }
        }
    }

    /// Steps down, and lets others go first for a lease. Returns whether this agent was leading.
    pub fn resign(&self) -> bool {
        let led = self.grant().is_some();
        if led {
            self.resignation.begin(clock::now() + self.leases.timing().lease);
            self.term.send_replace(None);
        }
        led
    }

    /// Hands over to a pod that outranks this leader, if that pod can take over.
    pub async fn yield_to(&self, successor: &str) {
        let was_chosen = self.terms().previous_ending() == Some(Ending::Transferred);
        // A terminating pod keeps the lease until its app has exited, so that two never work side by side.
        if was_chosen || self.fitness.get().is_leaving() || self.has_nominee() {
            return;
        }
        self.yielding_to.replace(Some(successor.into()));
        if let Err(cause) = self.transfer(successor).await {
            warn!(reason = %cause, "could not make way for a pod of higher rank");
        }
        self.yielding_to.take();
    }

    /// Makes the agent with the id `successor` the leader. The leader steps down only once that
    /// agent has said that it is ready, so a failure changes nothing.
    pub async fn transfer(&self, successor: &str) -> Result<(), TransferError> {
        let leads = || self.leases.view().leader.is_some_and(|leader| *leader.record.holder == *successor);
        let lease = self.leases.timing().lease;
        let nominate = async |nominee: Option<&str>| {
            let command = Command::Nominate { name: LEADER.into(), nominee: nominee.map(Name::from) };
            self.leases.submit_within(lease, command).await.map_err(TransferError::CannotTell)
        };
        if leads() && self.leases.view().reachable {
            return Ok(());
        }
        // Nobody can take over during a hold-back, so the successor's time counts from its end.
        let is_open = || self.leases.view().hold_back.is_none();
        tokio::time::timeout(2 * lease, wait::until([self.leases.view_changes()], is_open))
            .await
            .map_err(|_| TransferError::CannotTell(self.leases.why_undecided()))?;
        if nominate(Some(successor)).await? != Answer::Done {
            return Err(TransferError::NoLeader);
        }
        if tokio::time::timeout(2 * lease, wait::until([self.leases.view_changes()], leads)).await.is_ok() {
            return Ok(());
        }
        nominate(None).await?;
        // It may have taken over just before the withdrawal.
        if leads() { Ok(()) } else { Err(TransferError::NotTaken(successor.into())) }
    }
}
