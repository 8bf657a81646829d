//! One pod's callers, and its rules, which are driven as `src/shards/mod.rs` drives them: only when woken.

use std::collections::BTreeMap;

use tenure::members::Member;
use tenure::protocol::{Event, Moment, Token};
use tenure::shards::rules::{self, CallerId, Count, Grants, News, Shard, Sharing};

use super::referee::{Told, Worker};
use super::{SETS, Shards};
use crate::setup::pick;
use crate::workload::Action;
use crate::world::{Happening, LEASE, NAMES, Time, World};

/// Far more than any second's moves need.
const MOST_ADVANCES_PER_SECOND: u32 = 1_000;

/// How an app asks for a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Polls,
    /// That many, which each confirm a move.
    Streams(usize),
    /// One, which lets each move wait for its deadline.
    SilentStream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wish {
    pub count: Count,
    pub manner: Manner,
}

/// What a pod is like. It outlasts its agent's process.
#[derive(Clone, Copy, Debug)]
pub struct Pod {
    /// One for each set.
    pub wishes: [Option<Wish>; 2],
    pub is_ready: bool,
    pub is_on_standby: bool,
}

#[derive(Debug)]
pub enum Input {
    /// The pod has changed.
    Change,
    /// Streams get a line too.
    Poll,
    Confirm {
        set: usize,
        shard: Shard,
        token: Token,
    },
    /// It is told to shut down. Its successor starts at `until`, or once it has gone.
    Drain {
        until: Time,
    },
}

struct Stream {
    set: usize,
    wish: Wish,
    told: Option<News>,
    shards: Grants,
}

pub struct Process {
    sharing: Sharing,
    streams: BTreeMap<CallerId, Stream>,
    wake: Moment,
    drains_until: Option<Time>,
    /// A second, and how often it has advanced in that.
    advances: (Time, u32),
}

impl Shards {
    /// A caller may work up to its deadline, whatever has become of its agent.
    pub fn on_process_end(&mut self, agent: usize) {
        self.processes.remove(&agent);
    }

    pub fn on_event(&mut self, agent: usize, event: &Event) {
        if let Some(process) = self.processes.get_mut(&agent).filter(|process| process.sharing.is_woken_by(event)) {
            process.wake = Moment::default();
        }
    }

    fn process(&mut self, agent: usize) -> &mut Process {
        self.processes.get_mut(&agent).expect("its agent is running")
    }

    fn wake(&mut self, agent: usize) -> &mut Process {
        let process = self.process(agent);
        process.wake = Moment::default();
        process
    }
}

impl World {
    /// Does nothing if they are running, or the world has no shards.
    pub fn start_shards(&mut self, agent: usize) {
        if !self.setup.has_shards || self.shards.processes.contains_key(&agent) {
            return;
        }
        let sharing = Sharing::new(&self.agents[agent].client, self.shards.seats);
        let (streams, wake, drains_until, advances) = Default::default();
        self.shards.processes.insert(agent, Process { sharing, streams, wake, drains_until, advances });
        self.tell(agent, self.now, Happening::Shard(Input::Change));
        self.tell(agent, self.now, Happening::Shard(Input::Poll));
    }

    pub fn on_shard_input(&mut self, agent: usize, input: Input) -> Result<(), String> {
        self.log(|| format!("SHARDS {agent}: {input:?} {:?}", self.shards.pods[agent]));
        match input {
            Input::Change => self.follow_wishes(agent),
            Input::Poll => return self.poll(agent),
            Input::Confirm { set, shard, token } => {
                self.shards.ledgers[set].on_stopped(|other, promise| (other, promise.token) == (shard, token));
                self.shards.wake(agent).sharing.confirm(SETS[set], token, &[shard]);
            }
            Input::Drain { until } => drop(self.shards.wake(agent).drains_until.get_or_insert(until)),
        }
        Ok(())
    }

    fn worker(&self, agent: usize, caller: CallerId) -> Worker {
        Worker { agent, life: self.agents[agent].life, caller }
    }

    /// Closes the streams that are no longer wished for, and opens those that are missing.
    fn follow_wishes(&mut self, agent: usize) {
        let wishes = self.shards.pods[agent].wishes;
        let is_unwanted = |_: &CallerId, stream: &mut Stream| wishes[stream.set] != Some(stream.wish);
        let closed: Vec<_> = self.shards.wake(agent).streams.extract_if(.., is_unwanted).collect();
        for (id, stream) in closed {
            let worker = self.worker(agent, id);
            self.shards.ledgers[stream.set].on_stopped(|_, promise| promise.worker == worker);
            self.shards.process(agent).sharing.close_stream(id);
        }
        let process = self.shards.process(agent);
        for (set, wish) in wishes.into_iter().enumerate().filter_map(|(set, wish)| Some((set, wish?))) {
            let wanted = match wish.manner {
                Manner::Polls => 0,
                Manner::SilentStream => 1,
                Manner::Streams(streams) => streams,
            };
            for _ in process.streams.values().filter(|stream| stream.set == set).count()..wanted {
                let id = process.sharing.open_stream(&mut self.agents[agent].client, SETS[set], wish.count).unwrap();
                process.streams.insert(id, Stream { set, wish, told: None, shards: Grants::default() });
            }
        }
    }

    fn poll(&mut self, agent: usize) -> Result<(), String> {
        let next = self.now + self.setup.agents[agent].lease / 5;
        self.tell(agent, next, Happening::Shard(Input::Poll));
        self.shards.process(agent).streams.values_mut().for_each(|stream| stream.told = None);
        self.feed_streams(agent)?;
        for (set, wish) in self.shards.pods[agent].wishes.into_iter().enumerate() {
            let Some(Wish { count, manner: Manner::Polls }) = wish else { continue };
            let client = &mut self.agents[agent].client;
            let id = match self.shards.process(agent).sharing.poller(SETS[set], count) {
                Some(id) => id,
                None => self.shards.wake(agent).sharing.add_poller(client, SETS[set], count).unwrap(),
            };
            self.tell_caller(agent, id, set, count)?;
        }
        Ok(())
    }

    fn tell_caller(&mut self, agent: usize, id: CallerId, set: usize, count: Count) -> Result<Grants, String> {
        let (now, worker) = (self.moment(agent), self.worker(agent, id));
        let holding = self.shards.process(agent).sharing.tell(&self.agents[agent].client, now, id);
        self.log(|| format!("TOLD {worker:?} of {}: {holding:?}", SETS[set]));
        let told =
            Told { worker, count, shards: &holding.shards, until: self.agents[agent].clock.time_of(holding.deadline) };
        self.shards.ledgers[set].on_told(self.now, told, self.referee.must_tokens_rise())?;
        Ok(holding.shards)
    }

    fn feed_streams(&mut self, agent: usize) -> Result<(), String> {
        for id in self.shards.process(agent).streams.keys().copied().collect::<Vec<_>>() {
            let (now, process) = (self.moment(agent), self.shards.process(agent));
            let news = process.sharing.news(&self.agents[agent].client, now, id);
            if news.is_none() {
                process.streams.remove(&id);
                self.follow_wishes(agent);
                continue;
            }
            let stream = process.streams.get_mut(&id).unwrap();
            if std::mem::replace(&mut stream.told, news) == news {
                continue;
            }
            let (set, wish, before) = (stream.set, stream.wish, std::mem::take(&mut stream.shards));
            let shards = self.tell_caller(agent, id, set, wish.count)?;
            let gone = before.iter().filter(|grant| !shards.iter().any(|listed| listed == *grant));
            for (shard, token) in gone.filter(|_| wish.manner != Manner::SilentStream) {
                let slowest = if self.shards.has_slow_workers { 2 * LEASE } else { LEASE / 100 };
                let longest = pick(&mut self.rng, &[LEASE / 100, slowest]);
                let stops = self.now + self.rng.u64(..longest);
                self.tell(agent, stops, Happening::Shard(Input::Confirm { set, shard, token }));
            }
            self.shards.process(agent).streams.get_mut(&id).unwrap().shards = shards;
        }
        Ok(())
    }

    /// Advances the rules for as long as something wakes them. Returns when they must next be.
    pub fn drive_shards(&mut self, agent: usize) -> Result<Moment, String> {
        let now = self.moment(agent);
        while self.setup.has_shards && self.agents[agent].replaced_at.is_none() {
            let (pod, process) = (self.shards.pods[agent], self.shards.process(agent));
            if now < process.wake {
                return Ok(process.wake);
            }
            let (second, count) = process.advances;
            process.advances = (self.now / 1_000_000, if second == self.now / 1_000_000 { count + 1 } else { 0 });
            let stays = process.drains_until.is_none();
            let member = Member { standby: pod.is_on_standby, ..Member::new(NAMES[agent], pod.is_ready && stays) };
            let pod = rules::Pod { member, may_work: stays && !pod.is_on_standby };
            process.wake = process.sharing.advance(&mut self.agents[agent].client, now, pod);
            if process.wake <= now || count > MOST_ADVANCES_PER_SECOND {
                return Err(format!("the shards of agent {agent} spin at {}", self.now));
            }
            if let Some(until) = process.drains_until.filter(|_| !process.sharing.holds_any()) {
                self.act(agent, Action::Exit { until });
            }
            self.feed_streams(agent)?;
            self.follow_events(agent)?;
        }
        Ok(Moment::NEVER)
    }
}
