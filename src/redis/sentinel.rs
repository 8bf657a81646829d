//! Finds the primary that a majority of sentinels name.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::rc::Rc;

use tokio::sync::mpsc;

use super::connection::parse;
use super::dialer::Dialer;
use super::peers::Peers;
use super::{Address, Error};

/// The server that a majority names.
pub(super) struct Primary {
    pub address: Address,
    /// Sentinel raises it at each failover. This is the highest among that majority.
    pub config_epoch: u64,
}

/// What one sentinel says.
struct Opinion {
    id: String,
    primary: Address,
    config_epoch: u64,
    quorum: usize,
    others: Vec<Address>,
}

pub(super) struct Sentinels {
    name: String,
    seeds: Vec<Address>,
    peers: Peers,
    learned: RefCell<BTreeSet<Address>>,
    /// The most sentinels that have answered in one round.
    most_alive: Cell<usize>,
}

impl Sentinels {
    pub fn new(name: String, seeds: Vec<Address>, dialer: Dialer) -> Rc<Self> {
        let peers = Peers::new(Rc::new(dialer));
        Rc::new(Self { name, seeds, peers, learned: RefCell::default(), most_alive: Cell::new(0) })
    }

    /// Returns as soon as a majority agrees. The round goes on, to learn of new sentinels.
    pub async fn locate(self: &Rc<Self>) -> Result<Primary, Error> {
        let (verdicts, mut verdict) = mpsc::unbounded_channel();
        tokio::task::spawn_local(self.clone().round(verdicts));
        verdict.recv().await.unwrap_or(Err(Error::Timeout))
    }

    pub async fn silent(self: &Rc<Self>) -> Vec<Address> {
        self.clone().round(mpsc::unbounded_channel().0).await.into_iter().collect()
    }

    /// Returns the sentinels that did not answer.
    async fn round(self: Rc<Self>, verdicts: mpsc::UnboundedSender<Result<Primary, Error>>) -> BTreeSet<Address> {
        use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
        enum Step {
            Resolved(Address, Result<Vec<IpAddr>, Error>),
            Answered(Address, Result<Opinion, Error>),
        }
        let this = &*self;
        let resolve = |address: Address| {
            async move { Step::Resolved(address.clone(), this.peers.dialer.resolve(&address).await) }.boxed_local()
        };
        let mut named: BTreeSet<Address> = self.seeds.iter().chain(self.learned.borrow().iter()).cloned().collect();
        let mut steps: FuturesUnordered<_> = named.iter().cloned().map(resolve).collect();
        let (mut asked, mut opinions, mut failure) = (BTreeSet::new(), BTreeMap::new(), None);
        let (mut answered, mut failed) = (BTreeSet::new(), BTreeSet::new());
        while let Some(step) = steps.next().await {
            match step {
                Step::Resolved(address, Ok(ips)) => {
                    for ip in ips.into_iter().filter(|ip| asked.insert((*ip, address.port))) {
                        let address = address.clone();
                        steps.push(
                            async move { Step::Answered(address.clone(), this.ask(&address, ip).await) }.boxed_local(),
                        );
                    }
                }
                Step::Answered(address, Ok(opinion)) => {
                    answered.insert(address);
                    steps.extend(
                        opinion.others.iter().filter(|other| named.insert((*other).clone())).cloned().map(resolve),
                    );
                    // By id, as a Service and a pod's address can lead to one sentinel.
                    opinions.insert(opinion.id.clone(), opinion);
                    if let Ok(primary) = self.tally(&opinions) {
                        let _ = verdicts.send(Ok(primary));
                    }
                }
                Step::Resolved(address, Err(error)) | Step::Answered(address, Err(error)) => {
                    failed.insert(address);
                    let telling = matches!(error, Error::UnknownPrimary(_) | Error::SentinelLogin | Error::Denied(_));
                    failure = if telling { Some(error) } else { failure.or(Some(error)) };
                }
            }
        }
        let verdict = self.tally(&opinions);
        self.remember(&opinions, verdict.is_ok());
        self.peers.shrink_to(asked.len());
        let _ = verdicts.send(verdict.map_err(|error| failure.filter(|_| opinions.is_empty()).unwrap_or(error)));
        &failed - &answered
    }

    async fn ask(&self, address: &Address, ip: IpAddr) -> Result<Opinion, Error> {
        let mut pipeline = redis::pipe();
        pipeline.cmd("SENTINEL").arg("MYID");
        for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "SENTINELS"] {
            pipeline.cmd("SENTINEL").arg(question).arg(&self.name);
        }
        let refused = |error| match error {
            Error::WrongPassword | Error::NoPassword => Error::SentinelLogin,
            error => error,
        };
        let values = self.peers.ask(address, ip, &pipeline).await.map_err(refused)?;
        let [id, primary, settings, others] = values.try_into().map_err(|_| Error::Garbled)?;
        let id = parse(id).map_err(refused)?;
        let (host, port) = parse::<Option<_>>(primary)?.ok_or_else(|| Error::UnknownPrimary(self.name.clone()))?;
        let settings = parse::<HashMap<String, String>>(settings)?;
        let number = |name| settings.get(name).and_then(|text| text.parse::<u64>().ok()).ok_or(Error::Garbled);
        let (config_epoch, quorum) = (number("config-epoch")?, number("quorum")? as usize);
        let others = parse::<Vec<HashMap<String, String>>>(others)?
            .into_iter()
            .map(|mut other| Some(Address { host: other.remove("ip")?, port: other.get("port")?.parse().ok()? }));
        let others = others.collect::<Option<_>>().ok_or(Error::Garbled)?;
        Ok(Opinion { id, primary: Address { host, port }, config_epoch, quorum, others })
    }

    fn tally(&self, opinions: &BTreeMap<String, Opinion>) -> Result<Primary, Error> {
        let views: Vec<_> = opinions.values().map(|opinion| (opinion.others.len() + 1, opinion.quorum)).collect();
        let needed = needed(&views, self.most_alive.get().max(opinions.len()).max(self.seeds.len()));
        let naming =
            |primary: &Address| opinions.values().filter(|opinion| opinion.primary == *primary).collect::<Vec<_>>();
        match opinions.values().map(|opinion| (naming(&opinion.primary).len(), &opinion.primary)).max() {
            Some((agreeing, primary)) if agreeing >= needed => {
                let config_epoch = naming(primary).iter().map(|opinion| opinion.config_epoch).max().unwrap_or_default();
                Ok(Primary { address: primary.clone(), config_epoch })
            }
            best => Err(Error::NoMajority { agreeing: best.map_or(0, |(agreeing, _)| agreeing), needed }),
        }
    }

    fn remember(&self, opinions: &BTreeMap<String, Opinion>, agreed: bool) {
        let mut learned = self.learned.borrow_mut();
        let mut most_alive = self.most_alive.get().max(opinions.len());
        // With no sentinel missing by anyone's count, any that are gone were removed on purpose.
        let whole = |opinion: &Opinion| opinion.others.len() + 1 == opinions.len() && opinion.quorum <= opinions.len();
        if agreed || (!opinions.is_empty() && opinions.values().all(whole)) {
            learned.clear();
            most_alive = most_alive.min(opinions.values().map(|opinion| opinion.others.len() + 1).max().unwrap_or(0));
        }
        learned.extend(opinions.values().flat_map(|opinion| opinion.others.iter().cloned()));
        self.most_alive.set(most_alive);
    }
}

/// How many sentinels must agree, given how many each knows of and its quorum.
///
/// A sentinel never forgets a replaced one, so the smallest view is the truest. But one that has
/// just started knows too few, so the quorum, and the most seen alive or named in the URL, are floors.
fn needed(views: &[(usize, usize)], most_alive: usize) -> usize {
    let majority = |count: usize| count / 2 + 1;
    let known = views.iter().map(|(known, _)| *known);
    let (smallest, largest) = (known.clone().min().unwrap_or(0), known.max().unwrap_or(0));
    let quorum = views.iter().map(|(_, quorum)| *quorum).max().unwrap_or(1);
    let floor = if largest < quorum { quorum } else { quorum.min(majority(largest)) };
    majority(smallest.max(most_alive)).max(floor)
}

#[cfg(test)]
mod tests {
    use super::needed;

    #[test]
    fn a_minority_never_suffices_and_replaced_sentinels_do_not_count() {
        assert_eq!(needed(&[(3, 2)], 1), 2, "one of three");
        assert_eq!(needed(&[(1, 2)], 1), 2, "a sentinel that has just started");
        assert_eq!(needed(&[(5, 2), (2, 2)], 5), 3, "a restarted one in a minority of five");
        assert_eq!(needed(&[(5, 2), (3, 2)], 3), 2, "an old one still lists two that were replaced");
        assert_eq!(needed(&[(3, 3), (3, 3)], 3), 2, "a quorum above the majority");
        assert_eq!(needed(&[(1, 1)], 1), 1, "a lone sentinel");
    }
}
