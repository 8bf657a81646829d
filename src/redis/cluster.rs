//! Finds the Cluster node that serves the group's slot.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use redis::Value;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::connection::parse;
use super::dialer::Dialer;
use super::peers::Peers;
use super::{Address, Error};

const ASKED_AT_ONCE: usize = 3;

/// How the last question to a node ended, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contact {
    Answered,
    Untried,
    Failed,
}

/// The node that serves the slot.
pub(super) struct Owner {
    pub address: Address,
    /// Another node said so.
    pub is_witnessed: bool,
}

pub(super) struct Cluster {
    key: String,
    seeds: Vec<Address>,
    peers: Peers,
    /// The node that answered last comes first.
    nodes: RefCell<Vec<Address>>,
    contacts: RefCell<HashMap<Address, Contact>>,
}

impl Cluster {
    pub fn new(key: String, seeds: Vec<Address>, dialer: Rc<Dialer>) -> Rc<Self> {
        let nodes = RefCell::new(seeds.clone());
        Rc::new(Self { key, nodes, seeds, peers: Peers::new(dialer), contacts: RefCell::default() })
    }

    /// Asks nodes other than the one `in_use`, which would be the last to hear that it was replaced.
    pub async fn locate(self: &Rc<Self>, in_use: Option<&Address>) -> Result<Owner, Error> {
        let mut others: Vec<_> = self.nodes.borrow().iter().filter(|node| Some(*node) != in_use).cloned().collect();
        others.sort_by_key(|node| self.contact(node));
        others.truncate(ASKED_AT_ONCE);
        let Some(in_use) = in_use else {
            return self.ask_any(&others).await;
        };
        let patience = self.peers.dialer.timeout / 4;
        let answer = match others.first() {
            Some(best) if self.contact(best) == Contact::Answered => match timeout(patience, self.ask(best)).await {
                Ok(Ok(owner)) => Ok(owner),
                _ => self.ask_any(&others).await,
            },
            // A node may be announced and never answer. Waiting it out would make each renewal late.
            _ => timeout(patience, self.ask_any(&others)).await.unwrap_or(Err(Error::Timeout)),
        };
        match answer {
            Ok(owner) => Ok(owner),
            // Its own word is enough only where no other node can be heard.
            Err(_) => self.ask(in_use).await,
        }
    }

    /// Returns the first answer. The questions go on if nobody waits, so that a slow node is found to answer.
    async fn ask_any(self: &Rc<Self>, nodes: &[Address]) -> Result<Owner, Error> {
        let ask = |node: &Address| {
            let (cluster, node) = (self.clone(), node.clone());
            spawn_local(async move { cluster.ask(&node).await })
        };
        let mut asking: FuturesUnordered<_> = nodes.iter().map(ask).collect();
        let mut failure = Error::Timeout;
        while let Some(Ok(answer)) = asking.next().await {
            match answer {
                Ok(owner) => return Ok(owner),
                Err(error) => failure = error,
            }
        }
        // So that each of many failed nodes has its turn.
        self.nodes.borrow_mut().sort_by_key(|node| nodes.contains(node));
        Err(failure)
    }

    pub async fn silent(&self) -> Vec<Address> {
        let nodes = self.nodes.borrow().clone();
        let answers = join_all(nodes.iter().map(|node| self.ask(node))).await;
        nodes.into_iter().zip(answers).filter(|(_, answer)| answer.is_err()).map(|(node, _)| node).collect()
    }

    fn contact(&self, node: &Address) -> Contact {
        self.contacts.borrow().get(node).copied().unwrap_or(Contact::Untried)
    }

    async fn ask(&self, node: &Address) -> Result<Owner, Error> {
        let owner = self.ask_for_the_owner(node).await;
        let contact = if owner.is_ok() { Contact::Answered } else { Contact::Failed };
        self.contacts.borrow_mut().insert(node.clone(), contact);
        owner
    }

    async fn ask_for_the_owner(&self, node: &Address) -> Result<Owner, Error> {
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
            Ok(_) | Err(Error::Moving(_)) => Owner { address: node.clone(), is_witnessed: false },
            Err(Error::Moved(owner)) => Owner { address: beside(owner, node), is_witnessed: true },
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
        self.contacts.borrow_mut().retain(|node, _| nodes.contains(node));
        self.nodes.replace(nodes);
    }
}

/// A node that announces no host means the one that it was reached at.
pub(super) fn beside(announced: Address, reached: &Address) -> Address {
    if announced.host.is_empty() { Address { host: reached.host.clone(), ..announced } } else { announced }
}
