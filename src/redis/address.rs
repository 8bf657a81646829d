//! Redis URLs. No message here repeats any part of one, as a typo can put a password anywhere.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::secrets::{Login, Password};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host:port` as Redis writes it, where an IPv6 host has no brackets.
    pub(super) fn announced(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { host: host.trim_matches(['[', ']']).into(), port: port.parse().ok()? })
    }

    fn parse(text: &str, default_port: u16) -> Result<Self, &'static str> {
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or("an IPv6 host lacks its closing bracket")?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c)) {
            return Err(
                "a host is missing or is not a host name; write redis://HOST:6379, with an IPv6 host in brackets",
            );
        }
        let port = match port {
            "" => default_port,
            _ => port
                .strip_prefix(':')
                .and_then(|digits| digits.parse().ok())
                .filter(|port| *port > 0)
                .ok_or("a port is not a number from 1 to 65535; an IPv6 host goes in brackets")?,
        };
        Ok(Self { host: host.to_ascii_lowercase(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Plain,
    Sentinel { primary: String },
    Cluster,
}

/// One `--redis` value. It displays without its user and password.
#[derive(Clone, Debug)]
pub struct Target {
    pub tls: bool,
    pub topology: Topology,
    pub hosts: Vec<Address>,
    pub login: Login,
    pub database: u16,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const SCHEMES: &str = "it must start with redis://, rediss://, redis[s]+sentinel:// or redis[s]+cluster://, or the same with valkey";
        let (scheme, rest) = url.trim().split_once("://").ok_or(SCHEMES)?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let tls = match transport {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(SCHEMES),
        };
        // The last @ ends the password, so that it may hold @, / and # unescaped.
        let (userinfo, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if rest.contains(['?', '#']) {
            return Err("it takes no ?options; see `tenure agent --help` for the TLS and password settings");
        }
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let path = path.trim_end_matches('/');
        let (topology, database, port) = match topology {
            "" => (Topology::Plain, path, 6379),
            "cluster" => (Topology::Cluster, path, 6379),
            "sentinel" => match path.split_once('/').unwrap_or((path, "")) {
                ("", _) => return Err("it lacks the primary's name; write redis+sentinel://HOST:26379/mymaster"),
                (primary, database) => (Topology::Sentinel { primary: decode(primary)? }, database, 26379),
            },
            _ => return Err(SCHEMES),
        };
        let hosts = hosts.split(',').map(|host| Address::parse(host.trim(), port)).collect::<Result<Vec<_>, _>>()?;
        if topology == Topology::Plain && hosts.len() > 1 {
            return Err(
                "it has several hosts; use redis+sentinel:// or redis+cluster://, or repeat --redis for a quorum",
            );
        }
        let database = if database.is_empty() { Ok(0) } else { database.parse() };
        let database = database.map_err(|_| "its path must be a database number, as in redis://HOST:6379/2")?;
        if topology == Topology::Cluster && database != 0 {
            return Err("a Cluster has only database 0; remove the number");
        }
        // As in redis-cli, a lone word before the @ is a password.
        let (user, password) = userinfo.split_once(':').unwrap_or(("", userinfo));
        let login = Login {
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: Some(decode(password)?).filter(|password| !password.is_empty()).map(Password::Text),
        };
        Ok(Self { tls, topology, hosts, login, database })
    }
}

fn decode(text: &str) -> Result<String, &'static str> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| "a %-escape in it is not UTF-8; write a literal % as %25")
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.hosts.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        f.write_str(if self.tls { "rediss" } else { "redis" })?;
        match &self.topology {
            Topology::Plain => write!(f, "://{hosts}")?,
            Topology::Cluster => write!(f, "+cluster://{hosts}")?,
            Topology::Sentinel { primary } => write!(f, "+sentinel://{hosts}/{primary}")?,
        }
        if self.database == 0 { Ok(()) } else { write!(f, "/{}", self.database) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_shown_whole_but_without_credentials() {
        for (url, shown) in [
            ("redis://Cache", "redis://cache:6379"),
            ("rediss://app:pw@[::1]:7000/3/", "rediss://[::1]:7000/3"),
            ("redis+sentinel://:pw@a,b:1/main/2", "redis+sentinel://a:26379,b:1/main/2"),
            ("rediss+cluster://a:1, b:2", "rediss+cluster://a:1,b:2"),
            ("valkey://cache", "redis://cache:6379"),
            ("valkeys+sentinel://a/main", "rediss+sentinel://a:26379/main"),
            ("valkey+cluster://a", "redis+cluster://a:6379"),
        ] {
            assert_eq!(url.parse::<Target>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_password_may_hold_any_character() {
        for (written, meant) in [("p@ss/w:o#r?d,", "p@ss/w:o#r?d,"), ("a%40b%25", "a@b%"), ("100%", "100%")] {
            let target: Target = format!("redis://app:{written}@host").parse().unwrap();
            assert!(matches!(target.login.password, Some(Password::Text(text)) if text == meant));
            assert_eq!(target.login.user.as_deref(), Some("app"));
        }
    }

    #[test]
    fn a_wrong_url_names_the_cause() {
        for (url, cause) in [
            ("host:6379", "must start with"),
            ("redis://", "host is missing"),
            ("redis://host:x", "port"),
            ("redis://a,b", "several hosts"),
            ("redis://host/zero", "database number"),
            ("redis+sentinel://host", "primary's name"),
            ("redis+cluster://host/1", "only database 0"),
        ] {
            assert!(url.parse::<Target>().unwrap_err().contains(cause), "{url}");
        }
    }
}
