//! Why a server could not be used. The log, `/status` and `tenure check` all show these words.

use super::Address;

/// The words differ by version, and in a script or while connecting the code is not NOPERM.
const DENIALS: [&str; 4] = ["NOPERM", "has no permissions", "The user executing the script", "ACL failure"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot resolve {host}: {cause}; check the host name")]
    Dns { host: String, cause: String },
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: Address, cause: String },
    #[error(
        "no answer in time: the server is slow, frozen or out of reach; check its load and the network, or raise \
         --lease, as an answer may take a quarter of it, up to 5s"
    )]
    Timeout,
    #[error("this port speaks TLS; write the URL with rediss://")]
    NeedsTls,
    #[error("this port does not speak TLS; write the URL with redis://, or use the server's TLS port")]
    LacksTls,
    #[error(
        "the connection was closed; if this lasts, check whether the server needs rediss:// or a client certificate"
    )]
    Closed,
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("{0}")]
    File(String),
    #[error("wrong user name or password; check the URL, --redis-username and --redis-password[-file]")]
    WrongPassword,
    #[error("the server needs a password; give one in the URL or with --redis-password[-file]")]
    NoPassword,
    #[error("a sentinel refused the login; check --sentinel-username and --sentinel-password[-file]")]
    SentinelLogin,
    #[error("permission denied: {0}; give the user the ACL in docs/redis.md")]
    Denied(String),
    #[error("the server takes no more connections, and each renewal needs one; raise its maxclients")]
    TooManyClients,
    #[error("this is a read-only replica; point --redis at the primary, or use redis+sentinel://")]
    Replica,
    #[error("this is a sentinel; write the URL as redis+sentinel://HOST:PORT/PRIMARY-NAME")]
    IsSentinel,
    #[error("the sentinels know no primary named {0:?}; check the name at the end of the URL")]
    UnknownPrimary(String),
    #[error("only {agreeing} of the {needed} sentinels needed name one primary")]
    NoMajority { agreeing: usize, needed: usize },
    #[error("{0} and {1} reach the same server, or a primary and its replica; a quorum needs independent servers")]
    NotIndependent(String, String),
    #[error(
        "the server cannot be identified, so a failover could go unseen and make two leaders: {0}; use another \
         server, allow INFO if it is denied, or accept that risk with --redis-allow-unidentified true"
    )]
    Unidentified(String),
    #[error(
        "this address spreads connections over separate servers; point --redis at one primary, use \
         redis+sentinel://, or repeat --redis for a quorum"
    )]
    SeveralServers,
    #[error(
        "this is an active replica, so two primaries take writes and each could elect; use one with a single primary"
    )]
    ActiveReplica,
    #[error("another kind of server now answers on this connection")]
    Replaced,
    #[error("the group is stored in format {0}, which this version cannot read; upgrade Tenure")]
    Format(String),
    #[error("the group's slot is now at {0}")]
    Moved(Address),
    #[error("the group's slot is moving to {0}")]
    Moving(Address),
    #[error("the server has not loaded the script")]
    NoScript,
    #[error("the server's answer makes no sense; check that it is Redis 6.2 or later, or Valkey")]
    Garbled,
    #[error("the server said: {0}")]
    Server(String),
}

impl Error {
    /// Whether other credentials might do better.
    pub(super) fn is_about_credentials(&self) -> bool {
        matches!(self, Self::WrongPassword | Self::NoPassword | Self::Tls(_) | Self::File(_) | Self::Closed)
    }

    pub(super) fn from_server(code: &str, detail: &str) -> Self {
        // An unknown command is echoed with its arguments, which may include a password.
        let detail = detail.split(", with args").next().unwrap_or_default();
        let says = |words| code == words || detail.contains(words);
        let redirect = || detail.split(' ').nth(1).and_then(Address::announced);
        match code {
            "MOVED" => redirect().map_or(Self::Garbled, Self::Moved),
            "ASK" => redirect().map_or(Self::Garbled, Self::Moving),
            "NOSCRIPT" => Self::NoScript,
            "FORMAT" => Self::Format(detail.split(' ').next().unwrap_or_default().into()),
            _ if says("WRONGPASS") || says("without any password configured") => Self::WrongPassword,
            _ if says("NOAUTH") => Self::NoPassword,
            _ if says("READONLY") => Self::Replica,
            _ if says("max number of clients") => Self::TooManyClients,
            _ if DENIALS.into_iter().any(says) => Self::Denied(detail.into()),
            _ => Self::Server(format!("{code} {detail}")),
        }
    }
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        let text = error.to_string();
        match error.kind() {
            redis::ErrorKind::Parse => Self::Garbled,
            _ if text.contains("received fatal alert") => {
                Self::Tls("the server refused the client certificate, or needs one; check --redis-cert-file".into())
            }
            _ if error.is_io_error() => Self::Closed,
            _ if error.code().is_some() => {
                Self::from_server(error.code().unwrap_or_default(), error.detail().unwrap_or_default())
            }
            redis::ErrorKind::AuthenticationFailed => Self::WrongPassword,
            _ => Self::from_server("ERR", &text),
        }
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echoed_command_loses_its_arguments() {
        let error =
            Error::from_server("ERR", "unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'u' 'hunter2'");
        assert_eq!(error.to_string(), "the server said: ERR unknown command 'HELLO'");
    }
}
