//! One `--redis` URL: whichever server is its primary at the moment.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use redis::PushInfo;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

use super::cluster::{Cluster, beside};
use super::dialer::Dialer;
use super::quorum::Roster;
use super::sentinel::Sentinels;
use super::session::Session;
use super::{Address, Error, Options, Target, Topology};
use crate::clock;
use crate::lease::Moment;
use crate::lease::wire::{Reply, Request};

pub(super) struct Server {
    index: usize,
    pub target: Target,
    key: String,
    holder: String,
    pub dialer: Rc<Dialer>,
    sentinels: Option<Rc<Sentinels>>,
    /// Also set once a plain address turns out to be a Cluster.
    cluster: OnceCell<Cluster>,
    /// While the slot is between nodes: its owner, and the node that has the group.
    moving: RefCell<Option<(Address, Address)>>,
    session: RefCell<Option<Rc<Session>>>,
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
            key: options.key(),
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
            roster: roster.clone(),
            pushes: pushes(),
        });
        servers.collect()
    }

    pub fn session(&self) -> Option<Rc<Session>> {
        self.session.borrow().clone()
    }

    pub fn is_cluster(&self) -> bool {
        self.target.topology == Topology::Cluster || self.cluster.get().is_some()
    }

    fn cluster(&self) -> &Cluster {
        self.cluster.get_or_init(|| Cluster::new(self.key.clone(), self.target.hosts.clone(), self.dialer.clone()))
    }

    async fn locate(&self, in_use: Option<&Address>) -> Result<Address, Error> {
        match &self.sentinels {
            Some(sentinels) => sentinels.locate().await,
            None if self.is_cluster() => self.cluster().locate(in_use).await,
            None => Ok(self.target.hosts[0].clone()),
        }
    }

    /// Asks afresh who the primary is, and makes sure that the session is with that very server.
    pub async fn check(&self) -> Result<Rc<Session>, Error> {
        let started = clock::now();
        let current = self.session();
        let owner = self.locate(current.as_ref().map(|session| &session.address)).await?;
        self.moving.borrow_mut().take_if(|(from, _)| *from != owner);
        let moved_to = self.moving.borrow().as_ref().map(|(_, to)| to.clone());
        let (asking, address) = (moved_to.is_some(), moved_to.unwrap_or(owner));

        let session = match current {
            Some(session) if self.still_reaches(&session, &address).await? => session,
            _ => {
                self.session.take();
                Rc::new(Session::open(&self.dialer, address, asking, &self.key, &self.pushes).await?)
            }
        };
        if session.is_cluster && !self.is_cluster() {
            self.cluster();
            return Box::pin(self.check()).await;
        }
        let identity = session.run_id.clone().unwrap_or_else(|| session.connection.peer.to_string());
        let marks = vec![identity, session.replication_id.borrow().clone()];
        self.roster.admit(self.index, marks, clock::now())?;
        session.checked.set(started);
        self.session.replace(Some(session.clone()));
        Ok(session)
    }

    /// An old connection outlives a change of what its address leads to, so only a new one can tell.
    async fn still_reaches(&self, session: &Session, address: &Address) -> Result<bool, Error> {
        let fresh = self.dialer.dial(address, None).await?;
        timeout(self.dialer.timeout, session.is_reached_by(&fresh, &self.key)).await?
    }

    /// Also returns the start of the last check that vouches for the server that answered.
    pub async fn call(&self, request: &Request) -> Result<(Reply, Moment), Error> {
        let session = self.session().ok_or(Error::Closed)?;
        let result = timeout(self.dialer.timeout, session.call(&self.key, &self.holder, request)).await;
        let error = match result.unwrap_or(Err(Error::Timeout)) {
            Ok(reply) => return Ok((reply, session.checked.get())),
            Err(error) => error,
        };
        match &error {
            Error::Moved(_) => {
                self.moving.take();
                self.cluster();
            }
            Error::Moving(to) => {
                self.moving.replace(Some((session.address.clone(), beside(to.clone(), &session.address))));
            }
            _ => {}
        }
        self.session.borrow_mut().take_if(|current| Rc::ptr_eq(current, &session));
        Err(error)
    }
}
