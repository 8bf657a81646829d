//! A change to a job's record: what is due, what is skipped, and what a new definition does.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::clocks::Clocks;
use super::progress::Progress;
use super::record::{Attempt, Ending, InForce, Record, Run, Skip};
use super::timetable::{Times, Timetable, just_before};
use crate::jobs::{CatchUp, Definition};
use crate::schedule::between;

/// More definitions than any rollout has at once.
const MOST_REPLACED: usize = 8;

/// A copy of the record that is being changed. It is also made just to see whether anything would change.
#[derive(Clone)]
pub struct Draft {
    pub record: Record,
    /// That of the definition in force.
    pub timetable: Option<Rc<Timetable>>,
    pub clocks: Clocks,
    /// This pod's clock is known to agree with the group's. Only then does it move the cursor.
    pub can_tell_time: bool,
    /// The lines that this change adds to the history, for the log.
    pub lines: Vec<Run>,
}

impl Draft {
    pub fn new(record: Record, timetable: Option<Rc<Timetable>>, clocks: Clocks, can_tell_time: bool) -> Self {
        Self { record, timetable, clocks, can_tell_time, lines: Vec::new() }
    }

    /// A job starts from when this pod first had it, or from where version 0.1 left it.
    pub fn create(&mut self, definition: InForce, timetable: Rc<Timetable>, since: Timestamp, old: Option<&Progress>) {
        let (now, is_returning) = (self.clocks.wall, self.record != Record::default());
        let start = match old {
            _ if is_returning => now,
            Some(old) => old.resumes_at(&timetable, now),
            None => since.min(now),
        };
        self.record.cursor.pass_over(start, self.clocks);
        self.record.last_success = old.filter(|_| !is_returning).and_then(|old| old.last_success);
        (self.record.definition, self.timetable) = (Some(definition), Some(timetable));
    }

    /// A changed schedule starts from now. If it is the `newer`, the old one cannot displace it again.
    pub fn redefine(&mut self, definition: InForce, timetable: Rc<Timetable>, is_newer: bool) {
        self.skip_paused_times();
        let old = self.record.definition.replace(definition.clone()).expect("the job exists");
        if old.suspend {
            self.record.cursor.pass_over(self.clocks.wall, self.clocks);
        }
        if old.schedule != definition.schedule {
            if self.record.pending.as_ref().is_some_and(Attempt::is_first_scheduled) {
                self.drop_pending(Skip::Rescheduled);
            }
            self.skip_through(self.clocks.wall, Skip::Rescheduled);
            self.record.cursor.pass_over(self.clocks.wall, self.clocks);
            self.record.missed_since = None;
        }
        self.timetable = Some(timetable);
        self.record.replaced.retain(|id| *id != definition.id);
        if is_newer {
            self.record.replaced.insert(0, old.id);
            self.record.replaced.truncate(MOST_REPLACED);
        }
    }

    /// A job that returns starts afresh, but repeats no time.
    pub fn remove(&mut self) {
        let Record { cursor, progress_version, .. } = std::mem::take(&mut self.record);
        (self.record, self.timetable) = (Record { cursor, progress_version, ..Record::default() }, None);
    }

    pub fn close(&mut self, ending: Ending, duration: Option<Duration>) {
        let line = self.record.close(ending, duration, self.clocks);
        self.lines.push(line);
    }

    /// A pause also ends the retries, but an operator can still have one attempt made.
    pub fn skip_paused_times(&mut self) {
        if !self.record.is_paused() {
            return;
        }
        if self.record.pending.as_ref().is_some_and(|attempt| !attempt.is_requested || attempt.number > 1) {
            self.drop_pending(Skip::Paused);
        }
        self.record.missed_since = None;
        if !self.can_tell_time {
            return;
        }
        self.skip_through(self.clocks.wall, Skip::Paused);
        if std::mem::take(&mut self.record.is_resuming) {
            self.record.paused_since = None;
            self.record.cursor.pass_over(self.clocks.wall, self.clocks);
        }
    }

    /// Returns its scheduled time, if there was one.
    pub fn drop_pending(&mut self, why: Skip) -> Option<Timestamp> {
        let attempt = self.record.pending.take()?;
        if attempt.number == 1 {
            self.skip(Times::one(attempt.scheduled), why);
        }
        Some(attempt.scheduled)
    }

    /// Takes the attempt that should start now, and skips the times that it displaces.
    pub fn take_attempt(&mut self, definition: &Definition) -> Option<Attempt> {
        let timetable = &self.timetable.clone().filter(|_| self.record.open.is_none())?;
        let now = self.clocks.wall;
        let is_too_late = |due: Timestamp| between(due, now) > definition.starting_deadline;
        let due = self.record.cursor.due(timetable, now).filter(|_| !self.record.is_paused());
        if let Some(attempt) = &self.record.pending {
            if attempt.is_first_scheduled() && due.is_some() && definition.catch_up == CatchUp::Latest {
                self.drop_pending(Skip::Superseded);
            } else if is_too_late(attempt.due) {
                self.drop_pending(Skip::TooLate);
            } else {
                return self.record.pending.take();
            }
        }
        let (first, last) = due?;
        if is_too_late(timetable.due(first)) {
            let last_too_late = timetable.latest_due(just_before(now.checked_sub(definition.starting_deadline).ok()?));
            self.skip_through(last_too_late.unwrap_or(first).clamp(first, last), Skip::TooLate);
        }
        if definition.catch_up == CatchUp::Latest {
            self.skip_through(just_before(last), Skip::Superseded);
        }
        let scheduled = self.record.cursor.next(timetable).filter(|next| *next <= last)?;
        self.record.cursor.pass(scheduled);
        Some(Attempt { scheduled, number: 1, due: timetable.due(scheduled), is_requested: false, failed_on: None })
    }

    /// It counts from no earlier than the time before that one, so that a slow clock cannot reserve the job for longer.
    pub fn until_next_start(&self) -> Option<Duration> {
        let timetable = self.timetable.as_ref()?;
        let next = self.record.cursor.next(timetable)?;
        let from = timetable.schedule.latest(just_before(next)).max(Some(self.clocks.wall))?;
        Some(between(from, timetable.due(next)))
    }

    fn skip_through(&mut self, through: Timestamp, why: Skip) {
        let Some(timetable) = &self.timetable.clone() else { return };
        while let Some(times) = self.record.cursor.skip(timetable, through, self.clocks) {
            self.skip(times, why);
        }
    }

    fn skip(&mut self, times: Times, why: Skip) {
        let line = self.record.skip(times, why);
        self.lines.push(line);
    }
}
