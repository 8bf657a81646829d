//! Cron expressions: five fields as crontab reads them, six as Spring does.

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::text::LONGEST_NAME;

#[derive(Clone, Debug, PartialEq)]
pub struct Cron {
    pattern: croner::Cron,
    pub(super) zone: TimeZone,
}

impl Cron {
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
            [_, _, day, _, weekday] => [day, weekday].iter().any(|field| field.starts_with(['*', '?'])),
            [_, _, _, _, _, weekday] => {
                // Spring's week starts on Monday.
                *weekday = weekday.replace("*/", "1-7/");
                true
            }
            other => {
                return Err(format!(
                    "cron {expression:?} has {} fields; write five, or six with seconds first",
                    other.len()
                ));
            }
        };
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .dom_and_dow(both_days_must_match)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let pattern = parser
            .build()
            .parse(&fields.join(" "))
            .map_err(|cause| format!("cron {expression:?} is wrong: {cause}"))?;
        let cron = Self { pattern, zone };
        cron.next(Timestamp::UNIX_EPOCH).ok_or_else(|| format!("cron {expression:?} names a day that never comes"))?;
        Ok(cron)
    }

    pub fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        Some(self.pattern.find_previous_occurrence(&self.zoned(time)?, true).ok()?.timestamp())
    }

    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        Some(self.pattern.find_next_occurrence(&self.zoned(time)?, false).ok()?.timestamp())
    }

    fn zoned(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}
