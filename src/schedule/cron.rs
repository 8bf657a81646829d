//! Cron expressions: five fields as crontab reads them, six as Spring does, seven as supercronic does.

use std::time::Duration;

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::text::LONGEST_NAME;

const MOST_DAYS_TRIED: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Cron {
    pub(super) expression: String,
    pattern: croner::Cron,
    pub(super) zone: TimeZone,
    /// The n of Spring's `L-n`, which croner lacks. The pattern then holds each day that it can be.
    before_last_day: Option<i8>,
}

impl Cron {
    /// How the refusal of a well-formed expression such as `0 0 31 2 *` ends.
    pub const NEVER_COMES: &str = "names a day that never comes";

    /// `zone` is an IANA name, and UTC if absent.
    pub fn parse(expression: &str, zone: Option<&str>) -> Result<Self, String> {
        let zone = match zone {
            Some(name) => TimeZone::get(name.trim())
                .ok()
                .filter(|zone| !zone.is_unknown())
                .ok_or_else(|| format!("unknown time zone {name:?}; use an IANA name such as Europe/Paris"))?,
            None => TimeZone::UTC,
        };
        if expression.len() > LONGEST_NAME {
            return Err(format!("a cron expression must be at most {LONGEST_NAME} bytes"));
        }
        let mut fields: Vec<String> = expression.split_whitespace().map(String::from).collect();
        let both_days_must_match = match fields.as_mut_slice() {
            [nickname] if nickname.starts_with('@') => true,
            // Crontab takes either day, unless one of the two starts with a star.
            [_, _, day, _, weekday] | [_, _, _, day, _, weekday, _] => {
                [day, weekday].iter().any(|field| field.starts_with(['*', '?']))
            }
            [_, _, _, _, _, weekday] => {
                // Spring's week starts on Monday.
                *weekday = weekday.replace("*/", "1-7/");
                true
            }
            other => {
                return Err(format!(
                    "cron {expression:?} has {} fields; write five, six with seconds first, or seven with the year last",
                    other.len()
                ));
            }
        };
        let mut before_last_day = None;
        if let [_, _, day, _, _] | [_, _, _, day, ..] = fields.as_mut_slice()
            && let Some(days @ 1..=30) = day.to_uppercase().strip_prefix("L-").and_then(|days| days.parse().ok())
            && both_days_must_match
        {
            (*day, before_last_day) = (format!("{}-{}", i8::max(28 - days, 1), 31 - days), Some(days));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Optional)
            .dom_and_dow(both_days_must_match)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let pattern = parser
            .build()
            .parse(&fields.join(" "))
            .map_err(|cause| format!("cron {expression:?} is wrong: {cause}"))?;
        let written = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        let cron = Self { expression: written, pattern, zone, before_last_day };
        cron.next(Timestamp::UNIX_EPOCH).ok_or_else(|| format!("cron {expression:?} {}", Self::NEVER_COMES))?;
        Ok(cron)
    }

    pub fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        let search = |from: &ZonedDateTime| self.pattern.find_previous_occurrence(from, true).ok();
        self.find(time, search, |day| day.start_of_day().ok()?.timestamp().checked_sub(Duration::from_secs(1)).ok())
    }

    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        let search = |from: &ZonedDateTime| self.pattern.find_next_occurrence(from, false).ok();
        self.find(time, search, |day| Some(day.end_of_day().ok()?.timestamp()))
    }

    /// `past` gives the time to search on from, when a day is not the one that `L-n` means.
    fn find(
        &self,
        mut time: Timestamp,
        search: impl Fn(&ZonedDateTime) -> Option<ZonedDateTime>,
        past: impl Fn(&ZonedDateTime) -> Option<Timestamp>,
    ) -> Option<Timestamp> {
        for _ in 0..MOST_DAYS_TRIED {
            let found = search(&Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))?;
            if self.before_last_day.is_none_or(|days| found.days_in_month() - found.day() == days) {
                return Some(found.timestamp());
            }
            time = past(&found)?;
        }
        None
    }
}
