//! All that apps and operators did with one job, and were told of it. The referee has nothing else but the faults.

use std::ops::Range;

use jiff::Timestamp;
use tenure::jobs::Definition;
use tenure::jobs::rules::{Order, OrderId, Outcome, Reply, Start};
use tenure::protocol::Token;

use crate::world::{LEASE, Time};

/// One attempt, as its app saw it.
#[derive(Clone, Debug)]
pub struct Run {
    pub agent: usize,
    pub token: Token,
    pub scheduled: Timestamp,
    pub attempt: u32,
    /// Its pod's, when it started.
    pub definition: Definition,
    pub is_delivered: bool,
    pub at: Time,
    /// When the app stopped work, or will unless it is promised more.
    pub until: Time,
    pub outcome: Option<Outcome>,
    pub is_cut_off: bool,
}

impl Run {
    pub fn new(agent: usize, start: &Start, definition: Definition, is_delivered: bool, at: Time) -> Self {
        let &Start { token, scheduled, attempt, .. } = start;
        let (until, outcome, is_cut_off) = (at, None, false);
        Self { agent, token, scheduled, attempt, definition, is_delivered, at, until, outcome, is_cut_off }
    }

    /// The earliest that it can have been opened in the record. An agent gives up on a start after a lease.
    pub fn opened(&self) -> Time {
        self.at.saturating_sub(LEASE + LEASE / 50)
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { agent, token, scheduled, attempt, at, until, .. } = self;
        write!(f, "attempt {attempt} at {scheduled} (agent {agent}, token {token}, {at}..{until})")
    }
}

#[derive(Debug)]
pub struct Placed {
    id: OrderId,
    pub agent: usize,
    pub order: Order,
    /// Until it was answered, or its caller left.
    pub span: Range<Time>,
    pub reply: Option<Reply>,
}

/// A stretch in which one agent had one definition, or lacked the job.
pub struct Defined {
    agent: usize,
    pub definition: Option<Definition>,
    pub span: Range<Time>,
}

#[derive(Default)]
pub struct History {
    /// In order of start.
    pub runs: Vec<Run>,
    pub orders: Vec<Placed>,
    pub definitions: Vec<Defined>,
    /// Breaches after a loss that the record may not have survived.
    pub excused: usize,
    pub is_audited: bool,
    pub is_complete: bool,
}

impl History {
    pub fn run(&mut self, token: Token) -> &mut Run {
        self.runs.iter_mut().rfind(|run| run.token == token).expect("it has started")
    }

    pub fn delivered(&self) -> impl DoubleEndedIterator<Item = &Run> + Clone {
        self.runs.iter().filter(|run| run.is_delivered)
    }

    pub fn on_defined(&mut self, agent: usize, definition: Option<&Definition>, now: Time) {
        self.end_definitions(agent, now);
        self.definitions.push(Defined { agent, definition: definition.cloned(), span: now..Time::MAX });
    }

    fn end_definitions(&mut self, agent: usize, now: Time) {
        for defined in self.definitions.iter_mut().filter(|defined| defined.agent == agent) {
            defined.span.end = defined.span.end.min(now);
        }
    }

    pub fn on_order(&mut self, id: OrderId, agent: usize, order: Order, now: Time) {
        self.orders.push(Placed { id, agent, order, span: now..Time::MAX, reply: None });
    }

    pub fn on_order_ended(&mut self, id: OrderId, reply: Option<Reply>, now: Time) {
        if let Some(placed) = self.orders.iter_mut().find(|placed| placed.id == id && placed.span.end == Time::MAX) {
            (placed.span.end, placed.reply) = (now, reply);
        }
    }

    pub fn on_process_end(&mut self, agent: usize, now: Time) {
        self.end_definitions(agent, now);
        for run in self.runs.iter_mut().filter(|run| run.agent == agent) {
            run.until = run.until.min(now);
        }
        for placed in self.orders.iter_mut().filter(|placed| placed.agent == agent) {
            placed.span.end = placed.span.end.min(now);
        }
    }

    pub fn count_orders(&self, is_meant: impl Fn(&Order) -> bool) -> usize {
        self.orders.iter().filter(|placed| is_meant(&placed.order)).count()
    }

    /// How often an operator asked for that time to be run.
    pub fn requests_for(&self, time: Timestamp) -> usize {
        self.count_orders(|order| matches!(order, Order::Run { at, .. } if *at == Some(time)))
    }

    /// Whether such an order can have found `run` open.
    pub fn was_ordered(&self, run: &Run, is_meant: impl Fn(&Order) -> bool) -> bool {
        self.orders.iter().any(|placed| is_meant(&placed.order) && placed.span.end >= run.opened())
    }

    pub fn was_forced(&self, run: &Run) -> bool {
        self.was_ordered(run, |order| matches!(order, Order::Run { force: true, .. } | Order::Cancel { force: true }))
    }

    pub fn all_definitions(&self) -> impl Iterator<Item = &Definition> + Clone {
        self.definitions.iter().filter_map(|defined| defined.definition.as_ref())
    }

    pub fn is_scheduled(&self, time: Timestamp) -> bool {
        self.all_definitions().any(|definition| definition.schedule.latest(time) == Some(time))
    }

    /// A job that is removed starts afresh, with no pause and no counts.
    pub fn may_have_been_removed(&self) -> bool {
        self.definitions.iter().any(|defined| defined.definition.is_none())
    }

    pub fn tally(&self) -> Tally {
        let changes = self.runs.windows(2).filter(|pair| pair[0].definition != pair[1].definition);
        Tally {
            runs: self.delivered().count(),
            retries: self.delivered().filter(|run| run.attempt > 1).count(),
            cut_off: self.runs.iter().filter(|run| run.is_cut_off).count(),
            orders: self.orders.iter().filter(|placed| matches!(placed.reply, Some(Ok(_)))).count(),
            redefined: changes.count(),
            excused: self.excused,
            audited: self.is_audited.into(),
            complete: self.is_complete.into(),
        }
    }
}

/// What was exercised.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub runs: usize,
    pub retries: usize,
    /// Runs that were stopped because they could not be renewed.
    pub cut_off: usize,
    /// Those that were obeyed.
    pub orders: usize,
    /// Runs under another definition than the one before.
    pub redefined: usize,
    pub excused: usize,
    /// Jobs whose counts were compared with their scheduled times.
    pub audited: usize,
    /// Jobs that had to run every time.
    pub complete: usize,
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, one| Self {
            runs: sum.runs + one.runs,
            retries: sum.retries + one.retries,
            cut_off: sum.cut_off + one.cut_off,
            orders: sum.orders + one.orders,
            redefined: sum.redefined + one.redefined,
            excused: sum.excused + one.excused,
            audited: sum.audited + one.audited,
            complete: sum.complete + one.complete,
        })
    }
}
