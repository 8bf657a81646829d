//! One `--redis` URL: whichever server is its primary at the moment.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;

use redis::PushInfo;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

use super::cluster::{Cluster, beside};
use super::dialer::Dialer;
use super::quorum::{Roster, Traits};
use super::route::Route;
use super::sentinel::Sentinels;
use super::session::{Greeting, Session};
use super::survey::Surveyor;
use super::{Address, Error, Options, Target, Topology, transport};
use crate::clock;
use crate::protocol::Checked;
use crate::protocol::wire::{Reply, Request};

/// To the slot's owner, and on to the node that it is moving the slot to.
const MOST_REDIRECTS: usize = 2;

pub(crate) struct Server {
    index: usize,
    pub target: Target,
    key: String,
    holder: String,
    pub(super) dialer: Rc<Dialer>,
    sentinels: Option<Rc<Sentinels>>,
    /// Also set once a plain address turns out to be a Cluster.
    cluster: OnceCell<Rc<Cluster>>,
    /// While the slot is between nodes: its owner, and the node that has the group.
    moving: RefCell<Option<(Address, Address)>>,
    session: RefCell<Option<Rc<Session>>>,
    /// Once the server has answered, silence cannot be the fault of the URL's scheme.
    has_answered: Cell<bool>,
    surveyor: Surveyor,
    roster: Rc<Roster>,
    pushes: UnboundedSender<PushInfo>,
}

impl Server {
    /// One server for each URL, with the sender of what it publishes.
    pub fn all(options: &Options, mut pushes: impl FnMut() -> UnboundedSender<PushInfo>) -> Vec<Self> {
        let roster = Rc::new(Roster::new(options.targets.iter().map(Target::to_string), options.timing.lease));
        let servers = options.targets.iter().enumerate().map(|(index, target)| Self {
            index,
            target: target.clone(),
            key: options.key.clone(),
            holder: options.holder.clone(),
            dialer: Rc::new(Dialer::for_data(options, target)),
            sentinels: match &target.topology {
                Topology::Sentinel { primary } => {
                    Some(Sentinels::new(primary.clone(), target.hosts.clone(), Dialer::for_sentinels(options, target)))
                }
                _ => None,
            },
            cluster: OnceCell::new(),
            moving: RefCell::default(),
            session: RefCell::default(),
            has_answered: Cell::new(false),
            surveyor: Surveyor::new(options),
            roster: roster.clone(),
            pushes: pushes(),
        });
        servers.collect()
    }

    pub(super) fn session(&self) -> Option<Rc<Session>> {
        self.session.borrow().clone()
    }

    pub fn is_cluster(&self) -> bool {
        self.target.topology == Topology::Cluster || self.cluster.get().is_some()
    }

    fn cluster(&self) -> &Rc<Cluster> {
        self.cluster.get_or_init(|| Cluster::new(self.key.clone(), self.target.hosts.clone(), self.dialer.clone()))
    }

    /// The way to the primary, but for a slot that is on the move.
    async fn locate(&self, in_use: Option<&Address>) -> Result<Route, Error> {
        let (address, config_epoch, is_witnessed) = match &self.sentinels {
            Some(sentinels) => {
                let primary = sentinels.locate().await?;
                (primary.address, Some(primary.config_epoch), true)
            }
            None if self.is_cluster() => {
                let owner = self.cluster().locate(in_use).await?;
                (owner.address, None, owner.is_witnessed)
            }
            None => (self.target.hosts[0].clone(), None, false),
        };
        Ok(Route { address, key: self.key.clone(), asking: false, config_epoch, is_witnessed })
    }

    /// Asks every known sentinel or Cluster node, and returns those that do not answer.
    pub async fn silent_nodes(&self) -> Vec<Address> {
        match &self.sentinels {
            Some(sentinels) => sentinels.silent().await,
            None if self.is_cluster() => self.cluster().silent().await,
            None => Vec::new(),
        }
    }

    /// Asks afresh who the primary is.
    pub async fn check(&self) -> Result<Checked, Error> {
        let before = self.session();
        let session = self.checked_session().await?;
        let is_same_connection = before.is_some_and(|before| Rc::ptr_eq(&before, &session));
        Ok(Checked::Primary { is_same_connection, hears_hints: session.hears_hints })
    }

    /// Makes sure that the session is with the server that is the primary now.
    pub(super) async fn checked_session(&self) -> Result<Rc<Session>, Error> {
        match self.confirm_primary().await {
            Err(Error::Timeout) if !self.has_answered.get() => {
                Err(transport::mismatch(&self.target, &self.dialer).await.unwrap_or(Error::Timeout))
            }
            result => result,
        }
    }

    async fn confirm_primary(&self) -> Result<Rc<Session>, Error> {
        let mut redirects = 0;
        loop {
            let route = self.route().await?;
            match self.session_on(&route).await {
                Ok(session) => {
                    let traits = Traits::of_server(&session.identity(), session.connection.peer);
                    self.roster.admit(self.index, traits, clock::now())?;
                    self.session.replace(Some(session.clone()));
                    return Ok(session);
                }
                Err(error) if self.follow(&error, &route) && redirects < MOST_REDIRECTS => {
                    self.session.take();
                    redirects += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn route(&self) -> Result<Route, Error> {
        let current = self.session();
        let to_owner = self.locate(current.as_ref().map(|session| &session.route.address)).await?;
        self.moving.borrow_mut().take_if(|(from, _)| *from != to_owner.address);
        Ok(match &*self.moving.borrow() {
            Some((_, to)) => Route { address: to.clone(), asking: true, is_witnessed: false, ..to_owner },
            None => to_owner,
        })
    }

    async fn session_on(&self, route: &Route) -> Result<Rc<Session>, Error> {
        // After a failover and back, this check must not vouch for a call that knew nothing of it.
        if self.session.borrow_mut().take_if(|session| session.route.config_epoch != route.config_epoch).is_some() {
            self.surveyor.forget_server();
        }
        if let Some(session) = self.session() {
            if route.is_witnessed && self.needs_no_new_connection(&session, route).await? {
                return Ok(session);
            }
            // An old connection outlives a change of what its address leads to, so only a new one can tell.
            let fresh = self.dialer.dial(&route.address, None).await?;
            if timeout(self.dialer.timeout, session.is_reached_by(&fresh)).await?? {
                return Ok(session);
            }
            self.session.take();
            self.surveyor.forget_server();
        }
        self.open(route).await.map(Rc::new)
    }

    /// A failure on the old connection settles nothing: the server may have restarted, and take a new one at once.
    async fn needs_no_new_connection(&self, session: &Session, route: &Route) -> Result<bool, Error> {
        let [ip, ..] = self.dialer.resolve(&route.address).await?[..] else { return Ok(false) };
        let answer = session.still_answers_at(SocketAddr::new(ip, route.address.port));
        Ok(matches!(timeout(self.dialer.timeout / 4, answer).await, Ok(Ok(true))))
    }

    async fn open(&self, route: &Route) -> Result<Session, Error> {
        self.surveyor.may_connect()?;
        let greeting = Greeting::exchange(&self.dialer, route, &self.pushes).await?;
        self.has_answered.set(true);
        if greeting.is_cluster() && !self.is_cluster() {
            return Err(Error::Moved(route.address.clone()));
        }
        let introduction = async { tokio::join!(greeting.read(route), greeting.subscribe(route)) };
        let (reading, hears_hints) = timeout(self.dialer.timeout, introduction).await?;
        let reading = reading?;
        // The survey would refuse the replica of another URL's server too, but could not say whose it is.
        self.roster.admit(self.index, Traits::in_info(&reading), clock::now())?;
        let identity = self.surveyor.identify(reading, &self.dialer, route).await?;
        Ok(Session::new(greeting, route.clone(), identity, hears_hints))
    }

    pub async fn call(&self, request: &Request) -> Result<Reply, Error> {
        let session = self.session().ok_or(Error::Closed)?;
        let result = timeout(self.dialer.timeout, session.call(&self.holder, request)).await;
        let error = match result.unwrap_or(Err(Error::Timeout)) {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        self.follow(&error, &session.route);
        self.session.borrow_mut().take_if(|current| Rc::ptr_eq(current, &session));
        Err(error)
    }

    /// If `error` is a Cluster's redirect, notes where it points and returns true.
    fn follow(&self, error: &Error, from: &Route) -> bool {
        match error {
            Error::Moved(_) => {
                self.moving.take();
                self.cluster();
            }
            Error::Moving(to) => {
                self.moving.replace(Some((from.address.clone(), beside(to.clone(), &from.address))));
            }
            _ => return false,
        }
        true
    }
}
