//! The connection that carries calls to one primary, with what is known of that server's identity.

use std::cell::{Cell, Ref, RefCell};
use std::net::SocketAddr;

use redis::{PushInfo, Value};
use tokio::sync::OnceCell;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

use super::Error;
use super::connection::{Connection, Info, parse};
use super::dialer::Dialer;
use super::identity::{Evidence, Identity, Reading};
use super::route::Route;
use crate::protocol::codec::{self, Context};
use crate::protocol::wire::{Reply, Request};

/// Enough for a missing script, a stale server id, and one that changes meanwhile.
const MOST_TRIES: usize = 4;

/// A new connection, and what its server says of itself. It becomes a session once that is identified.
pub(super) struct Greeting {
    connection: Connection,
    /// None where `INFO` is denied.
    about: Option<Info>,
    /// Whether published messages can share the connection.
    takes_pushes: bool,
}

impl Greeting {
    pub async fn exchange(dialer: &Dialer, route: &Route, pushes: &UnboundedSender<PushInfo>) -> Result<Self, Error> {
        let (connection, resp3) = match dialer.dial(&route.address, Some(pushes)).await {
            // Some proxies speak only RESP2.
            Err(Error::Server(_) | Error::Denied(_)) => (dialer.dial(&route.address, None).await?, false),
            dialed => (dialed?, true),
        };
        let about = timeout(dialer.timeout, connection.info("server")).await??;
        if about.as_ref().and_then(Info::mode) == Some("sentinel") {
            return Err(Error::IsSentinel);
        }
        // Kvrocks sends a published message as an ordinary reply, which would pass for the answer to a call.
        let is_kvrocks = about.as_ref().is_some_and(|about| about.get("kvrocks_version").is_some());
        Ok(Self { connection, about, takes_pushes: resp3 && !is_kvrocks })
    }

    pub fn is_cluster(&self) -> bool {
        self.about.as_ref().and_then(Info::mode) == Some("cluster")
    }

    pub async fn read(&self, route: &Route) -> Result<Reading, Error> {
        Reading::take(&Evidence::ALL, &self.connection, route).await
    }

    /// Returns whether hints will arrive.
    pub async fn subscribe(&self, route: &Route) -> bool {
        self.takes_pushes && self.connection.subscribe(&route.key).await.is_ok()
    }
}

pub(super) struct Session {
    pub connection: Connection,
    pub route: Route,
    pub hears_hints: bool,
    identity: RefCell<Identity>,
    /// The script has yet to be told that this may be another server, and could not notice that by itself.
    unproven: Cell<bool>,
    /// Until the server shows that it cannot give both ids in one `INFO`.
    reads_briefly: Cell<bool>,
    /// Asked once, by the first check that needs to know.
    is_direct: OnceCell<bool>,
}

/// How one run of the script ended.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Attempt {
    Answered(Reply),
    ScriptMissing,
    /// The server id that it was given is not the stored one, or not the server's.
    ServerInDoubt,
}

impl Session {
    pub fn new(greeting: Greeting, route: Route, identity: Identity, hears_hints: bool) -> Self {
        let has_info = greeting.about.is_some();
        Self {
            connection: greeting.connection,
            route,
            hears_hints,
            unproven: Cell::new(!has_info || !identity.is_kept_by_the_script()),
            reads_briefly: Cell::new(true),
            is_direct: OnceCell::new(),
            identity: RefCell::new(identity),
        }
    }

    pub fn identity(&self) -> Ref<'_, Identity> {
        self.identity.borrow()
    }

    /// Whether `fresh`, a new connection to the primary's address, reaches this session's server.
    pub async fn is_reached_by(&self, fresh: &Connection) -> Result<bool, Error> {
        let evidence = self.identity().evidence();
        let (reading, same_hash) = tokio::try_join!(self.read(&evidence, fresh), self.may_share_its_hash_with(fresh))?;
        Ok(same_hash && self.identity().agrees_on(&evidence, &reading))
    }

    async fn read(&self, evidence: &[Evidence], fresh: &Connection) -> Result<Reading, Error> {
        if self.reads_briefly.get() && evidence == Evidence::ALL {
            let reading = Reading::take_all_briefly(fresh, &self.route).await?;
            if Evidence::IN_INFO.into_iter().all(|id| reading.get(id).is_some()) {
                return Ok(reading);
            }
            self.reads_briefly.set(false);
        }
        Reading::take(evidence, fresh, &self.route).await
    }

    /// Whether the server has `peer` as its own address, and answers there with its history unbroken.
    /// A new connection to `peer` could then reach no other.
    pub async fn still_answers_at(&self, peer: SocketAddr) -> Result<bool, Error> {
        if peer != self.connection.peer || !self.identity().shows_all_evidence() {
            return Ok(false);
        }
        if !*self.is_direct.get_or_init(|| self.connection.is_direct()).await {
            return Ok(false);
        }
        let evidence = [Evidence::ReplicationId];
        let reading = Reading::take(&evidence, &self.connection, &self.route).await?;
        Ok(self.identity().agrees_on(&evidence, &reading))
    }

    /// Two servers can have one fingerprint, so with no id from `INFO` the hash itself must show it.
    async fn may_share_its_hash_with(&self, fresh: &Connection) -> Result<bool, Error> {
        if self.identity().info_id().is_some() {
            return Ok(true);
        }
        match self.route.leave_probe(&self.connection).await {
            Ok(probe) => self.route.take_probe(fresh, &probe).await,
            Err(_) => Ok(false),
        }
    }

    pub async fn call(&self, holder: &str, request: &Request) -> Result<Reply, Error> {
        let (mut server_id_is_fresh, mut with_source) = (false, false);
        for _ in 0..MOST_TRIES {
            let server_id = self.identity().server_id().unwrap_or_default();
            let context = Context {
                key: &self.route.key,
                holder,
                server_id: &server_id,
                server_id_is_fresh,
                unproven: self.unproven.get(),
                config_epoch: self.route.config_epoch,
                by_fingerprint: self.identity().counts(Evidence::Fingerprint),
            };
            match self.attempt(codec::command(context, request, with_source), request).await? {
                Attempt::Answered(reply) => {
                    self.unproven.set(false);
                    return Ok(reply);
                }
                Attempt::ScriptMissing => with_source = true,
                Attempt::ServerInDoubt => {
                    self.read_info_again().await?;
                    server_id_is_fresh = true;
                }
            }
        }
        Err(Error::Garbled)
    }

    async fn attempt(&self, command: redis::Cmd, request: &Request) -> Result<Attempt, Error> {
        let mut pipeline = self.route.pipeline(command);
        // A proxy can switch servers under a live connection, and a server can be demoted, resynced and
        // promoted. Only a reading taken after the script shows that it was given the right server id.
        let id = self.identity().info_id();
        if let Some(id) = id {
            pipeline.cmd("INFO").arg(id.section());
        }
        let mut replies = self.connection.pipeline(&pipeline).await?;
        let mut last_reply = || replies.pop().ok_or(Error::Garbled);
        if let Some(id) = id {
            let shown = id.in_info(&Info(parse(last_reply()?)?))?;
            if shown.as_deref() != self.identity().reading.get(id) {
                return Ok(Attempt::ServerInDoubt);
            }
        }
        match parse::<Value>(last_reply()?) {
            Err(Error::NoScript) => Ok(Attempt::ScriptMissing),
            value => Ok(codec::reply(&value?, request)
                .map_err(|_| Error::Garbled)?
                .map_or(Attempt::ServerInDoubt, Attempt::Answered)),
        }
    }

    /// Reads both ids, as a server id made of an old one and a new one is no other agent's.
    async fn read_info_again(&self) -> Result<(), Error> {
        let reading = Reading::take(&Evidence::IN_INFO, &self.connection, &self.route).await?;
        let mut identity = self.identity.borrow_mut();
        let evidence = identity.evidence();
        for id in Evidence::IN_INFO {
            identity.reading.set(id, reading.get(id).map(String::from));
        }
        if identity.evidence() != evidence {
            return Err(Error::Replaced);
        }
        if !identity.is_kept_by_the_script() {
            self.unproven.set(true);
        }
        Ok(())
    }
}
