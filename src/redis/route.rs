//! The way to the group's hash on one server, and the test of whether two connections lead to one hash.

use redis::{Cmd, FromRedisValue, Pipeline};

use super::connection::{Connection, parse};
use super::{Address, Error};

#[derive(Clone)]
pub(super) struct Route {
    pub address: Address,
    pub key: String,
    /// The slot is still being moved to this node, which serves it only to those who ask.
    pub asking: bool,
    /// Sentinel's number for its choice of this primary.
    pub config_epoch: Option<u64>,
    /// The sentinels or another Cluster node named this address, as they would name another after a failover.
    pub is_witnessed: bool,
}

impl Route {
    /// A pipeline that ends in `command`, which names the key.
    pub fn pipeline(&self, command: Cmd) -> Pipeline {
        let mut pipeline = redis::pipe();
        if self.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(command);
        pipeline
    }

    pub async fn run<T: FromRedisValue>(&self, connection: &Connection, command: Cmd) -> Result<T, Error> {
        let mut replies = connection.pipeline(&self.pipeline(command)).await?;
        parse(replies.pop().ok_or(Error::Garbled)?)
    }

    /// Names the key even if `script` does not use it, so that a sharding proxy picks the group's server.
    pub fn eval(&self, script: &str) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(script).arg(1).arg(&self.key);
        command
    }

    /// Writes a field for [`Self::take_probe`] to find through another connection.
    pub async fn leave_probe(&self, connection: &Connection) -> Result<Probe, Error> {
        let field = format!("?{}", fastrand::u64(..));
        let mut leave = self.eval(include_str!("probe.lua"));
        leave.arg(&field);
        self.run::<()>(connection, leave).await?;
        Ok(Probe { field })
    }

    /// Whether `connection` reaches the primary on which `probe` was left.
    pub async fn take_probe(&self, connection: &Connection, probe: &Probe) -> Result<bool, Error> {
        let mut take = redis::cmd("HDEL");
        take.arg(&self.key).arg(&probe.field);
        match self.run(connection, take).await {
            Err(Error::Replica) => Ok(false),
            taken => taken,
        }
    }
}

/// A field that only one server has.
pub(super) struct Probe {
    field: String,
}
