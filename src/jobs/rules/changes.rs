//! What this pod would change in a job's record, and writing that under the record's lock.

use std::time::Duration;

use super::context::{Context, Effect};
use super::defining::{WORKERS_GRACE, forget_unused_definitions};
use super::draft::Draft;
use super::job::{Job, Written};
use super::own_run::{OldClaim, OwnRun, Stage};
use super::progress::{self, Progress};
use super::record::{Attempt, Ending, OpenRun, Outcome, Reservation, Source};
use super::turn::{Turn, wait_for_attempt, wait_for_chore};
use crate::jobs::Definition;
use crate::members::Member;
use crate::protocol::{Command, Moment, Token};
use crate::schedule::between;

impl Job {
    pub fn draft(&self, cx: &Context<'_>) -> Draft {
        let can_tell_time = cx.group.is_in_step && cx.peers.is_known();
        Draft::new(self.record.value.clone(), self.timetable.clone(), cx.clocks, can_tell_time)
    }

    /// Works out whether the record needs a change, and when it is this pod's turn to make it.
    pub fn plan(&mut self, cx: &Context<'_>) {
        self.notice_absence(cx);
        let mut draft = self.draft(cx);
        self.do_chores(&mut draft, cx);
        let has_chores = draft.record != self.record.value;
        self.chores_at = has_chores
            .then(|| self.chores_at.unwrap_or_else(|| cx.now + wait_for_chore(&self.name, cx, self.others(cx))));
        self.turn = self.next_turn(draft, cx);
    }

    fn next_turn(&self, mut draft: Draft, cx: &Context<'_>) -> Option<Turn> {
        // A time that was not delivered comes back, and this pod's turn at it stands.
        // So it does between a worker's requests, or a wait that is longer than one of those would never end.
        if draft.record.open.is_some() || !self.takes_runs {
            return self.turn.map(|turn| Turn { is_open: false, ..turn });
        }
        let definition = self.definition_to_run(&draft, cx)?;
        let before = draft.record.clone();
        let attempt = draft.take_attempt(definition);
        if attempt.is_none() && draft.record == before {
            return None;
        }
        let subject = attempt.as_ref().map(|attempt| (attempt.scheduled, attempt.number));
        if let Some(turn) = self.turn.filter(|turn| turn.subject == subject || turn.version == self.record.version) {
            return Some(Turn { is_open: true, ..turn });
        }
        let wait = match (&attempt, &draft.timetable) {
            (Some(attempt), Some(timetable)) => {
                let others = self.others(cx).filter(|_| !definition.leader_only);
                wait_for_attempt(&self.name, attempt, timetable.gap_after(attempt.scheduled), cx, others)
            }
            _ => wait_for_chore(&self.name, cx, self.others(cx)),
        };
        Some(Turn { subject, version: self.record.version, at: cx.now + wait, is_open: true })
    }

    /// The other pods that could run it as this one has it, or else as it is in force.
    fn others<'a>(&self, cx: &'a Context<'_>) -> impl Iterator<Item = &'a Member> + Clone + use<'a> {
        let own = self.own_definition.as_ref().map(|own| &own.summary);
        let definition = own.or(self.record.value.definition.as_ref()).map(|definition| definition.id);
        cx.peers.able(self.id, definition.unwrap_or_default(), cx.group.offset)
    }

    /// This pod's definition, if it may start a run now.
    fn definition_to_run(&self, draft: &Draft, cx: &Context<'_>) -> Option<&Definition> {
        let own = self.own_definition.as_ref().filter(|own| Some(&own.summary) == draft.record.definition.as_ref())?;
        let is_free = self.takes_runs && self.run.is_none() && cx.now >= self.rests_until;
        let is_fit = cx.pod.may_work && draft.can_tell_time && !self.awaits_readiness(cx);
        (is_free && is_fit && (cx.pod.leads || !own.definition.leader_only)).then_some(&own.definition)
    }

    /// A job that only unready pods have, as in a stuck rollout, waits while Ready pods carry on without it.
    fn awaits_readiness(&self, cx: &Context<'_>) -> bool {
        !cx.pod.member.ready && cx.peers.is_any_ready_to_work() && !self.others(cx).any(|other| other.ready)
    }

    /// The changes that need no app, so that any pod can make them.
    fn do_chores(&self, draft: &mut Draft, cx: &Context<'_>) {
        if !(self.record.is_loaded && self.progress.is_loaded && cx.peers.is_known()) {
            return;
        }
        if self.silent_run_ends(cx).is_some_and(|ends| ends <= cx.now) && draft.record.open.is_some() {
            draft.close(Ending::new(Outcome::Interrupted, None, "its pod fell silent"), None);
        }
        if !draft.can_tell_time {
            return;
        }
        draft.record.cursor.undo_leap(cx.clocks.wall);
        match &self.own_definition {
            Some(own) if draft.record.definition.is_some() => own.replace(draft, self.id, cx),
            Some(own) if self.is_listed => own.create(draft, self.progress.value.as_ref(), cx.now),
            _ => {}
        }
        if draft.record.definition.is_none() {
            return;
        }
        forget_unused_definitions(draft, self.id, self.own_definition.as_ref().map(|own| own.summary.id), cx);
        self.merge_old_progress(draft, cx);
        draft.skip_paused_times();
        if self.removal_at().is_some_and(|at| at <= cx.now) && cx.knows_all_members() && draft.record.open.is_none() {
            draft.remove();
        }
    }

    /// When another pod's open run may be closed.
    pub fn silent_run_ends(&self, cx: &Context<'_>) -> Option<Moment> {
        if self.run.as_ref().is_some_and(|run| run.is_open_in(&self.record.value)) {
            return None;
        }
        // After an outage, its runner gets a moment to say how it ended.
        let has_had_its_say = cx.group.open_since? + cx.lease() / 2;
        Some(self.sighting?.is_over(cx.group.last_loss_over).max(has_had_its_say))
    }

    fn merge_old_progress(&self, draft: &mut Draft, cx: &Context<'_>) {
        let is_news = |old: &&Progress| !old.is_derived && self.progress.version > draft.record.progress_version;
        let Some(old) = self.progress.value.as_ref().filter(is_news) else { return };
        if !old.is_running() || self.old_lock_token(cx).is_some() {
            old.merge_into(&mut draft.record, cx.clocks.wall);
            draft.record.progress_version = self.progress.version;
        }
    }

    /// Only a Ready pod judges, as one that is starting or leaving may be all that is left in a rollout.
    fn notice_absence(&mut self, cx: &Context<'_>) {
        let is_defined = self.own_definition.is_some() || cx.peers.defining(self.id).next().is_some();
        if is_defined || !cx.pod.member.is_ready_to_work() {
            self.undefined_since = None;
        } else if cx.knows_all_members() {
            self.undefined_since.get_or_insert(cx.now);
        }
    }

    pub fn removal_at(&self) -> Option<Moment> {
        let is_workers = self.record.value.definition.as_ref().is_some_and(|job| job.source == Source::Worker);
        Some(self.undefined_since? + if is_workers && !self.is_withdrawn { WORKERS_GRACE } else { Duration::ZERO })
    }

    /// Whether its name can be taken off the group's list.
    pub fn is_removed(&self) -> bool {
        self.record.is_loaded && self.record.value.definition.is_none() && self.undefined_since.is_some()
    }

    /// Makes every change that is due. The record's lock is held, with `token`.
    pub fn write(&mut self, cx: &mut Context<'_>, token: Token) {
        let mut draft = self.draft(cx);
        let reports_end = self.run.as_ref().is_some_and(OwnRun::has_ended);
        if let Some(run) = &self.run {
            run.report(&mut draft.record, token, cx.now, cx.clocks);
        }
        self.do_chores(&mut draft, cx);
        let replies: Vec<_> = self.orders.iter().map(|(id, order)| (*id, draft.obey(*id, order))).collect();
        // An order is stored even if it changes nothing, or an earlier write that is still on its way could undo it.
        let has_obeyed = replies.iter().any(|(_, reply)| reply.is_ok());
        self.written = Written { at: cx.now, replies, reports_end };

        // Both kinds of agent then see tokens rise, whichever lock came first.
        let run_token = self.old_lock_token(cx).map(|old| old.max(token));
        if let Some(run_token) = run_token.filter(|_| self.has_turn(cx.now) && self.orders.is_empty()) {
            self.start(&mut draft, run_token, token, cx);
        }
        if !has_obeyed && draft.record == self.record.value && cx.client.is_register_stored(&self.record.name) {
            self.transaction.end(cx.client);
            return self.on_committed(cx);
        }
        let has_begun_or_ended = draft.record.open.is_some() != self.record.value.open.is_some();
        if let Some(run_token) = run_token.filter(|_| has_begun_or_ended) {
            self.progress.write(cx.client, progress::version(run_token), Some(Progress::of(&draft.record, run_token)));
        }
        self.log(&mut draft, cx);
        self.timetable = draft.timetable;
        self.transaction.write(cx.client, token, &mut self.record, draft.record);
    }

    fn log(&self, draft: &mut Draft, cx: &mut Context<'_>) {
        let (before, after, job) = (&self.record.value, &draft.record, || self.name.clone());
        if let Some(open) = after.open.as_ref().filter(|open| open.is_timed_out)
            && before.open.as_ref().is_some_and(|earlier| !earlier.is_timed_out)
        {
            draft.lines.push(open.to_run(Ending::new(Outcome::TimedOut, None, ""), None));
        }
        cx.effects.extend(draft.lines.drain(..).map(|line| Effect::Log { job: job(), line }));
        if before.definition.is_some() && before.definition != after.definition {
            let schedule = after.definition.as_ref().map(|definition| definition.schedule.clone());
            cx.effects.push_back(Effect::Redefined { job: job(), schedule });
        }
    }

    /// Opens a run in the draft. The app hears of it once that is stored.
    fn start(&mut self, draft: &mut Draft, run_token: Token, lock: Token, cx: &mut Context<'_>) {
        let Some(definition) = self.definition_to_run(draft, cx) else { return };
        let Some(attempt) = draft.take_attempt(definition) else { return };
        let old_claim = if attempt.is_first_scheduled() {
            OldClaim::Asking(
                cx.client.submit(Command::Peek { name: progress::claim_name(&self.name, attempt.scheduled) }),
            )
        } else {
            OldClaim::None
        };
        if attempt.is_first_scheduled() {
            draft.record.last_lateness_ms = Some(between(attempt.due, cx.clocks.wall).as_millis() as u64);
        }
        let open = open_run(draft, attempt, definition, [run_token, lock], cx);
        let in_force = draft.record.definition.as_ref().expect("a job that runs is defined").id;
        let stage = Stage::Starting { definition: in_force, old_claim, gives_up: cx.now + cx.lease() };
        self.run = Some(OwnRun::new(open.clone(), stage, definition, cx.now));
        draft.record.open = Some(open);
    }
}

/// With no retry left, nothing could start before the next scheduled time, so the job is reserved until then.
fn open_run(
    draft: &Draft,
    attempt: Attempt,
    definition: &Definition,
    [token, lock]: [Token; 2],
    cx: &Context<'_>,
) -> OpenRun {
    let (lease, has_retry) = (definition.run_lease(cx.lease()), attempt.number <= definition.retries);
    let until_next = draft.until_next_start().filter(|_| !has_retry).unwrap_or_default();
    OpenRun {
        attempt,
        token,
        pod: cx.pod.member.name.as_str().into(),
        started: cx.clocks.wall,
        has_retry,
        reservation: Reservation::new(lock, cx.clocks, lease, lease.max(until_next)),
        is_timed_out: false,
        is_cancelled: false,
    }
}
