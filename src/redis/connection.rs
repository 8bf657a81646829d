//! One open connection. It never reconnects or re-sends: what it reaches is what was checked.

use std::net::SocketAddr;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, PushInfo, RedisConnectionInfo, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::AbortHandle;

use super::Error;

pub(super) struct Connection {
    inner: MultiplexedConnection,
    task: AbortHandle,
    pub peer: SocketAddr,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Connection {
    /// With `pushes`, speaks RESP3 so that published messages share the connection.
    pub async fn open(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: SocketAddr,
        mut info: RedisConnectionInfo,
        pushes: Option<UnboundedSender<PushInfo>>,
    ) -> Result<Self, Error> {
        let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
        if let Some(pushes) = pushes {
            config = config.set_push_sender(pushes);
            info = info.set_protocol(redis::ProtocolVersion::RESP3);
        }
        let (inner, driver) =
            MultiplexedConnection::new_with_config(&info.set_skip_set_lib_name(), stream, config).await?;
        Ok(Self { inner, task: tokio::spawn(driver).abort_handle(), peer })
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        parse(self.inner.clone().send_packed_command(command).await?)
    }

    /// One value a command, each of which may be an error.
    pub async fn pipeline(&self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        Ok(self.inner.clone().send_packed_commands(pipeline, 0, pipeline.len()).await?)
    }

    pub async fn subscribe(&self, channel: &str) -> Result<(), Error> {
        self.query::<Value>(redis::cmd("SUBSCRIBE").arg(channel)).await.map(drop)
    }

    /// Whether the server has the address that was dialled as its own, so that no Service or proxy is between.
    pub async fn is_direct(&self) -> bool {
        let Ok(client) = self.query::<String>(redis::cmd("CLIENT").arg("INFO")).await else { return false };
        let own_address = client.split_whitespace().find_map(|field| field.strip_prefix("laddr="));
        own_address.and_then(|address| address.parse().ok()) == Some(self.peer)
    }

    /// One section of `INFO`, or none where that is not to be had.
    pub async fn info(&self, section: &str) -> Result<Option<Info>, Error> {
        self.info_sections(&[section]).await
    }

    /// Before Redis 7, a server takes only one section.
    pub async fn info_sections(&self, sections: &[&str]) -> Result<Option<Info>, Error> {
        match self.query(redis::cmd("INFO").arg(sections)).await {
            Ok(text) => Ok(Some(Info(text))),
            Err(Error::Denied(_)) => Ok(None),
            // A proxy may not know the command, or the section.
            Err(Error::Server(text)) if text.starts_with("ERR") => Ok(None),
            Err(error) => Err(error),
        }
    }
}

pub(super) fn parse<T: FromRedisValue>(value: Value) -> Result<T, Error> {
    match value {
        Value::ServerError(error) => Err(Error::from_server(error.code(), error.details().unwrap_or_default())),
        value => T::from_redis_value(value).map_err(|_| Error::Garbled),
    }
}

pub(super) struct Info(pub String);

impl Info {
    pub fn get(&self, field: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
    }

    /// `standalone`, `sentinel` or `cluster`.
    pub fn mode(&self) -> Option<&str> {
        self.get("redis_mode").or(self.get("server_mode"))
    }
}
