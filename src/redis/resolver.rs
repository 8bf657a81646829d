//! Host names to addresses. While DNS is down, the last answer stands.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};

use super::Error;

/// Pods that come and go leave names behind.
const MOST_HOSTS: usize = 256;

type Lookup = Shared<LocalBoxFuture<'static, Result<Vec<IpAddr>, String>>>;

#[derive(Default)]
struct Host {
    known: Vec<IpAddr>,
    /// A hung lookup cannot be cancelled, so it is awaited again rather than repeated.
    lookup: Option<Lookup>,
}

pub(super) struct Resolver {
    look_up: fn(&str) -> io::Result<Vec<IpAddr>>,
    hosts: RefCell<HashMap<String, Rc<RefCell<Host>>>>,
}

impl Default for Resolver {
    fn default() -> Self {
        let look_up = |host: &str| Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect());
        Self { look_up, hosts: RefCell::default() }
    }
}

impl Resolver {
    /// Waits only `patience` for DNS if there is an earlier answer. The order is kept from call to
    /// call, so that a name with several addresses goes on reaching one server.
    pub async fn resolve(&self, name: &str, patience: Duration) -> Result<Vec<IpAddr>, Error> {
        if let Ok(address) = name.parse() {
            return Ok(vec![address]);
        }
        let host = self.host(name);
        let lookup = host.borrow_mut().lookup.get_or_insert_with(|| self.start(name)).clone();
        let patience = if host.borrow().known.is_empty() { 3 * patience } else { patience };
        let answer = tokio::time::timeout(patience, lookup).await;
        let mut host = host.borrow_mut();
        host.lookup.take_if(|_| answer.is_ok());
        match answer.unwrap_or(Err("DNS does not answer".into())) {
            Ok(mut found) => {
                found.sort_by_key(|address| host.known.iter().position(|known| known == address).unwrap_or(usize::MAX));
                host.known = found;
            }
            Err(cause) if host.known.is_empty() => return Err(Error::Dns { host: name.into(), cause }),
            Err(_) => {}
        }
        Ok(host.known.clone())
    }

    /// Tries `address` last from now on.
    pub fn demote(&self, name: &str, address: IpAddr) {
        if let Some(host) = self.hosts.borrow().get(name) {
            host.borrow_mut().known.sort_by_key(|known| *known == address);
        }
    }

    fn host(&self, name: &str) -> Rc<RefCell<Host>> {
        let mut hosts = self.hosts.borrow_mut();
        if hosts.len() > MOST_HOSTS {
            hosts.clear();
        }
        hosts.entry(name.into()).or_default().clone()
    }

    fn start(&self, name: &str) -> Lookup {
        let (look_up, name) = (self.look_up, name.to_owned());
        let lookup = tokio::task::spawn_blocking(move || look_up(&name));
        lookup
            .map(|joined| joined.map_err(io::Error::other).flatten().map_err(|cause| cause.to_string()))
            .boxed_local()
            .shared()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);
    const ONE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(127, 0, 0, 1));
    const TWO: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(127, 0, 0, 2));

    #[tokio::test]
    async fn the_last_address_stands_while_dns_fails() {
        let mut resolver = Resolver { look_up: |_| Ok(vec![ONE]), hosts: RefCell::default() };
        resolver.resolve("redis", PATIENCE).await.unwrap();
        resolver.look_up = |_| Err(io::Error::other("down"));
        assert_eq!(resolver.resolve("redis", PATIENCE).await, Ok(vec![ONE]));
        assert!(matches!(resolver.resolve("other", PATIENCE).await, Err(Error::Dns { .. })));
        resolver.look_up = |_| Ok(vec![TWO]);
        assert_eq!(resolver.resolve("redis", PATIENCE).await, Ok(vec![TWO]));
    }

    #[tokio::test]
    async fn round_robin_answers_keep_one_order() {
        let mut resolver = Resolver { look_up: |_| Ok(vec![ONE, TWO]), hosts: RefCell::default() };
        resolver.resolve("redis", PATIENCE).await.unwrap();
        resolver.look_up = |_| Ok(vec![TWO, ONE]);
        assert_eq!(resolver.resolve("redis", PATIENCE).await, Ok(vec![ONE, TWO]));
        resolver.demote("redis", ONE);
        assert_eq!(resolver.resolve("redis", PATIENCE).await, Ok(vec![TWO, ONE]));
    }
}
