//! Finds the Cluster node that serves the group's slot.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Value;

use super::connection::parse;
use super::dialer::Dialer;
use super::peers::Peers;
use super::{Address, Error};

const ASKED_AT_ONCE: usize = 3;

pub(super) struct Cluster {
    key: String,
    seeds: Vec<Address>,
    peers: Peers,
    /// The node that answered last comes first.
    nodes: RefCell<Vec<Address>>,
}

impl Cluster {
    pub fn new(key: String, seeds: Vec<Address>, dialer: Rc<Dialer>) -> Self {
        Self { key, nodes: RefCell::new(seeds.clone()), seeds, peers: Peers::new(dialer) }
    }

    /// Asks nodes other than the one `in_use`, which would be the last to hear that it was replaced.
    pub async fn locate(&self, in_use: Option<&Address>) -> Result<Address, Error> {
        let others: Vec<_> = self.nodes.borrow().iter().filter(|node| Some(*node) != in_use).cloned().collect();
        // Its own word is enough only where no other node can be heard.
        let own_word = |error| async move {
            match in_use {
                Some(node) => self.ask(node).await,
                None => Err(error),
            }
        };
        let patience = self.peers.dialer.timeout / 4;
        if in_use.is_some()
            && let Some(first) = others.first()
            && let Ok(Ok(owner)) = tokio::time::timeout(patience, self.ask(first)).await
        {
            return Ok(owner);
        }
        let mut asking: FuturesUnordered<_> = others.iter().take(ASKED_AT_ONCE).map(|node| self.ask(node)).collect();
        let mut failure = Error::Timeout;
        while let Some(answer) = asking.next().await {
            match answer {
                Ok(owner) => return Ok(owner),
                Err(error) => failure = error,
            }
        }
        let count = self.nodes.borrow().len();
        self.nodes.borrow_mut().rotate_left(ASKED_AT_ONCE.min(count));
        own_word(failure).await
    }

    async fn ask(&self, node: &Address) -> Result<Address, Error> {
        let mut pipeline = redis::pipe();
        pipeline.cmd("HLEN").arg(&self.key).cmd("CLUSTER").arg("SLOTS");
        let mut values = Err(Error::Timeout);
        for ip in self.peers.dialer.resolve(node).await? {
            values = self.peers.ask(node, ip, &pipeline).await;
            if values.is_err() {
                self.peers.dialer.resolver.demote(&node.host, ip);
            }
            if !matches!(values, Err(Error::Connect { .. })) {
                break;
            }
        }
        let [reached, slots] = values?.try_into().map_err(|_| Error::Garbled)?;
        let owner = match parse::<Value>(reached) {
            Ok(_) | Err(Error::Moving(_)) => node.clone(),
            Err(Error::Moved(owner)) => beside(owner, node),
            Err(error) => return Err(error),
        };
        self.learn(node, slots);
        Ok(owner)
    }

    fn learn(&self, from: &Address, slots: Value) {
        let ranges = parse::<Vec<Vec<Value>>>(slots).unwrap_or_default();
        let listed = ranges.into_iter().flat_map(|range| range.into_iter().skip(2)).filter_map(|node| {
            let mut fields = parse::<Vec<Value>>(node).ok()?.into_iter();
            let host = parse::<Option<String>>(fields.next()?).ok()?.unwrap_or_default();
            Some(beside(Address { host, port: parse(fields.next()?).ok()? }, from))
        });
        let mut nodes = vec![from.clone()];
        for node in listed.chain(self.seeds.iter().cloned()) {
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        self.peers.shrink_to(2 * ASKED_AT_ONCE);
        self.nodes.replace(nodes);
    }
}

/// A node that announces no host means the one that it was reached at.
pub(super) fn beside(announced: Address, reached: &Address) -> Address {
    if announced.host.is_empty() { Address { host: reached.host.clone(), ..announced } } else { announced }
}
