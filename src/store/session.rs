//! The connection that carries calls to one primary, with what is known of that server's identity.

use std::cell::{Cell, RefCell};

use redis::{PushInfo, Value};
use tokio::sync::mpsc::UnboundedSender;

use super::connection::{Connection, Info, parse};
use super::dialer::Dialer;
use super::script::{self, Context};
use super::{Address, Error};
use crate::lease::Moment;
use crate::lease::wire::{Reply, Request};

/// Enough for a missing script, a stale mark, and a mark that changes meanwhile.
const MOST_TRIES: usize = 4;

pub(super) struct Session {
    pub connection: Connection,
    pub address: Address,
    /// None where `INFO` is denied.
    pub run_id: Option<String>,
    pub replication_id: RefCell<String>,
    pub is_cluster: bool,
    pub notices: bool,
    /// The slot is still being moved to this node, which serves it only to those who ask.
    asking: bool,
    /// Whether the script has been told that this may be another server.
    introduced: Cell<bool>,
    /// The start of the last check that found this server to be the primary.
    pub checked: Cell<Moment>,
}

impl Session {
    pub async fn open(
        dialer: &Dialer,
        address: Address,
        asking: bool,
        key: &str,
        pushes: &UnboundedSender<PushInfo>,
    ) -> Result<Self, Error> {
        let (connection, resp3) = match dialer.dial(&address, Some(pushes)).await {
            // Some proxies speak only RESP2.
            Err(Error::Server(_) | Error::Denied(_)) => (dialer.dial(&address, None).await?, false),
            dialed => (dialed?, true),
        };
        let squad = format!("{key}:{}", fastrand::u8(..script::SQUADS));
        let subscribed =
            async { resp3 && tokio::join!(connection.subscribe(key), connection.subscribe(&squad)).0.is_ok() };
        let greeting = async { tokio::join!(connection.info("server"), connection.info("replication"), subscribed) };
        let (server, replication, notices) = tokio::time::timeout(dialer.timeout, greeting).await?;
        let (server, replication) = (server?, replication?);
        let mode = server.as_ref().and_then(Info::mode);
        if mode == Some("sentinel") {
            return Err(Error::IsSentinel);
        }
        Ok(Self {
            run_id: server.as_ref().and_then(|info| info.get("run_id")).map(String::from),
            replication_id: RefCell::new(replication.as_ref().map(replication_id).unwrap_or_default().into()),
            is_cluster: mode == Some("cluster"),
            connection,
            address,
            notices,
            asking,
            introduced: Cell::new(false),
            checked: Cell::default(),
        })
    }

    /// Whether `fresh`, a new connection to the primary's address, reaches this session's server.
    pub async fn is_reached_by(&self, fresh: &Connection, key: &str) -> Result<bool, Error> {
        if let Some(run_id) = &self.run_id {
            return Ok(fresh.info("server").await?.is_some_and(|info| info.get("run_id") == Some(run_id)));
        }
        let field = format!("?{}", fastrand::u64(..));
        let mut leave = redis::cmd("EVAL");
        leave.arg(include_str!("probe.lua")).arg(1).arg(key).arg(&field);
        if self.run(&self.connection, leave).await.is_err() {
            return Ok(false);
        }
        let mut take = redis::cmd("HDEL");
        take.arg(key).arg(&field);
        Ok(self.run(fresh, take).await? == Value::Int(1))
    }

    async fn run(&self, connection: &Connection, command: redis::Cmd) -> Result<Value, Error> {
        parse(connection.pipeline(&self.pipeline(command)).await?.pop().ok_or(Error::Garbled)?)
    }

    fn pipeline(&self, command: redis::Cmd) -> redis::Pipeline {
        let mut pipeline = redis::pipe();
        if self.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(command);
        pipeline
    }

    pub async fn call(&self, key: &str, holder: &str, request: &Request) -> Result<Reply, Error> {
        let (mut history_is_fresh, mut with_source) = (false, false);
        for _ in 0..MOST_TRIES {
            let history = self.run_id.as_ref().map(|run_id| format!("{run_id}:{}", self.replication_id.borrow()));
            let unproven = history.is_none() && !self.introduced.get();
            let context = Context {
                key,
                holder,
                history: history.as_deref().unwrap_or(""),
                history_is_fresh,
                unproven,
                by_fingerprint: false,
            };
            let mut pipeline = self.pipeline(script::command(context, request, with_source));
            // A server can be demoted, resynced and promoted under a live connection. Only a reading
            // taken after the script shows that the script was given the right history.
            if history.is_some() {
                pipeline.cmd("INFO").arg("replication");
            }
            let mut values = self.connection.pipeline(&pipeline).await?;
            let after = history.and_then(|_| values.pop());
            let result = parse::<Value>(values.pop().ok_or(Error::Garbled)?);
            let reply = match result {
                Err(Error::NoScript) => {
                    with_source = true;
                    None
                }
                result => script::reply(&result?)?,
            };
            let mut unchanged = true;
            if let Some(after) = after {
                let info = Info(parse(after)?);
                unchanged = *self.replication_id.borrow() == replication_id(&info);
                if !unchanged {
                    self.replication_id.replace(replication_id(&info).into());
                }
            }
            match reply.filter(|_| unchanged) {
                Some(reply) if reply.outcomes.len() == request.ops.len() => {
                    self.introduced.set(true);
                    return Ok(reply);
                }
                Some(_) => return Err(Error::Garbled),
                None => history_is_fresh = true,
            }
        }
        Err(Error::Garbled)
    }
}

fn replication_id(info: &Info) -> &str {
    info.get("master_replid").unwrap_or_default()
}
