//! One job on one pod: its copy of the record, and the steps that change it.

use std::rc::Rc;
use std::time::Duration;

use super::context::{Context, Effect, Start};
use super::defining::OwnDefinition;
use super::orders::{Order, OrderId, Reply};
use super::own_run::{OldClaim, OwnRun, Stage};
use super::peers::{DefinitionId, JobId};
use super::progress::{self, Progress};
use super::record::{Ending, Outcome, Record, Source};
use super::sighting::Sighting;
use super::timetable::Timetable;
use super::turn::Turn;
use crate::jobs::Definition;
use crate::protocol::wire::Name;
use crate::protocol::{AcquisitionId, Answer, CommandId, LeaseClient, Moment, Token};
use crate::transaction::{self, Replica, Step, Transaction};

/// Lets other pods go first after this one could not reach its app.
const REST_AFTER_MISS: Duration = Duration::from_secs(1);

/// What the write under way will have done, once it is stored.
#[derive(Default)]
pub(super) struct Written {
    pub at: Moment,
    pub replies: Vec<(OrderId, Reply)>,
    pub reports_end: bool,
}

pub(super) struct Job {
    pub name: Name,
    pub id: JobId,
    pub own_definition: Option<OwnDefinition>,
    /// Where a standby keeps its definition, which must not create, change or preserve the group's job.
    pub shelved: Option<(Definition, Source)>,
    /// The group has room for it.
    pub is_listed: bool,
    /// Its request can be sent, or a worker is waiting.
    pub takes_runs: bool,
    /// This pod was told to forget it, so no worker is about to return.
    pub is_withdrawn: bool,

    pub record: Replica<Record>,
    pub timetable: Option<Rc<Timetable>>,
    pub progress: Replica<Option<Progress>>,
    pub sighting: Option<Sighting>,

    pub transaction: Transaction,
    pub written: Written,
    pub orders: Vec<(OrderId, Order)>,
    pub run: Option<OwnRun>,
    /// Held around a run, to keep agents of version 0.1 out.
    pub old_lock: Option<AcquisitionId>,

    pub turn: Option<Turn>,
    /// When this pod makes the changes that any pod can, if none has by then.
    pub chores_at: Option<Moment>,
    /// Since when no member is known to define it.
    pub undefined_since: Option<Moment>,
    pub rests_until: Moment,
}

impl Job {
    pub fn new(client: &mut LeaseClient, name: Name) -> Self {
        Self {
            id: JobId::of(&name),
            own_definition: None,
            shelved: None,
            is_listed: false,
            takes_runs: false,
            is_withdrawn: false,
            record: Replica::watch(client, format!("r:{name}").into()),
            timetable: None,
            progress: Replica::watch(client, progress::name(&name)),
            sighting: None,
            transaction: Transaction::default(),
            written: Written::default(),
            orders: Vec::new(),
            run: None,
            old_lock: None,
            turn: None,
            chores_at: None,
            undefined_since: None,
            rests_until: Moment::default(),
            name,
        }
    }

    /// Returns when to call again, unless something happens first.
    pub fn advance(&mut self, cx: &mut Context<'_>) -> Moment {
        self.read(cx);
        let step = self.transaction.poll(cx.client, cx.now, &self.record);
        match step {
            Step::Committed => self.on_committed(cx),
            Step::Aborted => self.on_aborted(cx),
            Step::Waiting | Step::Locked(_) => {}
        }
        self.tend_run(cx);
        if let Step::Locked(token) = step {
            self.plan(cx);
            self.write(cx, token);
        }
        if !self.transaction.is_writing() {
            self.plan(cx);
            self.ask_for_locks(cx);
        }
        self.next_wake(cx)
    }

    fn read(&mut self, cx: &Context<'_>) {
        self.progress.update(cx.client);
        let before = self.record.value.definition.clone();
        if self.record.update(cx.client) && self.record.value.definition != before {
            let definition = self.record.value.definition.as_ref();
            self.timetable = definition.and_then(|definition| Timetable::stored(&self.name, definition)).map(Rc::new);
        }
        let reservation = self.record.value.open.as_ref().map(|open| open.reservation);
        if reservation != self.sighting.map(|sighting| sighting.reservation) {
            self.sighting = reservation.map(|reservation| Sighting::new(reservation, cx.now, cx.clocks));
        }
    }

    pub fn on_committed(&mut self, cx: &mut Context<'_>) {
        let Written { at, replies, reports_end } = std::mem::take(&mut self.written);
        for (id, reply) in replies {
            self.withdraw_order(id);
            cx.effects.push_back(Effect::Replied(id, reply));
        }
        if reports_end {
            self.run = None;
        } else if let Some(run) = self.run.as_mut().filter(|run| run.is_open_in(&self.record.value)) {
            run.on_committed(at);
        }
    }

    /// Orders and reports are made again. A start is taken back, as its time may have gone to another pod.
    fn on_aborted(&mut self, cx: &mut Context<'_>) {
        self.written = Written::default();
        self.withdraw_start(cx);
    }

    fn withdraw_start(&mut self, cx: &mut Context<'_>) {
        if let Some(run) = &mut self.run
            && let Stage::Starting { old_claim, .. } = run.stage
        {
            if let OldClaim::Asking(id) = old_claim {
                cx.client.cancel(id);
            }
            run.stage = Stage::Withdrawn;
        }
    }

    fn tend_run(&mut self, cx: &mut Context<'_>) {
        let Some(run) = &mut self.run else { return };
        let (job, token) = (self.name.clone(), run.open.token);
        let own = self.own_definition.as_ref().map(|own| own.summary.id);
        match (&run.stage, run.reason_to_stop(&self.record.value, cx.now)) {
            (Stage::Starting { old_claim: OldClaim::Found, .. }, _) => {
                let line = run.end(Ending::new(Outcome::Interrupted, None, "an older agent had claimed it"), cx.now);
                cx.effects.push_back(Effect::Log { job, line });
            }
            (Stage::Starting { gives_up, .. }, why) if why.is_some() || cx.now >= *gives_up => self.withdraw_start(cx),
            (Stage::Starting { definition, .. }, _) if own != Some(*definition) => self.withdraw_start(cx),
            (Stage::Starting { .. }, _) if run.may_start(cx.now) => {
                let (scheduled, attempt) = (run.open.attempt.scheduled, run.open.attempt.number);
                run.stage = Stage::Running;
                cx.effects.push_back(Effect::Start(Start { job, token, scheduled, attempt }));
            }
            (Stage::Running, Some(why)) => {
                run.stage = Stage::Stopping(why);
                cx.effects.push_back(Effect::Stop { job, token, why });
            }
            _ => {}
        }
    }

    /// Returns the line for the log. An app that stays out of reach gets one, not one for each try.
    pub fn end_run(&mut self, token: Token, ending: Ending, now: Moment) -> Option<Effect> {
        let run = self.run.as_mut().filter(|run| run.open.token == token && run.is_with_app())?;
        let line = run.end(ending, now);
        let record = &self.record.value;
        let mut is_news =
            !record.runs.iter().any(|known| known.token == line.token && known.outcome != Outcome::Interrupted);
        if line.outcome == Outcome::Undelivered {
            let gap = self.timetable.as_ref().map_or(Duration::MAX, |timetable| timetable.gap_after(line.scheduled));
            is_news = record.last_run().is_none_or(|last| last.outcome != Outcome::Undelivered);
            self.rests_until = now + REST_AFTER_MISS.min(gap);
        }
        is_news.then(|| Effect::Log { job: self.name.clone(), line })
    }

    pub fn on_answer(&mut self, id: CommandId, answer: &Answer) {
        if let Some(OwnRun { stage: Stage::Starting { old_claim, .. }, .. }) = &mut self.run
            && *old_claim == OldClaim::Asking(id)
        {
            *old_claim = if *answer == Answer::Gone { OldClaim::None } else { OldClaim::Found };
        }
    }

    pub fn awaited_answer(&self) -> Option<CommandId> {
        match self.run.as_ref()?.stage {
            Stage::Starting { old_claim: OldClaim::Asking(id), .. } => Some(id),
            _ => None,
        }
    }

    pub fn withdraw_order(&mut self, id: OrderId) {
        self.orders.retain(|(order, _)| *order != id);
    }

    pub fn old_lock_token(&self, cx: &Context<'_>) -> Option<Token> {
        Some(cx.client.grant(self.old_lock?, cx.now)?.token)
    }

    /// The definition in force, if this pod has another.
    pub fn rival_definition(&self) -> Option<DefinitionId> {
        let own = self.own_definition.as_ref()?.summary.id;
        Some(self.record.value.definition.as_ref()?.id).filter(|in_force| *in_force != own)
    }

    pub fn has_turn(&self, now: Moment) -> bool {
        self.turn.is_some_and(|turn| turn.is_open && turn.at <= now)
    }

    /// A start asks for both locks at once, but never keeps the record's while it waits for the other.
    fn ask_for_locks(&mut self, cx: &mut Context<'_>) {
        let starts = self.has_turn(cx.now);
        let wants_old_lock = starts || self.run.is_some();
        if let Some(lock) = self.old_lock.take_if(|lock| !wants_old_lock || !cx.client.is_acquiring_or_holding(*lock)) {
            cx.client.release(lock);
        }
        let is_due = |at: Option<Moment>| at.is_some_and(|at| at <= cx.now);
        let reports = is_due(self.run.as_ref().map(|run| run.report_at(&self.record.value)));
        let is_first_try = self.old_lock.is_none();
        // One that was lost during a run is asked for again with the next renewal.
        if is_first_try && (starts || reports) && self.transaction.is_idle() {
            self.old_lock = Some(transaction::lock(cx.client, cx.now, &self.progress.name));
        }
        let may_start = is_first_try || self.transaction.lock().is_some() || self.old_lock_token(cx).is_some();
        let is_wanted = reports || is_due(self.chores_at) || !self.orders.is_empty() || (starts && may_start);
        self.transaction.want(is_wanted, cx.client, cx.now, &self.record.name);
    }

    fn next_wake(&self, cx: &Context<'_>) -> Moment {
        let record = &self.record.value;
        let next_due = self.timetable.as_ref().and_then(|timetable| record.cursor.next_due(timetable));
        let moments = [
            next_due.map(|time| cx.moment_of(time)),
            self.run.as_ref().map(OwnRun::next_wake),
            self.run.as_ref().map(|run| run.report_at(record)),
            self.turn.map(|turn| turn.at),
            self.chores_at,
            self.silent_run_ends(cx),
            self.removal_at(),
            Some(self.rests_until),
            Some(self.transaction.next_wake()),
        ];
        moments.into_iter().flatten().filter(|moment| *moment > cx.now).min().unwrap_or(Moment::NEVER)
    }

    /// Whether this pod can stop following it.
    pub fn is_idle(&self) -> bool {
        let is_busy = self.run.is_some() || self.transaction.lock().is_some() || self.old_lock.is_some();
        let is_own = self.own_definition.is_some() || self.shelved.is_some();
        !is_busy && !self.is_listed && !is_own && self.orders.is_empty()
    }
}
